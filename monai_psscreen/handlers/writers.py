"""Writing the results of an evaluation or a screening run, on the first rank."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from monai_psscreen._distributed import is_main
from monai_psscreen._files import write_json
from monai_psscreen._spreadsheet import write_columns, write_csv
from monai_psscreen.data.folder_dataset import OK
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.metrics.clinical import ClinicalMetrics
from monai_psscreen.metrics.summary import nest, sample_sizes
from monai_psscreen.reports.predictions import Predictions, Referral
from monai_psscreen.reports.scores_table import SCORES, write_scores
from monai_psscreen.reports.screening_page import ScreeningPage
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.screening import PATIENTS, PREDICTIONS, REPORT, ScreeningJob, photos_without_patient

__all__ = ["EvaluationWriter", "ScreeningWriter"]

logger = logging.getLogger(__name__)

_OWN_PAGE = 'content="monai_psscreen'


def _remove_outdated(path: Path, mark: str) -> None:
    """An earlier run's file would pass for this run's. A user's file of the same name lacks the mark, and stays."""
    if path.is_file():
        with path.open("rb") as file:
            ours = mark.encode() in file.read(200)
        if ours:
            path.unlink()


class EvaluationWriter:
    """Write ``metrics.json``, ``scores.csv`` and ``report.html`` when a :class:`ScreeningEvaluator` completes.

    Args:
        plan: what is evaluated.
    """

    def __init__(self, plan: Evaluation) -> None:
        self._evaluation = plan

    def attach(self, engine: Engine) -> None:
        if is_main():
            engine.add_event_handler(Events.COMPLETED, self._write)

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
        sizes = sample_sizes(scores) | {(*key, "n"): size for key, size in metrics.sizes().items()}
        content = nest(sizes | {key: estimate.value for key, estimate in estimates.items()})
        content |= {
            "intervals": nest({key: estimate.interval for key, estimate in estimates.items()}),
            "counts": counts,
            "left_out": evaluation.collection.left_out,
            "not_scored": evaluation.unscored,
            "split": settings.split,
            "runtime": settings.runtime,
            "prevalence": settings.prevalence,
            "photos_trained_on": evaluation.seen,
            "weights_sha256": evaluation.model.info.weights_sha256,
            "decisions": evaluation.decisions.model_dump(),
        }
        write_scores(settings.output_dir / SCORES, scores, [record.name for record in evaluation.records])
        write_json(settings.output_dir / "metrics.json", content)
        if settings.report:
            from monai_psscreen.reports.evaluation_page import write_evaluation_page  # loads Matplotlib

            write_evaluation_page(settings.output_dir / REPORT, evaluation, metrics, estimates, counts)
        else:
            _remove_outdated(settings.output_dir / REPORT, _OWN_PAGE)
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
        predictions = Predictions([results[name] for name in job.names], job.model, job.decisions, masks=job.masks)
        write_columns(folder / PREDICTIONS, predictions.columns)

        notes = []
        referrals = None
        if job.patients is None:
            _remove_outdated(folder / PATIENTS, ",".join(Referral._fields))
        else:
            referrals = predictions.referrals(job.patients)
            write_csv(folder / PATIENTS, Referral._fields, referrals)
            notes += photos_without_patient(job.settings, job.names, job.patients)
        if job.settings.report:
            ScreeningPage(job, predictions).write(folder / REPORT, referrals, notes)
        else:
            _remove_outdated(folder / REPORT, _OWN_PAGE)
        job.journal.discard()

        tally = Counter((result.status == OK, bool(result.message)) for result in predictions.results)
        scored = tally[True, False] + tally[True, True]
        logger.info(
            "Scored %d photo(s), %d with a warning; %d file(s) not scored. Wrote the results to %s.",
            *(scored, tally[True, True], tally[False, True], folder),
        )
