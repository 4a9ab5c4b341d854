"""Which split an episode belongs to. It depends on that episode alone, so growth moves nothing."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import Literal

from rigsync.spec.errors import UsageError
from rigsync.spec.model import Model
from rigsync.spec.record import EpisodeRecord
from rigsync.spec.vocabulary import UNKNOWN

TRAIN, HELD_OUT = "train", "held_out"
SplitBy = Literal["episode", "site", "operator", "scene"]


class Splits(Model):
    """`shares` are those of the splits beside training, which gets the rest."""

    by: SplitBy = "episode"
    shares: dict[str, float] = {}
    held_out_sites: tuple[str, ...] = ()

    def holds_out(self, site_id: str) -> bool:
        """Tell whether a site is kept out of training, ignoring letter case."""
        return site_id.casefold() in map(str.casefold, self.held_out_sites)

    def of(self, record: EpisodeRecord) -> str | None:
        """Return the name of an episode's split, or None if its record lacks what decides that.

        A held-out site gives "held_out". Otherwise a hash of the id that `by` names picks one of
        `shares`, or else "train". An unknown id is not guessed at, since that could leak into
        training.
        """
        if self.holds_out(record.site_id):
            return HELD_OUT
        site, group = record.site_id.casefold(), getattr(record, f"{self.by}_id").casefold()
        if (self.held_out_sites and site == UNKNOWN) or (self.shares and group == UNKNOWN):
            return None
        place = int(hashlib.sha256(f"{self.by}:{group}".encode()).hexdigest()[:12], 16) / 16**12
        for name, share in sorted(self.shares.items()):
            if (place := place - share) < 0:
                return name
        return TRAIN


class Split(Model):
    """One of the datasets that `convert --split` writes."""

    splits: Splits
    name: str


def parse_shares(texts: Iterable[str]) -> dict[str, float]:
    """Parse texts such as `val=0.1` or `val=10%` into fractions, by the split's name.

    Raise a `UsageError` for a share or a name that is not valid, or if none is left to train on.
    """
    shares: dict[str, float] = {}
    for text in texts:
        match = re.fullmatch(r"([a-z][a-z0-9_]{0,31})=(\d*\.?\d+)(%?)", text.replace(" ", ""))
        share = float(match[2]) / (100 if match[3] else 1) if match else 0
        if not match or not 0 < share < 1:
            raise UsageError(f"--split '{text}' is no name and share", "Write val=0.1 or val=10%.")
        if match[1] in (TRAIN, HELD_OUT, *shares):
            remedy = f"Name each other split once: {TRAIN} gets the rest, and {HELD_OUT} its sites."
            raise UsageError(f"--split cannot set '{match[1]}' here", remedy)
        shares[match[1]] = share
    if round(sum(shares.values()), 9) >= 1:
        raise UsageError(
            "The shares of --split leave nothing to train on", "Keep their sum below 1."
        )
    return shares
