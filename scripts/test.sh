#!/bin/bash
# Installs candlewick into .venv and runs the tests. Arguments go to pytest: `-m slow` runs the slow group.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment "[dev]"
cd "$(dirname "$0")/.."
OMP_NUM_THREADS=1 exec pytest --numprocesses 2 --dist loadfile "$@"
