"""The rows of a screening run, streamed to partial files so that a killed run can go on."""

import base64
import json
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from monai_psscreen.data.folder_dataset import PhotoResult
from monai_psscreen.utils.distributed import rank
from monai_psscreen.utils.files import writing

_IN_MEMORY_ONLY = "frozen", "geometry", "mask"


class Journal:
    """One line of JSON per file. Each process appends to a file of its own.

    Args:
        signature: stands for the model and settings. Lines written under another one are never read.

    Attributes:
        staging: where the run's masks and tables wait until all of them are there.
    """

    VERSION = 4

    def __init__(self, folder: Path, signature: str) -> None:
        self._folder = folder
        self._signature = signature
        self.staging = folder / f"predictions.{signature}.results.partial"
        self._attempt = uuid.uuid4().hex[:8]
        self._places: dict[str, tuple[Path, int]] = {}

    def append(self, results: list[PhotoResult]) -> None:
        own = self._folder / f"predictions.{self._signature}.{self._attempt}-{rank()}.partial"
        with writing(own):
            self._folder.mkdir(parents=True, exist_ok=True)
            with own.open("a", encoding="ascii") as file:
                file.writelines(json.dumps(_encode(result)) + "\n" for result in results)

    def read(self) -> dict[str, PhotoResult]:
        """The latest result of each file, without its pictures, which would fill the memory."""
        results = {}
        for path in sorted(
            self._folder.glob(f"predictions.{self._signature}.*-*.partial"), key=lambda path: path.stat().st_mtime_ns
        ):
            with path.open("rb") as file:
                offset = 0
                for line in file:
                    try:
                        content = json.loads(line)
                    except ValueError:  # A kill has cut this line short.
                        break
                    logits = content["logits"] and np.array(content["logits"], np.float32)
                    results[content["name"]] = PhotoResult(
                        **content | {"logits": logits, "thumbnail": "", "attention": None}
                    )
                    self._places[content["name"]] = path, offset
                    offset += len(line)
        return results

    def pictures(self, name: str) -> tuple[str, np.ndarray | None]:
        """The thumbnail and attention maps of a file that ``read`` returned."""
        path, offset = self._places[name]
        with path.open("rb") as file:
            file.seek(offset)
            content = json.loads(file.readline())
        if content["attention"] is None:
            return content["thumbnail"], None
        shape, values = content["attention"]
        return content["thumbnail"], np.frombuffer(base64.b64decode(values), "<f2").reshape(shape).astype(np.float32)

    def discard(self) -> None:
        """Remove the partial files of this and of abandoned runs."""
        for path in self._folder.glob("predictions.*.*.partial"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


def _encode(result: PhotoResult) -> dict[str, Any]:
    content = {name: getattr(result, name) for name in result.__slots__ if name not in _IN_MEMORY_ONLY}  # type: ignore[attr-defined]
    if result.logits is not None:
        content["logits"] = result.logits.tolist()
    if result.attention is not None:
        content["attention"] = (
            result.attention.shape,
            base64.b64encode(result.attention.astype("<f2").tobytes()).decode(),
        )
    return content
