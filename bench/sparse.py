"""Measures an epoch of logistic regression on sparse rows, on two ranks, as the feature count grows."""

import os
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import describe_machine, print_table, train

ROWS = 1_000_000
SET_IN_A_ROW = 25
BATCH = 500
FEATURE_COUNTS = (50_000, 500_000, 5_000_000, 50_000_000)
OPTIMIZERS = ("ftrl", "adamw")


def write_rows(path: Path, features: int) -> None:
    """Each of a row's fields has a range of features, and draws evenly from it: the worst case for the caches."""
    draw = random.Random(0).random
    width = features // SET_IN_A_ROW
    starts = range(1, features + 1, width)
    line = "%d" + " %d:1" * SET_IN_A_ROW + "\n"
    with path.open("w") as file:
        for _ in range(ROWS):
            indices = [start + int(draw() * width) for start in starts]
            file.write(line % (indices[0] % 2, *indices))


def measure(path: Path, features: int, optimizer: str) -> list[str]:
    options = [f"--data={path}", f"--features={features}", f"--optimizer={optimizer}", f"--batch-size={BATCH}"]
    start = time.perf_counter()
    result = train(*options, "--epochs=1", "--threads=1")
    seconds = time.perf_counter() - start
    epoch_s = sum(result["phase_ms"].values()) * result["steps"] / 1000  # The phases' times are means.
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return [f"{result['step_ms']:.2f}", f"{epoch_s:.2f}", f"{seconds:.1f}", f"{peak_bytes / 1e6:.0f}"]


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clicks.svm")
        for features in FEATURE_COUNTS:
            write_rows(path, features)
            for optimizer in OPTIMIZERS:
                with ProcessPoolExecutor(1) as fresh_process:  # A peak of memory covers all of a process's children.
                    figures = fresh_process.submit(measure, path, features, optimizer).result()
                rows.append([f"{features:,}", optimizer, *figures])
    print_table(["Features", "Optimizer", "Step, ms", "Epoch, s", "Launch to exit, s", "Largest rank, MB"], rows)
    print(f"\n{describe_machine()}; load average {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
