"""saving_job.py BEHAVIOUR [WORD]: a PyTorch script that is right as it is, and that a watcher could easily break.

Each leaves a whole file `checkpoint`. The ranks make the files `ready-RANK` once they may be signalled.
"""

import atexit
import code
import multiprocessing
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

BEHAVIOUR, WORD = sys.argv[1], [*sys.argv, ""][2]
LONG_S = 6  # Twice the tests' timeout.


def save(seconds=4):
    with Path("checkpoint").open("w") as file:
        for _ in range(10):
            print("part", file=file, flush=True)
            time.sleep(seconds / 10)


def join(**options):
    dist.init_process_group("gloo", **options)
    dist.barrier()
    return dist.get_rank()


def say_ready():
    Path(f"ready-{dist.get_rank()}").touch()


def stop_together():
    """On a signal the ranks agree on a last step. All exit with the code WORD, and rank 0 saves first."""
    asked = torch.zeros(1)
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: asked.fill_(1))
    rank = join()
    say_ready()
    while True:
        dist.all_reduce(votes := asked.clone())
        if votes.item():
            break
        time.sleep(0.05)
    if rank == 0:
        save()
    sys.exit(int(WORD))


def save_in_a_handler():
    if join() == 0:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(save()))
    say_ready()
    time.sleep(100)


def save_on_ctrl_c():
    rank = join()
    try:
        say_ready()
        time.sleep(100)
    finally:
        if rank == 0:
            save(LONG_S)


def outlive_a_peer():
    """Rank 1 raises, or is killed."""
    if join() == 1:
        time.sleep(1)
        if WORD == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise ValueError("a bad batch")
    try:
        dist.all_reduce(torch.ones(1))
    except RuntimeError:
        save()


def raise_with_work_left():
    """A thread, an exit handler and a buffer each hold something that Python's shutdown brings to the disk."""
    global unflushed
    if join() == 0:
        unflushed = Path("buffered").open("w")  # noqa: SIM115
        unflushed.write("kept")
        atexit.register(Path("handled").write_text, "kept")
        threading.Thread(target=save).start()
        raise ValueError("a bad batch")
    dist.barrier()


def work_as(rank):
    join(init_method="tcp://127.0.0.1:29500", rank=rank, world_size=2)
    dist.destroy_process_group()


def be_rank_0_and_parent():
    child = multiprocessing.get_context("spawn").Process(target=work_as, args=[1])
    child.start()
    work_as(0)
    if WORD == "joins":
        child.join()
    save(0)


def wait_in_a_patient_group():
    rank = join(timeout=timedelta(seconds=30))
    patient = dist.new_group(timeout=timedelta(hours=1))
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=LONG_S - 1))
    if rank == 0:
        save(LONG_S)
    if WORD == "monitored":
        dist.monitored_barrier(patient, timedelta(hours=1))
    else:
        (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank, patient)


def mistype_at_a_prompt():
    if join() == 0:
        code.InteractiveInterpreter().runsource("no_such_name")
        save()
    dist.barrier()


def answer_from_a_thread():
    """The main threads wait in a circle, which a helper of rank 0 breaks."""
    rank, side = join(), dist.new_group()

    def answer():
        save(LONG_S)
        dist.barrier(side)

    if rank == 0:
        threading.Thread(target=answer).start()
    else:
        dist.barrier(side)
    dist.barrier()


def continue_without_rank_0():
    rank = join() - 1
    dist.destroy_process_group()
    if rank >= 0:
        join(init_method=Path("store").absolute().as_uri(), rank=rank, world_size=2)
        if rank == 0:
            save()
        dist.barrier()


if __name__ == "__main__":
    globals()[BEHAVIOUR.replace("-", "_")]()
