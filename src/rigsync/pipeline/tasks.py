"""Give one spelling to task texts that differ only in case or a full stop.

A policy is conditioned on the text, and would take two spellings for two tasks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rigsync.datasets.episode import Episode
from rigsync.episodes.demonstrations import planned_demonstrations
from rigsync.episodes.executors import Executor
from rigsync.pipeline.plan import Source
from rigsync.quality.collection.comparison import Comparison
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.options import first_spellings, plain_wording


def with_one_spelling(
    sources: Sequence[Source], kept_tasks: Iterable[str], comparison: Comparison, executor: Executor
) -> list[Source]:
    """Return the sources with `spellings` in their options, so that each task is spelt one way.

    Tasks that differ only in case, spaces or a full stop count as one. The spelling of `--reword`
    wins, then that in `kept_tasks`, and then that of the first source with that task. The tasks are
    taken from `comparison`, or from the bags if that is empty.
    """
    tasks = [profile.task for profile in comparison.profiles.values()]
    if not tasks:
        tasks = [task for own in executor(_tasks_in, sources) for task in own]
    reworded = (task for source in sources for task in source.options.wordings.values())
    first = first_spellings([*reworded, *kept_tasks, *tasks])
    spellings = {task: first[plain_wording(task)] for task in tasks}
    changed = {task: spelling for task, spelling in spellings.items() if spelling != task}
    return [Source(bag, options.changed(spellings=changed)) for bag, options in sources]


def respelt(episode: Episode, spellings: Mapping[str, str]) -> Episode:
    """Return the episode with its task replaced as `spellings` says, noted in its provenance.

    It is returned as it is if its task is not listed, or if it is copied from a dataset, whose
    table of tasks it keeps.
    """
    if episode.origin or episode.task not in spellings:
        return episode
    transforms = [*episode.provenance["transforms"], "Task spelt as in the other episodes"]
    provenance = episode.provenance | {"transforms": transforms}
    return replace(episode, task=spellings[episode.task], provenance=provenance)


def _tasks_in(source: Source) -> list[str]:
    """List the task of each demonstration in a recording, before markers cut it.

    The list is empty if it has no rig file or cannot be read, which its own job reports.
    """
    with contextlib.suppress(DataError, UsageError, OSError), source.bag.opened() as bag:
        if not (bag.rig_text or bag.draft or source.options.rig or source.options.labels):
            return []  # No rig file could be drafted from it, and trying again takes a scan.
        return [own.record.instruction for own in planned_demonstrations(bag, source.options)]
    return []
