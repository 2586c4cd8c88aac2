"""GCNet's encoder: a ResNet that keeps a fine map."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_psscreen.errors import InputError
from monai_psscreen.networks.backbones.backbone import Backbone


class DilatedEncoder(Backbone):
    """Turn RGB in 0..1 into the maps of a ResNet's four stages. Frozen stages still update their batch norms.

    Args:
        output_stride: 4 drops the max-pool and dilates stages 3 and 4, as published. 8 keeps the max-pool, 16 also
            the stride of stage 3, and 32 that of stage 4.
        options: ``pixel_statistics``; see :class:`Backbone`.
    """

    def __init__(
        self, name: str, *, pretrained: bool | str | Path = False, output_stride: int = 4, **options: Any
    ) -> None:
        super().__init__(name, pretrained=pretrained, normalize=True, image_size=(64, 64), **options)
        if output_stride not in (4, 8, 16, 32):
            raise InputError(f"output_stride: expected 4, 8, 16 or 32, got {output_stride}.")
        parts: list[Any] = list(self.parts)
        if self.stem_parts != 2 or not isinstance(parts[1][-1], nn.MaxPool2d):
            raise InputError(f"backbone: this network needs a plain ResNet, such as resnet50.a1_in1k; got {name}.")
        if output_stride == 4:
            parts[1][-1] = nn.Identity()
        for index, stage in enumerate(parts[{4: 4, 8: 4, 16: 5, 32: 6}[output_stride] :]):
            _dilate(stage, 2 ** (index + 1))

    def train(self, mode: bool = True) -> "DilatedEncoder":
        nn.Module.train(self, mode)
        return self

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:  # type: ignore[override]
        x = self.normalize(image)
        maps = []
        for part in self.parts:
            x = part(x)
            maps.append(x)
        return maps[2:]


def _dilate(stage: nn.Sequential, dilation: int) -> None:
    """The first unit loses its stride and is not dilated."""
    for position, unit in enumerate(stage):
        for layer in unit.modules():
            if isinstance(layer, nn.AvgPool2d):  # The "d" variants pool in their shortcut.
                layer.kernel_size = layer.stride = 1
            elif isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
                if position and layer.kernel_size == (3, 3):
                    layer.dilation = layer.padding = (dilation, dilation)
