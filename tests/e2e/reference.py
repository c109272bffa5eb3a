"""The same models, losses and optimizers in PyTorch. It computes in float64, so any rounding is lockstep's."""

import functools
import math

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from twins import twin_of

BATCH_NORMS = nn.BatchNorm1d | nn.BatchNorm2d
LOSSES = {"ce": nn.CrossEntropyLoss(), "bce": nn.BCEWithLogitsLoss(), "mse": nn.MSELoss()}
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def sequential(layers, *shape, outputs=0):
    """The model that `--model layers` means, with seeded weights that float32 holds exactly."""
    torch.manual_seed(0)
    model = twin_of(layers, shape, outputs)
    # The usual ones and zeros would hide a tensor that is ignored.
    for layer in model.modules():
        if isinstance(layer, nn.LayerNorm | BATCH_NORMS):
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.uniform_(layer.bias, -0.5, 0.5)
        if isinstance(layer, BATCH_NORMS):
            nn.init.uniform_(layer.running_var, 0.5, 1.5)
            nn.init.uniform_(layer.running_mean, -0.5, 0.5)
    return model.double()


def normalize_in_groups(model, size):
    """As --norm-group. PyTorch treats each group, and the running statistics move by their mean."""

    def forward(layer, x):
        if not layer.training or len(x) == 1:
            return nn.functional.batch_norm(x, layer.running_mean, layer.running_var, layer.weight, layer.bias)
        results = []
        totals = torch.zeros(2, layer.num_features, dtype=x.dtype)
        for group in x.tensor_split(list(range(size, len(x) - 1, size))):
            moments = torch.zeros_like(totals)
            results.append(nn.functional.batch_norm(group, *moments, layer.weight, layer.bias, True, momentum=1))
            totals += len(group) * moments
        layer.running_mean.lerp_(totals[0] / len(x), layer.momentum)
        layer.running_var.lerp_(totals[1] / len(x), layer.momentum)
        layer.num_batches_tracked += 1
        return torch.cat(results)

    for layer in model.modules():
        if isinstance(layer, BATCH_NORMS):
            layer.forward = functools.partial(forward, layer)


def freeze(*parts):
    for part in parts:
        part.requires_grad_(False).eval()


def save(model, path):
    save_file(
        {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in model.state_dict().items()},
        path,
    )


def load(model, path):
    model.load_state_dict(load_file(path), strict=True)


def outputs(model, x):
    return model(torch.tensor(x, dtype=torch.float64))


def mean_loss(model, loss, x, y, label_smoothing=0):
    targets = torch.tensor(y) if loss == "ce" else torch.tensor(y, dtype=torch.float64).view(len(y), -1)
    function = nn.CrossEntropyLoss(label_smoothing=label_smoothing) if label_smoothing else LOSSES[loss]
    return function(outputs(model, x), targets)


def weights(model):
    return {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}


def gradients(model):
    return {name: parameter.grad.numpy() for name, parameter in model.named_parameters()}


def scheduler(optimizer, schedule, warmup, total, end):
    """PyTorch's own schedulers: a linear rise that reaches the full rate on the last warm-up step, then the decay."""
    schedulers = torch.optim.lr_scheduler
    rise = [schedulers.LinearLR(optimizer, 1 / warmup, 1, warmup - 1)] if warmup else []
    decay = {
        "constant": lambda: schedulers.LambdaLR(optimizer, lambda _: 1),
        "cosine": lambda: schedulers.CosineAnnealingLR(optimizer, total - warmup, end),
        "linear": lambda: schedulers.LinearLR(optimizer, 1, end / optimizer.defaults["lr"], total - warmup),
    }[schedule]()
    return schedulers.SequentialLR(optimizer, [*rise, decay], [warmup]) if warmup else decay


def updater(
    parameters,
    steps,
    *,
    optimizer,
    clip_norm=None,
    schedule="constant",
    warmup_steps=0,
    min_lr=0,
    decay="all",
    **settings,
):
    """A function that applies the parameters' gradients, for a run of `steps`. Settings are named as our options."""
    spared = {"weight_decay": 0} if decay == "matrices" else {}
    descent = OPTIMIZERS[optimizer]([{"params": p} | (spared if p.dim() < 2 else {}) for p in parameters], **settings)
    rates = scheduler(descent, schedule, warmup_steps, steps, min_lr)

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


def train(model, loss, x, y, batch, epochs, label_smoothing=0, **settings):
    """Trains in file order, and gives the mean loss of the last epoch's samples."""
    update = updater(list(model.parameters()), epochs * math.ceil(len(x) / batch), **settings)
    for _ in range(epochs):
        total = 0
        for start in range(0, len(x), batch):
            rows = slice(start, start + batch)
            value = mean_loss(model, loss, x[rows], y[rows], label_smoothing)
            value.backward()
            update()
            total += value.item() * len(x[rows])
    return total / len(x)


def train_with_delay(model, x, y, batch, steps, delay, **settings):
    """As --staleness, under ce and in file order."""
    parameters = list(model.parameters())
    update = updater(parameters, steps, **settings)
    starts = range(0, len(x), batch)
    queue = []
    for step in range(steps + delay):
        if step < steps:
            rows = slice(starts[step % len(starts)], starts[step % len(starts)] + batch)
            queue.append(torch.autograd.grad(mean_loss(model, "ce", x[rows], y[rows]), parameters))
        if step >= delay:
            for parameter, gradient in zip(parameters, queue.pop(0), strict=True):
                parameter.grad = gradient
            update()


def fix_dropout(layer, factors):
    """Makes a dropout layer use our mask, since PyTorch would draw its own."""
    layer.forward = lambda x: x * torch.tensor(factors != 0) / (1 - layer.p)
