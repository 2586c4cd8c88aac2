"""Scoring a batch of photos. Training, evaluation, screening and calibration all do it with :func:`run_network`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from monai_psscreen.data.folder_dataset import OK, PhotoResult
from monai_psscreen.errors import InputError
from monai_psscreen.metrics.shift import pool_features
from monai_psscreen.structures import CUP_TO_DISC, NO_DISC_IN_MASK, cup_to_disc_ratio, has_cup_and_disc
from monai_psscreen.transforms.masks import mask_on_original
from monai_psscreen.utils.devices import send
from monai_psscreen.utils.threads import map_in_threads

# An output whose name starts with this is no result, but a tensor of the network's frozen views.
FROZEN = "frozen_"


@torch.no_grad()
def run_network(
    network: Any, images: Any, *, inferer: Callable[..., Any], device: torch.device
) -> dict[str, np.ndarray]:
    """The outputs of ``forward_outputs`` for a batch of photos or of their cached features."""
    if hasattr(network, "forward_outputs"):
        outputs = inferer(send(images, device), network.forward_outputs)
    else:
        outputs = {"logits": inferer(send(images, device), network)}
    return {name: values.float().cpu().numpy() for name, values in outputs.items()}


class Scored(NamedTuple):
    """What metrics and thresholds need of each photo. Without features, ``pooled_features`` has no columns."""

    logits: np.ndarray
    pooled_features: np.ndarray

    @classmethod
    def of(cls, outputs: Mapping[str, np.ndarray]) -> Self:
        logits = outputs["logits"].astype(np.float64)
        return cls(logits, pool_features(outputs["features"]) if "features" in outputs else logits[:, :0])

    @classmethod
    def joined(cls, parts: Iterable["Scored"]) -> Self:
        scored = cls(*map(np.concatenate, zip(*parts, strict=True)))
        if not np.isfinite(scored.logits).all():
            raise InputError("The network's outputs are not finite. Try a lower learning_rate, or precision float32.")
        return scored


def score_batch(
    batch: Mapping[str, Any],
    network: Any,
    *,
    inferer: Callable[..., Any],
    device: torch.device,
    structures: Mapping[str, int],
) -> list[PhotoResult]:
    """Fill in the results of a batch from ``collate_readable``."""
    if batch["image"] is None:
        return batch["results"]
    outputs = run_network(network, batch["image"], inferer=inferer, device=device)
    readable = [result for result in batch["results"] if result.status == OK]

    def fill(index: int) -> None:
        _fill(readable[index], {name: values[index] for name, values in outputs.items()}, structures)

    # Only masks are worth threads, since each is scaled up to the size of its original.
    list(map_in_threads(fill, range(len(readable)), threads=None if structures else 1))
    return batch["results"]


def _fill(result: PhotoResult, outputs: Mapping[str, np.ndarray], structures: Mapping[str, int]) -> None:
    if not np.isfinite(outputs["logits"]).all():
        result.status, result.message = "failed", "the network's output is not finite; try --precision float32"
        return
    result.frozen = {name.removeprefix(FROZEN): values for name, values in outputs.items() if name.startswith(FROZEN)}
    outputs = {name: values for name, values in outputs.items() if not name.startswith(FROZEN)}
    result.logits, result.attention = outputs["logits"], outputs.get("attention")
    result.measurements = {name: round(float(value), 6) for name, value in outputs.items() if not value.ndim}
    if "features" in outputs:
        result.pooled_features = pool_features(outputs["features"]).tolist()
    if "masks" in outputs:
        result.mask = mask_on_original(outputs["masks"], result.geometry)
        if has_cup_and_disc(structures):
            ratio = cup_to_disc_ratio(result.mask, structures)
            result.measurements[CUP_TO_DISC] = None if ratio is None else round(ratio, 4)
            if ratio is None:
                result.warn(NO_DISC_IN_MASK)
