#!/usr/bin/env bash
# srun starts the ranks: sbatch slurm-srun.sh [lockstep's options]. LOCKSTEP_BIN names the programs' folder.
#SBATCH --ntasks=2 --time=10:00

# PMIx lets the ranks find each other, and name one that never starts.
exec srun --mpi=pmix --kill-on-bad-exit "${LOCKSTEP_BIN:?}/lockstep" train --model 16,relu,1 "$@"
