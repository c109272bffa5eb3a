"""The twin of ../unet.cpp: python unet.py IMAGES.npy MASKS.npy OUT.safetensors [STARTING-WEIGHTS]"""

import sys

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 3


class DoubleConv(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, channels, 3, padding=1, bias=False)
        self.norm1 = nn.GroupNorm(4, channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm2 = nn.GroupNorm(4, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu(self.norm1(self.conv1(x)))
        return torch.relu(self.norm2(self.conv2(x)))


class Up(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(inputs, channels, 2, stride=2)
        self.conv = DoubleConv(2 * channels, channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.conv.forward(torch.cat([skip, self.up(x)], dim=1))


class UNet(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.down1, self.down2, self.down3 = DoubleConv(inputs, 16), DoubleConv(16, 32), DoubleConv(32, 64)
        self.up1, self.up2 = Up(64, 32), Up(32, 16)
        self.head = nn.Conv2d(16, CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        full = self.down1(x)
        half = self.down2(functional.max_pool2d(full, 2))
        x = self.down3(functional.max_pool2d(half, 2))
        x = self.up1(x, half)
        x = self.up2(x, full)
        return self.head.forward(x)


def train(model: UNet, images: Tensor, masks: Tensor) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(3):
        for x, y in zip(images.split(8), masks.split(8), strict=True):
            optimizer.zero_grad()
            torch.autograd.backward(functional.cross_entropy(model(x), y))
            optimizer.step()


if __name__ == "__main__":
    images, masks = (torch.from_numpy(np.load(path)) for path in sys.argv[1:3])
    model = UNet(images.shape[1])
    if len(sys.argv) > 4:
        model.load_state_dict(load_file(sys.argv[4]))
    train(model, images.float(), masks.long())
    save_file(model.state_dict(), sys.argv[3])
