"""PSScreen's augmentation, on a photo or a whole batch, on any device."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import cv2
import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from pydantic import NonNegativeFloat, PositiveFloat
from torch.nn import functional as F

from monai_psscreen.settings import Validated
from monai_psscreen.utils.devices import on_device_of, send


class _Ranges(Validated):
    scale: tuple[PositiveFloat, PositiveFloat]
    degrees: NonNegativeFloat
    flips: tuple[bool, bool]
    blur: list[Literal[1, 3, 5, 7, 9, 11, 13, 15]]
    noise: NonNegativeFloat
    hsv: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
    light: tuple[NonNegativeFloat, NonNegativeFloat]


class RandFundusAugmentd(Randomizable, MapTransform):
    """Scale, flip, rotate, blur, add noise and shift colours, by default with the ranges of PSScreen's code.

    Takes RGB as uint8 or in 0..1, shaped (3, H, W) or (batch, 3, H, W), and returns float32 in 0..1. Each photo of
    a batch gets its own draw. All choices are made on the host, so a GPU is never waited for.

    Args:
        keys: the photos.
        mask_key: a mask (1, H, W) or (batch, 1, H, W) that moves with them. What comes into view is 0.
        scale: the least and the most zoom.
        degrees: the most rotation, either way.
        horizontal, vertical: whether to flip left to right, and upside down.
        blur: the sides of the median filter to choose from, all odd.
        noise: the most variance of Gaussian noise, in grey levels of 255.
        hue, saturation, value: the most shift either way, in OpenCV's units: 180 a turn, and 255 for the others.
        contrast, brightness: the most change either way, as a fraction.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        mask_key: str | None = None,
        scale: Sequence[float] = (0.8, 1.2),
        degrees: float = 30,
        horizontal: bool = True,
        vertical: bool = True,
        blur: Sequence[int] = (3, 5, 7),
        noise: float = 0.38,
        hue: float = 10,
        saturation: float = 10,
        value: float = 10,
        contrast: float = 0.2,
        brightness: float = 0.2,
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.mask_key = mask_key
        self._ranges = _Ranges(
            scale=scale,
            degrees=degrees,
            flips=(horizontal, vertical),
            blur=blur,
            noise=noise,
            hsv=(hue, saturation, value),
            light=(contrast, brightness),
        )

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        grid = None
        for key in self.key_iterator(result):
            photo = torch.as_tensor(result[key])
            images = to_unit_range(photo.reshape(-1, *photo.shape[-3:]))
            if grid is None:
                grid = self._draw_grid(images)
            images = F.grid_sample(images, grid, align_corners=False)
            result[key] = self._change_appearance(images).reshape(photo.shape)
        if grid is not None and self.mask_key is not None:
            mask = torch.as_tensor(result[self.mask_key])
            masks = mask.reshape(len(grid), -1, *mask.shape[-2:]).float()
            moved = F.grid_sample(masks, grid, mode="nearest", align_corners=False)
            result[self.mask_key] = moved.reshape(mask.shape).to(mask.dtype)
        return result

    def _draw_grid(self, images: torch.Tensor) -> torch.Tensor:
        """Scaling, cropping, both flips and rotation as one resampling."""
        ranges, (count, _, height, width) = self._ranges, images.shape
        scale = np.where(self.R.rand(count) < 0.5, self.R.uniform(*ranges.scale, count), 1)
        angle = np.where(
            self.R.rand(count) < 0.5, np.radians(self.R.uniform(-ranges.degrees, ranges.degrees, count)), 0
        )
        flips = np.where((self.R.rand(count, 2, 1) < 0.5) & np.array(ranges.flips)[:, None], -1, 1)
        offset = self.R.uniform(-1, 1, (count, 2, 1)) * np.maximum(1 - 1 / scale, 0)[:, None, None]
        cos, sin = np.cos(angle), np.sin(angle)
        rotation = np.stack([cos, -sin * height / width, sin * width / height, cos], axis=1).reshape(count, 2, 2)
        matrices = np.concatenate([flips * rotation / scale[:, None, None], offset], axis=2)
        return F.affine_grid(on_device_of(images, matrices), list(images.shape), align_corners=False)

    def _change_appearance(self, images: torch.Tensor) -> torch.Tensor:
        """Each change is made once, to all the photos that it falls on."""

        def chosen(probability: float) -> np.ndarray:
            return np.flatnonzero(self.R.rand(len(images)) < probability)

        def change(rows: np.ndarray, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
            if len(rows):
                indices = send(torch.from_numpy(rows), images.device)
                images[indices] = function(images[indices])

        if self._ranges.blur:
            rows = chosen(0.3)
            sizes = self.R.choice(self._ranges.blur, len(rows))
            for size in np.unique(sizes).tolist():
                change(rows[sizes == size], partial(median_blur, size=size))
        change(chosen(0.5), self._add_noise)
        change(chosen(0.3), self._shift_colours)
        change(chosen(0.3), self._change_light)
        return images

    def _add_noise(self, images: torch.Tensor) -> torch.Tensor:
        # Each photo's noise has its own seed, so that the runs of earlier releases resume on the same random numbers.
        draws = [(self.R.randint(2**31), self.R.uniform(0, self._ranges.noise)) for _ in range(len(images))]
        seeds, variances = zip(*draws, strict=True)
        noise, generator = images.new_empty(images.shape), torch.Generator(images.device)
        for own, seed in zip(noise, seeds, strict=True):
            own.normal_(generator=generator.manual_seed(seed))
        deviations = on_device_of(images, np.sqrt(variances).reshape(-1, 1, 1, 1) / 255)
        return images.addcmul_(noise, deviations).clamp_(0, 1)

    def _shift_colours(self, images: torch.Tensor) -> torch.Tensor:
        shifts = self.R.uniform(np.negative(self._ranges.hsv), self._ranges.hsv, (len(images), 3))
        return shift_hsv(images, on_device_of(images, shifts / [180, 255, 255]))

    def _change_light(self, images: torch.Tensor) -> torch.Tensor:
        changes = self.R.uniform(np.negative(self._ranges.light), self._ranges.light, (len(images), 1, 1, 1, 2))
        contrast, brightness = on_device_of(images, changes).unbind(-1)
        return images.mul_(1 + contrast).add_(brightness).clamp_(0, 1)


def to_unit_range(images: torch.Tensor) -> torch.Tensor:
    """Photos travel as uint8, a quarter of the size, and become floats on the device."""
    return images.float().div_(255) if images.dtype == torch.uint8 else images.float()


def median_blur(images: torch.Tensor, size: int) -> torch.Tensor:
    """Median-filter (batch, 3, H, W) in 0..1, at 8-bit precision."""
    levels = (images * 255).round()
    if images.device.type != "cpu":
        return _window_median(levels, size) / 255
    # OpenCV keeps a running histogram, which is far cheaper on a CPU than looking at every window.
    blurred = [cv2.medianBlur(photo, size) for photo in levels.byte().permute(0, 2, 3, 1).contiguous().numpy()]
    return torch.from_numpy(np.stack(blurred)).permute(0, 3, 1, 2) / 255


def _window_median(levels: torch.Tensor, size: int) -> torch.Tensor:
    """Find each median's eight bits in turn, by counting the darker pixels. That needs no sorting, and only bytes."""
    padded = F.pad(levels, [size // 2] * 4, mode="replicate").byte()
    windows = padded.unfold(2, size, 1).unfold(3, size, 1).permute(4, 5, 0, 1, 2, 3).flatten(0, 1)
    median = torch.zeros_like(windows[0])
    for bit in reversed(range(8)):
        trial = median + 2**bit
        darker = (windows < trial).sum(0, dtype=torch.uint8)
        median = torch.where(darker <= len(windows) // 2, trial, median)
    return median


def shift_hsv(images: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    """Add ``shifts`` (batch, 3) to the hue (in turns), saturation and value of (batch, 3, H, W) in 0..1."""
    red, green, blue = images.unbind(1)
    hue, saturation, value = shifts[..., None, None].unbind(1)
    top = images.amax(1)
    chroma = top - images.amin(1)
    span = chroma.clamp(min=1e-8)
    sector = torch.where(
        top == red, (green - blue) / span, torch.where(top == green, (blue - red) / span + 2, (red - green) / span + 4)
    )
    new_value = (top + value).clamp(0, 1)
    new_chroma = new_value * (chroma / top.clamp(min=1e-8) + saturation).clamp(0, 1)
    phases = torch.stack([(sector + 6 * hue + start) % 6 for start in (5, 3, 1)], 1)
    return new_value[:, None] - new_chroma[:, None] * torch.minimum(phases, 4 - phases).clamp(0, 1)
