"""MultiHeads: one network for all tasks, trained on the known labels."""

import torch

from monai_psscreen.losses.semantic import known_bce
from monai_psscreen.methods.base import Method

__all__ = ["MultiHeads"]


class MultiHeads(Method):
    """Binary cross entropy on the known labels. On fully labelled data this is the fully supervised model."""

    static_graph = True

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"total": known_bce(self.network(batch["image"]), batch["label"])}
