"""The part of the packaging that colcon reads. The rest is in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

NAME = "rigsync"


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path().glob(pattern) if path.is_file())


distribution = setup(
    name=NAME,
    version=re.search(r'__version__ = "(.+)"', Path("src/rigsync/__init__.py").read_text())[1],
    license="Apache-2.0",
    package_dir={"": "src"},
    packages=[*find_packages("src"), "rigsync.web.static"],
    package_data={"": ["*", "**/*"]},
    exclude_package_data={"": ["*.pyc"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", files("launch/*.launch.py")),
        (f"share/{NAME}/config", files("config/*")),
        (f"share/{NAME}/config/ptp", files("config/ptp/*")),
        (f"share/{NAME}/config/program", files("config/program/*")),
        (f"lib/{NAME}", files("scripts/*")),
    ],
    entry_points={
        "console_scripts": ["rigsync = rigsync.cli.app:main"],
        "rigsync.drivers": [
            "dynamixel = rigsync.devices.servo.arm:DynamixelArm",
            "feetech = rigsync.devices.servo.arm:FeetechArm",
            "ati_netft = rigsync.devices.ati_netft:NetFt",
            "handover = rigsync.devices.handover:Handover",
            "lerobot = rigsync.devices.lerobot_plugin:LeRobotDevice",
            "opencv = rigsync.devices.opencv:OpenCvCamera",
            "realsense = rigsync.devices.realsense:RealSense",
            "sim_arm = rigsync.devices.sim.sensors:SimArm",
            "sim_camera = rigsync.devices.sim.camera:SimCamera",
            "sim_follower = rigsync.devices.sim.follower:SimFollower",
            "sim_force = rigsync.devices.sim.sensors:SimForceSensor",
            "sim_leader = rigsync.devices.sim.sensors:SimLeader",
            "v4l2 = rigsync.devices.v4l2:V4l2Camera",
        ],
        "rigsync.checks": ["rigsync = rigsync.quality.checks:CHECKS"],
        "rigsync.formats": [
            "lerobot-v3 = rigsync.datasets.lerobot.v3:LeRobotV3",
            "lerobot-v2.1 = rigsync.datasets.lerobot.v21:LeRobotV21",
            "rlds = rigsync.datasets.rlds.writer:Rlds",
        ],
    },
    zip_safe=False,
)

# colcon evaluates the repr of the distribution, which a SpecifierSet would break.
for holder in (distribution, distribution.metadata):
    if getattr(holder, "python_requires", None) is not None:
        holder.python_requires = str(holder.python_requires)
