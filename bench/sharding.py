"""Measures full sharding on test hosts: beside PyTorch's FSDP2, a checkpoint's pause, and a run under a memory limit.

Needs root, and a Python with PyTorch and transformers.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard

from common import BIN, CLUSTER, describe_machine, output_of, print_table, train
from language_models import RECIPE, Row, fine_tune, load, loss_of, windows_of
from peer import own_peak_megabytes

CONTEXT = 512
STEPS = 4


def on_hosts(count: int, private: Path | None = None) -> list[str | Path]:
    hosts = ",".join(f"host{number + 1}" for number in range(count))
    return ["env", f"PRIVATE_DIRS={private or ''}", CLUSTER, str(count), "mpirun", "--bind-to", "none", "--host", hosts]


def recipe(hub: Path, work: Path, context: int, batch: int) -> list[str]:
    sizes = f"--context={context}", f"--batch-size={batch}", "--threads=1"
    return [f"--init={hub}", f"--data={work}/ids.npy", "--no-shuffle", *RECIPE.split(), *sizes]


def run_peer(hub: Path, ids: Path) -> None:
    """One rank of FSDP2, with a unit for each block."""
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    distributed.init_process_group("gloo", f"file://{ids.parent}/store-{os.environ['TURN']}", world_size=2, rank=rank)
    model = load(hub)
    for module in (*model.model.layers, model):
        fully_shard(module)
    steps = list(fine_tune(model, windows_of(ids, CONTEXT)[rank : 2 * STEPS : 2].split(1)))
    print(json.dumps([median(seconds for _, seconds in steps[1:]), own_peak_megabytes()]), flush=True)
    distributed.destroy_process_group()


def compare_speed(arguments: argparse.Namespace, work: Path) -> Iterator[Row]:
    turns = []
    for turn in range(arguments.turns):
        job = recipe(arguments.hub, work, CONTEXT, 2)
        ours = train(*job, "--sharding=full", f"--steps={STEPS}", launcher=on_hosts(2))
        peer = "env", f"TURN={turn}", sys.executable, __file__, str(arguments.hub), str(work / "ids.npy"), "peer"
        ranks = [
            json.loads(line)
            for line in output_of(*on_hosts(2), *peer).splitlines()
            if line.startswith("[") and "Gloo" not in line
        ]
        turns.append([ours["step_ms"] / 1000, ours["memory"]["peak_bytes"] / 1e6, *map(max, zip(*ranks, strict=True))])
    seconds, megabytes, their_seconds, their_megabytes = (median(values) for values in zip(*turns, strict=True))
    yield ["A step on two hosts, s", f"{seconds:.2f}", f"{their_seconds:.2f}"]
    yield ["Times as fast", f"{their_seconds / seconds:.2f}", ""]
    yield ["Peak of a rank, MB", f"{megabytes:.0f}", f"{their_megabytes:.0f}"]


def measure_pause(arguments: argparse.Namespace, work: Path) -> Iterator[Row]:
    """From the trace. The steps are shorter than smol's, but leave each write the time to finish."""
    (disk := work / "disk").mkdir()
    for name, private in (("one shared disk", None), ("a disk for each host", disk)):
        job = *recipe(arguments.hub, work, 8, 2), "--sharding=full", "--steps=18", "--checkpoint-every=6", "--keep=1"
        train(*job, f"--out={disk}/run", f"--trace={work}/trace.json", launcher=on_hosts(2, private))
        shutil.rmtree(disk / "run", ignore_errors=True)
        events = json.loads((work / "trace.json").read_text())["traceEvents"]
        pause = median(event["dur"] / 1e6 for event in events if event["name"] == "checkpoint")
        yield [f"A checkpoint's pause with {name}, s", f"{pause:.2f}", ""]


def train_under_a_limit(arguments: argparse.Namespace, work: Path) -> Iterator[Row]:
    job = *recipe(arguments.hub, work, CONTEXT, 4), "--memory-limit=2600M", "--steps=2", f"--out={work}/limited"
    memory: Any = train(*job, launcher=on_hosts(4))["memory"]
    for name in ("planned", "peak"):
        yield [f"On four hosts with --memory-limit 2600M: {name}, MiB", f"{memory[f'{name}_bytes'] / 2**20:.0f}", ""]
    with torch.no_grad():
        windows = windows_of(work / "ids.npy", CONTEXT)[:1]
        before, after = (float(loss_of(load(folder), windows)) for folder in (arguments.hub, work / "limited"))
    yield ["The loss of the first window in transformers, before and after", f"{before:.3f}, {after:.3f}", ""]


def main() -> None:
    parts = {"speed": compare_speed, "pause": measure_pause, "limit": train_under_a_limit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub", type=Path, help="the model's folder")
    parser.add_argument("text", type=Path, help="a text of at least 100 KB")
    parser.add_argument("parts", nargs="+", choices=[*parts, "peer"], help="peer is one rank of what speed starts")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.parts == ["peer"]:
        return run_peer(arguments.hub, arguments.text)
    with tempfile.TemporaryDirectory() as work:
        files = f"--data={arguments.text}", f"--tokenizer={arguments.hub}", f"--output={work}/ids.npy"
        output_of(BIN / "lockstep", "tokenize", *files)
        rows = [row for part in arguments.parts for row in parts[part](arguments, Path(work))]
    print_table(["", "lockstep", "FSDP2"], rows)
    print(f"\n{describe_machine()}; PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
