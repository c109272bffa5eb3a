#!/usr/bin/env bash
# A listed worker never starts. In place of rank 2, something else runs.
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/../setup.sh"

exec mpirun --oversubscribe -n 2 "$LOCKSTEP_BIN/lockstep" train --startup-timeout 3s : -n 1 sleep 600
