"""pytorch_job.py BEHAVIOUR [CULPRIT] [SECONDS]: a plain PyTorch script with a fault or a quirk.

The culprit writes the time of its fault to the file `fault`. Run those that signal or cut links in tests/test-cluster.
"""

import atexit
import ctypes
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

BEHAVIOUR, CULPRIT, SECONDS = sys.argv[1], int([*sys.argv, 1][2]), float([*sys.argv, 0, 0][3])
RANK = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
RANKS = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])


def strikes(*behaviours):
    if BEHAVIOUR not in behaviours or RANK != CULPRIT:
        return False
    Path("fault").write_text(str(time.time()))
    return True


if strikes("never-imports"):
    time.sleep(1000)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

if strikes("never-joins"):
    time.sleep(1000)
if strikes("ends-before-joining"):
    sys.exit()
if BEHAVIOUR == "private-calls-change":
    del torch._C._distributed_c10d._dump_fr_trace_json

PYTORCHS_TIMEOUT = timedelta(seconds=float(os.environ.get("PYTORCHS_TIMEOUT", 600)))
dist.init_process_group("gloo", rank=RANK, world_size=RANKS, timeout=PYTORCHS_TIMEOUT)
values = torch.ones(100)
# Most endings leave the group open. A Gloo worker that still holds a tensor as Python shuts down aborts the process.
atexit.register(time.sleep, 0.2)


def misbehave():
    if strikes("freezes", "private-calls-change"):
        os.kill(os.getpid(), signal.SIGSTOP)
    if strikes("dies"):
        os.kill(os.getpid(), signal.SIGKILL)
    if strikes("crashes"):
        ctypes.string_at(0)
    if strikes("is-cut-off"):
        subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
    if strikes("raises"):
        raise ValueError("a bad batch")
    if strikes("ends"):
        sys.exit()
    if strikes("exits-with-7"):
        os._exit(7)
    if strikes("differs"):
        dist.barrier()
    if strikes("differs-in-size"):
        dist.all_reduce(torch.ones(5000))
    if strikes("stalls"):
        time.sleep(1000)
    if strikes("sleeps"):
        time.sleep(SECONDS)
    if strikes("holds-the-gil"):
        ctypes.PyDLL(None).sleep(int(SECONDS))
    if strikes("evaluates"):
        for end in [time.time() + SECONDS]:
            while time.time() < end:
                torch.ones(200, 200) @ torch.ones(200, 200)
                time.sleep(0.02)


def wait_in_a_circle():
    pairs = [dist.new_group([rank, (rank + 1) % RANKS]) for rank in range(RANKS)]
    strikes(BEHAVIOUR)
    dist.all_reduce(values, group=pairs[RANK])


def lose_gloos_packets():
    """New connections and UDP still pass, so the ranks hear each other."""
    dist.barrier()
    time.sleep(1)
    if strikes(BEHAVIOUR):
        gloo = subprocess.run(["ss", "-Htnp"], capture_output=True, text=True, check=True).stdout.splitlines()
        ports = {line.split()[3].rpartition(":")[2] for line in gloo if f"pid={os.getpid()}," in line}
        rule = f"tcp sport {{ {', '.join(ports)} }} drop"
        subprocess.run(
            ["nft", f"table ip wall {{ chain out {{ type filter hook output priority 0; {rule}; }}; }}"], check=True
        )
    dist.all_reduce(values)


def leave_a_collective_unawaited():
    """Ranks 0 and 1 enter two groups in opposite orders, which would be a circle if they waited."""
    groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
    if RANK < 2:
        first = dist.all_reduce(torch.ones(3), group=groups[RANK], async_op=True)
        time.sleep(SECONDS)
        dist.all_reduce(torch.ones(3), group=groups[1 - RANK])
        first.wait()
    dist.barrier()


def pass_messages():
    if RANK == 0:
        time.sleep(SECONDS)
        dist.send(values, 1)
    else:
        dist.irecv(values, RANK - 1).wait() if RANK % 2 else dist.recv(values, RANK - 1)
        if RANK + 1 < RANKS:
            dist.send(values, RANK + 1)


def make_the_group_again():
    for round_ in range(2):
        dist.destroy_process_group()
        dist.init_process_group("gloo", init_method=f"file://{Path.cwd()}/store{round_}", rank=RANK, world_size=RANKS)
        for _ in range(3 - round_):
            dist.broadcast(values, 0)
    if strikes("differs-in-a-second-group"):
        dist.barrier()
    dist.all_reduce(values)


def have_children():
    subprocess.run([sys.executable, "-c", "import torch, threading; assert threading.active_count() == 1"], check=True)
    for batch in torch.utils.data.DataLoader(range(4), num_workers=2):
        dist.all_reduce(batch)


def end_at_different_times():
    if RANK == 0:
        time.sleep(SECONDS)
    elif RANK == 1:
        os._exit(0)


def straggle():
    for _ in range(int(SECONDS * 10)):
        time.sleep(0.1 * (RANK == CULPRIT))
        dist.all_reduce(values)


def resume():
    """DDP with its own checkpoints. At the first attempt the culprit's host is lost."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    saved = torch.load("saved.pt") if Path("saved.pt").exists() else {"step": 0, "model": model.state_dict()}
    model.load_state_dict(saved["model"])
    for step in range(saved["step"], 10):
        if step == 5 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and strikes(BEHAVIOUR):
            subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
        model(torch.ones(2, 4)).sum().backward()
        if RANK == 0:
            torch.save({"step": step + 1, "model": model.state_dict()}, "saved.pt")
    if RANK == 0:
        print(f"steps {saved['step']} to 10 on {RANKS} ranks")


ENDINGS = {
    "circle": wait_in_a_circle,
    "loses-packets": lose_gloos_packets,
    "unawaited": leave_a_collective_unawaited,
    "messages": pass_messages,
    "receives-in-vain": lambda: strikes(BEHAVIOUR) or dist.recv(values, CULPRIT),
    "receives-in-a-circle": lambda: dist.recv(values, (RANK + 1) % RANKS),
    "second-group": make_the_group_again,
    "differs-in-a-second-group": make_the_group_again,
    "children": have_children,
    "ends-apart": end_at_different_times,
    "all-exit-with-7": lambda: sys.exit(7),
    "straggles": straggle,
    "resumes": resume,
}

for step in range(6):
    if step == 3:
        misbehave()
    dist.all_reduce(values)
ENDINGS.get(BEHAVIOUR, dist.destroy_process_group)()
