"""VMamba-T (Liu et al., NeurIPS 2024), variant s1l8, in plain PyTorch.

Attribute names and positions are those of the published ImageNet checkpoint. Maps are (batch, height, width, channels).
"""

import math
from collections import OrderedDict

import torch
from timm.layers import DropPath, Mlp
from torch import nn
from torch.nn import functional as F
from torchvision.ops import Permute

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def linear_scan(decay: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    """Every ``h[t] = decay[t] * h[t - 1] + inputs[t]`` along the last axis, from ``h = 0``, in 2 log2(length) steps.

    Going up, neighbouring steps are merged into one. Coming down, each level's states give those of the level below.
    """
    levels: list[tuple[torch.Tensor, torch.Tensor, int]] = []
    while inputs.shape[-1] > 1:
        length = inputs.shape[-1]
        if length % 2 == 1:
            decay, inputs = F.pad(decay, [0, 1]), F.pad(inputs, [0, 1])
        levels.append((decay[..., ::2], inputs[..., ::2], length))
        decay, inputs = decay[..., 1::2] * decay[..., ::2], decay[..., 1::2] * inputs[..., ::2] + inputs[..., 1::2]
    states = inputs
    for decay, inputs, length in levels[::-1]:
        in_between = decay * F.pad(states, [1, 0])[..., :-1] + inputs
        states = torch.stack([in_between, states], dim=-1).flatten(-2)[..., :length]
    return states


class SelectiveScan2d(nn.Module):
    """SS2D with a state of size 1: a selective scan along rows and columns, forwards and backwards."""

    def __init__(self, width: int) -> None:
        super().__init__()
        rank = math.ceil(width / 16)
        self.in_proj = nn.Linear(width, width, bias=False)
        self.conv2d = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.x_proj_weight = nn.Parameter(torch.empty(4, rank + 2, width).uniform_(-(width**-0.5), width**-0.5))
        self.dt_projs_weight = nn.Parameter(torch.empty(4, width, rank).uniform_(-(rank**-0.5), rank**-0.5))
        steps = torch.empty(4, width).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.dt_projs_bias = nn.Parameter(steps.expm1().log())
        self.A_logs = nn.Parameter(torch.zeros(4 * width, 1))
        self.Ds = nn.Parameter(torch.ones(4 * width))
        self.out_norm = nn.LayerNorm(width)
        self.out_proj = nn.Linear(width, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        height, width, channels = x.shape[1], x.shape[2], x.shape[3]
        x = F.silu(self.conv2d(self.in_proj(x).permute(0, 3, 1, 2)))
        forwards = torch.stack([x.flatten(2), x.transpose(2, 3).flatten(2)], dim=1)
        sequences = torch.cat([forwards, forwards.flip(-1)], dim=1)

        selection = self.x_proj_weight @ sequences
        step = F.softplus((self.dt_projs_weight @ selection[:, :, :-2]).float() + self.dt_projs_bias.unsqueeze(-1))
        write, read, sequences = selection[:, :, -2:-1].float(), selection[:, :, -1:].float(), sequences.float()
        states = linear_scan((-step * self.A_logs.exp().view(4, channels, 1)).exp(), step * write * sequences)
        outputs = read * states + self.Ds.view(4, channels, 1) * sequences

        outputs = outputs[:, :2] + outputs[:, 2:].flip(-1)
        by_rows = outputs[:, 0].reshape(-1, channels, height, width).permute(0, 2, 3, 1)
        by_columns = outputs[:, 1].reshape(-1, channels, width, height).permute(0, 3, 2, 1)
        return self.out_proj(self.out_norm(by_rows + by_columns))


class VMambaBlock(nn.Module):
    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.op = SelectiveScan2d(width)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width, 4 * width)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.drop_path(self.op(self.norm(x)))
        return x + self.drop_path(self.mlp(self.norm2(x)))


def _halving(in_width: int, width: int) -> list[nn.Module]:
    return [
        Permute(TO_CHANNELS_FIRST),
        nn.Conv2d(in_width, width, 3, 2, 1),
        Permute(TO_CHANNELS_LAST),
        nn.LayerNorm(width),
    ]


class VMambaTiny(nn.Module):
    """The ImageNet classifier. :class:`Backbone` takes its stages."""

    widths = (96, 192, 384, 768)

    def __init__(self) -> None:
        super().__init__()
        first, second = _halving(3, 48), _halving(48, 96)
        self.patch_embed = nn.Sequential(*first[1:], second[0], nn.GELU(), *second[1:])
        drop_paths = iter(torch.linspace(0, 0.2, 14, device="cpu").tolist())
        self.layers = nn.Sequential()
        for width, depth in zip(self.widths, (2, 2, 8, 2), strict=True):
            blocks = nn.Sequential(*(VMambaBlock(width, next(drop_paths)) for _ in range(depth)))
            downsample = nn.Sequential(*_halving(width, 2 * width)) if width < self.widths[-1] else nn.Identity()
            self.layers.append(nn.Sequential(OrderedDict(blocks=blocks, downsample=downsample)))
        self.classifier = nn.ModuleDict({"norm": nn.LayerNorm(768), "head": nn.Linear(768, 1000)})

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.classifier["head"](self.classifier["norm"](self.layers(self.patch_embed(image))).mean((1, 2)))
