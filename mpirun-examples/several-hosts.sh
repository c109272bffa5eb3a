#!/usr/bin/env bash
# One rank for each slot of a hostfile: several-hosts.sh HOSTFILE [lockstep's options]
# Every host needs ssh without a password, the same Open MPI, and lockstep and the data at the same paths.
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/setup.sh"

hostfile=${1:?give a hostfile, like mpirun-examples/hostfile}

# Without --bind-to none, mpirun may tie a rank and all its threads to one core.
# If the hosts have interfaces that do not reach each other, name the right one: --mca btl_tcp_if_include eth0
exec mpirun --hostfile "$hostfile" --bind-to none "$LOCKSTEP_BIN/lockstep" train \
  --data synthetic:rows=8192,features=32,classes=4 --eval-data synthetic \
  --model 64,relu,4 --lr 0.01 --batch-size 256 --epochs 5 "${@:2}"
