#!/bin/bash
# sbatch [--nodes N] [--time T] slurm/pretrain.sh --data SHARDS --out RUN [key=value ...]
#
# Submit it from the environment that has candlewick. It starts one rank for each GPU that you ask for, or for
# every GPU of its nodes if you give no number. Options given to sbatch override the lines below;
# for memory that takes --mem, as Slurm refuses --mem-per-cpu beside it.
#SBATCH --job-name=candlewick
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# The request to stop goes through srun to every rank, and they save together at the next step.
stopping=false ranks=""
trap 'stopping=true; kill -USR1 "$ranks" 2>/dev/null' USR1 TERM

nodes=$SLURM_JOB_NUM_NODES
tasks_per_node=${SLURM_NTASKS_PER_NODE:-}
threads=${SLURM_CPUS_PER_TASK:-}
ranks_without_gpus=${tasks_per_node:-$(((${SLURM_NTASKS:-1} + nodes - 1) / nodes))}
gpu_options=()
# Each rank must see all of its node's GPUs, so a request for each task becomes one for each node or the job.
if [[ -n ${SLURM_GPUS_PER_TASK:-} && -z ${SLURM_GPUS_PER_NODE:-} ]]; then
    gpu_options=(--gpus=$((${SLURM_GPUS_PER_TASK##*:} * ${SLURM_NTASKS:-nodes})))
    [[ -z $tasks_per_node ]] || gpu_options=(--gres=gpu:$((${SLURM_GPUS_PER_TASK##*:} * tasks_per_node)))
    unset SLURM_GPUS
fi
# srun would read these as options.
unset SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_GPU_BIND SLURM_TRES_BIND SLURM_CPUS_PER_GPU
unset SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE SLURM_NTASKS_PER_GPU SLURM_CPUS_PER_TASK

# Prints "NODE CPUS GPUS" for each node, as a step with these options finds them.
survey() {
    # shellcheck disable=SC2016
    srun --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --whole "$@" bash -c \
        'IFS=, read -ra gpus <<<"${SLURM_STEP_GPUS:-}"
        echo "$SLURM_NODEID $SLURMD_NODENAME $SLURM_CPUS_ON_NODE ${#gpus[@]}"' |
        sort -n | cut -d " " -f 2-
}

found=$(survey "${gpu_options[@]}")
if [[ -n ${SLURM_JOB_GPUS:-} && $found == *" 0" ]]; then
    # A step inherits the GPUs that were asked for by number, but not those that come with whole nodes.
    held=$(scontrol --details show job "$SLURM_JOB_ID" | grep -o 'JOB_GRES=.*' | grep -oE '[=,]gpu:[^,(]+' |
        awk -F : '{ sum += $NF } END { print sum }')
    gpu_options=(--gpus="$held")
    ((held != nodes * SLURM_GPUS_ON_NODE)) || gpu_options=(--gres=gpu:"$SLURM_GPUS_ON_NODE")
    ((${tasks_per_node:-held} * nodes >= held)) || gpu_options=(--gres=gpu:"$tasks_per_node")
    found=$(survey "${gpu_options[@]}")
fi
if [[ -z $found ]]; then
    echo "Error: srun cannot start a step on this job's nodes. Its message is above." >&2
    exit 1
fi

# One rank for each GPU, with the node's CPUs divided between them.
hosts=()
while read -r node cpus gpus; do
    count=$((gpus ? gpus : ranks_without_gpus))
    for ((rank = 0; rank < count; rank++)); do hosts+=("$node"); done
    [[ -n $threads ]] && ((threads <= cpus / count)) || threads=$((cpus / count))
    echo "$node: ranks $count, GPUs $gpus, CPUs $cpus"
done <<<"$found"
if ((${SLURM_GPUS_ON_NODE:-0} > $(head -1 <<<"$found" | cut -d " " -f 3))); then
    echo "This job holds whole nodes, and leaves GPUs idle. To use them all, give no number of GPUs or tasks." \
        "To leave them to other jobs, add --oversubscribe and --mem."
fi
layout=(--ntasks-per-node=$((${#hosts[@]} / nodes)))
if [[ $(cut -d " " -f 3 <<<"$found" | uniq | wc -l) -gt 1 ]]; then
    layout=(--distribution=arbitrary --nodelist="$(IFS=,; echo "${hosts[*]}")")
fi
if ((threads == 0)); then
    echo "Warning: ranks share CPUs, which slows them. Submit with --cpus-per-gpu=4 or more." >&2
    layout+=(--overcommit)
fi
# Not srun's --cpus-per-task: with hyperthreads it rounds up to whole cores, and the step may never start.
if ((${#hosts[@]} > nodes)); then
    export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((threads ? threads : 1))}
fi

srun --nodes="$nodes" --ntasks=${#hosts[@]} "${layout[@]}" "${gpu_options[@]}" --whole --cpu-bind=none \
    --kill-on-bad-exit=0 --wait=0 python -m candlewick pretrain "$@" &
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
