"""Times SmolLM2-135M beside its peers: a step of all weights, steps over 1 Gbit/s links, and generation.

Needs a Python with PyTorch, transformers and PEFT. The links need root, and generation llama.cpp's llama-bench.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import distributed
from torch.utils.flop_counter import FlopCounterMode

from across_hosts import GIGABIT, on_hosts
from common import BIN, RANKS, describe_machine, mpirun, output_of, peak_gflops, print_table, train
from conversations import BATCH, recipe, tokenized, tune_with_peft
from language_models import RECIPE, Row, fine_tune, load, loss_of, windows_of
from peer import Way, own_peak_megabytes, start_processes

CONTEXT = 512
STEPS = 3  # The first is left out of the peer's time, and our median passes over it.


def smol_options(hub: Path, ids: Path) -> list[str]:
    sizes = f"--context={CONTEXT}", "--batch-size=2", f"--steps={STEPS}"
    return [f"--init={hub}", f"--data={ids}", *RECIPE.split(), *sizes]


def peer_step(hub: Path, ids: Path, processes: int) -> tuple[float, float]:
    """Its seconds, and this process's peak of memory."""
    model = load(hub)
    if processes > 1:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    steps = list(fine_tune(model, windows_of(ids, CONTEXT).split(2 // processes)[:STEPS]))
    return median(seconds for _, seconds in steps[1:]), own_peak_megabytes()


def step_flops(hub: Path, ids: Path) -> int:
    """Of the matmuls, as PyTorch counts them: without attention's."""
    with FlopCounterMode(display=False) as counter:
        torch.autograd.backward(loss_of(load(hub), windows_of(ids, CONTEXT)[:1]))
    return 2 * int(counter.get_total_flops())


def compare_step(arguments: argparse.Namespace, ids: Path) -> Iterator[Row]:
    hub = arguments.hub
    turns = []
    with start_processes(Way()) as alone, start_processes(Way(RANKS)) as together:
        for _ in range(arguments.turns):
            turn = [peak_gflops()]
            for launcher in (mpirun(), [str(BIN / "lockstep"), "run", "--"]):
                result = train(*smol_options(hub, ids), launcher=launcher)
                turn += [result["step_ms"] / 1000, result["memory"]["peak_bytes"] / 1e6]
            for group in (alone, together):
                runs = [process.submit(peer_step, hub, ids, len(group)) for process in group]
                turn += map(max, zip(*(run.result() for run in runs), strict=True))
            turns.append(turn)
    peak, *figures = map(median, zip(*turns, strict=True))
    (ranks, threads, one, ddp), megabytes = figures[::2], figures[1::2]
    ours, theirs = min(ranks, threads), min(one, ddp)
    yield ["smol on two ranks: a step, s", f"{ranks:.2f}", f"{ddp:.2f} under DDP"]
    yield ["In one process, as lockstep run picks", f"{threads:.2f}", f"{one:.2f}"]
    yield ["Times as fast", f"{theirs / ours:.2f}", ""]
    flops = step_flops(hub, ids)
    yield [f"Share of {peak:.0f} GFLOP/s", *(f"{flops / 1e9 / peak / seconds:.0%}" for seconds in (ours, theirs))]
    yield ["Peak of the one process, MB", f"{megabytes[1]:.0f}", f"{megabytes[2]:.0f}"]


def run_peer_on_host(workload: str, hub: Path, data: Path) -> None:
    """One rank of DDP under mpirun. Rank 0 prints a step's seconds."""
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    distributed.init_process_group("gloo", "tcp://host1:29500", world_size=RANKS, rank=rank)
    if workload == "smol":
        seconds = peer_step(hub, data, RANKS)[0]
    else:
        seconds = tune_with_peft(hub, json.loads(data.read_text()), RANKS, [])["seconds"] / 2
    if rank == 0:
        print(f"\n{seconds}")
    distributed.destroy_process_group()


def compare_links(arguments: argparse.Namespace, ids: Path) -> Iterator[Row]:
    hub, launcher, sequences = arguments.hub, on_hosts((1, 1), GIGABIT), ids.with_name("sequences.json")
    sequences.write_text(json.dumps(tokenized(hub, arguments.questions, ids.parent)[: 2 * BATCH]))
    chat = [*recipe(hub, arguments.questions), "--steps=2"]
    for name, options, data in (("smol", smol_options(hub, ids), ids), ("chat", chat, sequences)):
        turns = []
        for _ in range(arguments.turns):
            ours = train(*options, "--threads=1", launcher=launcher)["step_ms"] / 1000
            theirs = output_of(*launcher, sys.executable, __file__, "--peer", name, hub, data).split()[-1]
            turns.append([ours, float(theirs)])
        ours, ddp = map(median, zip(*turns, strict=True))
        yield [f"{name} on two hosts at 1 Gbit/s: a step, s", f"{ours:.2f}", f"{ddp:.2f} under DDP"]


def compare_generation(arguments: argparse.Namespace, _: Path) -> Iterator[Row]:
    """Both sides use all cores. Ours are differences of whole runs, so that the start-up cancels."""
    tokens, long_prompt = 256, " the" * CONTEXT

    def seconds(prompt: str, count: int) -> float:
        options = f"--weights={arguments.hub}", f"--prompt={prompt}", f"--tokens={count}", "--temperature=0"
        start = time.perf_counter()
        result = json.loads(output_of(BIN / "lockstep", "generate", "--device=cpu", "--json", *options))
        if result["tokens"] != count:
            sys.exit(f"The model ended its text after {result['tokens']} tokens.")
        return time.perf_counter() - start

    turns = []
    for _turn in range(arguments.turns):
        bare = min(seconds("1, 2, 3,", 1) for _repeat in range(2))
        ours = [CONTEXT / (seconds(long_prompt, 1) - bare), tokens / (seconds("1, 2, 3,", tokens + 1) - bare)]
        sizes = "-p", str(CONTEXT), "-n", str(tokens), "-t", str(RANKS), "-r", "1", "-fa", "1"
        rows: list[Any] = json.loads(output_of("llama-bench", "-m", arguments.gguf, *sizes, "-o", "json"))
        turns.append([*ours, *(row["avg_ts"] for row in rows)])
    prompt, answer, their_prompt, their_answer = map(median, zip(*turns, strict=True))
    yield [f"A prompt of {CONTEXT}, tokens a second", f"{prompt:.0f}", f"{their_prompt:.0f} in llama.cpp"]
    yield [f"Generating {tokens}, tokens a second", f"{answer:.0f}", f"{their_answer:.0f} in llama.cpp"]


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        run_peer_on_host(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
        return
    parts = {"step": compare_step, "links": compare_links, "generate": compare_generation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub", type=Path, help="the model's folder")
    parser.add_argument("text", type=Path, help="a text of at least 100 KB")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--questions", type=Path, help="for the links: rows with a question and an answer")
    parser.add_argument("--gguf", type=Path, help="for generation: the same model for llama.cpp, in f16")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        ids, source = Path(work, "ids.npy"), (f"--data={arguments.text}", f"--tokenizer={arguments.hub}")
        output_of(BIN / "lockstep", "tokenize", *source, f"--output={ids}")
        print_table(
            ["", "lockstep", "The peer"], [row for part in arguments.parts for row in parts[part](arguments, ids)]
        )
    print(f"\n{describe_machine()}; PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
