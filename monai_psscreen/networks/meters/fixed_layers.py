"""Layers for the small networks whose weights ship with the package.

The weights are buffers: a state dict holds them, but no optimiser or initialiser of an enclosing network sees them.
"""

from importlib.resources import files

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def shipped_weights(name: str) -> dict[str, Tensor]:
    with (files("monai_psscreen.networks.meters") / name).open("rb") as file:
        return dict(torch.load(file, map_location="cpu", weights_only=True))


class FixedConv(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int, *, kernel: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.stride, self.dilation, self.padding = stride, dilation, dilation * ((kernel - 1) // 2)
        self.register_buffer("weight", torch.zeros(outputs, inputs, kernel, kernel))
        self.register_buffer("bias", torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        # An enclosing network may have been cast to another precision.
        return F.conv2d(features, self.weight.float(), self.bias.float(), self.stride, self.padding, self.dilation)


class FixedResidual(nn.Module):
    def __init__(self, channels: int, *, dilation: int) -> None:
        super().__init__()
        self.conv = FixedConv(channels, channels, kernel=3, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.conv(features))
