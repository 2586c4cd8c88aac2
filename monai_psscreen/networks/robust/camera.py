"""Photos as other cameras might have taken them. The host draws each camera, and the device changes a whole batch."""

import io
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from monai_psscreen.utils.devices import on_device_of

_SHARPENING_DEVIATION = 1.5
_MOST_BLUR = 2.5 / 112  # as a share of the width
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
_DCT = np.cos(np.pi / 8 * np.outer(np.arange(8), np.arange(8) + 0.5)) * np.sqrt([1 / 8] + 7 * [1 / 4])[:, None]


def other_cameras(photos: Tensor, randoms: Sequence[np.random.Generator], *, hazy: bool) -> Tensor:
    """Change the sharpness, tone, colour, lighting, resolution and compression of each photo.

    Args:
        photos: RGB in 0..1 (batch, 3, height, width).
        randoms: one for each photo, whose result depends on nothing else in the batch.
        hazy: also blur and haze it, and cut off a side. Not for a whole eye, in which haze is the sign of cataract.
    """
    height, width = photos.shape[2:]
    drawn = [_draw_camera(random, height, width, hazy=hazy) for random in randoms]
    camera = {name: on_device_of(photos, np.array([each[name] for each in drawn])) for name in drawn[0]}
    with torch.autocast(photos.device.type, enabled=False):
        lit = photos.amax(1, keepdim=True) > 0.04
        pixels = torch.lerp(photos, _blurred(photos, camera["kernel"]), camera["softening"])
        pixels = pixels.clamp(0, 1) ** camera["gamma"] * F.interpolate(camera["gain"], (height, width), mode="bilinear")
        if hazy:
            pixels = torch.lerp(pixels, pixels.mean((2, 3), keepdim=True), camera["haze"]) + camera["noise"]
            return _compressed(pixels * lit * camera["field"], camera["steps"])
        stored = _compressed(_zoomed(pixels.clamp(0, 1), camera["scale"]), camera["steps"])
        return _zoomed(stored, 1 / camera["scale"])


def _draw_camera(random: np.random.Generator, height: int, width: int, *, hazy: bool) -> dict[str, np.ndarray]:
    """``softening`` moves a photo towards its blurred copy, so a negative one sharpens."""
    chance, softening, deviation = random.random(), 0.0, _SHARPENING_DEVIATION
    if chance < 0.3:
        softening = -random.uniform(0.3, 1.5)
    elif hazy and chance < 0.8:
        softening, deviation = 1.0, random.uniform(0.2, 1) * _MOST_BLUR * width
    radius = math.ceil(3 * max(_SHARPENING_DEVIATION, hazy * _MOST_BLUR * width))
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
    camera = {"kernel": kernel / kernel.sum(), "softening": np.full((1, 1, 1), softening)}
    camera["gamma"] = np.exp(random.uniform(-0.35, 0.35, (1, 1, 1)))
    unevenness = random.normal(0, 0.08, (2, 2)) if hazy else random.normal(0, 0.12, (4, 4))
    camera["gain"] = np.exp(unevenness + random.uniform(-0.22, 0.22, (3, 1, 1)) + random.uniform(-0.3, 0.15))
    if hazy:
        camera["haze"] = random.uniform(0, 0.6, (1, 1, 1)) * (random.random() < 0.5)
        camera["noise"] = random.normal(0, random.uniform(0, 0.006), (1, height, width))
        camera["field"] = _within_edge(random, height, width)
    else:
        camera["scale"] = np.array(random.uniform(0.5, 1) if random.random() < 0.6 else 1)
    camera["steps"] = _jpeg_steps(int(random.uniform(40, 95)))
    return camera


def _within_edge(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Three times in ten, the edge of the field comes into view."""
    across, down = np.linspace(-1, 1, width), np.linspace(-1, 1, height)[:, None]
    angle, reach = random.uniform(-0.5, 0.5), random.uniform(0.5, 1) if random.random() < 0.3 else np.inf
    return (random.choice([-1, 1]) * across * np.cos(angle) + down * np.sin(angle) < reach)[None]


@cache
def _jpeg_steps(quality: int) -> np.ndarray:
    """The quantisation tables for brightness and for colour (2, 8, 8), read from a JPEG of this quality."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=quality)
    tables = Image.open(file).quantization  # type: ignore[attr-defined]
    return np.reshape([tables[0], tables[1]], (2, 8, 8))


def _blurred(photos: Tensor, kernels: Tensor) -> Tensor:
    """Filter each photo's rows and columns with its own kernel (batch, taps)."""
    weights = kernels[:, None].expand(-1, 3, -1).flatten(0, 1)
    planes = F.pad(photos.flatten(0, 1)[None], [kernels.shape[1] // 2] * 4, mode="reflect")
    planes = F.conv2d(planes, weights[:, None, None, :], groups=len(weights))
    return F.conv2d(planes, weights[:, None, :, None], groups=len(weights)).reshape(photos.shape)


def _zoomed(photos: Tensor, scales: Tensor) -> Tensor:
    """Scale each photo about its top left corner, so that photos of many resolutions fit one tensor."""
    stretch, zero = 1 / scales, torch.zeros_like(scales)
    affines = torch.stack([stretch, zero, stretch - 1, zero, stretch, stretch - 1], 1).view(-1, 2, 3)
    grid = F.affine_grid(affines, list(photos.shape), align_corners=False)
    return F.grid_sample(photos, grid, padding_mode="border", align_corners=False)


def _compressed(photos: Tensor, steps: Tensor) -> Tensor:
    """The lossy steps of JPEG (ITU-T T.81): colour at half the resolution, and rounded frequencies in blocks of 8."""
    height, width = photos.shape[2:]
    levels = F.pad((255 * photos.clamp(0, 1)).round() - 128, [0, -width % 16, 0, -height % 16], mode="replicate")
    planes = _mixed(levels, _TO_YCBCR)
    brightness = _quantized(planes[:, :1], steps[:, 0])
    colour = _quantized(F.avg_pool2d(planes[:, 1:], 2), steps[:, 1])
    planes = torch.cat([brightness, F.interpolate(colour, scale_factor=2, mode="bilinear")], 1)
    return (_mixed(planes, np.linalg.inv(_TO_YCBCR))[..., :height, :width] + 128).round().clamp(0, 255) / 255


def _mixed(planes: Tensor, matrix: np.ndarray) -> Tensor:
    return (on_device_of(planes, matrix) @ planes.flatten(2)).reshape(planes.shape)


def _quantized(planes: Tensor, steps: Tensor) -> Tensor:
    blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
    basis, steps = on_device_of(planes, np.kron(_DCT, _DCT)), steps.reshape(-1, 1, 1, 1, 64)
    frequencies = (blocks.flatten(4) @ basis.T / steps).round() * steps
    return (frequencies @ basis).reshape(blocks.shape).transpose(3, 4).reshape(planes.shape)
