"""One worker waits for a file that never comes, and so the others wait in init_process_group."""

import os
import time
from pathlib import Path

import torch.distributed as dist

while os.environ["RANK"] == "2" and not Path("data-is-ready").exists():
    time.sleep(0.1)

dist.init_process_group("gloo")
