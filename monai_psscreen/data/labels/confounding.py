"""Labels that something other than the eye gives away: the dataset, the folder, the picture's size or the camera."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np
from scipy.stats import hypergeom

from monai_psscreen.data.labels.records import Problem, Record
from monai_psscreen.errors import first_few

_SIGNIFICANCE = 1e-3  # This level holds for each task, dataset and kind of cause.
_TESTS_PER_MEASURE = 20  # Neighbouring thresholds are far from independent, so all of them count as this many tests.
_CATARACT = "cataract"
_FRAME = ("ratio of width to height", "lit share", "lit height", "lit width", "roundness", "corners' brightness")
_COLOUR = ("ratio of red to green", "ratio of red to blue", "ratio of green to blue", "brightness")


class Look(NamedTuple):
    """What a camera leaves in a photo: its height and width, and the measures of ``_FRAME`` and ``_COLOUR``."""

    size: tuple[int, int]
    frame: tuple[float, ...]
    colour: tuple[float, ...]


def look_of(pixels: np.ndarray, size: tuple[int, int]) -> Look:
    small = cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_AREA)
    brightest = small.max(2)
    lit = brightest >= np.percentile(brightest, 90) / 6
    height, width = lit.any(1).mean(), lit.any(0).mean()
    corners = np.median(brightest[::63, ::63])
    red, green, blue = np.median(small[lit], axis=0) + 1
    return Look(
        size,
        (size[1] / size[0], lit.mean(), height, width, lit.mean() / (height * width), float(corners)),
        (red / green, red / blue, green / blue, (red + green + blue) / 3),
    )


class _Photo(NamedTuple):
    record: Record
    look: Look
    positive: bool


class _Subgroup(NamedTuple):
    """A group of photos whose labels differ from the others'."""

    description: str
    members: np.ndarray


def confounded_labels(
    records: Sequence[Record], looks: Sequence[Look], *, is_sorted_by: Callable[[str, str], bool]
) -> Iterator[Problem]:
    """At most one warning for each task across the training datasets, and one within each dataset.

    Args:
        is_sorted_by: whether a dataset's folders are meant to tell a task's label.
    """
    by_task: dict[str, dict[str, list[_Photo]]] = defaultdict(lambda: defaultdict(list))
    for record, look in zip(records, looks, strict=True):
        for task, label in record.labels.items():
            if 0 not in label or label == (0,):
                by_task[task][record.dataset].append(_Photo(record, look, 0 not in label))
    for task, datasets in by_task.items():
        yield from _across_datasets(task, datasets)
        for name, photos in datasets.items():
            yield from _within_dataset(task, name, photos, by_folder=not is_sorted_by(name, task))


def _across_datasets(task: str, datasets: Mapping[str, list[_Photo]]) -> Iterator[Problem]:
    photos = [photo for labelled in datasets.values() for photo in labelled if photo.record.split != "test"]
    if photos and _by_category(photos, lambda photo: photo.record.dataset):
        totals = Counter(photo.record.dataset for photo in photos)
        positives = Counter(photo.record.dataset for photo in photos if photo.positive)
        shares = [f"{positives[name]} of {total} in {name}" for name, total in totals.items()]
        yield Problem(
            kind="confounded_label",
            message=f"The dataset gives {task} away. Outside the test split, its positives are "
            f"{first_few(shares, most=20)}. A model may learn the camera and not the finding, so judge it on each "
            "dataset alone, and add photos of each dataset's rarer class if you can.",
            is_error=False,
        )


def _within_dataset(task: str, dataset: str, photos: list[_Photo], *, by_folder: bool) -> Iterator[Problem]:
    # A cataract really does change the colours.
    clear = [photo for photo in photos if photo.record.labels.get(_CATARACT) != (1,)]
    for cause, among, find in (
        ("folder", photos if by_folder else [], partial(_by_category, category=_folder)),
        ("picture's size", photos, partial(_by_category, category=_size)),
        ("camera's look", photos, partial(_by_measure, names=_FRAME, measures=[each.look.frame for each in photos])),
        ("camera's look", clear, partial(_by_measure, names=_COLOUR, measures=[each.look.colour for each in clear])),
    ):
        group = find(among) if among else None
        if group:
            positive = np.array([photo.positive for photo in among])
            inside, outside = positive[group.members], positive[~group.members]
            names = [photo.record.name for photo, member in zip(among, group.members, strict=True) if member]
            yield Problem(
                kind="confounded_label",
                message=f"{dataset}: the {cause} gives {task} away. Of the photos {group.description}, such as "
                f"{names[0]}, {inside.sum()} of {len(inside)} are positive, against {outside.sum()} of {len(outside)} "
                "others. A model may learn that and not the finding, so judge it on each group alone, and add photos "
                "of each group's rarer class if you can.",
                images=tuple(names),
                is_error=False,
            )
            return


def _folder(photo: _Photo) -> str:
    return f"in {PurePosixPath(photo.record.name).parent}/"


def _size(photo: _Photo) -> str:
    return f"of {photo.look.size[1]} x {photo.look.size[0]} pixels"


def _by_category(photos: list[_Photo], category: Callable[[_Photo], str]) -> _Subgroup | None:
    names, group_of = np.unique([category(photo) for photo in photos], return_inverse=True)
    sizes, positives = np.bincount(group_of), np.bincount(group_of, [photo.positive for photo in photos])
    p_values = _p_values(photos, sizes, positives, strict=False) * max(np.count_nonzero(sizes > 4), 1)
    best = sizes.argmin() if len(names) == 2 else p_values.argmin()
    return _Subgroup(str(names[best]), group_of == best) if p_values.min() < _SIGNIFICANCE else None


def _by_measure(photos: list[_Photo], names: Sequence[str], measures: Sequence[Sequence[float]]) -> _Subgroup | None:
    """The threshold on one measure that best separates the labels, if it is significant."""
    group, lowest = None, _SIGNIFICANCE / (_TESTS_PER_MEASURE * len(names))
    for name, values in zip(names, np.array(measures).T, strict=True):
        levels, group_of = np.unique(values, return_inverse=True)
        sizes, positives = np.bincount(group_of), np.bincount(group_of, [photo.positive for photo in photos])
        p_values = _p_values(photos, sizes.cumsum(), positives.cumsum(), strict=name in _COLOUR)
        best = p_values.argmin()
        if p_values[best] < lowest:
            lowest, threshold = p_values[best], levels[best : best + 2].mean()
            below = values < threshold
            side, members = ("below", below) if below.mean() < 0.5 else ("above", ~below)
            group = _Subgroup(f"whose {name} is {side} {threshold:.3g}", members)
    return group


def _p_values(photos: list[_Photo], sizes: np.ndarray, positives: np.ndarray, *, strict: bool) -> np.ndarray:
    """For each group, an approximate p-value of its share of positives; 1 if it differs too little to matter.

    Args:
        strict: for what a disease may change too, which must then nearly settle the label.
    """
    total, all_positives = len(photos), sum(photo.positive for photo in photos)
    with np.errstate(divide="ignore", invalid="ignore"):
        inside, outside = positives / sizes, (all_positives - positives) / (total - sizes)
        youden = np.abs(positives / all_positives - (sizes - positives) / (total - all_positives))
    gap = np.abs(inside - outside)
    one_class = np.abs(np.where(2 * sizes <= total, inside, outside) - 0.5) >= 0.45
    if strict:
        matters = (youden >= 0.35) & ((gap >= 0.75) | (one_class & (gap >= 0.4)))
    else:
        matters = (youden >= 0.2) & ((gap >= 0.35) | (one_class & (gap >= 0.25)))
    # At such gaps the first term of Fisher's exact test is enough. A patient's photos count as one.
    independent = len({(photo.record.unit, photo.positive) for photo in photos}) / total
    return np.where(matters, np.exp(independent * hypergeom.logpmf(positives, total, all_positives, sizes)), 1.0)
