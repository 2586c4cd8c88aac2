"""The monthly page: five plots and a table for each camera."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from filelock import FileLock

from monai_psscreen.referral.visits import REFER, RETAKE
from monai_psscreen.reports.pages import write_page
from monai_psscreen.service.record import MONTHLY, Record
from monai_psscreen.service.trends import Month, months_by_camera

# The top of the page repeats the warnings of each camera's last months.
_RECENT_MONTHS = 3


class Measure(NamedTuple):
    """``least_top`` keeps a plot of small values from making much of little."""

    title: str
    value: Callable[[Month], float | None]
    spelling: str
    least_top: float


_MEASURES = (
    Measure("Visits", lambda month: month.visits, "{:,.0f}", 10),
    Measure("Retakes", lambda month: month.rate(RETAKE), "{:.0%}", 0.2),
    Measure("Referrals", lambda month: month.rate(REFER), "{:.0%}", 0.2),
    Measure("Distance", lambda month: month.shift.distance if month.shift else None, "{:.1f}", 4),
    Measure("Sensitivity", lambda month: month.sensitivity, "{:.0%}", 1),
)


def write_monthly_page(record: Record) -> None:
    with FileLock(record.folder / "monthly.lock"):  # The service and psscreen verdicts both write it.
        cameras = months_by_camera(record)
        everyones = [month for months in cameras.values() for month in months]
        axis = sorted({month.month for month in everyones})
        tops = [_top(measure, everyones) for measure in _MEASURES]
        sections = [
            {
                "name": camera or "No colour photo",
                "months": months[::-1],
                "plots": [_plot(measure, top, months, axis) for measure, top in zip(_MEASURES, tops, strict=True)],
            }
            for camera, months in cameras.items()
        ]
        write_page(record.folder / MONTHLY, "monthly.html", cameras=sections, axis=axis, recent=_RECENT_MONTHS)


def _top(measure: Measure, months: Sequence[Month]) -> float:
    """A round number, which all cameras share."""
    highest = max([measure.least_top, *(measure.value(month) or 0 for month in months)])
    step = 2 * 10 ** math.floor(math.log10(highest / 2))
    return math.ceil(round(highest / step, 6)) * step


def _plot(measure: Measure, top: float, months: Sequence[Month], axis: Sequence[str]) -> dict[str, Any]:
    """Positions are in percent of the plot, from its top left."""
    places = {month: 100 * (index + 0.5) / len(axis) for index, month in enumerate(axis)}
    values = {month.month: measure.value(month) for month in months}
    if measure.title == "Visits":  # A camera that has stopped sending must show as one.
        values = {month: values.get(month, 0) for month in axis if month >= months[0].month}
    intervals = {month.month: month.interval for month in months if measure.title == "Sensitivity"}
    points = [
        {
            "x": round(places[month], 2),
            "y": round(100 - 100 * value / top, 2),
            "range": [round(100 - 100 * end / top, 2) for end in intervals.get(month) or ()],
            "label": f"{month}: {measure.spelling.format(value)}",
        }
        for month, value in values.items()
        if value is not None
    ]
    ticks = [measure.spelling.format(top * share) for share in (1, 0.5, 0)]
    return {"title": measure.title, "ticks": ticks, "points": points}
