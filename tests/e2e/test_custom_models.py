"""Models that a program defines with the builder, and labels with a shape, beside their PyTorch twins."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from files import assert_tensors_close, load_tensors, load_weights, save_npy
from harness import BIN, launch, refusal

pytestmark = pytest.mark.pytorch

ROWS, BATCH, RATE = 20, 7, 0.02
SGD = f"--optimizer sgd --lr {RATE} --batch-size {BATCH} --epochs 1 --no-shuffle"
IMAGE = (2, 6, 10)
CONVOLUTIONS = "conv:4,tanh,conv:1:1"
MODELS = {
    "@pixels": ("Pixels", IMAGE),
    "@mixed": ("Mixed", (56,)),
    "@tagger": ("Tagger", (5, 8)),
    "@gated": ("Gated", (6,)),
    CONVOLUTIONS: ("convolutions", IMAGE),
}


def custom(*arguments, code=0, **settings):
    return launch(BIN / "custom-models", arguments, "--json", **settings).expect(code).result


class Case:
    """A twin with seeded weights, which are saved as start.safetensors, and data for it."""

    def __init__(self, name, loss="ce"):
        self.twins, self.reference = import_module("custom_twins"), import_module("reference")
        self.twins.torch.manual_seed(0)
        self.model, self.loss = getattr(self.twins, MODELS[name][0])().double(), loss
        self.reference.save(self.model, "start.safetensors")
        self.reference.load(self.model, "start.safetensors")
        rng = np.random.default_rng(0)
        self.x = rng.normal(size=(ROWS, *MODELS[name][1])).astype(np.float32)
        shape = self.outputs().shape
        self.class_axis = 1 if len(shape) == 4 else -1
        if loss == "ce":
            self.y = rng.integers(3, size=np.delete(shape, self.class_axis))
            if self.y.ndim > 1:
                self.y[::2, 1:3] = -100
        else:
            self.y = (rng.normal(size=shape) if loss == "mse" else rng.integers(2, size=shape)).astype(np.float32)
        self.data = save_npy(self.x, self.y)
        self.start = [self.data, "--init start.safetensors --model", name]

    def outputs(self):
        return self.reference.outputs(self.model, self.x).detach().numpy()

    def trained_weights(self):
        self.twins.train(self.model, self.loss, self.x, self.y, BATCH, RATE)
        return self.reference.weights(self.model)


@pytest.mark.parametrize(
    ("name", "loss", "ranks", "options"),
    [
        pytest.param("@pixels", "ce", None, "", marks=pytest.mark.sanitize),
        ("@pixels", "ce", 3, "--sharding full --activation-checkpointing on --micro-batch-size 2"),
        ("@pixels", "mse", 2, ""),
        ("@pixels", "bce", None, "--reproducible"),
        ("@pixels", "dice", 2, ""),
        pytest.param("@mixed", "ce", None, "", marks=pytest.mark.sanitize),
        ("@mixed", "mse", 3, "--sharding full --activation-checkpointing on"),
        ("@tagger", "ce", 2, ""),
        ("@tagger", "mse", None, ""),
        ("@gated", "ce", 2, ""),
        (CONVOLUTIONS, "bce", 2, ""),
    ],
)
def test_it_trains_as_its_twin(name, loss, ranks, options):
    case = Case(name, loss)
    part = "loss" if loss == "dice" else "layer" if name == "@gated" else ""
    custom("train", case.start, SGD, options, "--out run", ranks=ranks, env={"CUSTOM_PART": part})
    assert_tensors_close(load_weights("run"), case.trained_weights(), atol=2e-5)


@pytest.mark.parametrize("name", ["@pixels", "@tagger"])
def test_evaluation_and_predictions_go_by_each_position(name):
    case = Case(name)
    torch = case.twins.torch
    model = [case.data, "--weights start.safetensors --loss ce --model", name]
    logits = torch.tensor(case.outputs())
    custom("predict", model, "--output p.npy", ranks=3)
    np.testing.assert_allclose(np.load("p.npy"), logits.softmax(case.class_axis), atol=1e-5)
    assert ".npy file" in custom("predict", model, "--output p.csv", code=2)["failure"]["message"]

    metrics = custom("eval", model, ranks=3)["eval"]
    predicted, actual = logits.argmax(case.class_axis).numpy()[case.y >= 0], case.y[case.y >= 0]
    ious = [((predicted == c) & (actual == c)).sum() / ((predicted == c) | (actual == c)).sum() for c in range(3)]
    loss = float(case.twins.cross_entropy(logits, torch.tensor(case.y)))
    expected = {"loss": loss, "accuracy": np.mean(predicted == actual), "mean_iou": np.mean(ious), "samples": ROWS}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-5)


def test_labels_may_have_their_channels_last_but_no_other_shape():
    case = Case("@pixels", "mse")
    expected = custom("train", case.start, SGD)["weights_hash"]
    save_npy(case.x, case.y.transpose(0, 2, 3, 1))
    assert custom("train", case.start, SGD)["weights_hash"] == expected
    for labels, words in [
        (np.zeros((ROWS, 10, 6)), "gives 3x6x10 for each sample, and train-y.npy has 10x6 labels"),
        (np.zeros(ROWS), "end the model in a dense layer"),
        (np.full((ROWS, 6, 10), 255), "label it -100"),
        (np.full((ROWS, 6, 10), -100), "nothing to learn"),
    ]:
        assert words in custom("train", case.start, save_npy(case.x, labels), code=2)["failure"]["message"]


def test_augmentation_that_would_part_pixels_from_their_labels_is_refused():
    assert "--augment" in custom("train", Case("@pixels").start, "--augment flip", code=2)["failure"]["message"]


def test_a_resumed_run_on_other_ranks_ends_with_the_same_bits():
    job = [
        Case("@pixels").data,
        "--model @pixels --reproducible --eval-split 0.2 --class-weight balanced --batch-size 8",
    ]
    custom("train", job, "--out run --steps 3", ranks=3)
    resumed = custom("train", job, "--out run --steps 5", ranks=2)
    assert (resumed["resumed_from_step"], resumed["weights_hash"]) == (
        3,
        custom("train", job, "--steps 5")["weights_hash"],
    )
    assert "only a program that defines it" in refusal("eval --weights run", job[0])


def test_a_model_that_has_lost_layers_does_not_resume():
    job = ["train", Case("@mixed").data, "--model @mixed --out run"]
    custom(job, "--steps 1")
    saved = Path("run/model.safetensors").read_bytes()
    assert "has no place" in custom(job, "--steps 2", env={"CUSTOM_PART": "shortened"}, code=2)["failure"]["message"]
    assert Path("run/model.safetensors").read_bytes() == saved


def test_a_batch_without_any_label_changes_nothing():
    case = Case("@pixels")
    case.y[:BATCH] = -100
    custom("train", case.start, save_npy(case.x, case.y), SGD, "--out run", ranks=2)
    case.x, case.y = case.x[BATCH:], case.y[BATCH:]
    assert_tensors_close(load_weights("run"), case.trained_weights(), atol=2e-5)


def test_a_mask_with_a_third_value_is_not_taken_for_quantities():
    case = Case(CONVOLUTIONS, "bce")
    case.y[:, 0, 0, 0] = 255
    assert "whole numbers such as 0 and 255" in refusal("train", case.start, save_npy(case.x, case.y))


def test_pixels_are_not_scaled_twice():
    case = Case("@pixels")
    pixels = np.random.default_rng(0).integers(256, size=case.x.shape, dtype=np.uint8)
    custom("train --model @pixels --steps 1 --out run", save_npy(pixels, case.y))
    loss = custom("eval --weights run", case.data)["eval"]["loss"]
    scaled = ["eval --weights run", save_npy(pixels / np.float32(255), case.y)]
    assert "--normalize none" in custom(scaled, code=2)["failure"]["message"]
    assert custom(scaled, "--normalize none")["eval"]["loss"] == pytest.approx(loss)


def test_the_head_starts_at_the_mean_of_large_targets():
    case = Case("@mixed", "mse")
    job = "train --model @mixed --normalize standard --steps 1"
    assert custom(job, save_npy(case.x, case.y + 1000))["train_loss"] < 10


def test_lora_trains_an_adapter_and_the_head_and_merges_them():
    case = Case("@mixed")
    custom("train", case.start, "--lr 0 --steps 1 --out base")
    job = ["train", case.data, SGD, "--init base --lora 2 --out run"]
    custom(job, "--steps 2", ranks=2)
    shutil.copytree("run", "early")
    custom(job, "--steps 6")
    names = set(load_tensors("run/adapter_model.safetensors"))
    assert {"base_model.model.head.weight", "base_model.model.attn.k.lora_B.weight"} <= names
    custom("export --weights run --output merged")
    losses = [
        custom("eval --weights", weights, case.data)["eval"]["loss"] for weights in ("base", "early", "run", "merged")
    ]
    assert losses[0] > losses[1] > losses[2] == pytest.approx(losses[3], rel=1e-5)
    changed = {name for name, values in load_weights("merged").items() if (values != load_weights("base")[name]).any()}
    layers = ["row", "attn.q", "attn.k", "attn.v", "attn.o", "qkv", "head"]
    assert changed == {f"{layer}.weight" for layer in layers} | {"head.bias"}


def test_the_head_is_the_last_layer_with_a_matrix():
    case = Case("@mixed")
    custom("train", case.start, SGD, "--freeze body --new-head --out run")
    start = load_tensors(Path("start.safetensors"))
    assert {name for name, values in load_weights("run").items() if (values != start[name]).any()} == {
        "head.weight",
        "head.bias",
    }
