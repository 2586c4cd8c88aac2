"""Views of the whole eye and of its parts, with illumination and colour normalised so that the camera hardly shows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.meters.finder import DiscFinder, disc_view
from monai_psscreen.networks.robust.camera import other_cameras
from monai_psscreen.networks.view import View


def radii(height: int, width: int) -> Tensor:
    """Each pixel's distance from the centre, where the inscribed circle is at 1."""
    down, across = ((torch.arange(side) + 0.5) / side * 2 - 1 for side in (height, width))
    return (down[:, None].square() + across.square()).sqrt()


class _NormalizedView(View):
    """``smoothing`` is the deviation of the Gaussian that estimates the lighting, as a share of the view's width."""

    simulates_cameras = True
    colour: Tensor
    down: Tensor
    across: Tensor

    def __init__(self, size: Sequence[int], *, smoothing: float) -> None:
        super().__init__()
        self.size = list(size)
        self.meters = nn.ModuleList()
        self.black = 0.04
        self.step = max(min(size) // 42, 1)  # The lighting is smooth, so a coarse grid serves.
        self.register_buffer("colour", torch.tensor([0.6, 0.4, 0.27]).view(3, 1, 1), persistent=False)
        for name, side in zip(("down", "across"), size, strict=True):
            positions = torch.arange(side // self.step) / (side // self.step)
            gaussian = (-0.5 * ((positions[:, None] - positions) / smoothing) ** 2).exp()
            self.register_buffer(name, gaussian, persistent=False)

    def _lighting(self, pixels: Tensor, lit: Tensor) -> Tensor:
        coarse = F.avg_pool2d(torch.cat([pixels * lit, lit], 1), self.step)
        # The blur is written as sums, because autocast would round a matrix product.
        coarse = (coarse.unsqueeze(-1) * self.across).sum(-2)
        coarse = (coarse.unsqueeze(-2) * self.down.unsqueeze(-1)).sum(-3)
        return F.interpolate(coarse[:, :3] / (coarse[:, 3:] + 1e-3), self.size, mode="bilinear")


class EyeView(_NormalizedView):
    """The whole eye's local contrast, at a nearly fixed strength, on a fixed colour; and its ``meters``' values."""

    circle: Tensor

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(size, smoothing=0.05)
        self.register_buffer("circle", radii(*size) < 0.97, persistent=False)

    def forward(self, photos: Tensor) -> dict[str, Tensor]:
        tensors = self._measure(photos)
        tensors[self.name] = self._normalize(photos)
        return tensors

    def through_cameras(self, photos: Tensor, randoms: Sequence[np.random.Generator]) -> dict[str, Tensor]:
        return self._measure(photos) | {self.name: self._normalize(other_cameras(photos, randoms, hazy=False).flip(3))}

    def _measure(self, photos: Tensor) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for meter in self.meters:
            tensors.update(meter(photos))
        return tensors

    def _normalize(self, photos: Tensor) -> Tensor:
        pixels = F.interpolate(photos.float(), self.size, mode="bilinear")
        lit = ((pixels.amax(1, keepdim=True) > self.black) & self.circle).float()
        lighting = self._lighting(pixels, lit)
        detail = (pixels - lighting) / (lighting.mean(1, keepdim=True) + 0.05) * lit
        contrast = detail[:, 1:2].abs().sum((2, 3), keepdim=True) / (lit.sum((2, 3), keepdim=True) + 1)
        return (self.colour + 0.06 * detail / (contrast + 0.02)).clamp(0, 1) * lit


class CloseUp(_NormalizedView):
    """A square around a landmark. What lies outside the eye becomes flat colour, so that framing hardly shows.

    A subclass sets ``name``, perhaps ``width``, and implements ``locate``. Beside its pixels, the view gives
    ``NAME_centre``, ``NAME_confidence``, and the ``measurement`` of each of its ``meters``.

    Attributes:
        width: the square's side, as a share of the photo's.
    """

    __constants__ = ("name", "width")  # type: ignore[assignment]
    width = 0.25

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(size, smoothing=0.15)

    def locate(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        """The landmark's x and y in -1..1 (batch, 2), and the confidence in 0..1 that it lies there (batch,)."""
        raise NotImplementedError

    def forward(self, photos: Tensor) -> dict[str, Tensor]:
        tensors = self._measure(photos)
        pixels = disc_view(photos.float(), tensors[self.name + "_centre"], width=self.width, size=max(self.size))
        tensors[self.name] = self._normalize(pixels)
        return tensors

    def through_cameras(self, photos: Tensor, randoms: Sequence[np.random.Generator]) -> dict[str, Tensor]:
        tensors = self._measure(photos)
        centres = tensors[self.name + "_centre"]
        with torch.autocast(photos.device.type, enabled=False):
            affines = torch.tensor(np.array([self._random_affine(random) for random in randoms])).to(centres)
            affines[:, :, 2] += centres
            grid = F.affine_grid(affines, [len(photos), 3, *self.size], align_corners=False)
            pixels = other_cameras(F.grid_sample(photos, grid, align_corners=False), randoms, hazy=True)
        return tensors | {self.name: self._normalize(pixels)}

    def on_photo(self, maps: Tensor, centres: Tensor, size: list[int]) -> Tensor:
        """Lay maps of this view on a grid of the whole photo, with zeros around them."""
        laid = disc_view(maps, -centres / self.width, width=1 / self.width, size=max(size))
        return F.interpolate(laid, size, mode="bilinear")

    def _measure(self, photos: Tensor) -> dict[str, Tensor]:
        centres, confidence = self.locate(photos)
        tensors = {self.name + "_centre": centres, self.name + "_confidence": confidence}
        for meter in self.meters:
            tensors[meter.measurement] = meter(photos, centres)  # type: ignore[index]
        return tensors

    def _random_affine(self, random: np.random.Generator) -> list[list[float]]:
        angle, flip, (x, y) = random.uniform(-0.3, 0.3), random.choice([-1, 1]), random.normal(0, 0.015, 2)
        cos, sin = self.width * np.exp(random.uniform(-0.4, 0.3)) * np.array([np.cos(angle), np.sin(angle)])
        return [[flip * cos, -sin, x], [flip * sin, cos, y]]

    def _normalize(self, pixels: Tensor) -> Tensor:
        if list(pixels.shape[2:]) != self.size:
            pixels = F.interpolate(pixels, self.size, mode="bilinear")
        lit = 1 - F.max_pool2d((pixels.amax(1, keepdim=True) <= self.black).float(), 5, 1, 2)
        detail = (pixels - self._lighting(pixels, lit)) * lit
        spread = (detail.square().sum((2, 3), keepdim=True) / (lit.sum((2, 3), keepdim=True) + 1)).sqrt()
        return (self.colour + 0.14 * detail / (spread + 0.005)).clamp(0, 1)


class DiscView(CloseUp):
    """A close-up of the optic disc."""

    name = "disc"

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(size)
        self.finder = DiscFinder()

    def locate(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        return self.finder(photos)
