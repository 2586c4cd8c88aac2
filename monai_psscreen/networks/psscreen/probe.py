"""A linear layer on what a backbone says of the whole photo."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_psscreen.networks.backbones.backbone import Backbone
from monai_psscreen.networks.base import ScreeningNetwork
from monai_psscreen.networks.psscreen.class_maps import above_average
from monai_psscreen.networks.view import NetworkInput


def exact_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """A last layer, written as a sum because autocast would round a matrix product's logits by up to 0.03."""
    return (x.float().unsqueeze(-2) * weight).sum(-1) + bias


class GlobalLinear(nn.Module):
    """Logits from a map's mean and any class token, each channel standardised. It starts at zero."""

    def __init__(self, in_features: int, num_outputs: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(in_features, affine=False)
        self.weight = nn.Parameter(torch.zeros(num_outputs, in_features))
        self.bias = nn.Parameter(torch.zeros(num_outputs))
        # A rare class needs a large bias. Scaled up, it gets there in a short run, and weight decay hardly holds it.
        self.bias_gain = 10.0

    def forward(self, feature_map: torch.Tensor, token: torch.Tensor) -> torch.Tensor:
        summary = torch.cat([feature_map.mean((2, 3)), token], dim=1)
        return exact_linear(self.norm(summary.float()), self.weight, self.bias_gain * self.bias)

    def class_maps(self, feature_map: torch.Tensor) -> torch.Tensor:
        variance = self.norm.running_var
        assert variance is not None
        weight = (self.weight * (variance + self.norm.eps).rsqrt())[:, : feature_map.shape[1]]
        return above_average(torch.einsum("oc,bchw->bohw", weight, feature_map.float()))


class ProbeNet(ScreeningNetwork):
    """A backbone and logistic regression on its mean feature and, in a transformer, its class token.

    Args:
        options: see :class:`Backbone`.
    """

    def __init__(self, *, backbone: str, num_outputs: int, pretrained: bool | str | Path = False, **options: Any):
        super().__init__(backbone=backbone, num_outputs=num_outputs, **options)
        self.backbone = Backbone(backbone, pretrained=pretrained, **options)
        self.classifier = GlobalLinear(self.backbone.summary_width, num_outputs)

    def forward_features(self, image: NetworkInput) -> tuple[torch.Tensor, torch.Tensor]:
        return self.backbone.forward_with_token(image)

    def forward_head(self, features: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        return self.classifier(features[0], features[1])

    def forward(self, image: NetworkInput) -> torch.Tensor:
        return self.forward_head(self.forward_features(image))

    def forward_outputs(self, image: NetworkInput) -> dict[str, torch.Tensor]:
        feature_map, token = self.backbone.forward_with_token(image)
        return {
            "logits": self.classifier(feature_map, token),
            "attention": self.classifier.class_maps(feature_map),
            "features": feature_map.mean((2, 3)),
        }

    def cut_at_last_maps(self, image: torch.Tensor) -> tuple[list[torch.Tensor], Callable[[], torch.Tensor]]:
        features = self.forward_features(image)
        return [features[0]], lambda: self.forward_head(features)
