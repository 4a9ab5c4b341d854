import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rigsync.datasets.dataset import read_manifest

GUIDE = Path(__file__).parents[2] / "docs/many-sites.md"
BLOCKS = re.findall(r"^```sh\n(.*?)^```", GUIDE.read_text(), re.DOTALL | re.MULTILINE)
# The blocks as they were released must run for good. While they are today's, one run shows both.
RELEASED = (Path(__file__).parents[1] / "samples/many-sites-v1.sh").read_text()
SCRIPTS = {"\n".join(BLOCKS): "current", RELEASED: "released"}


def sites_in(dataset):
    records = [episode["provenance"]["record"] for episode in read_manifest(dataset)["episodes"]]
    assert {record["operator_id"] for record in records} == {"unknown"}
    return [record["site_id"] for record in records]


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=SCRIPTS.values())
def test_the_guide_leads_to_a_release_with_a_held_out_site(ros_domain, tmp_path, script):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (tmp_path / "said").open("w") as said:
        shell = subprocess.Popen(
            ["bash", "-euxc", script],
            cwd=tmp_path,
            env=environment,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
    try:
        shell.wait(900)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    output = (tmp_path / "said").read_text()
    assert shell.returncode == 0, output

    assert sites_in(tmp_path / "tabletop-1.0.0/train") == ["north", "north"], output
    assert sites_in(tmp_path / "tabletop-1.0.0/held_out") == ["south"]
    assert sites_in(tmp_path / "tabletop-1.0.1/train") == ["north"]
    assert "  flag " not in output.partition("+ sed")[0]
    assert re.search(r"^Bag: .*/store/episodes/north-1_", output, re.MULTILINE)
    assert "of operator op-02, now withdrawn" in output
    assert "3 bags" in output
