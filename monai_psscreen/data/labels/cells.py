"""What a cell of a label table means."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from monai_psscreen.tasks import Label, Task
from monai_psscreen.utils.text import fold, fold_value

SPLITS = ("train", "valid", "test")

_WORDS = {"yes": 1, "true": 1, "positive": 1, "no": 0, "false": 0, "negative": 0}
_NO_ANSWER = re.compile(r"#.*|n/?a|nan|null|unknown|ungrade?able|-1|\W+")
# Only these are safe to call unknown. A word such as NPDR or none, or a plus sign, is a finding.
_SURELY_UNKNOWN = re.compile(r"#(n/a|[a-z/0]+[!?])|n/?a|nan|null|unknown|ungrade?able|\?+")
# These say that an eye has no disease, whatever the task's own terms are.
_HEALTHY = {"normal", "normal fundus", "healthy", "no findings"}
# Python, NumPy, JSON, R and PostgreSQL each write a list in their own way. An item before a colon is a key.
_LIST = re.compile(r"""(?:\w*\((?=['"\[])|[\[{])(.*)[\]})]""", re.DOTALL)
_ITEM = re.compile(r"""("(?:[^"\\]|\\.)*+"|'[^']*+'|[^\s"'\[\]{},:][^\[\]{},:]*+)(\s*:)?""")
_SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "val": "valid",
    "validation": "valid",
    "testing": "test",
}


def read_split(text: str) -> str | None:
    return _SPLIT_NAMES.get(fold(text))


def split_terms(text: str) -> list[str]:
    """The diagnoses in a cell, which may be a list as a program prints it."""
    listed = _LIST.fullmatch(text.strip())
    items = [_unquoted(item) for item, colon in _ITEM.findall(listed[1]) if not colon] if listed else [text]
    # Folding turns full-width commas into plain ones.
    parts = re.split("[,;|\N{IDEOGRAPHIC COMMA}]", fold(",".join(items).replace("\n", ",")))
    return [term for term in map(fold_term, parts) if term]


def _unquoted(item: str) -> str:
    with suppress(ValueError):
        return str(json.loads(item))
    return item.strip("'\"")


def fold_term(text: str) -> str:
    return fold(text).rstrip(". \N{IDEOGRAPHIC FULL STOP}")


def read_class(text: str, task: Task) -> int | None:
    """The class that a cell names without help, if any."""
    value = fold_value(text)
    if value.isdecimal():
        return int(value) if int(value) < task.num_classes else None
    return None if task.graded else _WORDS.get(value)


def read_meaning(meaning: str | list[str], task: Task) -> Label | None:
    """The right-hand side of ``values:`` or ``terms:``: a class, a list of grades, or unknown."""
    if isinstance(meaning, str) and fold(meaning) == "unknown":
        return None
    items = [meaning] if isinstance(meaning, str) else meaning
    classes = [read_class(item, task) for item in items]
    if not classes or None in classes:
        raise ValueError(f"{meaning!r} is not {expected(task)}, or unknown")
    label = tuple(sorted({value for value in classes if value is not None}))
    return None if len(label) == task.num_classes else label


def expected(task: Task) -> str:
    return f"a grade from 0 to {task.num_classes - 1}" if task.graded else "1/0, yes/no, true/false, positive/negative"


class CellReader:
    """Turn one task's cells into labels, by the user's ``values:`` or ``terms:`` and then by the usual spellings.

    Attributes:
        other_terms: the terms that are known, and are not this task's. Only a cell that has no others is negative.
    """

    def __init__(
        self, task: Task, *, values: Mapping[str, str | list[str]], terms: Mapping[str, str | list[str]] | None = None
    ) -> None:
        self.task = task
        self.values = {fold_value(cell): read_meaning(meaning, task) for cell, meaning in values.items()}
        self.terms = {fold_term(term): read_meaning(meaning, task) for term, meaning in (terms or {}).items()}
        self.other_terms: set[str] = set(_HEALTHY) if task.refers else set()

    def __call__(self, cell: str) -> Label | None:
        """Raises ValueError, saying what to do, for a cell whose meaning would be a guess."""
        value = fold_value(cell)
        if value in self.values:
            return self.values[value]
        if not value:
            return None
        if self.terms:
            return self._read_terms(cell)
        named = read_class(value, self.task)
        if named is not None:
            return (named,)
        if value == "-1":
            raise ValueError(
                "-1 means negative in the PSScreen paper and unknown in its authors' tables. "
                "Say which with values: {-1: 0} or values: {-1: unknown}"
            )
        raise ValueError(f"expected {expected(self.task)}, or an empty cell. Correct it, or {self._hint(cell)}")

    def _hint(self, cell: str) -> str:
        """Pasted as it stands, a hint is either right or refused."""
        quoted = "'" + cell.strip().replace("'", "''") + "'"
        if _SURELY_UNKNOWN.fullmatch(fold(cell)):
            return f"say what it means with values: {{{quoted}: unknown}}"
        choices = "its grade, or the list of grades that it may be," if self.task.graded else "1 or 0"
        return f"say what it means with values: {{{quoted}: MEANING}}, with {choices} for MEANING"

    def terms_in(self, cell: str) -> list[str]:
        """A term that itself holds a comma is recognised where it is the whole cell."""
        whole = fold_term(cell)
        return [whole] if whole in self.terms or whole in self.other_terms else split_terms(cell)

    def _read_terms(self, cell: str) -> Label | None:
        if fold_term(cell) not in self.terms and _NO_ANSWER.fullmatch(fold(cell)):
            raise ValueError(f"this is no diagnosis. Correct it, or {self._hint(cell)}")
        terms = self.terms_in(cell)
        found = [self.terms[term] for term in terms if term in self.terms]
        if not found:  # An undeclared term may be this disease, misspelt or under another name.
            return (0,) if terms and self.other_terms >= set(terms) else None
        known = [set(label) for label in found if label is not None]
        if not known:
            return None
        agreed = set.intersection(*known)
        if not agreed:
            raise ValueError("its terms contradict each other. Correct it, or give the whole cell under values:")
        return tuple(sorted(agreed))
