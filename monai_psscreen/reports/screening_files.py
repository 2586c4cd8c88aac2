"""The files that a screening run leaves."""

import logging

from monai_psscreen.errors import InputError, first_few
from monai_psscreen.reports.pictures import Pictures
from monai_psscreen.reports.screening_page import write_screening_page
from monai_psscreen.transforms.masks import is_predicted_mask
from monai_psscreen.utils.files import write_json
from monai_psscreen.utils.results import has_mark, publish
from monai_psscreen.utils.spreadsheet import write_columns
from monai_psscreen.workflows.predictions import VISIT_COLUMNS, Predictions
from monai_psscreen.workflows.screening import (
    MASKS,
    PATIENTS,
    PREDICTIONS,
    REPORT,
    SUMMARY,
    ScreeningJob,
)

logger = logging.getLogger(__name__)


def write_screening(job: ScreeningJob) -> None:
    """Write ``predictions.csv``, ``patients.csv``, ``summary.json`` and ``report.html`` from the job's journal."""
    folder, results = job.settings.output_dir, job.journal.read()
    lost = [name for name in job.names if name not in results]
    if lost:
        raise InputError(f"{folder} has no rows for {first_few(lost)}. All ranks must write to the same shared folder.")
    rows = [results[name] for name in job.names]
    predictions = Predictions(
        rows, job.model, job.decisions, masks=job.masks, roster=job.roster, one_eye=job.settings.one_eye
    )
    predictions.shift.log()
    for warning in predictions.file_warnings:
        logger.warning("%s", warning)
    staging = job.journal.staging
    for name in (PATIENTS, REPORT):  # An interrupted run with other settings may have left these.
        (staging / name).unlink(missing_ok=True)
    for name in job.masks.keys() & job.roster.other_exams.keys():
        (staging / job.masks[name]).unlink(missing_ok=True)
    write_columns(staging / PREDICTIONS, predictions.columns)
    if predictions.visits is not None:
        write_columns(staging / PATIENTS, predictions.visit_columns)
    summary = predictions.summary()
    write_json(staging / SUMMARY, summary)
    if job.settings.report:
        write_screening_page(staging / REPORT, predictions, job.settings, Pictures(job, predictions).draw)
    # An earlier run's file would pass for this run's. A user's file of the same name lacks the mark, and stays.
    marks = {PATIENTS: ",".join(VISIT_COLUMNS[:4]), REPORT: "<title>Screening report"}
    outdated = [name for name, mark in marks.items() if has_mark(folder / name, mark)]
    outdated += [str(path.relative_to(folder)) for path in (folder / MASKS).rglob("*.png") if is_predicted_mask(path)]
    publish(staging, folder, outdated=outdated)
    job.journal.discard()

    counts = summary["photos"]
    others = f", of which {counts['not_screened']} are other exams" if counts["not_screened"] else ""
    logger.info(
        "Scored %d photo(s), %d with a warning; %d file(s) not scored%s. Wrote the results to %s.",
        *(counts["scored"], counts["with_warning"], counts["not_scored"], others, folder),
    )
