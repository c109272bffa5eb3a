"""Measures how an epoch's time and a rank's memory grow with the rows and with the parameters, on two ranks."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from common import Workload, describe_machine, print_table, train

BASE = Workload((256, 1024, 256, 10), batch=128, optimizer="adamw", steps=200, rows=25_600)
CASES = {
    "Base": BASE,
    "Ten times the rows": replace(BASE, rows=10 * BASE.rows, steps=10 * BASE.steps),
    "Ten times the parameters": replace(BASE, widths=(256, 10_240, 256, 10)),
}


def measure(workload: Workload) -> list[str]:
    start = time.perf_counter()
    step_ms = train(*workload.options(), "--threads=1")["step_ms"]
    seconds = time.perf_counter() - start
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    sizes = [f"{workload.rows:,}", f"{workload.gradient_bytes // 4:,}"]
    return [*sizes, f"{step_ms:.3g}", f"{seconds:.1f}", f"{peak_bytes / 1e6:.0f}"]


def main() -> None:
    rows = []
    for name, workload in CASES.items():
        with ProcessPoolExecutor(1) as fresh_process:  # A peak of memory covers all of a process's children.
            rows.append([name, *fresh_process.submit(measure, workload).result()])
    print_table(["", "Rows", "Parameters", "Step, ms", "Launch to exit, s", "Resident, MB"], rows)
    print(f"\n{describe_machine()}.")


if __name__ == "__main__":
    main()
