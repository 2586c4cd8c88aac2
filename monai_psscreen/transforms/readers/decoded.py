"""What the readers of each photo format share."""

from typing import NamedTuple

import numpy as np

from monai_psscreen.errors import InputError

MAX_PIXELS = 200_000_000


class PhotoError(InputError):
    """A photo cannot be read. The message says why, and leaves naming the file to the caller."""


class Decoded(NamedTuple):
    """A photo's upright values, at the depth that they were stored with.

    Args:
        bits: that depth, if the file states it.
        inverted: whether 0 is white.
        original_size: the height and width, if the values were reduced by ``factor``.
        doubt: why a model's scores for it should not be trusted.
    """

    values: np.ndarray
    bits: int | None = None
    inverted: bool = False
    original_size: tuple[int, int] | None = None
    factor: int = 1
    doubt: str = ""


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise PhotoError(f"{width} x {height} is over the limit of {MAX_PIXELS // 10**6} megapixels; reduce it")
