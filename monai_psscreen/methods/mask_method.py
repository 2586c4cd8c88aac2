"""What GCNet and its baselines share: a class for every photo, and a mask for some."""

from typing import Any

import torch

from monai_psscreen.losses import ClassificationLoss
from monai_psscreen.losses.classification import Kind
from monai_psscreen.methods.base import Method
from monai_psscreen.tasks import Tasks

__all__ = ["LabelsOnly"]


class MaskMethod(Method):
    """Batches also hold ``mask`` and ``has_mask``, as :class:`MaskedPhotoDataset` gives them.

    Args:
        classification_loss: see :class:`ClassificationLoss`.
    """

    def __init__(self, network: Any, *, tasks: Tasks, classification_loss: Kind = "cross_entropy") -> None:
        super().__init__(network)
        self._classification = ClassificationLoss(tasks, kind=classification_loss)


class LabelsOnly(MaskMethod):
    """Classification without the masks: the VGG, Inception and ResNet baselines."""

    static_graph = True

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"total": self._classification(self.network(batch["image"]), batch["label"])}
