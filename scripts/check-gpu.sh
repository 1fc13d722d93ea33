#!/bin/bash
# Checks and times candlewick on a GPU machine, and appends all that it prints to one results file.
#
#   scripts/check-gpu.sh [--rehearse] [PART...]
#
# With no part it runs them all, the most telling first. Each is stopped short of ten minutes, and a part that
# fails does not stop the next. --rehearse runs the same commands in small, on a CPU.
#
#   PYTHON               The interpreter whose packages are used, torch above all. What it lacks is installed
#                        apart from it. Without a network, set PIP_NO_INDEX=1 and PIP_FIND_LINKS=WHEELS.
#   CANDLEWICK_CANDLES   A folder with corpus/, for the flow. Without it, the flow uses random walks.
#   CANDLEWICK_OFFICIAL  A checkout of the official code. Without it, the benchmarks time our side alone.
#   RESULTS              The results file (default gpu-results.txt)
#   WORK                 The folder for the environment and the runs (default candlewick-check-gpu in TMPDIR)
#
# To fill WHEELS, run `pip wheel --no-deps -w WHEELS NAME...` elsewhere, with the same version of Python. Name
# what pip reports as missing, and for the build: hatchling editables trove-classifiers pathspec pluggy
# packaging tomlkit. Beside torch, Lightning and the usual scientific packages, that has been: arch deepspeed
# exchange_calendars omegaconf openpyxl scoringrules webdataset array-api-compat korean_lunar_calendar pyluach
# toolz braceexpand et_xmlfile hjson pydantic pydantic-core annotated-types typing-inspection.
#
# shellcheck disable=SC2317  # the parts are called by name
set -uo pipefail

PARTS=(doctor flow small forecast tokenizer short base zero tests strategies accumulation)
SECONDS_A_PART=540

root=$(cd "$(dirname "$0")/.." && pwd)
results=$(realpath -m "${RESULTS:-gpu-results.txt}")
work=$(realpath -m "${WORK:-${TMPDIR:-/tmp}/candlewick-check-gpu}")
candles=${CANDLEWICK_CANDLES:+$(realpath "$CANDLEWICK_CANDLES")}
official=${CANDLEWICK_OFFICIAL:+$(realpath "$CANDLEWICK_OFFICIAL")}
python=$(realpath --no-symlinks "$(command -v "${PYTHON:-python3}")") || exit
rehearse=()
if [[ ${1:-} == --rehearse ]]; then
    rehearse=("$1")
    shift
fi

# Prints its first argument, or its second in a rehearsal.
either() { if ((${#rehearse[@]})); then echo "$2"; else echo "$1"; fi; }

set_up() {
    if [[ ! -e $work/ready ]]; then
        "$python" -m venv --without-pip "$work/venv"
        # A path in a .pth file is searched after the environment's own.
        "$python" -c 'import site; print(*site.getsitepackages(), sep="\n")' \
            >"$("$work/venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')/machine.pth"
        "$work/venv/bin/python" -m pip install --quiet --editable "$root" einops hypothesis pytest
        touch "$work/ready"
    fi
    python -c 'import platform, torch; print("Python", platform.python_version(), "torch", torch.__version__)'
    if ((!${#rehearse[@]})); then
        nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader
        # Or the benchmarks would time the CPU, and the tests would pass by being skipped.
        python -c 'import torch; torch.ones(1, device="cuda").sum().item()'
    fi
}

check_doctor() {
    candlewick doctor accelerator="$(either cuda cpu)"
}

check_flow() {
    local machine=(accelerator="$(either cuda cpu)" strategy=zero1 precision=bf16 compile="$(either true false)")
    local size=(model="$(either mini tiny)" tokenizer.steps="$(either 500 5)" predictor.steps="$(either 500 5)")
    local effort=(calibration.effort="$(either 1 0.02)")
    rm -rf flow
    mkdir -p flow/candles
    cd flow
    PYTHONPATH=$root python -c 'from tests.support import random_walk
random_walk(3000).to_csv("prices.csv", index=False)
for seed in range(1, 9):
    random_walk(20_000, seed).to_parquet(f"candles/S{seed}.parquet")'
    local data=(candles)
    [[ -z $candles ]] || data=("$candles/corpus" split.validation_from=2025-04-01 split.test_from=2025-06-01)
    candlewick prepare "${data[@]}" --out shards
    candlewick pretrain --data shards --out runs/first "${machine[@]}" "${size[@]}" "${effort[@]}"
    grep summary runs/first/metrics.jsonl
    candlewick export runs/first --out model
    candlewick finetune --model model --data prices.csv --out runs/tuned "${machine[@]}" compile=false \
        predictor.steps="$(either 50 5)" "${effort[@]}"
    candlewick forecast prices.csv --model runs/tuned/model --horizon 24 --plot forecast.png
    candlewick evaluate --data shards --model model --out results windows="$(either 300 20)"
    python -c 'from candlewick import Forecaster; print(Forecaster.load("model").embed("prices.csv").shape)'
}

time_training() {
    python "$root/scripts/benchmark_training.py" ${official:+"$official"} --speed "$@"
}

check_small() { time_training "$(either predictor:small:64:512 predictor:tiny:4:32)"; }
check_tokenizer() { time_training "$(either tokenizer:small:64:512 tokenizer:tiny:4:32)"; }
check_short() { time_training "$(either finetune:small:50:100 finetune:tiny:4:32)"; }
check_base() { time_training "$(either predictor:base:32:512 predictor:tiny:2:64)"; }

check_zero() {
    local workload
    workload=$(either predictor:small:64:512 predictor:tiny:4:32)
    time_training "$workload" "$workload:strategy=zero1" --peers
}

check_forecast() {
    # shellcheck disable=SC2046
    python "$root/scripts/benchmark_forecast.py" ${official:+--official "$official"} \
        $(either "small:32:10:400:24 base:1:30:400:120" "tiny:2:3:40:6")
}

run_tests() {
    cd "$root"
    python -m pytest -p no:cacheprovider -v --tb=short -m gpu -k "$1" tests/forecast tests/train/test_speed.py
}

check_tests() { run_tests "not tracks_float32"; }
check_strategies() { run_tests "tracks_float32 and 64-"; }
check_accumulation() { run_tests "tracks_float32 and 32-"; }

mkdir -p "$work" && cd "$work" || exit
if [[ ${1:-} == --inside ]]; then
    set -e
    export PATH=$work/venv/bin:$PATH PYTHONUNBUFFERED=1 COLUMNS=120
    "$2"
    exit
fi

parts=("$@")
((${#parts[@]})) || parts=("${PARTS[@]}")
for part in "${parts[@]}"; do
    if [[ " ${PARTS[*]} " != *" $part "* ]]; then
        echo "There is no part '$part'. Choose from: ${PARTS[*]}." >&2
        exit 2
    fi
done

# Runs a function of this script in a process of its own, which can be timed out.
record() {
    local began=$SECONDS outcome=passed
    echo "== $1, $(date -u '+%F %T')"
    PYTHON=$python WORK=$work CANDLEWICK_CANDLES=$candles CANDLEWICK_OFFICIAL=$official \
        timeout --kill-after=15 $SECONDS_A_PART "$root/scripts/check-gpu.sh" "${rehearse[@]}" --inside "$2" \
        2>&1 </dev/null || outcome="FAILED with status $?"
    echo "== $1 $outcome after $((SECONDS - began)) s"
    [[ $outcome == passed ]]
}

record set-up set_up | tee -a "$results" || exit
status=0
for part in "${parts[@]}"; do
    record "$part" "check_$part" | tee -a "$results" || status=1
done
echo "The results are in $results"
exit $status
