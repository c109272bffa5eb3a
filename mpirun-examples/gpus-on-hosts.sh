#!/usr/bin/env bash
# One rank for each GPU, with other GPUs on each host: gpus-on-hosts.sh host1:0,1 host2:3 [lockstep's options]
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/setup.sh"

choices=()
while [[ ${1:-} == [^-]*:* ]]; do choices+=("$1") && shift; done
: "${choices[0]:?name hosts and their GPUs, as in host1:0,1 host2:3}"

# Between colons, mpirun takes a command for each host. The ranks of a host take its visible GPUs in turn.
line=()
for choice in "${choices[@]}"; do
  host=${choice%%:*} list=${choice#*:}
  IFS=, read -ra gpus <<<"$list"
  line+=(: -n "${#gpus[@]}" --host "$host:${#gpus[@]}" env "CUDA_VISIBLE_DEVICES=$list" "$LOCKSTEP_BIN/lockstep" train
    --device cuda --data "synthetic:rows=4096,features=64,classes=10" --eval-data synthetic
    --model "256,relu,10" --lr 0.01 --batch-size 256 "$@")
done
exec mpirun --bind-to none "${line[@]:1}"
