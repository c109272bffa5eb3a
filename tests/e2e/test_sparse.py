"""LIBSVM data, the sparse first layer and FTRL."""

from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, classification, load_weights, save_npy
from harness import evaluate, lockstep, train

X, CLASSES = classification(61, features=90)
X[np.random.default_rng(1).random(X.shape) > 0.06] = 0
X[:, 40] = X[7] = 0  # A feature that no row has, and a row that has none.
X[0, 0] = X[-1, -1] = 1
CLICKS = CLASSES % 2


def save_libsvm(x, y, name="train.svm", first_index=1):
    pairs = (" ".join(f"{i + first_index}:{float(row[i])}" for i in np.flatnonzero(row)) for row in x)
    Path(name).write_text("".join(f"{label} {text}\n" for label, text in zip(y, pairs, strict=True)))
    return name


@pytest.mark.sanitize
def test_plain_sgd_gives_the_dense_result_on_any_rank_count():
    # The last batch has one row, so some ranks have none.
    options = "--model 7,relu,3 --optimizer sgd --lr 0.3 --clip-norm 0.4 --batch-size 20 --epochs 3"
    dense = train(save_npy(X, CLASSES), save_npy(X, CLASSES, role="eval-"), options, "--out dense")
    data = save_libsvm(X, CLASSES)
    for ranks in (None, 2, 3):
        result = train("--data", data, "--eval-data", data, options, f"--out on-{ranks}", ranks=ranks)
        assert_tensors_close(load_weights(f"on-{ranks}"), load_weights("dense"), atol=1e-6)
        assert result["eval"]["loss"] == pytest.approx(dense["eval"]["loss"], rel=1e-5)
    for weights, rows in (("dense", ["--data", data]), ("on-2", save_npy(X, CLASSES))):
        assert evaluate(f"--weights {weights}/model.safetensors", rows)["loss"] == pytest.approx(
            dense["eval"]["loss"], rel=1e-5
        )


def momentum(weight, gradient, velocity, unused, _step):
    velocity = 0.9 * velocity + gradient + 0.1 * weight
    return weight - 0.2 * velocity, velocity, unused


def adamw(weight, gradient, mean, square, step):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return weight * (1 - 0.2 * 0.01) - 0.2 * direction, mean, square


@pytest.mark.parametrize(("rule", "optimizer"), [(momentum, "sgd --momentum 0.9 --weight-decay 0.1"), (adamw, "adamw")])
def test_only_touched_weights_and_their_state_change(rule, optimizer):
    data = ["--data", save_libsvm(X, 2 * CLICKS - 1)]
    train(data, "--steps 0 --out start")
    train(data, "--optimizer", optimizer, "--lr 0.2 --batch-size 10 --steps 6 --no-shuffle --out run", ranks=2)

    start = load_weights("start")
    state = np.zeros((3, 91))
    state[0] = np.append(start["0.weight"], start["0.bias"])
    for step in range(6):
        rows = slice(10 * step, 10 * step + 10)
        x = np.column_stack([X[rows], np.ones(10)])
        gradient = x.T @ (1 / (1 + np.exp(-x @ state[0])) - CLICKS[rows]) / 10
        state = np.where(x.any(axis=0), rule(state[0], gradient, state[1], state[2], step + 1), state)
    assert_tensors_close(load_weights("run"), {"0.weight": state[:1, :-1], "0.bias": state[0, -1:]}, atol=2e-5)
    assert load_weights("run")["0.weight"][0, 40] == start["0.weight"][0, 40]


def test_ftrl_follows_tensorflows_formula_on_sparse_and_dense_data():
    weight, linear, accumulator = np.zeros(91), np.zeros(91), np.full(91, 0.1)
    for first in range(0, 60, 10):
        x = np.column_stack([X[first : first + 10], np.ones(10)])
        gradient = x.T @ (1 / (1 + np.exp(-x @ weight)) - CLICKS[first : first + 10]) / 10
        grown = accumulator + gradient**2
        linear += gradient - (np.sqrt(grown) - np.sqrt(accumulator)) / 0.5 * weight
        weight = np.where(abs(linear) > 0.04, (np.sign(linear) * 0.04 - linear) / (np.sqrt(grown) / 0.5 + 2 * 0.3), 0)
        accumulator = grown
    assert 10 < np.count_nonzero(weight) < 80

    options = "--model 1 --optimizer ftrl --lr 0.5 --l1 0.04 --l2 0.3 --batch-size 10 --steps 6 --no-shuffle"
    for name, data in (("sparse", ["--data", save_libsvm(X, CLICKS)]), ("dense", save_npy(X, CLICKS))):
        train(data, options, "--out", name, ranks=2)
        assert_tensors_close(load_weights(name), {"0.weight": weight[None, :-1], "0.bias": weight[-1:]}, atol=1e-6)
        assert np.count_nonzero(load_weights(name)["0.weight"]) == np.count_nonzero(weight[:-1])


@pytest.mark.parametrize("optimizer", ["adam --model 5,tanh,3", "ftrl --l1 0.01"])
def test_resuming_from_a_checkpoint_gives_the_same_bits(optimizer):
    options = ["--data", save_libsvm(X, CLASSES), "--lr 0.1 --batch-size 9 --optimizer", optimizer]
    train(options, "--steps 5 --out run", ranks=2)
    resumed = train(options, "--steps 12 --out run", ranks=2)
    assert resumed["resumed_from_step"] == 5
    assert resumed["weights_hash"] == train(options, "--steps 12", ranks=2)["weights_hash"]


def test_shards_agree_on_the_width_and_the_first_index():
    # Only the first shard has index 0, and only the last has the greatest.
    x = X.copy()
    x[1:, 0] = x[:-1, -1] = 0
    for rank, rows in enumerate((slice(0, 50), slice(0, 0), slice(50, 61))):
        save_libsvm(x[rows], CLASSES[rows], f"part-{rank}.svm", first_index=0)
    options = "--optimizer sgd --lr 0.5 --batch-size 61 --epochs 3"
    assert train("--data part-{rank}.svm", options, "--out shards", ranks=3)["samples"] == 3 * 61
    train(save_npy(x, CLASSES), options, "--model 3 --out dense")
    assert_tensors_close(load_weights("shards"), load_weights("dense"), atol=1e-6)


def test_a_rank_may_touch_many_features():
    x = np.random.default_rng(2).random((2, 70_000), dtype=np.float32) / 100
    options = "--model 1 --optimizer sgd --lr 0.1 --epochs 2"
    train("--data", save_libsvm(x, [0, 1]), options, "--out sparse", ranks=2)
    train(save_npy(x, np.arange(2)), options, "--out dense")
    assert_tensors_close(load_weights("sparse"), load_weights("dense"), atol=1e-7)


def test_a_gradient_that_overflows_is_traced_to_its_rank_and_layer():
    Path("train.svm").write_text("0.5 1:1\n1e10 2:1e30\n")
    train("--data train.svm --loss mse --optimizer ftrl --steps 0 --out zeros")
    options = "--data train.svm --init zeros/model.safetensors --no-shuffle"
    failure = lockstep("train --json", options, ranks=2).expect(5).result["failure"]
    assert "step 1 on rank 1, in the gradient of layer 0" in failure["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--device cuda", "sparse data is for CPUs"),
        ("--model dropout,1", "needs a dense layer first"),
        ("--normalize standard", "would fill in the zeros"),
        ("--l1 0.1", "--l1 and --l2 are for FTRL"),
        ("--features 3", "train.svm, line 2, column 3: index 4 is beyond"),
        ("--features 2000000000 --model 4096,1", "not enough memory"),
    ],
)
def test_refusals(options, message):
    Path("train.svm").write_text("1 1:1\n0 4:1\n")
    assert message in lockstep("train --data train.svm", options).expect(2).stderr


def test_a_bad_row_in_one_shard_is_reported_once():
    Path("part-0.svm").write_text("1 1:1\n")
    Path("part-1.svm").write_text("1 1:1\n0 2:1 2:3\n")
    ended = lockstep("train --data part-{rank}.svm", ranks=2).expect(2)
    assert ended.stderr.count("part-1.svm, line 2, column 7: index 2 is in this row twice") == 1


def test_any_precision_is_taken():
    Path("train.svm").write_text("1 1:1\n0 4:1\n")
    plain, rounded = (
        lockstep("train --json --data train.svm", more).expect(0).result for more in ("", "--precision bf16")
    )
    assert rounded["train_loss"] == pytest.approx(plain["train_loss"], rel=0.02)
