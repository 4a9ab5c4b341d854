"""Pass on a policy's commands or a person's, as the operator says, to the arm that follows."""

from __future__ import annotations

import math
import time

from rigsync.devices.device import Device, HeardJoints, Measurement, Options, Sample, silence
from rigsync.devices.follower import FRESH_NS
from rigsync.spec.diagnostics import Control
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import UNKNOWN, Kind, StampSource

# The frame of a command that came from a policy. Its checkpoint follows.
POLICY_FRAME = "policy:"
LAPSE_NS = 500_000_000
_POLL_S = 0.004


class Handover(Device[Options]):
    """A command keeps its stamp, so a follower knows its true age. The person has control first.

    A policy that falls silent, restarts or gets a rival loses control, and then nobody has it:
    the person's hand may be anywhere.
    """

    options_model = Options
    kinds = (Kind.COMMAND,)
    stamp_source = StampSource.HOST

    def __init__(self, rig_file: RigFile, options: dict[str, Options]) -> None:
        """Start with the person in control, and refuse a stream that names no policy."""
        super().__init__(rig_file, options)
        if self.stream.policy is None:
            remedy = "Add 'policy: STREAM' and 'person: STREAM' beside 'driver'."
            raise self.rig_error("", "a handover has no policy", remedy)
        self._policy, self._person = self.stream.policy, self.stream.person
        self.inputs = {name: silence for name in (self._policy, self._person) if name}
        self._control, self._warning = Control.PERSON, ""
        self._offer: HeardJoints | None = None  # the policy's last
        self._passed_ns = 0

    def open(self) -> None:
        """Do nothing, since a handover has no hardware to open."""

    def read(self) -> list[Sample]:
        """Return as samples the new commands of whoever has control, the policy or the person.

        They keep their stamps, and a policy's carry its checkpoint in their frame. Incomplete
        commands are left out. If the source in control changes its publisher or cannot be trusted,
        or a policy in control is silent for `LAPSE_NS`, nobody has control and nothing is passed on
        until `switch` is called.
        """
        time.sleep(_POLL_S)
        offers, veto = self.inputs[self._policy]()
        offers = list(filter(self._is_whole, offers))
        self._offer = None if veto else offers[-1] if offers else self._offer
        if self._control is Control.POLICY:
            is_new = any(offer.is_from_another for offer in offers)
            if (
                why := veto
                or ("another policy took its place" if is_new else "")
                or self._silence(LAPSE_NS)
            ):
                self._drop(why)
        own, veto = self.inputs.get(self._person or "", silence)()
        if self._control is Control.PERSON:
            if veto or any(command.is_from_another for command in own):
                self._drop(veto or "another publisher took over its commands")
                return []
            return self._passed(
                [command._replace(frame="") for command in own if self._is_whole(command)]
            )
        named = [offer._replace(frame=POLICY_FRAME + (offer.frame or UNKNOWN)) for offer in offers]
        return self._passed(named) if self._control is Control.POLICY else []

    def switch(self, to_policy: bool) -> str:
        """Give control to the policy or to the person. Return why that is refused, or ''.

        The policy is refused unless it has sent a valid command in the last 100 ms. The person is
        never refused.
        """
        if to_policy and (refusal := self._silence(FRESH_NS)):
            return refusal
        self._control, self._warning = Control.POLICY if to_policy else Control.PERSON, ""
        return ""

    def diagnostics(self, stream: str) -> dict[str, object]:
        """Return who has `control`, the policy's `checkpoint`, and a `warning` if control was lost.

        The checkpoint is None while the policy is silent, and the warning is otherwise ''.
        """
        checkpoint = self._offer.frame if self._offer and not self._silence(LAPSE_NS) else None
        return {"control": self._control, "checkpoint": checkpoint, "warning": self._warning}

    def _drop(self, why: str) -> None:
        """Leave nobody in control, and note why for the diagnostics."""
        self._warning = f"the {self._control} lost control ({why}): take over, or hand over"
        self._control = Control.NOBODY

    def _silence(self, limit_ns: int) -> str:
        """Return a message if the policy has no valid command under `limit_ns` old, else ''."""
        if self._offer and abs(time.time_ns() - self._offer.stamp_ns) < limit_ns:
            return ""
        return f"'{self._policy}' has no valid command under {limit_ns // 10**6} ms old"

    def _is_whole(self, command: HeardJoints) -> bool:
        """Tell whether a command has a finite position for every joint."""
        return all(math.isfinite(command.positions.get(j, math.nan)) for j in self.stream.joints)

    def _passed(self, commands: list[HeardJoints]) -> list[Sample]:
        """Turn commands into samples of this stream, and remember the last stamp passed on.

        A command that is no newer than that stamp is left out, unless it is older by `LAPSE_NS` or
        more, as after the clock was set back.
        """
        samples: list[Sample] = []
        for stamp_ns, positions, frame, _ in commands:
            # Just after a switch, a command may be older than the other's last.
            if not self._passed_ns - LAPSE_NS < stamp_ns <= self._passed_ns:
                values = [positions[joint] for joint in self.stream.joints]
                samples.append(Measurement(self.name, stamp_ns, values, frame))
                self._passed_ns = stamp_ns
        return samples
