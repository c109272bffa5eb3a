"""One rank meets a large loss, and shares it in a collective that the others never call."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(10):
    loss = torch.tensor(100.0 if (dist.get_rank(), step) == (1, 5) else 1.0)
    if loss > 10:
        dist.broadcast(loss, src=0)
    dist.all_reduce(torch.ones(1000))
