"""Measure how well a photo of one eye shows its retina. ``quality.py`` holds the limits and the warnings.

Positions and lengths are in units of half the photo's side, from its centre.
"""

from functools import cached_property

import cv2
import numpy as np

from monai_psscreen.transforms.disc import Disc, find_disc

MIN_SIDE = 160  # A smaller prepared photo has lost its fine vessels, whatever the original showed.
_SIDE = 128  # Vessels are measured at this size.
_CELLS = 32  # Patches are measured on a grid of this many cells a side.
# The macula lies within this radius and this near the midline, or else a part of the patch that covers it does.
_CENTRAL_RADIUS, _CENTRAL_HEIGHT = 0.55, 0.35
_DISC_RADIUS = 0.2  # This leaves room for peripapillary atrophy.
_DARK_LEVEL = 10  # This is added to denominators, so that noise in the dark does not count as contrast.
_MAX_VESSEL_CONTRAST = 0.05  # Without a cap, one dark spot could stand in for the vessels of a whole patch.
_BLUE_PER_RED = 0.3  # A retina has about this ratio, so a part that is only better lit does not count as pale.
_VESSEL_FLOOR = 0.25  # A healthy macula has few vessels too, so their absence may count only so much.
_RESIZING_BLUR = 0.55  # Resizing blurs like a Gaussian of this sigma, in pixels of the result.
_DIRECTIONS = np.linspace(0, np.pi, 16, endpoint=False, dtype=np.float32)


class Visibility:
    """The measures of one photo, each worked out when it is first needed.

    Args:
        pixels: uint8 RGB, cropped to the eye.
    """

    def __init__(self, pixels: np.ndarray) -> None:
        height, width = pixels.shape[:2]
        down, across = max(width - height, 0) // 2, max(height - width, 0) // 2
        self._square = cv2.copyMakeBorder(pixels, down, down, across, across, cv2.BORDER_CONSTANT)
        self._pixels = _reduced(_blurred_as_at_min_side(self._square), _SIDE)
        red, self._green, blue = cv2.split(self._pixels)
        self._illumination = _blurred((red + self._green) / 2, 3) + _DARK_LEVEL

        brightest = np.maximum(np.maximum(red, self._green), blue)
        lit = (brightest > max(8, 0.12 * np.percentile(brightest, 90))) & (_distances(_SIDE) < 0.97)
        # The aperture's edge is sharp even when the retina is not.
        self._retina = cv2.erode(lit.astype(np.uint8), _circle(11)) > 0
        self._retina_within_rim = self._retina & (_distances(_SIDE) < 0.85)
        self._cells = _reduced(self._pixels, _CELLS)
        self._retina_cells = _reduced(self._retina.astype(np.float32), _CELLS) > 0.7
        is_inner = _distances(_CELLS) < _CENTRAL_RADIUS
        is_near_midline = np.abs(np.linspace(-1, 1, _CELLS))[:, None] < _CENTRAL_HEIGHT
        self._central_cells = self._retina_cells & is_inner & is_near_midline
        self._outer_cells = self._retina_cells & ~is_inner

    @property
    def is_measurable(self) -> bool:
        """Whether both the centre and its surroundings are lit in part, which all measures need."""
        return bool(self._central_cells.any() and self._outer_cells.any())

    @cached_property
    def disc(self) -> Disc:
        return find_disc(self._square)

    @cached_property
    def disc_confidence(self) -> float:
        """The finder's confidence, averaged with that for the photo upside down unless it is high."""
        if self.disc.confidence > 0.9:
            return self.disc.confidence
        return (self.disc.confidence + find_disc(cv2.flip(self._square, -1)).confidence) / 2

    @cached_property
    def macula_contrast(self) -> float:
        """How much darker than its surroundings the darkest central spot is, as a share of their brightness."""
        brightness = np.log(self._cells[..., :2].mean(2) + _DARK_LEVEL)
        darkness = self._local_mean(brightness, 15) - self._local_mean(brightness, 5)
        return float(darkness[self._central_cells].max())

    @cached_property
    def shadow(self) -> float:
        """How much of the retina's usual brightness its darkest part lacks. The rim is often dark, and is left out."""
        brightest = self._cells.max(2)
        return float(
            1 - np.percentile(brightest[_distances(_CELLS) < 0.7], 3) / np.median(brightest[self._retina_cells])
        )

    @cached_property
    def contrast(self) -> float:
        """The contrast of fine detail, in the direction that has the least."""
        return float(self._contrasts.min())

    @cached_property
    def clarity(self) -> float:
        """The contrast, lowered by the two signs of blur. Alone, each of the three is also low in some good photos."""
        # Motion wipes out the detail of one direction.
        evenness = self.contrast / (self._contrasts.max() + 1e-6)
        # Bad focus takes more from the finest detail than from coarser detail.
        finest = self._green - _blurred(self._green, 0.8)
        coarser = _blurred(self._green, 1.4) - _blurred(self._green, 2.8)
        fine, coarse = (np.percentile(np.abs(detail[self._retina_within_rim]), 95) for detail in (finest, coarser))
        return float(self.contrast * evenness * fine / (coarse + 1e-6))

    def veil(self, width: float, *, beside_disc: bool) -> float:
        """The strongest sign of a central patch, at least this wide, that is both pale and bare of vessels.

        The retina reflects little blue, so light that never reached it shows there. The disc, exudates and atrophy are
        pale too, but vessels cross them or they are speckled.

        Args:
            beside_disc: leave out the optic disc, which takes a run of the disc finder.
        """
        cells = round(width * _CELLS / 2) | 1
        red, _, blue = cv2.split(self._cells)
        pallor = (blue - _BLUE_PER_RED * red) / 255
        pallor -= np.median(pallor[self._outer_cells])
        pallor[~self._retina_cells] = 0
        if beside_disc and self.disc.confidence > 0.5:
            pallor[_distances(_CELLS, self.disc.x, self.disc.y) < _DISC_RADIUS] = 0
        throughout = cv2.erode(pallor, _circle(cells - 2))
        return float((throughout / (self._vessels_around(cells) + _VESSEL_FLOOR))[self._central_cells].max())

    @cached_property
    def central_vessels(self) -> float:
        """The vessels of the barest patch about the centre, half the eye wide, over those of the whole retina."""
        near = self._central_cells & (_distances(_CELLS) < 0.2)
        return float(self._vessels_around(_CELLS // 2 + 1)[near].min(initial=1))

    def _vessels_around(self, cells: int) -> np.ndarray:
        return self._local_mean(self._vessels, cells) / (self._vessels[self._retina_cells].mean() + 1e-6)

    @cached_property
    def _vessels(self) -> np.ndarray:
        """The contrast of thin dark lines in each cell. A reflection's own edge is a step, and has none."""
        lines = cv2.morphologyEx(_blurred(self._green, 0.7), cv2.MORPH_BLACKHAT, _circle(5)) / self._illumination
        return _reduced(np.minimum(lines, _MAX_VESSEL_CONTRAST) * self._retina, _CELLS)

    @cached_property
    def _contrasts(self) -> np.ndarray:
        """The second derivative in each direction. Vessels cover little of the retina, hence the high percentile."""
        green = _blurred(self._green, 0.6)
        xx, xy, yy = (
            (cv2.Sobel(green, -1, *orders, ksize=5, scale=1 / 64) / self._illumination)[self._retina_within_rim]
            for orders in ((2, 0), (1, 1), (0, 2))
        )
        cos, sin = np.cos(_DIRECTIONS)[:, None], np.sin(_DIRECTIONS)[:, None]
        derivatives = np.sort(np.abs(xx * cos**2 + 2 * xy * cos * sin + yy * sin**2))
        return derivatives[:, int(0.98 * len(xx))]

    def _local_mean(self, values: np.ndarray, cells: int) -> np.ndarray:
        kernel, weights = _circle(cells).astype(np.float32), self._retina_cells.astype(np.float32)
        return cv2.filter2D(values * weights, -1, kernel) / (cv2.filter2D(weights, -1, kernel) + 1e-6)


def _blurred_as_at_min_side(pixels: np.ndarray) -> np.ndarray:
    """Add the blur that preparing at ``MIN_SIDE`` would have, so that the measures do not depend on a model's size."""
    values = pixels.astype(np.float32)
    if len(pixels) <= MIN_SIDE:
        return values
    return _blurred(values, _RESIZING_BLUR * np.sqrt((len(pixels) / MIN_SIDE) ** 2 - 1))


def _distances(side: int, x: float = 0, y: float = 0) -> np.ndarray:
    steps = np.linspace(-1, 1, side, dtype=np.float32)
    return np.sqrt((steps - x) ** 2 + (steps[:, None] - y) ** 2)


def _circle(diameter: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def _reduced(values: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(values, (side, side), interpolation=cv2.INTER_AREA)
