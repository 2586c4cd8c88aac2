"""Thresholds for a clinic that the model has not seen: every training site counts, and healthy eyes stay clear."""

import numpy as np

from monai_psscreen.decisions import Decisions, log_odds
from monai_psscreen.metrics.calibration import GOOD_PHOTOS_PASSED, MIN_CASES, fit_scaling
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.tasks import NORMAL, Task, Tasks

# The most that a task may flag of the eyes without a known finding. A disc task separates less well, and gets more.
_FALSE_ALARMS = {"whole": 0.03, "disc": 0.15}
_MIN_HEALTHY = 30
_PLATEAU = 0.02


def fit_across_sites(
    logits: np.ndarray, scores: Scores, tasks: Tasks, current: Decisions, sites: np.ndarray
) -> Decisions:
    """Fit the tasks that the photos label. Pooling them would reward a threshold for telling their sites apart.

    A binary task gets the best mean of sensitivity and specificity, each averaged over sites; and a disease then as
    much more as keeps its false alarms rare, also at the sites that do not label it. A graded task gets the cut
    points with the best kappa.

    Args:
        sites: each photo's.
    """
    decisions = Decisions(**current.model_dump(include=set(Decisions.model_fields)))
    normal = ~scores.tasks[NORMAL].possible[:, 0] if NORMAL in tasks else np.zeros(len(logits), bool)
    findings = [
        ~scores.tasks[name].possible[:, int(name == NORMAL)] for name in tasks if name == NORMAL or tasks[name].refers
    ]
    healthy = ~np.any(findings, axis=0) if findings else normal
    for name, task in tasks.items():
        labelled, own = scores.tasks[name], logits[:, tasks.outputs(name)]
        if not labelled.known.any():
            continue
        if task.absent_when_normal:
            implied = (normal & ~labelled.known)[:, None]
            labelled = labelled._replace(
                possible=np.where(implied, np.arange(task.num_classes) == 0, labelled.possible)
            )
        grade = decisions.referable_grade(task)
        binary = labelled.from_grade(grade)
        if binary.possible[binary.exact].sum(0).min() < MIN_CASES:
            continue
        decisions.calibration[name] = fit_scaling(task, own[labelled.known], labelled.possible[labelled.known])
        probabilities = decisions.probabilities(task, own)
        if task.graded and labelled.exact.sum() >= _MIN_HEALTHY:
            decisions.set_grade_thresholds(
                task, _kappa_cuts(probabilities[labelled.exact], labelled.possible[labelled.exact].argmax(1))
            )
        else:
            decisions.set_threshold(task, grade, _cut(task, log_odds(probabilities, grade), binary, healthy, sites))
    return decisions


def _cut(task: Task, odds: np.ndarray, binary: TaskScores, healthy: np.ndarray, sites: np.ndarray) -> float:
    negative, positive = (binary.exact & binary.possible[:, side] for side in (0, 1))
    if task.quality:
        return float(np.quantile(odds[positive], 1 - GOOD_PHOTOS_PASSED, method="weibull"))
    ordered = np.sort(odds)
    cuts = np.append((ordered[:-1] + ordered[1:]) / 2, ordered[-1])

    def share_above(chosen: np.ndarray) -> np.ndarray:
        """Each site counts by the square root of its number of photos."""
        groups = [np.sort(odds[chosen & (sites == site)]) for site in np.unique(sites[chosen])]
        shares = [1 - np.searchsorted(group, cuts, "right") / len(group) for group in groups]
        return np.average(shares, axis=0, weights=np.sqrt(list(map(len, groups))))

    gain = share_above(positive) - share_above(negative)
    cut = np.median(cuts[gain >= gain.max() - _PLATEAU])
    if task.refers and healthy.sum() >= _MIN_HEALTHY:
        cut = max(cut, cuts[np.argmax(share_above(healthy) <= _FALSE_ALARMS[task.view])])
    return float(cut)


def _kappa_cuts(probabilities: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """The log odds from which each grade is reached, by coordinate ascent from those that give its true share."""
    cut_offs = range(1, probabilities.shape[1])
    odds = np.stack([log_odds(probabilities, grade) for grade in cut_offs])

    def cuts(levels: list[float]) -> np.ndarray:
        return np.array([np.quantile(own, level) for own, level in zip(odds, sorted(levels), strict=True)])

    def kappa(levels: list[float]) -> float:
        given = (odds > cuts(levels)[:, None]).sum(0)
        return 1 - np.mean((given - grades) ** 2) / (given.var() + grades.var() + (given.mean() - grades.mean()) ** 2)

    levels = [float(np.mean(grades < grade)) for grade in cut_offs]
    for index in 2 * list(range(len(levels))):
        tried = (
            [*levels[:index], level, *levels[index + 1 :]] for level in (levels[index], *np.linspace(0.02, 0.995, 60))
        )
        levels = max(tried, key=kappa)
    return cuts(levels)
