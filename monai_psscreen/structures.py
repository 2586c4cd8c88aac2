"""The structures of a mask, in the order of a network's maps, and what is measured on them."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

BACKGROUND = "background"
UNKNOWN_PIXEL = 255
CUP_TO_DISC = "vertical_cup_to_disc_ratio"
NO_DISC_IN_MASK = "no optic disc was found"
LESION_SCORES = ("red_lesion_score", "bright_lesion_score")


def regions(structures: Iterable[str]) -> dict[str, list[int]]:
    """The classes of each structure but the background. The disc includes the cup."""
    found = {name: [index] for index, name in enumerate(structures) if name != BACKGROUND}
    around_cup = found.get("rim", []) + found.get("disc", [])
    return found | {"disc": around_cup + found["cup"]} if around_cup and "cup" in found else found


def has_cup_and_disc(structures: Iterable[str]) -> bool:
    return {"cup", "disc"} <= regions(structures).keys()


def overlaps(predicted: np.ndarray, truth: np.ndarray, structures: Iterable[str]) -> dict[str, tuple[float, float]]:
    """Dice and IoU of each region, on the known pixels. NaN where neither mask has the region."""
    known = truth != UNKNOWN_PIXEL
    results = {}
    for name, classes in regions(structures).items():
        found, true = np.isin(predicted, classes) & known, np.isin(truth, classes)
        both, either = np.count_nonzero(found & true), np.count_nonzero(found | true)
        results[name] = (2 * both / (both + either), both / either) if either else (np.nan, np.nan)
    return results


def cup_to_disc_ratio(classes: np.ndarray, structures: Iterable[str]) -> float | None:
    """The cup's height over the disc's, each by its largest piece, to ignore specks. None without a disc."""
    parts = regions(structures)
    disc = _largest_piece(np.isin(classes, parts["disc"]))
    cup = _largest_piece(np.isin(classes, parts["cup"]) & disc)
    return float(cup.any(1).sum() / disc.any(1).sum()) if disc.any() else None


def _largest_piece(pixels: np.ndarray) -> np.ndarray:
    pieces, count = ndimage.label(pixels)
    return pieces == np.bincount(pieces[pixels]).argmax() if count else pixels
