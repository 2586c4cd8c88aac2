"""Two views of a prepared photo, the whole eye and the optic disc, with what depends on the camera evened out."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.disc.finder import DiscFinder, disc_view
from monai_psscreen.transforms.camera import another_camera


def radii(height: int, width: int) -> Tensor:
    """Each pixel's distance from the centre, where the inscribed circle is at 1."""
    down, across = ((torch.arange(side) + 0.5) / side * 2 - 1 for side in (height, width))
    return (down[:, None].square() + across.square()).sqrt()


class _View(nn.Module):
    """``forward`` gives the view (batch, 3, height, width) in 0..1, and its place in the photo (batch, 3 or more).

    A place is the centre's x and y in -1..1, and the confidence that the view shows what it should.

    Args:
        smoothing: the deviation of the Gaussian that estimates the lighting, as a fraction of the view's width.
    """

    colour: Tensor
    down: Tensor
    across: Tensor

    def __init__(self, size: Sequence[int], *, smoothing: float) -> None:
        super().__init__()
        self.size = list(size)
        self.black = 0.04
        self.step = max(min(size) // 42, 1)  # the lighting is smooth, so a coarse grid serves
        self.register_buffer("colour", torch.tensor([0.6, 0.4, 0.27]).view(3, 1, 1), persistent=False)
        for name, side in zip(("down", "across"), size, strict=True):
            positions = torch.arange(side // self.step) / (side // self.step)
            self.register_buffer(name, (-0.5 * ((positions[:, None] - positions) / smoothing) ** 2).exp(), False)

    def changed(self, photos: Tensor, randoms: Sequence[np.random.Generator]) -> tuple[Tensor, Tensor]:
        """As ``forward``, through another camera for each photo."""
        raise NotImplementedError

    def _lighting(self, pixels: Tensor, lit: Tensor) -> Tensor:
        coarse = F.avg_pool2d(torch.cat([pixels * lit, lit], 1), self.step)
        # Sums, because autocast would round a matrix product.
        coarse = (coarse.unsqueeze(-1) * self.across).sum(-2)
        coarse = (coarse.unsqueeze(-2) * self.down.unsqueeze(-1)).sum(-3)
        return F.interpolate(coarse[:, :3] / (coarse[:, 3:] + 1e-3), self.size, mode="bilinear")


class WholeView(_View):
    """The eye's local contrast, at a nearly fixed strength, on a fixed colour."""

    circle: Tensor

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(size, smoothing=0.05)
        self.register_buffer("circle", radii(*size) < 0.97, persistent=False)

    def forward(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        pixels = F.interpolate(photos.float(), self.size, mode="bilinear")
        lit = ((pixels.amax(1, keepdim=True) > self.black) & self.circle).float()
        lighting = self._lighting(pixels, lit)
        detail = (pixels - lighting) / (lighting.mean(1, keepdim=True) + 0.05) * lit
        contrast = detail[:, 1:2].abs().sum((2, 3), keepdim=True) / (lit.sum((2, 3), keepdim=True) + 1)
        place = F.pad(torch.ones_like(contrast).flatten(1), [2, 0])
        return (self.colour + 0.06 * detail / (contrast + 0.02)).clamp(0, 1) * lit, place

    def changed(self, photos: Tensor, randoms: Sequence[np.random.Generator]) -> tuple[Tensor, Tensor]:
        return self(_through_cameras(photos, randoms, hazy=False).flip(3))


class DiscView(_View):
    """A square around the optic disc. What lies outside the eye becomes flat colour, so that framing hardly shows.

    Each of ``meters`` measures something at the disc, and adds that number to the place.
    """

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(size, smoothing=0.15)
        self.width = 0.25
        self.finder = DiscFinder()
        self.meters = nn.ModuleList()

    def forward(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        place = self._place(photos)
        return self._even(disc_view(photos.float(), place[:, :2], width=self.width, size=max(self.size))), place

    def changed(self, photos: Tensor, randoms: Sequence[np.random.Generator]) -> tuple[Tensor, Tensor]:
        place = self._place(photos)
        with torch.autocast(photos.device.type, enabled=False):
            moves = torch.tensor(np.array(list(map(self._draw_move, randoms)))).to(place)
            moves[:, :, 2] += place[:, :2]
            grid = F.affine_grid(moves, [len(photos), 3, *self.size], align_corners=False)
            pixels = _through_cameras(F.grid_sample(photos, grid, align_corners=False), randoms, hazy=True)
        return self._even(pixels), place

    def on_photo(self, maps: Tensor, place: Tensor, size: list[int]) -> Tensor:
        """Lay maps of this view on a grid of the whole photo, with zeros around them."""
        laid = disc_view(maps, -place[:, :2] / self.width, width=1 / self.width, size=max(size))
        return F.interpolate(laid, size, mode="bilinear")

    def _place(self, photos: Tensor) -> Tensor:
        centres, confidence = self.finder(photos)
        numbers = [centres, confidence[:, None]]
        for meter in self.meters:
            numbers.append(meter(photos, centres)[:, None])
        return torch.cat(numbers, 1)

    def _draw_move(self, random: np.random.Generator) -> list[list[float]]:
        angle, flip, (x, y) = random.uniform(-0.3, 0.3), random.choice([-1, 1]), random.normal(0, 0.015, 2)
        cos, sin = self.width * np.exp(random.uniform(-0.4, 0.3)) * np.array([np.cos(angle), np.sin(angle)])
        return [[flip * cos, -sin, x], [flip * sin, cos, y]]

    def _even(self, pixels: Tensor) -> Tensor:
        if list(pixels.shape[2:]) != self.size:
            pixels = F.interpolate(pixels, self.size, mode="bilinear")
        lit = 1 - F.max_pool2d((pixels.amax(1, keepdim=True) <= self.black).float(), 5, 1, 2)
        detail = (pixels - self._lighting(pixels, lit)) * lit
        spread = (detail.square().sum((2, 3), keepdim=True) / (lit.sum((2, 3), keepdim=True) + 1)).sqrt()
        return (self.colour + 0.14 * detail / (spread + 0.005)).clamp(0, 1)


def _through_cameras(images: Tensor, randoms: Sequence[np.random.Generator], *, hazy: bool) -> Tensor:
    arrays = images.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    changed = [another_camera(pixels, random, hazy=hazy) for pixels, random in zip(arrays, randoms, strict=True)]
    return torch.from_numpy(np.stack(changed)).permute(0, 3, 1, 2).to(images.device)
