"""An evaluation's most confident mistakes: what the model missed, and its false alarms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from monai_psscreen.data.folder_dataset import jpeg_uri
from monai_psscreen.metrics.clinical import ClinicalMetrics
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.reports.cut_offs import Disease, chances, cut_offs
from monai_psscreen.reports.scores_table import label_text
from monai_psscreen.tasks import NORMAL
from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows import Evaluation

_SIDE = 640


class Gallery(NamedTuple):
    """The worst mistakes of one kind, and how many there are in all."""

    shown: list[dict[str, Any]]
    total: int


class Mistakes:
    def __init__(self, evaluation: Evaluation, metrics: ClinicalMetrics, diseases: Sequence[Disease]) -> None:
        self._evaluation, self._metrics = evaluation, metrics
        self._diseases = {disease.name: disease for disease in diseases}
        self._patients = metrics.scores.patient_numbers()
        probabilities = {name: task.probabilities for name, task in metrics.scores.tasks.items()}
        self._margins = evaluation.decisions.margins(evaluation.model.tasks, probabilities)

    def of(self, name: str, rows: np.ndarray) -> tuple[Gallery, Gallery]:
        """The missed and the false alarms of a task, or of referral. They share ``settings.mistakes`` pictures."""
        binary, ill = self._metrics.binary[name].take(rows), int(name != NORMAL)
        wrong = np.flatnonzero(binary.exact & (binary.possible.argmax(1) != binary.decisions))
        wrong = wrong[np.argsort(-binary.probabilities[wrong, binary.decisions[wrong]], kind="stable")]
        missed, false = rows[wrong[binary.decisions[wrong] != ill]], rows[wrong[binary.decisions[wrong] == ill]]
        room = self._evaluation.settings.mistakes
        for_missed = min(len(missed), max(room - room // 2, room - len(false)))

        def describe(row: int) -> dict[str, Any]:
            if name == REFERRAL:
                return self._describe(*self._culprit(row), margin=self._evaluation.decisions.referral_margin)
            return self._describe(row, name, margin=0)

        return (
            Gallery(list(map_in_threads(describe, missed[:for_missed])), len(missed)),
            Gallery(list(map_in_threads(describe, false[: room - for_missed])), len(false)),
        )

    def _culprit(self, row: int) -> tuple[int, str]:
        """The patient's photo and task that came nearest to referring: of those labelled referable, if any are."""

        def rank(candidate: tuple[int, str]) -> tuple[bool, float]:
            photo, name = candidate
            may_be_well = self._metrics.binary[name].possible[photo, int(name == NORMAL)]
            return not may_be_well, self._margins[name][photo]

        photos = np.flatnonzero(self._patients == self._patients[row]).tolist()
        return max(((photo, name) for photo in photos for name in self._margins), key=rank)

    def _describe(self, row: int, name: str, *, margin: float) -> dict[str, Any]:
        model, decisions, record = self._evaluation.model, self._evaluation.decisions, self._evaluation.records[row]
        task, scores = model.tasks[name], self._metrics.scores.tasks[name]
        return {
            "name": record.name,
            "patient": record.patient,
            "picture": jpeg_uri(prepare_photo(record.path, size=_SIDE, crop=model.crop, box=record.box).pixels),
            "disease": self._diseases[name],
            "chance": chances(task, decisions, scores.probabilities[[row]])[0],
            "cut_off": cut_offs(task, decisions, scores.probabilities[[row]], margin=margin)[0],
            "label": label_text(scores.possible[row]).replace("|", " or "),
            "decision": scores.decisions[row],
        }
