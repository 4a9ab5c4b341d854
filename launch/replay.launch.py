"""Replay a bag under /replay/: ros2 launch rigsync replay.launch.py bag:=BAG [rig:=FILE rate:=2]"""

import os

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction


def generate_launch_description():
    venv = os.environ.get("VIRTUAL_ENV")
    optional = {
        "rig": ("", "A rig file, in place of the one in the bag."),
        "rate": ("1", "Speed of play."),
        "start": ("0", "Publish from this second on."),
        "python": (f"{venv}/bin/python" if venv else "python3", "The interpreter with rigsync."),
    }
    return LaunchDescription(
        [
            DeclareLaunchArgument("bag", description="The bag folder or file."),
            *(
                DeclareLaunchArgument(name, default_value=default, description=text)
                for name, (default, text) in optional.items()
            ),
            OpaqueFunction(function=_replay),
        ]
    )


def _replay(context):
    given = dict(context.launch_configurations)
    given |= {key: os.path.expanduser(given[key]) for key in ("bag", "rig", "python")}  # noqa: PTH111
    options = [f"--{name}={given[name]}" for name in ("rig", "rate", "start") if given[name]]
    command = [given["python"], "-m", "rigsync", "replay", given["bag"], *options]
    return [ExecuteProcess(cmd=command, name="replay", output="screen", on_exit=_pass_on_failure)]


def _pass_on_failure(event, _):
    """`ros2 launch` exits with 0 whatever its processes did, unless something raises."""
    if event.returncode > 0:
        raise RuntimeError(f"rigsync replay exited with {event.returncode}")
