"""The results of screening, per photo and per patient."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from monai_psscreen._spreadsheet import as_path
from monai_psscreen.data.folder_dataset import OK, PhotoResult
from monai_psscreen.decisions import Decisions
from monai_psscreen.networks.disc_finder import UNSURE_BELOW
from monai_psscreen.store import StoredModel
from monai_psscreen.structures import CUP_TO_DISC, has_cup_and_disc
from monai_psscreen.tasks import NORMAL, Task
from monai_psscreen.workflows.trust import judge

REFER, NO_REFERRAL, RETAKE = "refer", "no referral", "retake"
OUTLYING = "unlike both the training photos and the others here"
POOR_QUALITY, NO_DISC = "too poor to be read with confidence", "the optic disc was not found, so it was not judged"
# Disease causes these too, as cataract does. So they cannot clear a patient, but let a finding refer.
_MAY_BE_DISEASE = (OUTLYING, POOR_QUALITY, NO_DISC)
MISSING = "missing from the folder"


class Referral(NamedTuple):
    patient: str
    decision: str
    reasons: str
    photos: int


def probability_columns(name: str, num_classes: int) -> dict[str, int]:
    """Each column's name, and the class whose probability it holds."""
    if num_classes == 2:
        return {f"{name}_probability": 1}
    return {f"{name}_probability_{grade}": grade for grade in range(num_classes)}


class Predictions:
    """Probabilities and decisions for files. Arrays have a row for each, meaningless where it was not scored.

    Args:
        masks: the path of each file's mask, if masks were written.
        eyes: which eye each file shows, where its header says.
    """

    def __init__(
        self,
        results: Sequence[PhotoResult],
        model: StoredModel,
        decisions: Decisions,
        *,
        masks: Mapping[str, str] | None = None,
        eyes: Mapping[str, str] | None = None,
    ) -> None:
        self.results = results
        self.tasks = tasks = model.tasks
        self.decisions = decisions
        self._measured = [CUP_TO_DISC] if has_cup_and_disc(model.structures) else []
        self._masks, self._eyes = masks, eyes or {}
        blank = np.zeros(tasks.num_outputs, np.float32)
        logits = np.array([blank if result.logits is None else result.logits for result in results])
        logits = logits.reshape(-1, tasks.num_outputs)
        self.probabilities = {
            name: decisions.probabilities(task, logits[:, tasks.outputs(name)]) for name, task in tasks.items()
        }
        self.classes = {name: decisions.decide(task, self.probabilities[name]) for name, task in tasks.items()}
        self.margins = decisions.margins(tasks, self.probabilities)

        scored = [index for index, result in enumerate(results) if result.status == OK]
        described = [result for result in results if result.sketch]
        sketches = np.array([result.sketch for result in described]) if described else None
        self.trust = judge(model, decisions, {name: each[scored] for name, each in self.classes.items()}, sketches)
        for index in scored:
            if any(task.quality and not self.classes[name][index] for name, task in tasks.items()):
                results[index].warn(POOR_QUALITY)
            if results[index].measurements.get("disc_confidence", 1) < UNSURE_BELOW:  # type: ignore[operator]
                results[index].warn(NO_DISC)
                if CUP_TO_DISC in results[index].measurements:
                    results[index].measurements[CUP_TO_DISC] = None
        if model.info.reference and sketches is not None:
            for result in compress(described, model.info.reference.outliers(sketches)):
                result.warn(OUTLYING)

    @cached_property
    def referable(self) -> np.ndarray:
        """Which photos have a finding that refers."""
        past = np.max(list(self.margins.values()), axis=0) > self.decisions.referral_margin
        return past & np.array([result.status == OK for result in self.results], bool)

    def summary(self, referrals: Sequence[Referral] | None) -> dict[str, Any]:
        """The content of ``summary.json``. ``referred`` is a share of the patients or, without any, of the photos."""
        scored = sum(result.status == OK for result in self.results)
        patients = Counter(referral.decision for referral in referrals or ())
        referred, everyone = (patients[REFER], patients.total()) if referrals else (int(self.referable.sum()), scored)
        return self.trust.as_json() | {
            "referred": round(referred / everyone, 4) if everyone else None,
            "photos": {
                "scored": scored,
                "not_scored": len(self.results) - scored,
                "with_warning": sum(result.status == OK and bool(result.message) for result in self.results),
                "referable": int(self.referable.sum()),
            },
            "patients": None if referrals is None else {each: patients[each] for each in (REFER, RETAKE, NO_REFERRAL)},
        }

    @cached_property
    def columns(self) -> dict[str, Sequence[object]]:
        """The columns of ``predictions.csv``."""
        results = self.results
        scores: dict[str, Sequence[object]] = {}
        for name, task in self.tasks.items():
            scores[name] = self.classes[name].tolist()
            for column, grade in probability_columns(name, task.num_classes).items():
                scores[column] = self.probabilities[name][:, grade].round(6).tolist()
        for name in dict.fromkeys([*self._measured, *(name for result in results for name in result.measurements)]):
            scores[name] = [result.measurements.get(name) for result in results]
        if self._masks:
            scores["mask"] = [self._masks[result.name] for result in results]
        if self._eyes:
            scores["eye"] = [self._eyes.get(result.name) for result in results]
        return {
            "image": [as_path(result.name) for result in results],
            "status": [result.status for result in results],
            "message": [result.message for result in results],
        } | {
            name: [value if result.status == OK else None for value, result in zip(values, results, strict=True)]
            for name, values in scores.items()
        }

    def finding(self, task: Task, index: int) -> str:
        """A task's result in words, for a photo that it refers."""
        if task.name == NORMAL:
            return "not normal"
        grade = int(self.classes[task.name][index])
        if not task.graded:
            return task.name
        referable = self.decisions.referable_grade(task)
        return f"{task.name} grade {grade}" if grade >= referable else f"{task.name} near grade {referable}"

    def referrals(self, patients: Mapping[str, str]) -> list[Referral]:
        """Decide by the worse eye. A photo that is missing, unscored or doubtful cannot clear a patient."""
        rows = {result.name: index for index, result in enumerate(self.results)}
        photos = defaultdict(list)
        for name, patient in patients.items():
            photos[patient].append(name)
        referrals = []
        for patient, names in photos.items():
            findings, doubts = [], []
            for name in names:
                if name not in rows:
                    doubts.append(f"{as_path(name)}: {MISSING}")
                    continue
                row, warning = rows[name], self.results[rows[name]].message
                found = ", ".join(self.finding(self.tasks[task], row) for task in self.past_cut_off(row))
                photo = as_path(name) + (f" ({self._eyes[name]})" if name in self._eyes else "")
                if self.refers(row):
                    findings.append(f"{photo}: {found}" + (f" ({warning})" if warning else ""))
                elif warning:
                    doubts.append(f"{photo}: {warning}" + (f", may show {found}" if found else ""))
            decision = REFER if findings else RETAKE if doubts else NO_REFERRAL
            referrals.append(Referral(patient, decision, "; ".join(findings + doubts), len(names)))
        return referrals

    def past_cut_off(self, index: int) -> list[str]:
        """The tasks of the referral rule that a photo shows. A blank one shows none, whatever its scores."""
        if self.results[index].status != OK or self.results[index].message == "blank":
            return []
        return [name for name, margins in self.margins.items() if margins[index] > self.decisions.referral_margin]

    def refers(self, index: int) -> bool:
        """Whether a photo shows such a task, and is good enough to refer its patient."""
        return self.results[index].message in ("", *_MAY_BE_DISEASE) and bool(self.past_cut_off(index))
