"""The curves of the evaluation report, as points in the unit square. The page draws them."""

from typing import NamedTuple

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from monai_psscreen.metrics.scores import TaskScores


class Curve(NamedTuple):
    """A line, and the points to mark."""

    line: list[list[float]]
    marked: list[list[float]]


def curves(binary: TaskScores, *, reliability: bool) -> dict[str, Curve]:
    """The ``roc`` curve, marked where the model decides, and the ``reliability`` curve. One class gives neither."""
    settled = binary.take(binary.exact)
    truth, probability = settled.possible[:, 1], settled.probabilities[:, 1].clip(0, 1)
    if not 0 < truth.sum() < len(truth):
        return {}
    decided = _points([settled.decisions[~truth].mean()], [settled.decisions[truth].mean()])
    found = {"roc": Curve(_points(*roc_curve(truth, probability)[:2]), decided)}
    if reliability:
        bins = int(np.clip(len(truth) // 15, 2, 10))
        points = _points(*calibration_curve(truth, probability, n_bins=bins, strategy="quantile")[::-1])
        found["reliability"] = Curve(points, points)
    return found


def _points(*axes: np.ndarray | list[float]) -> list[list[float]]:
    return np.column_stack(axes).round(3).tolist()
