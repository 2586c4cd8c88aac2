"""The evaluation report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monai_psscreen.data.folder_dataset import jpeg_uri
from monai_psscreen.metrics.bootstrap import Estimate
from monai_psscreen.metrics.clinical import MAX_SUBGROUPS, ClinicalMetrics
from monai_psscreen.metrics.summary import MASKS, Key, sample_sizes
from monai_psscreen.reports.figures import task_figure
from monai_psscreen.reports.pages import describe_thresholds, write_page
from monai_psscreen.reports.scores_table import label_text
from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.trust import Trust


def write_evaluation_page(
    path: Path,
    evaluation: Evaluation,
    metrics: ClinicalMetrics,
    estimates: Mapping[Key, Estimate],
    counts: Mapping[str, Mapping[str, int | None]],
    trust: Mapping[str, Trust],
) -> None:
    scores, sizes, masks = (
        metrics.scores,
        {key: row["n"] for key, row in metrics.counts().items()},
        sample_sizes(metrics.scores),
    )
    datasets = [
        {
            "name": dataset,
            "group": scores.groups[dataset],
            **counts[dataset],
            "left_out": evaluation.collection.left_out[dataset],
            "tasks": [
                _task(evaluation, metrics, name, rows)
                for name in metrics.binary
                if ("screening", dataset, name) in sizes
            ],
            "structures": {
                name: masks[key]
                for name in scores.overlaps
                if (key := ("datasets", dataset, MASKS, name, "n")) in masks
            },
            "subgroups": {
                column: list(values)
                for column, values in metrics.subgroups.items()
                if scores.subgroups[column][rows[0]] is not None
            },
        }
        for dataset, rows in scores.by_dataset().items()
    ]
    write_page(
        path,
        "evaluation.html",
        model=evaluation.model.info,
        settings=evaluation.settings,
        notes=[f"{name}: {warning}" for name, each in trust.items() for warning in each.warnings]
        + _notes(evaluation, metrics),
        estimates=estimates,
        sizes=sizes,
        groups=dict.fromkeys(dataset["group"] for dataset in datasets),
        datasets=datasets,
        thresholds=describe_thresholds(evaluation.model.tasks, evaluation.decisions),
        margin=evaluation.decisions.referral_margin,
    )


def _notes(evaluation: Evaluation, metrics: ClinicalMetrics) -> list[str]:
    notes = []
    if evaluation.seen is None:
        notes.append("The bundle has no full record of the training photos, so an overlap cannot be ruled out.")
    elif evaluation.seen:
        notes.append(f"The model was trained on {evaluation.seen} of these photos, so its figures are too good.")
    fitted_on = evaluation.model.info.origin.calibration
    if (
        fitted_on
        and fitted_on.split == evaluation.settings.split
        and set(fitted_on.datasets) & set(metrics.scores.datasets)
    ):
        notes.append(
            "The thresholds were fitted on this split of a dataset of the same name, so the figures may be too good."
        )
    if evaluation.unscored:
        notes.append(f"Not scored, because the model has no output for them: {', '.join(evaluation.unscored)}.")
    for column in metrics.scores.subgroups.keys() - metrics.subgroups.keys():
        notes.append(f"No figures by {column}: it has more than {MAX_SUBGROUPS} values. Group them in the table.")
    return notes


def _task(evaluation: Evaluation, metrics: ClinicalMetrics, name: str, rows: np.ndarray) -> dict[str, Any]:
    binary = metrics.binary[name].take(rows)
    if name not in metrics.scores.tasks:  # a margin or a further cut-off
        return {"name": name, "title": name, "figure": task_figure(binary, binary, reliability=False), "mistakes": []}
    task, definition = metrics.scores.tasks[name].take(rows), evaluation.model.tasks[name]
    wrong = np.flatnonzero(~task.possible[np.arange(len(rows)), task.decisions])
    worst = wrong[np.argsort((task.probabilities * task.possible).sum(1)[wrong])][: evaluation.settings.mistakes]
    mistakes = [
        {
            "name": (record := evaluation.records[rows[index]]).name,
            "picture": jpeg_uri(
                prepare_photo(record.path, size=192, crop=evaluation.model.crop, box=record.box).pixels
            ),
            "label": label_text(task.possible[index]),
            "decision": task.decisions[index],
        }
        for index in worst
    ]
    title = (
        f"{name} (referable from grade {evaluation.decisions.referable_grade(definition)})"
        if definition.graded
        else name
    )
    return {"name": name, "title": title, "figure": task_figure(task, binary), "mistakes": mistakes}
