"""The PSScreen paper's metrics: F, QWK and AUC per dataset and task, and their means per group."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.weighted import defined_mean, paper_metrics, ratio
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks

Key = tuple[str, ...]
Statistics = dict[Key, np.ndarray]

MASKS = "masks"
OVERLAP_METRICS = "Dice", "IoU"


def compute_screening_metrics(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    datasets: Sequence[str],
    groups: Mapping[str, str] | None = None,
    tasks: Tasks = DEFAULT_TASKS,
) -> dict[str, Any]:
    """Score logits against partial labels, both (photos, outputs), on the known labels only.

    Args:
        datasets: the dataset of each photo.
        groups: the group of each dataset; ``meta`` by default.

    Returns:
        ``groups.<group>.{mF,mQWK,mAUC}`` and ``datasets.<name>.<task>.{n,F,QWK,AUC}``. A metric is None where the
        labels hold one class, and then takes no part in any mean.
    """
    groups = dict.fromkeys(datasets, "meta") | dict(groups or {})
    return summarize(
        Scores.from_logits(
            np.asarray(logits), np.asarray(labels), tasks=tasks, decisions=Decisions(), datasets=datasets, groups=groups
        )
    )


def summarize(scores: Scores) -> dict[str, Any]:
    statistics = paper_statistics(scores, scores.sample_weights()[None])
    figures = {key: as_figure(values[0]) for key, values in statistics.items()}
    return {"groups": {}, "datasets": {}} | nest(sample_sizes(scores) | figures)


def sample_sizes(scores: Scores) -> dict[Key, int]:
    """How many photos each dataset has for each task and structure."""
    counted: dict[Key, np.ndarray] = {(name,): task.known for name, task in scores.tasks.items()}
    counted |= {(MASKS, name): np.isfinite(values[:, 0]) for name, values in scores.overlaps.items()}
    return {
        ("datasets", dataset, *key, "n"): int(flags[rows].sum())
        for dataset, rows in scores.by_dataset().items()
        for key, flags in counted.items()
        if flags[rows].any()
    }


def paper_statistics(scores: Scores, weights: np.ndarray) -> Statistics:
    """Means go over the datasets of each task first, then over tasks (equation 8)."""
    statistics: Statistics = {}
    by_group: dict[Key, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for dataset, rows in scores.by_dataset().items():
        for name, task in scores.tasks.items():
            known = rows[task.known[rows]]
            if len(known):
                for metric, values in paper_metrics(task.take(known), weights[:, known]).items():
                    statistics["datasets", dataset, name, metric] = values
                    by_group["groups", scores.groups[dataset], f"m{metric}"][name].append(values)
        for name, values in scores.overlaps.items():
            known = rows[np.isfinite(values[rows, 0])]
            if len(known):
                for column, metric in enumerate(OVERLAP_METRICS):
                    mean = ratio(weights[:, known] @ values[known, column], weights[:, known].sum(1))
                    statistics["datasets", dataset, MASKS, name, metric] = mean
    for key, by_task in by_group.items():
        statistics[key] = defined_mean([defined_mean(values) for values in by_task.values()])
    return statistics


def as_figure(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def nest(flat: Mapping[Any, Any]) -> dict[str, Any]:
    """``{("a", "b"): 1}`` as ``{"a": {"b": 1}}``."""
    nested: dict[str, Any] = {}
    for (*parents, last), value in flat.items():
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[last] = value
    return nested


def summary_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """Each dataset's tasks and structures, with their figures."""
    for dataset, by_task in summary.get("datasets", {}).items():
        yield from ((dataset, task, metrics) for task, metrics in by_task.items() if task != MASKS)
        yield from ((dataset, f"{name} mask", metrics) for name, metrics in by_task.get(MASKS, {}).items())


def format_summary(summary: Mapping[str, Any]) -> list[str]:
    """Lines for a log."""

    def figures(metrics: Mapping[str, float | None]) -> str:
        shown = {name: value for name, value in metrics.items() if name != "n"}
        return "  ".join(f"{name} {'undefined' if value is None else f'{value:.4f}'}" for name, value in shown.items())

    lines = [
        f"{f'{dataset} / {task}':<44} n {metrics['n']:<6} {figures(metrics)}"
        for dataset, task, metrics in summary_rows(summary)
    ]
    return lines + [f"group {group}: {figures(metrics)}" for group, metrics in summary["groups"].items()]
