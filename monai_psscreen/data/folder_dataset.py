"""Photos to screen. One that cannot be read becomes an item with a reason, and stops nothing."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_psscreen.data.dataset import ThreadedDataset
from monai_psscreen.data.labels.sketches import sketches_of
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms.preparation import BoxChoice, prepare_photo
from monai_psscreen.transforms.quality import doubt
from monai_psscreen.transforms.readers.reading import PhotoError, PhotoSource, noted_doubts, read_reduced
from monai_psscreen.utils.previews import THUMBNAIL_SIDE, jpeg_uri, shrunk

OK, UNREADABLE, NOT_SCREENED = "ok", "unreadable", "not screened"
_MIN_SKETCHED_SIDE = 128


@dataclass(kw_only=True, slots=True)
class PhotoResult:
    """What became of one file. With the status ``ok``, a message is a warning.

    Args:
        fingerprint: equal for the same pixels.
        sketches: in hexadecimal. They are close for copies that were resized or saved in another way.
        lacks_disc: whether it was to be cropped around the optic disc, which was not found.
        pooled_features: see :func:`pool_features`.
        frozen: what the network's frozen views made of it, if the report may need that.
        mask: each pixel's structure, at the original's size.
        measurements: numbers by name, each of which is a column of the results. None where it is undefined.
    """

    name: str
    status: str = OK
    message: str = ""
    stamp: str = ""
    fingerprint: str = ""
    sketches: list[str] = field(default_factory=list)
    lacks_disc: bool = False
    thumbnail: str = ""
    logits: Any = None
    attention: Any = None
    pooled_features: list[float] | None = None
    frozen: dict[str, np.ndarray] = field(default_factory=dict)
    geometry: Any = None
    mask: Any = None
    measurements: dict[str, float | None] = field(default_factory=dict)

    def warn(self, message: str) -> None:
        self.message = self.message or message


def file_stamp(path: Path) -> str:
    """Changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size}/{status.st_mtime_ns}"


def fingerprint(pixels: np.ndarray) -> str:
    # The letter keeps a spreadsheet from reading it as a number.
    return f"p{hashlib.sha256(pixels.tobytes()).hexdigest()[:15]}"


def examine(
    name: str, source: PhotoSource, model: StoredModel, boxes: Mapping[str, BoxChoice | None] | None = None
) -> tuple[PhotoResult, np.ndarray | None]:
    """Prepare a photo as the model was trained, and judge whether its scores can be trusted."""
    box = boxes.get(name) if boxes else None
    try:
        with noted_doubts() as doubts:
            photo = prepare_photo(source, size=model.image_size, crop=model.crop, box=box)
            whole = photo.pixels
            # Two boxes on one picture are not two photos, and a small input shows too little to tell copies by.
            if box or min(model.image_size) < _MIN_SKETCHED_SIDE:
                whole = read_reduced(source, min_side=_MIN_SKETCHED_SIDE)[0]
    except PhotoError as error:
        return PhotoResult(name=name, status=UNREADABLE, message=str(error)), None
    message = doubts[0] if doubts else doubt(photo, whole_eye=model.info.family == "psscreen" and box is None)
    if boxes and not box:
        message = message or "no box, so the whole photo was scored"
    result = PhotoResult(
        name=name,
        message=message,
        fingerprint=fingerprint(whole),
        sketches=[sketch.hex() for sketch in sketches_of(whole)],
        lacks_disc=photo.geometry.unsure,
        geometry=photo.geometry,
    )
    return result, photo.pixels


def collate_readable(items: Sequence[tuple[PhotoResult, np.ndarray | None]]) -> dict[str, Any]:
    """``results`` of all items, and the ``image`` batch of the readable ones, or None."""
    readable = [pixels for _, pixels in items if pixels is not None]
    images = torch.from_numpy(np.stack(readable)).permute(0, 3, 1, 2) if readable else None
    return {"results": [result for result, _ in items], "image": images}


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
        self._boxes: Mapping[str, BoxChoice | None] = {}

    def narrowed(self, data: Sequence[str], boxes: Mapping[str, BoxChoice | None]) -> "FolderDataset":
        """A copy with these files, each cropped to its box."""
        narrowed = copy.copy(self)
        narrowed.__dict__.update(data=data, _boxes=boxes)
        return narrowed

    def _transform(self, index: int) -> tuple[PhotoResult, np.ndarray | None]:
        name = str(self.data[index])
        stamp = file_stamp(self._folder / name)
        result, pixels = examine(name, self._folder / name, self._model, self._boxes)
        result.stamp = stamp
        if self._thumbnails and pixels is not None:
            result.thumbnail = jpeg_uri(shrunk(pixels, THUMBNAIL_SIDE))
        return result, pixels
