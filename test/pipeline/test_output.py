"""What the commands print of their sources, and what a dataset says of tasks and losses."""

from converting import rigsync
from rigsync.datasets.manifest import MANIFEST
from simulated import simulate
from tiny_datasets import episode, tasks_of, write_dataset


def take(seed):
    return simulate(1, seed, (64, 48), streams=["top", "arm", "leader"])


def convert(*arguments):
    run = rigsync("convert", *arguments, "--workers", 1)
    assert run.code == 0, run.err
    return run


def test_tasks_that_differ_in_case_or_a_full_stop_become_one(tmp_path):
    texts = "Stack the cups.", "stack the cups", "stack the cup", "STACK THE CUPS"
    bags = [
        take(number).record(tmp_path / str(number), instruction=text, episode_id=f"e{number}")
        for number, text in enumerate(texts)
    ]
    convert(*bags[:3], "--out", out := tmp_path / "out")
    convert(bags[3], "--out", out)
    assert tasks_of(out) == ["Stack the cups.", "stack the cup"]
    assert "Nothing changed" in convert(*reversed(bags), "--out", out).out


def test_the_card_lists_what_is_left_out_and_names_it_only_with_identities(tmp_path):
    source = write_dataset(tmp_path / "data", [episode(number) for number in range(3)])
    out = tmp_path / "out"
    run = convert(source, "--out", out)
    assert run.err.splitlines()[0].startswith(f"{source}: LeRobot v2.1, 3 episodes")
    assert "Episodes: 3 added." in run.out and "Left out" not in (out / "README.md").read_text()
    assert rigsync("review", source, "episode_000001", "--reject", "Anna fumbled").code == 0
    convert(source, "--out", out)
    convert(source / "episode_000000", "--out", out)
    card = (out / "README.md").read_text()
    assert "| A reviewer rejected it | 1 |\n" in card
    for secret in "Anna", "episode_000001":
        assert secret not in card + (out / MANIFEST).read_text()
    convert(source, "--out", out, "--identities")
    assert "| A reviewer rejected it | 1 | episode_000001 |" in (out / "README.md").read_text()
    assert rigsync("review", source, "episode_000001", "--accept").code == 0
    convert(source, "--out", out)
    assert "Left out" not in (out / "README.md").read_text()


def test_a_draft_is_shown_when_a_dataset_first_gets_it_and_on_request(tmp_path):
    bag = take(0).write(tmp_path / "bag")
    first, again = (convert(bag, "--task", "t", "--out", tmp_path / "out") for _ in range(2))
    assert first.err.startswith("1 bag at 30 fps; cameras: top;") and "Drafted" in first.err
    assert "Drafted" not in again.err and "rig.yaml" not in again.err
    (line,) = rigsync("check", bag).err.splitlines()
    assert line.startswith("1 bag at 30 fps") and "--verbose" in line
    assert "Drafted" in rigsync("check", bag, "--verbose").err


def test_a_report_has_no_table_whose_only_row_is_unknown(tmp_path):
    source = write_dataset(tmp_path / "data", [episode(0)])
    overview = rigsync("report", source).out
    assert "\ntask\n" in overview and "\nunknown" not in overview
    assert "unknown" in rigsync("report", source, "--table", "site").out
