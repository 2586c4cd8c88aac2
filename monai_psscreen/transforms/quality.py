"""Photos whose scores should not be trusted. Blur is not among them, because cataract looks like blur."""

import cv2
import numpy as np

from monai_psscreen.transforms.preparation import PreparedPhoto

MIN_EYE_PIXELS = 112
_SIDE = 64
_RADIUS = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, _SIDE)] * 2))
_CENTRE, _CORNERS = _RADIUS < 0.8, _RADIUS > 1.3


def doubt(photo: PreparedPhoto, *, whole_eye: bool = True) -> str:
    """Why a prepared photo is doubtful; empty if it is not.

    Args:
        whole_eye: false for a part of the eye, such as the disc or the chamber angle, whose size and look are open.
    """
    small = cv2.resize(_without_padding(photo.pixels), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    pixels = small.astype(np.float32)
    centre = pixels[_CENTRE]
    if pixels[2:-2, 2:-2].std((0, 1)).max() < 1:
        return "blank"
    if np.percentile(centre.max(1), 90) < 20:
        return "far too dark"
    if photo.geometry.unsure:
        return "the optic disc was not found"
    if not whole_eye:
        return "far too bright" if np.mean((centre > 245).all(1)) > 0.5 else ""
    if _is_round(pixels) and np.mean((centre[:, :2] > 245).all(1)) > 0.5:  # red alone clips in many good photos
        return "far too bright"
    if not _is_colour_fundus(pixels):
        return "not a colour fundus photo"
    if (width := max(photo.geometry.window[2:])) < MIN_EYE_PIXELS:
        return f"too small: the eye is {width:.0f} pixels wide"
    return ""


def _without_padding(pixels: np.ndarray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    return pixels[top : top + height, left : left + width] if width else pixels


def _is_round(pixels: np.ndarray) -> bool:
    """Lit in the middle and dark in the corners, as a fundus camera's aperture leaves it."""
    brightest = pixels.max(2)
    dim, bright = np.percentile(brightest[_CENTRE], [15, 75])
    return bool(np.median(brightest[_CORNERS]) < 0.2 * bright < dim)


def _is_colour_fundus(pixels: np.ndarray) -> bool:
    centre = pixels[_CENTRE]
    if np.percentile(np.ptp(centre, axis=1), 75) < 3:  # grey: OCT, angiography, documents
        return False
    commonest = np.sort(np.unique(centre @ np.array([65536, 256, 1]), return_counts=True)[1])[-6:]
    if commonest.sum() > 0.7 * len(centre):  # a few flat colours: charts, screenshots
        return False
    red, green, blue = centre[centre.max(1) > 10].T
    warm = np.mean((red > 1.1 * blue) & (red > 0.75 * green))
    grey = pixels.mean(2)
    detail = np.abs(grey - cv2.medianBlur(grey, 5))[_CENTRE].mean() / (grey[_CENTRE].mean() + 10)
    # Within an aperture, a cataract may be grey or blue and an atrophic retina patchy, but neither is both.
    if _is_round(pixels):
        return bool(warm > 0.5 or detail < 0.06)
    return bool(warm > 0.9 and detail < 0.05)
