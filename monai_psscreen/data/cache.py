"""Arrays on disk, as raw bytes. An entry that is missing or cut short is computed again."""

import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_psscreen._files import writing


def read_entry(entry: Path | None, shape: Sequence[int], dtype: type = np.uint8) -> np.ndarray | None:
    try:
        return None if entry is None else np.fromfile(entry, dtype).reshape(shape)
    except (OSError, ValueError):
        return None


def write_entry(entry: Path, values: np.ndarray) -> None:
    partial = entry.with_suffix(f".{uuid.uuid4().hex}.partial")  # two ranks may prepare the same photo
    with writing(entry):
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(values.tobytes())
            partial.replace(entry)
        finally:
            partial.unlink(missing_ok=True)
