"""Making ``python -m monai.bundle run`` mean what was typed, and fail in one line.

Its parser, Fire, reads each value as Python: ``visit#2`` becomes ``visit``, and ``2024_01`` a number. MONAI then
takes ``#``, ``@`` and ``$`` for its own syntax.
"""

import logging
import re
import sys
from itertools import pairwise
from pathlib import Path
from types import TracebackType
from typing import Any

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser, ConfigWorkflow

from monai_psscreen.bundle_support.config import calling
from monai_psscreen.errors import InputError
from monai_psscreen.settings import EvaluationSettings, GCNetSettings, InferenceSettings, TrainingSettings

__all__ = ["refuse_stray_words"]

logger = logging.getLogger(__name__)

_TYPES = {
    name: str(field.annotation)
    for settings in (TrainingSettings, GCNetSettings, EvaluationSettings, InferenceSettings)
    for name, field in settings.model_fields.items()
}
_TEXT = {name for name, kind in _TYPES.items() if re.search(r"Path|\bstr\b", kind)}
_SEVERAL = {name for name, kind in _TYPES.items() if re.search(r"list|dict", kind)}


def on_command_line() -> bool:
    return getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__"


def show_cause(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """MONAI wraps errors in pages of traceback. One that is meant for the user is shown alone."""
    cause: BaseException | None = error
    while cause is not None and not (isinstance(cause, InputError) or _is_unknown_argument(cause)):
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, KeyboardInterrupt):
        print("\nInterrupted.", file=sys.stderr)
    elif cause is None:
        sys.__excepthook__(kind, error, traceback)
    else:
        print(f"\nError: {cause}", file=sys.stderr)


def _is_unknown_argument(error: BaseException) -> bool:
    return isinstance(error, TypeError) and "unexpected keyword argument" in str(error)


def refuse_stray_words() -> None:
    """MONAI takes a word without a flag for the id to run in place of ``initialize``, so that cannot check this."""
    workflow = calling(ConfigWorkflow)
    if workflow is None or not on_command_line():
        return
    sys.excepthook = show_cause
    for word, usual in ((workflow.init_id, "initialize"), (workflow.final_id, "finalize")):
        part = workflow.parser.get(str(word))
        if word != usual and not (isinstance(part, list) or str(part).startswith("$")):
            raise InputError(
                f"The word {word!r} belongs to no flag. Put quotes around a value that has spaces, and write a list "
                "without them, as in --referral glaucoma,cataract."
            )


def typed_flags(arguments: list[str]) -> dict[str, str | None]:
    """Each flag's text; None if it has none."""
    flags: dict[str, str | None] = {}
    for word, following in pairwise([*arguments, None]):
        if word and re.match(r"--\w", word):
            flag, equals, text = word[2:].partition("=")
            name = flag.replace("-", "_")
            if name in flags:
                logger.warning("--%s is given twice, and only the last counts.", name)
            flags[name] = text if equals else None if following is None or following.startswith("--") else following
    return flags


def given_configs(flags: dict[str, str | None]) -> list[Path]:
    files = DefaultParseValue(flags.get("config_file") or "[]")
    return [Path(name) for name in (files.split(",") if isinstance(files, str) else files) if Path(name).is_file()]


def take_as_typed(parser: ConfigParser, flags: dict[str, str | None]) -> None:
    """Put back the paths and other text of the settings, in the config and in ``flags``."""
    meant: dict[str, Any] = {}
    for name in _TEXT:
        value = parser.get(name)
        if isinstance(value, str) and "::" in value and not value.startswith(("$", "@")):
            meant[name] = _as_text(value.replace("::", "#"))
    for name, text in flags.items():
        if name not in parser or "#" in name or "::" in name:
            continue
        if text is None and name in _TEXT and "bool" not in _TYPES[name]:
            raise InputError(f"--{name} needs a value.")
        if text == "None":  # which MONAI drops
            meant[name] = None
        elif text is not None and name in _TEXT and _is_plain(name, text, parser) and not _survived(name, text, parser):
            meant[name] = _as_text(text)
    if meant:
        parser.update(meant)
        parser.parse(reset=True)


def _is_plain(name: str, text: str, parser: ConfigParser) -> bool:
    """Not a reference, an expression, a list, or text that the user has quoted for Fire."""
    if text.startswith(("@", "$")):
        is_code = text[1:] in parser if text[0] == "@" else bool(re.search(r"[@('\"]|^.None$", text))
        return not is_code or Path(text).exists()
    if re.fullmatch(r"(['\"]).*\1", text):
        return False
    return not (name in _SEVERAL and isinstance(DefaultParseValue(text), list | tuple | dict))


def _survived(name: str, text: str, parser: ConfigParser) -> bool:
    return parser[name] == text and not text.startswith(("@", "$"))


def _as_text(text: str) -> str:
    """An expression for the text, in which MONAI finds none of its own syntax."""
    return "$" + ascii(text).replace("#", r"\x23").replace("@", r"\x40")
