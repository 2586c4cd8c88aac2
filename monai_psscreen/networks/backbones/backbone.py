"""An image classifier's stem and stages, with a DSU point after each."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Literal, cast

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from monai_psscreen.errors import InputError
from monai_psscreen.networks.backbones.dsu import DSU
from monai_psscreen.networks.backbones.foundation import ARCHITECTURES
from monai_psscreen.networks.backbones.pretrained import (
    IMAGENET,
    PixelStatistics,
    create_classifier,
    published_statistics,
)
from monai_psscreen.networks.backbones.stages import NoClassToken, cut_into_stages
from monai_psscreen.networks.view import NetworkInput

logger = logging.getLogger(__name__)


class Backbone(nn.Module):
    """Turn RGB in 0..1 into the last feature map (batch, channels, height, width).

    Args:
        name: a timm model with stages, a timm vision transformer, ``vmamba_tiny``, ``retfound``, or
            ``facebook/dinov2-small``, ``-base`` or ``-large``.
        pretrained: false for random weights, true for timm's, or a file of weights.
        normalize: apply ``pixel_statistics`` first. PSScreen does not.
        pixel_statistics: the channels' means, and their deviations. ImageNet's, until ``use_published_statistics``.
        stages: keep only this many stages, for a finer and cheaper map. A transformer's stages are its blocks.
        image_size: height and width. Transformers are built for one size.
    """

    def __init__(
        self,
        name: str,
        *,
        pretrained: bool | str | Path = False,
        normalize: bool = False,
        pixel_statistics: PixelStatistics = IMAGENET,
        stages: int | None = None,
        image_size: Sequence[int] = (512, 512),
    ) -> None:
        super().__init__()
        size = image_size[0], image_size[1]
        cut = cut_into_stages(create_classifier(name, pretrained=pretrained, size=size), size, stages)
        if cut is None:
            raise InputError(f"backbone: {name} cannot be cut into stages at {size[1]} x {size[0]}. Choose another.")
        body = cut.body[:stages]
        self.parts = nn.ModuleList(cut.stem + body)
        self.finish = cut.finish or NoClassToken()
        self.stem_parts = len(cut.stem)
        self.channels = cut.channels[: len(body)]
        self.out_channels = self.channels[-1]
        self.summary_width = self.out_channels + cast(int, self.finish.class_width)
        self.dsu = DSU()
        self.frozen_parts = 0
        self.checkpointing = False
        self.normalize = _Normalize(pixel_statistics) if normalize else nn.Identity()
        self._published = published_statistics(name)
        if pretrained and not normalize and name in ARCHITECTURES:
            logger.warning("%s was trained on normalised photos. Add --normalize true.", name)
        self.dsu_points = [True] * self.stem_parts
        self.dsu_points += [stage % cut.spacing == 0 or stage == len(body) for stage in range(1, len(body) + 1)]

    def use_published_statistics(self) -> PixelStatistics:
        """Normalise, if at all, as the backbone's publisher did. Returns what rebuilds it as ``pixel_statistics``."""
        if not isinstance(self.normalize, _Normalize):
            return IMAGENET
        self.normalize = _Normalize(self._published).to(self.normalize.mean.device)
        return self._published

    def freeze(self, stages: int | Literal["all"]) -> None:
        """Stop training the stem and the first stages, with their batch-norm statistics. -1 is all but the last."""
        available = len(self.parts) - self.stem_parts
        stages = available if stages == "all" else stages
        if abs(stages) > available:
            raise InputError(f"frozen_stages: the backbone has {available} stages, got {stages}.")
        if stages < 0:
            self.frozen_parts = len(self.parts) + stages
        else:
            self.frozen_parts = self.stem_parts + stages if stages else 0
        for index, part in enumerate(self.parts):
            part.requires_grad_(index >= self.frozen_parts)
        self.finish.requires_grad_(self.frozen_parts < len(self.parts))
        self.train(self.training)

    def frozen(self) -> nn.Module:
        """The frozen parts alone. ``forward`` goes on from their output, given as ``{"whole": output}``."""
        return nn.Sequential(self.normalize, *self.parts[: self.frozen_parts])

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        for part in self.parts[: self.frozen_parts]:
            part.eval()
        return self

    def forward(self, image: NetworkInput, perturb: bool = False) -> torch.Tensor:
        return self.forward_with_token(image, perturb)[0]

    def forward_with_token(self, image: NetworkInput, perturb: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
        """Also return a transformer's class token (batch, channels). Other backbones give it no channels."""
        if isinstance(image, torch.Tensor):
            return self.encode(image, False, perturb)
        else:
            return self.encode(image["whole"].float(), True, perturb)

    def encode(self, x: torch.Tensor, cached: bool, perturb: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """The map and the class token, from pixels or, if ``cached``, from the output of the frozen parts."""
        done = self.frozen_parts if cached else 0
        if not cached:
            x = self.normalize(x)
        elif perturb:
            x = self.dsu(x)
        if self.checkpointing and self.training:
            return self.finish(self._checkpointed(x, perturb, done))
        for index, part in enumerate(self.parts):
            if index >= done:
                x = part(x)
                if perturb and self.dsu_points[index]:
                    x = self.dsu(x)
        return self.finish(x)

    @torch.jit.unused
    def _checkpointed(self, x: torch.Tensor, perturb: bool, done: int) -> torch.Tensor:
        for index, part in enumerate(self.parts[done:], done):
            blocks = part.children() if index >= self.stem_parts and isinstance(part, nn.Sequential) else [part]
            for block in blocks:
                x = _checkpoint(block, x)
            if perturb and self.dsu_points[index]:
                x = self.dsu(x)
        return x


class _Normalize(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, statistics: PixelStatistics) -> None:
        super().__init__()
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(1, 3, 1, 1), persistent=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return (image - self.mean) / self.std


def _checkpoint(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Run a block without keeping its activations. The pass that recomputes them leaves batch-norm statistics alone."""
    if torch.compiler.is_compiling():  # The compiler applies a block's updates once by itself.
        return checkpoint(block, x, use_reentrant=False)

    @contextmanager
    def statistics_held() -> Iterator[None]:
        momenta = {norm: norm.momentum for norm in block.modules() if isinstance(norm, nn.BatchNorm2d)}
        for norm in momenta:
            norm.momentum = 0.0
        try:
            yield
        finally:
            for norm, momentum in momenta.items():
                norm.momentum = momentum

    return checkpoint(block, x, use_reentrant=False, context_fn=lambda: (nullcontext(), statistics_held()))


def backbones_of(module: nn.Module) -> list[Backbone]:
    """A network may have none, or one for each task."""
    return [part for part in module.modules() if isinstance(part, Backbone)]
