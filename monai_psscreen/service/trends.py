"""Each camera's figures for each month, and what in them calls for a look."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import fisher_exact

from monai_psscreen.metrics.bootstrap import exact_interval
from monai_psscreen.metrics.shift import SiteShift, site_shift
from monai_psscreen.model_info import ModelInfo
from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE
from monai_psscreen.service.graded import Graded, audited_visits, weigh
from monai_psscreen.service.record import Record
from monai_psscreen.settings import DEFAULT_SENSITIVITY

_BASELINE_MONTHS = 12
# A rate has changed if chance would do that less often than this, and it differs by this share of the earlier rate.
_CHANCE, _CHANGE = 0.01, 0.2
# The distance is measured on at most this many of a month's visits.
_VISITS_FOR_DISTANCE = 100


@dataclass(kw_only=True)
class Month:
    """One camera's month.

    Args:
        models: how many visits each decided.
        missed: how many cleared visits the graders referred.
        interval: 95%, for the sensitivity.
    """

    camera: str
    month: str
    decisions: Counter[str] = field(default_factory=Counter)
    models: Counter[str] = field(default_factory=Counter)
    shift: SiteShift | None = None
    graded: int = 0
    missed: int = 0
    sensitivity: float | None = None
    interval: tuple[float, float] | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def visits(self) -> int:
        return self.decisions.total()

    def rate(self, decision: str) -> float:
        return self.decisions[decision] / self.visits


def months_by_camera(record: Record) -> dict[str, list[Month]]:
    """Each camera's months that have visits, in order."""
    months: dict[tuple[str, str], Month] = {}
    for camera, month, model, decision, count in record.run(
        "SELECT camera, month, model, decision, count(*) FROM visits WHERE decision IS NOT NULL "
        "GROUP BY camera, month, model, decision ORDER BY camera, month"
    ):
        own = months.setdefault((camera, month), Month(camera=camera, month=month))
        own.decisions[decision] += count
        own.models[model] += count
    audited = defaultdict(list)
    for visit in audited_visits(record):
        audited[visit.camera, visit.date[:7]].append(visit)

    cameras: dict[str, list[Month]] = defaultdict(list)
    models = record.models()
    for key, month in months.items():
        month.shift = _shift(record, month, models)
        _add_audit(month, audited[key])
        own_past = cameras[month.camera][-_BASELINE_MONTHS:]
        month.warnings = list(_warnings(month, own_past or _before(month.month, list(months.values()))))
        cameras[month.camera].append(month)
    return cameras


def _before(first: str, months: Sequence[Month]) -> list[Month]:
    """A new camera is compared with the others."""
    earlier = sorted({each.month for each in months if each.month < first})[-_BASELINE_MONTHS:]
    return [each for each in months if each.month in earlier]


def _shift(record: Record, month: Month, models: Mapping[str, ModelInfo]) -> SiteShift:
    """By the model that decided most of the month. A multiplicative hash spreads the sample over it."""
    model = month.models.most_common(1)[0][0]
    rows = record.run(
        "SELECT features FROM photos CROSS JOIN scores ON photo = photos.id "
        "WHERE weights = ?4 AND features IS NOT NULL AND NOT other_exam AND visit IN "
        "(SELECT id FROM visits WHERE camera = ?1 AND month = ?2 AND model = ?3 AND decision IS NOT NULL "
        "ORDER BY id * 40503 % 65536 LIMIT ?5)",
        *(month.camera, month.month, model, models[model].weights_sha256, _VISITS_FOR_DISTANCE),
    )
    return site_shift(models[model].reference, np.array([np.frombuffer(row[0], "<f8") for row in rows]))


def _add_audit(month: Month, audited: Sequence[Graded]) -> None:
    weighed, ungraded = weigh(audited)
    hits, misses = (
        np.array([weight for visit, weight in weighed if visit.verdict == REFER and visit.decision == decision])
        for decision in (REFER, NO_REFERRAL)
    )
    month.graded, month.missed = len(weighed), len(misses)
    if ungraded or not len(hits) + len(misses):
        return
    hit, miss = (
        max((weight for visit, weight in weighed if visit.decision == decision), default=1)
        for decision in (REFER, NO_REFERRAL)
    )
    month.sensitivity = float(hits.sum() / (hits.sum() + misses.sum()))
    month.interval = exact_interval(hits, misses, heaviest=(hit, miss))


def _warnings(month: Month, earlier: Sequence[Month]) -> Iterator[str]:
    before = sum((each.decisions for each in earlier), Counter[str]())
    other_model = " The model has changed too." if earlier and month.models.keys() - earlier[-1].models.keys() else ""
    for decision, name, if_lower, if_higher in (
        (REFER, "Referrals", "Diseased patients may be going home. Audit more cleared visits.", "Check a sample."),
        (RETAKE, "Retakes", "", "Check the camera, the room's light and the dilation."),
    ):
        if not before:
            break
        now, then = month.rate(decision), before[decision] / before.total()
        table = [[counts[decision], counts.total() - counts[decision]] for counts in (month.decisions, before)]
        advice = if_lower if now < then else if_higher
        if advice and abs(now - then) > _CHANGE * then and fisher_exact(table).pvalue < _CHANCE:
            moved = "fell" if now < then else "rose"
            yield f"{name} {moved} to {now:.1%} of visits, from {then:.1%}. {advice}{other_model}"
    if month.shift and month.shift.differs:
        yield "The photos are unlike the training photos. Check the model on the graded visits, and calibrate it."
    if month.interval and month.interval[1] < DEFAULT_SENSITIVITY:
        yield f"The audit shows a sensitivity under {DEFAULT_SENSITIVITY:.0%}: it is at most {month.interval[1]:.0%}."
