"""An evaluation's photos, screened as a clinic's would be: by the same checks, and the same rules for a visit."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from monai_psscreen.data import Record
from monai_psscreen.data.filing.dates import from_typed
from monai_psscreen.data.filing.dicom_ids import DicomIds, read_dicom_ids
from monai_psscreen.data.filing.patients import DATE, EYE, VISIT, Filing
from monai_psscreen.data.filing.roster import make_roster, patients_from_dicom
from monai_psscreen.data.filing.sides import side_of_cell, side_within
from monai_psscreen.data.folder_dataset import OK, PhotoResult, examine
from monai_psscreen.errors import first_few
from monai_psscreen.metrics.referral import referral_needs
from monai_psscreen.metrics.scores import DECISION_CODES, NO_RESULT, Scores, Visits, numbered
from monai_psscreen.metrics.shift import fires_too_often
from monai_psscreen.structures import CUP_TO_DISC, NO_DISC_IN_MASK
from monai_psscreen.utils.text import fold, fold_identifier, is_no_answer
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.predictions import Predictions
from monai_psscreen.workflows.shift_report import ShiftReport

logger = logging.getLogger(__name__)

_CLOCK = re.compile(r"[ t_,]+\d\d?:\d\d.*")


class Outputs(NamedTuple):
    """The network's outputs, with a row for each photo of the evaluation."""

    logits: np.ndarray
    pooled_features: np.ndarray | None
    measurements: Mapping[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Screened:
    """An evaluation's scores, with screening's decisions and the subgroups that DICOM files give.

    Args:
        visits, messages: those of ``scores``, which has them for certain here.
        has_patient: which photos have. The others stand for a patient each.
        shift: how each dataset compares with the model's training photos.
        dates: each photo's, in ISO form; empty if it is not known.
    """

    scores: Scores
    visits: Visits
    messages: np.ndarray
    has_patient: np.ndarray
    shift: dict[str, ShiftReport]
    dates: np.ndarray


def screen_evaluation(evaluation: Evaluation, scores: Scores, outputs: Outputs) -> Screened:
    """Each dataset is screened as a folder of its own."""
    records, model, settings = evaluation.records, evaluation.model, evaluation.settings
    patients, decisions, shift = scores.patients.copy(), np.zeros(len(records), int), {}
    ids, dates, messages = np.full((3, len(records)), "", object)
    has_patient = np.zeros(len(records), bool)
    subgroups = {column: values.copy() for column, values in scores.subgroups.items()}
    for dataset, rows in scores.by_dataset().items():
        own = [records[row] for row in rows]
        names = [record.name for record in own]
        folder = own[0].path.parents[len(PurePosixPath(names[0]).parts) - 1]
        headers = read_dicom_ids(folder, names)
        roster = make_roster(names, headers, _filings(own, patients_from_dicom(headers, visit=settings.dicom_visit)))
        results = _results(evaluation, rows, outputs)
        predictions = Predictions(results, model, evaluation.decisions, roster=roster, one_eye=settings.one_eye)

        visit_of = {
            name: visit for visit in predictions.visits or [] for name in visit.files if name not in visit.unassigned
        }
        for index, (row, name) in enumerate(zip(rows, names, strict=True)):
            visit = visit_of.get(name)
            if visit:
                has_patient[row], patients[row] = True, visit.patient
                ids[row] = f"{visit.issuer} {visit.visit}".strip()
            decisions[row] = DECISION_CODES.get(visit.decision if visit else predictions.decision(index), NO_RESULT)
            dates[row], messages[row] = roster.filing(name).date, predictions.results[index].message
        _add_dicom_subgroups(subgroups, [headers.get(name, DicomIds()) for name in names], rows, len(records))
        shift[dataset] = _in_view_of_labels(predictions.shift, evaluation, scores.take(rows))

    numbers, rule = numbered(scores.datasets, patients, ids), evaluation.decisions.rule(model.tasks)
    visits = Visits(ids, referral_needs([record.labels for record in records], numbers, model.tasks, rule), decisions)
    scores = replace(scores, patients=patients, subgroups=subgroups, messages=messages, visits=visits)
    return Screened(scores=scores, visits=visits, messages=messages, has_patient=has_patient, shift=shift, dates=dates)


def _results(evaluation: Evaluation, rows: np.ndarray, outputs: Outputs) -> list[PhotoResult]:
    """The photos are read again, because a cache holds neither what was odd about a file nor its framing."""

    def result_of(row: int) -> PhotoResult:
        record = evaluation.records[row]
        result = examine(record.name, record.path, evaluation.model, {record.name: record.box} if boxed else None)[0]
        if result.status == OK:
            result.logits = outputs.logits[row]
            result.measurements = {name: float(values[row]) for name, values in outputs.measurements.items()}
            if np.isnan(result.measurements.get(CUP_TO_DISC) or 0):
                result.warn(NO_DISC_IN_MASK)
            if outputs.pooled_features is not None:
                result.pooled_features = outputs.pooled_features[row].tolist()
        return result

    boxed = any(evaluation.records[row].box for row in rows)
    return list(map_in_threads(result_of, rows.tolist()))


def _filings(records: Sequence[Record], from_dicom: Mapping[str, Filing]) -> dict[str, Filing]:
    """As in screening, a header gives the visit unless the table gives one, or another patient."""
    filings, no_sides = {}, set()
    for record in records:
        details = {name: cell for name, cell in record.details.items() if not is_no_answer(cell)}
        eye = details.get(EYE, "")
        side = side_of_cell(record.eye) or side_within(record.eye) or side_of_cell(eye) or side_within(eye)
        if eye and not side and not record.eye:
            no_sides.add(eye)
        filing = from_dicom.get(record.name)
        if record.patient is not None:
            is_same_patient = filing is not None and fold_identifier(filing.patient) == record.patient
            if filing is None or not is_same_patient or details.keys() & {VISIT, DATE}:
                filing = _from_details(details)
            filing = replace(filing, patient=record.patient)
        if filing is not None:
            filings[record.name] = replace(filing, eye=side)
    if no_sides:
        message = "%s: the eye column's %s name no side, so they are not used. Write left or right."
        logger.warning(message, records[0].dataset, first_few(sorted(map(repr, no_sides))))
    return filings


def _from_details(details: Mapping[str, str]) -> Filing:
    visit, typed = fold_identifier(details.get(VISIT, "")), details.get(DATE, "")
    try:
        time = from_typed(typed)
    except ValueError:  # A day such as 03/04/2026 tells visits apart, whichever month it means.
        return Filing(visit=visit or _CLOCK.sub("", fold(typed)))
    day = time.partition("T")[0]
    return Filing(visit=visit or day, date=day, time=time)


def _add_dicom_subgroups(
    subgroups: dict[str, np.ndarray], headers: Sequence[DicomIds], rows: np.ndarray, photos: int
) -> None:
    """Sex and age, unless the dataset has subgroups of those names already."""
    for name in ("sex", "age"):
        values = [getattr(header, name) for header in headers]
        if any(values):
            column = next((column for column in subgroups if fold(column) == name), name)
            subgroups.setdefault(column, np.full(photos, None, object))
            if subgroups[column][rows[0]] is None:
                subgroups[column][rows] = values


def _in_view_of_labels(shift: ShiftReport, evaluation: Evaluation, scores: Scores) -> ShiftReport:
    """Screening can only suspect false alarms, and advise a labelled sample. Here the labels can tell."""
    site_shift = shift.site_shift
    if site_shift.differs:
        site_shift = site_shift._replace(
            message="These photos are unlike the model's training photos, as those of another camera or clinic are. "
            "If the figures fall short, calibrate or fine-tune it on other photos from here."
        )
    warnings = [] if site_shift.differs is False else [site_shift.message]
    for name, rate in shift.positive_rate.items():
        task, expected = evaluation.model.tasks[name], shift.expected_rate.get(name)
        if not task.refers or expected is None or not fires_too_often(rate, expected, len(scores.datasets)):
            continue
        labels = scores.tasks[name]
        binary = labels.from_grade(evaluation.decisions.referable_grade(task))
        flagged = labels.known & (binary.decisions == 1)
        right = np.sum(flagged & binary.possible[:, 1])
        verdict = f"The labels bear out {right} of {flagged.sum()} flags."
        warnings.append(
            f"{task.display_name} is flagged in {rate:.0%} of these photos, where the model expects {expected:.0%}. "
            + (verdict if flagged.any() else "No label here says whether those flags are right.")
        )
    return replace(shift, site_shift=site_shift, warnings=warnings)
