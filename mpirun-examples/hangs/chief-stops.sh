#!/usr/bin/env bash
# The chief stops while the others wait. Rank 0 freezes itself in the middle of training.
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/../setup.sh"

job=("$LOCKSTEP_BIN/lockstep" train --timeout 3s --steps 1000000000)
# shellcheck disable=SC2016
exec mpirun --oversubscribe -n 1 sh -c '(sleep 3; kill -STOP $$) & exec "$@"' sh "${job[@]}" : -n 2 "${job[@]}"
