"""lockstep against real PyTorch, from the same weights and in the same order of samples."""

import json

import numpy as np
import pytest

from files import assert_tensors_close, classification, load_weights, save_npy
from harness import BIN, Word, as_options, evaluate, run, train

pytestmark = pytest.mark.pytorch

# A gradient is read back as (before - after) / rate. At this rate the weight's own rounding adds under 1e-9 to it.
GRADIENT_RATE = 2**16


def probe(**request):
    return np.array(run(BIN / "maths-probe", Word(json.dumps(request))).expect(0).result)


def labels_for(loss, rows, outputs):
    random = np.random.default_rng(1)
    if loss == "ce":
        return np.arange(rows) % outputs
    shape = (rows, outputs) if outputs > 1 else rows
    return (random.integers(2, size=shape) if loss == "bce" else random.normal(size=shape)).astype(np.float32)


def train_from(reference, model, x, y, *options):
    reference.save(model, "init.safetensors")
    return train(save_npy(x, y), "--init init.safetensors --no-shuffle --out run", options, ranks=2)


def check_gradients(reference, model, layers, loss, x, y):
    options = f"--model {layers} --loss {loss} --optimizer sgd --lr {GRADIENT_RATE} --batch-size {len(x)} --steps 1"
    result = train_from(reference, model, x, y, options)
    before = reference.weights(model)
    gradients = {name: (before[name] - after) / GRADIENT_RATE for name, after in load_weights("run").items()}

    expected = reference.mean_loss(model, loss, x, y)
    expected.backward()
    assert result["train_loss"] == pytest.approx(expected.item(), rel=1e-5)
    assert_tensors_close(gradients, reference.gradients(model), rtol=1e-4, atol=1e-6)
    assert all(np.abs(gradient).max() > 1e-3 for gradient in gradients.values()), "too small to tell anything"


@pytest.mark.parametrize(
    ("layers", "loss"),
    [
        ("5", "ce"),
        ("37,relu,19,relu,5", "ce"),
        ("37,gelu,5", "ce"),
        ("37,silu,19,gelu_tanh,5", "ce"),
        ("37,tanh,1", "bce"),
        ("37,sigmoid,3", "bce"),
        ("37,layernorm,1", "mse"),
        ("layernorm,37,relu,3,tanh", "mse"),
        pytest.param("tanh,67,layernorm,gelu,relu,130,sigmoid,7", "ce", marks=pytest.mark.sanitize),
    ],
)
def test_gradients(reference, layers, loss):
    x = 2 * classification(rows=45, features=13)[0]
    model = reference.sequential(layers, 13)
    check_gradients(reference, model, layers, loss, x, labels_for(loss, len(x), reference.outputs(model, x).shape[1]))


@pytest.mark.parametrize(("outputs", "loss"), [(4, "ce"), (1, "bce")])
def test_gradients_with_logits_that_overflow_exp(reference, outputs, loss):
    # Whole numbers keep the logits exact in float32, so that only the loss is on trial.
    x = np.random.default_rng(2).integers(-3, 4, size=(45, 13)).astype(np.float32)
    model = reference.sequential(str(outputs), 13)
    for parameter in model.parameters():
        parameter.data.mul_(400).round_()
    logits = reference.outputs(model, x)
    assert min(-logits.min(), logits.max()) > 500
    check_gradients(reference, model, str(outputs), loss, x, labels_for(loss, len(x), outputs))


def test_gradients_through_dropout(reference):
    layers = "37,relu,dropout:0.3,19,dropout:0.6,5"
    x = 2 * classification(rows=45, features=13)[0]
    model = reference.sequential(layers, 13)
    for index, columns in ((2, 37), (4, 19)):
        rate = model[index].p
        factors = probe(seed=0, step=0, layer=index, rate=rate, rows=len(x), columns=columns).reshape(-1, columns)
        assert np.mean(factors == 0) == pytest.approx(rate, abs=0.05)
        reference.fix_dropout(model[index], factors)
    check_gradients(reference, model, layers, "ce", x, labels_for("ce", len(x), 5))


def case_name(settings):
    return ",".join(f"{name}={value}" for name, value in settings.items()) or "plain"


@pytest.mark.parametrize(
    "schedule",
    [
        {},
        {"warmup_steps": 5},
        {"schedule": "cosine"},
        {"schedule": "cosine", "warmup_steps": 7},
        {"schedule": "linear", "min_lr": 0.0004},
        {"schedule": "cosine", "warmup_steps": 3, "min_lr": 0.0004},
        {"schedule": "linear"},
        {"schedule": "linear", "warmup_steps": 7, "clip_norm": 3},
    ],
    ids=case_name,
)
@pytest.mark.parametrize(
    "optimizer",
    [
        {"optimizer": "sgd"},
        {"optimizer": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.1},
        {"optimizer": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True},
        {"optimizer": "adamw", "lr": 0.05, "betas": [0.8, 0.95], "eps": 1e-4},
        {"optimizer": "adam"},
        {"optimizer": "adam", "lr": 0.05, "weight_decay": 0.1},
        {"optimizer": "adamw", "lr": 0.05},
        {"optimizer": "adamw", "lr": 0.05, "weight_decay": 0.3},
    ],
    ids=case_name,
)
def test_updates_from_the_same_gradients(reference, optimizer, schedule):
    random = np.random.default_rng(3)
    weights = random.normal(size=37).astype(np.float32).tolist()
    # From gradients far below Adam's epsilon to ones whose norm is clipped on some steps.
    gradients = (random.normal(size=(30, 37)) * np.logspace(-10, 0.5, 37)).astype(np.float32).tolist()
    actual = probe(weights=weights, gradients=gradients, **optimizer, **schedule)
    expected = reference.weights_by_step(weights, gradients, **optimizer, **schedule)
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-6)


def train_both(reference, epochs, **settings):
    """Five steps an epoch, the last of them short. Gives PyTorch's weights, having compared the losses."""
    layers = "24,layernorm,gelu,16,relu,3"
    x, y = classification(rows=70)
    model = reference.sequential(layers, x.shape[1])
    result = train_from(
        reference, model, x, y, f"--model {layers} --batch-size 16 --epochs {epochs}", as_options(settings)
    )
    loss = reference.train(model, "ce", x, y, batch=16, epochs=epochs, **settings)
    assert result["train_loss"] == pytest.approx(loss, rel=1e-3)
    return reference.weights(model)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"momentum": 0.9, "weight_decay": 0.05, "schedule": "cosine", "warmup_steps": 4},
        {"momentum": 0.5, "clip_norm": 0.6, "schedule": "linear"},
        {"weight_decay": 0.2, "decay": "matrices", "label_smoothing": 0.1, "schedule": "cosine", "min_lr": 0.05},
    ],
    ids=case_name,
)
def test_weights_after_20_steps_of_sgd(reference, settings):
    expected = train_both(reference, epochs=4, optimizer="sgd", lr=0.1, **settings)
    assert_tensors_close(load_weights("run"), expected, atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"optimizer": "adam", "weight_decay": 0.05}, {"optimizer": "adamw", "eps": 0.01}], ids=case_name
)
def test_loss_after_100_steps_of_adam(reference, settings):
    train_both(reference, epochs=20, **settings)


def check_metrics(reference, model, metrics, x, y):
    model.eval()
    assert metrics["samples"] == len(x)
    assert metrics["loss"] == pytest.approx(reference.mean_loss(model, "ce", x, y).item(), rel=1e-5)
    assert metrics["accuracy"] == pytest.approx(np.mean(reference.outputs(model, x).argmax(dim=1).numpy() == y))


def test_pytorch_loads_our_model_and_scores_it_alike(reference):
    layers = "16,layernorm,relu,dropout:0.3,3"
    x, y = classification(rows=101, seed=1)
    data = save_npy(*classification(rows=200)), save_npy(x, y, "test", "eval-")
    result = train(data, "--model", layers, "--epochs 3 --out run", ranks=3)
    model = reference.sequential(layers, x.shape[1])
    reference.load(model, "run/model.safetensors")
    check_metrics(reference, model, result["eval"], x, y)


def test_we_load_pytorchs_model_and_score_it_alike(reference):
    layers = "16,gelu,dropout:0.5,3"
    x, y = classification(rows=101)
    model = reference.sequential(layers, x.shape[1])
    reference.save(model, "torch.safetensors")
    metrics = evaluate("--weights torch.safetensors --model", layers, save_npy(x, y), ranks=2)
    check_metrics(reference, model, metrics, x, y)
