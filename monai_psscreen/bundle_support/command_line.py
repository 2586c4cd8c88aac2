"""Making a config's flags mean what was typed, and its faults take one line.

MONAI's parser, Fire, reads each value as Python: ``visit#2`` becomes ``visit``, and ``2024_01`` a number. MONAI then
takes ``#``, ``@`` and ``$`` for its own syntax.
"""

import logging
import re
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, get_args, get_origin

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple

from monai_psscreen.errors import InputError
from monai_psscreen.settings import EvaluationSettings, GCNetSettings, InferenceSettings, TrainingSettings

logger = logging.getLogger(__name__)

Flags = list[tuple[str, str | None]]
_WORDS = {"true": True, "false": False, "null": None}


def _flatten(annotation: Any) -> list[Any]:
    """The types that an annotation is made of: ``list[str] | None`` has ``list`` and ``str`` among them."""
    return [get_origin(annotation) or annotation, *(each for inner in get_args(annotation) for each in _flatten(inner))]


TYPES = {
    name: _flatten(field.annotation)
    for settings in (TrainingSettings, GCNetSettings, EvaluationSettings, InferenceSettings)
    for name, field in settings.model_fields.items()
}
_TEXT = {name for name, types in TYPES.items() if Path in types or str in types}
_SEVERAL = {name for name, types in TYPES.items() if list in types or dict in types}


def user_fault(error: BaseException | None) -> BaseException | None:
    """The cause that is meant for the user, if there is one. MONAI wraps it in pages of traceback."""
    while error is not None:
        is_unknown_argument = isinstance(error, TypeError) and "unexpected keyword argument" in str(error)
        if is_unknown_argument or isinstance(error, InputError | ModuleNotFoundError):
            return error
        error = error.__cause__ or error.__context__
    return None


def show_cause(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if isinstance(error, KeyboardInterrupt):
        print("\nInterrupted.", file=sys.stderr)
    elif user_fault(error):
        print(f"\nError: {user_fault(error)}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, traceback)


def split_words(words: Sequence[str], *, switches: Collection[str] = ()) -> tuple[Flags, list[str]]:
    """Each flag with its text, or None if it has none; and the words that belong to no flag.

    Args:
        switches: flags that take the next word only if it is a truth value.
    """
    flags: Flags = []
    others, waiting = [], list(words)
    while waiting:
        word = waiting.pop(0)
        if not re.match(r"--\w", word):
            others.append(word)
            continue
        flag, equals, text = word[2:].partition("=")
        name = flag.replace("-", "_")
        has_value = bool(waiting) and not waiting[0].startswith("--")
        if has_value and name in switches:
            has_value = waiting[0].lower() in ("true", "false", "yes", "no", "1", "0")
        if equals:
            flags.append((name, text))
        else:
            flags.append((name, waiting.pop(0) if has_value else None))
    return flags, others


def stray_word(word: str) -> InputError:
    return InputError(
        f"The word {word!r} belongs to no flag. Put quotes around a value that has spaces, and write a list "
        "without them, as in --referral glaucoma,cataract."
    )


def _monai_arguments() -> list[str]:
    """The words after ``python -m monai.bundle``; none in any other program."""
    return sys.argv[1:] if getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__" else []


def refuse_stray_words() -> None:
    """MONAI runs a word without a flag in place of ``initialize``, so the configs' ``settings`` call this too."""
    flags, words = split_words(_monai_arguments())
    if words:
        sys.excepthook = show_cause
    if words[:1] == ["run"]:
        unnamed = [name for name in ("run_id", "init_id", "final_id") if name not in dict(flags)]
        for name, word in zip(unnamed, words[1:], strict=False):
            if name != "run_id" and word not in ("initialize", "finalize"):
                raise stray_word(word)


def typed_flags() -> dict[str, str | None]:
    """The text of each flag of ``python -m monai.bundle``."""
    flags: dict[str, str | None] = {}
    for name, text in split_words(_monai_arguments())[0]:
        if name in flags:
            logger.warning("--%s is given twice, and only the last counts.", name)
        flags[name] = text
    return flags


def given_configs(flags: dict[str, str | None]) -> list[Path]:
    files = DefaultParseValue(flags.get("config_file") or "[]")
    return [Path(name) for name in ensure_tuple(files) if Path(name).is_file()]


def take_as_typed(parser: ConfigParser, flags: dict[str, str | None]) -> None:
    """Put back the paths and other text of the settings, in the config and in ``flags``."""
    for name, value in parser.get().items():
        if name in _TEXT and isinstance(value, str) and "::" in value and not value.startswith(("$", "@")):
            parser[name] = as_text(value.replace("::", "#"))
    for name, text in flags.items():
        if name not in parser or "#" in name or "::" in name:
            continue
        if text == "None":  # MONAI drops this value.
            parser[name] = None
        elif name in _TEXT and (text is None or _is_plain(name, text, parser)):
            parser[name] = _bare(name) if text is None else as_text(text)


def _is_plain(name: str, text: str, parser: ConfigParser) -> bool:
    """Not a reference, an expression, a list, or text that the user has quoted for Fire."""
    if text.startswith(("@", "$")):
        is_code = text[1:] in parser if text[0] == "@" else bool(re.search(r"[@('\"]|^.None$", text))
        return not is_code or Path(text).exists()
    if re.fullmatch(r"(['\"]).*\1", text):
        return False
    return not (name in _SEVERAL and isinstance(DefaultParseValue(text), list | tuple | dict))


def flag_value(name: str, text: str | None) -> Any:
    """What a flag of ``psscreen`` means in a config. Only a setting that is not text can be MONAI's ``$`` or ``@``."""
    if text is None:
        return _bare(name)
    if list in TYPES.get(name, []) and "," in text and not text.startswith("["):
        return [flag_value(name, each.strip()) for each in text.split(",")]
    if name in _TEXT and not (name in _SEVERAL and text.startswith(("[", "{"))):
        return as_text(text)
    if text.startswith(("$", "@", "%")):
        return text
    # Fire would take # for the start of a comment.
    return as_text(text) if "#" in text and text[0] not in "[{" else _with_booleans(DefaultParseValue(text))


def _with_booleans(value: Any) -> Any:
    """Fire leaves JSON's ``false`` as text, which Python takes for true."""
    if isinstance(value, dict):
        return {key: _with_booleans(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_booleans(inner) for inner in value]
    return _WORDS.get(value, value) if isinstance(value, str) else value


def _bare(name: str) -> bool:
    if bool not in TYPES.get(name, [bool]):
        raise InputError(f"--{name} needs a value.")
    return True


def as_text(text: str) -> str:
    """The text, or an expression for it if MONAI would find its own syntax in it."""
    if not re.search(r"[#@$%]|::", text):
        return text
    return "$" + ascii(text).replace("#", r"\x23").replace("@", r"\x40")
