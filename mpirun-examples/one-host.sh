#!/usr/bin/env bash
# The classic job on two ranks of one host: a small classifier on 1,024 rows of 10 features.
# Arguments go to lockstep, as in: one-host.sh --out runs/classic
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/setup.sh"

# The batch is global, so each rank takes 16 rows of it, and the result is the same with any -n.
# --oversubscribe allows more ranks than cores.
exec mpirun -n 2 --oversubscribe "$LOCKSTEP_BIN/lockstep" train \
  --data synthetic:rows=1024,features=10 --eval-data synthetic \
  --model 16,relu,1 --loss bce --optimizer sgd --lr 0.2 --batch-size 32 --epochs 100 "$@"
