"""The curves of the evaluation report, as points in the unit square. The page draws them."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_curve

from monai_psscreen.metrics.scores import TaskScores


class Curve(NamedTuple):
    """A line, and the points to mark."""

    line: list[list[float]]
    marked: list[list[float]]


def curves(binary: TaskScores, weights: np.ndarray) -> dict[str, Curve]:
    """The ``roc`` curve, marked where the model decides, and the ``reliability`` curve. One class gives neither."""
    settled, weights = binary.take(binary.exact), weights[binary.exact]
    truth, probability = settled.possible[:, 1], settled.probabilities[:, 1].clip(0, 1)
    if not 0 < truth.sum() < len(truth):
        return {}

    def means(values: np.ndarray, *parts: np.ndarray) -> list[float]:
        return [np.average(values[part], weights=weights[part]) for part in parts]

    roc = _points(*roc_curve(truth, probability, sample_weight=weights)[:2])
    decided = _points(means(settled.decisions, ~truth), means(settled.decisions, truth))
    # scikit-learn's calibration_curve takes no weights. As there, photos with one chance share a bin.
    edges = np.quantile(probability, np.linspace(0, 1, np.clip(len(truth) // 15, 2, 10) + 1)[1:-1])
    bin_of = np.searchsorted(edges, probability)
    bins = [bin_of == each for each in np.unique(bin_of)]
    reliability = _points(means(probability, *bins), means(truth, *bins))
    return {"roc": Curve(roc, decided), "reliability": Curve(reliability, reliability)}


def _points(*axes: np.ndarray | list[float]) -> list[list[float]]:
    return np.column_stack(axes).round(3).tolist()
