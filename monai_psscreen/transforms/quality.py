"""Photos whose scores should not be trusted. Blur is not among them, because cataract looks like blur."""

import cv2
import numpy as np

from monai_psscreen.transforms.preparation import PreparedPhoto

MIN_EYE_PIXELS = 112
_SIDE = 64
_RADIUS = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, _SIDE)] * 2))


def doubt(photo: PreparedPhoto) -> str:
    """Why a prepared photo is doubtful; empty if it is not."""
    pixels = cv2.resize(_without_padding(photo.pixels), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    centre = pixels[_RADIUS < 0.8]
    brightest = centre.max(1)
    if pixels.std((0, 1)).max() < 1.5:
        return "blank"
    if np.percentile(brightest, 90) < 20:
        return "far too dark"
    if not _is_colour_fundus(pixels):
        return (
            "not a colour fundus photo" if np.median(centre.min(1)) < 235 or not _is_round(pixels) else "far too bright"
        )
    if np.mean((centre[:, :2] > 245).all(1)) > 0.5:  # red clips early in many good photos; green does not
        return "far too bright"
    if (width := max(photo.geometry.window[2:])) < MIN_EYE_PIXELS:
        return f"too small: the eye is {width:.0f} pixels wide"
    return ""


def _without_padding(pixels: np.ndarray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(pixels.max(2))
    return pixels[top : top + height, left : left + width] if width else pixels


def _is_round(pixels: np.ndarray) -> bool:
    """Lit in the middle and dark in the corners, as a fundus camera's aperture leaves it."""
    brightest = pixels.max(2)
    level = np.percentile(brightest[_RADIUS < 0.8], 75)
    return bool(np.median(brightest[_RADIUS > 1.3]) < 0.2 * level < np.percentile(brightest[_RADIUS < 0.8], 15))


def _is_colour_fundus(pixels: np.ndarray) -> bool:
    centre = pixels[_RADIUS < 0.8]
    red, green, blue = centre.T
    if np.percentile(np.ptp(centre, axis=1), 75) < 3:  # OCT, angiography, documents
        return False
    # A retina is smooth at this scale; scenes, text and charts are full of edges.
    grey = pixels.mean(2)
    detail = np.abs(grey - cv2.medianBlur(grey, 5))[_RADIUS < 0.8].mean() / (grey[_RADIUS < 0.8].mean() + 10)
    if _is_round(pixels):  # a dense cataract can be grey, green or blue, so the colour is not held against it
        return bool(detail < 0.06)
    warm = (red > 1.1 * blue) & (red > 0.75 * green)
    return bool(detail < 0.05 and warm[centre.max(1) > 10].mean() > 0.9)
