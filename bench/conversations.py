"""Measures LoRA on questions and answers beside PEFT: the speed and memory, and the loss after an epoch.

Needs a Python with PyTorch, transformers and PEFT. Each row of the two files has a `question` and an `answer`.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import peft
import torch

from common import BIN, RANKS, describe_machine, output_of, print_table
from language_models import load
from lora import RANK, Row, proportional_bytes, train_with_peak
from peer import Way, start_processes

FIELDS = "--prompt-field=question", "--completion-field=answer"
BATCH = 8
Sequence = dict[str, Any]


def recipe(hub: Path, data: Path) -> list[str]:
    return [f"--init={hub}", f"--lora={RANK}", f"--data={data}", *FIELDS, "--no-shuffle"]


def tokenized(hub: Path, data: Path, work: Path) -> list[Sequence]:
    output = work / "tokens.jsonl"
    output_of(BIN / "lockstep", "tokenize", f"--tokenizer={hub}", f"--data={data}", *FIELDS, f"--output={output}")
    return [json.loads(line) for line in output.read_text().splitlines()]


def answer_tokens(sequences: list[Sequence]) -> int:
    return sum(label >= 0 for sequence in sequences for label in sequence["labels"])


def summed_loss(model: Any, sequence: Sequence) -> Any:
    """Only the answer gets logits, which is the peer's fastest way."""
    ids, labels = torch.tensor([sequence["input_ids"][:-1]]), torch.tensor(sequence["labels"][1:])
    scored = (labels >= 0).nonzero().flatten()
    logits = model(ids, logits_to_keep=scored, use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits, labels[scored], reduction="sum")


def tune_with_peft(hub: Path, sequences: list[Sequence], processes: int, test: list[Sequence]) -> dict[str, float]:
    """A conversation at a time, which beats padding. With several processes, the gradients are summed once a step."""
    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    model: Any = peft.get_peft_model(load(hub), config).train()
    learnt = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rank = torch.distributed.get_rank() if processes > 1 else 0
    for parameter in learnt if processes > 1 else []:
        torch.distributed.broadcast(parameter.data, 0)
    optimizer = torch.optim.AdamW(learnt, lr=2e-4, fused=True)
    start, peak = time.perf_counter(), 0
    for first in range(0, len(sequences), BATCH):
        batch = sequences[first : first + BATCH]
        for sequence in batch[rank::processes]:
            loss = summed_loss(model, sequence) / answer_tokens(batch)
            peak = max(peak, proportional_bytes(os.getpid()))
            loss.backward()
        if processes > 1:
            torch.distributed.all_reduce_coalesced([parameter.grad for parameter in learnt])
        torch.nn.utils.clip_grad_norm_(learnt, 1)
        optimizer.step()
        optimizer.zero_grad()
    seconds = time.perf_counter() - start
    with torch.no_grad():
        test_loss = sum(float(summed_loss(model.eval(), one)) for one in test[rank::processes])
    return {"seconds": seconds, "peak": peak, "test loss": test_loss / max(answer_tokens(test), 1)}


def compare_speed(arguments: argparse.Namespace, work: Path) -> Iterator[Row]:
    steps = 2  # So that our median is their mean.
    sequences = tokenized(arguments.hub, arguments.train, work)[: steps * BATCH]
    turns = []
    for _ in range(arguments.turns):
        result, peak = train_with_peak(*recipe(arguments.hub, arguments.train), f"--steps={steps}", "--no-save")
        turn = [steps * result["step_ms"] / 1000, peak]
        for way in (Way(), Way(RANKS)):
            with start_processes(way) as group:
                runs = [process.submit(tune_with_peft, arguments.hub, sequences, len(group), []) for process in group]
                turn += [max(run.result()["seconds"] for run in runs), sum(run.result()["peak"] for run in runs)]
        turns.append(turn)
    ours, our_peak, one, peak_of_one, two, peak_of_two = (median(values) for values in zip(*turns, strict=True))
    tokens = sum(len(sequence["input_ids"]) for sequence in sequences)
    yield ["Tokens a second", f"{tokens / ours:.0f}", f"{tokens / one:.0f} in one process, {tokens / two:.0f} in two"]
    yield ["Times as fast", f"{min(one, two) / ours:.2f}", ""]
    yield ["Peak of the host, GB", f"{our_peak / 1e9:.2f}", f"{peak_of_one / 1e9:.2f}, {peak_of_two / 1e9:.2f}"]


def compare_epoch(arguments: argparse.Namespace, work: Path) -> Iterator[Row]:
    hub, test = arguments.hub, arguments.test
    result, _ = train_with_peak(*recipe(hub, arguments.train), "--epochs=1", f"--eval-data={test}", f"--out={work}/run")
    sequences, held_out = tokenized(hub, arguments.train, work), tokenized(hub, test, work)
    with start_processes(Way(RANKS)) as group:
        runs = [process.submit(tune_with_peft, hub, sequences, len(group), held_out) for process in group]
        theirs = sum(run.result()["test loss"] for run in runs)
    yield ["Test loss after an epoch", f"{result['eval']['loss']:.4f}", f"{theirs:.4f}"]

    (work / "few.jsonl").write_text("".join(test.read_text().splitlines(keepends=True)[:16]))
    answers = work / "answers.jsonl"
    files = f"--weights={work}/run", f"--data={work}/few.jsonl", f"--output={answers}"
    output_of(BIN / "lockstep", "predict", *files, *FIELDS, "--tokens=256")
    in_style = sum("\n#### " in json.loads(line)["prediction"] for line in answers.read_text().splitlines())
    yield ["Of 16 answers, those that end in GSM8K's line ####", str(in_style), ""]


def main() -> None:
    parts = {"speed": compare_speed, "epoch": compare_epoch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub", type=Path, help="the model's folder")
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        rows = [row for part in arguments.parts for row in parts[part](arguments, Path(work))]
    print_table(["", "lockstep", "PEFT"], rows)
    print(f"\n{describe_machine()}; PyTorch {torch.__version__}; PEFT {peft.__version__}.")


if __name__ == "__main__":
    main()
