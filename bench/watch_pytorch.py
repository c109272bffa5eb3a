"""Measures the watcher of PyTorch jobs. Run it as root, with a Python that has the package.

cost       what watching adds to a DDP step of the mnist workload, and to a job's start and end
delays     the time from each kind of fault to its report
libraries  healthy jobs, and one that hangs, in each library; this needs Lightning, Accelerate and transformers
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from common import BIN, CLUSTER, WORKLOADS, describe_machine, print_table

HERE = Path(__file__).resolve()
TIMEOUT_S = 3
LIBRARIES = ("ddp", "fsdp2", "subgroups", "lightning", "accelerate", "trainer")
# With the seconds after which each should be reported.
FAULTS = {"never-joins": 6, "freezes": 3, "is-cut-off": 3, "dies": 0, "ends": 0, "raises": 0, "differs": 3, "stalls": 6}
TORCHRUN = f"{sys.executable} -m torch.distributed.run"


def watchers_cpu_seconds() -> float:
    """Of its two threads. Unlike a difference of step times, this is not lost in the noise."""
    ours = [task for task in Path("/proc/self/task").iterdir() if (task / "comm").read_text() == "lockstep\n"]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in ours) / 1e9


def time_steps() -> None:
    """One rank of `cost`. Rank 0 prints the seconds of its start-up, of its mean step, and of the watcher in a step."""
    start = time.perf_counter()
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    started = time.perf_counter() - start
    mnist = WORKLOADS["mnist"]
    layers = [layer for sizes in pairwise(mnist.widths) for layer in (torch.nn.Linear(*sizes), torch.nn.ReLU())]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers[:-1]))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    x, y = torch.randn(mnist.batch // 2, mnist.widths[0]), torch.randint(10, (mnist.batch // 2,))
    for steps in (50, 500):
        start, used = time.perf_counter(), watchers_cpu_seconds()
        for _ in range(steps):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    if dist.get_rank() == 0:
        print("\ntimes", started, (time.perf_counter() - start) / steps, (watchers_cpu_seconds() - used) / steps)
    dist.destroy_process_group()


def cost(rounds: int) -> None:
    times: dict[str, list[list[float]]] = {"0": [], "1": []}
    for turn in range(rounds):
        for watch in sorted(times, reverse=turn % 2 == 1):
            command = [*TORCHRUN.split(), "--standalone", "--nproc-per-node=2", str(HERE), "rank"]
            done = subprocess.run(command, env=os.environ | {"LOCKSTEP_WATCH": watch}, capture_output=True, text=True)
            times[watch].append([float(word) for word in re.findall(r"^times (.*)", done.stdout, re.M)[0].split()])
    rows = []
    scales = {"Import and init_process_group, s": 1, "Step, ms": 1000, "The watcher's CPU time in a step, ms": 1000}
    for column, (name, scale) in enumerate(scales.items()):
        sides = [sorted(scale * one[column] for one in runs) for runs in times.values()]
        rows.append([name, *(f"{statistics.median(side):.3f} ({side[0]:.3f} to {side[-1]:.3f})" for side in sides)])
    print_table(["Median (range)", "Not watched", "Watched"], rows)


def import_cost() -> None:
    """What lockstep.pth adds to the start of a Python that has no LOCKSTEP_WATCH."""
    installed = HERE.parents[1] / "python/lockstep.pth"
    timed = (
        "import site, sys, time; t = time.perf_counter(); site.addsitedir(sys.argv[1]); print(time.perf_counter() - t)"
    )
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as folder:
        shutil.copy(installed, folder)
        without, with_it = (
            statistics.median(float(subprocess.check_output([sys.executable, "-Ic", timed, one])) for _ in range(21))
            for one in (empty, folder)
        )
    print(f"\nUnasked, the package adds {1000 * (with_it - without):.2f} ms to Python's start.")


def on_three_hosts(launcher: str, script: str, limit_s: int) -> str:
    limits = f"LOCKSTEP_TIMEOUT={TIMEOUT_S} LOCKSTEP_STALL_TIMEOUT={limit_s} LOCKSTEP_STARTUP_TIMEOUT={limit_s}"
    if launcher == "lockstep run":
        return f"{limits} {BIN.resolve() / 'lockstep'} run --hosts host1,host2,host3 -- {sys.executable} {script}"
    watched = f"LOCKSTEP_WATCH=1 LOCKSTEP_ON_HANG=end {limits} GLOO_SOCKET_IFNAME=eth0"
    agent = f"{watched} {TORCHRUN} --nnodes 3 --master-addr host1 --node-rank"
    # A test host inherits its folder from outside its own mounts, and safetensors cannot rename a file across the two.
    commands = [f"cd $PWD && {agent} {n} {script}" for n in range(3)]
    return "".join(f"$ON_HOST host{n + 1} '{commands[n]}' & " for n in (1, 2)) + commands[0]


def play(line: str) -> tuple[int, str, float | None]:
    """The exit code, the output, and the seconds from the fault to the report."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["timeout", "200", str(CLUSTER), "3", "env", "OMP_NUM_THREADS=1", "sh", "-c", line]
        job = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        output, delay, fault = "", None, Path(folder, "fault")
        for text in job.stdout or ():
            output += text
            if delay is None and "lockstep: error" in text and fault.exists():
                delay = time.time() - float(fault.read_text())
        return job.wait(), output, delay


def delays() -> None:
    rows = []
    for fault, limit in FAULTS.items():
        script = f"{HERE.parents[1]}/tests/scripts/pytorch_job.py {fault} 1"
        found = [play(on_three_hosts(launcher, script, 6))[2] for launcher in ("lockstep run", "torchrun")]
        rows.append([fault, str(limit), *("none" if delay is None else f"{delay:.1f}" for delay in found)])
    print_table(["Seconds to the report", "Limit", "lockstep run", "torchrun"], rows)


def try_library(library: str, rounds: int) -> list[str]:
    script = f"{HERE.parent}/library_scripts.py {library}"
    ended = [play(on_three_hosts(("lockstep run", "torchrun")[turn % 3 == 2], script, 60)) for turn in range(rounds)]
    spoilt = [output for code, output, _ in ended if code != 0 or "lockstep: error" in output]
    report = play(on_three_hosts("lockstep run", f"{script} hang", 12))[1]
    is_named = "lockstep: error: rank 2 on host3 kept" in report and "in forward: time.sleep" in report
    print(*spoilt, *[report] * (not is_named), sep="\n", end="", file=sys.stderr)
    return [library, f"{rounds - len(spoilt)} of {rounds}", "yes" if is_named else "NO"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("cost", "delays", "libraries", "rank"))
    parser.add_argument("--rounds", type=int, default=9, help="(default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.what == "rank":
        return time_steps()
    if arguments.what == "cost":
        cost(arguments.rounds)
        import_cost()
    elif arguments.what == "delays":
        delays()
    else:
        with ThreadPoolExecutor(2) as pool:
            rows = list(pool.map(try_library, LIBRARIES, [arguments.rounds] * len(LIBRARIES)))
        print_table(["Library", "Healthy jobs that finished", "A hang was named"], rows)
    print(f"\n{describe_machine()}.")


if __name__ == "__main__":
    main()
