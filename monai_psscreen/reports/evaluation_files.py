"""The files that an evaluation leaves."""

import logging
import shutil
from collections.abc import Mapping
from typing import Any

from monai_psscreen.metrics.clinical import ClinicalMetrics
from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.summary import nest, sample_sizes
from monai_psscreen.reports.scores_table import SCORES, write_scores
from monai_psscreen.utils.files import write_json
from monai_psscreen.utils.results import has_mark, publish, sole_writer
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.screening import REPORT
from monai_psscreen.workflows.shift_report import ShiftReport

logger = logging.getLogger(__name__)


def write_evaluation(evaluation: Evaluation, scores: Scores, shift: Mapping[str, ShiftReport]) -> None:
    """Write ``metrics.json``, ``scores.csv`` and ``report.html``. ``shift`` has a report for each dataset."""
    settings, model = evaluation.settings, evaluation.model
    metrics = ClinicalMetrics(
        scores, model.tasks, evaluation.decisions, prevalence=settings.prevalence, accuracy=model.info.family == "gcnet"
    )
    estimates = metrics.estimate(resamples=settings.resamples, seed=settings.seed)
    counts = {}
    for dataset, rows in scores.by_dataset().items():
        patients = {evaluation.records[row].patient for row in rows} - {None}
        counts[dataset] = {"photos": len(rows), "patients": len(patients) or None}
    content = nest(_sample_sizes(metrics) | {key: estimate.value for key, estimate in estimates.items()})
    content |= {"intervals": nest({key: estimate.interval for key, estimate in estimates.items()}), "counts": counts}
    for key in ("site_shift", "positive_rate", "warnings"):
        content[key] = {dataset: report.as_json()[key] for dataset, report in shift.items()}
    content |= {
        "left_out": evaluation.collection.left_out,
        "not_scored": evaluation.unscored,
        "split": settings.split,
        "runtime": settings.runtime,
        "prevalence": settings.prevalence,
        "photos_trained_on": evaluation.seen,
        "model_id": model.info.id,
        "weights_sha256": model.info.weights_sha256,
        "decisions": evaluation.decisions.model_dump(),
    }

    folder, names = settings.output_dir, [record.name for record in evaluation.records]
    staging = folder / "evaluation.psscreen.partial"
    with sole_writer(folder, wait=True):
        try:
            write_scores(staging / SCORES, scores, names, model_id=model.info.id)
            write_json(staging / "metrics.json", content)
            if settings.report:
                from monai_psscreen.reports.evaluation_page import write_evaluation_page  # It is slow to import.

                write_evaluation_page(staging / REPORT, evaluation, metrics, estimates, counts, shift)
            publish(staging, folder, outdated=[REPORT] if has_mark(folder / REPORT, "<title>Evaluation report") else [])
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    logger.info("Wrote the results to %s.", folder)


def _sample_sizes(metrics: ClinicalMetrics) -> dict[tuple[str, ...], Any]:
    """What each figure rests on. Photos that a figure leaves out get a warning."""
    sizes: dict[tuple[str, ...], Any] = dict(sample_sizes(metrics.scores))
    for key, row in metrics.counts().items():
        sizes |= {(*key, name): count for name, count in row.items()}
        if key[0] == "screening" and row["left_out"]:
            message = "%s leaves out %d photo(s) whose grades do not settle it."
            logger.warning(message, " / ".join(key[1:]), row["left_out"])
    return sizes
