"""A timm model as a list of stages, with a DSU point after each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torch.utils.checkpoint import checkpoint, noop_context_fn

from monai_psscreen.errors import InputError, _some
from monai_psscreen.networks.dsu import DSU

__all__ = ["Backbone"]


class Backbone(nn.Module):
    """Turn RGB in 0..1 into the last feature map (batch, channels, height, width).

    Args:
        name: a timm ResNet.
        pretrained: false for random weights, true for timm's, or a file of weights in timm's naming.
        normalize: apply ImageNet's mean and deviation first. PSScreen does not.
        stages: keep only this many stages, for a finer and cheaper map.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self, name: str, *, pretrained: bool | str | Path = False, normalize: bool = False, stages: int | None = None
    ) -> None:
        super().__init__()
        model = _create(name, pretrained)
        if not isinstance(model, timm.models.ResNet):
            raise InputError(f"backbone: {name} is not a ResNet. Choose one such as resnet50.a1_in1k.")
        stem = [model.conv1, nn.Sequential(model.bn1, model.act1, model.maxpool)]
        body = [model.layer1, model.layer2, model.layer3, model.layer4][:stages]
        self.parts = nn.ModuleList(stem + body)
        self.stem_parts = len(stem)
        self.num_stages = len(body)
        self.out_channels: int = model.feature_info[len(body)]["num_chs"]
        self.dsu = DSU()
        self.frozen_parts = 0
        self.checkpointing = False
        mean, std = (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD) if normalize else ((0.0,) * 3, (1.0,) * 3)
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1), persistent=False)

    def freeze(self, stages: int) -> None:
        """Stop training the stem and the first stages, their batch-norm statistics included."""
        self.frozen_parts = self.stem_parts + stages if stages else 0
        for index, part in enumerate(self.parts):
            part.requires_grad_(index >= self.frozen_parts)
        self.train(self.training)

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        for part in self.parts[: self.frozen_parts]:
            part.eval()
        return self

    def forward(self, image: torch.Tensor, perturb: bool = False) -> torch.Tensor:
        x = (image - self.mean) / self.std
        if self.checkpointing and self.training:
            return self._checkpointed(x, perturb)
        for part in self.parts:
            x = part(x)
            if perturb:
                x = self.dsu(x)
        return x

    @torch.jit.unused
    def _checkpointed(self, x: torch.Tensor, perturb: bool) -> torch.Tensor:
        for index, part in enumerate(self.parts):
            blocks = part.children() if index >= self.stem_parts and isinstance(part, nn.Sequential) else [part]
            for block in blocks:
                x = checkpoint(block, x, use_reentrant=False, context_fn=_recomputation(block))
            if perturb:
                x = self.dsu(x)
        return x


def _recomputation(block: nn.Module) -> Callable[[], Any]:
    """Keep the recomputed pass of a checkpointed block out of its batch-norm statistics."""
    if torch.compiler.is_compiling():  # the compiler applies a block's updates once by itself
        return noop_context_fn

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

    return lambda: (nullcontext(), statistics_held())


def _create(name: str, pretrained: bool | str | Path) -> nn.Module:
    if not timm.is_model(name):
        raise InputError(f"backbone: timm has no model called {name!r}. Choose one such as resnet50.a1_in1k.")
    try:
        model = timm.create_model(name, pretrained=pretrained is True, num_classes=0)
    except Exception as error:  # the hub's client raises many unrelated types
        raise InputError(
            f"Cannot get the weights of {name}: {error}\nDownload them on another machine and pass the file with "
            "--pretrained FILE, or pass --pretrained false to train from random weights."
        ) from error
    if not isinstance(pretrained, bool):
        _load_file(model, Path(pretrained), name)
    return model


def _load_file(model: nn.Module, path: Path, name: str) -> None:
    try:
        weights = timm.models.load_state_dict(str(path), weights_only=True)
    except Exception as error:
        raise InputError(f"pretrained: cannot read weights from {path}: {error}") from error
    expected = model.state_dict()
    weights = {key: value for key, value in weights.items() if not key.startswith("fc.")}
    faults = [f"{key} is missing" for key in expected if key not in weights and "num_batches_tracked" not in key]
    faults += [f"{key} is not part of it" for key in weights if key not in expected]
    faults += [
        f"{key} has another shape" for key in expected if weights.get(key, expected[key]).shape != expected[key].shape
    ]
    if faults:
        raise InputError(f"pretrained: {path} does not fit {name}: {_some(faults)}.")
    model.load_state_dict(weights, strict=False)
