"""Two rough edges of ``python -m monai.bundle``: long tracebacks, and misspelt flags that pass silently."""

import difflib
import inspect
import logging
import re
import sys
from collections.abc import Sequence
from itertools import pairwise
from types import TracebackType

from fire.parser import DefaultParseValue
from monai import bundle

from monai_psscreen.errors import InputError

logger = logging.getLogger(__name__)


def show_cause(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """MONAI wraps errors in pages of traceback. One that is meant for the user is shown alone."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__ or cause.__context__
    if cause is None:
        sys.__excepthook__(kind, error, traceback)
    else:
        print(f"\nError: {cause}", file=sys.stderr)


def refuse_misspelt_flags(arguments: Sequence[str]) -> None:
    """A flag that is close to a config key is an error. Any other new key may be meant, and gets a warning."""
    words = [
        word for argument in arguments for word in (argument.split("=", 1) if argument[:2] == "--" else [argument])
    ]
    flags = {flag[2:].replace("-", "_"): value for flag, value in pairwise([*words, ""]) if re.match(r"--\w", flag)}
    if arguments[:1] != ["run"] or "config_file" not in flags:
        return
    files = DefaultParseValue(flags["config_file"])
    known = [*bundle.ConfigParser.load_config_files(files), *inspect.signature(bundle.run).parameters]
    for key in (re.split("#|::", flag)[0] for flag in flags):
        if key in known:
            continue
        if close := difflib.get_close_matches(key, known, 1, cutoff=0.8):
            raise InputError(f"These configs have no setting --{key}. Did you mean --{close[0]}?")
        logger.warning("These configs have no setting --%s, so it has no effect.", key)
