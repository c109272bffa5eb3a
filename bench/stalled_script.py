"""stalled_script.py BACKEND RANK: a PyTorch job of two ranks for gpu-check. Rank 1 never enters its last all-reduce.

Over NCCL the host runs ahead, so rank 0 stands a line below the collective in which it is stuck.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

backend, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group(backend, Path("store").absolute().as_uri(), rank=rank, world_size=2)
values = torch.ones(1000, device="cuda" if backend == "nccl" else "cpu")
for step in range(5):
    if (rank, step) == (1, 4):
        time.sleep(1000)
    dist.all_reduce(values)
    print(values.sum().item(), file=sys.stderr)
