"""Trains a language model on four test hosts, strikes one of them each minute, and measures the goodput.

A strike kills a host's rank, freezes it, or takes the host's link down for 15 s. lockstep and torchrun's elastic mode
get the same seeded strikes, one after the other, each in a test cluster of its own, which needs root.
"""

import argparse
import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Protocol

from common import BIN, CLUSTER, describe_machine, print_table, train_command

HOSTS = ["host1", "host2", "host3", "host4"]
TIMEOUT_S = 3
OUTAGE_S = 15
JOB = ["--model=gpt2:layers=2,heads=2,width=64", "--context=32", "--batch-size=8", "--reproducible", "--eval-every=0"]


def on_host(host: str, command: str) -> list[str]:
    return [*os.environ["ON_HOST"].split(), host, command]


def save_script(name: str, line: str) -> str:
    Path(name).write_text(f"#!/bin/sh\n{line}\n")
    Path(name).chmod(0o755)
    return str(Path(name).resolve())


def noted() -> str:
    """A wrapper with which each rank leaves its process id in a file that is named for its host."""
    return save_script("noted", 'echo $$ >pid-$(hostname); exec "$@"')


class Trainer(Protocol):
    def ranks(self) -> int:
        """How many are training now."""

    def stop(self) -> dict[str, Any]:
        """Gives `goodput`, `steps` and `ranks`."""


class Lockstep:
    def __init__(self) -> None:
        # As with ssh, the processes on other hosts do not descend from mpirun.
        os.mkfifo("calls")
        relay = 'while read -r host command; do $ON_HOST "$host" "$command" & done <>calls'
        subprocess.Popen(["sh", "-c", relay], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        os.environ |= {"OMPI_MCA_plm_rsh_agent": save_script("remote", 'printf "%s\\n" "$*" >calls')}
        job = train_command(*JOB, "--threads=1", "--out=run", "--steps=999999999", f"--timeout={TIMEOUT_S}")
        command = [BIN / "lockstep", "run", "--json", f"--hosts={','.join(HOSTS)}", "--", noted(), *job]
        with Path("log").open("w") as log:
            self.job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)

    def ranks(self) -> int:
        status = subprocess.run([BIN / "lockstep", "status", "run", "--json"], capture_output=True, check=False)
        fields = json.loads(status.stdout)
        is_training = fields.get("state") == "running" and (fields["seconds_since_step"] or 0) < 1.5
        return int(fields["ranks"]) if is_training else 0

    def stop(self) -> dict[str, Any]:
        self.job.terminate()
        result: dict[str, Any] = json.loads(self.job.communicate(timeout=60)[0])
        return result


class Torchrun:
    """Its timeouts are as short as lockstep's, and an agent that gives up is started again, as systemd would."""

    def __init__(self) -> None:
        self.start = time.monotonic()
        waits = f"last_call_timeout={TIMEOUT_S},keep_alive_interval=1,keep_alive_max_attempt={TIMEOUT_S}"
        agent = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1:4", "--max-restarts=1000", "--no-python"]
        agent += ["--rdzv-backend=c10d", "--rdzv-endpoint=host1:29400", "--rdzv-id=soak", f"--rdzv-conf={waits}"]
        agent += [noted(), sys.executable, str(Path(__file__).with_name("elastic_peer.py")), str(TIMEOUT_S)]
        # With the agents' own store, a restart finds the keys of the attempt before it.
        os.environ |= {"GLOO_SOCKET_IFNAME": "eth0", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        for host in HOSTS:
            subprocess.Popen(on_host(host, f"while :; do {shlex.join(agent)}; sleep 1; done >>log 2>&1"))

    def ranks(self) -> int:
        saved = Path("saved.json")
        is_training = saved.exists() and time.time() - saved.stat().st_mtime < 6
        return int(json.loads(saved.read_text())["ranks"]) if is_training else 0

    def stop(self) -> dict[str, Any]:
        saved = json.loads(Path("saved.json").read_text())
        return {"goodput": saved["step_seconds"] / (time.monotonic() - self.start)} | dict(saved)


def rank_on(host: str) -> int | None:
    """The process id of that host's rank, if it has one that runs."""
    try:
        process = int(Path(f"pid-{host}").read_text())
        return process if re.search(r"\) [RSD] ", Path(f"/proc/{process}/stat").read_text()) else None
    except (OSError, ValueError):
        return None


def strike(kind: str, hosts: list[str]) -> bool:
    """Hits the first of `hosts` that has a rank, so that a host which is out of the job spares it no fault."""
    for host in hosts:
        if (process := rank_on(host)) is None:
            continue
        if kind == "outage":
            subprocess.run(on_host(host, "ip link set eth0 down"), check=True)
            time.sleep(OUTAGE_S)
            subprocess.run(on_host(host, "ip link set eth0 up"), check=True)
        else:
            os.kill(process, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
        return True
    return False


def soak(trainer: Trainer, minutes: int, seed: int) -> dict[str, Any]:
    chance = random.Random(seed)
    start = time.monotonic()
    strikes = 0
    for minute in range(minutes):
        time.sleep(max(start + 60 * minute + chance.uniform(10, 40) - time.monotonic(), 0))
        strikes += strike(chance.choice(["kill", "freeze", "outage"]), chance.sample(HOSTS, len(HOSTS)))
    time.sleep(max(start + 60 * minutes - time.monotonic(), 0))
    # A host may still be resting, for up to ten minutes.
    end = time.monotonic()
    while trainer.ranks() < len(HOSTS) and time.monotonic() - end < 660:
        time.sleep(1)
    return {"strikes": strikes, "overtime_s": time.monotonic() - end} | trainer.stop()


def soak_in_a_cluster(name: str, minutes: int, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        command = [str(CLUSTER), "4", sys.executable, str(Path(__file__).resolve()), "--inside", f"--only={name}"]
        command += [f"--minutes={minutes}", f"--seed={seed}"]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, timeout=60 * minutes + 900, check=False)
        print(Path(folder, "log").read_text(errors="replace"), file=sys.stderr)
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def has_calm_bits(result: dict[str, Any]) -> bool:
    command = train_command(*JOB, "--json", "--quiet", f"--steps={result['steps']}")
    calm = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return bool(calm["weights_hash"] == result["weights_hash"])


def main() -> None:
    trainers: dict[str, type[Lockstep | Torchrun]] = {"lockstep": Lockstep, "torchrun": Torchrun}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, help="(default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")
    parser.add_argument("--only", choices=trainers)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        print(json.dumps(soak(trainers[arguments.only](), arguments.minutes, arguments.seed)))
        return
    rows = []
    for name in [arguments.only] if arguments.only else trainers:
        result = soak_in_a_cluster(name, arguments.minutes, arguments.seed)
        bits = "-" if name == "torchrun" else "yes" if has_calm_bits(result) else "NO"
        figures = [result["strikes"], f"{result['goodput']:.1%}", result["ranks"], f"{result['overtime_s']:.0f}", bits]
        rows.append([name, *map(str, figures)])
    print_table(["Trainer", "Strikes", "Goodput", "Hosts at the end", "Seconds until then", "A calm run's bits"], rows)
    print(f"\n{describe_machine()}.")
    sys.exit(any("NO" in row for row in rows))


if __name__ == "__main__":
    main()
