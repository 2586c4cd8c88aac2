"""What every screening network offers."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import nn

from monai_psscreen.networks.backbones.backbone import Backbone
from monai_psscreen.networks.view import FrozenView, NetworkInput, View
from monai_psscreen.tasks import Tasks

# From each output's phrases to their embeddings (outputs, width).
Embedder = Callable[[Sequence[Sequence[str]]], torch.Tensor]


class ScreeningNetwork(nn.Module):
    """RGB in 0..1 (batch, 3, height, width) to logits (batch, outputs), by way of ``backbone``'s feature map.

    As in timm, ``forward(x)`` is ``forward_head(forward_features(x))``. A subclass needs ``backbone`` and ``classify``.

    Args:
        arguments: what rebuilds the network around stored weights.
    """

    if TYPE_CHECKING:  # TorchScript cannot compile a module with this annotation.
        backbone: Any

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

    def adopt(self, arguments: Mapping[str, Any]) -> None:
        """Before fine-tuning, gain any part that these constructor arguments ask for and that changes no score yet."""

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

    def output_weights(self) -> list[nn.Parameter]:
        """The weights that have a row for each output, which no other output depends on."""
        last = self.classifier[-1] if isinstance(self.classifier, nn.Sequential) else self.classifier
        return list(cast(nn.Module, last).parameters())

    def hold_outputs(self, outputs: list[int]) -> None:
        """Let training change only the other outputs' own rows, so that these say exactly what they did."""
        own = self.output_weights()
        self.requires_grad_(False)
        self._held = [(weight.requires_grad_(), outputs, weight.detach()[outputs]) for weight in own]
        self.train(self.training)

    @torch.no_grad()
    def restore_held(self) -> None:
        """Call this after each step. Masking the gradient would not do, as weight decay also moves a row."""
        for weight, outputs, values in getattr(self, "_held", ()):
            weight[outputs] = values.to(weight.device)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if hasattr(self, "_held"):  # New batch statistics would move the held outputs too.
            for norm in self.modules():
                if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
                    norm.eval()
        return self

    def views(self) -> list[View]:
        return [View()]

    def frozen_views(self) -> list[FrozenView]:
        """The network takes their tensors, in one dictionary, in place of photos. Empty if nothing is frozen."""
        if not isinstance(self.backbone, Backbone) or not self.backbone.frozen_parts:
            return []
        return [FrozenView(view, self.backbone.frozen()) for view in self.views()]

    def classify(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits, and where each output looked (batch, outputs, height, width)."""
        raise NotImplementedError

    def forward_features(self, image: NetworkInput) -> Any:
        return self.backbone(image)

    def forward_head(self, features: Any) -> torch.Tensor:
        return self.classify(features)[0]

    def forward(self, image: NetworkInput) -> torch.Tensor:
        return self.forward_outputs(image)["logits"]

    def forward_outputs(self, image: NetworkInput) -> dict[str, torch.Tensor]:
        """All that screening uses: ``logits``, ``attention`` or ``masks``, and ``features``.

        The features describe the whole photo (batch, width), and show when a site is unlike those of training.
        Any further output with one number for each photo becomes a column of ``predictions.csv``.
        """
        feature_map = self.backbone(image)
        logits, attention = self.classify(feature_map)
        return {"logits": logits, "attention": attention, "features": feature_map.mean((2, 3))}

    def cut_at_last_maps(self, image: torch.Tensor) -> tuple[list[torch.Tensor], Callable[[], torch.Tensor]]:
        """For Grad-CAM: the backbone's last map of each view, and a function that computes the logits from those."""
        feature_map = self.backbone(image)
        return [feature_map], lambda: self.classify(feature_map)[0]

    def on_photo(self, maps: list[torch.Tensor], image: torch.Tensor) -> torch.Tensor:
        """Lay maps (batch, outputs, ...), with the positions of those of ``cut_at_last_maps``, on the photo's grid."""
        return maps[0]
