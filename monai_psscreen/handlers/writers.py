"""Writing the results of an evaluation or a screening run, on the first rank."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from monai_psscreen.errors import InputError, first_few
from monai_psscreen.metrics.clinical import ClinicalMetrics
from monai_psscreen.metrics.summary import nest, sample_sizes
from monai_psscreen.reports.predictions import VISIT_COLUMNS, Predictions
from monai_psscreen.reports.scores_table import SCORES, write_scores
from monai_psscreen.reports.screening_page import write_screening_page
from monai_psscreen.transforms.masks import is_predicted_mask
from monai_psscreen.utils.distributed import is_main
from monai_psscreen.utils.files import write_json
from monai_psscreen.utils.results import has_mark, publish, sole_writer
from monai_psscreen.utils.spreadsheet import write_columns
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.screening import (
    MASKS,
    PATIENTS,
    PREDICTIONS,
    REPORT,
    SUMMARY,
    ScreeningJob,
    match_copies_across_formats,
)

__all__ = ["EvaluationWriter", "ScreeningWriter"]

logger = logging.getLogger(__name__)


def _ours(folder: Path, marks: Mapping[str, str]) -> list[str]:
    """An earlier run's file would pass for this run's. A user's file of the same name lacks the mark, and stays."""
    return [name for name, mark in marks.items() if has_mark(folder / name, mark)]


class EvaluationWriter:
    """Write ``metrics.json``, ``scores.csv`` and ``report.html`` when a :class:`ScreeningEvaluator` completes.

    Args:
        plan: what is evaluated.
    """

    def __init__(self, plan: Evaluation) -> None:
        self._evaluation = plan

    def attach(self, engine: Engine) -> None:
        if is_main():
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._check_shift)  # so that it stands above the figures
            engine.add_event_handler(Events.COMPLETED, self._write)

    def _check_shift(self, engine: Any) -> None:
        engine.state.shift = self._evaluation.shift(engine.state.scores, engine.state.pooled_features)
        for dataset, shift in engine.state.shift.items():
            shift.log(f"{dataset}: ")

    def _write(self, engine: Any) -> None:
        evaluation, settings, scores = self._evaluation, self._evaluation.settings, engine.state.scores
        metrics = ClinicalMetrics(
            scores,
            evaluation.model.tasks,
            evaluation.decisions,
            prevalence=settings.prevalence,
            accuracy=evaluation.model.info.family == "gcnet",
        )
        estimates = metrics.estimate(resamples=settings.resamples, seed=settings.seed)
        counts = {
            dataset: {
                "photos": len(rows),
                "patients": len({evaluation.records[row].patient for row in rows} - {None}) or None,
            }
            for dataset, rows in scores.by_dataset().items()
        }
        rests_on = metrics.counts()
        sizes = sample_sizes(scores) | {
            (*key, name): count for key, row in rests_on.items() for name, count in row.items()
        }
        shift = engine.state.shift
        content = nest(sizes | {key: estimate.value for key, estimate in estimates.items()})
        content |= {
            "intervals": nest({key: estimate.interval for key, estimate in estimates.items()}),
            "counts": counts,
            **{
                key: {name: each.as_json()[key] for name, each in shift.items()}
                for key in ("site_shift", "positive_rate", "warnings")
            },
            "left_out": evaluation.collection.left_out,
            "not_scored": evaluation.unscored,
            "split": settings.split,
            "runtime": settings.runtime,
            "prevalence": settings.prevalence,
            "photos_trained_on": evaluation.seen,
            "model_id": evaluation.model.info.id,
            "weights_sha256": evaluation.model.info.weights_sha256,
            "decisions": evaluation.decisions.model_dump(),
        }
        for (kind, *names), row in rests_on.items():
            if kind == "screening" and row["left_out"]:
                logger.warning(
                    "%s leaves out %d photo(s) whose grades do not settle it.", " / ".join(names), row["left_out"]
                )
        staging = settings.output_dir / "evaluation.psscreen.partial"
        with sole_writer(settings.output_dir, wait=True):
            try:
                names = [record.name for record in evaluation.records]
                write_scores(staging / SCORES, scores, names, model_id=content["model_id"])
                write_json(staging / "metrics.json", content)
                if settings.report:
                    from monai_psscreen.reports.evaluation_page import write_evaluation_page  # loads scikit-learn

                    write_evaluation_page(staging / REPORT, evaluation, metrics, estimates, counts, shift)
                publish(
                    staging,
                    settings.output_dir,
                    outdated=_ours(settings.output_dir, {REPORT: "<title>Evaluation report"}),
                )
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        logger.info("Wrote the results to %s.", settings.output_dir)


class ScreeningWriter:
    """Write ``predictions.csv``, ``patients.csv`` and ``report.html`` when a :class:`FolderEvaluator` completes.

    Args:
        plan: older configs give one. The run itself comes from the evaluator.
    """

    def __init__(self, plan: object = None) -> None:
        del plan

    def attach(self, engine: Engine) -> None:
        if is_main():
            engine.add_event_handler(Events.COMPLETED, self._write)

    def _write(self, engine: Any) -> None:
        job: ScreeningJob = engine.state.job
        folder, results = job.settings.output_dir, job.journal.read()
        if lost := [name for name in job.names if name not in results]:
            raise InputError(
                f"{folder} has no rows for {first_few(lost)}. All ranks must write to the same shared folder."
            )
        rows = [results[name] for name in job.names]
        match_copies_across_formats(rows, job.roster, job.settings.dataset_dir)
        predictions = Predictions(
            rows, job.model, job.decisions, masks=job.masks, roster=job.roster, one_eye=job.settings.one_eye
        )
        predictions.shift.log()
        for warning in predictions.file_warnings:
            logger.warning("%s", warning)
        staging = job.journal.staging
        for name in (PATIENTS, REPORT):  # of an interrupted run with other settings
            (staging / name).unlink(missing_ok=True)
        for name in job.masks.keys() & job.roster.other_exams.keys():
            (staging / job.masks[name]).unlink(missing_ok=True)
        write_columns(staging / PREDICTIONS, predictions.columns)
        if predictions.visits is not None:
            write_columns(staging / PATIENTS, predictions.visit_columns)
        summary = predictions.summary()
        write_json(staging / SUMMARY, summary)
        if job.settings.report:
            write_screening_page(staging / REPORT, job, predictions, predictions.file_warnings)
        # Every release's patients.csv starts with these four columns.
        outdated = _ours(folder, {PATIENTS: ",".join(VISIT_COLUMNS[:4]), REPORT: "<title>Screening report"})
        outdated += [
            str(path.relative_to(folder)) for path in (folder / MASKS).rglob("*.png") if is_predicted_mask(path)
        ]
        publish(staging, folder, outdated=outdated)
        job.journal.discard()

        counts = summary["photos"]
        others = f", of which {counts['not_screened']} are other exams" if counts["not_screened"] else ""
        logger.info(
            "Scored %d photo(s), %d with a warning; %d file(s) not scored%s. Wrote the results to %s.",
            *(counts["scored"], counts["with_warning"], counts["not_scored"], others, folder),
        )
