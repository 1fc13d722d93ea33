#!/bin/bash
# sbatch --array=0-7 [--gpus=1] slurm/walk-forward.sh --model MODEL --data SOURCE --every 6mo --out DIR [...]
#
# Submit it from the environment that has candlewick. Each job of the array trains periods until none is free,
# and the last to finish judges them. Submit it again to resume. All nodes must see MODEL, SOURCE and DIR.
#SBATCH --job-name=candlewick-walk
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SLURM_CPUS_ON_NODE}
stopping=false
python -m candlewick walk-forward --no-wait "$@" &
walk=$!
trap 'stopping=true; kill -TERM "$walk" 2>/dev/null' USR1 TERM
# A signal ends `wait` early.
while kill -0 "$walk" 2>/dev/null; do wait "$walk"; done
wait "$walk"
status=$?

# The last job of an array has the array's own id, which would name them all.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
# 75 follows a checkpoint, and 143 is TERM outside training. A job that was cancelled is no longer running.
((status == 75 || status == 143)) && stopping=true
if $stopping && ((status)) && [[ $(squeue --noheader --jobs "$job" --format %T) == RUNNING ]]; then
    echo "Requeueing job $job."
    scontrol requeue "$job"
fi
exit "$status"
