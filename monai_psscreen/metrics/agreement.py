"""How far a faster way of running a model moves its results."""

from typing import NamedTuple

import numpy as np

from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.tasks import Tasks

MAX_CHANGED = 0.01
_ROUNDING = 1e-4  # Two float32 programs differ by less than this, and may still fall on either side of a cut-off.


class Agreement(NamedTuple):
    """What changed on some photos.

    Args:
        mean, largest: how far the probabilities moved.
        decisions_changed: the share of all tasks' decisions.
        referrals_changed: the share of the photos that are referred by only one of the two.
        referrals_expected: the same share if each photo's error could have met any photo. Few photos lie near a
            cut-off, so this is far less a matter of luck.
    """

    photos: int
    mean: float
    largest: float
    decisions_changed: float
    referrals_changed: float
    referrals_expected: float

    @property
    def is_safe(self) -> bool:
        worst = max(self.decisions_changed, self.referrals_changed, self.referrals_expected)
        return bool(np.isfinite(self.largest) and (worst <= MAX_CHANGED or self.largest < _ROUNDING))

    def __str__(self) -> str:
        return (
            f"On {self.photos} photos, {self.referrals_changed:.1%} of the referrals changed "
            f"({self.referrals_expected:.1%} are to be expected) and {self.decisions_changed:.1%} of all decisions. "
            f"Probabilities moved by {self.mean:.2g} on average and {self.largest:.2g} at most."
        )


def agreement(decisions: Decisions, tasks: Tasks, exact: np.ndarray, fast: np.ndarray) -> Agreement:
    """Compare two sets of logits (photos, outputs) under a referral policy."""
    both = exact.astype(np.float64), fast.astype(np.float64)
    old, new = (decisions.all_probabilities(tasks, logits) for logits in both)
    shifts = [np.abs(new[name] - old[name]).max(1) for name in tasks]
    changes = [decisions.decide(task, old[name]) != decisions.decide(task, new[name]) for name, task in tasks.items()]
    before, after = (decisions.worst_margin(tasks, logits) - decisions.referral_margin for logits in both)
    with_each_error = before[:, None] + (after - before)
    return Agreement(
        photos=len(exact),
        mean=float(np.mean(shifts)),
        largest=float(np.max(shifts)),
        decisions_changed=float(np.mean(changes)),
        referrals_changed=float(np.mean((before > 0) != (after > 0))),
        referrals_expected=float(np.mean((before[:, None] > 0) != (with_each_error > 0))),
    )
