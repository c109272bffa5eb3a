"""gpu-check's timings: one rank on one GPU, in turn with PyTorch."""

import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from common import WORKLOADS, Workload, format_table
from gpu_correctness import require_precision
from gpu_rig import Rig, Skipped, require

BF16_WORKLOAD = "large"
LEAST_RATIOS = {"tiny": 3, "mnist": 3, BF16_WORKLOAD: 0.95}  # To PyTorch eager.
ROUNDS = 3


def workloads(rehearsal: bool) -> dict[str, Workload]:
    """A rehearsal's are shrunk to almost nothing."""
    chosen = {name: replace(workload, steps=1000, peer_steps=250) for name, workload in WORKLOADS.items()}
    chosen[BF16_WORKLOAD] = Workload((4096,) * 4 + (10,), 8192, "adamw", steps=50, peer_steps=25, rows=16384)
    if not rehearsal:
        return chosen
    return {
        name: Workload(tuple(min(width, 16) for width in full.widths), 8, full.optimizer, 5, peer_steps=5, rows=32)
        for name, full in chosen.items()
    }


def lockstep_step_ms(rig: Rig, name: str, workload: Workload) -> float:
    ended = rig.run(*rig.trainer(), *workload.options(), f"--precision={'bf16' if name == BF16_WORKLOAD else 'fp32'}")
    return float(require_precision(ended).expect().result()["step_ms"])


def speed(rig: Rig) -> str:
    if not find_spec("torch"):
        raise Skipped(f"{sys.executable} has no PyTorch")
    peer = [sys.executable, str(Path(__file__).resolve().with_name("gpu_peer.py")), "cpu" if rig.rehearsal else "cuda"]
    chosen = workloads(rig.rehearsal)
    ours, theirs = [], []
    for _ in range(1 if rig.rehearsal else ROUNDS):
        theirs.append(rig.run(*peer).expect().result())
        if "problem" in theirs[-1]:
            raise Skipped(theirs[-1]["problem"])
        ours.append({name: lockstep_step_ms(rig, name, workload) for name, workload in chosen.items()})

    rows, misses = [], []
    for name in chosen:
        own = median(turn[name] for turn in ours)
        peers = {way: median(turn[name][way] for turn in theirs) for way in theirs[0][name]}
        rows.append([name, f"{own:.3g}", *(f"{ms:.3g} ({ms / own:.2f} times)" for ms in peers.values())])
        if peers["eager"] / own < LEAST_RATIOS.get(name, 0):
            misses.append(f"{name} is {peers['eager'] / own:.2f} times as fast as eager, not {LEAST_RATIOS[name]}")
    table = format_table(["Workload", "lockstep, ms", *(f"PyTorch {way}, ms" for way in peers)], rows)
    rig.tables.append(f"{table}\n\nA step's median time over {len(ours)} round(s). PyTorch {theirs[0]['version']}.")
    if rig.rehearsal:
        return "both sides ran; a rehearsal has no targets"
    require(not misses, "; ".join(misses))
    return "all targets met"
