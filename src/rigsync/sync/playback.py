"""Live alignment on a bag player's clock, which may pause, jump and run at any rate.

The first steps after a seek may lack samples from before it, such as a command that is sent on
change. A message with no stamp gets the clock's last tick.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence

from rigsync.bags.containers.container import Channel
from rigsync.episodes.recording import Recording
from rigsync.spec.rig import Rig
from rigsync.sync.stamps import offline_stamps
from rigsync.sync.synchronizer import SyncedStep, Synchronizer
from rigsync.sync.topics import RawMessage
from rigsync.timing.steps import SECOND_NS

JUMP_NS = SECOND_NS  # A clock that gains more between two ticks was moved by a seek.
# A player's messages may trail its clock by this much of the wall clock, at any rate.
PATIENCE_NS = 250_000_000
UNSURE_NS = 250_000_000  # A stamp further ahead of the clock is from before a jump back.


class Playback:
    """If the bag is known, its `recording` says where to start counting, and how stamps move."""

    def __init__(self, rig: Rig, recording: Recording | None = None) -> None:
        """Prepare to align a bag's messages while it plays, on the bag's own clock."""
        self._rig = rig
        self._steps_ns: list[int] = recording.alignment.steps_ns.tolist() if recording else []
        self._known = offline_stamps(recording) if recording else None
        self._synchronizer: Synchronizer | None = None
        self._ticks: deque[tuple[int, int]] = deque()  # the wall clock, and the player's
        self._since_tick: list[tuple[str, Channel, RawMessage]] = []
        self._first_ns = 0
        # During its `--delay`, a player's clock runs on with nothing played, and then goes back.
        self._is_playing = False
        self._finished: list[SyncedStep] = []

    def tick(self, wall_ns: int, played_ns: int) -> None:
        """Note that the player published the time `played_ns` at `wall_ns`.

        If that time has gone back, or forward by over `JUMP_NS`, it is taken as a seek: the steps
        that were complete are kept for `poll`, and alignment starts anew.
        """
        last_ns = self._ticks[-1][1] if self._ticks else 0
        has_jumped = not 0 <= played_ns - last_ns <= JUMP_NS
        if has_jumped:
            self._finished += self._steps(last_ns)
            self._ticks.clear()
        has_heard = any(message.sent_ns <= wall_ns for _, _, message in self._since_tick)
        self._is_playing = not has_jumped and (self._is_playing or has_heard)
        self._ticks.append((wall_ns, played_ns))
        if has_jumped or self._synchronizer is None:
            self._restart(played_ns)
        if self._synchronizer:
            self._synchronizer.until_ns = played_ns + JUMP_NS
        self._since_tick = [pending for pending in self._since_tick if pending[2].sent_ns > wall_ns]

    def add(self, name: str, channel: Channel, messages: Sequence[RawMessage]) -> None:
        """Feed a stream's messages in, and keep the latest in case playing starts anew."""
        # They may be the first after a jump that the clock has yet to show.
        self._since_tick += [(name, channel, message) for message in messages]
        del self._since_tick[:-10_000]
        self._feed(name, channel, messages)

    def poll(self, wall_ns: int) -> list[SyncedStep]:
        """Take and return the new steps that are complete at the wall time `wall_ns`.

        The player's clock is read as it was `PATIENCE_NS` earlier, to allow messages time to
        arrive.
        """
        ticks = self._ticks
        while len(ticks) > 1 and ticks[1][0] <= wall_ns - PATIENCE_NS:
            ticks.popleft()
        finished, self._finished = self._finished, []
        return [*finished, *self._steps(ticks[0][1] if ticks else 0)]

    def _restart(self, played_ns: int) -> None:
        """Start aligning anew from this point of the bag, as after a seek.

        Steps begin at the recording's next one, if that is known. The messages since the last clock
        tick are fed in again.
        """
        self._synchronizer = Synchronizer(self._rig, self._known)
        index = bisect_left(self._steps_ns, played_ns)
        self._first_ns = self._steps_ns[index] if index < len(self._steps_ns) else played_ns
        self._synchronizer.aligner.anchor(self._first_ns)
        self._synchronizer.until_ns = played_ns + UNSURE_NS
        for name, channel, message in self._since_tick:
            self._feed(name, channel, [message])

    def _feed(self, name: str, channel: Channel, messages: Sequence[RawMessage]) -> None:
        """Give the synchronizer these messages, timed by their place in the played bag.

        Do nothing before the player's clock has first been heard.
        """
        if self._synchronizer:
            # A message without a stamp gets the player's time, as near as its ticks tell it.
            times_ns = [self._played_ns(message.sent_ns) for message in messages]
            timed = zip(times_ns, messages, strict=True)
            self._synchronizer.add(
                name, channel, [(channel, t, t, m.data, (0, 0)) for t, m in timed]
            )

    def _played_ns(self, wall_ns: int) -> int:
        """Return the bag's time at the player's last clock tick up to this wall time.

        If every tick that is kept is later, it is the oldest one's.
        """
        earlier = (played_ns for at_ns, played_ns in reversed(self._ticks) if at_ns <= wall_ns)
        return next(earlier, self._ticks[0][1])

    def _steps(self, played_ns: int) -> Iterator[SyncedStep]:
        """Yield the steps complete at this time of the bag, up to the recording's last.

        Nothing is yielded until messages are being played, and the first step's time has come.
        """
        if self._synchronizer and self._is_playing and played_ns >= self._first_ns:
            for step in self._synchronizer.poll(played_ns):
                if not self._steps_ns or step.time_ns <= self._steps_ns[-1]:
                    yield step
