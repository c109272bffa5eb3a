"""Convolutional networks, batch norm, micro-batches and fine-tuning, against PyTorch and across rank counts."""

import random

import numpy as np
import pytest

from files import assert_tensors_close, description_of, load_weights, save_idx, save_npy
from harness import as_options, evaluate, lockstep, refusal, train

SGD = {"optimizer": "sgd", "lr": 0.02, "momentum": 0.9}
MODEL = "conv:6,batchnorm,relu,residual(conv:6,tanh),maxpool,flatten,16,batchnorm,relu,3"
DATA = "--data synthetic:rows=59,shape=2x9x8,classes=3 --eval-data synthetic"
JOB = f"{DATA} --model {MODEL} --batch-size 22 --norm-group 3"


def images(rows, *shape, classes=3):
    return np.random.default_rng(rows).normal(size=(rows, *shape)).astype(np.float32), np.arange(rows) % classes


def random_model(seed):
    """Layers, and the shape of their input."""
    choose = random.Random(seed).choice
    shape = choose([1, 2, 3, 5]), choose(range(9, 16)), choose(range(9, 16))

    def extras():
        return choose([[], ["batchnorm"]]) + choose([[], ["relu"], ["relu"], ["gelu"], ["tanh"]])

    def branch(channels, depth=0):
        inner = choose([3, 7, 16])
        nested = [branch(inner, 1)] if depth == 0 and choose([0, 1]) else []
        layers = [f"conv:{inner}:{choose([1, 3])}", *extras(), *nested, f"conv:{channels}:{choose([1, 3, 5])}"]
        return f"residual({','.join(choose([[], ['relu']]) + layers + extras())})"

    layers = []
    for shrinks in ([[], ["maxpool"], ["maxpool:3"]], [[]]):
        channels = choose([1, 5, 16, 19, 32])
        layers += [f"conv:{channels}:{choose([1, 2, 3, 4, 5])}:{choose([1, 1, 2, 3])}", *extras()]
        layers += choose([[], [branch(channels)]]) + choose(shrinks)
    layers += choose([["avgpool"], ["flatten"], [], ["11", *extras(), "residual(6,relu,11)"]])
    return ",".join([*layers, "3"]), shape


def train_twins(reference, model, layers, x, y, batch, *options, **settings):
    """Trains `model` for two epochs, and gives the options with which lockstep should do the same."""
    reference.save(model, "init.safetensors")
    reference.train(model, "ce", x, y, batch, 2, **SGD | settings)
    fixed = f"--init init.safetensors --no-shuffle --model {layers} --batch-size {batch} --epochs 2"
    return save_npy(x, y), fixed, as_options(SGD | settings), options


@pytest.mark.pytorch
@pytest.mark.parametrize("seed", [*range(7), pytest.param(7, marks=pytest.mark.sanitize)])
def test_random_networks_match_pytorch(reference, seed):
    layers, shape = random_model(seed)
    model = reference.sequential(layers, *shape)
    reference.normalize_in_groups(model, 5)
    # A batch's last group has six samples, and an epoch's last batch has one, or three.
    options = train_twins(reference, model, layers, *images(43 + seed % 2 * 2, *shape), 21, "--norm-group 5", lr=0.005)
    for index, ranks in enumerate((1, 2, 3, 5)):
        micro_batches = "--micro-batch-size 5" if (seed + index) % 2 else ""
        train(options, micro_batches, f"--out run{ranks}", ranks=ranks)
        assert_tensors_close(load_weights(f"run{ranks}"), reference.weights(model), atol=1e-4)


@pytest.mark.pytorch
def test_one_group_is_pytorchs_batch_norm(reference):
    x, y = images(40, 2, 9, 8)
    model = reference.sequential(MODEL, 2, 9, 8)
    result = train(train_twins(reference, model, MODEL, x, y, 20), save_npy(x, y, "test", "eval-"), "--out run")
    assert_tensors_close(load_weights("run"), reference.weights(model), atol=1e-4)
    reference.load(model, "run/model.safetensors")
    assert result["eval"]["loss"] == pytest.approx(reference.mean_loss(model.eval(), "ce", x, y).item(), rel=1e-5)


@pytest.mark.pytorch
@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50"])
def test_pytorch_loads_a_resnet_and_scores_it_alike(reference, name):
    x, y = images(6, 3, 37, 33)
    data = save_npy(x, y), save_npy(x, y, "test", "eval-")
    result = train(data, "--model", name, "--optimizer sgd --lr 1e-5 --steps 2 --out run")
    model = reference.sequential(name, 3, 37, 33, outputs=3)
    reference.load(model, "run/model.safetensors")
    assert result["eval"]["loss"] == pytest.approx(reference.mean_loss(model.eval(), "ce", x, y).item(), rel=1e-3)


@pytest.mark.pytorch
def test_a_resnet_trains_as_in_pytorch(reference):
    model = reference.sequential("resnet18", 3, 40, 40, outputs=3)
    reference.normalize_in_groups(model, 6)
    options = train_twins(reference, model, "resnet18", *images(12, 3, 40, 40), 12, "--norm-group 6", lr=1e-4)
    train(options, "--out run", ranks=2)
    assert_tensors_close(load_weights("run"), reference.weights(model), rtol=1e-4, atol=1e-4)


@pytest.mark.pytorch
@pytest.mark.parametrize(("words", "frozen"), [("body", range(9)), ("0,1,6", (0, 1, 6)), ("3.0,7", (3, 7))])
def test_what_is_frozen_stays_and_the_rest_learns_as_in_pytorch(reference, words, frozen):
    model = reference.sequential(MODEL, 2, 9, 8)
    reference.normalize_in_groups(model, 4)
    reference.freeze(*(model[index] for index in frozen))
    before = reference.weights(model)
    options = train_twins(reference, model, MODEL, *images(32, 2, 9, 8), 16, "--norm-group 4", weight_decay=0.1)
    train(options, "--freeze", words, "--out run", ranks=3)
    after = load_weights("run")
    assert_tensors_close(after, reference.weights(model), atol=1e-4)
    assert {int(name[0]) for name in after if (after[name] != before[name]).any()} == {0, 1, 3, 6, 7, 9} - {*frozen}


def test_a_new_head_on_a_dense_model():
    train("--data synthetic:classes=5 --model 12,relu,auto --steps 5 --out old")
    other = "--data synthetic:classes=7 --init old --steps 5 --out new"
    train(other, "--new-head --freeze body", ranks=2)
    old, new = load_weights("old"), load_weights("new")
    assert (old["2.weight"].shape, new["2.weight"].shape) == ((5, 12), (7, 12))
    assert (new["0.weight"] == old["0.weight"]).all()
    assert "under which no tensor lies" in refusal("train --freeze 1")
    assert "nothing to train" in refusal("train --freeze 0,2")
    assert "--init" in refusal("train --new-head")


def test_micro_batches_of_a_dense_model_change_only_the_rounding():
    job = "--data synthetic:rows=90,classes=3 --model 20,layernorm,relu,dropout:0.3,3 --batch-size 41 --epochs 2"
    train(job, as_options(SGD), "--class-weight balanced --out whole")
    for ranks, size in ((None, 1), (2, 8)):
        train(job, as_options(SGD), f"--class-weight balanced --micro-batch-size {size} --out {size}", ranks=ranks)
        assert_tensors_close(load_weights(str(size)), load_weights("whole"), atol=1e-5)


@pytest.mark.sanitize
def test_reproducible_bits_survive_a_restart_on_other_ranks():
    job = JOB, "--reproducible --augment flip,crop:2 --micro-batch-size 3 --pieces 3 --steps 8"
    expected = train(job, "--threads 1")["weights_hash"]
    assert train(job, "--threads 3")["weights_hash"] == expected
    train(job, "--steps 4 --out run", ranks=5)
    assert train(job, "--out run", ranks=2)["weights_hash"] == expected


def test_a_run_resumes_exactly_and_on_other_ranks_to_rounding():
    job = JOB, as_options(SGD), "--nesterov --augment flip,crop:2 --steps 8"
    expected = train(job, "--out whole", ranks=2)
    for ranks in (2, 3):
        train(job, f"--steps 4 --out run{ranks}", ranks=2)
        resumed = train(job, f"--out run{ranks}", ranks=ranks)
        assert ranks != 2 or resumed["weights_hash"] == expected["weights_hash"]
        assert_tensors_close(load_weights(f"run{ranks}"), load_weights("whole"), atol=1e-4)
    for change in ("--norm-group 4", "--augment flip", "--label-smoothing 0.1", "--freeze 0", "--decay matrices"):
        assert change.split()[0] in refusal("train", job, "--out whole", change)


@pytest.mark.parametrize("more", ["", "--micro-batch-size 2"])
def test_a_nan_is_traced_and_leaves_the_statistics_alone(more):
    x, y = images(24, 2, 9, 8)
    job = f"--model {MODEL} --no-shuffle --batch-size 8 --norm-group 2 --checkpoint-every 1", more
    x[21, 1, 4, 4] = np.nan
    message = lockstep("train --json --out run", save_npy(x, y), job, ranks=2).expect(5).result["failure"]["message"]
    assert "began in step 3 on rank 1, in the input of layer 0: row 21, channel 1, y 4, x 4" in message
    assert np.isfinite(evaluate("--weights run/checkpoint-2.safetensors", save_npy(x[:8], y[:8]))["loss"])


def test_too_few_groups_for_the_ranks_are_warned_of():
    ended = lockstep("train", JOB, "--norm-group 11 --steps 1", ranks=3).expect(0)
    assert "only 2 of the 3 ranks have work; lower --norm-group, or raise --batch-size" in ended.stderr


def test_arrays_keep_their_shape_and_bytes_are_scaled():
    pixels, y = np.random.default_rng(0).integers(256, size=(12, 3, 7, 6), dtype=np.uint8), np.arange(12) % 3

    def weights(*data):
        return train(data, "--model conv:4,relu,auto --steps 3")["weights_hash"]

    expected = weights(save_npy(pixels, y))
    assert weights(save_npy(pixels.transpose(0, 2, 3, 1), y)) == expected
    assert weights(save_npy(pixels.reshape(12, -1), y), "--input-shape 3x7x6") == expected
    assert weights(save_npy(pixels, y), "--normalize none") != expected
    save_idx("grey.idx", pixels[:, 0])
    save_idx("labels.idx", y)
    assert weights("--data grey.idx --labels labels.idx") == weights(save_npy(pixels[:, :1], y))
    assert "--input-shape" in refusal("train --model conv:4,auto", save_npy(pixels.reshape(12, -1), y))


def test_a_model_remembers_the_shape_of_its_input():
    x, y = images(12, 2, 9, 8)
    result = train(save_npy(x, y), save_npy(x, y, "test", "eval-"), f"--model {MODEL} --steps 2 --out run")
    assert description_of("run/model.safetensors")["version"] == 4
    assert evaluate("--weights run", save_npy(x.reshape(12, -1), y))["loss"] == result["eval"]["loss"]
    assert "the model takes 2x9x8" in refusal("eval --weights run", save_npy(*images(12, 2, 8, 9)))


def test_a_dry_run_shows_each_layer():
    shown = lockstep("train --dry-run", JOB).expect(0).stderr
    assert "layer 0 (conv, 6 of 3x3): gives 6x9x8; 114 parameters; 7,776 multiply-adds" in shown
