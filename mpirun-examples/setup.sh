# shellcheck shell=bash
# Sourced by each example: says where the programs are, and lets mpirun start as root, as in a container.
LOCKSTEP_BIN=${LOCKSTEP_BIN:-$(readlink -m "$(dirname "${BASH_SOURCE[0]}")/../build/bin")}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
