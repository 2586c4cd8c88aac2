"""What the trainer expects of a training method."""

from typing import Any

import torch
from torch import nn

from monai_psscreen.losses.known import Loss, on_known_labels

__all__ = ["Method"]


class Method(nn.Module):
    """Holds a network, and turns a batch into named losses. Training-only state belongs here, not in the network.

    The trainer wraps a method in DistributedDataParallel and ``torch.compile``, and saves its state dict for resuming.

    Attributes:
        options: the method's own top-level config keys and their values, which are recorded with the run.
        epoch: counted from 0.
        epoch_progress: the share of the epoch's steps that are done.
        static_graph: whether every step does the same operations on all parameters. Only then is the method compiled
            by default, and spared the search for unused parameters.

    Args:
        network: what is trained and stored.
        warmup_epochs: the epochs before the whole method is switched on. A model from them is kept only if the run
            has no later one.
    """

    static_graph = False

    def __init__(self, network: Any, *, warmup_epochs: int = 0) -> None:
        super().__init__()
        self.network = network
        self.warmup_epochs = warmup_epochs
        self.options: dict[str, Any] = {}
        self.epoch = 0
        self.epoch_progress = 0.0

    def classification_loss(self, given: Loss | None, own: Loss) -> Loss:
        """A config's ``loss``, on the known labels only; without one, the method's own."""
        return own if given is None else on_known_labels(given, self.network.num_outputs)

    @property
    def warmed_up(self) -> bool:
        return self.epoch >= self.warmup_epochs

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return scalar losses by name; ``total`` is minimised. The batch holds ``image``, ``label`` and ``index``."""
        raise NotImplementedError

    @staticmethod
    def with_total(terms: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The terms, and their sum as ``total``."""
        return terms | {"total": torch.stack(list(terms.values())).sum()}

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": [weight for weight in self.parameters() if weight.requires_grad], "lr": learning_rate}]

    def start_epoch(self, epoch: int) -> None:
        """Called before each epoch, counted from 0."""
        self.epoch = epoch

    def epoch_statistics(self) -> dict[str, float]:
        """Figures about the epoch that has just ended, for the log."""
        return {}
