"""What a backbone's frozen part makes of each photo, computed once."""

import copy
import hashlib
import logging
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from monai_psscreen._threads import map_in_threads
from monai_psscreen.data.cache import read_entry, write_entry
from monai_psscreen.data.dataset import PhotoDataset, default_batch_size
from monai_psscreen.errors import InputError
from monai_psscreen.networks import Backbone
from monai_psscreen.networks.precision import at_precision, fastest_precision
from monai_psscreen.transforms.augmentation import RandFundusAugmentd, to_unit_range
from monai_psscreen.transforms.dictionary import to_tensor

__all__ = ["FrozenFeatureDataset"]

logger = logging.getLogger(__name__)


class FrozenFeatureDataset(PhotoDataset):
    """Give, as ``image``, the float16 output of the network's frozen part, which the network takes in a photo's place.

    An entry of the cache is named by the photo, the view and the frozen weights, so seeds and studies share it.

    Args:
        data: an item's ``view``, if above 0, numbers a fixed augmentation of its photo.
        network: has one :class:`Backbone`, with frozen stages. With None, this is a plain :class:`PhotoDataset`.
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
        self._frozen = None if network is None else self._frozen_part(network)
        if self._frozen is not None:
            digest = hashlib.sha256(f"{self._frozen!r} {self._precision}".encode())
            for tensor in (*self._frozen.parameters(), *self._frozen.buffers()):
                digest.update(tensor.detach().numpy().tobytes())
            self._weights = digest.hexdigest()
            self._shape = _as_stored(self._frozen(torch.zeros(1, 3, *self._size))).shape[1:]

    @property
    def gives_features(self) -> bool:
        return self._frozen is not None

    def _frozen_part(self, network: Any) -> Any:
        backbone, *others = (module for module in network.modules() if isinstance(module, Backbone))
        if others or not backbone.frozen_parts or self._cache is None:
            raise InputError(
                "cached_views needs frozen_stages, a cache_dir and a network with one backbone. Or set it to 0."
            )
        return copy.deepcopy(backbone.frozen()).cpu()  # loader processes get a copy, and must not touch the GPU

    def _feature_entry(self, item: dict[str, Any]) -> Any:
        return self._entry(item, "f16", self._weights, item.get("view", 0))

    def _load(self, item: dict[str, Any]) -> dict[str, Any]:
        if self._frozen is None:
            return super()._load(item)
        features = read_entry(self._feature_entry(item), self._shape, np.float16)
        if features is None:
            features = self._compute([item], self._frozen, torch.device("cpu"))[0]
        return {"image": torch.from_numpy(features).permute(2, 0, 1)}

    def fill_cache(self) -> None:
        super().fill_cache()
        if self._frozen is None:
            return
        new = [item for item in self._in_own_order() if not self._feature_entry(item).exists()]
        if not new:
            return
        frozen = copy.deepcopy(self._frozen).to(self._device)
        size = len(new) * 2 * np.prod(self._shape) / 1e9
        logger.info("Caching the frozen features of %d views of photos (%.1f GB).", len(new), size)
        quiet = None if logger.isEnabledFor(logging.INFO) else True
        # Tested again as each comes up, because another rank or run may have got there first.
        waiting = (
            item
            for item in tqdm(new, "Frozen features", leave=False, unit="photo", disable=quiet)
            if not self._feature_entry(item).exists()
        )
        while batch := list(islice(waiting, default_batch_size(self._device))):
            self._compute(batch, frozen, self._device)

    @torch.no_grad()
    def _compute(self, items: list[dict[str, Any]], frozen: Any, device: torch.device) -> np.ndarray:
        images = torch.stack(list(map_in_threads(self._view, items))).to(device)
        with at_precision(frozen, device, self._precision):
            features = _as_stored(frozen(images))
        if not np.isfinite(features).all():
            raise InputError("This backbone's features do not fit the cache's float16. Set cached_views to 0.")
        for item, values in zip(items, features, strict=True):
            write_entry(self._feature_entry(item), values)
        return features

    def _view(self, item: dict[str, Any]) -> torch.Tensor:
        image = to_unit_range(to_tensor(self._pixels(item)))
        if not item.get("view"):
            return image
        seed = (int(item["fingerprint"][:8], 16) + item["view"]) % 2**32
        return RandFundusAugmentd("image").set_random_state(seed)({"image": image})["image"]  # type: ignore[operator]


def _as_stored(features: torch.Tensor) -> np.ndarray:
    return features.detach().permute(0, 2, 3, 1).half().cpu().numpy()
