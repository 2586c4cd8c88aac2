"""BoostLU with large-loss modification (Kim et al., CVPR 2023)."""

import math
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch.nn import functional as F

from monai_psscreen.errors import InputError
from monai_psscreen.methods.base import Method
from monai_psscreen.networks import ClassMapNet
from monai_psscreen.tasks import POSITIVE, UNKNOWN


class BoostLU(Method):
    """Take unknown labels as negative, except those with the largest losses, which are probably positive.

    Args:
        network: a :class:`ClassMapNet` with ``boost=5``.
        photos: the size of the training set.
        scheme: ``LL-R`` drops those losses; ``LL-Ct`` makes the labels positive for the step, ``LL-Cp`` for good.
    """

    network_type = ClassMapNet
    _relabelled: torch.Tensor

    def __init__(
        self, network: ClassMapNet, *, photos: int, scheme: Literal["LL-R", "LL-Ct", "LL-Cp"] = "LL-Ct"
    ) -> None:
        super().__init__(network)
        if scheme not in ("LL-R", "LL-Ct", "LL-Cp"):
            raise InputError(f"scheme: expected LL-R, LL-Ct or LL-Cp, got {scheme!r}.")
        self._scheme = self.options["scheme"] = scheme
        self.register_buffer("_relabelled", torch.zeros(photos, network.classifier.out_channels, dtype=torch.uint8))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        backbone = [weight for weight in self.network.backbone.parameters() if weight.requires_grad]
        classifier = list(self.network.classifier.parameters())
        return [{"params": backbone, "lr": learning_rate}, {"params": classifier, "lr": 10 * learning_rate}]

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        logits = self.network(batch["image"]).float()
        present = (batch["label"] == POSITIVE) | self._relabelled[batch["index"]].bool()
        suspects = self._largest_losses(logits.detach(), (batch["label"] == UNKNOWN) & ~present)
        if self._scheme == "LL-Cp":
            rows, outputs = suspects.nonzero().T
            self._relabelled[batch["index"][rows], outputs] = 1
            if dist.is_initialized():
                dist.all_reduce(self._relabelled, dist.ReduceOp.MAX)
        losses = F.binary_cross_entropy_with_logits(logits, (present | suspects).float(), reduction="none")
        return {"total": (losses * ~suspects if self._scheme == "LL-R" else losses).mean()}

    def _largest_losses(self, logits: torch.Tensor, unknown: torch.Tensor) -> torch.Tensor:
        """Against a negative target, the largest losses are those of the largest logits."""
        per_thousand = {"LL-R": 5 * self.epoch, "LL-Ct": 2 * self.epoch, "LL-Cp": min(self.epoch, 1)}[self._scheme]
        count = min(math.ceil(per_thousand * logits.numel() / 1000), int(unknown.sum()))
        chosen = torch.zeros(logits.numel(), dtype=torch.bool, device=logits.device)
        chosen[logits.masked_fill(~unknown, -torch.inf).flatten().topk(count).indices] = True
        return chosen.view_as(unknown)
