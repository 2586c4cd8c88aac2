"""A day's list of patients: the screening report, from the record and without reading a photo again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from sqlite3 import Row
from typing import Any

import numpy as np

from monai_psscreen.data.filing.patients import Filing
from monai_psscreen.data.filing.roster import Roster
from monai_psscreen.data.folder_dataset import OK, PhotoResult
from monai_psscreen.referral.visits import REFER, URGENT, Visit
from monai_psscreen.reports.pictures import MAX_LARGE, MAX_THUMBNAILS
from monai_psscreen.reports.screening_page import write_screening_page
from monai_psscreen.service.graded import Graded, audited_visits
from monai_psscreen.service.options import Options
from monai_psscreen.service.record import DAYS, PATIENTS, REPORT, Record
from monai_psscreen.service.scorer import Scorer, preview_path
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.utils.files import copy_file
from monai_psscreen.utils.previews import data_uri
from monai_psscreen.utils.spreadsheet import write_columns
from monai_psscreen.workflows.predictions import OUTLYING, Predictions
from monai_psscreen.workflows.shift_report import check_shift


class DayList:
    """The visits that the current model decided on one day, each as it was decided."""

    def __init__(self, record: Record, scorer: Scorer, day: date) -> None:
        self._record, self._scorer, self._model, self._day = record, scorer, scorer.model, day
        self._photos: dict[str, tuple[int, str]] = {}
        self._filings: dict[str, Filing] = {}
        self._other_exams: dict[str, str] = {}
        self._outlying: set[str] = set()
        self._without_patient: list[str] = []
        self._visits: list[Visit] = []
        self._graded = {each.result: each for each in audited_visits(record, day=day.isoformat()) if each.verdict}
        query = "SELECT * FROM visits WHERE decided_on = ? AND model = ? ORDER BY id"
        for row in record.run(query, day.isoformat(), self._model.info.id):
            self._add(row)

    def write(self, options: Options, notes: Sequence[str]) -> None:
        state, model = self._record.folder, self._model
        predictions = self._predictions()
        settings = InferenceSettings(heatmaps=0, runtime=options.runtime, device="cpu")
        path = state / DAYS / f"{self._day}_{model.info.id}.html"
        write_screening_page(path, predictions, settings, self._pictures, notes=[*notes, *self._of_other_models()])
        if self._day == date.today():
            copy_file(path, state / REPORT)
            write_columns(state / PATIENTS, predictions.visit_columns)

    def _add(self, row: Row) -> None:
        if not row["patient"]:
            for stray in self._record.photos(row["id"]):
                self._photos[stray["name"]] = stray["id"], stray["file"]
                if stray["other_exam"]:
                    self._other_exams[stray["name"]] = "a document or another exam"
                else:
                    self._without_patient.append(stray["name"])
            return
        result = self._record.result(row["result"])
        self._visits.append(_with_verdict(result.visit, self._graded.get(row["result"])))
        self._without_patient += result.visit.unassigned
        for photo in result.photos:
            self._photos[photo.name], self._filings[photo.name] = (photo.id, photo.file), photo.filing
            if photo.other_exam:
                self._other_exams[photo.name] = photo.other_exam
            if photo.message == OUTLYING:
                self._outlying.add(photo.name)

    def _predictions(self) -> Predictions:
        model = self._model
        results: list[PhotoResult] = []
        features = []
        for name, (photo, _) in self._photos.items():
            result, own_features = self._scorer.stored(photo, name)
            results.append(result)
            if own_features is not None and name not in self._other_exams:
                features.append(own_features)
        strays = list(dict.fromkeys(self._without_patient))
        roster = Roster(filings=self._filings, other_exams=self._other_exams, without_patient=strays)
        predictions = Predictions(results, model, model.decisions, roster=roster)
        predictions.mark_outlying(self._outlying)
        predictions.visits = sorted(self._visits, key=lambda visit: visit.urgency != URGENT)
        scored = np.array([result.status == OK for result in predictions.results], bool)
        classes = {name: each[scored] for name, each in predictions.classes.items()}
        predictions.shift = check_shift(model, model.decisions, classes, np.array(features) if features else None)
        return predictions

    def _of_other_models(self) -> list[str]:
        query = "SELECT model, count(*) FROM visits WHERE decided_on = ? AND model != ? GROUP BY model"
        return [
            f"Model {model} decided {count} more visit(s) on this day. They are in {DAYS}/{self._day}_{model}.html."
            for model, count in self._record.run(query, self._day.isoformat(), self._model.info.id)
        ]

    def _pictures(self, rows: Sequence[int], _explained: object) -> Iterator[dict[str, Any]]:
        """Those that were made when each photo was scored. There are no heatmaps."""
        photos = list(self._photos.values())
        for rank, row in enumerate(rows):
            photo, file = photos[row]
            pictures: dict[str, Any] = {"thumbnail": "", "large": "", "layers": []}
            if rank < MAX_THUMBNAILS:
                pictures["thumbnail"] = self._record.value("SELECT thumbnail FROM scores WHERE photo = ?", photo)
            preview = preview_path(self._record.folder, file)
            if rank < MAX_LARGE and preview.is_file():
                pictures["large"] = data_uri(preview.read_bytes(), "jpeg")
            yield pictures


def _with_verdict(visit: Visit, graded: Graded | None) -> Visit:
    """A grader's referral joins the referrals. An overruled one stays among them, where its note is seen."""
    if graded is None:
        return visit
    verb = "overruled" if graded.overrules else "graded"
    note = f"{verb} by {', '.join(graded.graders)} on {graded.graded_on}: {graded.verdict}"
    decision = REFER if graded.verdict == REFER else visit.decision
    reasons = "; ".join(filter(None, (note, visit.reasons)))
    return replace(visit, decision=decision, reasons=reasons, doubts=[note, *visit.doubts])
