"""The results of screening, per photo and per patient."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from monai_psscreen._spreadsheet import as_path
from monai_psscreen.data.folder_dataset import OK, Outcome
from monai_psscreen.decisions import Decisions
from monai_psscreen.structures import CUP_TO_DISC, has_cup_and_disc
from monai_psscreen.tasks import NORMAL, Task, Tasks

REFER, NO_REFERRAL, RETAKE = "refer", "no referral", "retake"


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
        structures: those that the model segments.
        masks: the path of each file's mask, if masks were written.
    """

    def __init__(
        self,
        outcomes: Sequence[Outcome],
        tasks: Tasks,
        decisions: Decisions,
        *,
        structures: Iterable[str] = (),
        masks: Mapping[str, str] | None = None,
    ) -> None:
        self._has_ratio = has_cup_and_disc(structures)
        self._masks = masks
        self.outcomes = outcomes
        self.tasks = tasks
        self.decisions = decisions
        blank = np.zeros(tasks.num_outputs, np.float32)
        logits = np.array([blank if outcome.logits is None else outcome.logits for outcome in outcomes])
        logits = logits.reshape(-1, tasks.num_outputs)
        self.probabilities = {
            name: decisions.probabilities(task, logits[:, tasks.outputs(name)]) for name, task in tasks.items()
        }
        self.classes = {name: decisions.decide(task, self.probabilities[name]) for name, task in tasks.items()}
        self.margins = decisions.margins(tasks, self.probabilities)
        self._columns = {name: probability_columns(name, task.num_classes) for name, task in tasks.items()}

    @property
    def header(self) -> list[str]:
        return [
            "image",
            "status",
            "message",
            *(column for name in self.tasks for column in (name, *self._columns[name])),
            *([CUP_TO_DISC] if self._has_ratio else []),
            *(["mask"] if self._masks else []),
        ]

    def rows(self) -> Iterator[list[object]]:
        width = len(self.header)
        for index, outcome in enumerate(self.outcomes):
            row: list[object] = [as_path(outcome.name), outcome.status, outcome.message]
            for name in self.tasks if outcome.status == OK else ():
                row.append(int(self.classes[name][index]))
                row += [
                    round(float(self.probabilities[name][index, grade]), 6) for grade in self._columns[name].values()
                ]
            if outcome.status == OK:
                row += [outcome.cup_to_disc] if self._has_ratio else []
                row += [self._masks[outcome.name]] if self._masks else []
            yield row + [None] * (width - len(row))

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
        rows = {outcome.name: index for index, outcome in enumerate(self.outcomes)}
        photos = defaultdict(list)
        for name, patient in patients.items():
            photos[patient].append(name)
        referrals = []
        for patient, names in photos.items():
            findings, doubts = [], []
            for name in names:
                if name not in rows:
                    doubts.append(f"{as_path(name)}: missing from the folder")
                elif (outcome := self.outcomes[rows[name]]).message:
                    found = self._referable(rows[name]) if outcome.status == OK and outcome.message != "blank" else []
                    doubts.append(
                        f"{as_path(name)}: {outcome.message}" + (f", may show {', '.join(found)}" if found else "")
                    )
                elif found := self._referable(rows[name]):
                    findings.append(f"{as_path(name)}: {', '.join(found)}")
            decision = REFER if findings else RETAKE if doubts else NO_REFERRAL
            referrals.append(Referral(patient, decision, "; ".join(findings + doubts), len(names)))
        return referrals

    def _referable(self, index: int) -> list[str]:
        past = [name for name, margins in self.margins.items() if margins[index] > self.decisions.referral_margin]
        return [self.finding(self.tasks[name], index) for name in past]
