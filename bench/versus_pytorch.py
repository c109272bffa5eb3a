"""Times a training step of lockstep and of PyTorch in turn, on two cores.

Needs a Python with PyTorch. Options that are not listed here go to `lockstep train`.
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median

import torch

from common import (
    BIN,
    DEEP_WORKLOADS,
    RANKS,
    WORKLOADS,
    describe_machine,
    mpirun,
    peak_gflops,
    print_table,
    ranks_megabytes,
    train,
)
from peer import Peer, Way, start_processes, step_flops

ALL_WORKLOADS = WORKLOADS | DEEP_WORKLOADS
WAYS = {"One process": Way(), "DDP": Way(processes=RANKS), "Compiled": Way(compiles=True)}


def step_ms(options: list[str], launcher: list[str]) -> float:
    return float(train(*options, launcher=launcher)["step_ms"])


def measure(name: str, rounds: int, ways: list[str], more: list[str]) -> dict[str, str]:
    workload = ALL_WORKLOADS[name]
    options = [*workload.options(), *more]
    layouts = {"Two ranks": mpirun(), "lockstep run": [str(BIN / "lockstep"), "run", "--"]}
    with ExitStack() as stack:
        peers = {way: Peer(workload, WAYS[way], stack.enter_context(start_processes(WAYS[way]))) for way in ways}
        measures: dict[str, Callable[[], float]] = {
            layout: partial(step_ms, options, launcher) for layout, launcher in layouts.items()
        }
        measures |= {way: peer.step_ms for way, peer in peers.items()} | {"peak": peak_gflops}
        turns = []
        for _ in range(rounds):
            turns.append({what: take() for what, take in measures.items()})
            print(f"{name}:", *(f"{what} {value:.4g}" for what, value in turns[-1].items()), file=sys.stderr)
        their_megabytes = peers["One process"].peak_megabytes()
    times = {what: median(turn[what] for turn in turns) for what in measures}
    peak = times.pop("peak")
    ours = min(times[layout] for layout in layouts)
    return {
        "Workload": name,
        **{f"{what}, ms": f"{ms:.3g}" for what, ms in times.items()},
        "Times faster": f"{min(times['One process'], times['DDP']) / ours:.3g}",
        "Of peak GFLOP/s": f"{step_flops(workload) / ours / 1e6 / peak:.0%} of {peak:.0f}",
        "MB, both ranks": f"{sum(ranks_megabytes(*options)):.0f}",
        "MB, one process": f"{their_megabytes:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workloads", nargs="+", choices=ALL_WORKLOADS, default=list(ALL_WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side (default: %(default)s)")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    arguments, lockstep_options = parser.parse_known_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    ways = [name for name, way in WAYS.items() if not (way.compiles and arguments.no_compile)]
    rows = [measure(name, arguments.rounds, ways, lockstep_options) for name in arguments.workloads]
    print_table(list(rows[0]), (list(row.values()) for row in rows))
    print(f"\nMedians of {arguments.rounds} rounds. {describe_machine()}; PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
