#!/usr/bin/env bash
set -e
source /opt/rigsync/.venv-rig/bin/activate
source /opt/rigsync/install/setup.bash
exec "$@"
