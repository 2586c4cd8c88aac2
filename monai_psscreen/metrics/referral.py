"""What labels say of a patient's need for referral."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from monai_psscreen.metrics.scores import Need
from monai_psscreen.referral.sample import possible_classes
from monai_psscreen.tasks import NORMAL, OTHER_DISEASE, Tasks

REFERRAL = "referral"


def referral_needs(
    labels: Sequence[Mapping[str, Any]], visits: np.ndarray, tasks: Tasks, rule: Mapping[str, int]
) -> np.ndarray:
    """For each photo, the ``Need`` of its visit, which is that of the worst eye.

    Args:
        visits: each photo's, numbered from 0.
        rule: the tasks that refer, each with the grade from which it does.
    """
    possible = possible_classes(tasks, labels)
    certain, conceivable = np.zeros((2, len(labels)), bool)
    has_finding = np.array([np.array_equal(np.ravel(each.get(NORMAL, ())), [0]) for each in labels])
    for name, grade in rule.items():
        classes = possible[name][:, ::-1] if name == NORMAL else possible[name]
        may_reach = classes[:, grade:].any(1)
        certain |= ~classes[:, :grade].any(1)
        # Few datasets label it, so asking that it be ruled out would leave nearly no visit that needs no referral.
        if name != OTHER_DISEASE:
            conceivable |= may_reach
        has_finding |= may_reach & ~classes[:, 0]
    needs = np.select([certain, ~conceivable, has_finding], [Need.YES, Need.NO, Need.MAYBE], Need.UNKNOWN)
    worst = np.zeros(visits.max() + 1, int)
    np.maximum.at(worst, visits, needs)
    return worst[visits]
