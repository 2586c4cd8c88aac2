"""The masks of a collection: checking them, and feeding them to training beside their photos."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from monai_psscreen._threads import map_in_threads
from monai_psscreen.data.dataset import PhotoDataset
from monai_psscreen.data.records import Problem, Record
from monai_psscreen.errors import InputError, _some
from monai_psscreen.structures import UNKNOWN_PIXEL
from monai_psscreen.transforms.masks import prepare_mask
from monai_psscreen.transforms.reading import PhotoError, read_reduced

__all__ = ["MaskedPhotoDataset"]


def mask_problems(records: Sequence[Record]) -> Iterator[Problem]:
    """Decode every mask. A photo that cannot be read is reported elsewhere."""

    def problem(record: Record) -> Problem | None:
        try:
            size = read_reduced(record.path, min_side=1)[1]
        except PhotoError:
            return None
        try:
            if record.mask:
                record.mask.read([], size)
        except PhotoError as error:
            return Problem(kind="bad_mask", message=f"{record.dataset}: {error}.", images=(record.name,))
        return None

    return filter(None, map_in_threads(problem, [record for record in records if record.mask]))


def refuse_bad_masks(records: Sequence[Record]) -> None:
    if messages := [problem.message for problem in mask_problems(records)]:
        raise InputError(f"{len(messages)} mask(s) cannot be used:\n- " + _some(messages, most=20, separator="\n- "))


def keep_masks(records: Sequence[Record], count: int, *, seed: int) -> None:
    """Take the mask from all but ``count`` of the training and validation photos. Test photos keep theirs."""
    masked = [record for record in records if record.mask and record.split != "test"]
    masked.sort(key=lambda record: hashlib.sha256(f"{seed} {record.fingerprint}".encode()).digest())
    for record in masked[count:]:
        record.mask = None


class MaskedPhotoDataset(PhotoDataset):
    """Also give each item its ``mask``, uint8 (1, height, width), and ``has_mask``.

    A pixel holds its place in ``structures``, or 255 where that is unknown.

    Args:
        data: as from ``Collection.items(split, masks=True)``.
        options: see :class:`PhotoDataset`.
    """

    def __init__(self, data: Sequence[dict[str, Any]], *, structures: Sequence[str], **options: Any) -> None:
        super().__init__(data, **options)
        self._structures = list(structures)

    def _load(self, item: dict[str, Any]) -> dict[str, Any]:
        def prepare() -> np.ndarray:
            geometry = self._prepare(item).geometry
            return prepare_mask(mask.read(self._structures, geometry.original_size), geometry, self._size)

        if mask := item["mask"]:
            entry = self._entry(item, "mask", mask.fingerprint, mask.values, self._structures)
            classes = self._cached(entry, self._size, prepare)
        else:
            classes = np.full(self._size, UNKNOWN_PIXEL, np.uint8)
        return super()._load(item) | {"mask": torch.tensor(classes)[None], "has_mask": bool(mask)}
