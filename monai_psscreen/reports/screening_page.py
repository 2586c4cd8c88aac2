"""The screening report: photos in order of risk, with findings and heatmaps."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from monai_psscreen._threads import map_in_threads
from monai_psscreen.data.folder_dataset import OK, jpeg_uri
from monai_psscreen.reports.heatmaps import (
    OUTLINE_COLOURS,
    disease_outputs,
    on_original,
    outline,
    outlined,
    overlay,
    shrink,
    task_maps,
)
from monai_psscreen.reports.pages import describe_thresholds, write_page
from monai_psscreen.reports.predictions import Predictions, Referral
from monai_psscreen.structures import CUP_TO_DISC
from monai_psscreen.tasks import NORMAL
from monai_psscreen.transforms.masks import read_mask
from monai_psscreen.transforms.preparation import prepare_with_original
from monai_psscreen.transforms.reading import PhotoError
from monai_psscreen.workflows.screening import ScreeningJob

# Beyond this many, photos are listed without a picture, which keeps the page small enough for a browser.
_MAX_THUMBNAILS = 20_000
_PICTURE_SIDE = 360


class ScreeningPage:
    def __init__(self, job: ScreeningJob, predictions: Predictions) -> None:
        self.job = job
        self.predictions = predictions
        tasks, decisions = predictions.tasks, predictions.decisions
        self.diseases = [name for name in tasks if name != NORMAL] or [NORMAL]
        # Each disease's probability, from its referable grade on, and whether it was found at any grade.
        self.chances = np.stack(
            [
                predictions.probabilities[name][:, decisions.referable_grade(tasks[name]) :].sum(1)
                for name in self.diseases
            ],
            1,
        )
        self.found = np.stack([predictions.classes[name] for name in self.diseases], 1)
        if self.diseases == [NORMAL]:
            self.chances, self.found = 1 - self.chances, 1 - self.found

    def write(self, path: Path, referrals: list[Referral] | None, notes: list[str]) -> None:
        predictions, results = self.predictions, self.predictions.results
        scored = np.flatnonzero([result.status == OK for result in results])
        referable = np.max(list(predictions.margins.values()), axis=0) > predictions.decisions.referral_margin
        order = scored[np.lexsort((-self.chances.max(1)[scored], ~referable[scored]))]
        decided = {referral.patient: referral.decision for referral in referrals or []}
        write_page(
            path,
            "screening.html",
            model=self.job.model.info,
            settings=self.job.settings,
            notes=notes,
            diseases=[
                {
                    "name": self._title(name),
                    "graded": predictions.tasks[name].graded,
                    "from": predictions.decisions.referable_grade(predictions.tasks[name]),
                    "count": int(np.count_nonzero(self.found[scored, column])),
                }
                for column, name in enumerate(self.diseases)
            ],
            scored=len(scored),
            referable=int(referable[scored].sum()),
            doubtful=sum(bool(results[index].message) for index in scored.tolist()),
            unscored=[result for result in results if result.status != OK],
            patients=None if referrals is None else Counter(decided.values()),
            thresholds=describe_thresholds(predictions.tasks, predictions.decisions),
            margin=predictions.decisions.referral_margin,
            photos=self._photos(order, self.job.patients or {}, decided),
        )

    def _photos(
        self, order: np.ndarray, patients: Mapping[str, str], decided: dict[str, str]
    ) -> Iterator[dict[str, Any]]:
        count = self.job.settings.heatmaps
        heatmaps = map_in_threads(self._heatmaps, order if count == "all" else order[:count])
        for rank, index in enumerate(order):
            result = self.predictions.results[index]
            patient = patients.get(result.name)
            yield {
                "name": result.name,
                "warning": result.message,
                "patient": f"{patient}: {decided[patient]}" if patient else "",
                "chances": self.chances[index].round(3).tolist(),
                "cupToDisc": result.measurements.get(CUP_TO_DISC),
                "found": self.found[index].tolist(),
                "thumbnail": self.job.journal.pictures(result.name)[0] if rank < _MAX_THUMBNAILS else "",
                "heatmaps": next(heatmaps, []),
            }

    @cached_property
    def _network(self) -> Any:
        return self.job.model.load_network().to(self.job.settings.device)

    def _heatmaps(self, index: int) -> list[tuple[str, str]]:
        """Captioned pictures: of the structures; or of each disease found, or else of the likeliest."""
        model, name = self.job.model, self.predictions.results[index].name
        try:
            photo, original = prepare_with_original(
                self.job.settings.dataset_dir / name, model.image_size, model.crop, self.job.boxes.get(name)
            )
            picture = shrink(original, _PICTURE_SIDE)
            if model.structures:
                return [self._outlines(name, picture, photo.geometry.original_size)]
        except PhotoError:  # moved since it was scored
            return []
        columns = np.flatnonzero(self.found[index]).tolist() or [int(self.chances[index].argmax())]
        by_task = disease_outputs(
            model.tasks, {task: rows[index] for task, rows in self.predictions.probabilities.items()}
        )
        outputs = [by_task[self.diseases[column]] for column in columns]
        attention = self.job.journal.pictures(name)[1]
        maps = task_maps(self.job.settings.heatmap, attention, photo.pixels, outputs, network=lambda: self._network)
        size = picture.shape[0], picture.shape[1]
        return [
            (self._title(self.diseases[column]), jpeg_uri(overlay(picture, on_original(values, photo.geometry, size))))
            for column, values in zip(columns, maps, strict=True)
        ]

    def _outlines(self, name: str, picture: np.ndarray, size: tuple[int, int]) -> tuple[str, str]:
        structures = self.job.model.structures
        values = {value: structure for structure, value in structures.items()}
        classes = read_mask(self.job.journal.staging / self.job.masks[name], values, list(structures), size=size)
        small = cv2.resize(classes, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        legend = ", ".join(f"{part} in {colour}" for part, colour in zip(outlined(structures), cycle(OUTLINE_COLOURS)))
        return legend, jpeg_uri(outline(picture, small, structures))

    @staticmethod
    def _title(task: str) -> str:
        return "not normal" if task == NORMAL else task
