"""Measures reading a CSV file beside pandas.read_csv, and how time and memory grow with the rows."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import BIN, describe_machine, print_table

ROWS = (1000, 100_000, 1_000_000)  # The first stands for the cost of starting, which is taken off the others.
REPEATS = 3
WRITE_BLOCK = """
import sys, numpy, pandas
random = numpy.random.default_rng(0)
table = pandas.DataFrame(random.normal(size=(1000, 20)).round(6)).add_prefix("x")
table["colour"] = random.choice(["red", "green", "blue"], 1000)
table["label"] = random.integers(2, size=1000)
table.to_csv(sys.stdout, index=False)
"""


def cost_of(command: list[str]) -> tuple[float, float]:
    """CPU seconds, and the peak of resident megabytes."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def median_costs(path: Path) -> list[float]:
    ours = [str(BIN / "lockstep"), "train", f"--data={path}", "--steps=1", "--no-save", "--threads=1", "--device=cpu"]
    theirs = [sys.executable, "-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", str(path)]
    runs = [(*cost_of(ours), *cost_of(theirs)) for _ in range(REPEATS)]
    return [statistics.median(figures) for figures in zip(*runs, strict=True)]


def main() -> None:
    header, block = subprocess.check_output([sys.executable, "-c", WRITE_BLOCK], text=True).split("\n", 1)
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for rows in ROWS:
            with path.open("w") as file:
                file.writelines([header + "\n", *[block] * (rows // 1000)])
            costs.append(median_costs(path))
    print_table(
        ["Rows", "lockstep, s", "lockstep, MB", "pandas, s", "pandas, MB"],
        [
            [f"{rows:,}", *(f"{figure - start:.3g}" for figure, start in zip(cost, costs[0], strict=True))]
            for rows, cost in zip(ROWS[1:], costs[1:], strict=True)
        ],
    )
    print(f"\n{describe_machine()}.")


if __name__ == "__main__":
    main()
