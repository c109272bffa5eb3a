"""Times a training step of lockstep and of PyTorch DDP in turn, on two ranks of one thread each.

Needs a Python with PyTorch. Options that are not listed here go to `lockstep train`.
"""

import argparse
import sys
from statistics import median

import torch

from common import WORKLOADS, describe_machine, print_table, train
from ddp import ddp_ranks


def summary(times_ms: list[float]) -> str:
    return f"{median(times_ms):.4g} ({min(times_ms):.4g} to {max(times_ms):.4g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side (default: %(default)s)")
    arguments, lockstep_options = parser.parse_known_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    rows = []
    with ddp_ranks() as ddp_step_ms:
        for name in arguments.workloads:
            workload = WORKLOADS[name]
            ours, theirs = [], []
            for _ in range(arguments.rounds):
                theirs.append(ddp_step_ms(workload))
                ours.append(train(*workload.options(), "--threads=1", *lockstep_options)["step_ms"])
                print(f"{name}: lockstep {ours[-1]:.4g} ms, DDP {theirs[-1]:.4g} ms", file=sys.stderr)
            rows.append([name, summary(ours), summary(theirs), f"{median(theirs) / median(ours):.2f}"])

    print_table(["Workload", "lockstep, ms a step", "DDP, ms a step", "Times faster"], rows)
    print(f"\nMedian (and range) of {arguments.rounds} rounds. {describe_machine()}; PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
