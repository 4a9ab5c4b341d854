"""For launch files: print a rig's plan as one line of JSON, and hold its claims until stdin ends.

`ros2 launch` runs on the system's Python, which lacks what the rig's own environment has.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from rigsync.launcher.plan import plan_rig
from rigsync.spec.errors import RigsyncError


def main(rig: str, data: str, isolate: str) -> None:
    """Print a rig's plan as JSON, and lock its data folder and ROS domain until stdin closes.

    No node is started. `isolate` is on unless it is "false". On an error, print it as JSON under
    "error", and exit with its code.
    """
    try:
        with plan_rig(Path(rig), Path(data), isolate=isolate.lower() != "false") as plan:
            print(plan.as_json(), flush=True)
            sys.stdin.read()
    except RigsyncError as error:
        print(json.dumps({"error": str(error)}))
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
