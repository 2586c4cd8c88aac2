"""Gathering the figures of a study's finished runs."""

import json
from statistics import mean, stdev
from typing import Any

from monai_psscreen.apps.study.runs import Run
from monai_psscreen.apps.study.study_file import Study
from monai_psscreen.metrics.bootstrap import Estimate, bootstrap
from monai_psscreen.metrics.weighted import average_class_accuracy
from monai_psscreen.reports.scores_table import read_scores
from monai_psscreen.reports.study_tables import Cell, Row


def collect_rows(study: Study, runs: list[list[Run]]) -> tuple[list[str], list[Row]]:
    """The columns, by default the means of every group, and a row for each variant."""
    metrics = {
        run.results: json.loads((run.results / "metrics.json").read_bytes())
        for own in runs
        for run in own
        if run.finished
    }
    groups = dict.fromkeys(group for content in metrics.values() for group in content["groups"])
    columns = study.columns or [f"{group}/{metric}" for group in groups for metric in ("mF", "mQWK", "mAUC")]
    rows = []
    for variant, own in zip(study.variants, runs, strict=True):
        done = [run for run in own if run.finished]
        cells = [
            summary_cell([_estimate(run, metrics[run.results], column) for run in done], published)
            for column, published in zip(columns, variant.published or [None] * len(columns), strict=True)
        ]
        costs = [json.loads(run.cost.read_bytes()) for run in done if run.cost.is_file()]
        cost = {key: mean(each[key] for each in costs) for key in costs[0]} if costs else {}
        rows.append(Row(variant.name, len(done), len(own), cells, cost))
    return columns, rows


def _estimate(run: Run, metrics: dict[str, Any], column: str) -> Estimate:
    path = column.split("/")
    if path[-1] == "ACA":
        scores = read_scores(run.results)[0]
        if path[0] not in scores.groups:
            return Estimate(None, None)
        scores = scores.take(scores.by_dataset()[path[0]])
        return bootstrap(scores, lambda weights: {(): average_class_accuracy(scores, weights)})[()]

    def look_up(content: Any) -> Any:
        for key in ("groups" if len(path) == 2 else "datasets", *path):
            content = (content or {}).get(key)
        return content

    return Estimate(look_up(metrics), look_up(metrics.get("intervals")))


def summary_cell(estimates: list[Estimate], published: str | None) -> Cell:
    values = [estimate.value for estimate in estimates if estimate.value is not None]
    return Cell(
        mean=mean(values) if values else None,
        deviation=stdev(values) if len(values) > 1 else None,
        interval=estimates[0].interval if len(estimates) == 1 else None,
        published=published,
    )
