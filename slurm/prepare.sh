#!/bin/bash
#SBATCH --job-name=candlewick-prepare
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=4G
#
# Usage: sbatch slurm/prepare.sh SOURCE... --out SHARDS [KEY=VALUE]...
#
# Submit it with candlewick's environment active. This job runs each stage of `candlewick prepare` as a job
# array, then merges. Submit it again to resume. SOURCE and SHARDS must be on a disk that all nodes share.
#
#   PREPARE_JOBS     the most jobs in an array (default 32)
#   PREPARE_OPTIONS  further sbatch options for the arrays, such as "--cpus-per-task=16 --time=2:00:00"
set -euo pipefail

if [[ -n ${PREPARE_STAGE:-} ]]; then
    export LOKY_MAX_CPU_COUNT=$SLURM_CPUS_PER_TASK
    exec python -m candlewick prepare-stage "$PREPARE_STAGE" "$@" \
        --share "$SLURM_ARRAY_TASK_ID" "$SLURM_ARRAY_TASK_COUNT"
fi

arrays=candlewick-prepare-${SLURM_JOB_ID:-$$}
trap 'scancel --name="$arrays"' EXIT
read -ra options <<<"${PREPARE_OPTIONS:-}"
# Slurm refuses a job that asks for memory in two ways, counting this job's own, which it passes down in
# variables and in this script's header.
unset SLURM_MEM_PER_CPU SLURM_MEM_PER_NODE
[[ ${PREPARE_OPTIONS:-} =~ --mem(-per-cpu)?[=\ ] ]] || options+=(--mem-per-cpu=2G)

for stage in read reread write; do
    tasks=$(python -m candlewick prepare-stage "$stage" "$@")
    jobs=$((tasks < ${PREPARE_JOBS:-32} ? tasks : ${PREPARE_JOBS:-32}))
    ((jobs > 0)) || continue
    echo "Stage $stage: $tasks tasks in $jobs jobs"
    if ! PREPARE_STAGE=$stage sbatch --wait --array="0-$((jobs - 1))" --job-name="$arrays" \
        --output="$arrays-$stage-%a.out" ${SLURM_JOB_PARTITION:+--partition="$SLURM_JOB_PARTITION"} \
        ${SLURM_JOB_ACCOUNT:+--account="$SLURM_JOB_ACCOUNT"} "${options[@]}" \
        <(grep -v '^#SBATCH --mem' "$0") "$@"; then
        grep -h -A1 '^Error' "$arrays-$stage"-*.out >&2 || true
        echo "Stage $stage failed. Its logs are $arrays-$stage-*.out. Submit again to resume." >&2
        exit 1
    fi
done
python -m candlewick prepare "$@"
