"""Compares a language model from the Hugging Face hub in lockstep and in transformers: its tokens and its answers.

Needs a Python with PyTorch and transformers.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

from common import BIN, describe_machine, output_of, print_table, train
from random_text import random_text

LOCKSTEP = BIN / "lockstep"
RATE = 1e-4
RECIPE = f"--lr={RATE} --clip-norm=0"
Row = list[str]


def load(hub: Path, dropout: bool = False) -> Any:
    config = AutoConfig.from_pretrained(hub)
    if not dropout:
        config.update({key: 0 for key in ("embd_pdrop", "attn_pdrop", "resid_pdrop") if hasattr(config, key)})
    return AutoModelForCausalLM.from_pretrained(hub, config=config, dtype=torch.float32).train()


def windows_of(ids: Path, context: int) -> torch.Tensor:
    return torch.tensor(np.load(ids).astype(np.int64)).unfold(0, context + 1, context)


def loss_of(model: Any, windows: torch.Tensor) -> torch.Tensor:
    logits = model(windows[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def fine_tune(model: Any, batches: tuple[torch.Tensor, ...]) -> Iterator[tuple[float, float]]:
    """Each step's loss and seconds."""
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    for batch in batches:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        yield loss.item(), time.perf_counter() - start


def compare_tokens(hub: Path, text: Path, work: Path) -> Iterator[Row]:
    """Leaves the text's ids in `work`."""
    tokenizer = Tokenizer.from_file(str(hub / "tokenizer.json"))
    (work / "random.txt").write_bytes(random_text(0, 500_000).encode())
    one_core = "taskset", "-c", str(min(os.sched_getaffinity(0)))
    for path in (work / "random.txt", text):
        start = time.perf_counter()
        output_of(*one_core, LOCKSTEP, "tokenize", f"--data={path}", f"--tokenizer={hub}", f"--output={work}/ids.npy")
        middle = time.perf_counter()
        ids = tokenizer.encode(path.read_bytes().decode(), add_special_tokens=False).ids
        yield [
            f"Tokenizing {path.name} on one core, s",
            f"{middle - start:.2f} with start-up",
            f"{time.perf_counter() - middle:.2f}",
        ]
        yield ["Its ids", "the same" if np.load(work / "ids.npy").tolist() == ids else "OTHERS", f"{len(ids):,}"]


def compare_answers(hub: Path, work: Path) -> Iterator[Row]:
    model, tokenizer, prompt = (
        load(hub).eval(),
        Tokenizer.from_file(str(hub / "tokenizer.json")),
        "The capital of France",
    )
    ids = model.generate(torch.tensor([tokenizer.encode(prompt).ids]), max_new_tokens=60, do_sample=False)[0].tolist()
    ours = output_of(LOCKSTEP, "generate", f"--weights={hub}", f"--prompt={prompt}", "--tokens=60", "--temperature=0")
    yield ["Greedy text", "the same" if ours[:-1] == tokenizer.decode(ids) else "ANOTHER", f"{len(ids)} tokens"]

    np.save(work / "start.npy", np.load(work / "ids.npy")[: 8 * 512 + 1])
    scored = output_of(LOCKSTEP, "eval", "--json", f"--weights={hub}", f"--data={work}/start.npy", "--context=512")
    with torch.no_grad():
        theirs = torch.stack([loss_of(model, one) for one in windows_of(work / "start.npy", 512).split(1)]).mean().exp()
    yield ["Perplexity", f"{json.loads(scored)['eval']['perplexity']:.4f}", f"{theirs:.4f}"]

    recipe = f"--init={hub} --data={work}/ids.npy --context=64 --batch-size=4 --steps=20 {RECIPE} --no-shuffle"
    train(*recipe.split(), f"--model={model.config.model_type}:dropout=0", f"--out={work}/run")
    losses = [json.loads(line)["loss"] for line in (work / "run/metrics.jsonl").read_text().splitlines()]
    expected = [loss for loss, _ in fine_tune(model.train(), windows_of(work / "ids.npy", 64).split(4)[:20])]
    yield ["Loss in step 20 of fine-tuning", f"{losses[-1]:.5f}", f"{expected[-1]:.5f}"]
    yield ["Largest difference in those steps", f"{np.abs(np.subtract(losses, expected)).max():.1e}", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub", type=Path, help="the model's folder")
    parser.add_argument("text", type=Path, help="a text of at least 100 KB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        hub, work = arguments.hub, Path(folder)
        rows = [*compare_tokens(hub, arguments.text, work), *compare_answers(hub, work)]
        print_table(["", "lockstep", "transformers"], rows)
    print(f"\n{describe_machine()}; PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
