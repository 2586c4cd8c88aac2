"""Networks without semantic decoupling: MultiHeads, BoostLU and MultiNets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from monai_psscreen.networks.backbones.backbone import Backbone
from monai_psscreen.networks.base import Embedder, ScreeningNetwork
from monai_psscreen.tasks import Tasks


class ClassMapNet(ScreeningNetwork):
    """A backbone, one activation map per output, and their spatial means: average pooling and a linear layer.

    Args:
        boost: multiplies the positive part of the maps. BoostLU (Kim et al., CVPR 2023) uses 5.
        options: see :class:`Backbone`.
    """

    def __init__(
        self,
        *,
        backbone: str,
        num_outputs: int,
        boost: float = 1.0,
        pretrained: bool | str | Path = False,
        **options: Any,
    ) -> None:
        super().__init__(backbone=backbone, num_outputs=num_outputs, boost=boost, **options)
        self.backbone = Backbone(backbone, pretrained=pretrained, **options)
        self.classifier = nn.Conv2d(self.backbone.out_channels, num_outputs, 1)
        self.boost = float(boost)

    def classify(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return _pooled(self.classifier(feature_map), self.boost)


def _pooled(maps: torch.Tensor, boost: float) -> tuple[torch.Tensor, torch.Tensor]:
    maps = maps.float()
    return (maps + (boost - 1) * maps.relu()).mean((2, 3)), above_average(maps)


def above_average(maps: torch.Tensor) -> torch.Tensor:
    """Where positions add more than their average to each logit."""
    return (maps - maps.mean((2, 3), keepdim=True)).relu()


class _SideBySide(nn.Module):
    """Backbones whose feature maps are joined along the channels."""

    def __init__(self, members: list[Backbone]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.cat([member(image) for member in self.members], dim=1)


class PerTaskNet(ScreeningNetwork):
    """A separate backbone and linear layer for each task, with their logits joined.

    Args:
        task_outputs: the number of outputs of each task.
        options: see :class:`Backbone`.
    """

    def __init__(
        self, *, backbone: str, task_outputs: Sequence[int], pretrained: bool | str | Path = False, **options: Any
    ) -> None:
        super().__init__(backbone=backbone, task_outputs=list(task_outputs), **options)
        members = [Backbone(backbone, pretrained=pretrained, **options) for _ in task_outputs]
        self.backbone = _SideBySide(members)
        self.width = members[0].out_channels
        self.classifiers = nn.ModuleList(nn.Conv2d(self.width, outputs, 1) for outputs in task_outputs)

    @classmethod
    def output_arguments(cls, tasks: Tasks) -> dict[str, Any]:
        return {"task_outputs": tasks.task_outputs}

    def with_tasks(self, tasks: Tasks, *, embed: Embedder, pretrained: bool | str | Path = False) -> Self:
        return self._grown(self.state_dict(), self.output_arguments(tasks) | {"pretrained": pretrained})

    def hold_outputs(self, outputs: list[int]) -> None:
        """A task's network sees only the photos that are labelled for it, so there is nothing to hold."""

    def forward_task(self, image: torch.Tensor, task: int) -> torch.Tensor:
        """The logits of one task's network alone."""
        return _pooled(self.classifiers[task](self.backbone.members[task](image)), 1.0)[0]

    def classify(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        parts = feature_map.split(self.width, dim=1)
        maps = [classifier(parts[task]) for task, classifier in enumerate(self.classifiers)]
        return _pooled(torch.cat(maps, dim=1), 1.0)
