"""The evaluator for labelled photos, in training and after it."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator

from monai_psscreen.data import Collection
from monai_psscreen.metrics.summary import format_summary, summarize
from monai_psscreen.networks.inferer import PhotoInferer, to_device
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.structures import CUP_TO_DISC, cup_to_disc_ratio, has_cup_and_disc, overlaps, regions
from monai_psscreen.tasks import Tasks
from monai_psscreen.transforms.masks import mask_on_original
from monai_psscreen.utils.devices import tune_for
from monai_psscreen.utils.distributed import from_all
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows.evaluation import score_records
from monai_psscreen.workflows.scoring import Scored, run_network

logger = logging.getLogger(__name__)


class ScreeningEvaluator(SupervisedEvaluator):
    """Score one split, across all ranks, on the labels that each dataset gives.

    Afterwards ``state.logits`` holds every photo's logits, ``state.measurements`` its other numbers by name,
    ``state.metric_details`` the content of :func:`compute_screening_metrics`, and ``state.metrics`` the defined ones
    of mF, mQWK and mAUC over all datasets.

    Args:
        val_data_loader: yields ``image`` and ``index`` for the items of ``collection.items(split)``.
        tasks: the network's tasks.
        decisions: a stored model's thresholds and calibration.
        structures: those that the network segments. They are scored against each mask, at the mask's own size.
        fill_cache: fill the dataset's cache first.
    """

    def __init__(
        self,
        *,
        device: str | torch.device,
        val_data_loader: Any,
        network: torch.nn.Module,
        collection: Collection,
        split: str,
        tasks: Tasks,
        decisions: Decisions | None = None,
        structures: Iterable[str] = (),
        fill_cache: bool = False,
        inferer: PhotoInferer | None = None,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        device = torch.device(device)
        super().__init__(
            device=device,
            val_data_loader=val_data_loader,
            network=to_device(network, device),
            inferer=inferer or PhotoInferer(),
            decollate=False,
        )
        self._records = collection.split(split)
        self._groups = collection.groups
        self._tasks = tasks
        self._decisions = decisions or Decisions()
        self._fill_cache = fill_cache
        self._structures = list(structures)
        self._overlaps: dict[int, dict[str, tuple[float, float]]] = {}
        self._indices: list[int] = []
        self._batches: list[Scored] = []
        self._measured: list[dict[str, np.ndarray]] = []
        self.add_event_handler(Events.STARTED, lambda: tune_for(device))
        self.add_event_handler(Events.EPOCH_COMPLETED, self._score)
        self.add_event_handler(Events.COMPLETED, self._log)
        self._register_handlers(val_handlers or [])

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self._indices.clear()
        self._batches.clear()
        self._measured.clear()
        if self._records:
            if self._fill_cache:
                cast(Any, self.data_loader).dataset.fill_cache()
            super().run(global_epoch)
        self.state.epoch = global_epoch

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        with self.mode(self.network):
            outputs = run_network(self.network, batchdata["image"], inferer=engine.inferer, device=self.state.device)
        indices = batchdata["index"].tolist()
        self._indices += indices
        self._batches.append(Scored.of(outputs))
        self._measured.append({name: values for name, values in outputs.items() if values.ndim == 1})
        if has_cup_and_disc(self._structures):
            ratios = [cup_to_disc_ratio(mask.argmax(0), self._structures) for mask in outputs["masks"]]
            self._measured[-1][CUP_TO_DISC] = np.array(ratios, float)
        if self._structures:
            masks = dict(zip(indices, outputs["masks"], strict=True))
            labelled = [index for index in indices if self._records[index].mask]
            self._overlaps |= map_in_threads(lambda index: (index, self._overlap(index, masks[index])), labelled)
        return {"pred": torch.from_numpy(outputs["logits"])}

    def _overlap(self, index: int, probabilities: np.ndarray) -> dict[str, tuple[float, float]]:
        dataset, mask = cast(Any, self.data_loader).dataset, cast(Any, self._records[index].mask)
        geometry = dataset.prepare(dataset.data[index]).geometry
        predicted = mask_on_original(probabilities, geometry)
        return overlaps(predicted, mask.read(self._structures, geometry.original_size), self._structures)

    def _score(self) -> None:
        scored = Scored.joined(batch for batches in from_all(self._batches) for batch in batches)
        # The ranks' shares are padded to one length, so a photo may have been scored twice.
        once_each = np.unique(np.concatenate(from_all(self._indices)), return_index=True)[1]
        logits = scored.logits[once_each]
        measured = [batch for batches in from_all(self._measured) for batch in batches]
        self.state.measurements = {
            name: np.concatenate([batch[name] for batch in measured])[once_each] for name in measured[0]
        }
        self.state.pooled_features = scored.pooled_features[once_each] if scored.pooled_features.size else None

        records = self._records
        scores = score_records(records, logits, tasks=self._tasks, decisions=self._decisions, groups=self._groups)
        found = {index: values for part in from_all(self._overlaps) for index, values in part.items()}
        if found:
            for name in regions(self._structures):
                scores.overlaps[name] = np.full((len(records), 2), np.nan)
                scores.overlaps[name][list(found)] = [values[name] for values in found.values()]
        overall = summarize(replace(scores, groups=dict.fromkeys(self._groups, "all")))["groups"].get("all", {})
        self.state.logits, self.state.scores = logits, scores
        self.state.metric_details = summarize(scores)
        self.state.metrics = {name: value for name, value in overall.items() if value is not None}

    def _log(self) -> None:
        for line in format_summary(self.state.metric_details):
            logger.info("%s", line)
