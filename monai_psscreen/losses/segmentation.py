"""GCNet's losses on pixels (Huang et al., CVPR 2022).

A mask is (batch, 1, height, width). It holds 0 for the background, then the structures, and 255 where a pixel is
unknown, as all are in a photo without a mask. A loss with no known pixel is zero.
"""

import torch
from monai.losses import DiceLoss
from torch import nn

from monai_psscreen.structures import UNKNOWN_PIXEL

_DICE = DiceLoss(batch=True, smooth_nr=1.0, smooth_dr=1.0)


def one_hot(mask: torch.Tensor, structures: int) -> torch.Tensor:
    return (mask == torch.arange(structures, device=mask.device).view(-1, 1, 1)).float()


def selected_dice(probabilities: torch.Tensor, targets: torch.Tensor, selected: torch.Tensor) -> torch.Tensor:
    return _DICE(probabilities * selected, targets * selected)


class PartialDiceLoss(nn.Module):
    """Soft Dice on the known pixels of the whole batch, with smoothing 1, averaged over structures and background."""

    def forward(self, logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return selected_dice(logits.float().softmax(1), one_hot(mask, logits.shape[1]), mask != UNKNOWN_PIXEL)


class EmbeddingLoss(nn.Module):
    """Draw each structure's pixels to their centre, push centres apart, and keep them small.

    It is taken per photo, without the background, and averaged over the photos that have a mask.

    Args:
        num_structures: with the background.
        pull, push, size: the three terms' weights; the paper's lambda, rho and omega.
    """

    pull_margin = 1e-4
    push_margin = 2.0

    def __init__(self, *, num_structures: int, pull: float = 1.0, push: float = 1.0, size: float = 0.01) -> None:
        super().__init__()
        self.num_structures = num_structures
        self.pull, self.push, self.size = pull, push, size

    def forward(self, embedding: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        points = embedding.float().flatten(2).unsqueeze(1)  # (batch, 1, width, pixels)
        members = one_hot(mask, self.num_structures)[:, 1:].flatten(2)  # (batch, structures, pixels)
        shares = members / members.sum(2, keepdim=True).clamp(min=1)
        present = members.amax(2)
        count = present.sum(1)

        centres = (points * shares.unsqueeze(2)).sum(3)
        spread = (_length(points - centres.unsqueeze(3), 2) - self.pull_margin).relu().square()
        pull = (spread * shares).sum((1, 2)) / count.clamp(min=1)
        pairs = (present.unsqueeze(1) * present.unsqueeze(2)).triu(1)  # Each stands for two ordered pairs.
        crowding = (self.push_margin - _length(centres.unsqueeze(1) - centres.unsqueeze(2), 3)).relu().square()
        push = (crowding * pairs).sum((1, 2)) / (count * (count - 1)).clamp(min=1)
        size = (_length(centres, 2) * present).sum(1) / count.clamp(min=1)

        masked = (mask != UNKNOWN_PIXEL).flatten(1).any(1).sum()
        return (self.pull * pull + self.push * push + self.size * size).sum() / masked.clamp(min=1)


def _length(vectors: torch.Tensor, axis: int) -> torch.Tensor:
    """With a finite gradient at zero."""
    return vectors.square().sum(axis).clamp(min=1e-24).sqrt()
