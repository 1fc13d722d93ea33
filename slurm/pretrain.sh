#!/bin/bash
# sbatch [--nodes N] [--time T] slurm/pretrain.sh --data SHARDS --out RUN [key=value ...]
#
# Submit it from the environment that has candlewick. Options given to sbatch override the lines below.
#SBATCH --job-name=candlewick
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# One rank for each GPU, with the node's cores divided between them.
ranks_per_node=${SLURM_NTASKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
cores_per_rank=${SLURM_CPUS_PER_TASK:-$((SLURM_CPUS_ON_NODE / ranks_per_node))}

# The request to stop goes through srun to every rank, and they save together at the next step.
stopping=false
trap 'stopping=true; kill -USR1 "$ranks" 2>/dev/null' USR1 TERM

srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks=$((SLURM_JOB_NUM_NODES * ranks_per_node)) \
    --ntasks-per-node="$ranks_per_node" --cpus-per-task="$cores_per_rank" --kill-on-bad-exit=0 --wait=0 \
    python -m candlewick pretrain "$@" &
ranks=$!
# A signal ends `wait` early, so it is repeated until srun has gone.
while kill -0 "$ranks" 2>/dev/null; do wait "$ranks"; done
wait "$ranks"
status=$?

# 75 follows a checkpoint. 138 and 143 are USR1 and TERM before or after training, when nothing is unsaved.
case $status in
    0) exit 0 ;;
    75 | 138 | 143) stopping=true ;;
esac
# A job that its owner cancelled, or that Slurm has requeued already, is no longer running.
if $stopping && [ "$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T)" = RUNNING ]; then
    echo "Requeueing job $SLURM_JOB_ID."
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
