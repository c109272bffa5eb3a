"""watched_script.py BACKEND CASE RANK: a PyTorch job of two ranks for gpu-check.

In the case "stalls", rank 1 never enters its last all-reduce, and in "stalls-at-once" its first, in which NCCL makes
its communicator. Over NCCL the host runs ahead, so rank 0 may stand a line below the collective in which it is stuck.
"healthy" makes the calls that NCCL's flight recorder never shows as finished, and then works alone for a while.
"""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

backend, case, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
device = "cuda" if backend == "nccl" else "cpu"
dist.init_process_group(backend, Path("store").absolute().as_uri(), rank=rank, world_size=2)
values = torch.ones(1000, device=device)
for step in range(5):
    if (case, rank, step) in (("stalls", 1, 4), ("stalls-at-once", 1, 0)):
        time.sleep(1000)
    dist.all_reduce(values)
    print(values.sum().item(), file=sys.stderr)

# Gloo gathers only equal sizes.
parts = [torch.ones(size, device=device) for size in (3, 5 if backend == "nccl" else 3)]
dist.all_gather(parts, parts[rank].clone())
if rank == 0:
    dist.send(values, 1)
else:
    dist.recv(values, 0)
for _ in range(70):
    time.sleep(0.1)
dist.barrier()
dist.destroy_process_group()
