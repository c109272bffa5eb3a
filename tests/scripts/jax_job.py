import os

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from misbehaviour import before_joining, steps

RANK = int(os.environ["RANK"])
before_joining(RANK)
jax.distributed.initialize(num_processes=int(os.environ["WORLD_SIZE"]), process_id=RANK)
for _ in steps(RANK):
    process_allgather(np.ones(4))
