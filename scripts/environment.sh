# Sourced by demo.sh and test.sh: makes .venv from the pinned versions, and activates it.
# PYTHON names the interpreter to build it from (3.15 or later).
# To choose another torch, install it into .venv yourself.

use_environment() {
    local root extras=$1 wanted
    root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
    wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
    [ -x "$root/.venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
    source "$root/.venv/bin/activate"
    local stamp="$root/.venv/installed$extras"
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into $root/.venv" >&2
        # Alone and first, so that no other package settles on another torch.
        python -m pip show --quiet torch 2>/dev/null ||
            python -m pip install --quiet --constraint "$root/constraints.txt" torch
        # A torch that is there stays, with the versions that it needs: it may be the one that a driver allows.
        local pins=$root/.venv/constraints.txt
        grep -vE '^(torch|triton|sympy|nvidia-.*|cuda-.*)==' "$root/constraints.txt" >"$pins"
        python -m pip install --quiet --constraint "$pins" --editable "$root$extras"
        echo "$wanted" >"$stamp"
    fi
}
