"""The rank count does not change the result."""

import pytest

from files import assert_tensors_close, classification, load_weights, save_npy
from harness import LOCKSTEP, assert_same_metrics, mpirun, run, train

MODEL = "--model 24,layernorm,gelu,dropout:0.3,16,tanh,dropout:0.1,3"
SGD = "--optimizer sgd --lr 0.05 --momentum 0.9 --clip-norm 1"


def problem(rows, batch):
    held_out = save_npy(*classification(rows, seed=1), "test", "eval-")
    return save_npy(*classification(rows)), held_out, MODEL, f"--batch-size {batch} --epochs 4"


def assert_same_result(result, expected):
    assert (result["steps"], result["samples"]) == (expected["steps"], expected["samples"])
    assert result["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-4)
    assert_same_metrics(result["eval"], expected["eval"], rel=1e-4)


@pytest.mark.parametrize(
    ("rows", "batch"),
    [(103, 17), pytest.param(2, 32, marks=pytest.mark.sanitize), (7, 1)],
    ids=["nothing-divides", "fewer-rows-than-ranks", "batch-of-one"],
)
def test_sgd_gives_the_same_weights(rows, batch):
    options = problem(rows, batch), SGD
    expected = train(options, "--out one", ranks=1)
    assert (expected["samples"], expected["eval"]["samples"]) == (4 * rows, rows)
    for ranks in (2, 3, 5):
        result = train(options, f"--out run{ranks}", ranks=ranks)
        assert result["ranks"] == ranks
        assert_same_result(result, expected)
        assert_tensors_close(load_weights(f"run{ranks}"), load_weights("one"), atol=1e-5)


@pytest.mark.sanitize
def test_adamw_gives_the_same_loss():
    options = problem(103, 17), "--lr 0.01 --schedule cosine --warmup-steps 3"
    expected = train(options)
    for ranks in (2, 3, 5):
        assert_same_result(train(options, ranks=ranks), expected)


def test_threads_give_the_same_weights():
    options = "--data synthetic:rows=700,features=300,classes=5 --model 260,layernorm,gelu,dropout:0.2,5", SGD
    for threads in (1, 3):
        train(options, f"--batch-size 250 --epochs 2 --threads {threads} --out run{threads}")
    assert_tensors_close(load_weights("run3"), load_weights("run1"), atol=1e-5)


@pytest.mark.cluster
def test_hosts_with_unequal_rank_counts_give_the_same_weights():
    options = problem(103, 17), SGD
    expected = train(options, "--out one")
    command = LOCKSTEP, "train --json --out run", options
    ended = run(mpirun(*[command] * 3, on=["host1", "host1", "host2"]), hosts=2).expect(0)
    assert "2 hosts" in ended.stderr
    assert_same_result(ended.result, expected)
    assert_tensors_close(load_weights("run"), load_weights("one"), atol=1e-5)
