"""Prepared photos with their labels and masks, from a disk cache, and the loader that batches them."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from monai.data import Dataset
from torch.utils.data import DataLoader, DistributedSampler
from tqdm import tqdm

from monai_psscreen.data.cache import CACHE_VERSION, read_entry, write_entry
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.structures import UNKNOWN_PIXEL
from monai_psscreen.transforms.dictionary import to_tensor
from monai_psscreen.transforms.masks import prepare_mask
from monai_psscreen.transforms.preparation import PREPARATION_VERSION, PreparedPhoto, prepare_photo
from monai_psscreen.transforms.readers.reading import PhotoError
from monai_psscreen.utils.distributed import rank, world_size
from monai_psscreen.utils.threads import cores, map_in_threads

logger = logging.getLogger(__name__)


class ThreadedDataset(Dataset):
    """Fetches the items of a batch in parallel, also in a loader without worker processes."""

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        return list(map_in_threads(self._transform, indices, threads=torch.get_num_threads()))


class PhotoDataset(ThreadedDataset):
    """Prepare each item's ``image``, a path, as uint8 (3, height, width); then apply ``transform``.

    Args:
        data: items, as from :meth:`Collection.items`. Caching needs their ``fingerprint``.
        transform: for the labels. It runs in several threads, so it must not be random.
        size, crop: see :func:`prepare_photo`.
        cache_dir: where each photo is kept once prepared. An entry is named by the file's content and the settings.
    """

    def __init__(
        self,
        data: Sequence[dict[str, Any]],
        transform: Callable[[Any], Any] | None = None,
        *,
        size: tuple[int, int],
        crop: bool = True,
        cache_dir: str | Path | None = None,
    ) -> None:
        super().__init__(data, transform)
        self._size = size
        self._crop = crop
        settings = f"v{PREPARATION_VERSION}.{CACHE_VERSION}-{size[0]}x{size[1]}-{'cropped' if crop else 'whole'}"
        self._cache = None if cache_dir is None else Path(cache_dir) / settings

    def _transform(self, index: int) -> Any:
        item = self.data[index]
        return self.transform({key: value for key, value in item.items() if key != "box"} | self._load(item))

    def labels(self) -> torch.Tensor:
        """Every item's transformed ``label`` (items, outputs), without reading a photo."""
        return torch.stack([self.transform(item)["label"] for item in self.data])

    def _load(self, item: dict[str, Any]) -> dict[str, Any]:
        return {"image": to_tensor(self._pixels(item))}

    def prepare(self, item: dict[str, Any]) -> PreparedPhoto:
        return prepare_photo(item["image"], size=self._size, crop=self._crop, box=item.get("box"))

    def _entry(self, item: dict[str, Any], kind: str = "rgb", *facts: object) -> Path | None:
        """Where a photo's ``kind`` of array is cached. ``facts`` are all else that it depends on."""
        if self._cache is None:
            return None
        name = item["fingerprint"]
        if facts or "box" in item:
            name = hashlib.sha256(ascii((name, item.get("box"), facts)).encode()).hexdigest()
        return self._cache / name[:2] / f"{name}.{kind}"

    @staticmethod
    def _cached(entry: Path | None, shape: Sequence[int], prepare: Callable[[], np.ndarray]) -> np.ndarray:
        values = read_entry(entry, shape)
        if values is None:
            values = prepare()
            if entry:
                write_entry(entry, values)
        return values

    def _pixels(self, item: dict[str, Any]) -> np.ndarray:
        try:
            return self._cached(self._entry(item), (*self._size, 3), lambda: self.prepare(item).pixels)
        except PhotoError as error:
            raise PhotoError(f"{item['image']}: {error}. Replace it, or name it under exclude:.") from error

    def _in_own_order(self) -> list[dict[str, Any]]:
        """Each rank starts at another item, and finds the rest done where the cache is shared."""
        start = len(self.data) * rank() // world_size()
        return [*self.data[start:], *self.data[:start]]

    def fill_cache(self) -> None:
        """Prepare every photo that is not cached yet, so that unreadable ones stop a run at its start.

        Raises:
            InputError: naming the photos that cannot be read.
        """

        def fault(item: dict[str, Any]) -> str | None:
            try:
                self._pixels(item)
            except PhotoError as error:
                return str(error)
            return None

        distinct = {self._entry(item): item for item in self._in_own_order()}
        new = [item for entry, item in distinct.items() if entry and not entry.exists()]
        quiet = None if logger.isEnabledFor(logging.INFO) else True
        results = tqdm(
            map_in_threads(fault, new), "Preparing photos", len(new), leave=False, unit="photo", disable=quiet
        )
        faults = [message for message in results if message]
        if faults:
            listed = first_few(faults, most=20, separator="\n- ")
            raise InputError(f"{len(faults)} photo(s) cannot be read:\n- {listed}")


class MaskedPhotoDataset(PhotoDataset):
    """Also give each item its ``mask``, uint8 (1, height, width), and ``has_mask``.

    A pixel holds its index in ``structures``, or 255 where that is unknown.

    Args:
        data: as from ``Collection.items(split, masks=True)``.
        options: see :class:`PhotoDataset`.
    """

    def __init__(self, data: Sequence[dict[str, Any]], *, structures: Sequence[str], **options: Any) -> None:
        super().__init__(data, **options)
        self._structures = list(structures)

    def _load(self, item: dict[str, Any]) -> dict[str, Any]:
        def prepared_mask() -> np.ndarray:
            geometry = self.prepare(item).geometry
            return prepare_mask(mask.read(self._structures, geometry.original_size), geometry, self._size)

        mask = item["mask"]
        if mask:
            entry = self._entry(item, "mask", mask.fingerprint, mask.values, self._structures)
            classes = self._cached(entry, self._size, prepared_mask)
        else:
            classes = np.full(self._size, UNKNOWN_PIXEL, np.uint8)
        return super()._load(item) | {"mask": torch.tensor(classes)[None], "has_mask": bool(mask)}


def default_batch_size(device: torch.device, *, segments: bool = False) -> int:
    """For scoring. On a CPU, small batches stay in the cache. A network that segments needs 0.5 GB for each photo."""
    size = 64 if device.type == "cuda" else max(4, torch.get_num_threads())
    return min(size, 8) if segments else size


def photo_loader(
    dataset: Dataset,
    *,
    device: torch.device,
    batch_size: int | None = None,
    batch_sampler: Iterable[list[int]] | None = None,
    workers: int | None = None,
    segments: object = False,
    **options: Any,
) -> DataLoader[Any]:
    """A loader for training, given ``batch_sampler``; otherwise one that shards the dataset across ranks, in order.

    Args:
        workers: worker processes. By default none on the CPU, whose cores the network needs, and up to 12 on a GPU.
            They last as long as the loader, because each may have to import PyTorch and MONAI.
        segments: whether the network segments, or the structures that it does. The default batch is then smaller.
        options: passed to the ``DataLoader``.
    """
    on_gpu = device.type == "cuda"
    if workers is None:
        processes = max(torch.cuda.device_count(), 1) if dist.is_initialized() else 1
        workers = min(cores() // processes, 12) if on_gpu else 0
    if batch_sampler is not None:
        options["batch_sampler"] = batch_sampler
    else:
        options["batch_size"] = batch_size or default_batch_size(device, segments=bool(segments))
        if dist.is_initialized() and "sampler" not in options:  # It pads, so that no rank is left without a batch.
            options["sampler"] = DistributedSampler(dataset, shuffle=False)
        workers = min(workers, math.ceil(len(options.get("sampler") or dataset) / options["batch_size"]))
    options.setdefault("persistent_workers", workers > 0)
    return DataLoader(dataset, num_workers=workers, pin_memory=on_gpu, **options)
