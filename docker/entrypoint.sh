#!/usr/bin/env bash
set -e
source /opt/rigsync/.venv-rig/bin/activate
source /opt/rigsync/install/setup.bash
# `ros2 launch` runs on Ubuntu's own Python, and reads the rig file with the venv's libraries.
export PYTHONPATH=$VIRTUAL_ENV/lib/python3.12/site-packages:$PYTHONPATH
exec "$@"
