"""PSScreen's loss between the features of its two streams."""

import torch

from monai_psscreen.losses.partial import VariantLoss


class FeatureDistillationLoss(VariantLoss):
    """The biased squared maximum mean discrepancy per class, averaged over classes (equation 3).

    Both inputs are (batch, classes, width). The bandwidth is the mean squared distance between distinct features.
    The code sums five Gaussian kernels at 1/4 to 4 times that bandwidth; the paper has one.
    """

    def forward(self, features: torch.Tensor, perturbed_features: torch.Tensor) -> torch.Tensor:
        size = len(features)
        points = torch.cat([features, perturbed_features]).float().transpose(0, 1)
        with torch.autocast("cuda" if points.is_cuda else "cpu", enabled=False):
            points = points - points.mean(1, keepdim=True)  # Centring keeps the expansion below from cancelling.
            products = points @ points.transpose(1, 2)
        norms = products.diagonal(dim1=1, dim2=2)
        distances = (norms.unsqueeze(1) + norms.unsqueeze(2) - 2 * products).clamp(min=0)
        bandwidth = (distances.detach().sum((1, 2), keepdim=True) / (2 * size * (2 * size - 1))).clamp(min=1e-8)
        scales = (0.25, 0.5, 1.0, 2.0, 4.0) if self.variant == "code" else (1.0,)
        kernel = torch.stack([(-distances / (bandwidth * scale)).exp() for scale in scales]).sum(0)
        return (kernel[:, :size, :size] + kernel[:, size:, size:] - 2 * kernel[:, :size, size:]).mean()
