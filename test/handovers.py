"""Bags of config/sim-policy.yaml, written offline."""

from pathlib import Path

import numpy as np

from rigsync.recorder.rollout import ControlLog
from rigsync.spec.rig_file import RigFile
from rigsync.sync.topics import RawMessage
from simulated import START_NS, TYPES, Message, simulate

RIG_PATH = Path(__file__).parents[1] / "config/sim-policy.yaml"
TEXT = RIG_PATH.read_text().replace("action_shift_ms: 400", "action_shift_ms: 0")
POLICY_OFFSET = 0.01


def rollout(data, policy_s=(), number=1, checkpoint="act/100", **known):
    """Four seconds. The policy, which is always a little off, has control in the spans given."""
    text = TEXT
    scripted = text[: text.index("  policy:\n")].replace("    policy: policy\n", "")
    scripted = scripted.replace("    person: leader\n    driver: handover\n", "")
    follower = scripted[scripted.index("{type: sim_follower") :].split("\n")[0]
    take = simulate(
        4, start_ns=START_NS + number * 10**10, text=scripted.replace(follower, "sim_arm")
    )
    take.rig_file, log = RigFile(text), ControlLog(take.start_ns + 2 * 10**8)

    def copy(message, stream, frame, offset, late_ns):
        kind = message.data.__msgtype__
        data = TYPES.deserialize_cdr(TYPES.serialize_cdr(message.data, kind), kind)
        data.header.frame_id, data.position = frame, np.array(data.position) + offset
        topic = take.rig_file.rig.streams[stream].topic
        take.messages.append(new := Message(stream, topic, message.log_ns + late_ns, data))
        new.stamp_ns += late_ns
        return RawMessage(bytes(TYPES.serialize_cdr(data, kind)), 0, new.log_ns, 0)

    for message in take.of("leader"):
        if policy_s:
            copy(message, "policy", checkpoint, POLICY_OFFSET, 7000)
        if any(start_s <= take.at_s(message) < end_s for start_s, end_s in policy_s):
            log.hear([copy(message, "commands", f"policy:{checkpoint}", POLICY_OFFSET, 7000)])
        else:
            log.hear([copy(message, "commands", "commands", 0, 0)])
    return take.record(data, take=number, rollout=log.rollout(take.stop_ns - 2 * 10**8), **known)
