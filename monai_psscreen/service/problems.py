"""Faults that the service outlives. They are logged without names, and shown on today's list while they last."""

import logging
import sqlite3
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

logger = logging.getLogger(__name__)


class Problem(Exception):
    """Its message names no patient and no file, and so may be logged."""


class Problems:
    def __init__(self) -> None:
        self._current: dict[str, str] = {}

    @contextmanager
    def outliving(self, doing: str) -> Iterator[None]:
        """Swallow the block's error. It is logged once, and so is its end."""
        try:
            yield
        except Exception as error:
            message = f"The service cannot {doing}: {describe(error)}. It keeps trying."
            if self._current.get(doing) != message:
                logger.error("%s", message)
            self._current[doing] = message
        else:
            if self._current.pop(doing, None):
                logger.info("The service can %s again.", doing)

    def messages(self) -> list[str]:
        return list(self._current.copy().values())


def describe(error: BaseException) -> str:
    """Most errors quote a path or a value, either of which may name a patient. So only their kind and place is told."""
    for each in (error, error.__cause__):
        if isinstance(each, Problem | sqlite3.OperationalError):
            return str(each)
        if isinstance(each, OSError) and each.strerror:
            return each.strerror
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return f"{type(error).__name__} at {', '.join(f'{Path(each.filename).name}:{each.lineno}' for each in frames)}"
