"""Photos to screen. One that cannot be read becomes an item with a reason, and stops nothing."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from monai_psscreen.data.dataset import ThreadedDataset
from monai_psscreen.store import StoredModel
from monai_psscreen.structures import cup_to_disc_ratio, has_cup_and_disc
from monai_psscreen.transforms.masks import mask_on_original
from monai_psscreen.transforms.preparation import Region, prepare_photo
from monai_psscreen.transforms.quality import doubt
from monai_psscreen.transforms.reading import PhotoError, PhotoSource

__all__ = ["FolderDataset"]

OK, UNREADABLE = "ok", "unreadable"
_THUMBNAIL_SIDE = 96


@dataclass(kw_only=True, slots=True)
class Outcome:
    """What became of one file. With the status ``ok``, a message is a warning."""

    name: str
    status: str = OK
    message: str = ""
    stamp: str = ""
    thumbnail: str = ""
    logits: Any = None
    attention: Any = None
    geometry: Any = None
    cup_to_disc: float | None = None

    def warn(self, message: str) -> None:
        self.message = self.message or message


def file_stamp(path: Path) -> str:
    """Changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size}/{status.st_mtime_ns}"


def jpeg_uri(pixels: np.ndarray, *, quality: int = 75) -> str:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1]
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.tobytes()).decode()}"


def examine(
    name: str, source: PhotoSource, model: StoredModel, box: Region | None = None
) -> tuple[Outcome, np.ndarray | None]:
    """Prepare a photo as the model was trained, and judge whether its scores can be trusted."""
    try:
        photo = prepare_photo(source, size=model.image_size, crop=model.crop, box=box)
    except PhotoError as error:
        return Outcome(name=name, status=UNREADABLE, message=str(error)), None
    message = doubt(photo, whole_eye=model._info.family == "psscreen" and box is None)
    return Outcome(name=name, message=message, geometry=photo.geometry), photo.pixels


def segment(outcome: Outcome, structures: Iterable[str]) -> np.ndarray:
    """Turn a scored photo's maps into its mask, at the original size, and measure that."""
    classes = mask_on_original(outcome.attention, outcome.geometry)
    outcome.attention = None
    if has_cup_and_disc(structures):
        ratio = cup_to_disc_ratio(classes, structures)
        if ratio is None:
            outcome.warn("no optic disc was found")
        else:
            outcome.cup_to_disc = round(ratio, 4)
    return classes


def collate_readable(items: Sequence[tuple[Outcome, np.ndarray | None]]) -> dict[str, Any]:
    """``outcomes`` of all items, and the ``image`` batch of the readable ones, or None."""
    readable = [pixels for _, pixels in items if pixels is not None]
    images = torch.from_numpy(np.stack(readable)).permute(0, 3, 1, 2) if readable else None
    return {"outcomes": [outcome for outcome, _ in items], "image": images}


class FolderDataset(ThreadedDataset):
    """Files of a folder, prepared for a model.

    Args:
        data: paths within the folder. If empty, :class:`FolderEvaluator` takes every file when it runs.
        thumbnails: also make a small picture of each, for the report.
    """

    def __init__(
        self, data: Sequence[str], *, folder: str | Path, model: StoredModel, thumbnails: bool = False
    ) -> None:
        super().__init__(data)
        self._folder = Path(folder)
        self._model = model
        self._thumbnails = thumbnails
        self._boxes: Mapping[str, Region | None] = {}

    def _transform(self, index: int) -> tuple[Outcome, np.ndarray | None]:
        name = str(self.data[index])
        stamp = file_stamp(self._folder / name)
        outcome, pixels = examine(name, self._folder / name, self._model, self._boxes.get(name))
        if self._boxes and not self._boxes.get(name):
            outcome.warn("no box, so the whole photo was scored")
        outcome.stamp = stamp
        if self._thumbnails and pixels is not None:
            zoom = _THUMBNAIL_SIDE / max(pixels.shape)
            outcome.thumbnail = jpeg_uri(cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA))
        return outcome, pixels
