#!/usr/bin/env bash
# One rank for each GPU of this host, with NCCL reducing the gradients.
# The first argument is the number of GPUs, and the rest go to lockstep, as in: gpus.sh 8 --precision bf16-mixed
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/setup.sh"

# Each rank picks its own GPU, within CUDA_VISIBLE_DEVICES.
exec mpirun -n "${1:?give the number of GPUs}" --oversubscribe --bind-to none "$LOCKSTEP_BIN/lockstep" train \
  --device cuda --data synthetic:rows=16384,features=256,classes=10 --eval-data synthetic \
  --model 1024,relu,1024,relu,10 --batch-size 1024 "${@:2}"
