#!/usr/bin/env bash
# Workers cannot reach each other. Two test hosts each have a bridge as Docker leaves it, and MPI is told to use it.
# lockstep would otherwise leave it out. Needs root, and the source tree.
set -euo pipefail
# shellcheck source=mpirun-examples/setup.sh
source "$(dirname "$0")/../setup.sh"

[[ ${ON_HOST:-} ]] || exec "$(dirname "$0")/../../tests/test-cluster" 2 "$0"
for host in host1 host2; do
  $ON_HOST $host 'ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0'
done
exec mpirun --host host1,host2 --mca btl_tcp_if_include docker0,eth0 "$LOCKSTEP_BIN/lockstep" train --timeout 3s
