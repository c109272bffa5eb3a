#!/usr/bin/env bash
# One worker runs out of data first. Here that is no fault: each batch draws on the shards in proportion.
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/../setup.sh"

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
rows=(1000 37 0)
for rank in 0 1 2; do
  { echo x,label; seq "${rows[rank]}" | awk '{print $1 % 10 "," ($1 % 10 > 4)}'; } >"$folder/part-$rank.csv"
done
mpirun --oversubscribe -n 3 "$LOCKSTEP_BIN/lockstep" train --data "$folder/part-{rank}.csv" --epochs 1 --no-save --json
