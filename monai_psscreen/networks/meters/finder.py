"""Find the optic disc in prepared photos, and cut a view around it.

The weights are made by ``tools/train_disc_finder.py`` from drawn photos and from the Hillel Yaffe Glaucoma Dataset
(Abramovich et al., PhysioNet; ODC-By 1.0 according to third parties' notes), with model-labelled disc positions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.meters.fixed_layers import FixedConv, FixedResidual, shipped_weights

UNSURE_BELOW = 0.5


class DiscFinder(nn.Module):
    """A small, fixed network in which each of 16 x 16 cells votes for a centre, against one vote for "no disc".

    Args:
        pretrained: false leaves the weights at zero, for training.
    """

    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            FixedConv(4, 16, kernel=4, stride=2),
            nn.ReLU(),
            FixedConv(16, 24, kernel=4, stride=2),
            nn.ReLU(),
            FixedResidual(24, dilation=1),
            FixedConv(24, 32, kernel=4, stride=2),
            nn.ReLU(),
        )
        # Wide enough to see where the vessels converge, which tells the disc from other bright spots.
        self.context = nn.Sequential(*(FixedResidual(32, dilation=dilation) for dilation in (1, 2, 4, 2, 1)))
        self.head = FixedConv(32, 3, kernel=1)
        if pretrained:
            self.load_state_dict(shipped_weights("disc_finder.pt"))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Locate the disc.

        Args:
            image: prepared square photos (batch, 3, height, width), RGB in 0..1, of 48 to 512 px.

        Returns:
            Centres (batch, 2) as x, y in -1..1, as ``grid_sample`` takes them with ``align_corners=False``, and the
            confidence (batch,) in 0..1 that a disc lies there. Below ``UNSURE_BELOW`` the centre is only a best guess.
        """
        if torch.jit.is_scripting():  # TorchScript cannot turn off its caller's autocast
            return self._locate(image)
        else:
            with torch.autocast(image.device.type, enabled=False):
                return self._locate(image)

    def votes(self, contrast: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's logit (batch, cells) and the centre that it votes for (batch, cells, 2)."""
        output = self.head(self.context(self.stem(contrast))).float()
        cells = pixel_grid(output.shape[-1], output.device)
        return output[:, 0].flatten(1), (cells + 0.1 * output[:, 1:].permute(0, 2, 3, 1)).flatten(1, 2)

    def _locate(self, image: Tensor) -> tuple[Tensor, Tensor]:
        # Shrinking takes two steps, because antialiased resizing differs between runtimes.
        small = F.avg_pool2d(F.interpolate(image.detach().float(), size=[256, 256], mode="bilinear"), 2)
        logits, votes = self.votes(local_contrast(small))
        shares = logits.softmax(1)
        # Only votes that agree count, so two candidates lower the confidence instead of meeting halfway.
        centres = votes.gather(1, logits.argmax(1).view(-1, 1, 1).expand(-1, 1, 2))
        support = shares
        for _ in range(2):
            support = shares * torch.sigmoid((0.12 - (votes - centres).square().sum(2).sqrt()) / 0.01)
            centres = (support[:, :, None] * votes).sum(1, keepdim=True) / support.sum(1).view(-1, 1, 1)
        confidence = support.sum(1) * logits.logsumexp(1).sigmoid()
        return centres[:, 0].clamp(-1, 1), confidence.clamp(0, 1)


def disc_view(image: Tensor, centres: Tensor, *, width: float, size: int) -> Tensor:
    """Cut a square around each centre. What lies outside the photo is 0.

    Sampling is bilinear, so a view with far fewer pixels than the part that it shows will alias.

    Args:
        image: (batch, channels, height, width).
        centres: (batch, 2), as ``DiscFinder`` returns them.
        width: the square's side, as a fraction of the photo's.
        size: the view's side in pixels.
    """
    grid = centres.float()[:, None, None] + width * pixel_grid(size, image.device)
    # Half-precision coordinates would be off by up to a pixel.
    return F.grid_sample(image.float(), grid, mode="bilinear", align_corners=False).to(image.dtype)


def local_contrast(image: Tensor) -> Tensor:
    """Log colour less its surroundings, at a common strength, and a mask of the eye: tint, exposure and haze cancel."""
    eye = ((image.amax(1, keepdim=True) - 0.015) / 0.03).clamp(0, 1)
    colour = (image.clamp(0, 1) + 0.04).log()
    coarse = F.avg_pool2d(F.avg_pool2d(torch.cat([colour * eye, eye], 1), 8), 3, stride=1, padding=1)
    surroundings = F.interpolate(coarse[:, :3] / (coarse[:, 3:] + 1e-4), size=image.shape[2:], mode="bilinear")
    contrast = (colour - surroundings) * eye
    # The root keeps a bright rim from setting the strength; the floor keeps a blank photo blank.
    root = (contrast.abs() + 1e-8).sqrt().mean([1, 2, 3], keepdim=True) / (eye.mean([1, 2, 3], keepdim=True) + 1e-4)
    contrast = contrast / (2 * root.square() + 0.02)
    return torch.cat([contrast / (1 + 0.15 * contrast.abs()), eye], 1)


def pixel_grid(size: int, device: torch.device) -> Tensor:
    """The x, y of each pixel's centre (size, size, 2)."""
    steps = (torch.arange(size, dtype=torch.float32, device=device) + 0.5) * (2 / size) - 1
    return torch.stack([steps[None].expand(size, size), steps[:, None].expand(size, size)], 2)
