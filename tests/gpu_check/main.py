"""Checks lockstep on the first visible GPU, within 8 minutes, and writes one report.

Exits with 0 if every check passed, 1 if any failed, and 77 if none failed but some were skipped.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import correctness
import fine_tuning
from common import format_table
from correctness import SHARDED_STEPS, SOME_STEPS, shared_gpu
from rig import Failed, Rig, Skipped, program
from speed import kernel_shares, speed, speed_compiled, speed_lora

BUDGET_S = 465  # Leaves time to end a command that is stuck.
STAND_IN_PATIENCE = 3  # They run each thread of a kernel on the CPU, so their deadlines are longer.
FIRST = "first-step"
# Each with its deadline in seconds.
CHECKS: dict[str, tuple[Callable[[Rig], str], int]] = {
    FIRST: (correctness.first_step, 45),
    "backend": (partial(correctness.backend_tests, tests="Cuda/*Conformance*"), 60),
    "precisions": (partial(correctness.backend_tests, tests="Cuda/CudaPrecision*"), 120),
    "gradients": (correctness.gradients, 40),
    "learning": (correctness.learning, 60),
    "lora": (fine_tuning.lora, 30),
    "conversations": (fine_tuning.conversations, 40),
    "checkpointing": (fine_tuning.activation_checkpointing, 30),
    "memory-plan": (fine_tuning.memory_plan, 45),
    "nccl": (partial(shared_gpu, collective="nccl", says="through NCCL", job=SOME_STEPS), 45),
    "sharded": (partial(shared_gpu, collective="nccl", says="ZeRO-1", job=SHARDED_STEPS, precision="bf16-mixed"), 45),
    "fully-sharded": (fine_tuning.fully_sharded, 45),
    "staged": (partial(shared_gpu, collective="auto", says="staged through the host", job=SOME_STEPS), 30),
    "staleness": (partial(shared_gpu, collective="nccl", says="steps late", job=[*SOME_STEPS, "--staleness=2"]), 45),
    "slow-rank": (correctness.slow_rank, 45),
    "collectives": (correctness.collective_conformance, 75),
    "all-reduce-bench": (correctness.all_reduce_bench, 30),
    "frozen-rank": (correctness.frozen_rank, 50),
    "endless-kernel": (correctness.endless_kernel, 30),
    "watched-stall": (partial(correctness.watched_stall, case="stalls"), 60),
    "watched-first-call": (partial(correctness.watched_stall, case="stalls-at-once"), 60),
    "watched-healthy": (correctness.watched_healthy, 60),
    "sanitizer": (correctness.sanitizer, 90),
    "kernel-shares": (kernel_shares, 90),
    "speed": (speed, 150),
    "speed-lora": (speed_lora, 120),
    "speed-compiled": (speed_compiled, BUDGET_S),
}


@dataclass(frozen=True)
class Outcome:
    name: str
    state: str
    seconds: float
    finding: str
    details: str = ""


def attempt(name: str, rig: Rig) -> Outcome:
    start = time.monotonic()
    try:
        state, finding = "passed", CHECKS[name][0](rig)
    except Skipped as reason:
        state, finding = "skipped", str(reason)
    except Failed as reason:
        state, finding = "failed", str(reason)
    except Exception as error:  # A surprise in one check must not cost the others.
        state, finding = "failed", repr(error)
    details = rig.tables or ([rig.last_words()] if state == "failed" else [])
    return Outcome(name, state, time.monotonic() - start, finding, "\n\n".join(details))


def describe_setup(rig: Rig) -> str:
    found = [rig.run(program("lockstep"), "--version").output("out").partition("\n")[0]]
    if rig.on_stand_ins:
        found.append("**a dry run on stand-ins, which says nothing about a GPU**")
    elif shutil.which("nvidia-smi"):
        gpus = rig.run("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader").output("out")
        found += dict.fromkeys(gpus.splitlines())
    return "; ".join(found)


def format_report(setup: str, outcomes: list[Outcome], names: list[str]) -> str:
    counts = Counter(outcome.state for outcome in outcomes)
    verdict = "FAILED" if counts["failed"] else "CLEAN" if counts["passed"] == len(CHECKS) else "INCOMPLETE"
    tally = ", ".join(f"{counts[state]} {state}" for state in ("passed", "failed", "skipped"))
    rows = [[one.name, one.state, f"{one.seconds:.1f}", one.finding.replace("|", "/")] for one in outcomes]
    parts = [
        f"# gpu-check: {verdict}",
        f"Of {len(CHECKS)} checks, {len(names)} chosen: {tally}. {setup}",
        format_table(["Check", "Result", "Seconds", "Finding"], rows),
        *(f"## {one.name}\n\n{one.details}" for one in outcomes if one.details),
    ]
    return "\n\n".join(parts) + "\n"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__, allow_abbrev=False)
    parser.add_argument("--cpu", action="store_true", help="run on the tests' stand-ins, without a GPU")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS), metavar="CHECK", help="%(choices)s")
    parser.add_argument("--report", type=Path, default="gpu-report.md", help="(default: %(default)s)")
    parser.add_argument("--sanitizer", help="compute-sanitizer, if it is not on PATH or in the toolkit's folder")
    arguments = parser.parse_args()
    try:
        arguments.report.write_text("")
    except OSError as error:
        parser.error(f"cannot write --report: {error}")
    if arguments.sanitizer or not arguments.cpu:
        folders = f"{os.environ.get('PATH', os.defpath)}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
        found = shutil.which(arguments.sanitizer or "compute-sanitizer", path=folders)
        if arguments.sanitizer and not found:
            parser.error(f"--sanitizer is {arguments.sanitizer}, which is no program")
        arguments.sanitizer = found and str(Path(found).absolute())
    return arguments


def run_checks(arguments: argparse.Namespace, folder: str) -> list[Outcome]:
    patience = STAND_IN_PATIENCE if arguments.cpu else 1
    end = time.monotonic() + BUDGET_S * patience

    def make_rig(seconds: float) -> Rig:
        deadline = min(end, time.monotonic() + seconds * patience)
        return Rig(arguments.cpu, arguments.sanitizer, Path(tempfile.mkdtemp(dir=folder)), deadline)

    try:
        setup = describe_setup(make_rig(20))
    except (Failed, Skipped, OSError) as error:
        setup = f"The set-up is unknown: {error}"
    names = [name for name in CHECKS if name == FIRST or name in arguments.only]
    outcomes: list[Outcome] = []
    for name in names:
        if outcomes and outcomes[0].state == "skipped":
            outcome = Outcome(name, "skipped", 0, f"as {FIRST}")
        elif time.monotonic() >= end:
            outcome = Outcome(name, "skipped", 0, "no time was left")
        else:
            outcome = attempt(name, make_rig(CHECKS[name][1]))
        outcomes.append(outcome)
        print(f"{outcome.state:8} {name}: {outcome.finding}", file=sys.stderr)
        arguments.report.write_text(format_report(setup, outcomes, names))  # So an interrupted run leaves one too.
    return outcomes


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        states = {outcome.state for outcome in run_checks(arguments, folder)}
    print(f"The report is in {arguments.report}.", file=sys.stderr)
    return 1 if "failed" in states else 77 if "skipped" in states else 0


if __name__ == "__main__":
    sys.exit(main())
