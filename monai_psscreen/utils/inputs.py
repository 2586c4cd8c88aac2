"""Opening users' files and running their patterns, with limits that act before the cost."""

import errno
import re
import stat
import time
from pathlib import Path
from typing import Any, BinaryIO

import regex

from monai_psscreen.errors import InputError

_SPARE_SECONDS, _SECONDS_PER_NAME = 2.0, 0.001


def require_file(path: Path) -> Path:
    """Raises OSError for all but an ordinary file. Opening a named pipe would wait for ever."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, f"it is {'a folder' if stat.S_ISDIR(mode) else 'a pipe or a device'}, not a file")
    return path


def open_file(path: Path) -> BinaryIO:
    return require_file(path).open("rb")


class NamePattern:
    """A user's regular expression, which is stopped once it has taken far longer than file names need.

    Args:
        setting: where the user gave it.
    """

    def __init__(self, pattern: re.Pattern[str], setting: str) -> None:
        self._pattern = regex.compile(pattern.pattern, pattern.flags & (re.IGNORECASE | re.VERBOSE | re.DOTALL))
        self._setting = setting
        self._seconds_left = _SPARE_SECONDS

    def search(self, name: str) -> Any:
        self._seconds_left += _SECONDS_PER_NAME
        start = time.thread_time()
        try:
            return self._pattern.search(name, timeout=max(self._seconds_left, 0))
        except TimeoutError as error:
            raise InputError(
                f"{self._setting}: {self._pattern.pattern} takes too long on {name!r}. "
                "Remove any repeat within a repeat, such as (a+)+."
            ) from error
        finally:
            self._seconds_left -= time.thread_time() - start
