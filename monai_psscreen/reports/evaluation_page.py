"""The evaluation report: who would be sent home, a table of sites by diseases, and each site's details."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_psscreen.data.labels.datasets_file import StudyFacts
from monai_psscreen.metrics.bootstrap import Estimate
from monai_psscreen.metrics.clinical import ClinicalMetrics
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.subgroups import MIN_PATIENTS
from monai_psscreen.metrics.summary import MASKS, Key
from monai_psscreen.metrics.weighted import confusion
from monai_psscreen.reports.curves import curves
from monai_psscreen.reports.cut_offs import describe_diseases
from monai_psscreen.reports.mistakes import Mistakes
from monai_psscreen.reports.pages import write_report
from monai_psscreen.tasks import NORMAL
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.screened import Screened


class Row(NamedTuple):
    """A row of figures by their names, and the ``counts`` that they rest on.

    Args:
        name: its key in ``metrics.json``.
        grade: from which a graded task counts as positive here.
        subgroup: its column and value; empty for the whole site.
        differences: from the subgroup ``reference``.
    """

    name: str
    grade: int | None
    subgroup: Key
    counts: dict[str, int]
    figures: dict[str, Estimate]
    reference: str | None
    differences: dict[str, Estimate]


def write_evaluation_page(
    path: Path,
    evaluation: Evaluation,
    screened: Screened,
    metrics: ClinicalMetrics,
    estimates: Mapping[Key, Estimate],
    content: Mapping[str, Any],
) -> None:
    """``content`` is that of ``metrics.json``."""
    results = _Results(evaluation, screened, metrics, estimates)
    sites: list[dict[str, Any]] = []
    for dataset, rows in screened.scores.by_dataset().items():
        months = sorted({date[:7] for date in screened.dates[rows] if date})
        masks = content["datasets"].get(dataset, {}).get(MASKS, {})
        sites.append(
            {
                "name": dataset,
                "group": screened.scores.groups[dataset],
                **content["counts"][dataset],
                "months": list(dict.fromkeys(months[:1] + months[-1:])),
                "left_out": _left_out(content["left_out"][dataset], is_shared=not evaluation.settings.mistakes),
                "corrected": content["corrected_labels"].get(dataset, {}),
                "flow": content["flow"][dataset],
                "ungradable": estimates["flow", dataset, "ungradable"],
                "subgroups": {
                    (column, value): part["counts"][dataset]
                    for column, by_value in content.get("subgroups", {}).items()
                    for value, part in by_value.items()
                    if dataset in part["counts"]
                },
                "shift": screened.shift[dataset],
                "results": results.of(dataset),
                "structures": {
                    name: (mask["n"], results.figures["datasets", dataset, MASKS, name]) for name, mask in masks.items()
                },
            }
        )
    site_warnings = _by_sites({site: each.warnings for site, each in screened.shift.items()})
    write_report(
        path,
        "evaluation.html",
        evaluation.model,
        content["cautions"],
        settings=evaluation.settings,
        decisions=evaluation.decisions,
        diseases=results.diseases,
        titles={disease.name: disease.title for disease in results.diseases},
        tasks=evaluation.model.tasks,
        sites=sites,
        remarks=content["notes"] + [f"{names}: {warning}" for warning, names in site_warnings.items()],
        weighted=content["weighted"],
        facts={
            (name, field.description): _by_sites({site: [facts[name]] for site, facts in content["study"].items()})
            for name, field in StudyFacts.model_fields.items()
        },
        groups={key[1]: figures for key, figures in results.figures.items() if key[0] == "groups"},
        weakest=_weakest(sites),
        min_patients=MIN_PATIENTS,
    )


class _Results:
    """Each site's figures, curves and mistakes, for referral and for the tasks that it labels."""

    def __init__(
        self, evaluation: Evaluation, screened: Screened, metrics: ClinicalMetrics, estimates: Mapping[Key, Estimate]
    ) -> None:
        self._tasks, self._metrics = evaluation.model.tasks, metrics
        self.diseases = describe_diseases(self._tasks, evaluation.decisions)
        self._mistakes = Mistakes(evaluation, screened, self.diseases)
        self.figures: dict[Key, dict[str, Estimate]] = {}
        for key, estimate in estimates.items():
            self.figures.setdefault(key[:-1], {})[key[-1]] = estimate

    def of(self, dataset: str) -> dict[str, dict[str, Any]]:
        scores = self._metrics.scores
        results: dict[str, dict[str, Any]] = {}
        for name in (REFERRAL, *self._tasks):
            rows = self._rows(dataset, name)
            if not rows:
                continue
            lead = _lead([row for row in rows if not row.subgroup])
            cell, cut = self._metrics.cells["screening", dataset, lead.name], self._metrics.cuts.get(lead.name)
            results[name] = {"rows": rows, "lead": lead, "mistakes": self._mistakes.of(cell, cut)}
            if cut is not None:
                classes = scores.tasks[name].take(cell.rows) if lead.name == name else cell.binary
                results[name] |= {
                    "curves": curves(cell.binary, scores.sample_weights()[cell.rows]),
                    "confusion": confusion(classes, np.ones((1, len(cell.rows))))[0].astype(int).tolist(),
                    "overall": self.figures["datasets", dataset, name],
                }
        return results

    def _rows(self, dataset: str, name: str) -> list[Row]:
        """The task's own row comes first, then its other cut-offs, then the same for each subgroup."""
        rows = []
        for key, cell in self._metrics.cells.items():
            *part, _, site, row = key
            task, grade = self._metrics.cuts.get(row, (row, None))
            if (site, task) == (dataset, name) and row != NORMAL:
                rows.append(
                    Row(
                        name=row,
                        grade=grade if name in self._tasks and self._tasks[name].graded else None,
                        subgroup=tuple(part[1:]),
                        counts=cell.counts(),
                        figures=self.figures[key],
                        reference=self._metrics.references.get((*part[1:2], site)),
                        differences=self.figures.get((*part, "differences", site, row), {}),
                    )
                )
        return rows


def _lead(rows: list[Row]) -> Row:
    """The row that stands for a task: the referable grade's, unless coarse labels keep most cases out of that."""
    if rows[0].counts["left_out"] <= rows[0].counts["positives"]:
        return rows[0]
    return min(rows, key=lambda row: row.counts["left_out"])


def _weakest(sites: list[dict[str, Any]]) -> list[Key]:
    """The three pairs of site and task with the lowest AUC."""
    areas = {
        (site["name"], name): result["lead"].figures["AUC"].value
        for site in sites
        for name, result in site["results"].items()
        if name != REFERRAL and result["lead"].figures["AUC"].value is not None
    }
    return list(sorted(areas, key=areas.__getitem__)[:3]) if len(areas) > 3 else []


def _by_sites(texts: Mapping[str, list[Any]]) -> dict[Any, str]:
    """A text that several sites share stands once, with their names."""
    sites = defaultdict(list)
    for site, own in texts.items():
        for text in own:
            sites[text].append(site)
    return {text: ", ".join(names) for text, names in sites.items()}


def _left_out(counts: Mapping[str, int], *, is_shared: bool) -> list[tuple[str, int]]:
    """After its colon a reason quotes a cell, which may be a patient's id."""
    return [(reason.partition(":")[0] if is_shared else reason, count) for reason, count in counts.items()]
