"""Fitting a model's referral policy. Training, fine-tuning and calibration all get theirs from :func:`fit_policy`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import logit

from monai_psscreen.errors import InputError, did_you_mean
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.referral.budget import cuts_within_budget
from monai_psscreen.referral.decisions import Decisions, Scaling, TaskPolicy, log_odds
from monai_psscreen.referral.sample import Cases, Sample
from monai_psscreen.referral.thresholds import (
    MIN_CASES,
    carried_cut,
    f1_cut,
    fit_scaling,
    kappa_cuts,
    passing_cut,
    sensitive_cut,
    shift_to_rate,
)
from monai_psscreen.settings import DEFAULT_FALSE_REFERRALS, DEFAULT_SENSITIVITY, OTHER_TASKS
from monai_psscreen.tasks import NORMAL, OTHER_DISEASE, Task

# A standard of quality may fail half of all photos. Only the worst call for a retake.
_GOOD_PHOTOS_PASSED = 0.99
_MIN_GRADED_PHOTOS = 30
# Training photos are told apart better than new ones will be, so a threshold from them clears at most this share of
# their negatives, whatever their positives say. It goes no lower for that than a probability of one in a thousand.
_TRAINING_NEGATIVES_CLEARED, _NEGLIGIBLE = 0.8, logit(0.001)

Goal = Literal["sensitivity", "sites", "f1", "rates", "paper"]


@dataclass(frozen=True, kw_only=True)
class Aim:
    """What the thresholds are chosen for.

    Args:
        goal: a target ``sensitivity``; a budget of false referrals at new ``sites``; the best ``f1``; expected
            ``rates``, which need no labels; or nothing, which leaves the ``paper``'s thresholds.
        sensitivity: the target of each task, and under ``*`` that of the others.
        false_referrals: the share of the eyes without a known finding that all diseases together may refer.
        rates: the share of photos that each task flags, and under ``referral`` the share that refer.
    """

    goal: Goal = "sensitivity"
    sensitivity: Mapping[str, float] = field(default_factory=dict)
    false_referrals: float = DEFAULT_FALSE_REFERRALS
    rates: Mapping[str, float] = field(default_factory=dict)

    def target(self, name: str) -> float:
        return self.sensitivity.get(name, self.sensitivity.get(OTHER_TASKS, DEFAULT_SENSITIVITY))

    def targets(self, names: Iterable[str]) -> dict[str, float] | None:
        """Those of these tasks, for the model's record. None if the thresholds had another goal."""
        return {name: self.target(name) for name in names} if self.goal == "sensitivity" else None

    def check_targets(self, rule: Collection[str]) -> None:
        """Refuse a target for a task that does not refer, which would have no effect."""
        for name in self.sensitivity:
            if name != OTHER_TASKS and name not in rule:
                raise InputError(
                    f"sensitivity: {name!r} is not a task that refers.{did_you_mean(name, rule)} Give a fraction such "
                    f"as 0.9, or one for any of {', '.join(rule)}, as in {next(iter(rule))}:0.95."
                )


def fit_policy(
    sample: Sample, aim: Aim, earlier: Decisions, *, retrained: Collection[str] | None = None
) -> tuple[Decisions, list[str]]:
    """Return a whole policy, and the tasks whose part of it was fitted.

    The rule is the earlier one. A task keeps its earlier part only if the sample cannot fit it and its weights are
    unchanged. The earlier margin was relative to all the earlier thresholds, so it never carries over.

    Args:
        retrained: after training, the tasks that it taught; only those are fitted. None if no weight has changed.
    """
    parts, fitted = {}, []
    for name, task in sample.tasks.items():
        part = None
        if retrained is None or name in retrained:
            part = _fit_task(task, sample, aim, earlier, retrained=retrained is not None)
        if part is not None:
            parts[name] = part
            fitted.append(name)
        elif name in (retrained or ()) or sample.is_new(task):
            parts[name] = TaskPolicy.of_the_paper(task)
        else:
            parts[name] = earlier.part(task)
    if aim.goal == "sites":
        parts |= _within_budget({name: parts[name] for name in fitted}, sample, earlier, aim.false_referrals)
    policy = Decisions.from_parts(parts, referral=earlier.referral, excluded=earlier.excluded)
    if REFERRAL in aim.rates:
        margin = _cut_for_rate(policy.worst_margin(sample.tasks, sample.logits), aim.rates[REFERRAL])
        policy = policy.model_copy(update={"referral_margin": margin})
    return policy, fitted


def _fit_task(task: Task, sample: Sample, aim: Aim, earlier: Decisions, *, retrained: bool) -> TaskPolicy | None:
    """None if the aim or the sample gives nothing to fit it to."""
    logits, possible = sample.logits[:, sample.tasks.outputs(task.name)], sample.possible[task.name]
    grade, scaling = earlier.referable_grade(task), earlier.calibration.get(task.name)
    if task.name in aim.rates:
        scaling = shift_to_rate(task, logits, scaling, grade=grade, rate=aim.rates[task.name])
        odds = _odds(task, logits, scaling)
        threshold = _cut_for_rate(odds[grade - 1], aim.rates[task.name])
        return TaskPolicy.from_odds(task, scaling, grade, threshold, _carried_cuts(task, sample, earlier, odds))

    cases = Cases.of(possible, grade)
    if aim.goal in ("rates", "paper") or not cases.enough:
        return None
    photos = sample.photos_for(cases)
    labelled, exact = photos & ~possible.all(1), photos & (possible.sum(1) == 1)
    shows_every_grade = possible[exact].any(0).all()
    # A bias for each grade would merge the grades that the labels do not tell apart.
    if retrained or shows_every_grade:
        scaling = fit_scaling(task, logits[labelled], possible[labelled], scaling, sample.weights[labelled])
    odds = _odds(task, logits, scaling)

    cuts = _carried_cuts(task, sample, earlier, odds)
    if task.graded and aim.goal != "f1" and exact.sum() >= _MIN_GRADED_PHOTOS:
        counts = possible[exact].sum(0)
        if counts.min() >= MIN_CASES or (cuts is None and shows_every_grade):
            graded = sample.unweighted(exact, odds[grade - 1])
            cuts = kappa_cuts(odds[:, graded], possible[graded].argmax(1))
    refers = task.name in earlier.rule(sample.tasks)
    threshold = _threshold(task, odds[grade - 1], cases, sample, aim, refers=refers)
    return TaskPolicy.from_odds(task, scaling, grade, threshold, cuts)


def _threshold(task: Task, odds: np.ndarray, cases: Cases, sample: Sample, aim: Aim, *, refers: bool) -> float:
    photos = sample.photos_for(cases)
    cases = cases.among(photos)
    positive, negative = (sample.unweighted(side, odds) for side in cases)
    held_out = sample.held_out[photos].all()
    if task.quality:
        return passing_cut(odds[positive], _GOOD_PHOTOS_PASSED)
    if aim.goal == "f1" or (task.name == NORMAL and not refers):
        odds_of_positive = (sample.weights @ cases.positive) / (sample.weights @ cases.negative)
        return f1_cut(odds[positive], odds[negative], odds_of_positive)

    # For the task `normal`, the cases to find are the eyes that are not.
    sign, ill, healthy = (-1, negative, positive) if task.name == NORMAL else (1, positive, negative)
    cut = sensitive_cut(sign * odds[ill], sign * odds[healthy], aim.target(task.name))
    if not held_out:
        cut = min(cut, max(float(np.quantile(sign * odds[healthy], _TRAINING_NEGATIVES_CLEARED)), _NEGLIGIBLE))
    return sign * cut


def _within_budget(
    parts: Mapping[str, TaskPolicy], sample: Sample, earlier: Decisions, budget: float
) -> dict[str, TaskPolicy]:
    """These parts with thresholds that are fitted together. A disease with too few held-out cases keeps its own."""
    rule, odds, cases = earlier.rule(sample.tasks), {}, {}
    rows = sample.unweighted(sample.held_out, sample.logits.max(1))
    for name, grade in rule.items():
        task, own = sample.tasks[name], Cases.of(sample.possible[name][rows], grade)
        if name in parts and task.refers and own.enough:
            odds[name] = _odds(task, sample.logits[rows, sample.tasks.outputs(name)], parts[name].scaling)[grade - 1]
            cases[name] = own
    if not odds:
        return {}
    if OTHER_DISEASE in cases:
        # It also refers eyes whose named disease was missed, so their cases count towards its share of the budget.
        named = [own.positive for name, own in cases.items() if sample.tasks[name].rules_out_other_disease]
        positive = np.any([cases[OTHER_DISEASE].positive, *named], axis=0)
        cases[OTHER_DISEASE] = Cases(positive, cases[OTHER_DISEASE].negative & ~positive)
    healthy, shared = sample.without_findings()[rows], {}
    for name, cut in cuts_within_budget(odds, cases, healthy=healthy, sites=sample.sites[rows], budget=budget).items():
        part = parts[name]
        cuts = logit(part.grade_thresholds) if part.grade_thresholds else None
        shared[name] = TaskPolicy.from_odds(sample.tasks[name], part.scaling, rule[name], cut, cuts)
    return shared


def _odds(task: Task, logits: np.ndarray, scaling: Scaling | None) -> np.ndarray:
    """The log odds of reaching each grade from 1 on (grades, photos)."""
    probabilities = task.probabilities(scaling.apply(logits) if scaling else logits)
    return np.stack([log_odds(probabilities, grade) for grade in range(1, task.num_classes)])


def _carried_cuts(task: Task, sample: Sample, earlier: Decisions, odds: np.ndarray) -> np.ndarray | None:
    """The earlier cut points, if there are any, moved so that as many photos reach each grade as before."""
    if task.name not in earlier.grade_thresholds:
        return None
    logits = sample.earlier_logits[:, sample.tasks.outputs(task.name)]
    before = _odds(task, logits, earlier.calibration.get(task.name))
    return np.array(list(map(carried_cut, logit(earlier.grade_thresholds[task.name]), before, odds)))


def _cut_for_rate(scores: np.ndarray, rate: float) -> float:
    return float(np.quantile(scores, 1 - rate, method="hazen"))
