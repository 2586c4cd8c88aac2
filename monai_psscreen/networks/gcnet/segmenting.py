"""What GCNet and its baselines are built from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from monai_psscreen.networks.backbones.pretrained import IMAGENET
from monai_psscreen.networks.base import ScreeningNetwork
from monai_psscreen.networks.gcnet.encoder import DilatedEncoder
from monai_psscreen.networks.psscreen.probe import exact_linear


class SegmentingNetwork(ScreeningNetwork):
    """Classifies, and finds structures. Its ``masks`` are their probabilities, at the input's size.

    Args:
        backbone, pretrained, output_stride, pixel_statistics: see :class:`DilatedEncoder`.
        arguments: the subclass's own.
    """

    def __init__(
        self, *, backbone: str, pretrained: bool | str | Path = False, output_stride: int = 4, **arguments: Any
    ) -> None:
        super().__init__(backbone=backbone, output_stride=output_stride, **arguments)
        statistics = arguments.get("pixel_statistics", IMAGENET)
        self.backbone = DilatedEncoder(
            backbone, pretrained=pretrained, output_stride=output_stride, pixel_statistics=statistics
        )

    def decode(self, maps: list[torch.Tensor], size: list[int]) -> dict[str, torch.Tensor]:
        """From the encoder's maps: ``logits``, and the ``segmentation`` logits (batch, structures, height, width)."""
        raise NotImplementedError

    def forward_features(self, image: Any) -> tuple[list[torch.Tensor], list[int]]:
        """The encoder's maps, and the size that they are decoded to."""
        return self.backbone(image), list(image.shape[2:])

    def forward_head(self, features: tuple[list[torch.Tensor], list[int]]) -> torch.Tensor:
        return self.decode(*features)["logits"]

    def forward_all(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.decode(self.backbone(image), list(image.shape[2:]))

    def forward(self, image: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return self.forward_all(image)["logits"]

    def forward_outputs(self, image: torch.Tensor) -> dict[str, torch.Tensor]:  # type: ignore[override]
        maps = self.backbone(image)
        outputs = self.decode(maps, list(image.shape[2:]))
        masks = outputs["segmentation"].float().softmax(1)
        return {"logits": outputs["logits"], "masks": masks, "features": maps[3].mean((2, 3))}

    def cut_at_last_maps(self, image: torch.Tensor) -> tuple[list[torch.Tensor], Callable[[], torch.Tensor]]:
        maps, size = self.forward_features(image)
        return maps[-1:], lambda: self.forward_head((maps, size))


def block(in_channels: int, out_channels: int, *, kernel: int = 3, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    convolution = nn.Conv2d(in_channels, out_channels, kernel, padding=padding, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class _LastLinear(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return exact_linear(x, self.weight, self.bias)


def classifier(in_features: int, num_outputs: int) -> nn.Sequential:
    """The perceptron that GCNet and all its baselines end in."""
    layers: list[nn.Module] = []
    for before, after in ((in_features, 256), (256, 64)):
        layers += [nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU(), nn.Dropout(0.5)]
    return nn.Sequential(*layers, _LastLinear(64, num_outputs))


def narrowed(channels: int, width: float) -> int:
    return max(round(channels * width), 8)


def resized(x: torch.Tensor, size: list[int]) -> torch.Tensor:
    return F.interpolate(x, size, mode="bilinear") if list(x.shape[2:]) != size else x


class Decoder(nn.Module):
    """Four steps of two blocks, from the encoder's last map up. Each of the first three takes in an earlier map.

    Args:
        channels: of the encoder's four maps.
        width: multiplies the published channels.
        dropout: of channels after each step; UPS needs it for its estimate of uncertainty.
    """

    def __init__(self, channels: list[int], *, width: float, dropout: float) -> None:
        super().__init__()
        self.out_channels = out = narrowed(256, width)
        inputs = channels[3] + channels[2], out + channels[1], out + channels[0], out
        middles = [narrowed(published, width) for published in (1024, 512, 256, 64)]
        self.steps = nn.ModuleList(
            nn.Sequential(block(given, middle), block(middle, out), nn.Dropout2d(dropout))
            for given, middle in zip(inputs, middles, strict=True)
        )

    def forward(self, maps: list[torch.Tensor]) -> list[torch.Tensor]:
        x = maps[3]
        outputs = []
        for index, step in enumerate(self.steps):
            if index < 3:
                x = torch.cat([resized(x, list(maps[2 - index].shape[2:])), maps[2 - index]], dim=1)
            else:
                x = resized(x, [2 * x.shape[2], 2 * x.shape[3]])
            x = step(x)
            outputs.append(x)
        return outputs
