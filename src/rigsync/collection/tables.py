"""The tables of a collection."""

from __future__ import annotations

from typing import Any

Row = dict[str, Any]
# Any other `fate` says why an episode was lost.
USABLE_FATE, PENDING_FATE = "usable", "pending"


def _columns(text: str = "", number: str = "", lists: str = "") -> dict[str, str]:
    """Return the SQL type of each column, given their names by type as space-separated words.

    `lists` are stored as JSON. A text column `episode_id` is always added first.
    """
    kinds = {"TEXT": f"episode_id {text}", "NUMERIC": number, "JSON TEXT": lists}
    return {name: kind for kind, names in kinds.items() for name in names.split()}


# The record's other fields are in `records`, so that a scan of `episodes` stays short.
TABLES = {
    "episodes": _columns(
        text="site_id rig_id operator_id session_id scene_id task_id instruction kit_serial"
        " protocol_version embodiment software_version outcome reason notes day configuration"
        " standing verdict_by verdict_why rejected_for left_out refusal fate name timing"
        " checkpoint rank_reasons folder",
        number="take control_rate_hz start_ns stop_ns discarded duration_s kept_s time_limit_s"
        " size_bytes ingested_ns is_due revision takeovers rank",
        lists="tags reviewers claims flags bars",
    ),
    "records": _columns(text="record trail"),
    "measurements": _columns(text="camera measure", number="value expected is_off uncertainty"),
    "judgements": _columns(text="kind reviewer standing"),
}
