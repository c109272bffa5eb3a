"""--balance, --staleness and --backup-ranks. bench/slow_ranks.py has their speed."""

import json
from pathlib import Path

import numpy as np
import pytest

from common import slowed
from files import assert_tensors_close, classification, load_tensors, load_weights, save_npy, save_tensors
from harness import BIN, LOCKSTEP, as_options, launch, lockstep, refusal, train
from scenarios import scenario

X, Y = classification(50)
MODEL = "12,tanh,3"
# A step must span several of slow-rank.so's 2 ms pauses on the fastest processor, or most steps would not be slowed.
DENSE = "--data synthetic:rows=1100,features=128,classes=5 --model 640,tanh,dropout:0.1,640,tanh,5 --batch-size 512"
CONV = "--data synthetic:rows=192,shape=3x48x48,classes=3 --model conv:8,batchnorm,tanh,avgpool,3 --norm-group 4"
GPT = "--data synthetic:tokens=3073,vocabulary=50 --model gpt2:layers=1,heads=2,width=160 --context 16"
MODELS = {"dense": DENSE, "conv": f"{CONV} --batch-size 96", "gpt": f"{GPT} --batch-size 48"}
SGD = "--optimizer sgd --lr 0.02 --threads 1"
ON_NCCL = ["env", f"LD_LIBRARY_PATH={BIN / 'stand-in-nccl'}:{BIN / 'stand-in-cuda'}", BIN / "deferred-train"]


def with_a_slow_rank(*options, ranks=2, times=20, program=(LOCKSTEP, "train")):
    """So slow that it is still the slowest when the other ranks share their cores with several other tests."""
    return launch(slowed(times, 1), program, "--json", options, ranks=ranks, limit_s=150).expect(0)


@pytest.mark.parametrize("model", MODELS)
def test_balance_moves_samples_from_the_slow_rank_and_changes_only_rounding(model):
    job = MODELS[model], SGD, "--steps 60"
    expected = train(job, "--out even")
    result = with_a_slow_rank(job, "--balance --out run").result
    fast, slow = result["slices"]
    assert slow < fast
    assert model != "conv" or slow % 4 == 0
    assert result["samples"] == expected["samples"]
    assert_tensors_close(load_weights("run"), load_weights("even"), atol=2e-5)


def test_balance_moves_whole_pieces_and_keeps_the_bits():
    job = DENSE, "--steps 60 --threads 1 --reproducible --pieces 16"
    result = with_a_slow_rank(job, "--balance", ranks=3).result
    assert result["slices"][1] < 5 * 32
    assert result["weights_hash"] == train(job)["weights_hash"]


def test_the_stragglers_line_recommends_balance():
    said = with_a_slow_rank(DENSE, SGD, "--steps 80").stderr
    assert "kept the others waiting" in said
    assert "try --balance" in said


@pytest.mark.pytorch
@pytest.mark.parametrize(
    ("ranks", "delay", "collective"),
    [
        (None, 1, "auto"),
        pytest.param(2, 2, "shm", marks=pytest.mark.sanitize),
        (3, 3, "shm"),
        (3, 2, "mpi"),
        (2, 20, "shm"),
    ],
)
def test_staleness_matches_pytorch_with_delayed_gradients(reference, ranks, delay, collective):
    settings = {"optimizer": "adamw", "lr": 0.05, "clip_norm": 0.3, "schedule": "cosine", "warmup_steps": 3}
    model = reference.sequential(MODEL, 6)
    reference.save(model, "start.safetensors")
    job = save_npy(X, Y), save_npy(X, Y, role="eval-"), f"--init start.safetensors --model {MODEL} --no-shuffle"
    options = f"--batch-size 16 --steps 14 --staleness {delay} --collective {collective} --out run"
    result = train(job, options, as_options(settings), ranks=ranks)
    reference.train_with_delay(model, X, Y, 16, 14, delay, **settings)
    assert_tensors_close(load_weights("run"), reference.weights(model), atol=1e-5)
    assert result["eval"]["loss"] == pytest.approx(reference.mean_loss(model, "ce", X, Y).item(), rel=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_stale_run_resumes_as_an_unbroken_one_on_any_rank_count(model):
    job = MODELS[model], "--threads 1 --eps 1e-3 --staleness 3 --eval-split 0.1 --eval-every 4"
    unbroken = train(job, "--steps 11 --out unbroken", ranks=2)
    for steps in (2, 7, 11, 11):
        resumed = train(job, f"--steps {steps} --out run", ranks=2)
    assert (resumed["weights_hash"], resumed["eval"]) == (unbroken["weights_hash"], unbroken["eval"])
    train(job, "--steps 5 --out moved --eval-every 0", ranks=3)
    train(job, "--steps 11 --out moved --balance")
    assert_tensors_close(load_weights("moved"), load_weights("unbroken"), atol=2e-5)
    assert "--staleness was 3 and is now 2" in refusal("train", job, "--steps 12 --staleness 2 --out run")


def test_patience_keeps_the_best_weights_if_the_last_updates_spoil_them():
    job = "--data synthetic:rows=600,features=16,classes=3 --model 32,tanh,3 --optimizer sgd --lr 1 --eval-split 0.2"
    result = train(job, "--steps 14 --staleness 3 --patience 5 --eval-every 2 --out run")
    lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    losses = [line["eval_loss"] for line in lines if "eval_loss" in line]
    assert result["eval"]["loss"] == min(losses) == losses[-2] < losses[-1]


@pytest.mark.parametrize("saves", ["", "--checkpoint-every 3"])
def test_a_nan_in_flight_reaches_no_checkpoint_and_is_traced_to_its_row(saves):
    x = X.copy()
    x[25, 2] = np.nan
    job = save_npy(x, Y), f"--model {MODEL} --no-shuffle --batch-size 5 --staleness 2 --out run", saves
    failure = lockstep("train --json", job, ranks=2).expect(5).result["failure"]
    assert "began in step 6 on rank 0, in the input of layer 0: row 25, feature 2" in failure["message"]
    assert not Path("run/model.safetensors").exists()
    assert all(np.isfinite(values).all() for values in load_tensors("run/checkpoint-5.safetensors").values())


def test_an_overflow_in_flight_is_traced_with_the_weights_that_its_step_saw():
    """The first update would have tamed the row, had it come before the row's step."""
    save_tensors("start.safetensors", {"0.weight": [[1.0]], "0.bias": [0.0]})
    x, y = np.array([[1024], [2.0**70], [1], [1], [1]], np.float32), np.zeros(5)
    job = save_npy(x, y), "--init start.safetensors --model 1 --loss mse --no-shuffle --batch-size 1 --optimizer sgd"
    job = *job, f"--lr {2.0**-21} --staleness 1"
    assert "in step 2 on rank 0, in the loss" in lockstep("train --json", job).expect(5).result["failure"]["message"]


@pytest.mark.parametrize("model", MODELS)
def test_backup_ranks_count_what_they_drop(model):
    job = MODELS[model], SGD, "--steps 30"
    ended = with_a_slow_rank(job, "--backup-ranks 1", ranks=3)
    result, whole = ended.result, train(job)
    assert "not every sample is used" in ended.stderr
    assert result["dropped_by_rank"][1] > 0
    assert result["dropped_samples"] == sum(result["dropped_by_rank"]) == whole["samples"] - result["samples"]
    assert f"{result['dropped_by_rank'][1]:,} by rank 1" in ended.stderr
    assert result["train_loss"] == pytest.approx(whole["train_loss"], rel=0.1)


def test_a_step_with_backup_ranks_averages_the_samples_that_were_done():
    x, y = classification(4096, features=256)
    job = "--model 512,batchnorm,tanh,512,tanh,3 --no-shuffle --optimizer sgd --lr 1 --steps 1 --threads 1"
    result = with_a_slow_rank(save_npy(x, y), job, "--batch-size 4096 --backup-ranks 1 --out run").result
    first, second = (2048 - dropped for dropped in result["dropped_by_rank"])
    assert first + second < 4096
    done = np.r_[:first, 2048 : 2048 + second]
    expected = train(save_npy(x[done], y[done]), job, "--batch-size", len(done), "--out done")
    assert result["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-5)
    assert_tensors_close(load_weights("run"), load_weights("done"), atol=1e-5)


@pytest.mark.nccl
@pytest.mark.parametrize("option", ["--balance", "--staleness 2 --balance", "--backup-ranks 1"])
def test_each_works_over_nccl(option):
    job = DENSE, SGD, "--steps 100 --checkpoint-every 40"
    ended = with_a_slow_rank(job, option, "--out run", program=ON_NCCL)
    assert "through NCCL" in ended.stderr
    if "backup" in option:
        assert ended.result["dropped_by_rank"][1] > 0
        return
    assert ended.result["slices"][1] < 256
    train(job, option, "--out cpu")
    assert_tensors_close(load_weights("run"), load_weights("cpu"), atol=2e-5)


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("option", "signal"), [("--staleness 2", "KILL"), ("--staleness 2", "STOP"), ("--backup-ranks 1", "STOP")]
)
def test_a_lost_rank_is_a_fault_and_leads_to_a_restart(option, signal):
    job = f"--model 16,tanh,1 --threads 1 --timeout 2 {option}"
    endless = "--steps 999999999 --eval-every 0 --checkpoint-every 50"
    ended = scenario(
        f"""start --hosts host1,host2 -- ./noted $LOCKSTEP train --json {job} --out run {endless}
        await saved; kill -{signal} $(cat pid1); await says 'resuming from'; kill -USR1 $job; finish""",
        hosts=2,
    )
    result = ended.expect(75).result
    assert [culprit["rank"] for culprit in result["failures_survived"][0]["culprits"]] == [1]
    assert result["resumed_from_step"] > 0
    if "backup" in option:
        assert result["samples"] + result["dropped_samples"] == result["steps"] * 32
    else:
        for folder in ("run", "calm"):
            train(job, "--eval-every 0 --steps", result["steps"] + 10, "--out", folder, ranks=2)
        assert_tensors_close(load_weights("run"), load_weights("calm"), atol=1e-5)


def test_a_rank_that_is_steps_ahead_of_a_slow_one_raises_no_alarm():
    job = "--data synthetic:rows=8192,features=1024 --model 1024,relu,1024,relu,1 --batch-size 4096 --threads 1"
    result = with_a_slow_rank(job, "--steps 4 --staleness 3 --timeout 1", times=10).result
    assert result["straggler"]["seconds"] > 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--balance --data part{rank}.csv", "each has only its own"),
        ("--staleness 1 --data a.svm", "is for dense gradients"),
        ("--staleness 65", "at most 64"),
        ("--backup-ranks 1 --reproducible", "--reproducible cannot hold"),
        ("--backup-ranks 1 --data part{rank}.csv", "the largest shards"),
        ("--backup-ranks 1 --balance", "leave one out"),
        ("--backup-ranks 1 --staleness 1", "leave one out"),
        ("--backup-ranks 1", "must be below the job's 1 rank"),
    ],
)
def test_refusals(options, words):
    assert words in refusal("train", options)
