"""Losses that the comparison methods share. Features are (batch, classes, width) and labels (batch, classes)."""

import torch
from torch.nn import functional as F

from monai_psscreen.tasks import POSITIVE, UNKNOWN


def masked_bce(logits: torch.Tensor, targets: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    """Binary cross entropy against targets in 0..1, averaged over the counted entries."""
    losses = F.binary_cross_entropy_with_logits(logits.float(), targets.float(), reduction="none")
    return (losses * counted).sum() / counted.sum().clamp(min=1)


def known_bce(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return masked_bce(logits, labels == POSITIVE, labels != UNKNOWN)


def contrastive_loss(features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Per class, draw together the features of images that both show it, and push other known pairs apart.

    Pairs that both show a class are rare. Given P of them, each other kind of pair is represented by up to 2P at
    random and by its P hardest.
    """
    first, second = torch.triu_indices(len(labels), len(labels), 1, device=labels.device)
    directions = F.normalize(features.float(), dim=-1)
    cosines = (directions[first] * directions[second]).sum(-1)
    known = (labels[first] != UNKNOWN) & (labels[second] != UNKNOWN)
    showing = (labels[first] == POSITIVE).int() + (labels[second] == POSITIVE).int()
    terms = [1 - cosines[known & (showing == 2)]]
    count = len(terms[0])
    for others in (1 + cosines[known & (showing == 1)], 1 + cosines[known & (showing == 0)]):
        if count:
            terms += [others[torch.randperm(len(others))[: 2 * count]], others.topk(min(count, len(others))).values]
        else:
            terms.append(others)
    joined = torch.cat(terms)
    return joined.sum() / max(len(joined), 1)


def cooccurrence_loss(pair_logits: torch.Tensor, together: torch.Tensor) -> torch.Tensor:
    """The asymmetric loss on pairs of classes (batch, pairs). A pair not known to be present counts as absent."""
    probability = pair_logits.float().sigmoid()
    shifted = (probability - 0.05).clamp(min=0)
    present = -(1 - probability) * F.logsigmoid(pair_logits.float())
    return torch.where(together, present, -shifted.square() * (-shifted).log1p()).sum() / max(together.numel(), 1)
