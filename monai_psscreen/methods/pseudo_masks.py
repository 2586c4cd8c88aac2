"""Choosing the pixels of a prediction that may stand in for a mask. Logits are (batch, structures, height, width)."""

import torch

from monai_psscreen.structures import UNKNOWN_PIXEL

# The appendix's thresholds on the mean probability and on its deviation over the passes.
_SURE_PRESENT, _STEADY_PRESENT = 0.75, 0.05
_SURE_ABSENT, _STEADY_ABSENT = 0.05, 0.005
_TEMPERATURE = 2


def confident_mask(logits: torch.Tensor, threshold: float) -> torch.Tensor:
    confidence, classes = logits.detach().float().softmax(1).max(1, keepdim=True)
    return torch.where(confidence >= threshold, classes, UNKNOWN_PIXEL)


def ups_selection(passes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """From the logits of several passes with dropout, stacked in front (Rizve et al., ICLR 2021).

    Returns:
        A pseudo-mask, and for each structure the pixels that surely do not show it.
    """
    deviation, mean = torch.std_mean(passes.float().softmax(2), 0)
    confidence, classes = mean.max(1, keepdim=True)
    present = (confidence >= _SURE_PRESENT) & (deviation.gather(1, classes) < _STEADY_PRESENT)
    deviation, mean = torch.std_mean((passes.float() / _TEMPERATURE).softmax(2), 0)
    absent = ((mean < _SURE_ABSENT) & (deviation < _STEADY_ABSENT)).scatter(1, classes, False)
    return torch.where(present, classes, UNKNOWN_PIXEL), absent
