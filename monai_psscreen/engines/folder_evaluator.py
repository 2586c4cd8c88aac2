"""Scoring the files of a folder."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import SupervisedEvaluator

from monai_psscreen._threads import map_in_threads
from monai_psscreen.data import FolderDataset, photo_loader
from monai_psscreen.data.folder_dataset import OK, Outcome, collate_readable, segment
from monai_psscreen.engines.inferer import PhotoInferer, place
from monai_psscreen.engines.process import from_all, from_main, is_main, tune_for
from monai_psscreen.engines.runtimes import fold_batch_norms, load_runtime
from monai_psscreen.engines.screening import ScreeningPlan
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms.masks import write_mask

__all__ = ["FolderEvaluator"]


def screening_network(model: StoredModel, *, runtime: str, device: torch.device) -> Any:
    return place(fold_batch_norms(load_runtime(model, runtime=runtime, device=device)), device)


def score(batch: dict[str, Any], network: Any, inferer: PhotoInferer, device: torch.device) -> list[Outcome]:
    """Fill in the logits and attention maps of a batch from ``collate_readable``."""
    if batch["image"] is not None:
        with torch.inference_mode():
            outputs = inferer(batch["image"].to(device, non_blocking=True), network.forward_with_attention)
        readable = [outcome for outcome in batch["outcomes"] if outcome.status == OK]
        for outcome, logits, attention in zip(
            readable, *(output.float().cpu().numpy() for output in outputs), strict=True
        ):
            if np.isfinite(logits).all():
                outcome.logits, outcome.attention = logits, attention
            else:
                outcome.status = "failed"
                outcome.message = "the network's output is not finite; try --precision float32"
    return batch["outcomes"]


class FolderEvaluator(SupervisedEvaluator):
    """Score a folder's files, sharded across ranks, streaming each batch's rows to disk.

    ``Events.COMPLETED`` fires once every rank has finished, also when an interrupted run had left nothing to score.
    """

    def __init__(
        self,
        plan: ScreeningPlan,
        *,
        dataset: FolderDataset,
        inferer: PhotoInferer | None = None,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(
            device=plan.settings.device,
            val_data_loader=[],
            network=torch.nn.Identity(),  # until run() loads the model
            inferer=inferer or PhotoInferer(),
            decollate=False,
        )
        self._plan = plan
        self._dataset = dataset
        self.add_event_handler(Events.COMPLETED, lambda: from_all(None))
        self._register_handlers(val_handlers or [])

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        settings = self._plan.settings
        self.network = screening_network(self._plan.model, runtime=settings.runtime, device=settings.device)
        remaining = from_main(self._plan._open(self._dataset.data) if is_main() else None)
        self._plan._boxes, self._plan._masks = from_main((self._plan._boxes, self._plan._masks))
        dataset = copy.copy(self._dataset)
        dataset._boxes = self._plan._boxes
        dataset.data = remaining[self.state.rank :: dist.get_world_size() if dist.is_initialized() else 1]
        if not dataset.data:
            self.fire_event(Events.COMPLETED)
            return
        tune_for(settings.device)
        self.data_loader = photo_loader(
            dataset,
            device=settings.device,
            batch_size=settings.batch_size,
            workers=settings.workers,
            sampler=None,
            collate_fn=collate_readable,
        )
        self.state.epoch_length = len(self.data_loader)
        super().run()

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        outcomes = score(batchdata, self.network, engine.inferer, self.state.device)
        if self._plan._masks:
            list(map_in_threads(self._write_mask, [outcome for outcome in outcomes if outcome.status == OK]))
        if not self._plan.settings.report:
            for outcome in outcomes:
                outcome.attention = None
        self._plan._journal.append(outcomes)
        return {"outcomes": outcomes}

    def _write_mask(self, outcome: Outcome) -> None:
        plan, structures = self._plan, self._plan.model.structures
        path = plan.settings.output_dir / plan._masks[outcome.name]
        write_mask(path, segment(outcome, structures), list(structures.values()))
