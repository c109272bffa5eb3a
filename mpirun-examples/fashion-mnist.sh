#!/usr/bin/env bash
# A convolutional network on Fashion-MNIST (Zalando Research, MIT licence), on two ranks. Arguments go to lockstep.
# The files come from Debian's dataset-fashion-mnist, or from the folder that FASHION_MNIST names.
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/setup.sh"

# A folder laid out like MNIST supplies the training images, the test images and their labels.
exec mpirun -n 2 --oversubscribe "$LOCKSTEP_BIN/lockstep" train \
  --data "${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}" \
  --model conv:32,relu,maxpool,conv:64,relu,maxpool,flatten,128,relu,dropout:0.3,10 \
  --lr 0.003 --schedule cosine --batch-size 128 --epochs 6 "$@"
