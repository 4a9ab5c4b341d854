"""Fail unless a pytest JUnit report shows that tests ran, and that none failed or was skipped.

Only a test that needs a full ROS 2 may skip. With --full-ros, only the others may.
"""

import re
import sys
from xml.etree import ElementTree

NEEDS_ROS = "needs a full ROS 2"


def skip_reason(skipped: ElementTree.Element) -> str:
    """The reason that the test gave. For a whole module, it is buried in the element's text."""
    message = skipped.get("message", "")
    if message == "collection skipped" and (
        found := re.search("Skipped: (.*)", skipped.text or "")
    ):
        return found[1]
    return message


def problems(report: str, full_ros: bool) -> list[str]:
    found, ran = [], 0
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}::{case.get('name')}"
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            found.append(f"{name} failed")
        elif skipped is None:
            ran += 1
        elif (reason := skip_reason(skipped)).startswith(NEEDS_ROS) == full_ros:
            found.append(f"{name} was skipped: {reason}")
    return found if found or ran else ["no test ran"]


if __name__ == "__main__":
    sys.exit("\n".join(problems(sys.argv[1], "--full-ros" in sys.argv)) or 0)
