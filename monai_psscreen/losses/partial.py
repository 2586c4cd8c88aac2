"""PSScreen's three losses on logits (Zheng and Liu, BMVC 2025).

Logits and labels are (batch, classes). Each loss follows the authors' released code, which gave the published
figures, or with ``variant="paper"`` the printed equation. A loss with no entries is zero.
"""

from typing import Literal

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

from monai_psscreen.tasks import NEGATIVE, POSITIVE, UNKNOWN

Variant = Literal["code", "paper"]


class VariantLoss(nn.Module):
    """A loss that follows either the released code or the paper."""

    # A method sets this under DistributedDataParallel, so that weights and means are those of the whole batch.
    across_ranks = False

    def __init__(self, *, variant: Variant = "code") -> None:
        super().__init__()
        if variant not in ("code", "paper"):
            raise ValueError(f"Expected the variant 'code' or 'paper', got {variant!r}.")
        self.variant = variant

    def _count(self, flags: torch.Tensor) -> torch.Tensor:
        """How many along the last axis; across ranks their mean, because gradients are averaged too."""
        counts = flags.float().sum(-1)
        if self.across_ranks:
            dist.all_reduce(counts)
            return counts / dist.get_world_size()
        return counts

    def _average(self, losses: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
        """The code averages over the batch's entries; the paper over each image's entries, then over images."""
        losses = torch.where(counted, losses, 0)
        if self.variant == "code":
            return losses.sum() / self._count(counted.flatten()).clamp(min=1e-6)
        return (losses.sum(1) / counted.sum(1).clamp(min=1)).mean()


class PartialBCELoss(VariantLoss):
    """Binary cross entropy on the known labels (equation 4).

    Args:
        balanced_output: the class whose positives are weighted by the batch's share of negatives, and the reverse.
            The released code does so for ``normal``, its output 0. The paper has no weights.
        variant: ``"code"`` or ``"paper"``.
    """

    def __init__(self, *, balanced_output: int | None = 0, variant: Variant = "code") -> None:
        super().__init__(variant=variant)
        self.balanced_output = balanced_output if variant == "code" else None

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self._average(self.entries(logits, labels), labels != UNKNOWN)

    def entries(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        positive, negative = labels == POSITIVE, labels == NEGATIVE
        weights = (positive | negative).float()
        if self.balanced_output is not None:
            present, absent = positive[:, self.balanced_output], negative[:, self.balanced_output]
            counts = self._count(torch.stack([present, absent]))
            weights[:, self.balanced_output] = (present * counts[1] + absent * counts[0]) / counts.sum().clamp(min=1e-6)
        return weights * F.binary_cross_entropy_with_logits(logits.float(), positive.float(), reduction="none")


class SelfDistillationLoss(VariantLoss):
    """KL(plain || perturbed) on the known labels (equation 5). Both streams get gradients.

    The code sums both outcomes of each Bernoulli variable; the paper prints only the positive one.
    """

    def forward(self, logits: torch.Tensor, perturbed_logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        def outcome(sign: int) -> torch.Tensor:
            plain, perturbed = F.logsigmoid(sign * logits.float()), F.logsigmoid(sign * perturbed_logits.float())
            return plain.exp() * (plain - perturbed)

        divergence = outcome(1) + outcome(-1) if self.variant == "code" else outcome(1)
        return self._average(divergence, labels != UNKNOWN)


class PseudoLabelLoss(VariantLoss):
    """Teach the perturbed stream the unknown labels that the plain stream is sure of (equation 6).

    The code averages over the confident entries; the paper divides by all of an image's unknown classes.

    Args:
        threshold: an unknown label becomes positive above this probability, and negative below one minus it.
        balanced_output, variant: see :class:`PartialBCELoss`.
    """

    def __init__(self, *, threshold: float = 0.95, balanced_output: int | None = 0, variant: Variant = "code") -> None:
        super().__init__(variant=variant)
        if not 0.5 <= threshold <= 1:
            raise ValueError(f"Expected a threshold from 0.5 to 1, got {threshold}.")
        self.threshold = threshold
        self._bce = PartialBCELoss(balanced_output=balanced_output, variant=variant)

    def pseudo_labels(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return 1 or -1 where a label is unknown and the logit is confident, and 0 elsewhere."""
        probability = logits.detach().float().sigmoid()
        guesses = POSITIVE * (probability > self.threshold) + NEGATIVE * (probability < 1 - self.threshold)
        return guesses * (labels == UNKNOWN)

    def forward(self, logits: torch.Tensor, perturbed_logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        guesses = self.pseudo_labels(logits, labels)
        counted = guesses != UNKNOWN if self.variant == "code" else labels == UNKNOWN
        return self._average(self._bce.entries(perturbed_logits, guesses), counted)
