"""Freezes or kills a random rank at a random moment, many times, and runs healthy jobs on busy cores.

Each job has a test cluster of its own, which needs root. Exits with 1 unless every job ended as it should.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import BIN, print_table

TESTS = Path(__file__).resolve().parents[1]
TIMEOUT_S = 2
STARTUP_TIMEOUT_S = 6
LATEST_FAULT_S = 2.5  # After the processes exist, so some faults fall in the start-up.
START_UP = ("the roll call", "MPI_Init")
VERDICTS = ("right", "named by mpirun", "hang", "mpirun hung", "wrong culprit", "unnamed", "false alarm")
SOUND = VERDICTS[:2]


@dataclass(frozen=True)
class Trial:
    hosts: tuple[int, ...]  # Of each rank.
    signal: str | None  # None for a healthy job.
    victim: int
    delay_s: float

    def command(self) -> list[str]:
        train = f"{BIN.resolve()}/lockstep", "train", "--json", "--device=cpu", "--threads=1", "--eval-data=synthetic"
        limits = f"--timeout={TIMEOUT_S}", f"--startup-timeout={STARTUP_TIMEOUT_S}"
        steps = 10**9 if self.signal else 100
        places = ",".join(f"host{host}" for host in self.hosts)
        recorded = "sh", "-c", 'echo $$ >pid.$OMPI_COMM_WORLD_RANK; exec "$@"', "sh"
        job = "mpirun", "--host", places, *recorded, *train, *limits, f"--steps={steps}"
        strike = f"sleep {self.delay_s:.3f}; kill -{self.signal} $(cat pid.{self.victim}); date +%s.%N >struck"
        options = [f"--ranks={len(self.hosts)}", *([f"--action={strike}"] if self.signal else [])]
        observer = sys.executable, str(TESTS / "observe_job.py"), *options, "--"
        return [str(TESTS / "test-cluster"), str(max(self.hosts)), *observer, *job]


@dataclass(frozen=True)
class Finding:
    verdict: str
    in_start_up: bool = False
    report_s: float | None = None  # From the fault to the report.
    end_s: float | None = None  # From the report to the last rank's end.


def draw(generator: random.Random, signal: str | None) -> Trial:
    ranks = generator.choice((2, 3, 5))
    hosts = generator.randint(1, min(ranks, 3))
    places = tuple(1 + rank * hosts // ranks for rank in range(ranks))
    return Trial(places, signal, generator.randrange(ranks), generator.uniform(0, LATEST_FAULT_S))


def judge(trial: Trial, seen: dict[str, Any], struck_at: float | None) -> Finding:
    if seen["left"] or seen["code"] is None:
        return Finding("mpirun hung" if set(seen["left"]) <= {"mpirun", "orted"} else "hang")
    results = [json.loads(line) for line in seen["stdout"].splitlines()]
    if not trial.signal:
        return Finding("right" if seen["code"] == 0 and len(results) == 1 else "false alarm")
    if len(results) <= 1 and not any(result["failure"]["culprits"] for result in results):
        named = re.search(rf"process rank {trial.victim} with PID .* exited on signal 9", seen["stderr"])
        return Finding("named by mpirun" if named else "unnamed", in_start_up="lockstep: data" not in seen["stderr"])
    if struck_at is None or seen["reported_at"] < struck_at:
        return Finding("false alarm")
    failure = results[0]["failure"]
    culprit = {"rank": trial.victim, "host": f"host{trial.hosts[trial.victim]}"}
    right = len(results) == 1 and failure["culprits"] == [culprit] and failure["kind"] in ("silent", "absent")
    times = seen["reported_at"] - struck_at, seen["ended_at"] - seen["reported_at"]
    return Finding("right" if right else "wrong culprit", failure["collective"] in START_UP, *times)


def play(trial: Trial) -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        ended = subprocess.run(trial.command(), cwd=folder, stdout=subprocess.PIPE, check=True, timeout=120)
        struck = Path(folder, "struck")
        seen = json.loads(ended.stdout)
        finding = judge(trial, seen, float(struck.read_text()) if struck.exists() else None)
    if finding.verdict not in SOUND:
        print(f"{finding.verdict}: {trial}, leaving {seen['left']}\n{seen['stderr']}", file=sys.stderr)
    return finding


def play_all(trials: list[Trial], at_a_time: int, burners: int = 0) -> list[Finding]:
    burning = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(burners)]
    try:
        with ThreadPoolExecutor(at_a_time) as pool:
            return list(pool.map(play, trials))
    finally:
        for burner in burning:
            burner.kill()
            burner.wait()


def worst(seconds: list[float | None]) -> str:
    known = [value for value in seconds if value is not None]
    return f"{max(known):.1f} s" if known else "-"


def summarize(name: str, findings: list[Finding]) -> list[str]:
    counts = Counter(finding.verdict for finding in findings)
    times = worst([one.report_s for one in findings]), worst([one.end_s for one in findings])
    return [name, str(len(findings)), *(str(counts[verdict]) for verdict in VERDICTS), *times]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--healthy", type=int, default=50)
    parser.add_argument("--at-a-time", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator = random.Random(options.seed)
    faulty = [draw(generator, generator.choice(("STOP", "KILL"))) for _ in range(options.faults)]
    healthy = [draw(generator, None) for _ in range(options.healthy)]

    groups: dict[str, list[Finding]] = {}
    for trial, finding in zip(faulty, play_all(faulty, options.at_a_time), strict=True):
        groups.setdefault(f"SIG{trial.signal}{' in the start-up' * finding.in_start_up}", []).append(finding)
    groups["healthy"] = play_all(healthy, options.at_a_time, burners=len(os.sched_getaffinity(0)))
    heading = ["job", "runs", *VERDICTS, "latest report", "latest end after it"]
    print_table(heading, [summarize(name, groups[name]) for name in sorted(groups)])
    return int(any(finding.verdict not in SOUND for findings in groups.values() for finding in findings))


if __name__ == "__main__":
    sys.exit(main())
