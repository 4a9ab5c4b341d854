"""Whether a rig's streams are fit to record, from what was heard of them."""

from __future__ import annotations

from collections.abc import Mapping

from rigsync.recorder.sources import Source
from rigsync.spec.rig import Rig
from rigsync.spec.stream import absolute
from rigsync.timing.stalls import silence_limit_s

MAX_LAG_S = 1.0


def mixed_streams(rig: Rig, sources: Mapping[str, Source], now_s: float) -> list[str]:
    """Return a sentence for each stream on whose topic several publishers are sending at once.

    It may be carrying another rig's data too. Topics under `shared_topics` are left out, and
    `sources` are by stream.
    """
    shared = set(map(absolute, rig.recording.shared_topics))
    return [
        f"'{name}' has {source.publishers.listed} publishers on {source.bag_topic} (give each rig "
        "its own ROS_DOMAIN_ID, or list the topic under recording.shared_topics)"
        for name, source in sources.items()
        if source.bag_topic not in shared and source.publishers.is_mixed(now_s)
    ]


def assess(
    rig: Rig, sources: Mapping[str, Source], now_s: float, pre_roll_s: float
) -> tuple[list[str], list[str]]:
    """Return the streams' problems that refuse a start, and the warnings that do not.

    Several publishers on a topic are always a problem. A stream that is silent or lags is one if it
    is required, and else a warning. A required stream must also have been heard for `pre_roll_s`.
    One that is sent on change only warns, if it was never heard, and a policy's silence is ignored.
    `sources` are by stream.
    """
    problems, warnings = mixed_streams(rig, sources, now_s), []
    policies = [stream.policy for stream in rig.handovers.values()]
    for name, stream in rig.streams.items():
        source = sources[name]
        if name in policies:  # Its handover tells of it, once it is wanted.
            continue
        if stream.on_change:
            if source.newest is None:
                why = source.problem or f"no command on {source.bag_topic} yet{source.hint}"
                warnings.append(f"'{name}' has never been heard ({why}), so steps lack an action")
        elif now_s - source.last_heard_s > silence_limit_s(stream.rate_hz):
            verb = "arrives on" if source.publishers.listed else "publishes"
            why = source.problem or f"nothing {verb} {source.bag_topic}{source.hint}"
            (problems if stream.required else warnings).append(f"'{name}' is silent ({why})")
        elif source.lag_ns > MAX_LAG_S * 1e9:
            text = f"'{name}' is over {MAX_LAG_S:g} s behind (its driver may be short of CPU)"
            (problems if stream.required else warnings).append(text)
        elif stream.required and now_s - source.first_heard_s < pre_roll_s:
            problems.append(f"'{name}' has only just started")
    return problems, warnings
