"""Measures LoRA on a model from the Hugging Face hub: its answers and speed beside PEFT, and what it takes.

Needs a Python with PyTorch, transformers and PEFT. The traffic needs root, for tests/test-cluster.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import peft
import torch

from common import BIN, CLUSTER, RANKS, describe_machine, mpirun, output_of, print_table, train, train_command
from language_models import fine_tune, load, loss_of, windows_of
from peer import Way, start_processes

LOCKSTEP = BIN / "lockstep"
RANK = 16
ADAPTER = "adapter_model.safetensors"
Row = list[str]


def recipe(hub: Path, work: Path, context: int, batch: int, steps: int) -> list[str]:
    sizes = f"--context={context}", f"--batch-size={batch}", f"--steps={steps}"
    return [f"--init={hub}", f"--lora={RANK}", f"--data={work}/ids.npy", *sizes]


def compare_answers(hub: Path, work: Path) -> Iterator[Row]:
    np.save(work / "start.npy", np.load(work / "ids.npy")[: 8 * 128 + 1])
    train(*recipe(hub, work, 128, 2, 10), "--lr=0.001", f"--out={work}/run")
    output_of(LOCKSTEP, "export", f"--weights={work}/run", f"--output={work}/merged")
    for name, folder, model in (
        ("Loss of the base", hub, load(hub)),
        ("With our adapter of 10 steps", work / "run", peft.PeftModel.from_pretrained(load(hub), work / "run")),
        ("Of the merged export", work / "merged", load(work / "merged")),
    ):
        ours = output_of(LOCKSTEP, "eval", "--json", f"--weights={folder}", f"--data={work}/start.npy", "--context=128")
        with torch.no_grad():
            theirs = loss_of(model.eval(), windows_of(work / "start.npy", 128))
        yield [name, f"{json.loads(ours)['eval']['loss']:.6f}", f"{theirs:.6f}"]
    sizes = [(work / "run" / name).stat().st_size for name in ("checkpoint-10.safetensors", ADAPTER)]
    yield ["A checkpoint, in adapters", f"{sizes[0] / sizes[1]:.3f}", ""]


def peer_step(hub: Path, ids: Path, processes: int) -> float:
    """The seconds of its second step. Ours are the median of the first two, which is less kind."""
    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    model: Any = peft.get_peft_model(load(hub, dropout=True), config)
    if processes > 1:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    steps = list(fine_tune(model, windows_of(ids, 512).split(2 // processes)[:2]))
    return steps[-1][1]


def compare_speed(hub: Path, work: Path) -> Iterator[Row]:
    turns = []
    with start_processes(Way()) as alone, start_processes(Way(RANKS)) as together:
        for _ in range(5):
            turn = [train(*recipe(hub, work, 512, 2, 2))["step_ms"] / 1000]
            for processes in (alone, together):
                runs = [process.submit(peer_step, hub, work / "ids.npy", len(processes)) for process in processes]
                turn.append(max(run.result() for run in runs))
            turns.append(turn)
    ours, one, ddp = (median(times) for times in zip(*turns, strict=True))
    yield ["A step at context 512 and batch 2, s", f"{ours:.2f}", f"{one:.2f} in one process, {ddp:.2f} under DDP"]
    yield ["Times as fast", f"{min(one, ddp) / ours:.2f}", ""]


def measure_traffic(hub: Path, work: Path) -> Iterator[Row]:
    """What two more steps add to the bytes that each host has sent, headers included."""

    def bytes_sent(steps: int) -> Any:
        script = '"$@" >&2; for host in host1 host2; do $ON_HOST $host cat /proc/net/dev; done'
        job = train_command(*recipe(hub, work, 16, 2, steps), "--threads=1", f"--out={work}/hosts{steps}")
        output = output_of(CLUSTER, "2", "sh", "-ec", script, "sh", "mpirun", "--host", "host1,host2", *job)
        return np.array([int(line.split()[8]) for line in re.findall(r"eth0:(.*)", output)])

    a_step = (bytes_sent(4) - bytes_sent(2)) / 2
    yield [
        "Sent by a host in a step, in adapters",
        f"{a_step.max() / (work / 'hosts2' / ADAPTER).stat().st_size:.3f}",
        "",
    ]


def proportional_bytes(pid: int) -> int:
    """Of a process and its descendants. A page that several have counts once in all."""
    try:
        own = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    except OSError:
        return 0
    return 1024 * sum(map(int, own)) + sum(proportional_bytes(int(child)) for child in children.split())


def train_with_peak(*options: str) -> tuple[Any, int]:
    """The result of a run on two ranks, and the most bytes that it held."""
    command = [*mpirun(), "--allow-run-as-root", *train_command(*options, "--json", "--quiet")]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        while job.poll() is None:
            peak = max(peak, proportional_bytes(job.pid))
            time.sleep(0.5)
        if job.returncode != 0:
            raise subprocess.CalledProcessError(job.returncode, command)
        return json.loads(job.communicate()[0]), peak


def measure_memory(hub: Path, work: Path) -> Iterator[Row]:
    options = *recipe(hub, work, 1024, 2, 1), "--activation-checkpointing=on", f"--out={work}/large"
    result, peak = train_with_peak(*options)
    yield ["Peak of the host at context 1,024 with checkpointing, GB", f"{peak / 1e9:.2f}", ""]
    yield ["A step of two such samples, s", f"{result['step_ms'] / 1000:.1f}", ""]


def main() -> None:
    parts = {"answers": compare_answers, "speed": compare_speed, "traffic": measure_traffic, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub", type=Path, help="the model's folder")
    parser.add_argument("text", type=Path, help="a text of at least 100 KB")
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        hub, work = arguments.hub.resolve(), Path(folder)
        output_of(LOCKSTEP, "tokenize", f"--data={arguments.text}", f"--tokenizer={hub}", f"--output={work}/ids.npy")
        print_table(["", "lockstep", "PEFT"], [row for part in arguments.parts for row in parts[part](hub, work)])
    print(f"\n{describe_machine()}; PyTorch {torch.__version__}; PEFT {peft.__version__}.")


if __name__ == "__main__":
    main()
