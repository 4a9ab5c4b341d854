import re
from pathlib import Path

import pytest

from guides import blocks_of, run_script
from rigsync.datasets.manifest import read_manifest

# The blocks as they were released must run for good. While they are today's, one run shows both.
RELEASED = (Path(__file__).parents[1] / "samples/many-sites-v1.sh").read_text()
SCRIPTS = {blocks_of("many-sites.md"): "current", RELEASED: "released"}


def sites_in(dataset):
    records = [episode["provenance"]["record"] for episode in read_manifest(dataset)["episodes"]]
    assert {record["operator_id"] for record in records} == {"unknown"}
    return [record["site_id"] for record in records]


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=SCRIPTS.values())
def test_the_guide_leads_to_a_release_with_a_held_out_site(ros_domain, tmp_path, script):
    output = run_script(script, tmp_path)
    assert sites_in(tmp_path / "tabletop-1.0.0/train") == ["north", "north"], output
    assert sites_in(tmp_path / "tabletop-1.0.0/held_out") == ["south"]
    assert sites_in(tmp_path / "tabletop-1.0.1/train") == ["north"]
    assert "  flag " not in output.partition("+ sed")[0]
    assert re.search(r"^Bag: .*/store/episodes/north-1_", output, re.MULTILINE)
    assert "of operator op-02, now withdrawn" in output
    assert "3 bags" in output
