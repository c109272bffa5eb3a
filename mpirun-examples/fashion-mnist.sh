#!/usr/bin/env bash
# Three epochs of Fashion-MNIST (Zalando Research, MIT licence) on two ranks. Arguments go to lockstep.
# The files come from Debian's dataset-fashion-mnist, or from the folder that FASHION_MNIST names.
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/setup.sh"

# A folder laid out like MNIST supplies the training images, the test images and their labels.
exec mpirun -n 2 --oversubscribe "$LOCKSTEP_BIN/lockstep" train \
  --data "${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}" \
  --model 256,relu,128,relu,100,relu,10 --lr 0.002 --schedule cosine --batch-size 128 --epochs 3 "$@"
