"""Metrics for many weightings of the same photos at once, which makes a bootstrap a few matrix products.

Weights are (weightings, photos) and results are (weightings,), NaN where the labels hold one class. With whole
weights, each result equals scikit-learn's on the photos repeated that often.
"""

from typing import NamedTuple

import numpy as np

from monai_psscreen.metrics.scores import Scores, TaskScores


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


class Share(NamedTuple):
    """The share of the rows ``among`` that have the ``outcome``.

    Args:
        is_predictive: whether ``among`` follows from the decisions and the outcome from the labels, as for PPV.
    """

    outcome: np.ndarray
    among: np.ndarray
    is_predictive: bool = False

    def value(self, weights: np.ndarray) -> np.ndarray:
        return ratio(weights @ (self.outcome & self.among), weights @ self.among)


def defined_mean(values: np.ndarray | list[np.ndarray], axis: int = 0) -> np.ndarray:
    """The mean of the values that are not NaN."""
    return ratio(np.nansum(values, axis), np.isfinite(values).sum(axis))


def confusion(task: TaskScores, weights: np.ndarray) -> np.ndarray:
    """(weightings, true class, decided class), over the photos whose class is known exactly."""
    classes = task.possible.shape[1]
    cells = np.eye(classes**2)[task.possible.argmax(1) * classes + task.decisions] * task.exact[:, None]
    return (weights @ cells).reshape(-1, classes, classes)


def paper_metrics(task: TaskScores, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Macro F1 and quadratic weighted kappa over the classes that occur, and the mean AUC over cut-offs."""
    counts = confusion(task, weights)
    true, decided = counts.sum(2), counts.sum(1)
    defined = np.where((true > 0).sum(1) > 1, 1, np.nan)
    f1 = defined_mean(ratio(2 * counts.diagonal(axis1=1, axis2=2), true + decided), axis=1)
    ranks = (true + decided > 0).cumsum(1)  # A class that does not occur adds no distance.
    cost = (ranks[:, :, None] - ranks[:, None, :]) ** 2
    by_chance = (cost * true[:, :, None] * decided[:, None, :]).sum((1, 2))
    kappa = 1 - ratio((cost * counts).sum((1, 2)) * true.sum(1), by_chance)
    areas = [auc(task.from_grade(grade), weights) for grade in range(1, task.possible.shape[1])]
    return {"F": f1 * defined, "QWK": kappa * defined, "AUC": defined_mean(areas)}


def classification_metrics(task: TaskScores, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Accuracy, and precision and recall: of the positive class, or their mean over the grades that occur."""
    counts = confusion(task, weights)
    hits, true, decided = counts.diagonal(axis1=1, axis2=2), counts.sum(2), counts.sum(1)
    counted = true + decided > 0 if hits.shape[1] > 2 else np.array([False, True])
    metrics = {"accuracy": ratio(hits.sum(1), true.sum(1))} | {
        name: defined_mean(np.where(counted, hits / np.maximum(totals, 1), np.nan), axis=1)
        for name, totals in (("precision", decided), ("recall", true))
    }
    return {name: np.where((true > 0).sum(1) > 1, values, np.nan) for name, values in metrics.items()}


def auc(binary: TaskScores, weights: np.ndarray) -> np.ndarray:
    score = binary.probabilities[:, 1]
    negatives, positives = (np.flatnonzero(binary.exact & binary.possible[:, side]) for side in (0, 1))
    negatives = negatives[np.argsort(score[negatives])]
    running = np.pad(weights[:, negatives].cumsum(1), ((0, 0), (1, 0)))
    below = np.searchsorted(score[negatives], score[positives], "left")
    up_to = np.searchsorted(score[negatives], score[positives], "right")
    wins = (weights[:, positives] * (running[:, below] + running[:, up_to]) / 2).sum(1)
    return ratio(wins, running[:, -1] * weights[:, positives].sum(1))


def screening_shares(binary: TaskScores) -> dict[str, Share]:
    """A decision that is neither 0 nor 1 is right for nobody."""
    well, ill = binary.exact & binary.possible.T
    cleared, flagged = binary.decisions == 0, binary.decisions == 1
    return {
        "sensitivity": Share(flagged, ill),
        "specificity": Share(cleared, well),
        "PPV": Share(ill, flagged & binary.exact, is_predictive=True),
        "NPV": Share(well, cleared & binary.exact, is_predictive=True),
    }


def screening_metrics(binary: TaskScores, weights: np.ndarray, prevalence: float | None) -> dict[str, np.ndarray]:
    """Sensitivity, specificity and predictive values, in the sample and at a stated prevalence.

    With one class, a predictive value would be 0 or 1 whatever the model did, so it is undefined.
    """
    shares = screening_shares(binary)
    metrics = {name: share.value(weights) for name, share in shares.items()}
    both_classes = np.where(np.isfinite(metrics["sensitivity"] + metrics["specificity"]), 1, np.nan)
    metrics |= {name: metrics[name] * both_classes for name in ("PPV", "NPV")}
    if prevalence is not None:
        (flagged, ill, _), (cleared, well, _) = shares["sensitivity"], shares["specificity"]
        found, missed = (prevalence * Share(each, ill).value(weights) for each in (flagged, cleared))
        alarmed, spared = ((1 - prevalence) * Share(each, well).value(weights) for each in (flagged, cleared))
        metrics["PPV_at_prevalence"] = ratio(found, found + alarmed)
        metrics["NPV_at_prevalence"] = ratio(spared, spared + missed)
    return metrics


def average_class_accuracy(scores: Scores, weights: np.ndarray) -> np.ndarray:
    """ACA: the mean recall when each photo goes to the likeliest of the binary tasks that the photos are labelled for.

    Only photos that are positive for exactly one of those tasks count.
    """
    tasks = [task for task in scores.tasks.values() if task.possible.shape[1] == 2 and task.known.any()]
    if not tasks:
        return np.full(len(weights), np.nan)
    truth = np.stack([~task.possible[:, 0] for task in tasks], axis=1)
    truth &= truth.sum(1, keepdims=True) == 1
    chosen = np.eye(len(tasks))[np.argmax([task.probabilities[:, 1] for task in tasks], axis=0)]
    return defined_mean(ratio(weights @ (truth * chosen), weights @ truth), axis=1)
