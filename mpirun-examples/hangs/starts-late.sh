#!/usr/bin/env bash
# Workers start far apart. Rank 1 is late, but within the limit, so the job says whom it waits for and then trains.
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/../setup.sh"

job=("$LOCKSTEP_BIN/lockstep" train --startup-timeout 12s --epochs 1)
exec mpirun --oversubscribe -n 1 "${job[@]}" : -n 1 sh -c 'sleep 6; exec "$@"' sh "${job[@]}"
