"""Classification losses by task, on the known labels."""

from typing import Literal

import torch
from torch import nn
from torch.nn import functional as F

from monai_psscreen.losses.comparison import known_bce
from monai_psscreen.tasks import NEGATIVE, POSITIVE, UNKNOWN, Tasks

Kind = Literal["cross_entropy", "binary", "focal"]


class ClassificationLoss(nn.Module):
    """Logits and labels are (batch, outputs). The mean is over the known labels.

    Args:
        kind: ``cross_entropy`` over each task's classes, where a coarse grade counts through the sum of its
            probabilities; ``focal``, which weights that by the square of the probability that is missing; or
            ``binary`` cross entropy on each output. For a binary task the first and the last are the same.
    """

    def __init__(self, tasks: Tasks, *, kind: Kind = "cross_entropy") -> None:
        super().__init__()
        if kind not in ("cross_entropy", "binary", "focal"):
            raise ValueError(f"Expected the kind cross_entropy, binary or focal, got {kind!r}.")
        self.kind = kind
        self._outputs = [tasks.outputs(name) for name in tasks]

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.kind == "binary":
            return known_bce(logits, labels)
        surprise = -torch.stack([_log_likelihood(logits[:, own].float(), labels[:, own]) for own in self._outputs])
        known = torch.stack([(labels[:, own] != UNKNOWN).any(1) for own in self._outputs])
        if self.kind == "focal":
            surprise = surprise * torch.expm1(-surprise).square()
        return (surprise * known).sum() / known.sum().clamp(min=1)


def _log_likelihood(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if logits.shape[1] == 1:
        return F.logsigmoid(torch.where(labels == POSITIVE, logits, -logits))[:, 0]
    return logits.log_softmax(1).masked_fill(labels == NEGATIVE, -torch.inf).logsumexp(1)
