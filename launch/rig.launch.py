"""Run a rig: ros2 launch rigsync rig.launch.py rig:=FILE [data:=DIR]"""

import json
import os
import shlex
import subprocess
from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, LogInfo, OpaqueFunction
from launch_ros.actions import Node

# The planner holds the data folder and the domain until its input closes, which is when we exit.
_planners = []


def generate_launch_description():
    venv = os.environ.get("VIRTUAL_ENV")
    return LaunchDescription(
        [
            DeclareLaunchArgument("rig", description="The rig file."),
            DeclareLaunchArgument(
                "data", default_value="rigsync_data", description="Where bags and the dataset go."
            ),
            DeclareLaunchArgument(
                "isolate",
                default_value="true",
                choices=["true", "false"],
                description="Keep a rig of rigsync's own drivers on this host, in its own domain.",
            ),
            DeclareLaunchArgument(
                "python",
                default_value=f"{venv}/bin/python" if venv else "python3",
                description="The interpreter of the environment that holds rigsync's libraries.",
            ),
            OpaqueFunction(function=_nodes),
        ]
    )


def _nodes(context):
    given = context.launch_configurations
    python, rig, data = (str(Path(given[key]).expanduser()) for key in ("python", "rig", "data"))
    plan = _plan(python, rig, data, given["isolate"])
    domain_id = plan["environment"]["ROS_DOMAIN_ID"] or "0"
    # An empty value in the plan unsets the variable.
    environment = {k: v for k, v in (dict(os.environ) | plan["environment"]).items() if v}
    return [
        LogInfo(
            msg=f"Rig {plan['rig_id']} under {plan['namespace']}, ROS_DOMAIN_ID={domain_id}, "
            f"recording into {plan['data']}"
        ),
        *(
            Node(
                package="rigsync",
                executable="node",
                exec_name=node["name"],
                prefix=shlex.quote(python),
                namespace=plan["namespace"],
                arguments=[*node["arguments"], "--parent", str(os.getpid())],
                env=environment,
                output="screen",
                respawn=True,
                respawn_delay=1.0,
                # Closing a bag on a slow disk is worth waiting for.
                sigkill_timeout="120" if node["name"] == "recorder" else "5",
            )
            for node in plan["nodes"]
        ),
    ]


def _plan(python, rig, data, isolate):
    planner = subprocess.Popen(
        [python, "-m", "rigsync.launcher.hold_plan", rig, data, isolate],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    _planners.append(planner)
    line = planner.stdout.readline()
    if not line:
        raise RuntimeError(f"{python} cannot run rigsync. Activate its venv, or pass python:=PATH.")
    plan = json.loads(line)
    if "error" in plan:
        raise RuntimeError(plan["error"])
    return plan
