#!/usr/bin/env bash
# Two nodes of 8 GPUs. On each, 4 GPUs train; the other 4 of the first node sample.
# GPUs: 16 x 80 GB (A100 or H100).
# The trainer's host: 120 GB of memory, 420 GB of disk.
# Submit it from a folder that both nodes see. It saves before its time is up and queues itself again.
#SBATCH --job-name=hintrl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@900
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=${MASTER_PORT:-29500} WORLD_SIZE=$SLURM_NTASKS LOCAL_WORLD_SIZE=$SLURM_NTASKS_PER_NODE
export HF_HUB_OFFLINE=1 # the model and the test sets were downloaded on the login node

# srun starts the ranks itself, since torchrun would turn their exit status 75 into 1.
# shellcheck disable=SC2016
srun --gpu-bind=none bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec "$@"' rank \
  hintrl train "${CONFIG:-examples/eight-gpus.toml}" --auto-resume --set checkpoint.time_limit=220 "$@"
status=$?
if ((status == 75)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
