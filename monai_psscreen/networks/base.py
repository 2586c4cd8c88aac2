"""What every screening network offers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from monai_psscreen.tasks import Tasks

# From each output's phrases to their embeddings (outputs, width).
Embedder = Callable[[Sequence[Sequence[str]]], torch.Tensor]


class ScreeningNetwork(nn.Module):
    """RGB in 0..1 (batch, 3, height, width) to logits (batch, outputs), by way of ``backbone``'s feature map.

    Args:
        arguments: what rebuilds the network around stored weights.
    """

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.arguments = arguments
        self.num_outputs: int = arguments.get("num_outputs") or sum(arguments["task_outputs"])

    @classmethod
    def output_arguments(cls, tasks: Tasks) -> dict[str, Any]:
        """The constructor's arguments that follow from the tasks."""
        return {"num_outputs": tasks.num_outputs}

    def embed_tasks(self, tasks: Tasks, embed: Embedder) -> None:
        """A network that is guided by text, and was built without any, takes its tasks' embeddings here."""

    def with_tasks(self, tasks: Tasks, *, embed: Embedder, pretrained: bool | str | Path = False) -> Self:
        """A copy with outputs for further tasks, which says the same about its own. These come first in ``tasks``.

        Args:
            pretrained: for any backbone that a new task needs.
        """
        return self._grown(self.state_dict(), self.output_arguments(tasks))

    def _grown(self, weights: dict[str, torch.Tensor], changes: dict[str, Any]) -> Self:
        network = type(self)(**self.arguments | changes)
        grown = network.state_dict()
        for key, value in weights.items():
            grown[key][tuple(slice(length) for length in value.shape)] = value
        return network

    def classify(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits, and where each output looked (batch, outputs, height, width)."""
        raise NotImplementedError

    def forward_with_attention(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.classify(self.backbone(image))  # type: ignore[operator]

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.forward_with_attention(image)[0]

    def forward_outputs(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        """All that screening uses and an exported file gives: ``logits``, and ``attention`` or ``masks``.

        Any further output with one number for each photo becomes a column of ``predictions.csv``.
        """
        logits, attention = self.forward_with_attention(image)
        return {"logits": logits, "attention": attention}

    def cut_at_last_map(self, image: torch.Tensor) -> tuple[torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]:
        """The backbone's last map, and the function from it to the logits."""
        return self.backbone(image), lambda given: self.classify(given)[0]  # type: ignore[operator]
