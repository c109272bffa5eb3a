"""hanging_job.py BEHAVIOUR [RANKS]: hangs of two PyTorch ranks in which the ledgers alone do not show the cause."""

import ctypes
import os
import re
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

BEHAVIOUR, AFFECTED = sys.argv[1], [*sys.argv, "1"][2]


def join(**options):
    dist.init_process_group("gloo", **options)
    return dist.get_rank()


def wait_for_a_stale_lock():
    from torch.utils.file_baton import FileBaton

    join()
    Path("lock").touch()
    FileBaton("lock").wait()


def fork_with_a_lock():
    lock = threading.Lock()

    def collate(rows):
        lock.acquire()  # In the worker.
        return rows

    if str(join()) in AFFECTED:
        lock.acquire()
    for _ in torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate):
        dist.barrier()


def leave_a_thread():
    if join() == 1:
        threading.Thread(target=lambda: threading.Event().wait(), name="uploader").start()
    dist.destroy_process_group()


def clean_up_with_a_barrier():
    rank = join()
    try:
        if rank == 1:
            Path("no-such-shard").read_bytes()
        dist.all_reduce(torch.ones(2))
    finally:
        dist.barrier()


def differ_as(rank):
    join(init_method="tcp://127.0.0.1:29600", rank=rank, world_size=2)
    dist.all_reduce(torch.ones(2)) if rank else dist.barrier()


def spawn_ranks_that_differ():
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    torch.multiprocessing.spawn(differ_as, nprocs=2)


def raise_as(rank):
    if join(init_method="tcp://127.0.0.1:29600", rank=rank, world_size=2) == 1:
        time.sleep(1)
        raise LookupError("the real cause")
    dist.barrier()


def spawn_a_rank_that_raises():
    torch.multiprocessing.spawn(raise_as, nprocs=2)


def differ_long_before_waiting():
    first = dist.broadcast(torch.ones(2), 0, async_op=True) if join() == 1 else None
    for work in [*(dist.all_reduce(torch.ones(2), async_op=True) for _ in range(400)), first]:
        work.wait()


def sleep_beside_a_wait():
    dist.irecv(torch.ones(1), 1).wait() if join() == 0 else time.sleep(100)


def backtrack():
    re.fullmatch("(x*)*y", "x" * 100)


def hold_the_gil():
    rank = join()
    for step in range(20):
        time.sleep(0.05)
        if (rank, step) == (1, 12):
            backtrack()
        dist.barrier()


def gather_other_sizes():
    own = torch.ones(2 + 4 * join())
    dist.all_gather([own.clone(), own.clone()], own)
    dist.barrier()


def generate_for_longer():
    from torch.distributed.fsdp import fully_shard

    tokens = 2 + join()
    model = fully_shard(torch.nn.Linear(8, 8), mesh=dist.init_device_mesh("cpu", (2,)), reshard_after_forward=True)
    with torch.no_grad():
        for _ in range(tokens):
            model(torch.ones(8))
    dist.all_gather_object([None] * 2, tokens)


class TwoHeads(torch.nn.ModuleList):
    def forward(self, count):
        return sum(head(torch.ones(2)) for head in list(self)[:count])


def leave_a_parameter_unused():
    rank = join()
    model = DistributedDataParallel(TwoHeads([torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)]))
    model(2 - rank).backward()
    dist.all_reduce(torch.ones(1))


def differ_inside_a_library():
    library = "def log(dist): dist.barrier()\ndef fit(dist):\n if dist.get_rank(): log(dist)\n dist.all_reduce(ONE)"
    names = {"ONE": torch.ones(1)}
    exec(compile(library, "/site-packages/trainer/loop.py", "exec"), names)
    join()
    names["fit"](dist)


def be_busy():
    """No hang: all ranks compute in one long call, then in Python, and then write, with no collective."""
    import hashlib

    join()
    began = time.monotonic()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)
    hashlib.pbkdf2_hmac("sha256", b"", b"", int(100_000 * 5 / (time.monotonic() - began)))
    began = time.monotonic()
    while time.monotonic() - began < 5:
        with Path(f"download-{dist.get_rank()}").open("ab") as file:
            file.write(bytes(50_000))
        ctypes.CDLL(None).usleep(100_000)
    for _ in range(20):
        time.sleep(0.25)


if __name__ == "__main__":
    globals()[BEHAVIOUR.replace("-", "_")]()
