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
from monai_psscreen.decisions import Decisions
from monai_psscreen.engines.inferer import PhotoInferer, place
from monai_psscreen.errors import InputError
from monai_psscreen.metrics.shift import pool_features
from monai_psscreen.metrics.summary import format_summary, summarize
from monai_psscreen.structures import overlaps, regions
from monai_psscreen.tasks import Tasks
from monai_psscreen.transforms.masks import mask_on_original
from monai_psscreen.utils.devices import send, tune_for
from monai_psscreen.utils.distributed import from_all
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows.evaluation import score_records

__all__ = ["ScreeningEvaluator"]

logger = logging.getLogger(__name__)


class ScreeningEvaluator(SupervisedEvaluator):
    """Score one split, across all ranks, on the labels that each dataset gives.

    Afterwards ``state.logits`` holds every photo's logits, ``state.metric_details`` the content of
    :func:`compute_screening_metrics`, and ``state.metrics`` the defined ones of mF, mQWK and mAUC over all datasets.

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
            network=place(network, device),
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
        self._batches: list[tuple[torch.Tensor, ...]] = []
        self.add_event_handler(Events.STARTED, lambda: tune_for(device))
        self.add_event_handler(Events.ITERATION_COMPLETED, self._collect)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._score)
        self.add_event_handler(Events.COMPLETED, self._log)
        self._register_handlers(val_handlers or [])

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self._batches.clear()
        if self._records:
            if self._fill_cache:
                cast(Any, self.data_loader).dataset.fill_cache()
            super().run(global_epoch)
        self.state.epoch = global_epoch

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        images = send(batchdata["image"], self.state.device)
        with self.mode(self.network):
            if hasattr(self.network, "forward_outputs"):
                outputs = engine.inferer(images, self.network.forward_outputs)
            else:
                outputs = {"logits": engine.inferer(images, self.network)}
        if self._structures:
            pairs = zip(batchdata["index"].tolist(), outputs["masks"], strict=True)
            masked = [pair for pair in pairs if self._records[pair[0]].mask]
            self._overlaps |= map_in_threads(lambda pair: (pair[0], self._overlap(*pair)), masked)
        return {"pred": outputs["logits"], "features": outputs.get("features", outputs["logits"][:, :0])}

    def _overlap(self, index: int, probabilities: torch.Tensor) -> dict[str, tuple[float, float]]:
        dataset, mask = cast(Any, self.data_loader).dataset, cast(Any, self._records[index].mask)
        geometry = dataset.prepare(dataset.data[index]).geometry
        predicted = mask_on_original(probabilities.cpu().numpy(), geometry)
        return overlaps(predicted, mask.read(self._structures, geometry.original_size), self._structures)

    def _collect(self) -> None:
        self._batches.append(
            (self.state.batch["index"].clone(), *(each.float() for each in self.state.output.values()))
        )

    def _score(self) -> None:
        own = [torch.cat(column).cpu().numpy() for column in zip(*self._batches, strict=True)]
        indices, logits, features = map(np.concatenate, zip(*from_all(own), strict=True))
        once_each = np.unique(indices, return_index=True)[1]  # the ranks' shares are padded to one length
        logits, features = logits[once_each].astype(np.float64), features[once_each]
        if not np.isfinite(logits).all():
            raise InputError("The network's outputs are not finite. Try a lower learning_rate, or precision float32.")
        self.state.pooled_features = pool_features(features) if features.size else None

        records = self._records
        scores = score_records(records, logits, tasks=self._tasks, decisions=self._decisions, groups=self._groups)
        if found := {index: values for part in from_all(self._overlaps) for index, values in part.items()}:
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
