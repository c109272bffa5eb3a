"""elastic_peer.py TIMEOUT: the script that goodput.py runs under torchrun. It saves every 5 s, and resumes."""

import json
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn

from peer import Gpt

SAVE_EVERY_S = 5
VOCABULARY, CONTEXT, BATCH = 256, 32, 8


def main() -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", timeout=timedelta(seconds=20))
    model = Gpt(VOCABULARY, CONTEXT, layers=2, heads=2, width=64)
    optimizer = torch.optim.AdamW(model.parameters())
    progress = {"steps": 0, "step_seconds": 0.0}
    if Path("checkpoint").exists():
        weights, state, progress = torch.load("checkpoint")
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)
    progress["ranks"] = distributed.get_world_size()
    # Only now, since the ranks start further apart than this.
    distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=float(sys.argv[1])))

    saved_at = time.monotonic()
    while True:
        start = time.monotonic()
        ids = torch.randint(VOCABULARY, (BATCH // distributed.get_world_size(), CONTEXT + 1))
        torch.autograd.backward(nn.functional.cross_entropy(parallel(ids[:, :-1]), ids[:, 1:].flatten()))
        optimizer.step()
        optimizer.zero_grad()
        progress["steps"] += 1
        progress["step_seconds"] += time.monotonic() - start
        if distributed.get_rank() == 0 and time.monotonic() - saved_at >= SAVE_EVERY_S:
            torch.save([model.state_dict(), optimizer.state_dict(), progress], "aside")
            Path("aside").replace("checkpoint")
            Path("aside").write_text(json.dumps(progress))
            Path("aside").replace("saved.json")
            saved_at = time.monotonic()


if __name__ == "__main__":
    main()
