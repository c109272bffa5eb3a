"""What the benchmarks, the soak tests and the GPU check share: launching lockstep, the workloads, and tables."""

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
    """A network on synthetic data. Each side's steps last a second or two."""

    widths: tuple[int, ...]  # Of a dense network with ReLU between its layers, the input first.
    batch: int  # Over all ranks.
    optimizer: str
    steps: int
    peer_steps: int = 0
    rows: int = ROWS
    image: tuple[int, ...] = ()  # With `layers`, in place of all widths but the last.
    layers: str = ""
    context: int = 0  # Of a language model, whose last width is its vocabulary.

    @property
    def model(self) -> str:
        return self.layers or ",relu,".join(map(str, self.widths[1:]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image or self.widths[:1]

    @property
    def classes(self) -> int:
        return max(2, self.widths[-1])

    @property
    def gradient_bytes(self) -> int:
        return 4 * sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    def options(self) -> list[str]:
        sample = f"{'shape' if self.image else 'features'}={'x'.join(map(str, self.shape))}"
        rows = [f"--data=synthetic:rows={self.rows},{sample},classes={self.classes}"]
        text = [
            f"--data=synthetic:tokens={self.rows * self.context + 1},vocabulary={self.classes}",
            f"--context={self.context}",
        ]
        return [
            *(text if self.context else rows),
            f"--model={self.model}",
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
CONV_MODEL = "conv:32,relu,maxpool,conv:64,relu,maxpool,flatten,128,relu,dropout:0.3,10"
GPT_MODEL = "gpt2:layers=4,heads=4,width=128"
DEEP_WORKLOADS = {
    "conv": Workload((10,), 128, "adamw", steps=80, peer_steps=40, image=(1, 28, 28), layers=CONV_MODEL),
    "resnet": Workload((10,), 64, "adamw", steps=12, peer_steps=6, rows=512, image=(3, 64, 64), layers="resnet18"),
    "gpt": Workload((256,), 12, "adamw", steps=80, peer_steps=40, rows=1200, layers=GPT_MODEL, context=64),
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


def peak_gflops() -> float:
    """Of both cores, loaded at once."""
    return sum(map(float, output_of(*mpirun(), BIN / "peak-bench").split()))


def slowed(times: int, rank: int | str) -> list[str]:
    """What goes before every rank's command to make `rank`, or a "random" one, that many times slower."""
    slow = [f"LD_PRELOAD={BIN.resolve() / 'slow-rank.so'}", f"SLOW_TIMES={times}", f"SLOW_RANK={rank}"]
    # A rank that yielded its core at each poll of MPI would keep the pace of a slow rank that shares the core.
    return ["env", *slow, "OMPI_MCA_mpi_yield_when_idle=0"]


def train_command(*options: str) -> list[str | Path]:
    """On the CPU. It saves nothing unless it is given --out."""
    saves = any(option.startswith("--out") for option in options)
    return [BIN / "lockstep", "train", "--device=cpu", *([] if saves else ["--no-save"]), *options]


def train(*options: str, launcher: Sequence[str | Path] = ()) -> dict[str, Any]:
    """The result of `lockstep train` on the CPU."""
    result: dict[str, Any] = json.loads(output_of(*(launcher or mpirun()), *train_command(*options), "--json"))
    return result


def ranks_megabytes(*options: str) -> list[float]:
    """Each rank's peak of resident memory in `lockstep train`. What they share counts for each."""
    # A process inherits its parent's peak, so a small one stands in between.
    # The figure and its newline are one write, or two ranks' digits could run together.
    report = r"from resource import *; sys.stdout.write(f'{getrusage(RUSAGE_CHILDREN).ru_maxrss}\n')"
    meter = f"import subprocess, sys; subprocess.run(sys.argv[1:], check=True, close_fds=False); {report}"
    output = output_of(*mpirun(), sys.executable, "-c", meter, *train_command(*options))
    return [1024 * int(kibibytes) / 1e6 for kibibytes in output.split()]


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
