"""What `lockstep train` and `lockstep eval` print and keep."""

import re
from pathlib import Path

import numpy as np
import pytest

from files import classification, save_npy
from harness import assert_same_metrics, evaluate, lockstep, train


@pytest.mark.sanitize
def test_the_default_job():
    ended = lockstep("train --json", ranks=2).expect(0)
    result = ended.result
    fixed = {"status": "ok", "exit_code": 0, "ranks": 2, "steps": 320, "samples": 10240}
    assert {name: result[name] for name in fixed} == fixed
    assert [result[name] for name in ("eval", "resumed_from_step", "failure")] == [None] * 3
    assert 0 < result["train_loss"] < 0.4
    assert result["step_ms"] > 0
    assert re.fullmatch("[0-9a-f]{16,}", result["weights_hash"])
    assert ended.stderr.count("--out") == 1, "one line says that nothing is kept"
    assert not list(Path().iterdir())


def test_a_log_says_once_what_was_understood_and_how_far_the_run_is():
    options = "--data synthetic:rows=500,features=7,classes=3 --model 12,relu,3 --batch-size 50 --epochs 2"
    ended = lockstep("train", options, ranks=2).expect(0)
    assert ended.stdout == ""
    for fact in ("2 ranks", "1 host", "500 rows", "7 features", "12,relu,3", r"\bce\b", r"\b50\b.*\b25\b"):
        assert re.search(fact, ended.stderr), fact
    assert re.search(r"epoch 2/2.*step 20/20.*loss \d.*samples/s", ended.stderr)
    lines = [line for line in ended.stderr.split("\n") if line]
    assert len(lines) == len(set(lines))
    assert not re.search("[\r\x1b]", ended.stderr)


def test_a_bar_redraws_its_line():
    assert "\r" in lockstep("train --progress bar").expect(0).stderr


def test_steps_replace_epochs_and_a_short_batch_counts_as_it_is():
    result = train("--data synthetic:rows=100 --batch-size 32 --steps 6")
    assert (result["ranks"], result["steps"], result["samples"]) == (1, 6, 164)


def test_the_seed_and_the_order_decide_the_weights():
    first, again, reseeded, in_order = (
        train("--steps 20", option)["weights_hash"] for option in ("", "", "--seed 1", "--no-shuffle")
    )
    assert first == again
    assert len({first, reseeded, in_order}) == 3


def test_a_dry_run_describes_the_job_and_keeps_nothing():
    ended = lockstep("train --json --dry-run --model 16,relu,1 --out run", ranks=2).expect(0)
    assert (ended.result["status"], ended.result["steps"]) == ("ok", 0)
    for fact in ("1,024 rows", "193 parameters", "bce", "iB"):
        assert fact in ended.stderr
    assert not Path("run").exists()


@pytest.mark.sanitize
def test_eval_repeats_the_runs_own_evaluation_on_another_rank_count():
    data = "synthetic:rows=501,classes=3"
    result = train("--data", data, "--eval-data synthetic --out run", ranks=2)
    assert result["eval"]["accuracy"] > 0.8
    assert_same_metrics(evaluate("--weights run/model.safetensors --data", data, ranks=3), result["eval"], rel=1e-5)


def test_synthetic_evaluation_rows_are_held_out():
    data = "synthetic:rows=64,features=64"
    result = train("--data", data, "--eval-data", data, "--epochs 100")
    assert result["train_loss"] < 0.02
    assert result["eval"]["loss"] > 0.2


def test_eval_applies_the_saved_classes_and_normalisation():
    x, y = classification(rows=300)
    x, y = 1000 + 50 * x, np.array([3, 10, 77])[y]
    # One class alone has other statistics and other labels than the whole, so refitting either would show.
    part = x[y == 77], y[y == 77]
    result = train(save_npy(x, y), save_npy(*part, "part", "eval-"), "--normalize standard --lr 0.01 --out run")
    metrics = evaluate("--weights run/model.safetensors", save_npy(*part, "part"))
    assert metrics["accuracy"] > 0.9
    assert_same_metrics(metrics, result["eval"], rel=1e-5)


def test_real_valued_labels_are_a_regression():
    x = classification(rows=400)[0]
    y = x[:, 0] - 2 * x[:, 1]
    metrics = train(save_npy(x, y), save_npy(x, y, "test", "eval-"), "--lr 0.01")["eval"]
    assert metrics["loss"] < 0.01 * y.var()
    assert metrics["accuracy"] is None


def test_a_loss_that_diverges_ends_the_run_and_saves_no_model():
    result = lockstep("train --json --loss mse --optimizer sgd --lr 1e6 --out run").expect(5).result
    assert (result["status"], result["exit_code"], result["failure"]["kind"]) == ("failed", 5, "non_finite")
    assert not Path("run/model.safetensors").exists()
