"""Rank 0 evaluates through the DDP wrapper, whose forward broadcasts the buffers. The others are at the barrier."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.BatchNorm1d(8))
for _ in range(3):
    model(torch.randn(16, 8)).mean().backward()

if dist.get_rank() == 0:
    model.eval()
    print(model(torch.randn(16, 8)).mean())  # model.module(...) would need no other rank.
dist.barrier()
