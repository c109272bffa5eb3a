"""Full-size models in the stand-in's dry mode, held to their memory plans and their launches."""

import json
import os
import random
from collections import Counter
from pathlib import Path

import pytest

from chats import CHATML, write_rows
from harness import BIN, launch, lockstep, run

pytestmark = pytest.mark.stand_in_gpu

GB = 10**9
GPT2 = "--model gpt2 --data synthetic:tokens=2000000,vocabulary=50257 --context 1024 --precision bf16-mixed"
LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}


def dry_run(*options, memory=80 * GB, ranks=None, env=None):
    """The run, and the stand-in's own report."""
    settings = {"STAND_IN_GPU_DRY": "1", "STAND_IN_GPU_MEMORY": str(memory), "STAND_IN_GPUS": str(ranks or 1)}
    settings |= {"STAND_IN_GPU_REPORT": "report.json", "LD_LIBRARY_PATH": str(BIN / "stand-in-nccl")} | (env or {})
    ended = launch(BIN / "dry-train", "--json --device cuda --steps 2", options, ranks=ranks, env=settings, limit_s=150)
    return ended, json.loads(Path("report.json").read_text() or "{}") if not ranks and ended.code == 0 else None


def assert_keeps_its_plan(ended, report, memory):
    planned, peak = (ended.expect(0).result["memory"][f"gpu_{name}_bytes"] for name in ("planned", "peak"))
    assert peak <= planned <= memory, ended
    assert peak > 0.85 * planned - 0.7 * GB, ended
    assert report is None or report["peak_bytes"] == pytest.approx(peak, abs=2**20)
    assert "warning: rank" not in ended.stderr, ended


def launches_of_a_step(*options, env=None):
    fewer, more = (Counter(dry_run(options, "--steps", steps, env=env)[1]["launches"]) for steps in (2, 3))
    return more - fewer


def test_a_step_of_gpt2_has_under_350_launches():
    launches = launches_of_a_step(GPT2, "--batch-size 8")
    assert launches.total() < 350, launches
    assert launches["cuDNN's attention"] == launches["cuDNN's attention gradients"] == 12
    assert not launches.keys() & {"ResizeKernel", "AddKernel", "ActivationGradientKernel"}
    assert launches_of_a_step(GPT2, "--batch-size 8", env={"LOCKSTEP_GPU_TUNING": "off"}).total() > 350


@pytest.mark.parametrize(
    "more",
    [
        "--batch-size 512",
        "--batch-size 1024 --model gpt2:layers=4,heads=4,width=128",
        "--batch-size 1024 --model gpt2:layers=4,heads=4,width=128 --precision fp32",
    ],
)
def test_the_default_micro_batch_fits(more):
    assert_keeps_its_plan(*dry_run(GPT2, more), 80 * GB)


def test_activations_in_bf16_take_half_the_room():
    def for_eight_samples(precision):
        sizes = [dry_run(GPT2, "--precision", precision, "--batch-size", size)[1]["peak_bytes"] for size in (24, 32)]
        return sizes[1] - sizes[0]

    assert for_eight_samples("bf16-mixed") < 0.55 * for_eight_samples("tf32")


def test_the_stand_in_stops_a_run_that_takes_more_than_there_is():
    ended, _ = dry_run(GPT2, "--batch-size 64 --micro-batch-size 64 --plan-ranks 1 --memory-limit 80G", memory=23 * GB)
    assert "not enough memory on the GPU" in ended.expect(2).result["failure"]["message"]


def llama_8b():
    Path("llama").mkdir()
    Path("llama/config.json").write_text(json.dumps(LLAMA_8B))
    return "--init llama --data synthetic:tokens=400000,vocabulary=128256 --precision bf16-mixed --eval-split 0.1"


def test_llama_8b_fits_24_gb_with_lora():
    assert_keeps_its_plan(*dry_run(llama_8b(), "--lora 16 --context 2048", memory=24 * GB), 24 * GB)


@pytest.mark.nccl
def test_llama_8b_fits_eight_of_80_gb_fully_sharded():
    ended, report = dry_run(llama_8b(), "--sharding full --context 4096", ranks=8)
    assert_keeps_its_plan(ended, report, 80 * GB)
    assert "through NCCL" in ended.stderr


def save_conversations(draw, count, shortest, longest):
    write_rows(
        "chats.jsonl", ({"prompt": "q" * 20, "completion": "a" * draw.randint(shortest, longest)} for _ in range(count))
    )
    Path("template.jinja").write_text(CHATML)
    return "--data chats.jsonl --chat-template template.jinja"


def test_evaluation_takes_little_of_a_gpu():
    data = save_conversations(random.Random(0), 200, 20, 300)
    job = data, "--model llama:layers=1,heads=32,width=4096 --precision bf16-mixed --batch-size 1"
    alone, evaluated = (dry_run(job, more, memory=16 * GB)[1] for more in ("", "--eval-data chats.jsonl"))
    assert evaluated["peak_bytes"] - alone["peak_bytes"] < 2 * GB  # With its scratch memory.


@pytest.mark.parametrize("precision", ["fp32", "bf16-mixed"])
def test_eval_fits_a_small_gpu(precision):
    data = "--data synthetic:tokens=70000,vocabulary=50000 --context 1024"
    lockstep("train --model llama:layers=2,heads=4,width=128 --steps 1 --batch-size 1 --out run", data).expect(0)
    small = {"STAND_IN_GPU_DRY": "1", "STAND_IN_GPU_MEMORY": str(GB)}
    ended = run(
        BIN / "lockstep-on-stand-in-gpu", "eval --device cuda --weights run --precision", precision, data, env=small
    )
    assert "dropped" not in ended.expect(0).stderr


def test_conversations_of_mixed_lengths_take_cudnns_attention_and_few_graphs():
    data = save_conversations(random.Random(0), 1600, 20, 300)
    job = data, "--model llama:layers=2,heads=4,kv-heads=2,width=256 --precision bf16-mixed --batch-size 8"
    early, late = (dry_run(job, "--steps", steps)[1] for steps in (100, 200))
    calls = Counter(late["launches"]) - Counter(early["launches"])
    assert calls["cuDNN's attention"] < 1.05 * 2 * 100
    assert late["graphs"] < 25
    assert late["graph_launches"] - early["graph_launches"] > 0.95 * 2 * 100


def draw_job(draw):
    kind = draw.choice(["gpt2", "llama", "conversations", "resnet", "dense"])
    precision = draw.choice(["fp32", "tf32", "bf16", "bf16-mixed", "bf16-mixed"])
    job = [f"--precision {precision} --optimizer", draw.choice(["adamw", "sgd"]), draw.choice(["", "--eval-split 0.1"])]
    if kind == "dense":
        widths = ",gelu_tanh,".join(str(draw.choice([1001, 4096, 12345])) for _ in range(draw.randint(1, 4)))
        return (
            job,
            f"--data synthetic:rows=150000,features=33,classes=7 --model {widths},relu,7 --batch-size",
            draw.choice([999, 100000]),
        )
    if kind == "resnet":
        data = f"--data synthetic:rows=700,shape=3x{draw.choice(['97x97', '160x160'])},classes=10"
        return job, data, "--model", draw.choice(["resnet18", "resnet50"]), "--batch-size", draw.choice([64, 600])
    heads, batch = draw.choice([4, 12, 20]), draw.choice([3, 40, 200])
    model = f"layers={draw.choice([2, 8, 20])},heads={heads},width={heads * draw.choice([64, 128])},positions=9000"
    model += draw.choice(["", "", ",attention-dropout=0.1"])
    if kind == "conversations":
        return (
            job,
            save_conversations(draw, 450, 5, draw.choice([200, 3000])),
            f"--model llama:{model} --batch-size {batch}",
        )
    context = draw.choice([100, 1024, 4096])
    data = (
        f"--data synthetic:tokens={context * (batch + 21)},vocabulary={draw.choice([300, 50257])} --context {context}"
    )
    return job, data, f"--model {kind}:{model} --batch-size {batch}"


# LOCKSTEP_GPU_JOBS=200 runs more than CI does.
@pytest.mark.parametrize("seed", range(int(os.environ.get("LOCKSTEP_GPU_JOBS", 18))))
def test_no_model_exceeds_its_plan(seed):
    memory = (16 * GB, 24 * GB, 80 * GB)[seed % 3]
    ended, report = dry_run(draw_job(random.Random(seed)), memory=memory)
    if ended.code == 2:
        assert "each rank needs" in ended.result["failure"]["message"], ended
    else:
        assert_keeps_its_plan(ended, report, memory)
