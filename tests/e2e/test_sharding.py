"""Sharded runs against unsharded ones."""

from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, classification, load_tensors, load_weights, save_npy, save_table
from harness import BIN, lockstep, mpirun, refusal, run, train

TOKENS = "--data synthetic:tokens=600,vocabulary=50 --context 9"
SGD = "--optimizer sgd --momentum 0.9 --lr 0.05 --clip-norm 0.5 --steps 4 --eval-split 0.2"
LLAMA = f"{TOKENS} --model llama:layers=3,heads=2,width=32,tied=0"

# A batch of 7 in micro-batches of 1 or 2 gives the ranks unequal numbers of passes.
KINDS = {
    "dense": "--data synthetic:rows=60,classes=3 --model 33,relu,layernorm,dropout:0.2,17,tanh,3 --batch-size 3",
    "convolutional": "--data synthetic:rows=60,shape=2x7x7,classes=3 --batch-size 7 --norm-group 2 --micro-batch-size 2"
    " --model conv:6,batchnorm,relu,residual(conv:6,tanh),maxpool,flatten,3 --activation-checkpointing on",
    "tied": f"{TOKENS} --model gpt2:layers=2,heads=2,width=16,dropout=0.1 --batch-size 7 --micro-batch-size 1",
    "frozen": f"{LLAMA} --batch-size 7 --freeze model.embed_tokens,model.layers.0,model.layers.2.mlp",
    "adapter": f"{TOKENS} --init base --lora 2 --batch-size 7 --micro-batch-size 2 --activation-checkpointing on",
    "embedded": "--data a.csv --embed user:3 --model 9,relu,1 --batch-size 7 --micro-batch-size 2",
    "sparse": "--data rows.libsvm --model 9,relu,1 --batch-size 7 --micro-batch-size 2",
}


def prepare(kind):
    rng = np.random.default_rng(0)
    save_table(user=[f"u{i % 9}" for i in range(60)], x=rng.normal(size=60), label=rng.integers(2, size=60))
    Path("rows.libsvm").write_text("".join(f"{i % 2} {1 + i % 7}:1 {9 + i % 11}:0.5\n" for i in range(60)))
    if kind == "adapter":
        train(TOKENS, "--model llama:layers=2,heads=2,width=20 --steps 1 --out whole")
        lockstep("export --weights whole --output base --dtype bf16").expect(0)
    return KINDS[kind], SGD


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.sanitize] if kind == "adapter" else []) for kind in KINDS]
)
def test_full_sharding_matches_an_unsharded_run(kind):
    job = prepare(kind)
    expected = train(job, "--sharding none --out none")
    exact = train(job, "--reproducible")["weights_hash"]
    name = "adapter_model.safetensors" if kind == "adapter" else "model.safetensors"
    for ranks, transport in ((1, "auto"), (2, "mpi"), (3, "shm"), (5, "shm")):
        sharded = job, "--sharding full --collective", transport
        result = train(sharded, f"--out run{ranks}", ranks=ranks)
        assert result["eval"]["loss"] == pytest.approx(expected["eval"]["loss"], rel=1e-5)
        assert_tensors_close(load_tensors(f"run{ranks}/{name}"), load_tensors(f"none/{name}"), atol=1e-5)
        assert train(sharded, "--reproducible", ranks=ranks)["weights_hash"] == exact


@pytest.mark.parametrize("kind", ["tied", "embedded"])
def test_plain_mpi_shards_the_optimizer(kind):
    job = prepare(kind)
    train(job, "--out none")
    ended = lockstep("train", job, "--sharding optimizer --collective mpi --out run", ranks=3).expect(0)
    assert "(ZeRO-1)" in ended.stderr
    assert_tensors_close(load_weights("run"), load_weights("none"), atol=1e-5)
    exact = train(job, "--reproducible --sharding optimizer --threads 2", ranks=2)
    assert exact["weights_hash"] == train(job, "--reproducible")["weights_hash"]


def test_a_stale_run_can_be_reproducible():
    job = KINDS["dense"], "--staleness 2 --reproducible"
    whole = train(job, "--steps 9")
    train(job, "--steps 4 --out run", ranks=2)
    assert train("--out run --steps 9", ranks=3)["weights_hash"] == whole["weights_hash"]
    assert whole["weights_hash"] != train(KINDS["dense"], "--reproducible --steps 9")["weights_hash"]


def test_a_nan_is_traced_to_its_row_and_rank():
    x, y = classification(12)
    x[7, 2] = np.nan
    save_npy(x, y)
    job = "--data train-x.npy --labels train-y.npy --model 8,relu,3 --normalize none --no-shuffle --batch-size 8"
    ended = lockstep("train --json --sharding full --micro-batch-size 1", job, "--no-save", ranks=3)
    assert "on rank 2, in the input of layer 0: row 7" in ended.expect(5).result["failure"]["message"]


@pytest.mark.stand_in_gpu
@pytest.mark.nccl
@pytest.mark.parametrize(("transport", "precision", "tolerance"), [("nccl", "bf16-mixed", 3e-3), ("mpi", "fp32", 1e-5)])
def test_gpus_shard_fully(transport, precision, tolerance):
    job = KINDS["tied"], SGD
    rank = f"LD_LIBRARY_PATH={BIN / 'stand-in-nccl'}", BIN / "lockstep-on-stand-in-gpu", "train --device cuda", job
    more = f"--collective {transport} --precision {precision} --sharding full --out gpu"
    for steps in (2, 4):
        run(mpirun(*([f"env NCCL_HOSTID={host}", rank, more, "--steps", steps] for host in "abc"))).expect(0)
    train(job, "--out cpu")
    assert_tensors_close(load_weights("gpu"), load_weights("cpu"), atol=tolerance)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--sharding full --staleness 1", "undoes --staleness"),
        ("--sharding full --backup-ranks 1", "needs every rank"),
        ("--plan-ranks 4", "is for --dry-run"),
        ("--memory-limit much", "--memory-limit"),
    ],
)
def test_refusals(options, says):
    assert says in refusal("train", options)
