"""Whether a model's results can be trusted on a set of photos, in figures and in plain sentences."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_psscreen.metrics.shift import SiteShift, fires_too_often, site_shift
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.store import StoredModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ShiftReport:
    """How a site's photos compare with those of training.

    Args:
        positive_rate: the share of photos that each task flags; a graded one from its referable grade on.
        expected_rate: the same on the model's own photos.
        warnings: for the top of a log and a report.
    """

    site_shift: SiteShift
    positive_rate: dict[str, float]
    expected_rate: dict[str, float]
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"site_shift": self.site_shift._asdict()}

    def log(self, prefix: str = "") -> None:
        for warning in self.warnings:
            logger.warning("%s%s", prefix, warning)


def check_shift(
    model: StoredModel, decisions: Decisions, classes: Mapping[str, np.ndarray], pooled_features: np.ndarray | None
) -> ShiftReport:
    """Compare scored photos with the model's reference.

    Args:
        classes: each task's decision for each photo.
    """
    reference, photos = model.info.reference, len(next(iter(classes.values())))
    shift = site_shift(reference, pooled_features)
    rates = decisions.positive_rates(model.tasks, classes) if photos else {}
    expected = model.info.expected_rates()
    warnings = [] if shift.differs is False else [shift.message]
    for name, rate in rates.items():
        if model.tasks[name].refers and name in expected and fires_too_often(rate, expected[name], photos):
            warnings.append(
                f"{model.tasks[name].display_name} is flagged in {rate:.0%} of these photos, where the model expects "
                f"{expected[name]:.0%}. Unless it is that common here, these are false alarms."
            )
    return ShiftReport(site_shift=shift, positive_rate=rates, expected_rate=expected, warnings=warnings)
