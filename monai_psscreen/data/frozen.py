"""What a network's frozen part makes of each photo, computed once."""

import copy
import hashlib
import inspect
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from monai_psscreen.data.cache import read_entry, write_entry
from monai_psscreen.data.dataset import PhotoDataset, default_batch_size
from monai_psscreen.errors import InputError
from monai_psscreen.networks.precision import at_precision, fastest_precision
from monai_psscreen.networks.view import FrozenView
from monai_psscreen.transforms.augmentation import RandFundusAugmentd, to_unit_range
from monai_psscreen.transforms.dictionary import to_tensor
from monai_psscreen.transforms.readers.reading import PhotoError
from monai_psscreen.utils.threads import map_in_threads

logger = logging.getLogger(__name__)

# The whole view costs most. So of more photos than this, only a share get it through another camera too.
_FEW_PHOTOS, _PERTURBED_SHARE = 1000, 0.4


class _CachedView(NamedTuple):
    """``layout`` is the NumPy record of one photo's named tensors, and ``digest`` names all that they depend on."""

    frozen: FrozenView
    digest: str
    layout: np.dtype


class FrozenFeatureDataset(PhotoDataset):
    """Give, as ``image``, the named float16 tensors of the network's frozen part, which it takes in place of a photo.

    An entry of the cache is named by the photo, the view and the frozen weights, so seeds and studies share it.

    Args:
        data: an item's ``view``, if above 0, numbers a fixed augmentation of its photo. If the network's views
            simulate cameras, ``image`` is always the plain photo's, and ``perturbed`` is one of those augmentations.
        network: has ``frozen_views``. With None, this is a plain :class:`PhotoDataset`.
        device: where ``fill_cache`` computes.
        precision: in which it does: ``float32``, ``bfloat16``, or ``auto`` for the faster of the two.
        options: see :class:`PhotoDataset`.
    """

    def __init__(
        self,
        data: Sequence[dict[str, Any]],
        *,
        network: Any,
        device: torch.device | str = "cpu",
        precision: str = "float32",
        **options: Any,
    ) -> None:
        super().__init__(data, **options)
        self._device = torch.device(device)
        self._precision = fastest_precision(self._device) if precision == "auto" else precision
        self.gives_features = network is not None
        frozen = network.frozen_views() if self.gives_features else []
        if self.gives_features and (not frozen or self._cache is None):
            raise InputError(
                "cached_views needs frozen_stages, a cache_dir and a network with one backbone. Or set it to 0."
            )
        # The copy stays on the CPU, because the loader's processes must not touch the GPU.
        self._views = [self._described(each.cpu().eval()) for each in copy.deepcopy(frozen)]
        self._cameras = 0
        if all(each.view.simulates_cameras for each in frozen):
            self._cameras = max((item.get("view", 0) for item in data), default=0)

    def _described(self, frozen: FrozenView) -> _CachedView:
        blank = _as_records(frozen(torch.zeros(1, 3, *self._size)))
        digest = hashlib.sha256(f"{frozen!r} {blank.dtype} {self._precision}".encode())
        for member in vars(type(frozen.view)).values():  # A user may edit a view's class, which changes no weight.
            if inspect.isfunction(member):
                with suppress(OSError):
                    digest.update(inspect.getsource(member).encode())
            elif isinstance(member, float | int):
                digest.update(repr(member).encode())
        for tensor in (*frozen.parameters(), *frozen.buffers()):
            digest.update(tensor.detach().numpy().tobytes())
        return _CachedView(frozen, digest.hexdigest(), blank.dtype)

    def _augmentations(self, item: dict[str, Any], view: _CachedView) -> dict[str, int]:
        """The number of the augmentation that goes under each key of the item. The plain photo is 0."""
        if not self._cameras:
            return {"image": item.get("view", 0)}
        if view.frozen.view.name == "whole":
            few = len(self.data) <= _FEW_PHOTOS * (self._cameras + 1)
            chosen = int(item["fingerprint"][-4:], 16) < _PERTURBED_SHARE * 2**16
            return {"image": 0, "perturbed": int(few or chosen)}
        return {"image": 0, "perturbed": item.get("view") or 1 + item["index"] % self._cameras}

    def _feature_entry(self, item: dict[str, Any], view: _CachedView, augmentation: int) -> Any:
        return self._entry(item, "f16", view.digest, augmentation)

    def _load(self, item: dict[str, Any]) -> dict[str, Any]:
        if not self.gives_features:
            return super()._load(item)
        loaded: dict[str, dict[str, torch.Tensor]] = {}
        for view in self._views:
            for key, augmentation in self._augmentations(item, view).items():
                record = read_entry(self._feature_entry(item, view, augmentation), (1,), view.layout)
                if record is None:
                    record = self._compute([item], self._photos([item]), view, augmentation)
                loaded.setdefault(key, {}).update(_as_tensors(record))
        return loaded

    def fill_cache(self) -> None:
        # A GPU takes photos as fast as they are decoded, so it need not wait for all of them. A CPU would then come to
        # an unreadable one only after hours. Such photos are named below, all at once.
        if self._device.type != "cpu":
            with suppress(PhotoError):
                self._fill_views()
        super().fill_cache()
        self._fill_views()

    def _fill_views(self) -> None:
        for view in self._views:
            missing: dict[int, dict[Path, dict[str, Any]]] = {}
            for item in self._in_own_order():
                for augmentation in self._augmentations(item, view).values():
                    entry = self._feature_entry(item, view, augmentation)
                    if not entry.exists():
                        missing.setdefault(augmentation, {})[entry] = item
            for augmentation, items in missing.items():
                self._fill(items, view._replace(frozen=copy.deepcopy(view.frozen).to(self._device)), augmentation)

    def _fill(self, items: dict[Path, dict[str, Any]], view: _CachedView, augmentation: int) -> None:
        size = len(items) * view.layout.itemsize / 1e9
        kind = "augmented" if augmentation else "plain"
        logger.info("Caching the %s view of %d %s photos (%.1f GB).", view.frozen.view.name, len(items), kind, size)
        quiet = None if logger.isEnabledFor(logging.INFO) else True
        entries = tqdm(items, "Frozen features", leave=False, unit="photo", disable=quiet)
        # Each entry is looked for again as it comes up, because another rank or run may have got there first.
        waiting = (items[entry] for entry in entries if not entry.exists())
        batch_size = default_batch_size(self._device)
        batches = iter(lambda: list(islice(waiting, batch_size)), [])
        for batch, photos in _one_ahead((batch, self._photos(batch)) for batch in batches):
            self._compute(batch, photos.to(self._device), view, augmentation)

    def _photos(self, items: list[Any]) -> torch.Tensor:
        return torch.stack([to_tensor(pixels) for pixels in map_in_threads(self._pixels, items)])

    @torch.no_grad()
    def _compute(self, items: list[Any], photos: torch.Tensor, view: _CachedView, augmentation: int) -> np.ndarray:
        photos, randoms = to_unit_range(photos), []
        seeds = [(int(item["fingerprint"][:8], 16) + augmentation) % 2**32 for item in items]
        if augmentation and self._cameras:
            randoms = [np.random.default_rng(seed) for seed in seeds]
        elif augmentation:
            for index, seed in enumerate(seeds):
                augment: Any = RandFundusAugmentd("image").set_random_state(seed)
                photos[index] = augment({"image": photos[index]})["image"]
        with at_precision(view.frozen, photos.device, self._precision):
            records = _as_records(view.frozen(photos, randoms))
        if not np.isfinite(records.view(np.float16)).all():
            raise InputError("This backbone's features do not fit the cache's float16. Set cached_views to 0.")
        for index, item in enumerate(items):
            write_entry(self._feature_entry(item, view, augmentation), records[index : index + 1])
        return records


def _one_ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """Another thread gets the next batch ready while this one is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while coming.result() is not None:
            batch, coming = coming.result(), pool.submit(next, batches, None)
            yield batch


def _as_records(tensors: dict[str, torch.Tensor]) -> np.ndarray:
    """One float16 record for each photo, with a field for each name. Maps are channels-last, as the device wants."""
    moved = {name: each.movedim(1, -1) if each.ndim == 4 else each for name, each in tensors.items()}
    layout = [(name, np.float16, tuple(each.shape[1:])) for name, each in moved.items()]
    return np.array(list(zip(*(each.detach().half().cpu().numpy() for each in moved.values()), strict=True)), layout)


def _as_tensors(record: np.ndarray) -> dict[str, torch.Tensor]:
    tensors = {name: torch.from_numpy(record[name])[0] for name in record.dtype.names or ()}
    return {name: each.movedim(-1, 0) if each.ndim == 3 else each for name, each in tensors.items()}
