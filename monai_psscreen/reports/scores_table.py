"""``scores.csv``: each evaluated photo's labels and results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from monai_psscreen.errors import InputError
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.metrics.summary import OVERLAP_METRICS, as_figure
from monai_psscreen.reports.predictions import probability_columns
from monai_psscreen.utils.spreadsheet import as_path, write_columns

SCORES = "scores.csv"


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
    write_columns(path, columns | {"model": [model_id] * len(names)})


def read_scores(folder: Path) -> tuple[Scores, list[str]]:
    """An evaluation's scores and photo names, sorted by dataset and name."""
    path = folder if folder.suffix == ".csv" else (folder.parent if folder.suffix == ".json" else folder) / SCORES
    try:
        table = pd.read_csv(path, dtype=str, na_filter=False).sort_values(["dataset", "image"], kind="stable")
        names = [column.removesuffix("_label") for column in table if column.endswith("_label")]
        scores = Scores(
            tasks={name: _read_task(table, name) for name in names if name in table},
            datasets=table["dataset"].to_numpy(object),
            patients=table["patient"].to_numpy(object),
            groups=dict(zip(table["dataset"], table["group"], strict=True)),
            overlaps={
                name: table[[f"{name}_{metric}" for metric in OVERLAP_METRICS]].replace("", "nan").to_numpy(float)
                for name in (column.removesuffix("_Dice") for column in table if column.endswith("_Dice"))
                if f"{name}_IoU" in table
            },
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
