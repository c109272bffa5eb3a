#!/usr/bin/env bash
# A job that outlasts its time limit: sbatch slurm-requeue.sh [lockstep's options]. LOCKSTEP_BIN is as for slurm-srun.sh.
# Slurm sends this script SIGUSR1 before the limit. The job saves, goes back in the queue, and then resumes.
#SBATCH --ntasks=2 --time=1:00:00 --signal=B:USR1@120 --requeue --no-kill --open-mode=append

# lockstep run takes the hosts and the rank count from the allocation.
"${LOCKSTEP_BIN:?}/lockstep" run -- train --model 16,relu,1 --out "run-$SLURM_JOB_ID" "$@" &
job=$!
trap 'kill -USR1 $job' USR1

# A signal cuts a wait short, and the next one gives the job's own code.
wait $job || wait $job
code=$?
if ((code == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$code"
