"""Dates and times as ISO text, as precise as their source: ``2026-01-31`` or ``2026-01-31T09:30``."""

import re
from contextlib import suppress
from datetime import datetime

from monai_psscreen.utils.text import fold

_WITH_TIME = re.compile(r"(.+?)[ t_,]+(\d\d?):(\d\d)(:\d\d)?(?:[.,]\d+)? ?(am|pm)? ?(?:z|utc|[+-]\d\d:?\d\d)?")
_COMPACT = re.compile(r"(\d{8})[ t_-]?(\d{4}|\d{6})?")
_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")


def from_dicom(date: str, time: str = "") -> str:
    """From DICOM's ``YYYYMMDD`` and ``HHMMSS``. Empty if the date is not valid."""
    digits = date.replace(".", "")  # Files from before 1993 have dots.
    try:
        day = datetime.strptime(digits, "%Y%m%d").date().isoformat()
    except ValueError:
        return ""
    if len(digits) != 8:  # strptime also takes a month or a day of one digit, which would be a guess.
        return ""
    clock = re.match(r"(\d\d):?(\d\d)?:?(\d\d)?", time)
    return f"{day}T{':'.join(filter(None, clock.groups()))}" if clock else day


def from_typed(text: str) -> str:
    """From a table's cell or a file's name.

    Raises:
        ValueError: if it is no date, or may be two. The message says what to do.
    """
    text = fold(text)
    compact = _COMPACT.fullmatch(text)
    if compact and compact[1].startswith(("19", "20")) and from_dicom(compact[1]):
        return from_dicom(compact[1], compact[2] or "")

    clock = ""
    timed = _WITH_TIME.fullmatch(text)
    if timed:
        text, hour, minute, second, meridiem = timed.groups()
        hours = int(hour)
        if meridiem:
            hours = hours % 12 + (12 if meridiem == "pm" else 0)
        clock = f"T{hours:02}:{minute}{second or ''}"
    words = " ".join(re.findall(r"[^\W_]+", text))
    days = set()
    for order in _ORDERS:
        with suppress(ValueError):
            days.add(datetime.strptime(words, order).date().isoformat())
    if len(days) == 1:
        # A spreadsheet adds midnight to a date that has no time.
        return days.pop() + ("" if clock in ("T00:00", "T00:00:00") else clock)
    fault = f"that may be {' or '.join(sorted(days))}" if days else "that is no date with a four-digit year"
    raise ValueError(f"{fault}. Write it as YYYY-MM-DD")
