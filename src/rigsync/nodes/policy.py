"""Join a policy to the rig that runs on this host: observations in, commands out."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# First, because it words the error for a missing ROS 2.
from rigsync.nodes.client import NO_HANDOVER, RigClient  # isort: split

from numpy.typing import ArrayLike, NDArray
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState

from rigsync.launcher.plan import SNAPSHOT_NAME, rig_file_of
from rigsync.launcher.running import find_rig
from rigsync.nodes.raw import publish, qos
from rigsync.nodes.synchronizer import Inputs
from rigsync.spec.errors import DataError, UsageError
from rigsync.spec.rig import Rig
from rigsync.spec.stream import Stream
from rigsync.spec.vocabulary import Kind, Space
from rigsync.sync.chunks import ActionSchedule
from rigsync.sync.observer import Observer, require_units
from rigsync.sync.synchronizer import DRAIN_PERIOD_NS, SyncedStep, Synchronizer
from rigsync.sync.topics import live_topic

USUAL_RATE_HZ = 50.0
# Three steps at 15 fps. A longer blend is smoother, and acts on older observations.
BLEND_MS = 200.0
PATIENCE_S = 15.0


class PolicyLink:
    """Iterate it for observations, and answer each with `act`. Use it in a `with` block.

    ROS runs in a thread of its own, so the policy needs no executor. A slow policy gets the newest
    step and skips the rest. Its commands reach an arm only while an operator has handed over and
    the follower is armed. `checkpoint` names the policy in the records of rollouts, and `rig` picks
    among several running rigs. A new chunk takes over from the running one within `blend_ms`.
    """

    def __init__(
        self,
        dataset: Path | str,
        checkpoint: str,
        rig: str | None = None,
        blend_ms: float = BLEND_MS,
    ) -> None:
        """Connect a policy to a running rig, aligning its inputs as the dataset's were.

        `dataset` is the one that it was trained on, and `checkpoint` names it in the records. `rig`
        picks among running rigs by id, rig file or data folder. A thread starts at once, and runs
        until the `with` block ends.

        Raise a `UsageError` if no such rig runs, or it cannot take the dataset's action.
        """
        self._address = address = find_rig(rig)
        self.observer = Observer(dataset, address.data / SNAPSHOT_NAME, address.data)
        self._schedule = ActionSchedule(self.observer, blend_ms)
        seat = rig_file_of(address).rig
        outlets = {n: _outlet(seat, n, stream) for n, stream in self.observer.commanded.items()}
        self._client, self._checkpoint = RigClient(address, name="policy"), checkpoint

        def topic_of(name: str) -> str:
            return live_topic(seat, name, address.namespace)

        node, rates = (
            self._client.node,
            [seat.streams[outlet].rate_hz for outlet in outlets.values()],
        )
        self._classes: dict[str, Any] = {}
        self._inputs = Inputs(node, self.observer.rig, topic_of, self._classes.__setitem__)
        self._publishers = {
            name: node.create_publisher(JointState, topic_of(outlet), qos(USUAL_RATE_HZ))
            for name, outlet in outlets.items()
        }
        self._period_s = 1 / max(filter(None, rates), default=USUAL_RATE_HZ)
        self._changed, self._is_closed = threading.Condition(), False
        self._newest: SyncedStep | None = None
        self._missed: dict[str, str] = {}
        self._failure: Exception | None = None
        self.step: SyncedStep | None = None  # that of the last observation
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __enter__(self) -> PolicyLink:
        return self

    def __exit__(self, *_: object) -> None:
        """Stop the link's thread, and close its connection to the rig."""
        self._is_closed = True
        self._thread.join()
        self._client.close()

    def __iter__(self) -> Iterator[dict[str, NDArray[Any]]]:
        """Keep yielding the newest observation, by the dataset's feature names, and set `step`.

        Steps that lack a stream, or that passed while the caller was busy, are skipped. Raise a
        `DataError` once the rig has stopped, or gives no whole step for `PATIENCE_S`.
        """
        while True:
            self.step = step = self._next_step()
            for name, stream in self.observer.rig.streams.items():
                if stream.is_image:
                    step.values[name] = deserialize_message(step.values[name], self._classes[name])
            yield self.observer.observation(step)

    def act(self, action: ArrayLike, step: SyncedStep | None = None) -> int:
        """Answer an observation with one action, as the dataset has them, or with a chunk of them.

        One action holds at once. Row k of a chunk is due k steps after the observation's event
        time, and the chunk blends into the one that is running. Any thread may call this.

        Args:
            action: Of the shape (dimensions,) or (rows, dimensions).
            step: The `step` of the observation, if that is not the last one.

        Returns:
            How many rows were already past, and are skipped.

        Raises:
            RigsyncError: The action would have no effect, because it is too late or no command,
                or because the link or the rig has ended.
        """
        if self._failure:
            raise self._failure
        if self._is_closed:
            raise UsageError("The link is closed", "Act inside its `with` block.")
        self._address.require_running()
        return self._schedule.add(action, step or self._last_step(), time.time_ns())

    @property
    def delay_s(self) -> float:
        """Return the time since the last observation's event: its latency and the inference."""
        return (time.time_ns() - self._last_step().time_ns) / 1e9

    def remaining(self, since_observation: bool = False) -> NDArray[Any]:
        """Return the rows of the running chunk that are still to run, as (rows, dimensions).

        With `since_observation`, they begin at the last observation's step instead, so that they
        line up with the rows of the chunk that will answer it.
        """
        if not since_observation:
            return self._schedule.remaining(time.time_ns())
        half_step_ns = round(0.5e9 / self.observer.rig.fps)  # Frames come a little unevenly.
        return self._schedule.remaining(self._last_step().time_ns - half_step_ns)

    def _last_step(self) -> SyncedStep:
        """Return the step of the last observation yielded, or raise a `UsageError` if none."""
        if self.step is None:
            raise UsageError("There is no observation yet", "Iterate the link first.")
        return self.step

    def _next_step(self) -> SyncedStep:
        """Take the newest step that has every stream, waiting for one that was not taken before.

        Raise a `DataError` if the rig stops or none comes within `PATIENCE_S`, and any error that
        ended the link's thread.
        """
        give_up_s = time.monotonic() + PATIENCE_S
        with self._changed:
            while not self._changed.wait_for(lambda: self._newest or self._failure, 0.5):
                self._address.require_running()
                if time.monotonic() > give_up_s:
                    why = "; ".join(f"'{name}': {why}" for name, why in self._missed.items())
                    cause = f"No whole step has come for {PATIENCE_S:g} s ({why})"
                    raise DataError(cause, "See `rigsync episode status`, or raise 'max_wait_ms'.")
            step, self._newest = self._newest, None
        if step is None or self._failure:
            raise self._failure or AssertionError()
        return step

    def _run(self) -> None:
        """Align what arrives into steps, and publish due commands, until the link is closed.

        An error ends it too, and is kept for the policy's thread to raise.
        """
        synchronizer, due_s = Synchronizer(self.observer.rig), time.monotonic()
        try:
            while not self._is_closed:
                time.sleep(DRAIN_PERIOD_NS / 1e9)
                if time.monotonic() >= due_s:
                    due_s = max(due_s + self._period_s, time.monotonic())
                    self._publish(synchronizer.aligner.newest())
                if self.observer.refresh():
                    synchronizer.aligner.retime(self.observer.rig)
                for step in self._inputs.steps(synchronizer):
                    with self._changed:
                        self._newest = self._newest if step.missed else step
                        self._missed = step.missed
                        self._changed.notify()
        except Exception as error:  # The policy's thread raises it.
            self._failure = error

    def _publish(self, states: dict[str, Any]) -> None:
        """Publish the joint commands that the policy's actions ask for now, if there are any.

        `states` holds each stream's newest values, to which delta actions are added.
        """
        now_ns = time.time_ns()
        for name, positions in self._schedule.commands(now_ns, states).items():
            message = JointState(name=list(positions), position=list(positions.values()))
            message.header.frame_id = self._checkpoint
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(now_ns, 10**9)
            publish(self._publishers[name], message)


def _outlet(seat: Rig, name: str, trained: Stream) -> str:
    """Return the name of the live rig's stream on which a policy must send this part of its action.

    `seat` is the live rig, and `trained` is the action's stream `name` as it was in training,
    perhaps a leader's. The result is the `policy` input of the handover that has the same joints.

    Raise a `UsageError` unless the action is a joint position with exactly one such handover, in
    the same units.
    """
    if trained.space is not Space.JOINT_POSITION and trained.kind is not Kind.JOINTS:
        cause = f"The action of '{name}' is no joint position, which is all that a rig can follow"
        raise UsageError(cause, "Publish the result of `Observer.commands` in your own node.")
    fitting = {n: s for n, s in seat.handovers.items() if set(s.joints) == set(trained.joints)}
    named = {n: s for n, s in fitting.items() if name in (n, s.person, s.follows)} or fitting
    if len(named) != 1:
        cause = f"The rig has {len(named)} handovers for the joints of '{name}'"
        raise UsageError(cause, f"Name the right one '{name}'." if named else NO_HANDOVER)
    (handover,) = named.values()
    require_units(name, handover, trained)
    return str(handover.policy)
