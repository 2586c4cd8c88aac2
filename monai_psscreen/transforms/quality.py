"""Photos whose scores should not be trusted."""

import cv2
import numpy as np

from monai_psscreen.transforms.montage import has_several_views
from monai_psscreen.transforms.preparation import PreparedPhoto
from monai_psscreen.transforms.visibility import MIN_SIDE, Visibility

SEVERAL_VIEWS = "several views in one picture, as in a stereo pair or montage"
GLARE = "glare or haze hides the central retina"
HAZE = "too hazy or blurred to show the retina"
NO_LANDMARKS = "neither the optic disc nor the macula was found"
DISC_IN_SHADOW = "a shadow may hide the optic disc"
# Disease can cause these: a scar looks like glare, a cataract like haze, and a detachment or a bleed hides the disc.
MAY_BE_DISEASE = (GLARE, HAZE, NO_LANDMARKS, DISC_IN_SHADOW)

MIN_EYE_PIXELS = 112
# Limits on the measures of ``Visibility``. ``benchmarks/warnings_on_photos.py`` shows what a change to them does.
_MAX_VEIL_BY_WIDTH = {0.3: 0.62, 0.45: 0.35, 0.7: 0.14}
_MIN_CENTRAL_VESSELS = 0.25
_MIN_CONTRAST, _MIN_CLARITY = 0.0062, 0.0027
_MIN_MACULA_CONTRAST = 0.07
_MIN_DISC_CONFIDENCE, _MIN_DISC_CONFIDENCE_IN_SHADOW = 0.4, 0.85
_DEEP_SHADOW = 0.67

_SIDE = 64
_MIN_VISIBLE = 0.65
_FEATURELESS, _CLEAR = 0.007, 0.08
_ACROSS, _DOWN = np.meshgrid(*[np.linspace(-1, 1, _SIDE)] * 2)
_RADIUS = np.hypot(_ACROSS, _DOWN)
_CENTRE, _CORNERS = _RADIUS < 0.8, _RADIUS > 1.3
# An orthonormal basis of the polynomials up to the fourth degree: any smooth lighting of the centre.
_SMOOTH = np.linalg.qr(np.stack([(_ACROSS**i * _DOWN**j)[_CENTRE] for i in range(5) for j in range(5 - i)], axis=1))[0]


def doubt(photo: PreparedPhoto, *, whole_eye: bool = True) -> str:
    """Why a prepared photo is doubtful; empty if it is not.

    Args:
        whole_eye: false for a part of the eye, such as the disc or the chamber angle, whose size and look are open.
    """
    shown = _without_padding(photo.pixels)
    pixels = cv2.resize(shown, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    centre = pixels[_CENTRE]
    if pixels[2:-2, 2:-2].std((0, 1)).max() < 1:
        return "blank"
    shows_detail = max(photo.pixels.shape[:2]) >= MIN_SIDE
    if whole_eye and shows_detail and has_several_views(shown) and _is_colour_photo(pixels[pixels.max(2) > 10]):
        return SEVERAL_VIEWS
    if np.percentile(centre.max(1), 90) < 20:
        return "far too dark"
    if photo.geometry.unsure:
        return "the optic disc was not found"
    if not whole_eye:
        return "far too bright" if np.mean((centre > 245).all(1)) > 0.5 else ""
    if _is_round(pixels) and np.mean((centre[:, :2] > 245).all(1)) > 0.5:  # Red alone clips in many good photos.
        return "far too bright"
    red, green, blue = np.median(centre[centre.max(1) > 10], axis=0) + 1
    structure = _structure(pixels)
    too_blue = blue > (1.2 if structure > _CLEAR else 1.7) * red  # A cataract can be grey-blue, but not also clear.
    if too_blue and blue > green and _is_colour_fundus(pixels[..., ::-1]):
        return "red and blue look swapped"
    if not _is_colour_fundus(pixels) or green > 1.5 * max(red, blue):
        return "not a colour fundus photo"
    visible = _visible_share(pixels, shown.shape[:2])
    if visible < _MIN_VISIBLE:
        return f"mostly in shadow or cut off: {visible:.0%} of the retina is visible"
    if structure < _FEATURELESS:
        return "no retina can be seen"
    width = max(photo.geometry.window[2:])
    if width < MIN_EYE_PIXELS:
        return f"too small: the eye is {width:.0f} pixels wide"
    return _what_hides_the_retina(Visibility(shown)) if shows_detail else ""


def cause_of(warning: str) -> str:
    """A warning without the photo's own measurement, which follows its colon."""
    return warning.partition(":")[0]


def _what_hides_the_retina(measures: Visibility) -> str:
    if not measures.is_measurable:
        return NO_LANDMARKS
    # The disc finder costs the most, so each rule asks it last.
    for width, limit in _MAX_VEIL_BY_WIDTH.items():
        if measures.veil(width, beside_disc=False) > limit and measures.veil(width, beside_disc=True) > limit:
            return GLARE
    if measures.shadow > _DEEP_SHADOW and measures.disc_confidence < _MIN_DISC_CONFIDENCE_IN_SHADOW:
        return DISC_IN_SHADOW
    if measures.macula_contrast < _MIN_MACULA_CONTRAST and measures.disc_confidence < _MIN_DISC_CONFIDENCE:
        return NO_LANDMARKS
    if measures.contrast < _MIN_CONTRAST or measures.clarity < _MIN_CLARITY:
        return HAZE
    if measures.central_vessels < _MIN_CENTRAL_VESSELS:
        return GLARE
    return ""


def _without_padding(pixels: np.ndarray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    return pixels[top : top + height, left : left + width] if width else pixels


def _visible_share(pixels: np.ndarray, shape: tuple[int, ...]) -> float:
    """The lit area, over that of a whole circle. The crop may have taken a deep shadow away, hence the ``shape``."""
    brightest = pixels.max(2)
    lit = brightest > 0.3 * np.percentile(brightest[brightest > 4], 90)
    return float(lit.mean() * min(shape) / max(shape) / (np.pi / 4))


def _structure(pixels: np.ndarray) -> float:
    """How far the centre departs from smooth lighting, as a share of its brightness. A dense cataract still does."""
    grey = cv2.GaussianBlur(pixels.mean(2), (0, 0), 0.7)[_CENTRE]
    return float(np.percentile(np.abs(grey - _SMOOTH @ (_SMOOTH.T @ grey)), 98) / (grey.mean() + 10))


def _is_round(pixels: np.ndarray) -> bool:
    """Lit in the middle and dark in the corners, as a fundus camera's aperture leaves it."""
    brightest = pixels.max(2)
    dim, bright = np.percentile(brightest[_CENTRE], [15, 75])
    corners = np.median(brightest[_CORNERS])
    # Some cameras leave the corners an even dark grey, which a dim retina hardly exceeds.
    is_grey_mask = corners < min(0.9 * bright, 50) and np.mean(np.abs(brightest[_CORNERS] - corners) < 4) > 0.4
    return bool(corners < 0.2 * bright < dim or is_grey_mask)


def _is_colour_photo(colours: np.ndarray) -> bool:
    """Whether pixels (count, 3) are neither grey, as OCT and documents are, nor a few flat colours, as charts are."""
    if len(colours) == 0 or np.percentile(np.ptp(colours, axis=1), 75) < 3:
        return False
    commonest = np.sort(np.unique(colours @ np.array([65536, 256, 1]), return_counts=True)[1])[-6:]
    return bool(commonest.sum() <= 0.7 * len(colours))


def _is_colour_fundus(pixels: np.ndarray) -> bool:
    centre = pixels[_CENTRE]
    if not _is_colour_photo(centre):
        return False
    red, green, blue = centre[centre.max(1) > 10].T
    warm = np.mean((red > 1.1 * blue) & (red > 0.75 * green))
    grey = pixels.mean(2)
    detail = np.abs(grey - cv2.medianBlur(grey, 5))[_CENTRE].mean() / (grey[_CENTRE].mean() + 10)
    # Within an aperture, a cataract may be grey or blue and an atrophic retina patchy, but neither is both.
    if _is_round(pixels):
        return bool(warm > 0.5 or detail < 0.06)
    return bool(warm > 0.9 and detail < 0.05)
