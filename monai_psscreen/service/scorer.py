"""Scoring each photo once for a model's weights, and keeping the score in the record."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from sqlite3 import Row

import numpy as np
from PIL import Image

from monai_psscreen.apps.screener import Screener
from monai_psscreen.data.folder_dataset import OK, PhotoResult
from monai_psscreen.service.record import PHOTOS, PREVIEWS, Record
from monai_psscreen.transforms.preparation import field_of_view
from monai_psscreen.transforms.readers.reading import read_reduced
from monai_psscreen.utils.files import atomic
from monai_psscreen.utils.previews import THUMBNAIL_SIDE, jpeg_uri, shrunk

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
_BATCH, _PREVIEW_SIDE = 4, 1024
_KEPT = ("status", "message", "fingerprint", "sketches", "lacks_disc", "measurements")


def preview_path(state: Path, file: str) -> Path:
    return state / PREVIEWS / f"{file}.jpg"


class Scorer:
    def __init__(self, record: Record, screener: Screener) -> None:
        self._record, self._screener = record, screener
        self.model = screener.model
        self._weights = self.model.info.weights_sha256

    def score_ahead(self) -> bool:
        """Score a few new photos while their visits are still open, and say whether there were any."""
        return self.ensure(self._record.run("SELECT * FROM photos WHERE status IS NULL ORDER BY id LIMIT ?", _BATCH))

    def ensure(self, photos: Sequence[Row]) -> bool:
        """Score those that these weights have not scored yet, and say whether there were any."""
        query = "SELECT 1 FROM scores WHERE photo = ? AND weights = ?"
        new = [photo for photo in photos if not self._record.run(query, photo["id"], self._weights)]
        # After a failure the photos go one by one, so that the one at fault is found.
        size = 1 if any(photo["attempts"] for photo in new) else _BATCH
        for start in range(0, len(new), size):
            self._score(new[start : start + size])
        return bool(new)

    def stored(self, photo: int, name: str) -> tuple[PhotoResult, np.ndarray | None]:
        """A photo's score, and apart from it its pooled features."""
        query = "SELECT score, features FROM scores WHERE photo = ? AND weights = ?"
        ((score, features),) = self._record.run(query, photo, self._weights)
        result = PhotoResult(name=name, **json.loads(score))
        result.logits = result.logits and np.array(result.logits, np.float32)
        return result, features and np.frombuffer(features, "<f8")

    def _score(self, photos: Sequence[Row]) -> None:
        if photos[0]["attempts"] >= MAX_ATTEMPTS:
            logger.error("Gave up on photo %d, which failed %d times.", photos[0]["id"], MAX_ATTEMPTS)
            self._keep(photos[0], PhotoResult(name="", status="failed", message="it could not be scored"), None)
            return
        # The attempt is counted beforehand, since a photo that crashes a decoder would do so at every start.
        ids = json.dumps([photo["id"] for photo in photos])
        self._record.run("UPDATE photos SET attempts = attempts + 1 WHERE id IN (SELECT value FROM json_each(?))", ids)
        paths = [self._record.folder / PHOTOS / photo["file"] for photo in photos]
        results = self._screener.score([(str(path), path) for path in paths])
        previews = [_preview(Path(result.name)) if result.status == OK else None for result in results]
        self._record.run("UPDATE photos SET attempts = 0 WHERE id IN (SELECT value FROM json_each(?))", ids)
        for photo, result, preview in zip(photos, results, previews, strict=True):
            self._keep(photo, result, preview)

    def _keep(self, photo: Row, result: PhotoResult, preview: np.ndarray | None) -> None:
        record = self._record
        if preview is not None:
            with atomic(preview_path(record.folder, photo["file"])) as partial:
                Image.fromarray(preview).save(partial, "JPEG", quality=80)
        score = {name: getattr(result, name) for name in _KEPT}
        score["logits"] = None if result.logits is None else result.logits.tolist()
        with record.transaction():
            record.insert(
                "scores",
                photo=photo["id"],
                weights=self._weights,
                features=np.array(result.pooled_features, "<f8").tobytes() if result.pooled_features else None,
                score=json.dumps(score),
                thumbnail="" if preview is None else jpeg_uri(shrunk(preview, THUMBNAIL_SIDE)),
            )
            record.run("UPDATE photos SET status = ? WHERE id = ?", result.status, photo["id"])
            if result.status == OK:
                self._forget_damaged_copies(photo)

    def _forget_damaged_copies(self, photo: Row) -> None:
        """A file that broke off and then came whole must not keep its visit at retake."""
        self._record.run(
            "UPDATE photos INDEXED BY photos_unreadable SET status = 'resent' WHERE status = 'unreadable' AND id < ?1 "
            "AND (instance = nullif(?2, '') OR (instance = '' AND source = nullif(?3, ''))) "
            "AND (SELECT patient FROM visits WHERE id = photos.visit) IN ('', ?4)",
            *(photo["id"], photo["instance"], photo["source"], json.loads(photo["filing"])["patient"]),
        )


def _preview(path: Path) -> np.ndarray:
    pixels = read_reduced(path, min_side=0.7 * _PREVIEW_SIDE)[0]
    return shrunk(field_of_view(pixels).cut(pixels), _PREVIEW_SIDE)
