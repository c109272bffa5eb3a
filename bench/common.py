"""What the benchmarks share: launching lockstep, the workloads, and printing tables."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

BIN = Path(os.environ.get("LOCKSTEP_BIN", Path(__file__).resolve().parents[1] / "build/bin"))
CLUSTER = Path(__file__).resolve().parents[1] / "tests/test-cluster"
FASHION_MNIST = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
RANKS = 2
ROWS = 4096
TIME_LIMIT_S = 600


@dataclass(frozen=True)
class Workload:
    """A network with ReLU between its layers, on synthetic data. Each side's steps last a second or two."""

    widths: tuple[int, ...]  # The input first.
    batch: int  # Over all ranks.
    optimizer: str
    steps: int
    peer_steps: int = 0
    rows: int = ROWS

    @property
    def classes(self) -> int:
        return max(2, self.widths[-1])

    @property
    def flops(self) -> int:
        """Of a step's products. The first layer needs no gradient of its input."""
        weights = [inputs * outputs for inputs, outputs in pairwise(self.widths)]
        return 2 * self.batch * (3 * sum(weights) - weights[0])

    @property
    def gradient_bytes(self) -> int:
        return 4 * sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    def options(self) -> list[str]:
        return [
            f"--data=synthetic:rows={self.rows},features={self.widths[0]},classes={self.classes}",
            f"--model={',relu,'.join(map(str, self.widths[1:]))}",
            f"--batch-size={self.batch}",
            f"--optimizer={self.optimizer}",
            f"--steps={self.steps}",
        ]


WORKLOADS = {
    "tiny": Workload((10, 16, 1), batch=64, optimizer="sgd", steps=100_000, peer_steps=500),
    "mnist": Workload((784, 512, 256, 10), batch=128, optimizer="adamw", steps=500, peer_steps=200),
    "wide": Workload((1024, 1024, 1024, 1024, 10), batch=512, optimizer="adamw", steps=40, peer_steps=25),
    "fat": Workload((2048, 2048, 2048, 2048, 10), batch=64, optimizer="adamw", steps=40, peer_steps=15),
}


def output_of(*command: str | Path) -> str:
    """The command's standard output. A failure ends the benchmark with the command's own message."""
    environment = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIME_LIMIT_S
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def mpirun(ranks: int = RANKS) -> list[str]:
    """Each rank is bound to a core of its own, where there are enough. A rank that is alone gets them all."""
    return [
        "mpirun",
        "-n",
        str(ranks),
        "--oversubscribe",
        "--bind-to",
        "core:overload-allowed" if ranks > 1 else "none",
    ]


def train(*options: str, launcher: Sequence[str | Path] = ()) -> dict[str, Any]:
    """The result of `lockstep train` on the CPU."""
    result: dict[str, Any] = json.loads(
        output_of(*(launcher or mpirun()), BIN / "lockstep", "train", "--json", "--device=cpu", *options)
    )
    return result


def all_reduce_us(*options: str, launcher: Sequence[str | Path] = ()) -> dict[int, float]:
    """The time of an all-reduce in place, by size."""
    output = output_of(
        *(launcher or mpirun()), BIN / "lockstep-allreduce-bench", "--json", "--device=cpu", "--threads=1", *options
    )
    return {row["size"]: row["in_place"]["time_us"] for row in json.loads(output)["rows"]}


def describe_size(size: int) -> str:
    unit = min((size.bit_length() - 1) // 10, 2)
    return f"{size >> 10 * unit} {('B', 'KiB', 'MiB')[unit]}"


def describe_machine() -> str:
    cpu = re.search(r"^Model name:\s*(.*)$", output_of("env", "LC_ALL=C", "lscpu"), re.MULTILINE)
    versions = [output_of(program, "--version").splitlines()[0] for program in (BIN / "lockstep", Path("mpirun"))]
    return "; ".join([f"{cpu[1] if cpu else 'Unnamed CPU'}, {len(os.sched_getaffinity(0))} cores", *versions])


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """As Markdown, with names on the left and figures on the right."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(format_table(header, rows))
