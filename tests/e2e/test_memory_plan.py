"""The plan of a run's memory, and what lockstep does when that is short."""

import json
import re
from pathlib import Path

import pytest

from harness import lockstep, peak_megabytes, refusal, train

DATA = "--data synthetic:tokens=9000,vocabulary=64 --context 256"
JOB = f"{DATA} --model llama:layers=12,heads=4,width=256 --batch-size 8 --threads 1"
LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}


def plan(*options, **settings):
    ended = lockstep("train --json --dry-run", options, **settings).expect(0)
    savings = re.search("memory is short, so this run uses (.*)", ended.stderr)
    return ended.result["memory"]["planned_bytes"], savings[1] if savings else ""


def test_each_saving_comes_only_when_the_ones_before_are_not_enough():
    job, seen = (JOB, "--plan-ranks 2 --out run"), []
    planned, savings = plan(job)
    while "full sharding" not in savings:
        seen += [savings] if savings not in seen else []
        limit = planned - (2 << 20)
        planned, savings = plan(job, "--memory-limit", limit)
        assert planned <= limit
    assert list(dict.fromkeys(words.split(", ")[-1] for words in seen)) == [
        "",
        "smaller micro-batches",
        "saving without a snapshot",
        "activation checkpointing",
    ]


@pytest.mark.parametrize("options", ["", "--memory-limit 330M", "--sharding full"])
def test_the_peak_stays_under_the_plan_also_on_resuming(options):
    for job in ((JOB, "--context 32 --steps 1", options), "--steps 2"):
        memory = train(job, "--out run", ranks=2)["memory"]
        assert 0.7 * memory["planned_bytes"] < memory["peak_bytes"] <= memory["planned_bytes"]
    assert "limit" not in options or memory["planned_bytes"] <= 330 << 20


def test_a_refusal_says_what_would_fit():
    job = JOB, "--memory-limit 200M"
    message = refusal("train", job)
    assert "not enough memory" in refusal("train --dry-run", job)
    ranks = int(re.search(r"It would fit on (\d+) ranks, 1 on each host", message)[1])
    assert "full sharding" in plan(job, "--plan-ranks", ranks + 1)[1]
    assert "not enough memory" in refusal("train --dry-run", job, "--plan-ranks", ranks // 2)
    for option in ("--sharding none", "--staleness 1"):
        assert f"without {option.split()[0]} on" in refusal("train --dry-run", job, option)


def test_a_plan_needs_only_a_config():
    Path("config.json").write_text(json.dumps(LLAMA_70B))
    job = "--init config.json --plan-ranks 64 --memory-limit 64G"
    planned, savings = plan(job)
    assert "full sharding" in savings
    assert 70.5e9 * 16 / 64 < planned < 64 << 30
    assert plan(job, "--lora 16 --sharding full --context 16")[0] < 70.6e9 * 2 / 64 + 5e9  # The base stays in bf16.
    assert peak_megabytes("train --dry-run", job) < 200


def test_an_export_holds_no_whole_model():
    train(DATA, "--model llama:layers=12,heads=4,width=512 --context 4 --batch-size 1 --steps 1 --out run")
    megabytes = Path("run/model.safetensors").stat().st_size / 1e6
    assert peak_megabytes("export --weights run --output exported") < 0.7 * megabytes
