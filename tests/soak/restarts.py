"""Kills a job with SIGKILL at random moments, restarts it on a random rank count, and checks the bits at the end.

The job saves at every step, so most kills land in a save. It runs in tests/test-cluster, which needs root.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import BIN, CLUSTER, describe_machine, mpirun, print_table, train

JOB = ["--data=synthetic:rows=999,features=64", "--model=512,relu,dropout:0.2,1", "--reproducible", "--threads=1"]


def newest_step(folder: Path) -> int:
    return max((int(path.stem.split("-")[1]) for path in folder.glob("checkpoint-*.safetensors")), default=0)


def is_half_written(folder: Path) -> bool:
    unlisted = (parts for parts in folder.glob("*.parts") if not parts.with_suffix(".safetensors").exists())
    return any(folder.glob(".attempt-*/*.safetensors.*")) or any(unlisted)


def kill_at_a_random_moment(folder: Path, sharding: str, chance: random.Random) -> str:
    """Starts the job, kills mpirun and all its ranks, and gives what they had said."""
    pids, log = folder.with_name("pids"), folder.with_name("log")
    pids.write_text("")
    before = newest_step(folder)
    command = [
        *mpirun(chance.choice([1, 2, 3])),
        "sh",
        "-c",
        f'echo $$ >>{pids}; exec "$@"',
        "sh",
        str(BIN / "lockstep"),
    ]
    options = [
        "train",
        "--device=cpu",
        *JOB,
        f"--out={folder}",
        "--checkpoint-every=1",
        "--keep=2",
        f"--sharding={sharding}",
        "--steps=999999999",
    ]
    with log.open("w") as output:
        job = subprocess.Popen([*command, *options], stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    # One kill in five comes at any time from the launch on, and the rest once the job trains.
    early, deadline = chance.random() < 0.2, time.monotonic() + 60
    while not early and newest_step(folder) <= before and job.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(chance.uniform(0, 0.6 if early else 0.1))
    if job.poll() is not None or time.monotonic() >= deadline:
        sys.exit(f"The job did not resume:\n{log.read_text()}")
    job.kill()
    for pid in pids.read_text().split():
        os.kill(int(pid), signal.SIGKILL)
    job.wait()
    return log.read_text()


def soak(kills: int, sharding: str, seed: int) -> bool:
    chance = random.Random(seed)
    in_a_save = damaged = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        for _ in range(kills):
            damaged += "damaged" in kill_at_a_random_moment(folder, sharding, chance)
            in_a_save += is_half_written(folder)
        last = newest_step(folder)
        resumed = train(*JOB, f"--out={folder}", f"--steps={last + 10}")
    same = resumed["weights_hash"] == train(*JOB, f"--steps={last + 10}", launcher=mpirun(1))["weights_hash"]
    figures = [kills, in_a_save, damaged, resumed["resumed_from_step"], "yes" if same else "NO"]
    print_table(["Kills", "Left a file half written", "Found damage", "Steps", "Same bits"], [list(map(str, figures))])
    print(f"\n{describe_machine()}.")
    return bool(same and damaged == 0 and resumed["resumed_from_step"] == last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="(default: %(default)s)")
    parser.add_argument("--sharding", default="auto", help="(default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")
    arguments = parser.parse_args()
    if "ON_HOST" not in os.environ:
        os.execv(CLUSTER, [str(CLUSTER), "1", sys.executable, *sys.argv])
    sys.exit(0 if soak(arguments.kills, arguments.sharding, arguments.seed) else 1)


if __name__ == "__main__":
    main()
