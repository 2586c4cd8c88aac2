"""Fitting one task's probabilities, threshold and cut points. ``fitting.py`` puts them together."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit
from scipy.stats import t as student
from sklearn.metrics import roc_curve

from monai_psscreen.referral.decisions import Scaling, log_odds
from monai_psscreen.tasks import Task

# Fewer positives or negatives than this say too little to teach a task or to move its threshold.
MIN_CASES = 5
# Caution beyond the target stops where it would clear less than this share of the negatives.
_CAUTION_STILL_CLEARS = 0.25
_NUDGE = 1e-6


def fit_scaling(
    task: Task,
    logits: np.ndarray,
    possible: np.ndarray,
    prior: Scaling | None = None,
    weights: np.ndarray | None = None,
) -> Scaling:
    """Platt scaling, with a bias per grade. A coarse grade counts through the sum of its probabilities.

    A weak pull towards ``prior``, or else towards no change, keeps small or perfectly separated samples finite.
    """
    centre = np.array([np.log(prior.scale), *prior.bias]) if prior else np.zeros(1 + task.num_outputs)

    def cost(parameters: np.ndarray) -> float:
        probabilities = task.probabilities(np.exp(parameters[0]) * logits + parameters[1:])
        likelihood = len(logits) * np.average(np.log((probabilities * possible).sum(1) + 1e-300), weights=weights)
        moved = parameters - centre
        return float(moved[0] ** 2 / 2 + (moved[1:] ** 2).sum() / 18 - likelihood)

    parameters = minimize(cost, centre, bounds=[(-4, 4)] + [(-30, 30)] * task.num_outputs).x
    return Scaling(scale=float(np.exp(parameters[0])), bias=parameters[1:].tolist())


def shift_to_rate(task: Task, logits: np.ndarray, scaling: Scaling | None, *, grade: int, rate: float) -> Scaling:
    """Move the grades from ``grade`` on together, until their mean probability is ``rate``."""
    scaling = scaling or Scaling(scale=1, bias=[0] * task.num_outputs)
    odds = log_odds(task.probabilities(scaling.apply(logits)), grade)
    shift = brentq(lambda by: expit(odds + by).mean() - rate, -2000, 2000)
    moved = np.arange(task.num_classes)[-task.num_outputs :] >= grade
    return Scaling(scale=scaling.scale, bias=(scaling.bias + shift * moved).tolist())


def passing_cut(scores: np.ndarray, share: float) -> float:
    """The score that this share of new cases will pass, on average over samples like this one."""
    # A new case falls below the k-th lowest of n with probability k / (n + 1), which is Weibull's quantile.
    return float(np.quantile(scores, 1 - share, method="weibull")) - _NUDGE


def sensitive_cut(positives: np.ndarray, negatives: np.ndarray, target: float) -> float:
    """A threshold that finds at least the ``target`` share of new positives, in most samples like this one."""
    count = len(positives)
    highest = min(passing_cut(positives, target), np.sort(positives)[int(count * (1 - target))] - _NUDGE)
    # Aimed at the target itself, every other clinic would fall short. So it aims half a standard error higher.
    cautious = passing_cut(positives, min(target + np.sqrt(target * (1 - target) / count) / 2, 1))
    if count / (count + 1) < target:
        # Even the lowest of so few cases is too high, so the normal prediction bound reaches below it.
        bound = positives.mean() - student.ppf(target, count - 1) * positives.std(ddof=1) * np.sqrt(1 + 1 / count)
        cautious = min(cautious, bound)
    cut = min(highest, max(cautious, np.quantile(negatives, _CAUTION_STILL_CLEARS)))
    # Where the classes are well apart, the threshold can fall further without one more false alarm.
    cleared = negatives[negatives <= cut]
    if len(cleared):
        lowest_found = positives[positives > cleared.max()].min()
        cut = min(cut, (cleared.max() + lowest_found) / 2)
    return float(cut)


def f1_cut(positives: np.ndarray, negatives: np.ndarray, odds_of_positive: float | None = None) -> float:
    """The threshold with the best macro F1, where positives have these odds; by default as in the sample."""
    truth = np.arange(len(positives) + len(negatives)) < len(positives)
    curve = roc_curve(truth, np.concatenate([positives, negatives]), drop_intermediate=False)
    false_rate, true_rate, cuts = (array[1:] for array in curve)
    cases = odds_of_positive * len(negatives) if odds_of_positive else len(positives)
    found, false_alarms = true_rate * cases, false_rate * len(negatives)
    errors = cases - found + false_alarms
    cleared = len(negatives) - false_alarms
    best = int(np.argmax(found / (2 * found + errors) + cleared / (2 * cleared + errors)))
    return float(cuts[best : best + 2].mean()) - _NUDGE  # This is half-way to the next lower score.


def kappa_cuts(odds: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """The log odds from which each grade is reached, by coordinate ascent from those that give its true share.

    Args:
        odds: of each grade from 1 on or a higher one (grades, photos).
    """

    def cuts(levels: list[float]) -> np.ndarray:
        return np.array([np.quantile(own, level) for own, level in zip(odds, sorted(levels), strict=True)])

    def kappa(levels: list[float]) -> float:
        given = (odds > cuts(levels)[:, None]).sum(0)
        return 1 - np.mean((given - grades) ** 2) / (given.var() + grades.var() + (given.mean() - grades.mean()) ** 2)

    levels = [float(np.mean(grades <= grade)) for grade in range(len(odds))]
    for index in 2 * list(range(len(levels))):
        tried = (
            [*levels[:index], level, *levels[index + 1 :]] for level in (levels[index], *np.linspace(0.02, 0.995, 60))
        )
        levels = max(tried, key=kappa)
    return cuts(levels)


def carried_cut(cut: float, before: np.ndarray, now: np.ndarray) -> float:
    """The cut that as many photos pass ``now`` as passed ``cut`` with their scores of ``before``."""
    before, now = np.sort(before), np.sort(now)
    return cut + float(np.interp(cut, before, now - before))
