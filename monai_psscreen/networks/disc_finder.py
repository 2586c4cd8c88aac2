"""Find the optic disc in prepared photos, and cut a view around it.

The weights are made by ``benchmarks/train_disc_finder.py`` from drawn photos and from the Hillel Yaffe Glaucoma Dataset
(Abramovich et al., PhysioNet; ODC-By 1.0 according to third parties' notes), with model-labelled disc positions.
"""

from importlib.resources import files

import torch
from torch import Tensor, nn
from torch.nn import functional as F

__all__ = ["UNSURE_BELOW", "DiscFinder", "disc_view"]

UNSURE_BELOW = 0.5


class DiscFinder(nn.Module):
    """A small, fixed network in which each of 16 x 16 cells votes for a centre, against one vote for "no disc".

    The weights are buffers: a state dict holds them, but no optimiser or initialiser of an enclosing network sees them.

    Args:
        pretrained: false leaves the weights at zero, for training.
    """

    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _Conv(4, 16, kernel=4, stride=2),
            nn.ReLU(),
            _Conv(16, 24, kernel=4, stride=2),
            nn.ReLU(),
            _Residual(24, dilation=1),
            _Conv(24, 32, kernel=4, stride=2),
            nn.ReLU(),
        )
        # Wide enough to see where the vessels converge, which tells the disc from other bright spots.
        self.context = nn.Sequential(*(_Residual(32, dilation=dilation) for dilation in (1, 2, 4, 2, 1)))
        self.head = _Conv(32, 3, kernel=1)
        if pretrained:
            with (files("monai_psscreen.networks") / "disc_finder.pt").open("rb") as file:
                weights = torch.load(file, map_location="cpu", weights_only=True)
            self.load_state_dict(weights)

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
        cells = _grid(output.shape[-1], output.device)
        return output[:, 0].flatten(1), (cells + 0.1 * output[:, 1:].permute(0, 2, 3, 1)).flatten(1, 2)

    def _locate(self, image: Tensor) -> tuple[Tensor, Tensor]:
        # Two steps, as antialiased resizing differs between runtimes.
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
    grid = centres.float()[:, None, None] + width * _grid(size, image.device)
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


def _grid(size: int, device: torch.device) -> Tensor:
    """The x, y of each pixel's centre (size, size, 2)."""
    steps = (torch.arange(size, dtype=torch.float32, device=device) + 0.5) * (2 / size) - 1
    return torch.stack([steps[None].expand(size, size), steps[:, None].expand(size, size)], 2)


class _Conv(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int, *, kernel: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.stride, self.dilation, self.padding = stride, dilation, dilation * ((kernel - 1) // 2)
        self.register_buffer("weight", torch.zeros(outputs, inputs, kernel, kernel))
        self.register_buffer("bias", torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        # An enclosing network may have been cast to another precision.
        return F.conv2d(features, self.weight.float(), self.bias.float(), self.stride, self.padding, self.dilation)


class _Residual(nn.Module):
    def __init__(self, channels: int, *, dilation: int) -> None:
        super().__init__()
        self.conv = _Conv(channels, channels, kernel=3, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.conv(features))
