"""MultiNets: a separate network for each task."""

import torch

from monai_psscreen.losses.semantic import known_bce
from monai_psscreen.methods.base import Method
from monai_psscreen.networks import PerTaskNet
from monai_psscreen.tasks import UNKNOWN, Tasks

__all__ = ["MultiNets"]


class MultiNets(Method):
    """Each task's network sees only those photos of a batch that are labelled for it."""

    def __init__(self, network: PerTaskNet, *, tasks: Tasks) -> None:
        super().__init__(network)
        self._tasks = tasks

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        # Tied to a parameter, so that a batch without any label still has a gradient to take.
        zero = 0 * self.network.classifiers[0].bias.sum()
        losses = {}
        for index, name in enumerate(self._tasks):
            labels = batch["label"][:, self._tasks.outputs(name)]
            rows = (labels != UNKNOWN).any(1)
            logits = self.network.forward_task(batch["image"][rows], index) if rows.any() else None
            losses[f"task_{name}"] = zero if logits is None else known_bce(logits, labels[rows])
        return self.with_total(losses)
