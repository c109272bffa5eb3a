"""The last rank has one batch fewer, and finishes while the others wait for its gradients."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(8, 1))
batches = torch.randn(4 * dist.get_world_size() - 1, 16, 8)

for batch in batches[dist.get_rank() :: dist.get_world_size()]:
    model(batch).mean().backward()
