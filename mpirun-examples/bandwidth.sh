#!/usr/bin/env bash
# All-reduce time and bandwidth from 8 bytes to 16 MiB, with the flags and columns of nccl-tests' all_reduce_perf.
# Arguments go to mpirun, so this measures a cluster's network: bandwidth.sh --hostfile HOSTFILE
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/setup.sh"

(($#)) || set -- -n 2 --oversubscribe

# -b and -e are the first and last size, and -f the factor between sizes. Every result is checked.
exec mpirun "$@" "$LOCKSTEP_BIN/lockstep-allreduce-bench" -b 8 -e 16M -f 8
