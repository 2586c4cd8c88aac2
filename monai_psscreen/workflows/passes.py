"""One pass of a network over photos, for the jobs that need its scores and no engine."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from monai_psscreen.data import FrozenFeatureDataset, photo_loader
from monai_psscreen.data.filing.folders import is_photo
from monai_psscreen.data.folder_dataset import examine
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.networks.gcnet.segmenting import SegmentingNetwork
from monai_psscreen.networks.inferer import PhotoInferer, to_device
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.devices import tune_for
from monai_psscreen.utils.files import sha256
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows.evaluation import ready_for_cache
from monai_psscreen.workflows.scoring import Scored, run_network
from monai_psscreen.workflows.screening import list_files

logger = logging.getLogger(__name__)


def score_dataset(network: Any, dataset: Any, indices: Sequence[int], *, device: torch.device) -> Scored:
    """On this rank alone, with the network in evaluation mode."""
    network, inferer = to_device(network, device).eval(), PhotoInferer()
    loader = photo_loader(dataset, device=device, sampler=indices, segments=isinstance(network, SegmentingNetwork))
    return Scored.joined(
        Scored.of(run_network(network, batch["image"], inferer=inferer, device=device))
        for batch in tqdm(loader, "Scoring", leave=False, disable=None)
    )


def score_items(
    model: StoredModel, items: Sequence[dict[str, Any]], *, device: torch.device, cache_dir: Path | None
) -> Scored:
    """Score items like those of :meth:`Collection.items`, from cached features where the model has such."""
    network = model.load_network()
    cached = ready_for_cache(model, network) if cache_dir else None
    dataset = FrozenFeatureDataset(
        items,
        network=cached,
        size=model.image_size,
        crop=model.crop,
        cache_dir=cache_dir,
        device=device,
        precision=model.info.origin.cache_precision,
    )
    tune_for(device)
    dataset.fill_cache()
    return score_dataset(network, dataset, range(len(items)), device=device)


def score_folder(
    model: StoredModel, folder: Path, *, device: torch.device, cache_dir: Path | None
) -> tuple[list[str], Scored]:
    """Score the photos of a folder that screening would give no warning, and return their names too."""
    names = [name for name in list_files(folder) if is_photo(folder / name)]
    results = list(map_in_threads(lambda name: examine(name, folder / name, model)[0], names))
    doubtful = [f"{result.name} ({result.message})" for result in results if result.message]
    if doubtful:
        logger.warning("Left out %d of %d photos: %s.", len(doubtful), len(names), first_few(doubtful))
    usable = [result.name for result in results if not result.message]
    if not usable:
        raise InputError(f"{folder} holds no usable photo.")
    paths = [folder / name for name in usable]
    items = [{"image": path, "fingerprint": sha256(path), "index": index} for index, path in enumerate(paths)]
    return usable, score_items(model, items, device=device, cache_dir=cache_dir)
