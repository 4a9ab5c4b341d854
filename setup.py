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
    entry_points={"console_scripts": ["rigsync = rigsync.cli.app:main"]},
    zip_safe=False,
)

# colcon evaluates the repr of the distribution, which a SpecifierSet would break.
for holder in (distribution, distribution.metadata):
    if getattr(holder, "python_requires", None) is not None:
        holder.python_requires = str(holder.python_requires)
