"""Prepared photos with their masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from monai_psscreen.data.dataset import PhotoDataset
from monai_psscreen.structures import UNKNOWN_PIXEL
from monai_psscreen.transforms.masks import prepare_mask

__all__ = ["MaskedPhotoDataset"]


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
