"""`rigsync release`.

`make` lists what it leaves out under the gate's reasons, except for these.

Reasons:
    verdict: The gate's `reviewer` and `check`.
    labels: The gate's `discarded`, `unfinished`, `tag`, `outcome` and `no_task`.
    split: The record lacks the id that decides its split; or a site is held out, and the program
        does not list this episode's.
    unreadable: The record is damaged.

`convert` compares its files' checksums with those of the first conversion to that format, and gives
a `state`. Identical bytes have been seen only between processes of one machine.

States:
    first, identical: The checksums are new, or all match.
    other_software: They differ, and so does the version or revision of rigsync, PyAV, NumPy or
        pyarrow. Both are kept.
    differs: They differ with the same software. The files are listed. It exits with 1.
    incomplete: An episode failed. The next run redoes its split from there, so indices never vary.
        It exits with 1.
"""

from __future__ import annotations

import math
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from rigsync.cli.convert import Allow, Codec, Format, Outcomes, SyncColumns, Tags
from rigsync.cli.options import (
    AsJson,
    BlurFaces,
    Changes,
    KeepFaces,
    Ray,
    Where,
    Wordings,
    Workers,
    show,
)
from rigsync.datasets.lerobot.video import CODECS
from rigsync.datasets.privacy import FIELDS
from rigsync.fleet.releases.audit import (
    cold_bags,
    compare,
    require_convertible,
    warnings_on,
    withdrawn_in,
)
from rigsync.fleet.releases.build import build_release, builds_of, verify_datasets, verify_sources
from rigsync.fleet.releases.make import ReleaseRequest, draft_release, due_ids
from rigsync.fleet.releases.release import (
    Conversion,
    Release,
    load_release,
    release_names,
    save_release,
)
from rigsync.fleet.store.programs import newest_program
from rigsync.fleet.store.store import Store
from rigsync.library.converting import require_folder, showing_results
from rigsync.library.options import options_of, selection_of, word_of, words_of
from rigsync.library.progress import WithProgress
from rigsync.library.sources import catalog_of, executor_of, paths_of
from rigsync.nodes.bridge import to_rgb
from rigsync.spec.errors import UsageError
from rigsync.spec.splits import SplitBy, Splits, parse_shares

command = typer.Typer(help="Freeze a selection of a store, and convert it.", no_args_is_help=True)

Url = Annotated[str, typer.Argument(metavar="STORE", help="A folder, or a URL.")]
Name = Annotated[str, typer.Argument(metavar="VERSION", help="Such as 1.0.0, or cups-1.0.0.")]
_DROPPABLE = {field.removesuffix("_id").removesuffix("_serial"): field for field in FIELDS}
_SHOWN = 10
_STATES = {
    "incomplete": "INCOMPLETE: put right what failed, and convert again.",
    "first": "The store now has its checksums.",
    "identical": "Every file is as in the earlier build.",
    "other_software": "Other software gave other bytes than before. The store now has both.",
    "differs": "NOT THE SAME as the earlier build, with the same software.",
}


def _repeated(metavar: str, text: str) -> Any:
    """Declare an option that may be given several times."""
    return typer.Option(metavar=metavar, help=f"{text} May be repeated.")


@command.command()
def make(
    url: Url,
    name: Name,
    where: Where = None,
    outcome: Outcomes = None,
    tag: Tags = None,
    allow: Allow = None,
    split: Annotated[list[str] | None, _repeated("NAME=SHARE", "A split, as in val=0.1.")] = None,
    split_by: Annotated[str, typer.Option(help=", ".join(get_args(SplitBy)))] = "episode",
    hold_out: Annotated[
        list[str] | None, _repeated("SITE", "Hold out this site, beside the program's.")
    ] = None,
    drop: Annotated[
        list[str] | None, _repeated("FIELD", f"Keep out of datasets: {', '.join(_DROPPABLE)}.")
    ] = None,
    changes: Changes = None,
    wordings: Wordings = None,
    keep_faces: KeepFaces = False,
    blur_faces: BlurFaces = False,
    codec: Codec = "h264",
    sync_columns: SyncColumns = True,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show it, and do not save it.")
    ] = False,
    workers: Workers = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Check what is unchecked, and save a release. It can never be changed.

    Verdicts and latencies are kept in the store even with --dry-run.
    If no episode qualifies, nothing is saved and it exits with 1.
    """
    reading = options_of(
        {"set": changes, "reword": wordings, "keep_faces": keep_faces, "blur_faces": blur_faces}
    )
    by = word_of("--split-by", split_by, get_args(SplitBy))
    if by != "episode" and not split:
        raise UsageError(f"--split-by {by} has nothing to split", "Add, say, --split val=0.1.")
    plan = ReleaseRequest(
        name,
        selection_of(where, outcome, tag, allow),
        Splits(by=by, shares=parse_shares(split or ()), held_out_sites=tuple(hold_out or ())),
        Conversion(
            changes=reading.changes,
            wordings=dict(reading.wordings),
            codec=word_of("--codec", str(codec), CODECS),
            sync_columns=bool(sync_columns),
            drop=tuple(_DROPPABLE[word] for word in words_of("--drop", drop, _DROPPABLE)),
        ),
    )
    catalog = catalog_of(url)
    if due := len(due_ids(catalog, plan)):
        print(f"Episodes to check first: {due}", file=sys.stderr)
    with executor_of(ray, workers, due, paths_of(catalog.store)) as executor:
        release = draft_release(catalog, plan, to_rgb, WithProgress(executor))
    is_saved = bool(release.episodes) and not dry_run
    if is_saved:
        save_release(catalog.store, release)
    left_out = [excluded.model_dump() for excluded in release.left_out]
    lines = [f"Release {name}{'' if is_saved else ' (not saved)'}: {_sizes(release)}"]
    for reason, total in Counter(excluded.reason for excluded in release.left_out).items():
        details = [f"{e.episode_id}: {e.detail}" for e in release.left_out if e.reason == reason]
        lines += _listed(f"Left out, {reason}: {total}", details)
    for empty in sorted({"train", *release.splits.shares} - set(release.by_split)):
        print(f"warning: no episode falls into the split '{empty}'", file=sys.stderr)
    show(as_json, _summary(release) | {"saved": is_saved, "left_out": left_out}, lines)
    raise typer.Exit(0 if release.episodes else 1)


@command.command()
def convert(
    url: Url,
    name: Name,
    out: Annotated[Path, typer.Option(help="A new folder. It gets one dataset a split.")],
    format: Format = "lerobot-v3",
    workers: Workers = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Write a release's datasets. A rebuild is compared with the first, file by file.

    It refuses one that has withdrawn episodes, or trains on a held-out site.
    Exit 1 if an episode fails, or if the same software gave other bytes.
    """
    require_folder(out)
    release = load_release(store := Store(url), name)
    require_convertible(release, catalog_of(url))
    settings, total = release.settings(str(format), to_rgb), len(release.episodes)
    with (
        executor_of(ray, workers, total, paths_of(store)) as executor,
        showing_results(total) as tell,
    ):
        built = build_release(store, release, out, settings, WithProgress(executor), tell)
    reports = built.reports
    splits = {
        split: {"dataset": str(out / split), "episodes": r.total_episodes, "steps": r.total_frames}
        for split, r in reports.items()
    }
    failed = {str(e.bag): str(e.error) for r in reports.values() for e in r.results if e.error}
    lines = ["{dataset}: {episodes} episodes, {steps} steps".format(**s) for s in splits.values()]
    lines += _listed(_STATES[built.state], [*failed, *built.differing])
    result = {
        "state": built.state,
        "splits": splits,
        "failed": failed,
        "differing": built.differing,
    }
    show(as_json, {"release": name} | result, lines)
    raise typer.Exit(1 if built.state in ("incomplete", "differs") else 0)


@command.command()
def verify(
    url: Url,
    name: Name,
    dataset: Annotated[
        Path | None, typer.Option(help="Verify what was converted into this folder, not the bags.")
    ] = None,
    workers: Workers = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Read a release's bags back against its manifest. Exit 1 if anything has changed."""
    release = load_release(store := Store(url), name)
    if dataset:
        problems = list(verify_datasets(store, release, dataset))
    else:
        with executor_of(ray, workers, len(release.episodes), paths_of(store)) as executor:
            problems = list(verify_sources(store, release, WithProgress(executor)))
    what = f"{dataset}, release {name}," if dataset else f"Release {name}"
    lines = _listed(f"{what} is {'DAMAGED' if problems else 'intact'}.", problems)
    show(as_json, {"release": name, "problems": problems}, lines)
    raise typer.Exit(1 if problems else 0)


@command.command("compare")
def compare_two(
    url: Url,
    old: Annotated[str, typer.Argument(metavar="OLD")],
    new: Annotated[str, typer.Argument(metavar="NEW")],
    as_json: AsJson = False,
) -> None:
    """Show what differs between two releases."""
    change = compare(load_release(store := Store(url), old), load_release(store, new))
    parts = {
        "Added": change.added,
        "Removed": [f"{name}: {why}" for name, why in change.removed.items()],
        "Moved": [f"{name}: {a} to {b}" for name, (a, b) in change.moved.items()],
        "Changed": [f"{name}: {', '.join(parts)}" for name, parts in change.changed.items()],
        "Settings": [f"{key}: {a} to {b}" for key, (a, b) in change.settings.items()],
    }
    lines = [line for k, part in parts.items() for line in _listed(f"{k}: {len(part)}", part)]
    show(as_json, asdict(change), lines)


@command.command("list")
def list_all(url: Url, as_json: AsJson = False) -> None:
    """List the releases, and which of them hold a site or operator that has withdrawn."""
    names, rows, lines = release_names(store := Store(url)), [], []
    program = newest_program(store)
    for name in names:
        release = load_release(store, name)
        formats = sorted({build.format for build in builds_of(store, name)})
        more = {"formats": formats, "withdrawn": withdrawn_in(release, program)}
        rows.append(_summary(release) | more)
        title = "  ".join([name, release.made[:10], _sizes(release), *formats])
        lines += [title, *(f"  {warning}" for warning in warnings_on(release, program))]
    show(as_json, {"releases": rows}, lines or [f"{store} has no release."])


@command.command()
def cold(
    url: Url,
    days: Annotated[float, typer.Option(min=0, help="Only bags ingested this long ago.")] = 30,
    as_json: AsJson = False,
) -> None:
    """List the raw bags that can move to cold storage. Nothing is moved."""
    if not math.isfinite(days):
        raise UsageError("--days is no number", "Give one, such as 30.")
    bags = cold_bags(catalog_of(url), days)
    size = sum(bag.bytes for bag in bags)
    print(f"{len(bags)} bags, {size / 1e9:.2f} GB", file=sys.stderr)
    lines = [f"{folder}\t{bag.reason}" for bag in bags for folder in bag.folders]
    show(as_json, {"bytes": size, "bags": list(map(asdict, bags))}, lines)


def _summary(release: Release) -> dict[str, object]:
    """Return a release's name, date, and episodes and hours by split."""
    splits = {
        split: {"episodes": len(episodes), "hours": sum(e.duration_s for e in episodes) / 3600}
        for split, episodes in release.by_split.items()
    }
    return {"release": release.name, "made": release.made, "splits": splits}


def _sizes(release: Release) -> str:
    """Say how many episodes each split of a release has, and the hours in all."""
    splits = ", ".join(f"{len(episodes)} {split}" for split, episodes in release.by_split.items())
    hours = sum(episode.duration_s for episode in release.episodes) / 3600
    return f"{splits} ({hours:.3g} hours)" if splits else "no episode qualifies"


def _listed(title: str, items: list[str]) -> list[str]:
    """Return lines with a title, the first ten items under it, and the number of the rest."""
    more = [f"... --json has {len(items) - _SHOWN} more"] if len(items) > _SHOWN else []
    return [title, *(f"  {item}" for item in items[:_SHOWN] + more)]
