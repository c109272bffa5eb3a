"""Times a training step of lockstep and of PyTorch DDP in turn, on two ranks of one thread each.

Needs a Python with PyTorch. Options that are not listed here go to `lockstep train`.
"""

import argparse
import sys
from collections.abc import Callable
from statistics import median

import torch

from common import BIN, WORKLOADS, Workload, describe_machine, mpirun, output_of, print_table, train
from ddp import ddp_ranks


def peak_gflops() -> float:
    """Of both cores, loaded at once."""
    return sum(map(float, output_of(*mpirun(), BIN / "peak-bench").split()))


def measure(name: str, rounds: int, ddp_step_ms: Callable[[Workload], float], more: list[str]) -> list[str]:
    workload = WORKLOADS[name]
    options = [*workload.options(), *more]
    measures: dict[str, Callable[[], float]] = {
        "DDP": lambda: ddp_step_ms(workload),
        "fp32": lambda: train(*options, "--threads=1")["step_ms"],
        "bf16": lambda: train(*options, "--threads=1", "--precision=bf16")["step_ms"],
        "threads": lambda: train(*options, "--threads=2", launcher=mpirun(1))["step_ms"],
        "peak": peak_gflops,
    }
    turns = []
    for _ in range(rounds):
        turns.append({what: take() for what, take in measures.items()})
        print(f"{name}:", *(f"{what} {value:.4g}" for what, value in turns[-1].items()), file=sys.stderr)
    ddp, fp32, bf16, threads, peak = (median(turn[what] for turn in turns) for what in measures)
    share_of_peak = workload.flops / fp32 / 1e6 / peak
    return [
        name,
        f"{fp32:.3g}",
        f"{ddp:.3g}",
        f"{ddp / fp32:.3g}",
        f"{share_of_peak:.0%} of {peak:.0f}",
        f"{bf16:.3g}",
        f"{threads:.3g}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side (default: %(default)s)")
    arguments, lockstep_options = parser.parse_known_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    with ddp_ranks() as ddp_step_ms:
        rows = [measure(name, arguments.rounds, ddp_step_ms, lockstep_options) for name in arguments.workloads]
    print_table(
        [
            "Workload",
            "lockstep, ms",
            "DDP, ms",
            "Times faster",
            "Of peak GFLOP/s",
            "bf16, ms",
            "1 rank of 2 threads, ms",
        ],
        rows,
    )
    print(f"\nMedians of {arguments.rounds} rounds. {describe_machine()}; PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
