"""The kinds of stream whose dimensions are fixed. A new one is a `Kind` and its line here."""

from __future__ import annotations

from typing import NamedTuple


class Dimension(NamedTuple):
    name: str
    path: str  # in the message
    unit: str  # by REP 103


class Preset(NamedTuple):
    """`types` are the messages that hold it, and `wrapper` the field of their stamped forms."""

    types: tuple[str, ...]
    dimensions: tuple[Dimension, ...]
    wrapper: str = ""

    @property
    def quaternion(self) -> slice | None:
        """Return the columns that hold its quaternion, or None if it has none."""
        names = [dimension.name for dimension in self.dimensions]
        return slice(names.index("qx"), names.index("qw") + 1) if "qx" in names else None


def _axes(prefix: str, path: str, unit: str) -> tuple[Dimension, ...]:
    """Describe the x, y and z fields of a message, and w too for a quaternion."""
    axes = "xyzw" if prefix == "q" else "xyz"
    return tuple(Dimension(prefix + axis, f"{path}.{axis}", unit) for axis in axes)


def _pose(at: str = "") -> tuple[Dimension, ...]:
    """Describe the seven position and orientation fields of a pose in a message."""
    return _axes("", f"{at}position", "m") + _axes("q", f"{at}orientation", "1")


def _twist(at: str = "") -> tuple[Dimension, ...]:
    """Describe the six linear and angular fields of a twist in a message."""
    return _axes("v", f"{at}linear", "m/s") + _axes("w", f"{at}angular", "rad/s")


# By the kind, or by a command's space. All but the first two are vectors.
PRESETS = {
    "pose": Preset(
        ("Pose", "PoseStamped", "PoseWithCovarianceStamped", "PoseInFrame"), _pose(), "pose"
    ),
    "twist": Preset(("Twist", "TwistStamped"), _twist(), "twist"),
    "wrench": Preset(
        ("Wrench", "WrenchStamped"),
        _axes("f", "force", "N") + _axes("t", "torque", "N m"),
        "wrench",
    ),
    "imu": Preset(
        ("Imu",),
        _axes("q", "orientation", "1")
        + _axes("w", "angular_velocity", "rad/s")
        + _axes("a", "linear_acceleration", "m/s^2"),
    ),
    "odometry": Preset(("Odometry",), _pose("pose.pose.") + _twist("twist.twist.")),
}
