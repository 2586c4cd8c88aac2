"""The evaluation report: one table of sites by diseases, which leads to each one's figures, curves and mistakes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_psscreen.metrics.bootstrap import Estimate
from monai_psscreen.metrics.clinical import MAX_SUBGROUPS, ClinicalMetrics
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.summary import MASKS, Key, sample_sizes
from monai_psscreen.metrics.weighted import confusion
from monai_psscreen.reports.curves import curves
from monai_psscreen.reports.cut_offs import describe_diseases
from monai_psscreen.reports.mistakes import Mistakes
from monai_psscreen.reports.pages import write_report
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.shift_report import ShiftReport


class Row(NamedTuple):
    """A row of figures by their names, and the ``counts`` that they rest on.

    Args:
        grade: from which a graded task counts as positive here.
        subgroup: its column and value; empty for the whole site.
    """

    grade: int | None
    subgroup: Key
    counts: dict[str, int]
    figures: dict[str, Estimate]


def write_evaluation_page(
    path: Path,
    evaluation: Evaluation,
    metrics: ClinicalMetrics,
    estimates: Mapping[Key, Estimate],
    counts: Mapping[str, Mapping[str, int | None]],
    shift: Mapping[str, ShiftReport],
) -> None:
    scores, results = metrics.scores, _Results(evaluation, metrics, estimates)
    sites = [
        {
            "name": dataset,
            "group": scores.groups[dataset],
            **counts[dataset],
            "units": len(set(scores.patients[rows])),  # These are patients, and photos that have none.
            "left_out": evaluation.collection.left_out[dataset],
            "shift": shift[dataset],
            "results": results.of(dataset, rows),
            "structures": results.of_masks(dataset),
        }
        for dataset, rows in scores.by_dataset().items()
    ]
    write_report(
        path,
        "evaluation.html",
        evaluation,
        _site_notes(shift) + _notes(evaluation, metrics),
        diseases=results.diseases,
        titles={name: task.display_name for name, task in evaluation.model.tasks.items()} | {REFERRAL: "Referral"},
        sites=sites,
        groups={key[1]: figures for key, figures in results.figures.items() if key[0] == "groups"},
        weakest=results.weakest(),
    )


class _Results:
    """Each site's figures, curves and mistakes, for the tasks that it labels and for referral."""

    def __init__(self, evaluation: Evaluation, metrics: ClinicalMetrics, estimates: Mapping[Key, Estimate]) -> None:
        self._tasks, self._metrics, self._counts = evaluation.model.tasks, metrics, metrics.counts()
        self.diseases = describe_diseases(self._tasks, evaluation.decisions)
        self._mistakes = Mistakes(evaluation, metrics, self.diseases)
        self.figures: dict[Key, dict[str, Estimate]] = {}
        for key, estimate in estimates.items():
            self.figures.setdefault(key[:-1], {})[key[-1]] = estimate

    def of(self, dataset: str, rows: np.ndarray) -> dict[str, dict[str, Any]]:
        results = {}
        for name in (*self._tasks, REFERRAL):
            if ("screening", dataset, name) in self._counts:
                binary = self._metrics.binary[name].take(rows)
                classes = binary if name == REFERRAL else self._metrics.scores.tasks[name].take(rows)
                results[name] = {
                    "rows": self._rows(dataset, name),
                    "curves": curves(binary, reliability=name != REFERRAL),  # Its score is no probability.
                    "confusion": confusion(classes, np.ones((1, len(rows))))[0].astype(int).tolist(),
                    "mistakes": self._mistakes.of(name, rows),
                }
        return results

    def of_masks(self, dataset: str) -> dict[str, tuple[int, dict[str, Estimate]]]:
        """For each structure, the number of photos and the figures."""
        return {
            key[3]: (size, self.figures[key[:-1]])
            for key, size in sample_sizes(self._metrics.scores).items()
            if key[1:3] == (dataset, MASKS)
        }

    def weakest(self) -> list[Key]:
        """The three pairs of site and task with the lowest AUC."""
        areas = {}
        for key, figures in self.figures.items():
            if key[0] == "datasets" and "AUC" in figures and figures["AUC"].value is not None:
                areas[key[1:]] = figures["AUC"].value
        return sorted(areas, key=areas.__getitem__)[:3] if len(areas) > 3 else []

    def _rows(self, dataset: str, name: str) -> list[Row]:
        """The task's own row comes first, then its other cut-offs, then the same for each subgroup."""
        rows = []
        for key, counts in self._counts.items():
            *part, _, site, cut = key
            task, grade = self._metrics.cuts.get(cut, (cut, None))
            if (site, task) == (dataset, name):
                figures = self.figures[key] | self.figures.get((*part, "datasets", site, cut), {})
                is_graded = name in self._tasks and self._tasks[name].graded
                rows.append(Row(grade if is_graded else None, tuple(part[1:]), counts, figures))
        return rows


def _site_notes(shift: Mapping[str, ShiftReport]) -> list[str]:
    """A warning that several sites share stands once."""
    sites: dict[str, list[str]] = {}
    for site, each in shift.items():
        for warning in each.warnings:
            sites.setdefault(warning, []).append(site)
    return [f"{', '.join(names)}: {warning}" for warning, names in sites.items()]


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
        titles = [evaluation.collection.tasks[name].display_name for name in evaluation.unscored]
        notes.append(f"Not scored, because the model has no output for them: {', '.join(titles)}.")
    for column in metrics.scores.subgroups.keys() - metrics.subgroups.keys():
        notes.append(f"No figures by {column}: it has more than {MAX_SUBGROUPS} values. Group them in the table.")
    return notes
