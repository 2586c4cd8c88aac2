"""The one exception that users are meant to read."""

import difflib
from collections.abc import Iterable, Sequence

from pydantic import ValidationError


class InputError(ValueError):
    """A file or setting cannot be used. The message names the cause and what to do."""


def printable(text: str) -> str:
    """A file's name may hold bytes that are no text. They are spelt out, as in the CSV files."""
    return text.encode(errors="backslashreplace").decode()


def first_few(items: Sequence[object], *, most: int = 5, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    shown = printable(separator.join(str(item) for item in items[:most]))
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most} more"


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to a message; empty if nothing is close."""
    return "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(typed, list(known), 1, cutoff=0.8))


def explain(error: ValidationError) -> list[str]:
    """One line per fault, naming the key and the value."""
    lines = []
    for fault in error.errors():
        key = ".".join(str(part) for part in fault["loc"])
        if fault["type"] == "extra_forbidden":
            reason = "is not a known key; check its spelling"
        elif fault["type"] == "missing":
            reason = "is required"
        elif fault["type"] == "value_error":
            reason = fault["msg"].removeprefix("Value error, ")
        else:
            reason = f"{fault['msg']}, got {fault['input']!r}"
        lines.append(f"{key}: {reason}" if key else reason)
    return lines
