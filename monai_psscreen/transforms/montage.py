"""Tell a stereo pair or a montage from a photo of one view."""

import cv2
import numpy as np

_SIDE = 160
_WHITE = 235
_MAX_BLACK = 40  # Some cameras leave their background dark grey.
_WAIST = 0.8  # Between two views the lit area narrows to less than this share of their width.
_MIN_COVERED, _MIN_APART = 0.7, 0.87
_MIN_OBLONG_FILL = 0.85  # A circle fills 0.79 of its box.
_MIN_SEAM = 3.0  # A seam's step is this many times the usual one between columns.
_MIN_CORRELATION = 0.7
_MIN_DETAIL = 0.2  # Fewer grey levels than this are only rounding.
_MAX_CONTRAST = 0.15  # Lines of text repeat too, but are far busier than a retina.
_MAX_BRIGHTNESS_RATIO = 2.0


def has_several_views(pixels: np.ndarray) -> bool:
    """Whether RGB pixels, without padding, hold round views beside each other, or oblong ones that meet at a seam."""
    zoom = _SIDE / max(pixels.shape[:2])
    height, width = (max(round(zoom * length), 1) for length in pixels.shape[:2])
    if min(height, width) < _SIDE / 8:
        return False
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    lit = _lit_area(pixels)
    # Filling holes mends a view with a shadow in it, but also joins four views that touch, so both are tried.
    filled = lit.copy()
    outlines, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(filled, outlines, -1, (1,), cv2.FILLED)
    if _is_several_circles(lit) or _is_several_circles(filled):
        return True
    is_oblong = filled.mean() > _MIN_OBLONG_FILL or max(height, width) > 1.5 * min(height, width)
    if not is_oblong:
        return False
    return any(_has_seam(each) or _repeats_itself(each) for each in (pixels, cv2.transpose(pixels)))


def _lit_area(pixels: np.ndarray) -> np.ndarray:
    """1 where a view lies, and 0 on a black or white background."""
    red, green, blue = cv2.split(pixels)
    brightest = np.maximum(np.maximum(red, green), blue)
    is_paper = np.minimum(np.minimum(red, green), blue) > _WHITE
    if is_paper[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        brightest[is_paper] = 0
    darkest, bright = np.percentile(brightest, [2, 90])
    black = darkest if darkest < _MAX_BLACK else 0
    return (brightest > black + 0.1 * (bright - black)).astype(np.uint8)


def _is_several_circles(lit: np.ndarray) -> bool:
    """The crescents that a shadow leaves of one eye have several cores too, but circles cover little of them."""
    lit = np.pad(lit, 1)
    depth = cv2.distanceTransform(lit, cv2.DIST_L2, cv2.DIST_MASK_5)
    count, cores = cv2.connectedComponents((depth > _WAIST * depth.max()).astype(np.uint8))
    if count <= 2:  # The background counts as one.
        return False
    circles, areas = np.zeros_like(lit), 0.0
    for core in range(1, count):
        _, radius, _, centre = cv2.minMaxLoc(depth, (cores == core).astype(np.uint8))
        cv2.circle(circles, centre, round(radius), (1,), cv2.FILLED)
        areas += np.pi * radius**2
    # A dark spot splits the core of one eye too, but into circles that mostly overlap.
    return bool(circles.sum() > max(_MIN_COVERED * lit.sum(), _MIN_APART * areas))


def _has_seam(pixels: np.ndarray) -> bool:
    """Whether a straight edge runs from top to bottom, at a half or a third of the width."""
    width = pixels.shape[1]
    values = pixels.astype(np.float32)
    steps = np.abs(values[:, 2:] - values[:, :-2]) @ np.ones(3, np.float32)
    # A seam crosses most rows, so take the step that three rows in four exceed.
    usual_steps = np.percentile(steps, 25, axis=0)
    for views in (2, 3):
        seam, margin = width // views, max(width // 30, 2)
        step = usual_steps[seam - 1 - margin : seam + margin].max()
        beside = np.median(usual_steps[seam - 4 * margin : seam + 4 * margin])
        # The straight edge of a shadow has a far darker side.
        dimmer, brighter = sorted([values[:, :seam].mean(), values[:, seam : 2 * seam].mean()])
        if step > _MIN_SEAM * (beside + 1) and brighter < _MAX_BRIGHTNESS_RATIO * dimmer:
            return True
    return False


def _repeats_itself(pixels: np.ndarray) -> bool:
    """Whether the detail of the left half is found again in the right half, as in a pair whose seam does not show."""
    green = pixels[..., 1].astype(np.float32)
    detail = cv2.GaussianBlur(green, (0, 0), 1) - cv2.GaussianBlur(green, (0, 0), 3)
    # A bar along the top or bottom is the same in both halves, but it is also the same all along its rows.
    detail -= np.median(detail, axis=1, keepdims=True)
    half = detail.shape[1] // 2
    down, across = len(detail) // 8, half // 6
    middle = detail[down:-down, across : half - across]
    if not _MIN_DETAIL < middle.std() < _MAX_CONTRAST * green.mean():
        return False
    return bool(cv2.matchTemplate(detail[:, half:], middle, cv2.TM_CCOEFF_NORMED).max() > _MIN_CORRELATION)
