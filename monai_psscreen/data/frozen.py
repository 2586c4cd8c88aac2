"""What a backbone's frozen part makes of each photo, computed once."""

import copy
import hashlib
import logging
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from monai_psscreen.data.cache import read_entry, write_entry
from monai_psscreen.data.dataset import PhotoDataset, default_batch_size
from monai_psscreen.errors import InputError
from monai_psscreen.networks import Backbone, TwoViewNet
from monai_psscreen.networks.precision import at_precision, fastest_precision
from monai_psscreen.transforms.augmentation import RandFundusAugmentd, to_unit_range
from monai_psscreen.transforms.dictionary import to_tensor
from monai_psscreen.utils.threads import map_in_threads

__all__ = ["FrozenFeatureDataset"]

logger = logging.getLogger(__name__)

# Of more photos than this, only a share gets a changed view from a costly part.
_FEW_PHOTOS, _CHANGED_SHARE = 1000, 0.4


class _Part(NamedTuple):
    """Frozen layers, from photos and any seeds for changing them to features."""

    layers: Any
    digest: str
    shape: tuple[int, ...]


class FrozenFeatureDataset(PhotoDataset):
    """Give, as ``image``, the float16 output of the network's frozen part, which the network takes in a photo's place.

    An entry of the cache is named by the photo, the view and the frozen weights, so seeds and studies share it.

    Args:
        data: an item's ``view``, if above 0, numbers a fixed augmentation of its photo. For a :class:`TwoViewNet`,
            ``image`` is always the plain photo, and where the data has further views, ``perturbed`` is one of those.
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
        self._parts = [] if network is None else list(map(self._described, self._frozen_layers(network)))
        self._paired = max((item.get("view", 0) for item in data), default=0) if isinstance(network, TwoViewNet) else 0

    @property
    def gives_features(self) -> bool:
        return bool(self._parts)

    def _frozen_layers(self, network: Any) -> list[nn.Module]:
        backbone, *others = (module for module in network.modules() if isinstance(module, Backbone))
        if others or not backbone.frozen_parts or self._cache is None:
            raise InputError(
                "cached_views needs frozen_stages, a cache_dir and a network with one backbone. Or set it to 0."
            )
        layers = network.frozen_views() if isinstance(network, TwoViewNet) else [_Augmenting(backbone.frozen())]
        return list(copy.deepcopy(nn.ModuleList(layers)).cpu().eval())  # loader processes must not touch the GPU

    def _described(self, layers: nn.Module) -> _Part:
        digest = hashlib.sha256(f"{layers!r} {self._precision}".encode())
        for tensor in (*layers.parameters(), *layers.buffers()):
            digest.update(tensor.detach().numpy().tobytes())
        return _Part(layers, digest.hexdigest(), _as_stored(layers(torch.zeros(1, 3, *self._size))).shape[1:])

    def _views(self, item: dict[str, Any], part: _Part) -> dict[str, int]:
        """Which view of this part goes under each key of the item."""
        view = item.get("view", 0)
        if not self._paired:
            return {"image": view}
        if part.layers.is_costly:
            few = len(self.data) <= _FEW_PHOTOS * (self._paired + 1)
            return {"image": 0, "perturbed": int(few or int(item["fingerprint"][-4:], 16) < _CHANGED_SHARE * 2**16)}
        return {"image": 0, "perturbed": view or 1 + item["index"] % self._paired}

    def _feature_entry(self, item: dict[str, Any], part: _Part, view: int) -> Any:
        return self._entry(item, "f16", part.digest, view)

    def _load(self, item: dict[str, Any]) -> dict[str, Any]:
        if not self._parts:
            return super()._load(item)
        joined: dict[str, list[np.ndarray]] = {}
        for part in self._parts:
            for key, view in self._views(item, part).items():
                features = read_entry(self._feature_entry(item, part, view), part.shape, np.float16)
                if features is None:
                    features = self._compute([item], part, view, torch.device("cpu"))[0]
                joined.setdefault(key, []).append(features)
        return {key: torch.from_numpy(np.concatenate(parts)).permute(2, 0, 1) for key, parts in joined.items()}

    def fill_cache(self) -> None:
        super().fill_cache()
        for part in self._parts:
            by_view: dict[int, dict[Path, dict[str, Any]]] = {}
            for item in self._in_own_order():
                for view in self._views(item, part).values():
                    if not (entry := self._feature_entry(item, part, view)).exists():
                        by_view.setdefault(view, {})[entry] = item
            on_device = part._replace(layers=copy.deepcopy(part.layers).to(self._device)) if by_view else part
            for view, new in by_view.items():
                self._fill(new, on_device, view)

    def _fill(self, new: dict[Path, dict[str, Any]], part: _Part, view: int) -> None:
        size = len(new) * 2 * np.prod(part.shape) / 1e9
        logger.info("Caching the frozen features of %d views of photos (%.1f GB).", len(new), size)
        quiet = None if logger.isEnabledFor(logging.INFO) else True
        # Tested again as each comes up, because another rank or run may have got there first.
        entries = tqdm(new, "Frozen features", leave=False, unit="photo", disable=quiet)
        waiting = (new[entry] for entry in entries if not entry.exists())
        while batch := list(islice(waiting, default_batch_size(self._device))):
            self._compute(batch, part, view, self._device)

    @torch.no_grad()
    def _compute(self, items: list[dict[str, Any]], part: _Part, view: int, device: torch.device) -> np.ndarray:
        photos = to_unit_range(
            torch.stack([to_tensor(pixels) for pixels in map_in_threads(self._pixels, items)]).to(device)
        )
        seeds = [(int(item["fingerprint"][:8], 16) + view) % 2**32 for item in items] if view else []
        with at_precision(part.layers, device, self._precision):
            features = _as_stored(part.layers(photos, seeds))
        if not np.isfinite(features).all():
            raise InputError("This backbone's features do not fit the cache's float16. Set cached_views to 0.")
        for item, values in zip(items, features, strict=True):
            write_entry(self._feature_entry(item, part, view), values)
        return features


class _Augmenting(nn.Module):
    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, photos: torch.Tensor, seeds: Sequence[int] = ()) -> torch.Tensor:
        with torch.autocast(photos.device.type, enabled=False):
            for index, seed in enumerate(seeds):
                augment: Any = RandFundusAugmentd("image").set_random_state(seed)
                photos[index] = augment({"image": photos[index]})["image"]
        return self.layers(photos)


def _as_stored(features: torch.Tensor) -> np.ndarray:
    return features.detach().permute(0, 2, 3, 1).half().cpu().numpy()
