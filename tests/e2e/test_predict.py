"""Predictions, metrics, class weights, held-out rows and early stopping, against numpy."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, classification, load_weights, save_npy
from harness import BIN, assert_same_metrics, evaluate, launch, lockstep, train

WEIGHTS = "--weights run/model.safetensors"


def predict(*options, **settings):
    return lockstep("predict --json", WEIGHTS, options, **settings)


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


def linear(x, folder="run"):
    weights = load_weights(folder)
    return x.astype(float) @ weights["0.weight"].T + weights["0.bias"]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def test_predictions_keep_the_order_of_the_input_over_rounds_ranks_and_shards():
    x, y = classification(50_001)
    train(save_npy(x, y), "--model 3 --steps 20 --out run")
    for rank, part in enumerate(np.split(x, [45_000, 45_000])):
        np.save(f"part-{rank}.npy", part)
    for data, ranks in [("train-x.npy", None), ("train-x.npy", 3), ("part-{rank}.npy", 3)]:
        assert predict("--data", data, "--output new/p.npy", ranks=ranks).expect(0).result["samples"] == len(x)
        np.testing.assert_allclose(np.load("new/p.npy"), softmax(linear(x)), atol=1e-6)


def test_a_csv_has_the_labels_as_stored_and_the_metrics_follow_from_it():
    x, y = classification(300, classes=2)
    y = 2 * y - 1
    data = save_npy(x, y)
    train(data, "--model 1 --lr 0.01 --steps 40 --positive-class=-1.0 --out run")
    predict("--data train-x.npy --output p.csv", ranks=2).expect(0)
    header, *rows = read_csv("p.csv")
    assert header == ["prediction", "probability_-1", "probability_1"]
    guess, negative, positive = np.array(rows, float).T
    np.testing.assert_allclose([1 - negative, positive], [1 / (1 + np.exp(-linear(x)[:, 0]))] * 2, atol=1e-6)

    metrics = evaluate(WEIGHTS, data, ranks=3)
    assert metrics["baseline_accuracy"] == max(np.mean(y == 1), np.mean(y == -1))
    for label, score in zip([-1, 1], metrics["classes"], strict=True):
        precision, recall = np.mean(y[guess == label] == label), np.mean(guess[y == label] == label)
        assert score == {"name": str(label), "samples": sum(y == label), "precision": precision, "recall": recall}
    assert metrics["positive_class"] == "-1"
    precisions = [np.mean(y[negative >= least] == -1) for least in negative[y == -1]]
    assert metrics["pr_auc"] == pytest.approx(np.mean(precisions))


def test_values_have_rmse_and_r2_also_in_the_curves():
    x, _ = classification(200)
    y = x[:, :2] * [1, 3] + 0.5
    result = train(save_npy(x, y), save_npy(x, y, role="eval-"), "--model 2 --lr 0.01 --out run", ranks=3)
    predict("--data train-x.npy --output p.npy").expect(0)
    errors = np.mean((np.load("p.npy") - y) ** 2, axis=0)
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert result["eval"]["rmse"] == last["eval_rmse"] == pytest.approx(np.sqrt(errors).mean(), rel=1e-5)
    assert result["eval"]["r2"] == last["eval_r2"] == pytest.approx(1 - np.mean(errors / y.var(axis=0)), abs=1e-5)


def test_a_prediction_that_fails_loses_nothing_and_leaves_nothing():
    x, y = classification(40)
    train(save_npy(x, y), "--steps 1 --out run")
    x[33, 2] = np.nan
    np.save("bad.npy", x)
    Path("link.npy").symlink_to("train-x.npy")
    Path("p.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for options, cause in [
        ("--data train-x*.npy --output link.npy", "would replace train-x.npy"),
        ("--data train-x.npy --output p.txt", "must end in .csv or .npy"),
        ("--data train-x.npy --output p.csv --keep-columns id", "needs named columns"),
    ]:
        assert cause in predict(options).expect(2).stderr
    assert "row 33 of bad.npy" in predict("--data bad.npy --output p.csv", ranks=2).expect(5).stderr
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_balanced_weights_give_the_weighted_gradient_on_ranks_and_shards():
    x, y = classification(90)
    y = np.sort(np.where(np.arange(90) < 60, 0, y))  # So that the first shard has one class alone.
    data = save_npy(x, y)
    for rank, rows in enumerate([slice(50), slice(50, None)]):
        save_npy(x[rows], y[rows], f"part{rank}")
    train(data, "--model 3 --steps 0 --out run")
    gradient = (softmax(linear(x)) - np.eye(3)[y]) * (90 / (3 * np.bincount(y)))[y, None] / 90
    start = load_weights("run")
    expected = {"0.weight": start["0.weight"] - gradient.T @ x, "0.bias": start["0.bias"] - gradient.sum(axis=0)}
    step = "--model 3 --class-weight balanced --optimizer sgd --lr 1 --batch-size 90 --steps 1"
    for folder, source, ranks in [("a", data, 3), ("b", "--data part{rank}-x.npy --labels part{rank}-y.npy", 2)]:
        train(source, step, "--out", folder, ranks=ranks)
        assert_tensors_close(load_weights(folder), expected, atol=1e-5)


def test_the_cuda_back_end_weighs_classes_as_the_cpu():
    if not (program := BIN / "lockstep-on-stand-in-gpu").exists():
        pytest.skip("this build has no CUDA back end")
    job = [save_npy(*classification(90)), "--model 3 --class-weight balanced --optimizer sgd --lr 1 --steps 3"]
    launch(program, "train --device cuda --out gpu", job).expect(0)
    train("--device cpu --out cpu", job)
    assert_tensors_close(load_weights("gpu"), load_weights("cpu"), atol=1e-5)


def test_a_split_is_stratified_unseen_and_the_same_on_any_rank_count():
    # Each row has a feature of its own, whose weights and mean show whether it was trained on.
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [70, 20, 10]))
    job = [save_npy(np.eye(100, dtype=np.float32), y), "--model 3 --eval-split 0.2 --optimizer sgd --epochs 1"]

    def held_out(folder, *options, **settings):
        result = train(job, options, "--normalize standard --out", folder, **settings)
        assert (result["samples"], [score["samples"] for score in result["eval"]["classes"]]) == (80, [14, 4, 2])
        content = Path(folder, "model.safetensors").read_bytes()
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return np.flatnonzero(np.array(json.loads(header["__metadata__"]["lockstep"])["mean"]) == 0).tolist()

    rows = held_out("one")
    assert np.bincount(y[rows]).tolist() == [14, 4, 2]
    assert held_out("three", ranks=3) == rows != held_out("other", "--seed 1")
    train(job, "--steps 0 --out start")
    unchanged = (load_weights("one")["0.weight"] == load_weights("start")["0.weight"]).all(axis=0)
    assert np.flatnonzero(unchanged).tolist() == rows


def test_a_split_of_uneven_shards_takes_its_share_of_each_class():
    x, y = classification(100)[0], np.repeat([0, 1], [90, 10])
    for rank, rows in enumerate([slice(93), slice(0), slice(93, None)]):
        save_npy(x[rows], y[rows], f"part{rank}")
    result = train("--data part{rank}-x.npy --labels part{rank}-y.npy --eval-split 0.2 --epochs 1", ranks=3)
    assert (result["samples"], [score["samples"] for score in result["eval"]["classes"]]) == (80, [18, 2])


def test_patience_keeps_the_best_weights_through_a_restart():
    x, y = classification(120, features=20)
    y[::4] = 0  # Noise to overfit.
    job = [save_npy(x, y), "--model 256,relu,3 --lr 0.002 --eval-split 0.25 --batch-size 30"]
    whole = train(job, "--patience 4 --epochs 200 --out whole", ranks=2)
    lines = map(json.loads, Path("whole/metrics.jsonl").read_text().splitlines())
    loss, step = min((line["eval_loss"], line["step"]) for line in lines if "eval_loss" in line)
    assert (whole["status"], whole["stopped_early"], whole["steps"]) == ("ok", True, step + 4 * 3)
    assert (whole["best_step"], whole["eval"]["loss"]) == (step, loss)
    assert train(job, "--out best --steps", step, ranks=2)["weights_hash"] == whole["weights_hash"]
    assert_tensors_close(load_weights("whole"), load_weights("best"))

    halfway = train(job, "--patience 4 --out parts --steps", step + 7, ranks=2)
    assert (halfway["stopped_early"], halfway["best_step"]) == (False, step)
    for resumed_from in (step + 7, whole["steps"]):
        resumed = train(job, "--patience 4 --epochs 200 --out parts", ranks=2)
        assert resumed["resumed_from_step"] == resumed_from
        assert all(resumed[field] == whole[field] for field in ("steps", "weights_hash", "eval", "best_step"))


def test_a_dry_run_counts_the_classes():
    shown = lockstep("train --dry-run", save_npy(np.ones((8, 2)), np.repeat([3, 7], [6, 2]))).expect(0).stderr
    for line in ("label: from train-y.npy", "class 3: 6 rows (75.0%)", "class 7: 2 rows (25.0%)", "memory: about"):
        assert line in shown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--patience 2", "--patience needs data"),
        ("--eval-split 10", "a share below 1"),
        ("--eval-split 0.0001", "holds out none of the 1,024 rows"),
        ("--class-weight balanced --loss mse", "--class-weight needs one class"),
        ("--positive-class yes", "the classes are '0' and '1'"),
    ],
)
def test_what_cannot_work_is_refused(options, cause):
    assert cause in lockstep("train", options).expect(2).stderr


def test_sparse_rows_can_be_split_weighed_and_stopped_early():
    x, y = classification(200, features=30, classes=2)
    y[::3] = 0
    cells = (" ".join(f"{index + 1}:{value}" for index, value in enumerate(row) if abs(value) > 0.5) for row in x)
    Path("rows.libsvm").write_text("".join(f"{label} {row}\n" for label, row in zip(y, cells, strict=True)))
    job = "--data rows.libsvm --eval-split 0.2 --class-weight balanced --patience 3 --lr 0.05 --epochs 100"
    alone, shared = train(job), train(job, ranks=3)
    assert (alone["stopped_early"], alone["eval"]["samples"]) == (True, 40)
    assert shared["best_step"] == alone["best_step"]
    assert_same_metrics(shared["eval"], alone["eval"], rel=1e-4)
