"""The screening report: visits by decision and urgency, each with its photos, findings and heatmaps."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from monai_psscreen.data.folder_dataset import NOT_SCREENED, OK
from monai_psscreen.errors import printable
from monai_psscreen.networks.meters.finder import UNSURE_BELOW
from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE, URGENT, Visit
from monai_psscreen.reports.cut_offs import Disease, chances, cut_offs
from monai_psscreen.reports.explanations import explain, ratio_remarks, rests_on_ratio, shown_diseases
from monai_psscreen.reports.pages import write_report
from monai_psscreen.reports.pictures import MAX_LARGE
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.structures import CUP_TO_DISC
from monai_psscreen.workflows.predictions import MISSING, Predictions

_NO_PATIENT = "no patient"
_UNASSIGNED = "it has no patient id, but may be this patient's"
_GROUPS = {REFER: "Refer", RETAKE: "Retake", NO_REFERRAL: "No referral", _NO_PATIENT: "Photos without a patient"}

# Gives the pictures of some rows, as ``Pictures.draw`` does.
Draw = Callable[[Sequence[int], Mapping[int, Sequence[Disease]]], Iterator[dict[str, Any]]]


class Case(NamedTuple):
    """One entry of the list: a ``visit`` or, without that, a photo that has no patient."""

    id: str
    decision: str
    urgency: str
    group: str
    files: list[str]
    visit: Visit | None = None


def write_screening_page(
    path: Path, predictions: Predictions, settings: InferenceSettings, draw: Draw, *, notes: Sequence[str] = ()
) -> None:
    """``notes`` join the warnings that name files, and like those stay off the pages of single patients."""
    worklist = _Worklist(predictions)
    scored = [result for result in predictions.results if result.status == OK]
    sizes = Counter(case.group for case in worklist.cases)
    write_report(
        path,
        "screening.html",
        predictions.model,
        predictions.shift.warnings,
        settings=settings,
        decisions=predictions.decisions,
        shift=predictions.shift,
        file_notes=[*notes, *predictions.file_warnings],
        diseases=worklist.diseases,
        explained=[explain(predictions.model, disease) for disease in worklist.diseases],
        unit=_unit(predictions.visits),
        groups=[
            {"name": name, "title": title, "count": sizes[name]}
            for name, title in _GROUPS.items()
            if sizes[name] or name != _NO_PATIENT
        ],
        urgent=sum(case.urgency == URGENT and case.group == REFER for case in worklist.cases),
        scored=len(scored),
        doubtful=sum(bool(result.message) for result in scored),
        unscored=[result for result in predictions.results if result.status != OK],
        max_large=MAX_LARGE,
        unsure_below=UNSURE_BELOW,
        cases=worklist.entries(draw, heatmaps=settings.heatmaps),
    )


def _unit(visits: Sequence[Visit] | None) -> str:
    """What the list counts."""
    if visits is None:
        return "photo"
    people = {(visit.issuer, visit.patient) for visit in visits}
    return "patient" if len(people) == len(visits) else "visit"


class _Worklist:
    """The data that the page's script shows. Its arrays have a row for each file and a column for each disease."""

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        self._rows = {result.name: row for row, result in enumerate(predictions.results)}
        tasks, decisions = predictions.tasks, predictions.decisions
        self.diseases = shown_diseases(predictions.model, decisions)
        shown = [(tasks[each.name], predictions.probabilities[each.name]) for each in self.diseases]
        # From the figures as predictions.csv holds them, so that the two round alike.
        self._chances = np.column_stack([chances(task, decisions, rows.round(6)) for task, rows in shown])
        self._cut_offs = np.column_stack(
            [cut_offs(task, decisions, rows, margin=decisions.referral_margin) for task, rows in shown]
        )
        self._classes = np.column_stack([predictions.classes[each.name] for each in self.diseases])
        self._judged = np.column_stack([predictions.judged[each.name] for each in self.diseases])
        self._margins = np.max(list(predictions.margins.values()), axis=0)
        self.cases = sorted(self._find_cases(), key=self._urgency)

    def entries(self, draw: Draw, *, heatmaps: int | Literal["all"]) -> Iterator[dict[str, Any]]:
        rows = [row for case in self.cases for row in self._scored(case)]
        marked_first = sorted(rows, key=lambda row: not self._marks(row))
        explained = marked_first if heatmaps == "all" else marked_first[:heatmaps]
        pictures = draw(rows, {row: self._to_map(row) for row in explained})
        visits_by_id = Counter(visit.patient for visit in self._predictions.visits or ())
        for case in self.cases:
            entry = {
                "kind": "photo",
                "id": case.id,
                "decision": case.decision,
                "urgent": case.urgency == URGENT,
                "group": case.group,
                "doubts": [],
                "remarks": self._remarks(case),
                "photos": [self._file(name, case, pictures) for name in case.files],
            }
            if case.visit:
                entry |= {
                    "kind": "patient",
                    "issuer": case.visit.issuer,
                    "visit": case.visit.visit,
                    "date": case.visit.date,
                    "sharesId": visits_by_id[case.id] > 1,
                    "doubts": case.visit.doubts,
                }
            yield _printable(entry)

    def _find_cases(self) -> Iterator[Case]:
        predictions = self._predictions
        for visit in predictions.visits or ():
            yield Case(visit.patient, visit.decision, visit.urgency, visit.decision, visit.files, visit)
        alone = list(self._rows) if predictions.visits is None else predictions.without_patient
        for name in alone:
            decision = predictions.decision(self._rows[name])
            if decision:
                group = decision if predictions.visits is None else _NO_PATIENT
                yield Case(name, decision, predictions.urgency(self._rows[name]), group, [name])

    def _urgency(self, case: Case) -> tuple[float, ...]:
        """By decision, urgency, the grades above the referable one, and then the distance past the cut-off."""
        rows = [row for row in self._scored(case) if case.decision != REFER or self._predictions.refers(row)]
        grades = [
            self._classes[row, column] - self.diseases[column].grade
            for row in rows
            for column in self._marks(row)
            if self.diseases[column].grade
        ]
        places = [list(_GROUPS).index(name) for name in (case.group, case.decision)]
        return *places, case.urgency != URGENT, -max([0, *grades]), -self._margins[rows].max(initial=-np.inf)

    def _scored(self, case: Case) -> list[int]:
        """The rows of the case's own scored photos."""
        rows = [self._rows[name] for name in case.files if name in self._rows and not _is_unassigned(name, case)]
        return [row for row in rows if self._predictions.results[row].status == OK]

    def _marks(self, row: int) -> list[int]:
        past = self._predictions.past_cut_off(row)
        return [column for column, disease in enumerate(self.diseases) if disease.name in past]

    def _to_map(self, row: int) -> list[Disease]:
        """The marked diseases, likeliest first; or else the one nearest to its cut-off. Outlines explain the rest."""
        columns = sorted(self._marks(row), key=lambda column: -self._chances[row, column])
        if not columns and self._judged[row].any():
            nearness = np.where(self._judged[row], self._chances[row] / self._cut_offs[row], -1)
            columns = [int(nearness.argmax())]
        diseases = [self.diseases[column] for column in columns]
        return [disease for disease in diseases if not rests_on_ratio(self._predictions.model, disease)]

    def _remarks(self, case: Case) -> list[str]:
        ratios = {}
        for row in self._scored(case):
            result = self._predictions.results[row]
            ratio = result.measurements.get(CUP_TO_DISC)
            if ratio is not None and not (case.visit and result.name in case.visit.replaced):
                ratios[result.name] = ratio
        return ratio_remarks(ratios, {name: self._eye(name, case) for name in ratios})

    def _eye(self, name: str, case: Case) -> str:
        return case.visit.eyes.get(name, "") if case.visit else self._predictions.eye(name)

    def _file(self, name: str, case: Case, pictures: Iterator[dict[str, Any]]) -> dict[str, Any]:
        photo: dict[str, Any] = {"name": name, "eye": self._eye(name, case), "marks": []}
        if case.visit and name in case.visit.replaced:
            photo["replacedBy"] = case.visit.replaced[name]
        if name not in self._rows:
            return photo | {"warning": MISSING}
        row = self._rows[name]
        result = self._predictions.results[row]
        if _is_unassigned(name, case):
            # It may be someone else's, so it never refers here, and its picture stays on a page of its own.
            warning = f"{result.message} ({_UNASSIGNED})" if result.message else _UNASSIGNED
            return photo | {"warning": warning, "marks": self._marks(row), "classes": self._classes[row].tolist()}
        if result.status == NOT_SCREENED:
            return photo | {"notScreened": result.message}
        photo["warning"] = result.message
        if result.status != OK:
            return photo
        return photo | {
            "marks": self._marks(row),
            "refers": self._predictions.refers(row),
            "chances": self._where_judged(row, self._chances[row].round(6)),
            "cutOffs": self._where_judged(row, self._cut_offs[row].round(6)),
            "classes": self._where_judged(row, self._classes[row]),
            "measurements": {key: value for key, value in result.measurements.items() if value is not None},
            **next(pictures),
        }

    def _where_judged(self, row: int, values: np.ndarray) -> list[float | None]:
        return [value if judged else None for value, judged in zip(values.tolist(), self._judged[row], strict=True)]


def _is_unassigned(name: str, case: Case) -> bool:
    return case.visit is not None and name in case.visit.unassigned


def _printable(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _printable(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_printable(value) for value in data]
    return printable(data) if isinstance(data, str) else data
