"""FixMatch's strong view: RandAugment and Cutout. torchvision's own RandAugment cannot move a mask along."""

from collections.abc import Callable
from typing import Any

import torch
from torchvision.transforms.v2 import functional as TF

from monai_psscreen.structures import UNKNOWN_PIXEL

Affine = dict[str, Any]

_IDENTITY: Affine = {"angle": 0.0, "translate": [0, 0], "scale": 1.0, "shear": [0.0, 0.0]}
# Each takes a strength from 0 to 1.
_APPEARANCE: list[Callable[[torch.Tensor, float], torch.Tensor]] = [
    lambda image, _: image,
    lambda image, _: TF.autocontrast(image),
    lambda image, _: TF.equalize(image),
    lambda image, strength: TF.adjust_brightness(image, 0.05 + 0.9 * strength),
    lambda image, strength: TF.adjust_contrast(image, 0.05 + 0.9 * strength),
    lambda image, strength: TF.adjust_saturation(image, 0.05 + 0.9 * strength),
    lambda image, strength: TF.adjust_sharpness(image, 0.05 + 0.9 * strength),
    lambda image, strength: TF.posterize(image, 4 + int(4 * strength)),
    lambda image, strength: TF.solarize(image, 1 - strength),
]


def strong_view(image: torch.Tensor) -> tuple[torch.Tensor, list[Affine]]:
    """Draw two operations and apply each with probability 0.5, then grey out a square.

    Returns:
        The view of a photo (3, height, width) in 0..1, and the affine maps that ``warp_mask`` repeats.
    """
    height, width = image.shape[1:]
    affines = []
    for choice, draw, strength in torch.rand(2, 3).tolist():
        signed = 2 * strength - 1
        shear, shift = 17 * signed, 0.3 * signed
        geometry: list[Affine] = [{"angle": 30 * signed}, {"shear": [shear, 0.0]}, {"shear": [0.0, shear]}]
        geometry += [{"translate": [shift * width, 0]}, {"translate": [0, shift * height]}]
        index = int(choice * (len(geometry) + len(_APPEARANCE)))
        if draw < 0.5 and index < len(geometry):
            affines.append(_IDENTITY | geometry[index])
            image = _warped(image, affines[-1], interpolation=TF.InterpolationMode.BILINEAR)
        elif draw < 0.5:
            image = _APPEARANCE[index - len(geometry)](image, strength)
    side = min(height, width) // 2
    top, left = (int(torch.randint(length - side + 1, ())) for length in (height, width))
    return TF.erase(image, top, left, side, side, image.new_full((), 0.5)), affines


def warp_mask(mask: torch.Tensor, affines: list[Affine]) -> torch.Tensor:
    """Move a mask as its photo was moved. What comes into view is unknown."""
    for affine in affines:
        mask = _warped(mask, affine, interpolation=TF.InterpolationMode.NEAREST, fill=UNKNOWN_PIXEL)
    return mask


def _warped(image: torch.Tensor, affine: Affine, **options: Any) -> torch.Tensor:
    # Autocast would lower the grid's type. torchvision then takes a photo for whole numbers, and rounds it to 0 and 1.
    with torch.autocast(image.device.type, enabled=False):
        return TF.affine(image, **affine, **options)
