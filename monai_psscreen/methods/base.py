"""What the trainer expects of a training method."""

from typing import Any, ClassVar

import torch
from torch import nn

from monai_psscreen.errors import InputError, first_few
from monai_psscreen.losses.known import Loss, on_known_labels
from monai_psscreen.networks.base import ScreeningNetwork


class Method(nn.Module):
    """Holds a network, and turns a batch into named losses. Training-only state belongs here, not in the network.

    The trainer wraps a method in DistributedDataParallel and ``torch.compile``, and saves its state dict for resuming.

    Attributes:
        network_type: the class of the networks that the method can train in full. Any other is refused.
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

    network_type: ClassVar[type[ScreeningNetwork]] = ScreeningNetwork
    static_graph = False

    def __init__(self, network: Any, *, warmup_epochs: int = 0) -> None:
        super().__init__()
        if isinstance(network, ScreeningNetwork) and not isinstance(network, self.network_type):
            raise InputError(
                f"{type(self).__name__} cannot train all of a {type(network).__name__}: it needs a "
                f"{self.network_type.__name__}. Take method and network_def from the same config."
            )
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

    def require_gradients(self) -> None:
        """Called after the first backward pass, which reaches every layer that a static method will ever train."""
        weights = self.network.named_parameters()
        missed = [name for name, weight in weights if weight.requires_grad and weight.grad is None]
        missed = [name for name in missed if not name.startswith("backbone.")]  # Some of timm's have spare weights.
        if self.static_graph and missed:
            raise InputError(
                f"{type(self).__name__} would leave part of the {type(self.network).__name__} untrained: "
                f"{first_few(missed)}. Take method and network_def from the same config."
            )

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": [weight for weight in self.parameters() if weight.requires_grad], "lr": learning_rate}]

    def start_epoch(self, epoch: int) -> None:
        """Called before each epoch, counted from 0."""
        self.epoch = epoch

    def epoch_statistics(self) -> dict[str, float]:
        """Figures about the epoch that has just ended, for the log."""
        return {}
