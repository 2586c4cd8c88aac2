"""What the trainer expects of a training method."""

from typing import Any

import torch
from torch import nn

__all__ = ["Method"]


class Method(nn.Module):
    """Holds a network, and turns a batch into named losses. Training-only state belongs here, not in the network.

    The trainer wraps a method in DistributedDataParallel and ``torch.compile``, and saves its state dict for resuming.

    Args:
        network: what is trained and stored.
        warmup_epochs: the epochs before the whole method is switched on. A model from them is kept only if the run
            has no later one.
    """

    def __init__(self, network: Any, *, warmup_epochs: int = 0) -> None:
        super().__init__()
        self.network = network
        self.warmup_epochs = warmup_epochs
        self.warmed_up = warmup_epochs == 0

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return scalar losses by name; ``total`` is minimised. The batch holds ``image``, ``label`` and ``index``."""
        raise NotImplementedError

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": [weight for weight in self.parameters() if weight.requires_grad], "lr": learning_rate}]

    def start_epoch(self, epoch: int) -> None:
        """Called before each epoch, counted from 0."""
        self.warmed_up = epoch >= self.warmup_epochs

    def epoch_statistics(self) -> dict[str, float]:
        """Figures about the epoch that has just ended, for the log."""
        return {}
