"""The optic disc of one photo. PyTorch is imported only on use, because reading photos does not otherwise need it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np


class Disc(NamedTuple):
    """The disc's centre in -1..1, the confidence in 0..1 that it lies there, and whether that is too low to trust."""

    x: float
    y: float
    confidence: float
    unsure: bool


def find_disc(pixels: np.ndarray) -> Disc:
    """Run the disc finder on square uint8 RGB pixels."""
    import torch

    from monai_psscreen.networks.meters.finder import UNSURE_BELOW

    centres, confidence = _disc_finder()(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)
    x, y = centres[0].tolist()
    return Disc(x, y, float(confidence), bool(confidence < UNSURE_BELOW))


@cache
def _disc_finder() -> Any:
    from monai_psscreen.networks.meters.finder import DiscFinder

    return DiscFinder()
