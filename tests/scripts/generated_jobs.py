"""generated_jobs.py FIRST COUNT: makes a small PyTorch script from each seed, and runs it in a folder of that name.

A job's files and exit codes follow from its seed alone. Ranks are forked from here, which saves importing PyTorch for
each, and then end through Python's own shutdown. They signal themselves, so run this in tests/test-cluster.
"""

import os
import random
import sys
from pathlib import Path

import torch.distributed  # noqa: F401

JOBS_AT_A_TIME = 4

PRELUDE = """
import atexit, ctypes, multiprocessing, os, random, signal, subprocess, sys, threading, time
from pathlib import Path
import torch, torch.distributed as dist

def note(name, value="", seconds=0):
    with open(f"out/{name}-{RANK}", "a") as file:
        for _ in range(4):
            time.sleep(seconds / 4)
            print(value, file=file, flush=True)

def meet():
    Path(f"came-{RANK}").touch()
    while len(list(Path().glob("came-*"))) < RANKS:
        time.sleep(0.02)

class Noted:
    def __del__(self, write=os.write, file=os.open(f"out/deleted-{RANK}", os.O_WRONLY | os.O_CREAT)):
        write(file, b"deleted")

random.seed(RANK)
values = torch.full([8], RANK + 1.0)
"""

# Each is for one rank, before it joins. SECONDS may be longer than the watcher's timeout.
SETUPS = [
    "atexit.register(note, 'atexit', seconds=SECONDS)",
    "log = open(f'out/buffered-{RANK}', 'w'); log.write('text')",
    "noted = Noted()",
    "threading.Thread(target=lambda: (threading.main_thread().join(), note('thread', seconds=SECONDS))).start()",
    "threading.Thread(target=threading.Event().wait, daemon=True).start()",
    "signal.signal(signal.SIGTERM, lambda *_: (note('handler', seconds=SECONDS), sys.exit(75)))",
    "signal.signal(signal.SIGTERM, signal.SIG_IGN)",
    "signal.signal(signal.SIGINT, lambda *_: note('interrupt'))",
    "sys.excepthook = lambda kind, *_: note('hook', kind, SECONDS)",
    "time.sleep(SECONDS)",
]
# Each is for one rank, while the others may wait for it.
ACTS = [
    "time.sleep(SECONDS)",
    "ctypes.PyDLL(None).usleep(int(SECONDS * 1e6))",
    "note('saved', values, SECONDS)",
    "try: 1 / 0\nexcept ZeroDivisionError as error: note('caught', error, SECONDS)",
    "signal.signal(signal.SIGUSR1, lambda *_: note('usr1', seconds=SECONDS)); signal.raise_signal(signal.SIGUSR1)",
    "signal.signal(signal.SIGALRM, lambda *_: note('alarm')); signal.setitimer(0, 0.5); time.sleep(1)",
    "note('child', subprocess.run([sys.executable, '-c', 'exit(5)']).returncode)",
    "child = multiprocessing.Process(target=note, args=['fork', 1, SECONDS]); child.start(); child.join()",
    "note('batches', list(torch.utils.data.DataLoader(range(3), num_workers=1)))",
    "failing = threading.Thread(target=lambda: [][0]); failing.start(); failing.join()",
    "note('handlers', [callable(one := signal.getsignal(n)) or one for n in range(1, 32)])",
    "note('native', [line for line in open('/proc/self/status') if line.startswith(('SigBlk', 'SigIgn', 'SigCgt'))])",
    "note('hooks', [sys.excepthook is sys.__excepthook__, os._exit, sys.gettrace(), random.random()])",
    "note('threads', sum(not thread.daemon for thread in threading.enumerate()))",
]
COLLECTIVES = [
    "dist.all_reduce(values)",
    "dist.barrier()",
    "dist.broadcast(values, RANKS - 1)",
    "work = dist.all_reduce(values, async_op=True); time.sleep(0.3 * RANK); work.wait()",
    "pair = dist.new_group([0, RANKS - 1])\nif RANK in (0, RANKS - 1): dist.all_reduce(values, group=pair)",
    "if RANK < 2: (dist.recv if RANK else dist.send)(values, 1 - RANK)",
    "helper = threading.Thread(target=dist.all_reduce, args=[values]); helper.start(); helper.join()",
]
ENDINGS = [
    "pass",
    "dist.destroy_process_group()",
    "dist.destroy_process_group(); note('late', seconds=SECONDS)",
    "sys.exit(3)",
    "sys.exit('a message')",
    "os._exit(4)",
    "raise ValueError('a bad batch')",
    "try: raise ValueError('a bad batch')\nfinally: note('finally', seconds=SECONDS)",
    "signal.raise_signal(signal.SIGTERM)",
    "signal.raise_signal(signal.SIGINT)",
    "signal.raise_signal(signal.SIGKILL)",
    "os.execv('/bin/sh', ['sh', '-c', 'exit 6'])",
]
# For rank 0, whose peer will never send.
SURVIVING = "try: dist.recv(values, 1)\nexcept RuntimeError: note('survived', seconds=SECONDS)"


def generate(seed):
    """The number of ranks, and their script."""
    chance = random.Random(seed)
    ranks = chance.choice([2, 2, 3])

    def on(rank, code):
        code = code.replace("SECONDS", str(chance.choice([0.1, 0.5, 2])))
        return f"if RANK == {rank}:\n    " + code.replace("\n", "\n    ")

    lines = [PRELUDE, *(on(chance.randrange(ranks), setup) for setup in chance.sample(SETUPS, 4))]
    lines.append(
        f"dist.init_process_group('gloo', 'tcp://127.0.0.1:{20000 + seed % 9999}', rank=RANK, world_size=RANKS)"
    )
    for act in chance.sample(ACTS, 3):
        lines += [on(chance.randrange(ranks), act), chance.choice(COLLECTIVES)]
    lines.append("note('values', values); meet()")
    if chance.random() < 0.3:
        lines.append(on(0, SURVIVING))
    lines += [on(rank, f"time.sleep(SECONDS)\n{chance.choice(ENDINGS)}") for rank in range(ranks)]
    return ranks, "\n".join(lines)


def fork_ranks(seeds):
    """Returns in each rank, with its number and that of all ranks, and at last here, with None."""
    running = {}

    def reap():
        pid, status = os.wait()
        running.pop(pid).write_text(str(os.waitstatus_to_exitcode(status)))

    for seed in seeds:
        ranks, text = generate(seed)
        Path(f"{seed}/out").mkdir(parents=True)
        Path(f"{seed}/script.py").write_text(text)
        for rank in range(ranks):
            if (pid := os.fork()) == 0:
                os.chdir(str(seed))
                os.dup2(os.open(f"log-{rank}", os.O_WRONLY | os.O_CREAT), 2)
                return {"RANK": rank, "RANKS": ranks}
            running[pid] = Path(f"{seed}/out/exit-{rank}")
        while len({file.parent for file in running.values()}) >= JOBS_AT_A_TIME:
            reap()
    while running:
        reap()
    return None


if place := fork_ranks(range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2]))):
    globals().update(place)
    exec(compile(Path("script.py").read_text(), str(Path("script.py").absolute()), "exec"))
