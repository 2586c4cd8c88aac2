"""Arrays on disk, as raw bytes and their checksum. An entry that is missing or damaged is computed again."""

import logging
import uuid
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from monai_psscreen.utils.files import writing

logger = logging.getLogger(__name__)

# Raise this when the entries' format changes.
CACHE_VERSION = 2


def read_entry(entry: Path | None, shape: Sequence[int], dtype: DTypeLike = np.uint8) -> np.ndarray | None:
    if entry is None or not entry.is_file():
        return None
    content = np.fromfile(entry, np.uint8)
    values, checksum = content[:-4], content[-4:]
    if len(values) == np.prod(shape) * np.dtype(dtype).itemsize and _checksum(values) == checksum.tobytes():
        return values.view(dtype).reshape(shape)
    logger.warning("%s is damaged, and is made again.", entry)
    return None


def write_entry(entry: Path, values: np.ndarray) -> None:
    """Unlike ``atomic``, this lets two ranks write one entry at once, and leaves damage to the checksum."""
    partial = entry.with_suffix(f".{uuid.uuid4().hex}.partial")
    content = values.tobytes()
    with writing(entry):
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content + _checksum(content))
            partial.replace(entry)
        finally:
            partial.unlink(missing_ok=True)


def _checksum(content: bytes | np.ndarray) -> bytes:
    return zlib.crc32(memoryview(content)).to_bytes(4)  # type: ignore[arg-type]
