"""The one step from prepared photos to their results, for the bundle and for :class:`Screener`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from monai_psscreen.data.folder_dataset import OK, PhotoResult
from monai_psscreen.metrics.shift import pool_features
from monai_psscreen.structures import CUP_TO_DISC, cup_to_disc_ratio, has_cup_and_disc
from monai_psscreen.transforms.masks import mask_on_original
from monai_psscreen.utils.devices import send
from monai_psscreen.utils.threads import map_in_threads


def score_batch(
    batch: Mapping[str, Any],
    network: Any,
    *,
    inferer: Callable[..., Any],
    device: torch.device,
    structures: Mapping[str, int],
) -> list[PhotoResult]:
    """Fill in the results of a batch from ``collate_readable``, from the network's ``forward_outputs``."""
    if batch["image"] is not None:
        with torch.inference_mode():
            outputs = inferer(send(batch["image"], device), network.forward_outputs)
        arrays = {name: values.float().cpu().numpy() for name, values in outputs.items()}
        readable = [result for result in batch["results"] if result.status == OK]

        def fill(index: int) -> None:
            _fill(readable[index], {name: values[index] for name, values in arrays.items()}, structures)

        list((map_in_threads if structures else map)(fill, range(len(readable))))
    return batch["results"]


def _fill(result: PhotoResult, outputs: Mapping[str, np.ndarray], structures: Mapping[str, int]) -> None:
    if not np.isfinite(outputs["logits"]).all():
        result.status, result.message = "failed", "the network's output is not finite; try --precision float32"
        return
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
                result.warn("no optic disc was found")
