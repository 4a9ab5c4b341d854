#!/usr/bin/env bash
# shellcheck source=/dev/null
set -e
source /opt/rigsync/.venv-rig/bin/activate
source /opt/rigsync/install/setup.bash
exec "$@"
