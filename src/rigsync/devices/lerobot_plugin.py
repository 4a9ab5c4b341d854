"""Any LeRobot `Robot`, `Teleoperator` or `Camera`, stamped when it is read."""

from __future__ import annotations

import contextlib
import importlib
import math
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from rigsync.devices.arm import Arm, ArmOptions
from rigsync.devices.camera import colour_frame
from rigsync.devices.device import DeviceError, Measurement, Probe, Sample
from rigsync.devices.follower import Follower, Limits, resting_goal
from rigsync.devices.lerobot_guards import TORQUE_OPTION, ReplyWatch, keep_torque
from rigsync.spec.errors import RigsyncError, UsageError
from rigsync.spec.model import suggest
from rigsync.spec.rig_file import RigFile
from rigsync.spec.vocabulary import Kind, StampSource

# LeRobot's package and configuration class, by the kind of stream.
_FAMILIES = {
    Kind.JOINTS: ("robots", "RobotConfig"),
    Kind.COMMAND: ("teleoperators", "TeleoperatorConfig"),
    Kind.CAMERA: ("cameras", "CameraConfig"),
}
# A plug-in does not tell its ranges. One of 200 units spans about as many degrees.
_DEG_PER_UNIT = {"deg": 1.0, "rad": 180 / math.pi, "range_m100_100": 1.0, "range_0_100": 1.0}


class LeRobotOptions(ArmOptions):
    """A LeRobot `Robot` as a `joints` stream, `Teleoperator` as a `command`, or `Camera`.

    A joint `NAME` reads the feature `NAME.pos`, or else `NAME`. Give `units` as the plug-in is
    configured, since they are not converted. A unit of a `range_` counts as one degree in the speed
    limits. A robot is driven only if all its actions are positions.

    Attributes:
        config: What follows `--robot.` or `--teleop.` in LeRobot's commands, without `cameras`.
            `disable_torque_on_disconnect` becomes false at every level, unless you give it.
        encoding: How a camera's images are published.
        accept_torque_off: Take a robot that goes limp whenever it is disconnected.
    """

    config: dict[str, Any]
    encoding: Literal["jpeg", "rgb8"] = "jpeg"
    accept_torque_off: bool = False

    @property
    def address(self) -> str | None:
        """Return the `port` in the plug-in's configuration, or None if it has none."""
        return str(self.config["port"]) if "port" in self.config else None


class LeRobotDevice(Arm[LeRobotOptions]):
    options_model = LeRobotOptions
    kinds = tuple(_FAMILIES)
    stamp_source = StampSource.HOST
    follower: _PluginFollower | None = None
    _plugin: Any = None

    def __init__(self, rig_file: RigFile, options: dict[str, LeRobotOptions]) -> None:
        """Check the rig file, and make a follower if the arm follows commands. Nothing is opened.

        A robot is marked to reconnect only when an operator asks, since connecting may drop its
        torque.
        """
        super().__init__(rig_file, options)
        self._keys: list[str] = []
        self._replies = ReplyWatch(None)
        # Most robots' `connect` switches the torque off and on again.
        self.connects_on_request = self.stream.kind is Kind.JOINTS
        if self.settings.follows:
            scales = [_DEG_PER_UNIT[unit] for unit in self.stream.field_units]
            self.follower = _PluginFollower(self._limits, scales, self._send)

    def open(self) -> None:
        """Build the LeRobot plug-in and connect it, which may switch a robot's torque off and on.

        It never calibrates. Raise a `DeviceError` if the plug-in fails, lacks a joint or is not
        calibrated, and a `UsageError` if LeRobot is missing or the robot may drop its torque
        unasked.
        """
        with self._wording():
            self._plugin = plugin = self._make()
            if self.stream.is_image:
                plugin.connect()
            else:
                self._keys = self._find_keys(plugin)
                plugin.connect(calibrate=False)  # Calibrating would wait for a key, for ever.
                if not plugin.is_calibrated:
                    cause = f"'{self.name}' is not calibrated as {plugin.calibration_fpath} says"
                    raise DeviceError(cause, "Run lerobot-calibrate, or correct 'id' and 'port'.")
                self._replies = ReplyWatch(plugin)
        self._begin()

    def read(self) -> list[Sample]:
        """Return the next camera frame or reading of the joints, and step any follower.

        A camera blocks until its next frame. For joints the result is empty if no reading is due
        within `MAX_BLOCK_S`, or if the reading failed, which counts as lost.

        Raise a `DeviceError` if a camera or a command fails, or no reading has worked for half a
        second.
        """
        if self.stream.is_image:
            return self._read_image()
        if not self._await_turn():
            return []
        stamp_ns, values = self.host.now()[0], None
        try:
            values = self._read_values()
        except DeviceError:
            if self._is_gone(has_answered=False):
                raise
        if self.follower:
            self.follower.follow(values)
        if values is None:
            return []
        self._is_gone(has_answered=True)
        return [Measurement(self.name, stamp_ns, values)]

    def close(self) -> None:
        """Disarm any follower, try to bring it to rest, and disconnect the plug-in.

        Errors of disconnecting are ignored.
        """
        if self.follower and self.follower.armed:
            self.follower.disarm("the arm was disconnected")
            with contextlib.suppress(DeviceError):
                self.read()
        plugin, self._plugin = self._plugin, None
        with contextlib.suppress(Exception):
            plugin.disconnect()

    def probe(self) -> Probe:
        """Load the plug-in and name it, without connecting, which might switch a robot on."""
        with self._wording():
            return Probe(f"LeRobot's {type(self._make()).__name__}")

    def _check_stream(self) -> None:
        """Raise a `UsageError` if `config` names no plug-in type, or lists cameras.

        An arm that follows commands is also refused if its speed cannot be limited in its units.
        """
        config, error = self.settings.config, self.rig_error
        if "type" not in config:
            raise error("driver.config", "it names no plug-in", "Add 'type', such as so101_leader.")
        if config.get("cameras"):
            raise error("driver.config", "cameras are read apart", "Give each a stream of its own.")
        for unit in self.stream.field_units if self.settings.follows else ():
            if unit not in _DEG_PER_UNIT:
                cause = f"a speed in '{unit}' cannot be limited"
                raise error("units", cause, suggest(unit, list(_DEG_PER_UNIT)))

    def _read_values(self) -> list[float]:
        """Read the plug-in's joint values, and raise an error if any motor did not answer."""
        with self._wording():
            self._replies.mark()
            is_robot = self.stream.kind is Kind.JOINTS
            features = self._plugin.get_observation() if is_robot else self._plugin.get_action()
            if silent := self._replies.silent_motors():
                cause = f"No answer from {', '.join(silent)}"
                raise DeviceError(cause, "Check its cable and power.")
            return [float(features[key]) for key in self._keys]

    def _read_image(self) -> list[Sample]:
        """Read one frame from the plug-in's camera, stamped on arrival."""
        with self._wording():
            rgb = self._plugin.read()  # It waits for the next frame.
        stamp_ns = self.host.now()[0]
        is_bgr = getattr(self._plugin, "color_mode", "rgb") == "bgr"
        bgr = rgb if is_bgr else np.ascontiguousarray(rgb[..., ::-1])
        return [colour_frame(self.name, stamp_ns, bgr, self.settings.encoding, None)]

    def _send(self, values: list[float]) -> None:
        """Send these positions to the robot as its action."""
        with self._wording():
            self._plugin.send_action(dict(zip(self._keys, values, strict=True)))

    def _find_keys(self, plugin: Any) -> list[str]:
        """Return the plug-in's feature name for each of the stream's joints.

        Raise a `DeviceError` if the plug-in lacks a joint, or cannot be driven by positions.
        """
        is_robot = self.stream.kind is Kind.JOINTS
        features = list(plugin.observation_features if is_robot else plugin.action_features)
        keys = [f"{n}.pos" if f"{n}.pos" in features else n for n in self.stream.fields]
        for key in set(keys) - set(features):
            raise DeviceError(f"The plug-in gives no '{key}'", suggest(key, features))
        # A speed, unlike a position, would go on after the arm is disarmed.
        actions = list(plugin.action_features)
        is_positions = set(keys) == set(actions) and all(key.endswith(".pos") for key in keys)
        if self.settings.drive and not is_positions:
            cause = f"The plug-in's action is {', '.join(actions)}"
            raise DeviceError(cause, "List them all under 'joints'. Only positions can be driven.")
        return keys

    def _make(self) -> Any:
        """Build the LeRobot robot, teleoperator or camera that the rig file configures.

        Raise an error if LeRobot or the type is missing, or if the robot may drop its torque.
        """
        family, class_name = _FAMILIES[self.stream.kind]
        try:
            import draccus
            from lerobot.utils.import_utils import register_third_party_plugins
        except ImportError as error:
            remedy = "Install rigsync with the extra 'lerobot', on Python 3.12 or later."
            raise UsageError(f"LeRobot is missing ({error})", remedy) from None
        package = importlib.import_module(f"lerobot.{family}")
        base, settings = getattr(package, class_name), dict(self.settings.config)
        register_third_party_plugins()
        for module in pkgutil.iter_modules(package.__path__):  # Importing registers their types.
            if module.ispkg and settings["type"] not in base.get_known_choices():
                with contextlib.suppress(ImportError):
                    importlib.import_module(f"{package.__name__}.{module.name}")
        if (kind := str(settings["type"])) not in (kinds := base.get_known_choices()):
            raise DeviceError(
                f"LeRobot has no '{kind}' among its {family}", suggest(kind, [*kinds])
            )
        if self.stream.is_image:
            settings.setdefault("fps", round(self.stream.rate_hz or 0))
        config = draccus.decode(base, settings)
        can_keep_torque = keep_torque(config, settings)
        is_robot = self.stream.kind is Kind.JOINTS
        if is_robot and not (can_keep_torque or self.settings.accept_torque_off):
            cause = f"'{kind}' has no '{TORQUE_OPTION}', so it may fall when it is disconnected"
            remedy = "If it is safe without torque at any moment, add 'accept_torque_off: true'."
            raise self.rig_error("driver.config", cause, remedy)
        if self.stream.is_image:
            return package.make_cameras_from_configs({self.name: config})[self.name]
        return getattr(package, f"make_{family[:-1]}_from_config")(config)

    @contextlib.contextmanager
    def _wording(self) -> Iterator[None]:
        """Turn any error in the block into a `DeviceError` that names the plug-in.

        rigsync's own errors pass unchanged.
        """
        try:
            yield
        except RigsyncError:
            raise
        except Exception as error:
            cause = (
                f"LeRobot's {self.settings.config['type']} failed ({' '.join(str(error).split())})"
            )
            raise DeviceError(cause, "Check its cable and power, and 'config'.") from None


class _PluginFollower(Follower):
    def __init__(
        self, limits: Limits, deg_per_unit: list[float], send: Callable[[list[float]], None]
    ) -> None:
        super().__init__(limits)
        self._deg_per_unit, self._send = deg_per_unit, send
        self._positions: list[float] = []

    def follow(self, values: list[float] | None) -> None:
        """Take one control step, given the joints' measured values in the plug-in's units.

        With None, or any value that is not finite, the arm counts as unread and nothing is sent.
        """
        if is_read := values is not None and all(map(math.isfinite, values)):
            self._positions = self._degrees(values or [])
        self.step(self._positions if is_read else None)

    def _degrees(self, values: list[float]) -> list[float]:
        """Convert positions from the plug-in's units to degrees, without clamping them."""
        return [value * scale for value, scale in zip(values, self._deg_per_unit, strict=True)]

    def _switch_on(self) -> list[float]:
        """Return the goals in degrees at which the arm would hold its place. Nothing is sent.

        Each is the joint's last goal if it is still near that, and else its measured position.
        """
        return list(map(resting_goal, self._goals or self._positions, self._positions))

    def _move(self, goals: list[float], positions: list[float]) -> list[float]:
        """Send these goals in degrees to the robot, in its own units, and return them unchanged.

        No limit is applied here, and `positions` is not used.
        """
        self._send([goal / scale for goal, scale in zip(goals, self._deg_per_unit, strict=True)])
        return goals

    def _rest(self, positions: list[float]) -> bool:
        """Send goals that hold the arm where it is, and return True.

        Nothing is sent if it has not been armed since it was connected. A failure to send raises a
        `DeviceError`.
        """
        if self._goals:
            self._goals = self._move(self._switch_on(), positions)
        return True
