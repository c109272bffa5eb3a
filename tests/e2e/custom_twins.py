"""The twins of the models in support/custom_models.hpp."""

import torch
from torch import nn
from torch.nn import functional as f


def learnt(*shape):
    return nn.Parameter(torch.randn(shape))


def attention(query, key, value, heads, **settings):
    width = query.shape[-1] // heads
    split = (x.unflatten(-1, (-1, width)).transpose(1, 2) for x in (query, key, value))
    return f.scaled_dot_product_attention(*split, enable_gqa=True, **settings).transpose(1, 2).flatten(2)


class Pixels(nn.Module):
    def __init__(self):
        super().__init__()
        self.mark = learnt(2, 6, 10)
        self.stem, self.norm = nn.Conv2d(2, 12, 3, padding=1), nn.GroupNorm(3, 12)
        self.down = nn.ModuleDict({"conv": nn.Conv2d(12, 8, 2, 2, bias=False), "excite": nn.Conv2d(8, 8, 1)})
        self.up, self.head = nn.ConvTranspose2d(8, 3, 4, 2, 1), nn.ConvTranspose2d(30, 3, 3, padding=1)

    def forward(self, image):
        skip = f.silu(self.norm(self.stem(image + self.mark)))
        x = self.down.conv(skip).tanh()
        x = x * self.down.excite(x.mean((2, 3), keepdim=True)).sigmoid()
        smooth = f.interpolate(x[:, 1:6], scale_factor=2, mode="bilinear")
        x = torch.cat([skip, smooth, self.up(x), f.interpolate(x, scale_factor=2), image], 1)
        return self.head(f.pad(x[:, :, 2:], (0, 0, 1, 1)).roll(-1, 3))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.cls, self.row = nn.Conv2d(2, 8, 1), learnt(1, 1, 8), nn.Linear(4, 8)
        layers = {"k": nn.Linear(8, 8, bias=False), "q": nn.Linear(8, 16), "v": nn.Linear(8, 8), "o": nn.Linear(16, 8)}
        self.attn = nn.ModuleDict(layers | {"norm": nn.LayerNorm(8, 0.01)})
        self.qkv, self.rms = nn.Linear(8, 24), nn.RMSNorm(8, 1e-6)
        self.matrix, self.gain, self.head = learnt(8, 7), learnt(7), nn.Linear(7, 3)

    def forward(self, sample):
        x, image, row = sample.split([40, 12, 4], 1)
        x = attention(*[x.reshape(-1, 5, 8)] * 3, heads=1)
        patches = self.conv(image.reshape(-1, 2, 2, 3)).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls.expand(len(x), -1, -1), x, patches], 1) + self.row(row)[:, None]
        block = self.attn
        normed = block.norm(x)
        x = x + block.o(attention(block.q(normed), block.k(normed).relu(), block.v(normed), heads=2))
        x = x + attention(*self.qkv(x).chunk(3, -1), heads=2, is_causal=True)
        x = self.rms((0.1 * x @ x.mT).softmax(-1) @ x)
        return self.head(x.mean(1) @ self.matrix * self.gain)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 9)

    def forward(self, x):
        return attention(*self.qkv(x).chunk(3, -1), heads=1)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = learnt(1)

    def forward(self, x):
        values, gates = x.chunk(2, -1)
        return self.weight * values * gates.tanh()


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.wide, self.second, self.head = Gate(), nn.Linear(6, 10), Gate(), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(torch.cat([self.first(x), self.second(self.wide(x))], 1))


def convolutions():
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, 1, 1))


def cross_entropy(outputs, labels):
    return f.cross_entropy(outputs.mT if outputs.dim() == 3 else outputs, labels)


def dice_of_first_channel(outputs, targets):
    probabilities, mask = outputs[:, 0].sigmoid().flatten(1), targets[:, 0].flatten(1)
    return (1 - 2 * (probabilities * mask).sum(1) / (probabilities + mask).sum(1)).mean()


LOSSES = {
    "ce": cross_entropy,
    "mse": f.mse_loss,
    "bce": f.binary_cross_entropy_with_logits,
    "dice": dice_of_first_channel,
}


def train(model, loss, x, y, batch, rate):
    """One epoch of plain SGD."""
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], rate)
    for inputs, labels in zip(torch.tensor(x).double().split(batch), torch.tensor(y).split(batch), strict=True):
        optimizer.zero_grad()
        LOSSES[loss](model(inputs), labels if loss == "ce" else labels.double()).backward()
        optimizer.step()
