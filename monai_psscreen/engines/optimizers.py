"""The default optimiser and learning-rate schedule."""

import math
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from monai_psscreen.errors import InputError
from monai_psscreen.methods import Method
from monai_psscreen.networks.backbones.backbone import backbones_of
from monai_psscreen.networks.inferer import to_device


def build_optimizer(
    method: Method,
    *,
    learning_rate: float,
    weight_decay: float,
    device: torch.device,
    name: str = "adam",
    backbone_learning_rate: float | None = None,
    layer_decay: float = 1.0,
) -> Optimizer:
    """Move a method to its device, and return an optimiser for it.

    Args:
        name: ``adam``, ``adamw``, or ``sgd`` with Nesterov momentum 0.9.
        backbone_learning_rate: for the backbone's last stage, in place of the method's.
        layer_decay: each earlier stage learns at this share of the next one's rate.
    """
    if name not in ("adam", "adamw", "sgd"):
        raise InputError(f"optimizer#name: expected adam, adamw or sgd, got {name!r}. Or replace optimizer as a whole.")
    groups = to_device(method, device).parameter_groups(learning_rate)
    if backbone_learning_rate is not None or layer_decay != 1:
        groups = _layerwise(groups, method, backbone_learning_rate or learning_rate, layer_decay)
    options: dict[str, Any] = {"lr": learning_rate, "weight_decay": weight_decay}
    if name == "sgd":  # Fused SGD cannot start the momentum of a weight that gets its first gradient late.
        return torch.optim.SGD(groups, momentum=0.9, nesterov=True, **options)
    kind = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
    return kind(groups, fused=device.type in ("cpu", "cuda"), **options)


def _layerwise(groups: list[dict[str, Any]], method: Method, rate: float, decay: float) -> list[dict[str, Any]]:
    """Take the backbones' weights out of their groups, and give each part a group of its own."""
    layers: list[dict[str, Any]] = [
        {"params": [weight for weight in part.parameters() if weight.requires_grad], "lr": rate * decay**depth}
        for backbone in backbones_of(method)
        for depth, part in enumerate(reversed(backbone.parts))
    ]
    taken = {weight for layer in layers for weight in layer["params"]}
    rest = [group | {"params": [weight for weight in group["params"] if weight not in taken]} for group in groups]
    return [group for group in rest + layers if group["params"]]


def build_schedule(optimizer: Optimizer, *, name: str, epochs: int, steps_per_epoch: int) -> LambdaLR:
    """A schedule that advances every step.

    Args:
        name: ``step`` divides the rate by 10 every 10 epochs, as the paper does; ``cosine`` rises over the first 3%
            of the run and then falls to zero; ``polynomial`` is GCNet's (1 - step / steps) ** 0.9.
    """
    if name not in ("step", "cosine", "polynomial"):
        raise InputError(f"lr_scheduler#name: expected step, cosine or polynomial, got {name!r}.")
    steps = epochs * steps_per_epoch

    def factor(step: int) -> float:
        if name == "step":
            return 0.1 ** (step // (10 * steps_per_epoch))
        if name == "polynomial":
            return max(1 - step / steps, 0) ** 0.9
        return min(1, (step + 1) / (0.03 * steps)) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2

    return LambdaLR(optimizer, factor)
