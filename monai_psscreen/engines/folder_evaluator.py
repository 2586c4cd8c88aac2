"""Scoring the files of a folder."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator

from monai_psscreen.data import FolderDataset, photo_loader
from monai_psscreen.data.folder_dataset import OK, PhotoResult, collate_readable
from monai_psscreen.engines.runtimes import runtime_device, screening_network, with_frozen_outputs
from monai_psscreen.networks.inferer import PhotoInferer
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.transforms.masks import write_mask
from monai_psscreen.utils.devices import tune_for
from monai_psscreen.utils.distributed import from_all, from_main, is_main, rank, world_size
from monai_psscreen.utils.results import sole_writer
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows.scoring import score_batch
from monai_psscreen.workflows.screening import ScreeningJob, open_screening


class FolderEvaluator(SupervisedEvaluator):
    """Score a folder's files, sharded across ranks, streaming each batch's rows to disk.

    Nothing is read before ``run``, because MONAI's checks build the evaluator without any photos. From then on
    ``state.job`` holds the run's files. ``Events.COMPLETED`` fires once every rank has finished, also when an
    interrupted run had left nothing to score.
    """

    def __init__(
        self,
        *,
        settings: InferenceSettings | None = None,
        dataset: FolderDataset,
        inferer: PhotoInferer | None = None,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        self._settings = settings or InferenceSettings()
        super().__init__(
            device=self._settings.device,
            val_data_loader=[],
            network=torch.nn.Identity(),
            inferer=inferer or PhotoInferer(),
            decollate=False,
        )
        self._dataset = dataset
        self.add_event_handler(Events.COMPLETED, lambda: from_all(None))
        self._register_handlers(val_handlers or [])

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        with sole_writer(self._settings.output_dir) if is_main() else nullcontext():
            self._run(self._settings)

    def _run(self, settings: InferenceSettings) -> None:
        self.state.job = job = from_main(open_screening(settings, self._dataset.data) if is_main() else None)
        self.network = screening_network(job.model, runtime=settings.runtime, device=settings.device)
        job.kept.network = self.network if settings.runtime == "torch" else None
        own = from_main(job.remaining() if is_main() else None)[rank() :: world_size()]
        if not own:
            self.fire_event(Events.COMPLETED)
            return
        self.state.device = runtime_device(runtime=settings.runtime, device=settings.device)
        tune_for(self.state.device)
        # A GPU runs the backbone again in less time than copying every photo's tensors would take.
        if settings.report and settings.heatmaps and settings.heatmap == "gradcam" and self.state.device.type == "cpu":
            self._scorer = with_frozen_outputs(job.model, self.network)
        else:
            self._scorer = self.network
        self.data_loader = photo_loader(
            self._dataset.narrowed(own, job.boxes),
            device=self.state.device,
            batch_size=settings.batch_size,
            workers=settings.workers,
            segments=job.model.structures,
            sampler=None,
            persistent_workers=False,
            collate_fn=collate_readable,
        )
        self.state.epoch_length = len(self.data_loader)
        super().run()

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        job: ScreeningJob = self.state.job
        readable = [result for result in batchdata["results"] if result.status == OK]
        results = score_batch(
            batchdata, self._scorer, inferer=engine.inferer, device=self.state.device, structures=job.model.structures
        )
        if job.masks:
            list(map_in_threads(self._write_mask, [result for result in results if result.mask is not None]))
        elif job.settings.report and is_main():
            self._keep(readable, batchdata["image"])
        if not job.settings.report:
            for result in results:
                result.attention = None
        job.journal.append(results)
        return {"outcomes": results}

    def _keep(self, readable: list[PhotoResult], images: torch.Tensor) -> None:
        job: ScreeningJob = self.state.job
        scored = [index for index, result in enumerate(readable) if result.status == OK]
        if scored:
            logits = np.stack([readable[index].logits for index in scored])
            for index, margin in zip(scored, job.decisions.worst_margin(job.model.tasks, logits), strict=True):
                job.kept.offer(readable[index], images[index].permute(1, 2, 0).numpy(), margin)

    def _write_mask(self, result: PhotoResult) -> None:
        job: ScreeningJob = self.state.job
        write_mask(job.journal.staging / job.masks[result.name], result.mask, list(job.model.structures.values()))
