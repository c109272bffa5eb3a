"""--resume-from: a new run that continues another, with a new rate, schedule, length or batch size."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, classification, load_tensors, load_weights, metadata_of, save_npy
from harness import refusal, train
from scenarios import scenario

ROWS, EPOCHS = 23, 4
LANGUAGE_MODEL = "--model gpt2:layers=1,heads=2,width=16 --context 8 --batch-size 4"


def orders_of_epochs():
    """Each row has a feature of its own, so the weight that a step changes shows its row."""
    data = save_npy(np.eye(ROWS, dtype=np.float32), np.full(ROWS, 9, np.float32), "eye")
    job = [data, "--model 1 --loss mse --normalize none --optimizer sgd --batch-size 1 --checkpoint-every 1"]
    train(job, f"--out order --keep 999 --epochs {EPOCHS}")
    weights = [load_tensors(f"order/checkpoint-{step + 1}.safetensors")["0.weight"] for step in range(ROWS * EPOCHS)]
    rows = [np.abs(after - before).argmax() for before, after in itertools.pairwise(weights)]
    first = set(range(ROWS)).difference(rows[: ROWS - 1]).pop()
    orders = np.reshape([first, *rows], (EPOCHS, ROWS))
    assert (np.sort(orders) == np.arange(ROWS)).all()
    return orders


@pytest.mark.pytorch
def test_a_cosine_run_that_is_cut_short_continues_as_a_pytorch_loop_does(reference):
    x, y = classification(ROWS)
    model = reference.sequential("8,tanh,3", 6)
    reference.save(model, "init.safetensors")
    first = "--init init.safetensors --model 8,tanh,3 --optimizer adam --schedule cosine --normalize none"
    train(save_npy(x, y), first, "--lr 0.02 --batch-size 4 --epochs 3 --checkpoint-every 8 --out first", ranks=2)
    then = f"--resume-from first/checkpoint-8.safetensors --lr 0.01 --batch-size 7 --epochs {EPOCHS}"
    result = train(then, "--out second --checkpoint-every 11", ranks=3)

    # The first run's 8 steps are an epoch and 8 rows.
    one, two, *rest = orders_of_epochs()
    cuts = [(one, 4), (two[:8], 4), (two[8:], 7), *((order, 7) for order in rest)]
    batches = [rows[start : start + size] for rows, size in cuts for start in range(0, len(rows), size)]
    adam = reference.OPTIMIZERS["adam"](model.parameters())
    for step, rows in enumerate(batches):
        # The new cosine begins at the share of all samples that have been seen.
        seen = (ROWS + 8) / (ROWS * EPOCHS)
        rate, done = (0.02, step / 18) if step < 8 else (0.01, seen + (1 - seen) * (step - 8) / (len(batches) - 8))
        adam.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * done)) / 2
        adam.zero_grad()
        reference.mean_loss(model, "ce", x[rows], y[rows]).backward()
        adam.step()
    assert (result["resumed_from_step"], result["steps"], result["samples"]) == (8, len(batches), ROWS * EPOCHS)
    assert_tensors_close(load_weights("second"), reference.weights(model), atol=1e-5)

    # The new run resumes by itself, with its own batches.
    assert json.loads(metadata_of("second/checkpoint-11.safetensors")["lockstep.checkpoint"])["version"] == 4
    for name in (f"checkpoint-{len(batches)}.safetensors", "result.json"):
        Path("second", name).unlink()
    again = train("--out second", ranks=3)
    assert (again["resumed_from_step"], again["weights_hash"]) == (11, result["weights_hash"])


@pytest.mark.parametrize(
    "job",
    [
        "--schedule cosine",
        f"{LANGUAGE_MODEL} --sharding full",
        "--staleness 2",
        "--patience 9 --eval-every 3 --eval-split 0.1",
    ],
)
def test_with_nothing_changed_it_ends_as_the_first_run_did(job):
    first = train(job, "--reproducible --steps 20 --checkpoint-every 7 --out first", ranks=2)
    files = {path: path.read_bytes() for path in Path("first").rglob("*") if path.is_file()}
    second = train("--resume-from first/checkpoint-7.safetensors --out second", ranks=3)
    assert (second["resumed_from_step"], second["weights_hash"]) == (7, first["weights_hash"])
    assert files == {path: path.read_bytes() for path in Path("first").rglob("*") if path.is_file()}


def test_a_folder_gives_its_newest_checkpoint_and_the_run_is_saved_by_default():
    train("--steps 20 --schedule cosine --out first")
    assert train("--resume-from first --steps 40 --patience 2 --eval-data synthetic")["resumed_from_step"] == 20
    assert len(list(Path("runs").glob("*/checkpoint-40.safetensors"))) == 1


@pytest.mark.parametrize("length", ["--epochs 10", "--steps 320"])
@pytest.mark.parametrize("batch_size", [4, 256])
def test_the_rate_does_not_jump_with_the_batch_size(length, batch_size):
    train(length, "--schedule cosine --checkpoint-every 160 --out first")
    train("--resume-from first/checkpoint-160.safetensors --out second --batch-size", batch_size)
    first_line = json.loads(Path("second/metrics.jsonl").read_text().splitlines()[0])
    assert first_line["learning_rate"] == pytest.approx(0.0005, rel=0.01)


def test_it_does_not_take_one_run_for_another():
    for name in ("a", "c"):
        train("--steps 5 --out", name)
    for spelling in ("a", "./a/"):
        assert train("--steps 9 --out b --resume-from", spelling)["steps"] == 9
    assert "did not begin with --resume-from c" in refusal("train --resume-from c --steps 9 --out b")


def test_a_changed_rate_points_to_it():
    train("--steps 5 --out first")
    assert "as --resume-from" in refusal("train --out first --steps 9 --lr 0.5")
    assert "as --init" in refusal("train --out first --steps 9 --seed 5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("first --steps 9 --out first", "choose another --out"),
        ("first/checkpoint-5.safetensors --steps 9 --out first", "choose another --out"),
        ("first --steps 9 --out other", "choose another --out"),
        ("first", "leaves none to do"),
        ("first --steps 9 --seed 1", "--seed was 0 and is now 1"),
        ("first --steps 9 --optimizer sgd", "--optimizer was"),
        ("first/model.safetensors", "is for --init"),
        ("missing", "does not exist"),
        (".", "holds no checkpoint"),
        ("other --steps 9 --batch-size 3", "gradients in flight"),
    ],
)
def test_it_refuses(options, message):
    train("--steps 5 --out first")
    train("--steps 5 --staleness 1 --out other")
    assert message in refusal("train --resume-from", options)


@pytest.mark.cluster
def test_a_restart_resumes_the_new_run_and_not_the_old_one():
    train("--steps 5 --out first")
    ended = scenario(
        """start -n 2 -- ./noted $LOCKSTEP train --json --resume-from first --out run --steps 999999999 \\
          --batch-size 7 --eval-every 0 --timeout 2 --checkpoint-every 300ms
        await saved; kill -KILL $(cat pid1); await saves_after 'restart 1,'; kill -TERM $job; finish"""
    )
    assert ended.expect(75).result["resumed_from_step"] > 5
