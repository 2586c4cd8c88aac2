"""Domain Shifts with Uncertainty (Li et al., ICLR 2022)."""

from typing import Any

import torch
from torch import nn


class _Moments(torch.autograd.Function):
    """Each image's and channel's mean and unbiased variance. On a CPU, autograd's own is several times slower."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean = x.mean((2, 3), keepdim=True)
        centred = x - mean
        context.save_for_backward(x, mean)
        return mean, centred.mul_(centred).sum((2, 3), keepdim=True) / max(x.shape[2] * x.shape[3] - 1, 1)

    @staticmethod
    def backward(context: Any, of_mean: torch.Tensor, of_variance: torch.Tensor) -> torch.Tensor:
        x, mean = context.saved_tensors
        positions = x.shape[2] * x.shape[3]
        slope = 2 * of_variance / max(positions - 1, 1)
        return (x * slope).add_(of_mean / positions - slope * mean)


class DSU(nn.Module):
    """Redraw each image's channel means and deviations, as widely as they vary across the batch.

    The identity in evaluation mode. Takes and returns (batch, channels, height, width).

    Args:
        probability: the chance that a batch is perturbed.
        eps: added to every variance.
    """

    def __init__(self, *, probability: float = 0.5, eps: float = 1e-6) -> None:
        super().__init__()
        if not 0 <= probability <= 1:
            raise ValueError(f"Expected a probability from 0 to 1, got {probability}.")
        self.probability = probability
        self.eps = eps

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._perturb(x) if self.training else x

    @torch.jit.unused
    def _perturb(self, x: torch.Tensor) -> torch.Tensor:
        noise_shape = (2, *x.shape[:2], 1, 1)
        if torch.compiler.is_compiling():
            # A branch would be compiled anew for each pattern of points. Zero noise is the identity.
            fires = torch.rand((), device=x.device) < self.probability
            noise = torch.randn(noise_shape, device=x.device) * fires
        elif torch.rand((), device="cpu") < self.probability:
            noise = torch.randn(noise_shape, device=x.device)
        else:
            return x

        exact = x.float()
        mean, variance = _Moments.apply(exact)
        deviation = (variance + self.eps).sqrt()
        # (x - mean) / deviation * new deviation + new mean, with the least work on the whole map.
        stretch = noise[0] * self._spread(deviation) / deviation
        return (exact * (1 + stretch)).add_(noise[1] * self._spread(mean) - mean * stretch).to(x.dtype)

    def _spread(self, statistic: torch.Tensor) -> torch.Tensor:
        correction = min(len(statistic) - 1, 1)  # One image has no unbiased variance.
        return (statistic.var(0, keepdim=True, correction=correction) + self.eps).sqrt()
