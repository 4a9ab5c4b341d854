"""The rig clock: how it is watched, what a clock node says, and what an episode keeps of that."""

from __future__ import annotations

from collections.abc import Mapping

from pydantic import ConfigDict, Field, ValidationError, model_validator

from rigsync.spec.model import Model, problem
from rigsync.spec.vocabulary import UNKNOWN, Word

STATUS_NAME = "clock"  # on `diagnostics`


class ClockSource(Word):
    HOST = "host"
    PTP = "ptp"
    CHRONY = "chrony"


class ClockState(Word):
    """The state of a host's clock, from best to worst.

    From `no_master` down, the rig warns, or refuses to start an episode if it has `require_lock` or
    several hosts. The status `clock` on `diagnostics` gives the `state`, with `host`, `source`,
    `offset_ns` (system clock minus master), `grandmaster`, `steps` and `last_step_ns`.

    States:
        locked: A master is heard, and the offset is within `tolerance_ms`.
        master: This host is the master.
        own_clock: `source: host`: one host on its own clock.
        no_master: No master has given an offset yet.
        past_tolerance: The offset is too large.
        not_following: The system clock has left the card's PTP clock: phc2sys is not running.
        master_lost: The master has fallen silent, even if this host then elected itself. It holds
            until a master is followed again or the rig restarts.
        tai_utc: The offset is about 37 s: one side is on TAI, the other on UTC.
        unknown: The daemon or the clock node does not answer.
    """

    LOCKED = "locked"
    MASTER = "master"
    OWN_CLOCK = "own_clock"
    NO_MASTER = "no_master"
    PAST_TOLERANCE = "past_tolerance"
    NOT_FOLLOWING = "not_following"
    MASTER_LOST = "master_lost"
    TAI_UTC = "tai_utc"
    UNKNOWN = UNKNOWN

    @property
    def rank(self) -> int:
        """Return the state's place in the list of states: 0 is the best, and higher is worse."""
        return list(ClockState).index(self)

    @property
    def is_sound(self) -> bool:
        """Tell whether stamps from a clock in this state can be trusted."""
        return self.rank <= ClockState.OWN_CLOCK.rank


class ClockSettings(Model):
    """The rig file's `clock:`, which says how each host's clock is watched, but never set.

    Attributes:
        source: linuxptp, chrony, or `host` for one host on its own clock.
        tolerance_ms: The largest offset that counts as locked.
        require_lock: Refuse to start an episode unless the clock is `locked` or `master`. A rig on
            several hosts always does.
        socket: The absolute path of ptp4l's `uds_address` or chronyd's `bindcmdaddress`, if it is
            not the usual one. linuxptp 4.0 does not say on its read-only socket whether it uses the
            card's clock, so name the writable one if you give `-S` on a card that has a clock.
        domain: ptp4l's `domainNumber`.
    """

    source: ClockSource = ClockSource.HOST
    tolerance_ms: float = Field(default=1.0, gt=0, le=10_000)
    require_lock: bool | None = None
    socket: str | None = Field(default=None, pattern=r"^/[^\x00]{1,106}$")
    domain: int = Field(default=0, ge=0, le=127)

    @model_validator(mode="after")
    def _check(self) -> ClockSettings:
        """Refuse keys that the chosen clock source has no use for."""
        if self.source is ClockSource.HOST and (self.require_lock or self.socket):
            key = "require_lock" if self.require_lock else "socket"
            cause = f"a host on its own clock has no use for '{key}'"
            raise problem(key, cause, "Add 'source: ptp' or 'source: chrony'.")
        if self.source is not ClockSource.PTP and self.domain:
            raise problem("domain", "only PTP has a domain", "Remove it, or use 'source: ptp'.")
        return self


class ClockReport(Model):
    """One host's clock at one time. `offset_ns` is its system clock minus the master's."""

    model_config = ConfigDict(extra="ignore")

    host: str
    source: ClockSource
    state: ClockState
    offset_ns: int | None = None
    grandmaster: str = UNKNOWN
    steps: int = 0  # since the clock node started
    last_step_ns: int = 0  # its size
    message: str = ""

    def values(self) -> dict[str, object]:
        """Return the report as the key-value pairs of a diagnostic status, without its message.

        An unknown offset is left out.
        """
        return self.model_dump(mode="json", exclude={"message"}, exclude_none=True)

    @classmethod
    def of_status(cls, name: str, message: str, values: Mapping[str, str]) -> ClockReport | None:
        """Parse a clock node's status.

        Return None for any other, even one that is named `clock`.
        """
        if name != STATUS_NAME:
            return None
        try:
            return cls.model_validate({**values, "message": message})
        except ValidationError:
            return None


class ClockEvent(Model):
    """`kind` is the state that was entered, `step` or `master_changed`."""

    time_ns: int
    kind: str
    message: str


class ClockRecord(Model):
    """One host's clock over one episode."""

    source: ClockSource
    worst_state: ClockState
    max_offset_ns: int | None = None
    grandmaster: str = UNKNOWN  # the first of the episode
    steps: int = 0
    events: tuple[ClockEvent, ...] = ()
