#!/bin/bash
# Installs candlewick into .venv and runs the demo. Arguments go to `candlewick demo`.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment ""
exec candlewick demo "$@"
