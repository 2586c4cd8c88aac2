"""Reading and preparing photos, as MONAI dictionary transforms. Photos are uint8 tensors (3, height, width)."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.transforms.readers.reading import PhotoError, read_photo


def to_tensor(pixels: np.ndarray) -> torch.Tensor:
    return torch.tensor(pixels).permute(2, 0, 1)


class LoadPhotod(MapTransform):
    """Read a photo in any supported format, upright and in RGB."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            try:
                result[key] = to_tensor(read_photo(result[key]))
            except PhotoError as error:
                raise PhotoError(f"{result[key]}: {error}") from error
        return result


class PreparePhotod(MapTransform):
    """Crop to the field of view, pad with black and resize. ``<key>_window`` gets :class:`Geometry`'s window.

    Takes a loaded photo or, faster, a path: a large JPEG is then decoded at a reduced scale.

    Args:
        keys: the photos.
        size: the side, or height and width.
        crop: false keeps the whole photo.
    """

    def __init__(
        self, keys: KeysCollection, *, size: int | tuple[int, int], crop: bool = True, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.size = size
        self.crop = crop

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            source = result[key]
            if isinstance(source, torch.Tensor | np.ndarray):
                source = np.moveaxis(np.asarray(source), 0, -1)
            try:
                pixels, geometry = prepare_photo(source, size=self.size, crop=self.crop)
            except PhotoError as error:
                raise PhotoError(f"{key if isinstance(source, np.ndarray) else source}: {error}") from error
            result[key] = to_tensor(pixels)
            result[f"{key}_window"] = torch.tensor(geometry.window)
        return result
