"""What a new policy does to a labelled sample, beside the one before it, and whether it is safe to store."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.fitting import Aim
from monai_psscreen.referral.sample import Cases, Sample
from monai_psscreen.referral.thresholds import MIN_CASES
from monai_psscreen.tasks import NORMAL, OTHER_DISEASE, Tasks

# Referring more than this share of the photos without a finding is referring nearly everyone.
_NEARLY_EVERYONE = 0.85
# Fewer of those photos than this cannot show that.
_MIN_HEALTHY = 20


class _Row(NamedTuple):
    """A task's cases, and which photos it refers. ``before`` is None for a task that is new."""

    cases: Cases
    before: np.ndarray | None
    now: np.ndarray


class PolicyReview:
    """Sensitivity and specificity by photo, for each task that refers and for referral as a whole.

    Args:
        changed: the tasks whose weights or thresholds are new. Only they are held to their target.
    """

    def __init__(
        self, sample: Sample, aim: Aim, earlier: Decisions, policy: Decisions, *, changed: Collection[str]
    ) -> None:
        self._aim, self._changed, self._sample = aim, changed, sample
        self._is_weighted = len(np.unique(sample.weights)) > 1
        earlier_tasks = Tasks(task for task in sample.tasks.values() if not sample.is_new(task))
        before = _referred(earlier, earlier_tasks, sample.earlier_logits) if earlier_tasks else {}
        now = _referred(policy, sample.tasks, sample.logits)

        cases = {}
        for name, grade in policy.rule(sample.tasks).items():
            own = Cases.of(sample.possible[name], grade)
            cases[name] = Cases(own.negative, own.positive) if name == NORMAL else own
        ill, negative = np.any(list(cases.values()), axis=0)
        cases[REFERRAL] = Cases(ill, negative & ~ill)
        self._rows = {
            name: _Row(own.among(sample.photos_for(own)), before.get(name), now[name]) for name, own in cases.items()
        }

    def table(self) -> list[str]:
        lines = [f"{'':<26}{'positives':>10}{'negatives':>10}  {'sensitivity':<30}specificity"]
        for name, row in self._rows.items():
            positive, negative = row.cases
            line = f"{name:<26}{positive.sum():>10}{negative.sum():>10}"
            line += f"  {self._change(row, positive, right=True):<28}  {self._change(row, negative, right=False):<28}"
            if name != REFERRAL and name not in self._changed:
                line += "  as it was" if row.cases.enough else f"  as it was: fitting needs {MIN_CASES} of each"
            elif not self._sample.held_out[positive | negative].all():
                line += "  includes training photos"
            lines.append(line.rstrip())
        lines.append("Before -> now (95% interval), by photo. The thresholds were fitted on these photos.")
        if self._is_weighted:
            lines.append("The shares are weighted for the sampling.")
        return lines

    def objections(self) -> list[str]:
        """Why the policy should not be stored unless the user insists."""
        objections, how = [], " once weighted" if self._is_weighted else ""
        for name, row in self._rows.items():
            found, target = row.now[row.cases.positive], self._aim.target(name)
            if name in self._changed and len(found) and self._share(row.now, row.cases.positive) < target:
                objections.append(f"it finds {found.sum()} of {len(found)} cases of {name}, under {target:.0%}{how}")
        refers, healthy = self._rows[REFERRAL].now, self._rows[REFERRAL].cases.negative
        referred = refers[healthy]
        if len(referred) >= _MIN_HEALTHY and self._share(refers, healthy) > _NEARLY_EVERYONE:
            objections.append(
                f"it refers nearly everyone: {referred.sum()} of the {len(referred)} photos without a finding"
            )
        return objections

    def _share(self, flags: np.ndarray, photos: np.ndarray) -> float:
        return float(np.average(flags[photos], weights=self._sample.weights[photos]))

    def _change(self, row: _Row, photos: np.ndarray, *, right: bool) -> str:
        """How many of these photos got the ``right`` answer before, and get it now."""
        if not photos.any():
            return "undefined"
        now, size = self._share(row.now == right, photos), self._sample.effective_size(photos)
        low, high = binomtest(round(now * size), size).proportion_ci(method="wilson")
        before = "new" if row.before is None else f"{self._share(row.before == right, photos):.2f}"
        return f"{before} -> {now:.2f} ({low:.2f} to {high:.2f})"


def _referred(policy: Decisions, tasks: Tasks, logits: np.ndarray) -> dict[str, np.ndarray]:
    margins = policy.margins(tasks, policy.all_probabilities(tasks, logits))
    referred = {name: margin > policy.referral_margin for name, margin in margins.items()}
    referred[REFERRAL] = policy.refers(tasks, logits)
    if OTHER_DISEASE in referred:  # An eye that is given a disease's name has been found all the same.
        task = tasks[OTHER_DISEASE]
        own = policy.probabilities(task, logits[:, tasks.outputs(OTHER_DISEASE)])
        referred[OTHER_DISEASE] = policy.decide(task, own) > 0
    return referred
