"""Fitting probabilities and thresholds to labelled photos."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_curve

from monai_psscreen.decisions import Decisions, Scaling, log_odds
from monai_psscreen.metrics.referral import REFERRAL, patient_margins, referral_scores
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.tasks import Task, Tasks

# Fewer positives or negatives than this say too little to move a threshold.
MIN_CASES = 5
_NUDGE = 1e-6


def fit_decisions(
    logits: np.ndarray, scores: Scores, tasks: Tasks, current: Decisions, *, sensitivity: float | None
) -> tuple[Decisions, list[str]]:
    """Fit each task, and then the referral of patients. A task with too few cases stays as it is.

    Returns:
        The new decisions, and the names of what was fitted.
    """
    decisions = Decisions(**current.model_dump(include=set(Decisions.model_fields) - {"referral_margin"}))
    fitted = []
    for name, task in tasks.items():
        grade = decisions.referable_grade(task)
        labelled, binary = scores.tasks[name], scores.tasks[name].from_grade(grade)
        if _has_enough(binary):
            own = logits[:, tasks.outputs(name)]
            decisions.calibration[name] = fit_scaling(task, own[labelled.known], labelled.possible[labelled.known])
            odds = log_odds(decisions.probabilities(task, own[binary.exact]), grade)
            cut = fit_cut(odds, binary.possible[binary.exact, 1], sensitivity=sensitivity)
            decisions.thresholds[name] = float(expit(np.clip(cut, -30, 30)))
            if task.graded:
                decisions.threshold_grades[name] = grade
            fitted.append(name)

    scores = scores.rescored(logits, tasks, decisions)
    patients = referral_scores(scores, tasks, decisions)
    if _has_enough(patients):
        margins = patient_margins(scores, tasks, decisions)[patients.exact]
        decisions.referral_margin = fit_cut(margins, patients.possible[patients.exact, 1], sensitivity=sensitivity)
        fitted.append(REFERRAL)
    return decisions, fitted


def _has_enough(binary: TaskScores) -> bool:
    return bool(binary.possible[binary.exact].sum(0).min() >= MIN_CASES)


def fit_scaling(task: Task, logits: np.ndarray, possible: np.ndarray) -> Scaling:
    """Platt scaling, with a bias per grade. A coarse grade counts through the sum of its probabilities.

    A weak pull towards no change keeps small or perfectly separated samples finite.
    """

    def cost(parameters: np.ndarray) -> float:
        probabilities = task.probabilities(np.exp(parameters[0]) * logits + parameters[1:])
        likelihood = np.log((probabilities * possible).sum(1) + 1e-300).sum()
        return float(parameters[0] ** 2 / 2 + (parameters[1:] ** 2).sum() / 18 - likelihood)

    bounds = [(-4, 4)] + [(-30, 30)] * task.num_outputs
    parameters = minimize(cost, np.zeros(len(bounds)), bounds=bounds).x
    return Scaling(scale=float(np.exp(parameters[0])), bias=parameters[1:].tolist())


def fit_cut(scores: np.ndarray, truth: np.ndarray, *, sensitivity: float | None) -> float:
    """The score above which a case is positive: for a target sensitivity, or else for the best macro F."""
    if sensitivity is not None:
        # A new positive falls below the k-th lowest of n with chance k / (n + 1), which is Weibull's quantile.
        return float(np.quantile(scores[truth], 1 - sensitivity, method="weibull")) - _NUDGE
    false_rate, true_rate, cuts = (array[1:] for array in roc_curve(truth, scores, drop_intermediate=False))
    found, false_alarms = true_rate * truth.sum(), false_rate * (~truth).sum()
    errors = truth.sum() - found + false_alarms
    cleared = (~truth).sum() - false_alarms
    best = int(np.argmax(found / (2 * found + errors) + cleared / (2 * cleared + errors)))
    return float(cuts[best : best + 2].mean()) - _NUDGE  # half-way to the next lower score
