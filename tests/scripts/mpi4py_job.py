import os

from misbehaviour import before_joining, steps

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["SLURM_PROCID"])
before_joining(RANK)

from mpi4py import MPI  # noqa: E402

for step in steps(RANK):
    MPI.COMM_WORLD.allreduce(step)
