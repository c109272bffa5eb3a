"""The PyTorch twin of each `--model`, with the same tensor names. The tests use them too."""

import functools
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator

import torch
from torch import nn

PLAIN_LAYERS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "silu": nn.SiLU,
    "gelu_tanh": lambda: nn.GELU("tanh"),
    "flatten": nn.Flatten,
}


class Residual(nn.Sequential):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.add(input, functools.reduce(lambda x, layer: layer(x), self, input))


class FlatteningLinear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.flatten(1))


def make_layer(text: str, shape: torch.Size) -> nn.Module:
    name, *values = text.split(":")
    if name.isdigit():
        return (nn.Linear if len(shape) == 1 else FlatteningLinear)(math.prod(shape), int(name))
    if name == "conv":
        channels, size, stride = map(int, values + ["", "3", "1"][len(values) :])
        return nn.Conv2d(shape[0], channels, size, stride, padding=size // 2)
    if name == "maxpool":
        return nn.MaxPool2d(int(values[0]) if values else 2)
    if name == "avgpool":
        return nn.AdaptiveAvgPool2d(1)
    if name == "batchnorm":
        return nn.BatchNorm1d(shape[0]) if len(shape) == 1 else nn.BatchNorm2d(shape[0])
    if name == "layernorm":
        return nn.LayerNorm(shape[0])
    if name == "dropout":
        return nn.Dropout(float(values[0]))
    return PLAIN_LAYERS[name]()


def read_layers(words: Iterator[str], sample: torch.Tensor) -> Iterator[nn.Module]:
    """Up to a closing bracket, or the end. A `sample` passes through them, and shows each one's input."""
    for word in iter(lambda: next(words, ")"), ")"):
        layer = Residual(*read_layers(words, sample)) if word == "residual" else make_layer(word, sample.shape[1:])
        sample = layer.eval()(sample)
        yield layer


class Block(nn.Module):
    """One of a ResNet's: two 3x3 convolutions, or a bottleneck of three."""

    def __init__(self, inputs: int, width: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        self.pairs = []
        self.outputs = inputs
        for number, shape in enumerate(bottleneck if is_bottleneck else [(width, 3, stride), (width, 3, 1)], 1):
            self.pairs.append(conv_and_norm(self.outputs, *shape))
            self.add_module(f"conv{number}", self.pairs[-1][0])
            self.add_module(f"bn{number}", self.pairs[-1][1])
            self.outputs = shape[0]
        keeps_shape = stride == 1 and inputs == self.outputs
        self.downsample = nn.Sequential(*(() if keeps_shape else conv_and_norm(inputs, self.outputs, 1, stride)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = x
        for index, (conv, norm) in enumerate(self.pairs):
            branch = norm(conv(branch.relu_() if index else branch))
        return branch.add_(self.downsample(x)).relu_()


def conv_and_norm(inputs: int, outputs: int, size: int, stride: int) -> tuple[nn.Module, nn.Module]:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return conv, nn.BatchNorm2d(outputs)


def resnet(depth: int, channels: int, outputs: int) -> nn.Sequential:
    conv, norm = conv_and_norm(channels, 64, 7, 2)
    parts = OrderedDict(conv1=conv, bn1=norm, relu=nn.ReLU(inplace=True), maxpool=nn.MaxPool2d(3, 2, 1))
    channels = 64
    for stage, count in enumerate([2, 2, 2, 2] if depth == 18 else [3, 4, 6, 3]):
        blocks = []
        for index in range(count):
            blocks.append(Block(channels, 64 << stage, 2 if stage and not index else 1, depth == 50))
            channels = blocks[-1].outputs
        parts[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    parts.update(avgpool=nn.AdaptiveAvgPool2d(1), fc=FlatteningLinear(channels, outputs))
    return nn.Sequential(parts)


def twin_of(model: str, shape: tuple[int, ...], outputs: int = 0) -> nn.Sequential:
    """For samples of `shape`. Only a ResNet needs to be told its `outputs`."""
    if model.startswith("resnet"):
        return resnet(int(model.removeprefix("resnet")), shape[0], outputs)
    return nn.Sequential(*read_layers(iter(re.findall(r"[^,()]+|\)", model)), torch.zeros(1, *shape))).train()
