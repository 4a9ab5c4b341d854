"""The closed sets of words in rig files and records."""

from __future__ import annotations

from enum import Enum

UNKNOWN = "unknown"


class Word(str, Enum):
    """An enumeration that forgives letter case, and spaces or hyphens for underscores."""

    @classmethod
    def _missing_(cls, value: object) -> Word | None:
        """Find a member whatever its letter case, and with '-' or ' ' for '_'."""

        def plain(text: object) -> str:
            return str(text).strip().lower().replace("-", "_").replace(" ", "_")

        return next((word for word in cls if plain(word.value) == plain(value)), None)

    def __str__(self) -> str:
        return str(self.value)


class Kind(Word):
    CAMERA = "camera"
    DEPTH = "depth"
    JOINTS = "joints"
    GRIPPER = "gripper"
    POSE = "pose"
    VECTOR = "vector"
    WRENCH = "wrench"
    IMU = "imu"
    ODOMETRY = "odometry"
    TEXT = "text"
    COMMAND = "command"


class Rule(Word):
    NEAREST = "nearest"
    LINEAR = "linear"
    HOLD = "hold"


class OnGap(Word):
    REJECT = "reject"
    SPLIT = "split"


class Faces(Word):
    """What happens to the faces in the images that leave rigsync."""

    BLUR = "blur"
    KEEP = "keep"


class Space(Word):
    """What a command stream's numbers mean."""

    JOINT_POSITION = "joint_position"
    JOINT_VELOCITY = "joint_velocity"
    JOINT_EFFORT = "joint_effort"
    GRIPPER = "gripper"
    POSE = "pose"
    TWIST = "twist"


class Rotation(Word):
    QUATERNION = "quaternion"
    ROTATION_VECTOR = "rotation_vector"
    ROLL_PITCH_YAW = "roll_pitch_yaw"


class DeltaFrame(Word):
    """Along whose axes a change of pose is given."""

    BASE = "base"
    TOOL = "tool"


class Points(Word):
    """When each point of a JointTrajectory becomes the command."""

    NEXT = "next"  # while the arm is on its way there
    DUE = "due"  # at its time_from_start


class Stamps(Word):
    """Which time a stream's samples are given."""

    HEADER = "header"
    TRANSLATE = "translate"  # the header's, moved from its own clock to the rig's
    RECEIVED = "received"


class Mount(Word):
    """Where a camera sits."""

    FIXED = "fixed"
    WRIST = "wrist"
    HEAD = "head"
    UNKNOWN = UNKNOWN


class StampSource(Word):
    """What a driver's stamps were derived from."""

    DEVICE = "device"
    KERNEL = "kernel"
    HOST = "host"
    UNKNOWN = UNKNOWN


class Outcome(Word):
    SUCCESS = "success"
    PARTIAL = "partial"
    FAILURE = "failure"
    INTERRUPTED = "interrupted"
    UNKNOWN = UNKNOWN


class Standing(Word):
    """What a verdict says of an episode."""

    PASSED = "passed"
    NEEDS_REVIEW = "needs_review"
    EXCLUDED = "excluded"
    REPAIRED = "repaired"  # corrected by a person, and then passed

    @property
    def printed(self) -> str:
        """Return "pass", "review" or "reject", as `check` and the rig's status show it.

        A repaired episode shows as "pass".
        """
        return {"needs_review": "review", "excluded": "reject"}.get(self.value, "pass")


class Tag(Word):
    """Marks an episode that datasets take only when asked to."""

    RECOVERY = "recovery"
    REFERENCE = "reference"
    PRACTICE = "practice"
    PERSON_IN_FRAME = "person_in_frame"


class Reason(Word):
    """Why an episode ended as it did. Free text belongs in the notes."""

    NONE = "none"
    MISSED_GRASP = "missed_grasp"
    DROPPED_OBJECT = "dropped_object"
    WRONG_OBJECT = "wrong_object"
    COLLISION = "collision"
    OPERATOR_ERROR = "operator_error"
    SCENE_ERROR = "scene_error"
    HARDWARE_FAULT = "hardware_fault"
    TIME_LIMIT = "time_limit"
    SHUTDOWN = "shutdown"
    CRASH = "crash"
    DISK_FULL = "disk_full"
    OTHER = "other"
    UNKNOWN = UNKNOWN


class LatencyFrom(Word):
    """How a stream's latency is known. A camera whose latency is not known is unverified."""

    GIVEN = "given"
    MEASURED = "measured"
    SHARED = "shared"  # measured on the other episodes of its session
    UNVERIFIED = "unverified"
    REFERENCE = "reference"
    STAMPS = "stamps"
    # These three tie the own clock of a camera or a log to the others of its take.
    SOUND = "sound"
    FLASH = "flash"
    MOTION = "motion"

    @property
    def is_estimate(self) -> bool:
        """Tell whether the latency was found from the recording, and so has an interval."""
        return self.value in ("measured", "shared", "sound", "flash", "motion")
