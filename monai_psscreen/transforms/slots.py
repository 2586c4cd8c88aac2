"""MONAI's own transforms in a training config: running them photo by photo, and refusing those in the wrong slot."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from monai.data.meta_obj import get_track_meta, set_track_meta
from monai.transforms import Compose, MapTransform, Randomizable
from monai.transforms.traits import RandomizableTrait

from monai_psscreen.errors import InputError
from monai_psscreen.structures import UNKNOWN_PIXEL
from monai_psscreen.transforms.augmentation import to_unit_range

# MONAI has no base class for its spatial transforms, or for its intensity transforms, so their modules tell them.
_SPATIAL_MODULES = ("monai.transforms.spatial", "monai.transforms.croppad")
_RIGHT_SLOT = "Put it in train#random_transforms, which gets one photo at a time, as floats in 0..1."


def leaves(transform: Any) -> Iterator[Any]:
    """The transforms within lists and any kind of ``Compose``."""
    if isinstance(transform, Compose):
        yield from leaves(transform.transforms)
    elif isinstance(transform, list | tuple):
        for inner in transform:
            yield from leaves(inner)
    elif transform is not None:
        yield transform


def refuse_photo_transforms(preprocessing: Any) -> None:
    for transform in leaves(preprocessing):
        if "image" in getattr(transform, "keys", ()):
            raise InputError(
                f"train#preprocessing is for labels. {type(transform).__name__} would change training photos only, "
                f"and screening would not repeat it. If it is an augmentation: {_RIGHT_SLOT}"
            )


def refuse_per_photo_transforms(augmentation: Any) -> None:
    for transform in leaves(augmentation):
        if _is_from(transform, "monai.") and "Lambda" not in type(transform).__name__:
            raise InputError(
                f"train#augmentation gets whole batches, so {type(transform).__name__} would take the photos for "
                f"channels. {_RIGHT_SLOT}"
            )


class PerPhotod(Randomizable):
    """Apply transforms to each photo of a batch: ``image`` is (3, height, width) in 0..1, and is clipped to it after.

    A ``mask`` travels as one channel for each structure, so that no interpolation can invent one. It follows MONAI's
    spatial transforms whether they name it or not.
    """

    def __init__(self, transforms: Any) -> None:
        self._transforms = _adapted(transforms if isinstance(transforms, Compose) else Compose(transforms))

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        self._transforms.set_random_state(seed, state)
        return self

    def __call__(self, batch: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        items = [{"image": image} for image in to_unit_range(batch["image"])]
        if "mask" in batch:
            # What comes into view is 0 in every channel, and so becomes the first: the background.
            values = torch.cat([batch["mask"].new_zeros(1), batch["mask"].flatten()]).unique()
            for item, mask in zip(items, batch["mask"], strict=True):
                item["mask"] = (mask == values.view(-1, 1, 1)).float()
        tracked = get_track_meta()
        set_track_meta(False)
        try:
            items = [self._transforms(item) for item in items]
        finally:
            set_track_meta(tracked)
        if not all(isinstance(item, Mapping) for item in items) or len({item["image"].shape for item in items}) > 1:
            raise InputError("train#random_transforms must give one photo for each, all of one size.")
        result = dict(batch) | {"image": _stacked(items, "image").to(batch["image"].device).float().clamp(0, 1)}
        if "mask" in batch:
            masks = values[_stacked(items, "mask").argmax(1, keepdim=True)]
            result["mask"] = masks.masked_fill(~batch["has_mask"].view(-1, 1, 1, 1), UNKNOWN_PIXEL)
        return result


class _OnPhoto(Randomizable):
    """One transform, for arrays or dictionaries."""

    def __init__(self, transform: Any) -> None:
        name, self._keys = type(transform).__name__, getattr(transform, "keys", ())
        if not callable(transform) or set(self._keys) - {"image", "mask"}:
            raise InputError(f"train#random_transforms: expected a transform of the key image or mask, got {name}.")
        if _is_from(transform, "monai.transforms.intensity") and not isinstance(transform, RandomizableTrait):
            raise InputError(
                f"train#random_transforms: {name} is not random, so the model would learn from photos that screening "
                "never gives it. The network normalises by itself; see the setting normalize."
            )
        self._transform = transform
        self._for_arrays = _is_from(transform, ("monai.", "torchvision.")) and not isinstance(transform, MapTransform)

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        if isinstance(self._transform, Randomizable):
            self._transform.set_random_state(seed, state)
        return self

    def __call__(self, item: dict[Hashable, Any]) -> Any:
        if "mask" not in item or "mask" in self._keys or not _is_from(self._transform, _SPATIAL_MODULES):
            return self._apply(item)
        moved = self._apply({"image": torch.cat([item["image"], item["mask"]])})
        return {"image": moved["image"][:3], "mask": moved["image"][3:]} if isinstance(moved, dict) else moved

    def _apply(self, item: dict[Hashable, Any]) -> Any:
        return item | {"image": self._transform(item["image"])} if self._for_arrays else self._transform(item)


def _adapted(transform: Any) -> Any:
    if not isinstance(transform, Compose):
        return _OnPhoto(transform)
    adapted = copy.copy(transform)
    adapted.transforms = tuple(map(_adapted, transform.transforms))
    return adapted


def _is_from(transform: Any, modules: str | tuple[str, ...]) -> bool:
    return type(transform).__module__.startswith(modules)


def _stacked(items: Sequence[Mapping[str, Any]], key: str) -> torch.Tensor:
    return torch.stack([torch.as_tensor(item[key]).as_subclass(torch.Tensor) for item in items])
