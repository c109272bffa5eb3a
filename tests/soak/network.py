"""Strikes `lockstep run` on three test hosts with random faults, partial cuts among them, and checks what follows.

Each trial has a test cluster of its own, which needs root. A failure prints its seed.
"""

import argparse
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from common import BIN, CLUSTER, describe_machine, mpirun, print_table, train

TIMEOUT_S = 3
JOB = ["--model=16,relu,1", "--reproducible", "--threads=1"]
WALL = "nft 'table ip wall {{ chain c {{ type filter hook {} priority 0; {} drop; }}; }}'"
KINDS = ("kill", "freeze", "cut", "deaf", "mute", "pair", "pause", "blip")
HARMLESS = ("pause", "blip")


@dataclass(frozen=True)
class Trial:
    kind: str
    problem: str = ""
    restart_s: float | None = None  # From the verdict to the next attempt's first step.


def on_host(rank: int, command: str) -> None:
    subprocess.run([*os.environ["ON_HOST"].split(), f"host{rank + 1}", command], check=True)


def strike(kind: str, chance: random.Random) -> list[int]:
    """Gives the ranks that must be named. The launcher's own host keeps its links."""
    rank = chance.randrange(3) if kind in ("kill", "freeze", "pause") else chance.choice([1, 2])
    process = int(Path(f"pid{rank}").read_text())
    if kind in ("kill", "freeze", "pause"):
        os.kill(process, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
    elif kind == "cut":
        on_host(rank, "ip link set eth0 down")
    elif kind == "mute":
        on_host(rank, WALL.format("output", "oifname eth0"))
    else:
        on_host(rank, WALL.format("input", f"ip saddr 10.77.0.{4 - rank}" if kind == "pair" else "iifname eth0"))
    if kind in HARMLESS:
        time.sleep(chance.uniform(0.2, 0.75) * TIMEOUT_S)
    if kind == "pause":
        os.kill(process, signal.SIGCONT)
    if kind == "blip":
        on_host(rank, "nft delete table ip wall")
    return [] if kind in HARMLESS else [1, 2] if kind == "pair" else [rank]


def await_line(pattern: str) -> float:
    deadline = time.monotonic() + 40
    while not re.search(pattern, Path("log").read_text(errors="replace"), re.DOTALL):
        if time.monotonic() > deadline:
            raise TimeoutError(f"no '{pattern}'")
        time.sleep(0.02)
    return time.monotonic()


def play(seed: int) -> Trial:
    chance = random.Random(seed)
    kind = chance.choice(KINDS)
    noted = ["sh", "-c", 'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec "$@"', "sh", str(BIN / "lockstep")]
    options = [*JOB, "--json", "--device=cpu", "--out=run", "--keep=2", "--checkpoint-every=50", "--steps=999999999"]
    command = [str(BIN / "lockstep"), "run", "--hosts=host1,host2,host3", "--", *noted, "train", *options]
    with Path("log").open("w") as log:
        job = subprocess.Popen([*command, f"--timeout={TIMEOUT_S}"], stdout=subprocess.PIPE, stderr=log)
    await_line(r"step \d[^\n]* loss")
    time.sleep(chance.uniform(0, 0.5))
    culprits, restart_s = strike(kind, chance), None
    if culprits:
        verdict_at = await_line(r"error: ")
        restart_s = await_line(r"restart 1, on.*the restart lost") - verdict_at
    time.sleep(0.2 if culprits else TIMEOUT_S + 1)
    job.terminate()
    result = json.loads(job.communicate(timeout=40)[0])
    named = [[culprit["rank"] for culprit in failure["culprits"]] for failure in result["failures_survived"]]
    if named != [culprits] * bool(culprits) or result["status"] != "stopped":
        return Trial(kind, f"named {named}, and not {culprits}; {result['status']}")
    calm = train(*JOB, f"--steps={result['steps']}", launcher=mpirun(1))
    return Trial(kind, "" if calm["weights_hash"] == result["weights_hash"] else "wrong bits", restart_s)


def play_in_a_cluster(seed: int) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(CLUSTER), "3", sys.executable, str(Path(__file__).resolve()), f"--one={seed}"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200, check=False)
        trial = Trial(**json.loads(done.stdout)) if done.returncode == 0 else Trial("unknown", done.stderr[-300:])
        if trial.problem:
            print(f"Seed {seed}, {trial.kind}: {trial.problem}\n{Path(folder, 'log').read_text()}", file=sys.stderr)
        return trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300, help="(default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="the first (default: %(default)s)")
    parser.add_argument("--at-once", type=int, default=1, help="more spoil the times (default: %(default)s)")
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one is not None:
        print(json.dumps(vars(play(arguments.one))))
        return
    by_kind = defaultdict(list)
    with ThreadPoolExecutor(arguments.at_once) as pool:
        for trial in pool.map(play_in_a_cluster, range(arguments.seed, arguments.seed + arguments.faults)):
            by_kind[trial.kind].append(trial)
    rows = []
    for kind, trials in sorted(by_kind.items()):
        times = [trial.restart_s for trial in trials if trial.restart_s is not None]
        wrong = sum(bool(trial.problem) for trial in trials)
        rows.append([kind, str(len(trials)), str(wrong), f"{statistics.median(times):.1f}" if times else "-"])
    print_table(["Fault", "Trials", "Went wrong", "Median seconds from verdict to training"], rows)
    print(f"\n{describe_machine()}.")
    sys.exit(any(row[2] != "0" for row in rows))


if __name__ == "__main__":
    main()
