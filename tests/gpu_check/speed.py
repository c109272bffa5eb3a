"""gpu-check's timings: one rank on one GPU, in turn with PyTorch."""

import json
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from common import WORKLOADS, Workload, format_table
from correctness import require_precision
from rig import Rig, Skipped, require

MIXED = ("large", "resnet50", "gpt2")  # In bf16-mixed, and the others in fp32.
# How many times as fast as each way to run PyTorch.
TARGETS = {
    "tiny": {"eager": 5, "graph": 1.1},
    "mnist": {"eager": 5, "graph": 1.1},
    "large": {"eager": 1.05},
    "resnet50": {"eager": 1.1, "compiled": 0.95},
    "gpt2": {"eager": 1.2, "compiled": 0.95},
}
LORA_TARGET = 1.3


def workloads(on_stand_ins: bool) -> dict[str, Workload]:
    """A dry run's are shrunk to almost nothing."""
    if on_stand_ins:
        dense = Workload((16, 16, 10), 8, "adamw", steps=5, peer_steps=5, rows=32)
        return dict.fromkeys(TARGETS, dense) | {
            "resnet50": replace(dense, widths=(10,), image=(3, 6, 6), layers="conv:4,batchnorm,relu,flatten,10"),
            "gpt2": replace(dense, widths=(11,), layers="gpt2:layers=1,heads=1,width=8", context=4),
        }
    deep = Workload((), 0, "adamw", steps=30, peer_steps=15)
    return {
        "tiny": replace(WORKLOADS["tiny"], steps=2000, peer_steps=500),
        "mnist": replace(WORKLOADS["mnist"], steps=2000, peer_steps=500),
        "large": Workload((4096,) * 4 + (10,), 8192, "adamw", steps=50, peer_steps=25, rows=16384),
        "resnet50": replace(deep, widths=(1000,), batch=128, rows=256, image=(3, 224, 224), layers="resnet50"),
        "gpt2": replace(
            deep, widths=(50257,), batch=8, rows=64, layers="gpt2:layers=12,heads=12,width=768", context=1024
        ),
    }


def train(rig: Rig, name: str, *settings: str) -> float:
    """A step's time. One group for batch norm is what PyTorch has."""
    workload = workloads(rig.on_stand_ins)[name]
    options = [*workload.options(), f"--precision={'bf16-mixed' if name in MIXED else 'fp32'}"]
    options += [f"--norm-group={workload.batch}"] if workload.image else []
    ended = require_precision(rig.run("env", *settings, *rig.trainer(), *options)).expect()
    return float(rig.require_tuning(ended).result()["step_ms"])


def kernel_shares(rig: Rig) -> str:
    largest = []
    for name in TARGETS:
        train(rig, name, f"LOCKSTEP_GPU_PROFILE={name}.json")
        kernels = json.loads((rig.folder / f"{name}.json").read_text())["kernels"]
        total = sum(kernel["seconds"] for kernel in kernels.values())
        rows = [
            [title, f"{kernel['seconds'] / total:.1%}", f"{1e6 * kernel['seconds'] / kernel['calls']:.1f}"]
            for title, kernel in sorted(kernels.items(), key=lambda item: -item[1]["seconds"])
        ]
        rig.tables.append(format_table([f"Kernel of {name}", "Share of a step", "Microseconds a call"], rows))
        largest.append(f"{name} {rows[0][1]} in {rows[0][0]}")
    return "; ".join(largest)


def compare_speeds(rig: Rig, ways: tuple[str, ...]) -> str:
    if not find_spec("torch"):
        raise Skipped(f"{sys.executable} has no PyTorch")
    peer = [
        sys.executable,
        str(Path(__file__).resolve().with_name("pytorch_peer.py")),
        "cpu" if rig.on_stand_ins else "cuda",
    ]
    theirs = rig.run(*peer, *ways).expect().result()
    if "problem" in theirs:
        raise Skipped(theirs["problem"])
    rows, misses = [], []
    for name, times in theirs["times"].items():
        own = train(rig, name)
        for way, ms in times.items():
            rows.append([name, way, f"{ms:.3g}", f"{own:.3g}", f"{ms / own:.2f}", str(TARGETS[name][way])])
            if ms / own < TARGETS[name][way]:
                misses.append(f"{name} is {ms / own:.2f} times as fast as {way}, not {TARGETS[name][way]}")
    table = format_table(["Workload", "PyTorch", "Its ms", "lockstep's ms", "Times as fast", "Target"], rows)
    rig.tables.append(f"{table}\n\nA step's median time. PyTorch {theirs['version']}.")
    if rig.on_stand_ins:
        return "both sides ran; a dry run has no targets"
    require(not misses, "; ".join(misses))
    return "all targets met"


def speed(rig: Rig) -> str:
    return compare_speeds(rig, ("eager", "graph"))


def speed_lora(rig: Rig) -> str:
    """The peer saves its random base, and lockstep starts from that."""
    if not (find_spec("torch") and find_spec("peft")):
        raise Skipped(f"{sys.executable} has no PEFT")
    context, batch = (8, 2) if rig.on_stand_ins else (1024, 8)
    peer = sys.executable, str(Path(__file__).resolve().with_name("peft_peer.py"))
    theirs = rig.run(*peer, "cpu" if rig.on_stand_ins else "cuda", "base", str(context), str(batch)).expect().result()
    if "problem" in theirs:
        raise Skipped(theirs["problem"])
    job = ["--init=base", "--lora=16", f"--context={context}", f"--batch-size={batch}", "--steps=15"]
    job += [f"--data=synthetic:tokens={64 * context + 1},vocabulary={theirs['vocabulary']}", "--precision=bf16-mixed"]
    own = rig.require_tuning(require_precision(rig.run(*rig.trainer(), *job)).expect()).result()["step_ms"]
    found = f"{own:.3g} ms a step, against PEFT's {theirs['ms']:.3g}: {theirs['ms'] / own:.2f} times as fast"
    require(rig.on_stand_ins or theirs["ms"] / own >= LORA_TARGET, f"{found}, not {LORA_TARGET}")
    return found


def speed_compiled(rig: Rig) -> str:
    """Apart and last, since compiling takes minutes."""
    return compare_speeds(rig, ("compiled",))
