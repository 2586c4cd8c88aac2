"""What every screening network offers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


class ScreeningNetwork(nn.Module):
    """RGB in 0..1 (batch, 3, height, width) to logits (batch, outputs), by way of ``backbone``'s feature map.

    Args:
        arguments: what rebuilds the network around stored weights.
    """

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.arguments = arguments

    def classify(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits, and where each output looked (batch, outputs, height, width)."""
        raise NotImplementedError

    def forward_with_attention(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.classify(self.backbone(image))  # type: ignore[operator]

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.forward_with_attention(image)[0]

    def _cut_at_last_map(self, image: torch.Tensor) -> tuple[torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]:
        """The backbone's last map, and the function from it to the logits."""
        return self.backbone(image), lambda given: self.classify(given)[0]  # type: ignore[operator]
