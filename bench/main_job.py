"""Measures Fashion-MNIST's accuracy, time and memory, and the default job's time, on two ranks."""

import argparse
import resource
import time
from statistics import median
from typing import Any

from common import CONV_MODEL, FASHION_MNIST, describe_machine, print_table, train

RECIPE = [f"--data={FASHION_MNIST}", f"--model={CONV_MODEL}", "--lr=0.003", "--schedule=cosine", "--batch-size=128"]
LAUNCHES = 5


def timed_train(*options: str) -> tuple[dict[str, Any], float]:
    start = time.perf_counter()
    return train(*options), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6, help="of Fashion-MNIST (default: %(default)s)")
    epochs = parser.parse_args().epochs

    result, seconds = timed_train(*RECIPE, f"--epochs={epochs}")
    # The peak, in KiB, of the largest process that has run so far: a rank, since mpirun is smaller.
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    default_seconds = median(timed_train()[1] for _ in range(LAUNCHES))

    rows = [
        [f"Fashion-MNIST: test accuracy after epoch {epochs}", f"{result['eval']['accuracy']:.4f}"],
        ["Fashion-MNIST: launch to exit", f"{seconds:.1f} s"],
        ["Fashion-MNIST: peak resident memory of a rank", f"{peak_bytes / 1e6:.0f} MB"],
        [f"Default job: launch to exit, median of {LAUNCHES}", f"{default_seconds:.2f} s"],
    ]
    print_table(["On two ranks", "Measured"], rows)
    print(f"\n{describe_machine()}.")


if __name__ == "__main__":
    main()
