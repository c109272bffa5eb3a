"""Globs, and uneven shards that each rank reads for itself."""

import json
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, classification, load_weights, save_npy
from harness import evaluate, lockstep, train

SHARDS = "--data {rank}-x.npy --labels {rank}-y.npy"


def save_shards(x, y, *sizes):
    edges = np.cumsum([0, *sizes])
    for rank in range(len(sizes)):
        save_npy(x[edges[rank] : edges[rank + 1]], y[edges[rank] : edges[rank + 1]], rank)


def description(folder):
    content = Path(folder, "model.safetensors").read_bytes()
    return json.loads(json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["lockstep"])


@pytest.mark.sanitize
def test_every_row_of_wildly_uneven_shards_is_trained_once_an_epoch():
    x, y = classification(10_137)
    save_shards(x, y, 10_000, 137, 0)
    # Without updates, the epoch's mean loss is the data's only if each row counts once.
    result = train(SHARDS, "--epochs 1 --lr 0 --batch-size 100 --out run", ranks=3)
    assert (result["samples"], result["steps"]) == (10_137, 102)
    whole = evaluate("--weights run/model.safetensors", save_npy(x, y, "whole"))
    assert result["train_loss"] == pytest.approx(whole["loss"], rel=1e-6)
    assert evaluate("--weights run/model.safetensors", SHARDS, ranks=3)["loss"] == pytest.approx(whole["loss"])


def test_classes_and_statistics_are_those_of_all_shards():
    x, y = classification(300)
    order = np.argsort(y, kind="stable")  # So that no shard has all classes.
    x, y = x[order] + 5, 10 * y[order]
    save_shards(x, y, 0, 40, 260)
    options = "--normalize standard --batch-size 300 --optimizer sgd --lr 0.5 --epochs 3"
    train(SHARDS, options, "--out sharded", ranks=3)
    train(save_npy(x, y, "whole"), options, "--out whole")
    assert description("sharded")["classes"] == [0, 10, 20]
    np.testing.assert_allclose(description("sharded")["deviation"], x.std(axis=0), rtol=1e-5)
    assert_tensors_close(load_weights("sharded"), load_weights("whole"), atol=1e-5)


def test_a_glob_is_its_files_in_order():
    x, y = classification(100)
    save_shards(x, y, 30, 1, 69)
    expected = train(save_npy(x, y, "whole"), "--epochs 1")["weights_hash"]
    assert train("--data ?-x.npy --labels ?-y.npy --epochs 1")["weights_hash"] == expected


def test_a_run_resumes_only_with_the_same_shards():
    x, y = classification(100)
    save_shards(x, y, 70, 30)
    expected = train(SHARDS, "--steps 9", ranks=2)["weights_hash"]
    train(SHARDS, "--steps 5 --out run", ranks=2)
    assert train(SHARDS, "--steps 9 --out run", ranks=2)["weights_hash"] == expected
    save_shards(x, y, 70, 30, 0)
    assert "number of shards" in lockstep("train --steps 12 --out run", SHARDS, ranks=3).expect(2).stderr


@pytest.mark.parametrize(
    ("sizes", "ranks", "options", "words"),
    [
        ((5, 5, 5), 2, SHARDS, "no rank would read 2-x.npy"),
        ((5,), 2, SHARDS, "1-x.npy"),
        ((0, 0), 2, SHARDS, "all shards of --data are empty"),
        ((5,), None, "--data {rank}-x.npy --labels 0-y.npy", "or neither"),
        ((5,), None, f"{SHARDS} --reproducible", "use a glob"),
        ((5,), None, "--data *.csv", "no file matches"),
    ],
)
def test_refusals(sizes, ranks, options, words):
    save_shards(*classification(20), *sizes)
    assert words in lockstep("train --json", options, ranks=ranks).expect(2).result["failure"]["message"]
