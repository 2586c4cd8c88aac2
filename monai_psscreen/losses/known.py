"""Any loss on logits and 0/1 targets, applied to the known labels only."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from monai_psscreen.errors import InputError
from monai_psscreen.losses.classification import ClassificationLoss
from monai_psscreen.losses.partial import PartialBCELoss
from monai_psscreen.tasks import NEGATIVE, POSITIVE, UNKNOWN

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def on_known_labels(loss: Loss, num_outputs: int) -> Loss:
    """This package's classification losses take partial labels as they are; any other is wrapped."""
    return loss if isinstance(loss, PartialBCELoss | ClassificationLoss) else _KnownLabelLoss(loss, num_outputs)


class _KnownLabelLoss(nn.Module):
    """Each output is a binary target.

    A loss with a ``reduction`` sees (batch, outputs), so that its weights per class apply, and its entries are then
    masked. Any other sees the known entries alone, as (entries, 1).
    """

    def __init__(self, loss: Any, num_outputs: int) -> None:
        super().__init__()
        self.reduction = getattr(loss, "reduction", None)
        self.loss = copy.copy(loss)
        if self.reduction is not None:
            self.loss.reduction = "none"
        fault = self._fault(num_outputs)
        if fault:
            raise InputError(
                f"loss: {getattr(loss, '__name__', type(loss).__name__)} {fault}. Give one that scores each logit "
                "against its own 0/1 target, such as FocalLoss or torch.nn.BCEWithLogitsLoss."
            )

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits, targets, known = logits.float(), (labels == POSITIVE).float(), labels != UNKNOWN
        if self.reduction is None:
            return self.loss(logits[known, None], targets[known, None]).mean() if known.any() else 0 * logits.sum()
        total = torch.where(known, self.loss(logits, targets).view_as(logits), 0).sum()
        return total if self.reduction == "sum" else total / known.sum().clamp(min=1)

    @torch.enable_grad()
    def _fault(self, num_outputs: int) -> str:
        """Try it on a few labels: the known ones must move their logits, and the unknown ones must not."""
        labels = torch.tensor([POSITIVE, NEGATIVE, UNKNOWN])[(torch.arange(3)[:, None] + torch.arange(num_outputs)) % 3]
        logits = torch.linspace(-1, 1, labels.numel()).view_as(labels).requires_grad_()
        try:
            (gradient,) = torch.autograd.grad(copy.deepcopy(self).cpu()(logits, labels), logits)
        except (RuntimeError, ValueError, TypeError, AssertionError, IndexError) as error:
            return f"does not take logits and targets shaped (batch, {num_outputs}): {error}"
        if gradient[labels == UNKNOWN].any():
            return "mixes outputs, so it would learn from unknown labels"
        return "" if (gradient * labels).sum() < 0 else "does not move logits towards their labels"
