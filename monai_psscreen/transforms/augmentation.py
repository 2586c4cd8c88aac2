"""PSScreen's augmentation, on a photo or a whole batch, on any device."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import cv2
import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from pydantic import NonNegativeFloat, PositiveFloat
from torch.nn import functional as F

from monai_psscreen.settings import Validated
from monai_psscreen.utils.devices import send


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
        def chosen(probability: float) -> list[int]:
            return np.flatnonzero(self.R.rand(len(images)) < probability).tolist()

        ranges = self._ranges
        if ranges.blur:
            for index in chosen(0.3):
                images[index] = median_blur(images[index], int(self.R.choice(ranges.blur)))
        for index in chosen(0.5):
            generator = torch.Generator(images.device).manual_seed(int(self.R.randint(2**31)))
            noise = torch.randn(images.shape[1:], generator=generator, device=images.device)
            images[index].add_(noise, alpha=self.R.uniform(0, ranges.noise) ** 0.5 / 255).clamp_(0, 1)
        for index in chosen(0.3):
            hue, saturation, value = self.R.uniform(np.negative(ranges.hsv), ranges.hsv)
            images[index] = shift_hsv(images[index], hue / 180, saturation / 255, value / 255)
        for index in chosen(0.3):
            contrast, brightness = self.R.uniform(np.negative(ranges.light), ranges.light)
            images[index].mul_(1 + contrast).add_(brightness).clamp_(0, 1)
        return images


def to_unit_range(images: torch.Tensor) -> torch.Tensor:
    """Photos travel as uint8, a quarter of the size, and become floats on the device."""
    return images.float().div_(255) if images.dtype == torch.uint8 else images.float()


def on_device_of(images: torch.Tensor, values: np.ndarray) -> torch.Tensor:
    return send(torch.from_numpy(values.astype(np.float32)), images.device)


def median_blur(image: torch.Tensor, size: int) -> torch.Tensor:
    """Median-filter (3, H, W) in 0..1, at 8-bit precision."""
    levels = (image * 255).round()
    if image.device.type != "cpu":
        return _window_median(levels, size) / 255
    # OpenCV keeps a running histogram, which is far cheaper on a CPU than sorting every window.
    blurred = cv2.medianBlur(levels.byte().permute(1, 2, 0).contiguous().numpy(), size)
    return torch.from_numpy(blurred).permute(2, 0, 1) / 255


def _window_median(image: torch.Tensor, size: int) -> torch.Tensor:
    padded = F.pad(image, [size // 2] * 4, mode="replicate")
    windows = padded.unfold(1, size, 1).unfold(2, size, 1).flatten(3)
    if torch.are_deterministic_algorithms_enabled():  # CUDA then refuses the faster median.
        return windows.sort(3).values[..., size * size // 2]
    return windows.median(3).values


def shift_hsv(image: torch.Tensor, hue: float, saturation: float, value: float) -> torch.Tensor:
    """Add to the hue (in turns), saturation and value of (3, H, W) in 0..1."""
    red, green, blue = image
    top = image.amax(0)
    chroma = top - image.amin(0)
    span = chroma.clamp(min=1e-8)
    sector = torch.where(
        top == red, (green - blue) / span, torch.where(top == green, (blue - red) / span + 2, (red - green) / span + 4)
    )
    new_value = (top + value).clamp(0, 1)
    new_chroma = new_value * (chroma / top.clamp(min=1e-8) + saturation).clamp(0, 1)
    phases = torch.stack([(sector + 6 * hue + start) % 6 for start in (5, 3, 1)])
    return new_value - new_chroma * torch.minimum(phases, 4 - phases).clamp(0, 1)
