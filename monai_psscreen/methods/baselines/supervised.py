"""Methods that learn from the known labels alone."""

from typing import Any

import torch

from monai_psscreen.losses import ClassificationLoss
from monai_psscreen.losses.classification import Kind
from monai_psscreen.losses.comparison import known_bce
from monai_psscreen.losses.known import Loss
from monai_psscreen.methods.base import Method
from monai_psscreen.networks import PerTaskNet
from monai_psscreen.tasks import UNKNOWN, Tasks


class ClassificationMethod(Method):
    """Has a classification loss over each task's classes.

    Args:
        classification_loss: see :class:`ClassificationLoss`.
        loss: any other, in its place.
    """

    def __init__(
        self, network: Any, *, tasks: Tasks, classification_loss: Kind = "cross_entropy", loss: Loss | None = None
    ) -> None:
        super().__init__(network)
        self._classification = self.classification_loss(loss, ClassificationLoss(tasks, kind=classification_loss))


class LabelsOnly(ClassificationMethod):
    """Classification without the masks: the VGG, Inception and ResNet baselines."""

    static_graph = True

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"total": self._classification(self.network(batch["image"]), batch["label"])}


class Probe(LabelsOnly):
    """Cross entropy on the known labels, for a :class:`ProbeNet`. ``weight_decay`` is its L2 penalty."""


class MultiHeads(Method):
    """Binary cross entropy on the known labels. On fully labelled data this is the fully supervised model."""

    static_graph = True

    def __init__(self, network: Any, *, warmup_epochs: int = 0, loss: Loss | None = None) -> None:
        super().__init__(network, warmup_epochs=warmup_epochs)
        self._classification = self.classification_loss(loss, known_bce)

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"total": self._classification(self.network(batch["image"]), batch["label"])}


class MultiNets(Method):
    """Each task's network sees only those photos of a batch that are labelled for it."""

    network_type = PerTaskNet

    def __init__(self, network: PerTaskNet, *, tasks: Tasks) -> None:
        super().__init__(network)
        self._tasks = tasks

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        # This is tied to a parameter, so that a batch without any label still has a gradient to take.
        zero = 0 * self.network.classifiers[0].bias.sum()
        losses = {}
        for index, name in enumerate(self._tasks):
            labels = batch["label"][:, self._tasks.outputs(name)]
            rows = (labels != UNKNOWN).any(1)
            logits = self.network.forward_task(batch["image"][rows], index) if rows.any() else None
            losses[f"task_{name}"] = zero if logits is None else known_bce(logits, labels[rows])
        return self.with_total(losses)
