"""The same models, losses and optimizers in PyTorch. It computes in float64, so any rounding is lockstep's."""

import math

import torch
from safetensors.torch import load_file, save_file
from torch import nn

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
LOSSES = {"ce": nn.CrossEntropyLoss(), "bce": nn.BCEWithLogitsLoss(), "mse": nn.MSELoss()}
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def sequential(layers, width):
    """The model that `--model layers` means, with seeded weights that float32 holds exactly."""
    torch.manual_seed(0)
    model = nn.Sequential()
    for layer in layers.split(","):
        if layer.isdigit():
            model.append(nn.Linear(width, width := int(layer)))
        elif layer == "layernorm":
            model.append(nn.LayerNorm(width))
            # The usual ones and zeros would hide a weight or bias that is ignored.
            nn.init.uniform_(model[-1].weight, 0.5, 1.5)
            nn.init.uniform_(model[-1].bias, -0.5, 0.5)
        elif layer.startswith("dropout:"):
            model.append(nn.Dropout(float(layer.removeprefix("dropout:"))))
        else:
            model.append(ACTIVATIONS[layer]())
    return model.double()


def save(model, path):
    save_file({name: tensor.float() for name, tensor in model.state_dict().items()}, path)


def load(model, path):
    model.load_state_dict(load_file(path), strict=True)


def outputs(model, x):
    return model(torch.tensor(x, dtype=torch.float64))


def mean_loss(model, loss, x, y):
    targets = torch.tensor(y) if loss == "ce" else torch.tensor(y, dtype=torch.float64).view(len(y), -1)
    return LOSSES[loss](outputs(model, x), targets)


def weights(model):
    return {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}


def gradients(model):
    return {name: parameter.grad.numpy() for name, parameter in model.named_parameters()}


def scheduler(optimizer, schedule, warmup, total):
    """PyTorch's own schedulers: a linear rise that reaches the full rate on the last warm-up step, then the decay."""
    schedulers = torch.optim.lr_scheduler
    rise = [schedulers.LinearLR(optimizer, 1 / warmup, 1, warmup - 1)] if warmup else []
    decay = {
        "constant": lambda: schedulers.LambdaLR(optimizer, lambda _: 1),
        "cosine": lambda: schedulers.CosineAnnealingLR(optimizer, total - warmup),
        "linear": lambda: schedulers.LinearLR(optimizer, 1, 0, total - warmup),
    }[schedule]()
    return schedulers.SequentialLR(optimizer, [*rise, decay], [warmup]) if warmup else decay


def updater(parameters, steps, *, optimizer, clip_norm=None, schedule="constant", warmup_steps=0, **settings):
    """A function that applies the parameters' gradients, for a run of `steps`. Settings are named as our options."""
    descent = OPTIMIZERS[optimizer](parameters, **settings)
    rates = scheduler(descent, schedule, warmup_steps, steps)

    def update():
        if clip_norm:
            nn.utils.clip_grad_norm_(parameters, clip_norm)
        descent.step()
        rates.step()
        descent.zero_grad()

    return update


def weights_by_step(start, gradients, **settings):
    """The weights after each of the given gradients."""
    parameter = nn.Parameter(torch.tensor(start, dtype=torch.float64))
    update = updater([parameter], len(gradients), **settings)
    history = []
    for gradient in gradients:
        parameter.grad = torch.tensor(gradient, dtype=torch.float64)
        update()
        history.append(parameter.tolist())
    return history


def train(model, loss, x, y, batch, epochs, **settings):
    """Trains in file order, and gives the mean loss of the last epoch's samples."""
    update = updater(list(model.parameters()), epochs * math.ceil(len(x) / batch), **settings)
    for _ in range(epochs):
        total = 0
        for start in range(0, len(x), batch):
            rows = slice(start, start + batch)
            value = mean_loss(model, loss, x[rows], y[rows])
            value.backward()
            update()
            total += value.item() * len(x[rows])
    return total / len(x)


def fix_dropout(layer, factors):
    """Makes a dropout layer use our mask, since PyTorch would draw its own."""
    layer.forward = lambda x: x * torch.tensor(factors != 0) / (1 - layer.p)
