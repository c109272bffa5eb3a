#!/usr/bin/env bash
# srun starts the ranks: sbatch slurm-srun.sh [lockstep's options]. LOCKSTEP_BIN names the programs' folder.
#SBATCH --ntasks=2 --time=10:00

# PMIx lets the ranks find each other, and name one that never starts. The other flags leave them time to report.
exec srun --mpi=pmix --kill-on-bad-exit=0 --wait=45 "${LOCKSTEP_BIN:?}/lockstep" train --model 16,relu,1 "$@"
