"""Measures --balance, --staleness and --backup-ranks beside the plain run, for speed and on Fashion-MNIST.

Needs root, for tests/test-cluster.
"""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from across_hosts import DEEP, PAYLOAD_SHARE, on_hosts
from common import FASHION_MNIST, all_reduce_us, describe_machine, mpirun, print_table, slowed, train

ROUNDS = 7
# Long enough in its passes that the update, which no option shares out by speed, is a small part.
JOB = ["--data=synthetic:rows=8192,features=256,classes=10", "--model=256,relu,256,relu,256,relu,10", "--threads=1"]
JOB += ["--batch-size=2048", "--steps=200"]
LAUNCHERS = {
    "Equal ranks": mpirun(),
    "One at half speed": [*mpirun(), *slowed(2, 1)],
    "One at a third, at random": [*mpirun(), *slowed(3, "random")],
}
CHOICES: tuple[list[str], ...] = ([], ["--balance"], ["--staleness=2"], ["--backup-ranks=1"])


def name_of(choice: Sequence[str]) -> str:
    return f"`{choice[0].replace('=', ' ')}`" if choice else "Plain"


def mean_step_ms(result: dict[str, Any]) -> float:
    """Unlike the median, it counts the slow steps, and those before a balance is found."""
    return float(sum(result["phase_ms"].values()))


def compare_speeds() -> None:
    """A speed-up is the median of the ratios within rounds, since the machine's own speed drifts."""
    rows = []
    for name, launcher in LAUNCHERS.items():
        rounds = [[mean_step_ms(train(*JOB, *choice, launcher=launcher)) for choice in CHOICES] for _ in range(ROUNDS)]
        gains = [f"{median(times[0] / times[i] for times in rounds):.2f}" for i in range(1, len(CHOICES))]
        rows.append([name, f"{median(times[0] for times in rounds):.1f}", *gains])
    print_table(["", "Plain step, ms", *map(name_of, CHOICES[1:])], rows)


def hide_a_slow_link() -> None:
    """The link is set so that the gradients take as long to travel as a step takes without it."""
    options = [*DEEP.options(), "--threads=1", "--steps=40"]
    size = str(DEEP.gradient_bytes)
    rounds = []
    for _ in range(ROUNDS):
        compute = train(*options, launcher=on_hosts((1, 1), None))["step_ms"]
        launcher: list[str | Path] = on_hosts((1, 1), DEEP.gradient_bytes / PAYLOAD_SHARE / (compute / 1000))
        (alone_us,) = all_reduce_us("-b", size, "-e", size, "-c", "0", "-n", "4", launcher=launcher).values()
        steps = [train(*options, f"--staleness={delay}", launcher=launcher)["step_ms"] for delay in (0, 1, 2)]
        rounds.append([compute, alone_us / 1000, *(step / max(compute, alone_us / 1000) for step in steps)])
    figures = [f"{median(column):.3g}" for column in zip(*rounds, strict=True)]
    print_table(["Computing, ms", "Reducing, ms", "Plain", "`--staleness 1`", "`--staleness 2`"], [figures])


def learn_fashion_mnist() -> None:
    job = [f"--data={FASHION_MNIST}", "--model=512,relu,256,relu,10", "--batch-size=1024", "--epochs=10", "--threads=1"]
    job += ["--schedule=cosine", "--warmup-steps=50", "--lr=0.002", "--eval-every=0"]
    rows = []
    for choice in CHOICES:
        rows.append([name_of(choice)])
        for launcher in LAUNCHERS.values():
            start = time.perf_counter()
            result = train(*job, *choice, launcher=launcher)
            seconds = time.perf_counter() - start
            dropped = result.get("dropped_samples", 0)
            lost = f", {dropped / (dropped + result['samples']):.0%} dropped" if dropped else ""
            rows[-1].append(f"{result['eval']['accuracy']:.4f} in {seconds:.1f} s{lost}")
    print_table(["", *LAUNCHERS], rows)


def main() -> None:
    parts = {"speeds": compare_speeds, "link": hide_a_slow_link, "fashion-mnist": learn_fashion_mnist}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()
    print(f"{describe_machine()}.")


if __name__ == "__main__":
    main()
