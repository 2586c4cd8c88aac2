"""Fitting probabilities and thresholds to labelled photos, or to the rates that a clinic expects."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit
from sklearn.metrics import roc_curve

from monai_psscreen.decisions import Decisions, Scaling, log_odds
from monai_psscreen.metrics.referral import REFERRAL, patient_margins, referral_scores
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.tasks import Task, Tasks

# Fewer positives or negatives than this say too little to move a threshold.
MIN_CASES = 5
# With this many of the rarer class, the new photos and the stored threshold count the same.
_STORED_CASES = 10
_NUDGE = 1e-6
# A standard of quality may fail half of all photos. Only the worst call for a retake.
GOOD_PHOTOS_PASSED = 0.99


def fit_decisions(
    logits: np.ndarray,
    scores: Scores,
    tasks: Tasks,
    current: Decisions,
    *,
    sensitivity: float | None,
    shrink: bool = False,
) -> tuple[Decisions, list[str]]:
    """Fit each task, and then the referral of patients. What has too few cases stays as it is.

    Args:
        shrink: draw what is fitted towards the current values, the more the fewer cases there are. A threshold for a
            target sensitivity is not drawn, as it would then miss the target.

    Returns:
        The new decisions, and the names of what was fitted.
    """

    def cut(values: np.ndarray, binary: TaskScores, stored: float, sensitivity: float | None) -> float:
        truth = binary.possible[binary.exact, 1]
        own, rarer = fit_cut(values[binary.exact], truth, sensitivity=sensitivity), min(truth.sum(), (~truth).sum())
        return own if sensitivity or not shrink else (rarer * own + _STORED_CASES * stored) / (rarer + _STORED_CASES)

    decisions = Decisions(**current.model_dump(include=set(Decisions.model_fields)))
    fitted = []
    for name, task in tasks.items():
        labelled, own = scores.tasks[name], logits[:, tasks.outputs(name)]
        if grade := _grade_to_fit(labelled, decisions.referable_grade(task)):
            prior = current.calibration.get(name) if shrink else None
            stored = current.thresholds.get(name, 0.5) if current.threshold_grades.get(name, 1) == grade else 0.5
            decisions.calibration[name] = fit_scaling(
                task, own[labelled.known], labelled.possible[labelled.known], prior
            )
            odds = log_odds(decisions.probabilities(task, own), grade)
            decisions.set_threshold(
                task,
                grade,
                cut(
                    odds, labelled.from_grade(grade), logit(stored), GOOD_PHOTOS_PASSED if task.quality else sensitivity
                ),
            )
            fitted.append(name)

    scores = scores.rescored(logits, tasks, decisions)
    patients = referral_scores(scores, tasks, decisions)
    if _has_enough(patients):
        decisions.referral_margin = cut(
            patient_margins(scores, tasks, decisions), patients, current.referral_margin, sensitivity
        )
        fitted.append(REFERRAL)
    return decisions, fitted


def fit_rates(logits: np.ndarray, tasks: Tasks, current: Decisions, rates: Mapping[str, float]) -> Decisions:
    """Without labels: flag these shares of the photos, and move each task's probabilities to have that mean.

    Args:
        rates: by task; and under ``referral``, the share of photos with a finding that refers.
    """
    decisions = Decisions(**current.model_dump(include=set(Decisions.model_fields)))
    for name in rates.keys() - {REFERRAL}:
        task, own, rate = tasks[name], logits[:, tasks.outputs(name)], rates[name]
        grade = decisions.referable_grade(task)
        odds = log_odds(decisions.probabilities(task, own), grade)
        shift = brentq(lambda by, odds, rate: expit(odds + by).mean() - rate, -2000, 2000, (odds, rate))
        scaling = decisions.calibration.get(name) or Scaling(scale=1, bias=[0] * task.num_outputs)
        moved = np.arange(task.num_classes)[-task.num_outputs :] >= grade
        decisions.calibration[name] = Scaling(scale=scaling.scale, bias=(scaling.bias + shift * moved).tolist())
        decisions.set_threshold(task, grade, np.quantile(odds + shift, 1 - rate, method="hazen"))
    if REFERRAL in rates:
        worst = decisions.worst_margin(tasks, logits)
        decisions.referral_margin = float(np.quantile(worst, 1 - rates[REFERRAL], method="hazen"))
    return decisions


def _has_enough(binary: TaskScores) -> bool:
    return bool(binary.possible[binary.exact].sum(0).min() >= MIN_CASES)


def _grade_to_fit(task: TaskScores, referable: int) -> int | None:
    """The referable grade; or, where coarse grades leave over a tenth of the photos open, one that they settle."""
    settled = {grade: task.from_grade(grade) for grade in (referable, *range(1, task.possible.shape[1]))}
    counts = {grade: binary.exact.sum() for grade, binary in settled.items() if _has_enough(binary)}
    if not counts or (referable not in counts and settled[referable].exact.sum() == task.known.sum()):
        return None
    return next(grade for grade, count in counts.items() if count >= 0.9 * max(counts.values()))


def fit_scaling(task: Task, logits: np.ndarray, possible: np.ndarray, prior: Scaling | None = None) -> Scaling:
    """Platt scaling, with a bias per grade. A coarse grade counts through the sum of its probabilities.

    A weak pull towards ``prior``, or else towards no change, keeps small or perfectly separated samples finite.
    """
    centre = np.array([np.log(prior.scale), *prior.bias]) if prior else np.zeros(1 + task.num_outputs)

    def cost(parameters: np.ndarray) -> float:
        probabilities = task.probabilities(np.exp(parameters[0]) * logits + parameters[1:])
        likelihood, moved = np.log((probabilities * possible).sum(1) + 1e-300).sum(), parameters - centre
        return float(moved[0] ** 2 / 2 + (moved[1:] ** 2).sum() / 18 - likelihood)

    parameters = minimize(cost, centre, bounds=[(-4, 4)] + [(-30, 30)] * task.num_outputs).x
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
