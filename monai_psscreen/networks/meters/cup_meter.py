"""Measure the vertical cup-to-disc ratio in prepared photos.

The weights are made by ``tools/train_cup_meter.py`` from drawn discs alone, so they know no clinic's camera.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.meters.finder import local_contrast, pixel_grid
from monai_psscreen.networks.meters.fixed_layers import FixedConv, FixedResidual, shipped_weights
from monai_psscreen.structures import CUP_TO_DISC


class CupMeter(nn.Module):
    """A small, fixed U-Net that outlines the disc and its cup, after zooming until the disc has a standard size.

    Args:
        pretrained: false leaves the weights at zero, for training.
    """

    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        self.measurement = CUP_TO_DISC
        self.side = 64
        self.disc_share = 0.55  # The disc is zoomed to this share of the view's height.
        self.fine = nn.Sequential(FixedConv(4, 24, kernel=4, stride=2), nn.ReLU(), FixedResidual(24, dilation=1))
        self.coarse = nn.Sequential(
            FixedConv(24, 48, kernel=4, stride=2),
            nn.ReLU(),
            *(FixedResidual(48, dilation=dilation) for dilation in (1, 2, 4, 2, 1)),
            FixedConv(48, 24, kernel=3),
        )
        self.head = nn.Sequential(nn.ReLU(), FixedResidual(24, dilation=1), FixedConv(24, 2, kernel=1))
        if pretrained:
            self.load_state_dict(shipped_weights("cup_meter.pt"))

    def forward(self, photos: Tensor, centres: Tensor) -> Tensor:
        """The ratio (batch,), from RGB in 0..1 (batch, 3, side, side) and the centres that ``DiscFinder`` gives."""
        if torch.jit.is_scripting():  # TorchScript cannot turn off its caller's autocast
            return self._measure(photos, centres)
        else:
            with torch.autocast(photos.device.type, enabled=False):
                return self._measure(photos, centres)

    def outline(self, views: Tensor) -> Tensor:
        """The logits of disc and cup (batch, 2, side / 2, side / 2)."""
        fine = self.fine(local_contrast(views))
        return self.head(fine + F.interpolate(self.coarse(fine), scale_factor=2.0, mode="bilinear")).float()

    def trace(self, photos: Tensor, centres: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What ``forward`` measures, for a reader to check it by.

        Returns:
            The soft masks of disc and cup (batch, 2, side / 2, side / 2), averaged over the mirror images; their
            heights (batch, 2), whose ratio ``forward`` gives; and the square of the photo that they cover (batch, 3),
            as its centre's x and y in -1..1 and its side as a fraction of the photo's.
        """
        masks, square = self._segment(photos, centres)
        plain, down, across, both = masks.chunk(4)
        mean = (plain + down.flip(2) + across.flip(3) + both.flip(2, 3)) / 4
        return mean, heights(masks).view(4, -1, 2).mean(0), square

    def _measure(self, photos: Tensor, centres: Tensor) -> Tensor:
        sizes = heights(self._segment(photos, centres)[0]).view(4, -1, 2).mean(0)
        return (sizes[:, 1] / (sizes[:, 0] + 1e-3)).clamp(0, 1)

    def _segment(self, photos: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        """The soft masks of four mirror images, joined along the batch, and the square that they cover."""
        photos, centres = photos.detach().float(), centres.float()
        widths = torch.full_like(centres[:, :1], 0.36)
        for _ in range(2):
            disc = self.outline(self._cut(photos, centres, widths))[:, 0].sigmoid()
            shifts = (disc[..., None] * pixel_grid(self.side // 2, disc.device)).sum((1, 2))
            centres = centres + widths * shifts / (disc.sum((1, 2))[:, None] + 1)
            widths = (widths * heights(disc)[:, None] / self.disc_share).clamp(0.12, 0.6)
        views = self._cut(photos, centres, widths)
        mirrored = torch.cat([views, views.flip(2), views.flip(3), views.flip(2, 3)])
        return self.outline(mirrored).sigmoid(), torch.cat([centres, widths], 1)

    def _cut(self, photos: Tensor, centres: Tensor, widths: Tensor) -> Tensor:
        grid = centres[:, None, None] + widths[:, None, None] * pixel_grid(2 * self.side, photos.device)
        return F.avg_pool2d(F.grid_sample(photos, grid, mode="bilinear", align_corners=False), 2)


def heights(masks: Tensor) -> Tensor:
    """The share of the rows that each soft mask reaches."""
    return masks.amax(-1).mean(-1)
