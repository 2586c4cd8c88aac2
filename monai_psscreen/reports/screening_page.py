"""The screening report: patients by decision and urgency, each with their photos, findings and heatmaps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_psscreen.data.folder_dataset import OK
from monai_psscreen.data.labels.folders import is_photo
from monai_psscreen.reports.cut_offs import Disease, chances, cut_offs, describe_diseases
from monai_psscreen.reports.pages import write_report
from monai_psscreen.reports.pictures import MAX_LARGE, Pictures
from monai_psscreen.reports.predictions import MISSING, NO_REFERRAL, REFER, RETAKE, Predictions
from monai_psscreen.workflows.screening import ScreeningJob

_NO_PATIENT = "no patient"
_GROUPS = {REFER: "Refer", RETAKE: "Retake", NO_REFERRAL: "No referral", _NO_PATIENT: "Photos without a patient"}


class Case(NamedTuple):
    """One entry of the list. Its ``kind`` is ``patient``, or ``photo`` for one that has no patient."""

    kind: str
    id: str
    decision: str
    group: str
    files: list[str]


def write_screening_page(path: Path, job: ScreeningJob, predictions: Predictions, file_notes: Sequence[str]) -> None:
    """``file_notes`` name files, so they stay off the pages of single patients."""
    worklist = _Worklist(job, predictions)
    scored = [result for result in predictions.results if result.status == OK]
    write_report(
        path,
        "screening.html",
        job,
        predictions.trust.warnings,
        trust=predictions.trust,
        file_notes=file_notes,
        diseases=worklist.diseases,
        unit="photo" if job.patients is None else "patient",
        groups=[
            {"name": name, "title": title, "count": count}
            for name, title in _GROUPS.items()
            if (count := sum(case.group == name for case in worklist.cases)) or name != _NO_PATIENT
        ],
        scored=len(scored),
        doubtful=sum(bool(result.message) for result in scored),
        unscored=[result for result in predictions.results if result.status != OK],
        max_large=MAX_LARGE,
        cases=worklist.entries(),
    )


class _Worklist:
    """The data that the page's script shows. Its arrays have a row for each file and a column for each disease."""

    def __init__(self, job: ScreeningJob, predictions: Predictions) -> None:
        self._job, self._predictions = job, predictions
        self._rows = {result.name: row for row, result in enumerate(predictions.results)}
        tasks, decisions = predictions.tasks, predictions.decisions
        self.diseases = [each for each in describe_diseases(tasks, decisions) if tasks[each.name].refers or each.refers]
        shown = [(tasks[each.name], predictions.probabilities[each.name]) for each in self.diseases]
        # From the figures as predictions.csv holds them, so that the two round alike.
        self._chances = np.column_stack([chances(task, decisions, rows.round(6)) for task, rows in shown])
        self._cut_offs = np.column_stack(
            [cut_offs(task, decisions, rows, margin=decisions.referral_margin) for task, rows in shown]
        )
        self._classes = np.column_stack([predictions.classes[each.name] for each in self.diseases])
        self._margins = np.max(list(predictions.margins.values()), axis=0)
        self.cases = sorted(self._find_cases(), key=self._urgency)

    def entries(self) -> Iterator[dict[str, Any]]:
        rows = [row for case in self.cases for row in self._scored(case)]
        count = self._job.settings.heatmaps
        marked_first = sorted(rows, key=lambda row: not self._marks(row))[: None if count == "all" else count]
        pictures = Pictures(self._job, self._predictions).draw(rows, {row: self._to_map(row) for row in marked_first})
        for case in self.cases:
            yield {
                "kind": case.kind,
                "id": _printable(case.id),
                "decision": case.decision,
                "group": case.group,
                "photos": [{"name": _printable(name)} | self._photo(name, pictures) for name in case.files],
            }

    def _find_cases(self) -> Iterator[Case]:
        patients, folder = self._job.patients or {}, self._job.settings.dataset_dir
        files = defaultdict(list)
        for name, patient in patients.items():
            files[patient].append(name)
        for referral in self._predictions.referrals(patients):
            yield Case("patient", referral.patient, referral.decision, referral.decision, files[referral.patient])
        alone = {
            result.name: result.name
            for result in self._predictions.results
            if result.name not in patients and (result.status == OK or is_photo(folder / result.name))
        }
        for name, decision, *_ in self._predictions.referrals(alone):
            yield Case("photo", name, decision, decision if self._job.patients is None else _NO_PATIENT, [name])

    def _urgency(self, case: Case) -> tuple[float, ...]:
        """By decision, then by the grades above the referable one, then by the distance past the cut-off."""
        rows = [row for row in self._scored(case) if case.decision != REFER or self._predictions.refers(row)]
        grades = [
            self._classes[row, column] - grade
            for row in rows
            for column in self._marks(row)
            if (grade := self.diseases[column].grade)
        ]
        places = [list(_GROUPS).index(name) for name in (case.group, case.decision)]
        return *places, -max([0, *grades]), -self._margins[rows].max(initial=-np.inf)

    def _scored(self, case: Case) -> list[int]:
        rows = [self._rows[name] for name in case.files if name in self._rows]
        return [row for row in rows if self._predictions.results[row].status == OK]

    def _marks(self, row: int) -> list[int]:
        past = self._predictions.past_cut_off(row)
        return [column for column, disease in enumerate(self.diseases) if disease.name in past]

    def _to_map(self, row: int) -> list[Disease]:
        """The marked diseases, likeliest first; or else the one that is nearest to its cut-off."""
        nearest = int((self._chances[row] / self._cut_offs[row]).argmax())
        columns = sorted(self._marks(row), key=lambda column: -self._chances[row, column]) or [nearest]
        return [self.diseases[column] for column in columns]

    def _photo(self, name: str, pictures: Iterator[dict[str, Any]]) -> dict[str, Any]:
        if name not in self._rows:
            return {"warning": MISSING, "marks": []}
        row = self._rows[name]
        result = self._predictions.results[row]
        photo = {"warning": _printable(result.message), "marks": self._marks(row)}
        if result.status != OK:
            return photo
        return photo | {
            "refers": self._predictions.refers(row),
            "chances": self._chances[row].round(6).tolist(),
            "cutOffs": self._cut_offs[row].round(6).tolist(),
            "classes": self._classes[row].tolist(),
            "measurements": {key: value for key, value in result.measurements.items() if value is not None},
            **next(pictures),
        }


def _printable(text: str) -> str:
    """A file's name may hold bytes that are no text. They are spelt as in the CSV files."""
    return text.encode(errors="backslashreplace").decode()
