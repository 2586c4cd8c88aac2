"""The files that an evaluation leaves."""

import logging
import shutil
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from monai_psscreen.metrics.clinical import ClinicalMetrics
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.scores import NO_RESULT, numbered
from monai_psscreen.metrics.subgroups import MAX_SUBGROUPS, MIN_PATIENTS
from monai_psscreen.metrics.summary import Key, nest, sample_sizes
from monai_psscreen.referral.visits import NO_REFERRAL, RETAKE
from monai_psscreen.reports.scores_table import DECISION_NAMES, NEED_NAMES, SCORES, write_scores
from monai_psscreen.transforms.quality import cause_of
from monai_psscreen.utils.files import write_json
from monai_psscreen.utils.results import has_mark, publish, sole_writer
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.screened import Screened
from monai_psscreen.workflows.screening import REPORT

logger = logging.getLogger(__name__)

METRICS = "metrics.json"


def write_evaluation(evaluation: Evaluation, screened: Screened) -> None:
    """Write ``metrics.json``, ``scores.csv`` and ``report.html``."""
    settings, model, scores = evaluation.settings, evaluation.model, screened.scores
    metrics = ClinicalMetrics(
        scores,
        model.tasks,
        evaluation.decisions,
        prevalence=settings.prevalence,
        accuracy=model.info.family == "gcnet",
        hide_small=not settings.mistakes,
    )
    estimates = metrics.estimate(resamples=settings.resamples, seed=settings.seed)
    counts = _counts(evaluation, screened, metrics)
    content = nest(counts | {key: estimate.value for key, estimate in estimates.items()})
    content["intervals"] = nest({key: estimate.interval for key, estimate in estimates.items()})
    for key in ("site_shift", "positive_rate", "warnings"):
        content[key] = {dataset: report.as_json()[key] for dataset, report in screened.shift.items()}
    corrected = evaluation.collection.corrected_in(evaluation.records)
    content |= {
        "subgroup_references": nest(metrics.references),
        "left_out": evaluation.collection.left_out,
        "corrected_labels": corrected,
        "not_scored": evaluation.unscored,
        "cautions": _cautions(evaluation, corrected),
        "notes": _notes(evaluation, screened, metrics),
        "study": {dataset: evaluation.collection.facts(dataset) for dataset in scores.by_dataset()},
        "split": settings.split,
        "runtime": settings.runtime,
        "prevalence": settings.prevalence,
        "one_eye": settings.one_eye,
        "weighted": scores.weights is not None,
        "photos_trained_on": evaluation.seen,
        "model_id": model.info.id,
        "weights_sha256": model.info.weights_sha256,
        "decisions": evaluation.decisions.model_dump(),
    }
    _log(content)

    folder, names = settings.output_dir, [record.name for record in evaluation.records]
    staging = folder / "evaluation.psscreen.partial"
    with sole_writer(folder, wait=True):
        try:
            write_scores(staging / SCORES, scores, names, model_id=model.info.id)
            write_json(staging / METRICS, content)
            if settings.report:
                from monai_psscreen.reports.evaluation_page import write_evaluation_page  # It is slow to import.

                write_evaluation_page(staging / REPORT, evaluation, screened, metrics, estimates, content)
            publish(staging, folder, outdated=[REPORT] if has_mark(folder / REPORT, "<title>Evaluation report") else [])
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    logger.info("Wrote the results to %s.", folder)


def _counts(evaluation: Evaluation, screened: Screened, metrics: ClinicalMetrics) -> dict[Key, Any]:
    """What each figure rests on, and what became of each dataset's photos and visits."""
    scores, visits = screened.scores, screened.visits
    counts: dict[Key, Any] = dict(sample_sizes(scores))
    for key, cell in metrics.cells.items():
        counts |= {(*key, name): count for name, count in cell.counts().items()}
    for dataset, rows in scores.by_dataset().items():
        own: dict[Key, np.ndarray] = {("counts", dataset): rows}
        for column, by_value in metrics.subgroups.items():
            own |= {
                ("subgroups", column, value, "counts", dataset): np.intersect1d(part, rows)
                for value, part in by_value.items()
            }
        for key, part in own.items():
            if len(part):
                patients = set(scores.patients[part[screened.has_patient[part]]])
                counts[key] = {"photos": len(part), "patients": len(patients) or None}

        first = scores.one_of_each_visit(rows)
        found = Counter(zip(visits.needs[first].tolist(), visits.decisions[first].tolist(), strict=True))
        by_need = {
            need_name: {name: found[need, code] for code, name in DECISION_NAMES.items()}
            for need, need_name in NEED_NAMES.items()
        }
        warnings = Counter(cause_of(message) for message in screened.messages[rows] if message)
        counts["flow", dataset] = {
            "other_splits": sum(record.dataset == dataset for record in evaluation.collection.records) - len(rows),
            "photo_warnings": dict(warnings.most_common()),
            "visits": len(first),
            "decisions": {name: sum(each[name] for each in by_need.values()) for name in DECISION_NAMES.values()},
            "referral_needed": by_need,
        }
    return counts


def _cautions(evaluation: Evaluation, corrected: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Why the figures may be too good. They go wherever the figures go."""
    cautions = []
    if evaluation.seen is None:
        cautions.append("The bundle has no full record of the training photos, so an overlap cannot be ruled out.")
    elif evaluation.seen:
        cautions.append(f"The model was trained on {evaluation.seen} of these photos, so its figures are too good.")
    fitted_on, datasets = evaluation.model.info.origin.calibration, {record.dataset for record in evaluation.records}
    if fitted_on and fitted_on.split == evaluation.settings.split and datasets.intersection(fitted_on.datasets):
        cautions.append(
            "The thresholds were fitted on this split of a dataset of the same name, so the figures may be too good."
        )
    for dataset, by_task in corrected.items():
        cautions.append(
            f"{dataset}: corrections changed {sum(by_task.values())} label(s) of this split "
            f"({', '.join(f'{count} of {task}' for task, count in by_task.items())}). "
            "If their grader saw a model's answers, the figures are too good."
        )
    return cautions


def _notes(evaluation: Evaluation, screened: Screened, metrics: ClinicalMetrics) -> list[str]:
    """What else a reader would not expect."""
    scores, visits, notes = screened.scores, screened.visits, []
    numbers = numbered(scores.datasets, scores.patients, visits.ids)
    for name in evaluation.unscored:
        task = evaluation.collection.tasks[name]
        grade = evaluation.decisions.referable_grade(task)
        ill = np.array([min(record.labels.get(name, (0,))) >= grade for record in evaluation.records])
        notes.append(f"{task.display_name} is not scored, because the model has no output for it.")
        if task.refers and ill.any():
            sent_home = len(set(numbers[ill & (visits.decisions == 0)]))
            notes[-1] += f" Of the {len(set(numbers[ill]))} visits that have it, {sent_home} would be sent home."
    with_warning = np.isin(numbers, numbers[screened.messages != ""])
    for dataset, rows in scores.by_dataset().items():
        lacking = set(numbers[rows[(visits.decisions[rows] == NO_RESULT) & ~with_warning[rows]]])
        if lacking:
            remedy = "" if evaluation.settings.one_eye else " If one eye is enough there, evaluate with --one-eye."
            notes.append(f"{dataset}: {len(lacking)} visit(s) get no result because an eye was not seen.{remedy}")
    for column, by_value in metrics.subgroups.items():
        shown = {dataset for rows in by_value.values() for dataset in scores.datasets[rows]}
        given = {dataset for dataset, value in zip(scores.datasets, scores.subgroups[column], strict=True) if value}
        if given - shown:
            reason = f"it has over {MAX_SUBGROUPS} values" if evaluation.settings.mistakes else "this is for sharing"
            notes.append(
                f"{', '.join(sorted(given - shown))}: no figures by {column}, because {reason}, "
                f"and no value has {MIN_PATIENTS} patients."
            )
    if scores.weights is not None:
        notes.append("Shares and curves are weighted for the sampling. Counts are those of the sample.")
    return notes


def _log(content: Mapping[str, Any]) -> None:
    for line in (*content["cautions"], *content["notes"]):
        logger.warning("%s", line)
    for dataset, rows in content["screening"].items():
        for name, row in rows.items():
            if name != REFERRAL and row["left_out"]:
                message = "%s / %s leaves out %d photo(s) whose grades do not settle it."
                logger.warning(message, dataset, name, row["left_out"])
        row, flow = rows[REFERRAL], content["flow"][dataset]
        parts = [f"{flow['decisions'][RETAKE]} of all {flow['visits']} visits get no result"]
        if row["positives"]:
            parts.insert(0, f"{row['missed']} of {row['positives']} diseased visits would be sent home")
        if row["left_out"]:
            sent_home = sum(flow["referral_needed"][need][NO_REFERRAL] for need in ("maybe", "unknown"))
            parts.append(f"{sent_home} of the {row['left_out']} that the labels do not settle would be sent home")
        logger.info("%s: %s.", dataset, "; ".join(parts))
