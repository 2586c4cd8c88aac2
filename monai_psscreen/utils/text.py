"""Comparing text as people type it."""

import re
import unicodedata
from collections.abc import Iterable

_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,18})(?:[.,]0+)?(?:e[+-]?0+)?")
_NO_ANSWER = re.compile(
    r"#(n/a|[a-z/0]+[!?])|n[/.]?a\.?|<na>|nan|nil|null|none|unknown|missing|tb[cd]|not (available|known|recorded)|\?+"
)
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff"))


def fold(text: str) -> str:
    """Text without the differences that people do not see: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_INVISIBLE).casefold().split())


def fold_value(text: str) -> str:
    """As ``fold``, and ``1.0`` or ``01`` is ``1``."""
    text = fold(text).replace("\N{MINUS SIGN}", "-")
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else text


def fold_identifier(text: str) -> str:
    """As ``fold``, and ``12.0`` is ``12``; but ``001`` stays ``001``."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", fold(text))


def by_spelling(names: Iterable[str]) -> dict[str, str]:
    """Each name under its folded spellings, since people retype an underscore as a space."""
    return {fold(spelling): name for name in names for spelling in (name, name.replace("_", " "))}


def is_no_answer(text: str) -> bool:
    """Whether a cell holds what people and programs write in place of an id: ``N/A``, ``#REF!``, a dash."""
    return bool(_NO_ANSWER.fullmatch(fold(text))) or not any(map(str.isalnum, text))


def has_ambiguous_comma(number: str) -> bool:
    """Whether its comma may group thousands or begin the decimals, as in ``1,200``."""
    return bool(re.fullmatch(r"[1-9]\d{0,2},\d{3}", number))
