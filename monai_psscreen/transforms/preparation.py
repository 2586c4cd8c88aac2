"""The one preparation of a photo: crop to the field of view, pad, resize."""

from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image

from monai_psscreen.transforms.disc import find_disc
from monai_psscreen.transforms.readers.reading import PhotoError, PhotoSource, read_reduced

# Raise this when a change here or in reading.py alters pixels, so that cached photos are prepared again.
PREPARATION_VERSION = 1

_BLACK = 4
_WHITE = 235
_DISC_BOX = 0.3  # This share of the eye's width is about two disc diameters.


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def cut(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


class Region(NamedTuple):
    """A part of the upright photo, in its pixels or, if ``relative``, in fractions of its width and height."""

    left: float
    top: float
    right: float
    bottom: float
    relative: bool = False

    def within(self, pixels: np.ndarray, original_size: tuple[int, int], factor: int) -> Box:
        """The region's box in ``pixels``, a copy that was reduced by ``factor``, clipped to its edges."""
        height, width = original_size
        corners = np.array(self[:4]) * ([width, height] * 2 if self.relative else 1)
        left, top, right, bottom = np.rint(corners / factor).clip(0, pixels.shape[1::-1] * 2).astype(int).tolist()
        if factor == 1 and min(right - left, bottom - top) < 1:
            raise PhotoError(f"its box {corners.round().tolist()} covers no pixel of the {width} x {height} photo")
        return Box(left, top, right - left, bottom - top)


# Given in place of a region, this asks for a crop around the optic disc.
DISC: Final = "disc"
BoxChoice = Region | Literal["disc"]


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """Where a prepared photo lies in its upright original, in the original's pixels.

    Args:
        original_size: height and width of the original.
        window: left, top, width and height of what the prepared photo shows. Padding may reach past the original.
        unsure: whether the window is around an optic disc that the finder was not sure of.
    """

    original_size: tuple[int, int]
    window: tuple[float, float, float, float]
    unsure: bool = False

    def to_original(self, values: np.ndarray, *, size: tuple[int, int] | None = None) -> np.ndarray:
        """Lay a map of the prepared photo, at any resolution, over the original. Outside the window it is 0.

        Args:
            values: (height, width).
            size: height and width of a scaled copy of the original to draw on.
        """
        height, width = size or self.original_size
        left, top, window_width, window_height = self.window
        across = ((np.arange(width) + 0.5) * self.original_size[1] / width - left) / window_width
        down = ((np.arange(height) + 0.5) * self.original_size[0] / height - top) / window_height
        columns, rows = np.meshgrid(
            (across * values.shape[1] - 0.5).astype(np.float32), (down * values.shape[0] - 0.5).astype(np.float32)
        )
        resampled = cv2.remap(
            values.astype(np.float32), columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        return resampled * np.outer((down >= 0) & (down <= 1), (across >= 0) & (across <= 1))


class PreparedPhoto(NamedTuple):
    """uint8 RGB pixels (height, width, 3), and where they came from."""

    pixels: np.ndarray
    geometry: Geometry


def prepare_photo(
    source: PhotoSource, *, size: int | tuple[int, int], crop: bool = True, box: BoxChoice | None = None
) -> PreparedPhoto:
    """Read a photo, crop it to the field of view, pad it with black to the shape of ``size``, and resize it.

    Args:
        source: a file, a Pillow image or an array.
        size: the side, or height and width.
        crop: false keeps the whole photo.
        box: crop to this instead; or, given ``"disc"``, to a square around the optic disc.

    Raises:
        PhotoError: if the photo cannot be read.
    """
    unsure = False
    if isinstance(box, str):
        box, unsure = _around_disc(source)
    height, width = (size, size) if isinstance(size, int) else size
    # With this much to spare, decoding at a reduced scale hardly shows after resizing.
    wanted = max(1.5 * max(height, width), 512)
    min_side = 0.7 * wanted  # Cameras cut off the top and bottom of the eye, so it is often wider than this side.
    while True:
        pixels, original_size, factor = read_reduced(source, min_side=min_side)
        if box:
            kept = box.within(pixels, original_size, factor)
        else:
            kept = field_of_view(pixels) if crop else Box(0, 0, pixels.shape[1], pixels.shape[0])
        eye_side = max(kept.width, kept.height) if min(kept.width, kept.height) else 1
        if factor == 1 or eye_side >= wanted:
            break
        min_side = min(pixels.shape[:2]) * wanted / eye_side + 1

    zoom = max(kept.width / width, kept.height / height)
    pad_x, pad_y = (width * zoom - kept.width) / 2, (height * zoom - kept.height) / 2
    window = ((kept.left - pad_x) * factor, (kept.top - pad_y) * factor, width * zoom * factor, height * zoom * factor)
    resized = _pad_and_resize(kept.cut(pixels), max(pad_x, 0), max(pad_y, 0), (width, height))
    return PreparedPhoto(resized, Geometry(original_size=original_size, window=window, unsure=unsure))


def _around_disc(source: PhotoSource) -> tuple[Region, bool]:
    """A square around the optic disc, and whether the finder is unsure of it."""
    pixels, geometry = prepare_photo(source, size=256)
    left, top, side, _ = geometry.window
    disc = find_disc(pixels)
    x, y = left + (disc.x + 1) / 2 * side, top + (disc.y + 1) / 2 * side
    radius = _DISC_BOX * side / 2
    return Region(x - radius, y - radius, x + radius, y + radius), disc.unsure


def _pad_and_resize(pixels: np.ndarray, pad_x: float, pad_y: float, size: tuple[int, int]) -> np.ndarray:
    # Only the part of the output that the photo reaches is resampled, so a long strip needs no huge canvas.
    height, width = pixels.shape[:2]
    zoom = (width + 2 * pad_x) / size[0]
    skip_x, skip_y = int(pad_x / zoom), int(pad_y / zoom)
    pad_x, pad_y = pad_x - skip_x * zoom, pad_y - skip_y * zoom
    border_x, border_y = int(np.ceil(pad_x)), int(np.ceil(pad_y))
    padded = cv2.copyMakeBorder(pixels, border_y, border_y, border_x, border_x, cv2.BORDER_CONSTANT)
    window = (border_x - pad_x, border_y - pad_y, border_x + width + pad_x, border_y + height + pad_y)
    inner = (size[0] - 2 * skip_x, size[1] - 2 * skip_y)
    resized = np.asarray(Image.fromarray(padded).resize(inner, Image.Resampling.BILINEAR, box=window))
    return cv2.copyMakeBorder(resized, skip_y, skip_y, skip_x, skip_x, cv2.BORDER_CONSTANT)


def field_of_view(pixels: np.ndarray) -> Box:
    """The box around the eye; the whole photo if none is found."""
    whole = Box(0, 0, pixels.shape[1], pixels.shape[0])
    red, green, blue = cv2.split(pixels)
    brightest = cv2.max(cv2.max(red, green), blue)
    # All that follows sees only the lit part, so that a black canvas cannot move the box.
    lit = Box(*cv2.boundingRect(cv2.threshold(brightest, _BLACK, 255, cv2.THRESH_BINARY)[1]))
    if min(lit.width, lit.height) < 8:
        return whole
    brightest = cv2.medianBlur(np.ascontiguousarray(lit.cut(brightest)), 5)
    kernel_side = 2 * round(max(lit.width, lit.height) / 200) + 1
    square = np.ones((kernel_side, kernel_side), np.uint8)
    white = cv2.inRange(lit.cut(pixels), (_WHITE,) * 3, (255,) * 3)
    # White is left out, because frames, bars and burnt-in text are no part of the eye.
    brightest = cv2.subtract(brightest, cv2.dilate(white, np.ones((3, 3), np.uint8)))

    counts = cv2.calcHist([brightest], [0], None, [256], [0, 256]).ravel()[_BLACK + 1 :].cumsum(dtype=np.float64)
    bright = _BLACK + 1 + int(np.searchsorted(counts, 0.9 * counts[-1]))
    mask = cv2.threshold(brightest, max(bright / 10, _BLACK), 255, cv2.THRESH_BINARY)[1]
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, square, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    regions, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not regions:
        return whole
    areas = np.array([cv2.contourArea(region) for region in regions])
    # An underexposed eye falls into pieces; labels and reflections are far smaller than any of them.
    pieces = [region for region, area in zip(regions, areas, strict=True) if area >= 0.2 * areas.max()]
    eye = Box(*cv2.boundingRect(np.concatenate(pieces)))
    return Box(lit.left + eye.left, lit.top + eye.top, eye.width, eye.height)
