"""What one call's options cover in later calls, and what a later call must not lose."""

import functools
import json
from pathlib import Path

import pytest

from converting import rigsync
from rigsync.datasets.manifest import MANIFEST, read_manifest
from rigsync.pipeline import write
from rigsync.pipeline.recipe import Recipe
from rigsync.pipeline.source_recipe import Identity, SourceRecipe
from rigsync.spec.errors import RejectedError
from rigsync.spec.options import Options
from rigsync.spec.yaml_file import BLUR_FACES, KEEP_FACES
from simulated import START_NS, rig_text, simulate
from tiny_datasets import episode, write_dataset

TEXT = rig_text(streams=("arm", "leader"))
PROGRAM = """
schema: 1
id: towels
version: 1
sites: {north: {pilot_approved: 2020-01-05, rights: [{document: n.pdf, signed: 2020-01-05}]}}
operators: {annabel: {consent: 2020-01-05}}
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("program.yaml").write_text(PROGRAM)
    Path("rig.yaml").write_text(TEXT)


@functools.cache
def take(number, seconds=1.6):
    return simulate(seconds, text=TEXT, start_ns=START_NS + number * 10**10)


def record(number, operator, **more):
    known = {"operator_id": operator, "site_id": "north", **more}
    return take(number).record("bags", episode_id=f"e{number}", **known)


def convert(*options, source="bags"):
    return rigsync("convert", source, "--out", "out", "--workers", 1, *options)


def held(key="id"):
    return [entry[key] for entry in read_manifest("out")["episodes"]]


def store_as_the_last_release_did(**recipe):
    manifest = json.loads((path := Path("out", MANIFEST)).read_text())
    manifest["recipe"].pop("waivers", None)
    manifest["recipe"] |= recipe
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize("is_older", [False, True])
def test_a_waiver_of_consent_covers_only_the_sources_that_it_was_given_for(is_older):
    program = {"id": "towels", "version": 1}
    record(0, "bert", program=program)
    convert("--program", "program.yaml", "--allow", "consent")
    if is_older:
        store_as_the_last_release_did(selection={"allow": ["consent"]})
    record(1, "carla", program=program)
    assert "unchanged" in convert("--program", "program.yaml").err and held() == ["e0"]
    convert("--program", "program.yaml", "--set", "fps=15")
    assert held() == ["e0"]


@pytest.mark.parametrize("is_older", [False, True])
def test_identities_name_only_the_people_that_they_were_given_for(is_older):
    def named():
        operators = [provenance["record"]["operator_id"] for provenance in held("provenance")]
        return [name for name in operators if not name.startswith("anon-")]

    record(0, "bert")
    convert("--identities")
    if is_older:
        store_as_the_last_release_did(identities=True)
    record(1, "carla")
    assert "unchanged" in convert().err and named() == ["bert"]
    convert("--no-identities")
    convert()
    assert named() == []


@pytest.mark.parametrize(("change", "inherited"), [(KEEP_FACES, ()), (BLUR_FACES, (BLUR_FACES,))])
@pytest.mark.parametrize("like", ["", "another rig"])
def test_a_new_source_inherits_blurring_but_not_the_lack_of_it(change, inherited, like):
    recipe = Recipe()
    recipe.note("first", SourceRecipe(changes=(change,)))
    assert recipe.options_for(Identity("first"), Options()).changes == (change,)
    assert recipe.options_for(Identity("second", like), Options()).changes == inherited


def test_a_new_bag_inherits_a_task_only_while_there_is_no_other():
    for number in range(4):
        take(number).write(Path(f"bags/{number}"))
    convert("--rig", "rig.yaml", "--task", "pick", source="bags/0")
    convert(source="bags/1")
    convert("--task", "place", source="bags/2")
    assert "names no task" in convert(source="bags/3").err
    assert held("task") == ["pick", "pick", "place"]


def test_a_remembered_task_replaces_only_the_task_that_it_replaced_before():
    for number, task in enumerate(["test", "wipe", "test"]):
        write_dataset(Path(f"data{number}"), [episode(number)], tasks=(task,))
        convert(*([] if number else ["--task", "pick"]), source=f"data{number}")
    assert held("task") == ["pick", "wipe", "pick"]


def refuse_to_align(monkeypatch, suffix):
    align = write.align

    def refusing(demonstration, *more):
        if demonstration.record.episode_id.endswith(suffix):
            raise RejectedError("It has a gap", "Trim it.")
        return align(demonstration, *more)

    monkeypatch.setattr(write, "align", refusing)


def test_a_part_that_can_no_longer_be_aligned_keeps_its_episode(monkeypatch):
    take(0, 4).record("bags", episode_id="e")
    convert("--cut", "2")
    refuse_to_align(monkeypatch, "-2000ms")
    run = convert("--task", "wipe")
    assert run.code == 1 and "It has a gap" in run.err and held() == ["e-0ms", "e-2000ms"]

    # A person's rejection must take effect all the same.
    assert rigsync("review", "bags", "e-0ms", "--cut", "2", "--reject", "a face").code == 0
    convert()
    assert not Path("out", MANIFEST).exists()


def test_a_part_that_never_had_an_episode_holds_up_no_other(monkeypatch):
    take(0, 4).record("bags", episode_id="e")
    refuse_to_align(monkeypatch, "-2000ms")
    convert("--cut", "2")
    assert convert("--task", "wipe").code == 0 and held("task") == ["wipe"]
