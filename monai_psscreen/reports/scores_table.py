"""``scores.csv``: each evaluated photo's labels and results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from monai_psscreen.errors import InputError
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.scores import DECISION_CODES, Need, Scores, TaskScores, Visits
from monai_psscreen.metrics.summary import OVERLAP_METRICS, as_figure
from monai_psscreen.utils.spreadsheet import as_path, from_text, write_columns
from monai_psscreen.workflows.predictions import probability_columns

SCORES = "scores.csv"
DECISION_NAMES = {code: name for name, code in DECISION_CODES.items()}
NEED_NAMES = {need: need.name.lower() for need in reversed(Need)}
_VISIT, _NEED, _WEIGHT = "referral_visit", "referral_needed", "sampling_weight"


def label_text(possible: np.ndarray) -> str:
    """``2``, or ``1|2|3`` for a coarse grade; empty when unknown."""
    return "" if possible.all() else "|".join(map(str, np.flatnonzero(possible)))


def write_scores(path: Path, scores: Scores, names: Sequence[str], *, model_id: str) -> None:
    columns: dict[str, Sequence[object]] = {
        "dataset": scores.datasets.tolist(),
        "group": [scores.groups[dataset] for dataset in scores.datasets],
        "image": [as_path(name) for name in names],
        "patient": scores.patients.tolist(),
    }
    for name, task in scores.tasks.items():
        columns[f"{name}_label"] = [label_text(possible) for possible in task.possible]
        columns[name] = task.decisions.tolist()
        for column, grade in probability_columns(name, task.possible.shape[1]).items():
            columns[column] = task.probabilities[:, grade].tolist()
    for name, values in scores.overlaps.items():
        for metric, figures in zip(OVERLAP_METRICS, values.T, strict=True):
            columns[f"{name}_{metric}"] = list(map(as_figure, figures))
    if scores.messages is not None:
        columns["message"] = scores.messages.tolist()
    if scores.visits is not None:
        columns[_VISIT] = scores.visits.ids.tolist()
        columns[_NEED] = [NEED_NAMES[need] for need in scores.visits.needs]
        columns[REFERRAL] = [DECISION_NAMES[code] for code in scores.visits.decisions]
    if scores.weights is not None:
        columns[_WEIGHT] = scores.weights.tolist()
    write_columns(path, columns | {"model": [model_id] * len(names)})


def scores_path(given: Path) -> Path:
    """From an evaluation's folder, or from one of its files."""
    return given if given.suffix == ".csv" else (given.parent if given.suffix == ".json" else given) / SCORES


def read_scores(folder: Path) -> tuple[Scores, list[str]]:
    """An evaluation's scores and photo names, sorted by dataset and name."""
    path = scores_path(folder)
    try:
        table = pd.read_csv(path, dtype=str, na_filter=False).sort_values(["dataset", "image"], kind="stable")
        names = [column.removesuffix("_label") for column in table if column.endswith("_label")]
        scores = Scores(
            tasks={name: _read_task(table, name) for name in names if name in table},
            datasets=table["dataset"].to_numpy(object),
            patients=table["patient"].map(from_text).to_numpy(object),
            groups=dict(zip(table["dataset"], table["group"], strict=True)),
            overlaps={
                name: table[[f"{name}_{metric}" for metric in OVERLAP_METRICS]].replace("", "nan").to_numpy(float)
                for name in (column.removesuffix("_Dice") for column in table if column.endswith("_Dice"))
                if f"{name}_IoU" in table
            },
            weights=table[_WEIGHT].to_numpy(float) if _WEIGHT in table else None,
            visits=_read_visits(table) if REFERRAL in table else None,
        )
    except (OSError, ValueError, KeyError, IndexError) as error:
        raise InputError(f"Cannot read {path} ({error}). Give the output folder of an evaluation.") from error
    return scores, table["image"].tolist()


def _read_task(table: pd.DataFrame, name: str) -> TaskScores:
    probabilities = table[[column for column in table if column.startswith(f"{name}_probability")]].to_numpy(float)
    if probabilities.shape[1] == 1:
        probabilities = np.hstack([1 - probabilities, probabilities])
    possible = np.zeros(probabilities.shape, bool)
    for row, label in zip(possible, table[f"{name}_label"], strict=True):
        row[[int(grade) for grade in label.split("|")] if label else slice(None)] = True
    return TaskScores(possible, probabilities, table[name].to_numpy(int))


def _read_visits(table: pd.DataFrame) -> Visits:
    return Visits(
        ids=table[_VISIT].map(from_text).to_numpy(object),
        needs=np.array([Need[cell.upper()] for cell in table[_NEED]], int),
        decisions=np.array([DECISION_CODES[cell] for cell in table[REFERRAL]], int),
    )
