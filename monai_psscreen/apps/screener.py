"""Screening from Python."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from PIL import Image

from monai_psscreen.data.dataset import default_batch_size
from monai_psscreen.data.folder_dataset import PhotoResult, collate_readable, examine
from monai_psscreen.engines.runtimes import screening_network
from monai_psscreen.errors import InputError, did_you_mean, first_few
from monai_psscreen.metrics.shift import MIN_PHOTOS
from monai_psscreen.networks.inferer import PhotoInferer
from monai_psscreen.reports.heatmaps import disease_outputs, on_original, task_maps
from monai_psscreen.settings import CommonSettings, InferenceSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.structures import regions
from monai_psscreen.transforms.preparation import BoxChoice, prepare_photo
from monai_psscreen.transforms.readers.reading import PhotoSource
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows.predictions import TEXT_COLUMNS, Predictions
from monai_psscreen.workflows.scoring import score_batch
from monai_psscreen.workflows.screening import (
    Boxes,
    find_boxes,
    find_roster,
    list_files,
    warn_of_misuse,
)

logger = logging.getLogger(__name__)

Photos = PhotoSource | Iterable[PhotoSource]
BoxSource = str | Path | Boxes

_OPTIONS = {
    *("box_class", "box_columns", "image_column", "table_sheet", "table_encoding"),
    *("patient_from_name", "patient_table", "patient_column", "visit_column", "date_column", "eye_column"),
    *("patient_from_dicom", "dicom_visit", "one_eye", "referral"),
}


class Screener:
    """A trained model that screens photos. Make one with :meth:`from_bundle`."""

    def __init__(self, settings: CommonSettings, *, runtime: str = "torch") -> None:
        self._model = StoredModel(settings.bundle_root)
        self._device = settings.device
        self._inferer = PhotoInferer(precision=settings.precision)
        self._network = screening_network(self._model, runtime=runtime, device=self._device)
        self._torch_network = (lambda: self._network) if runtime == "torch" else self._model.load_network

    @classmethod
    def from_bundle(
        cls, path: str | Path, *, device: str | torch.device = "auto", precision: str = "auto", runtime: str = "torch"
    ) -> "Screener":
        """Load a bundle's model. The options are those of bundle inference."""
        return cls(CommonSettings(bundle_root=path, device=device, precision=precision), runtime=runtime)

    def predict(self, photos: Photos, *, boxes: BoxSource | None = None, **options: Any) -> pd.DataFrame:
        """Return the table of ``predictions.csv``, with a row for each photo, readable or not.

        Its ``attrs["summary"]`` is the content of ``summary.json``.

        Args:
            photos: a folder, a file, an RGB array (height, width, 3) or a Pillow image; or several of these.
                In ``image``, an array or image is named by its position.
            boxes: ``"disc"``, YOLO files or a table, as for bundle inference; or a :class:`Region` for each name.
            options: inference's settings for boxes and patients, such as ``box_class``.
        """
        predictions = self._screen(photos, boxes, options)
        columns = predictions.columns
        numbers = [name for name in columns if name not in TEXT_COLUMNS]
        table = pd.DataFrame(columns).astype(
            {name: "Int64" if name in self._model.tasks else "float64" for name in numbers}
        )
        table.attrs["summary"] = predictions.summary()
        return table

    def refer(self, photos: Photos, *, boxes: BoxSource | None = None, **options: Any) -> pd.DataFrame:
        """Return the table of ``patients.csv``.

        Args:
            photos, boxes: as for :meth:`predict`.
            options: ``patient_from_name`` or ``patient_table``, and inference's other settings for patients.
        """
        predictions = self._screen(photos, boxes, options)
        if predictions.visits is None:
            raise InputError("Give patient_from_name or patient_table, or DICOM files that have a PatientID.")
        return pd.DataFrame(predictions.visit_columns)

    def heatmaps(
        self, photo: PhotoSource, *, method: Literal["attention", "gradcam"] = "gradcam", box: BoxChoice | None = None
    ) -> dict[str, np.ndarray]:
        """Return, for each task, a map from 0 to 1 with the height and width of the upright photo.

        A model that segments has no attention, and always gives Grad-CAM.
        """
        if method not in ("attention", "gradcam"):
            raise InputError(f"method: expected attention or gradcam, got {method!r}.")
        scored, pixels = self._score_one(photo, box)
        probabilities = Predictions([scored], self._model, self._model.decisions).probabilities
        outputs = disease_outputs(self._model.tasks, {name: rows[0] for name, rows in probabilities.items()})
        maps = task_maps(method, scored.attention, pixels, list(outputs.values()), network=self._torch_network)
        return {name: on_original(values, scored.geometry) for name, values in zip(outputs, maps, strict=True)}

    def masks(self, photo: PhotoSource, *, box: BoxChoice | None = None) -> dict[str, np.ndarray]:
        """Return, for each structure of a GCNet model, which pixels of the upright photo show it."""
        if not self._model.structures:
            raise InputError("This model does not segment. Train one with the bundle of: psscreen init --model gcnet")
        classes = self._score_one(photo, box)[0].mask
        return {name: np.isin(classes, members) for name, members in regions(self._model.structures).items()}

    @property
    def model(self) -> StoredModel:
        return self._model

    def score(self, named: Iterable[tuple[str, PhotoSource]], boxes: Boxes | None = None) -> list[PhotoResult]:
        """Each named photo's raw scores, for a caller that decides later, as the service does."""
        examined = map_in_threads(lambda entry: examine(*entry, self._model, boxes), named)
        results = []
        while batch := list(islice(examined, default_batch_size(self._device))):
            results += [replace(result, attention=None, mask=None) for result in self._score(batch)]
        return results

    def _screen(self, photos: Photos, boxes: BoxSource | None, options: dict[str, Any]) -> Predictions:
        for name in options:
            if name not in _OPTIONS:
                raise InputError(f"There is no option {name}.{did_you_mean(name, _OPTIONS)}")
        folder = Path(photos) if isinstance(photos, str | Path) and Path(photos).is_dir() else Path()
        settings = InferenceSettings(dataset_dir=folder, boxes=None if isinstance(boxes, Mapping) else boxes, **options)
        decisions = self._model.decisions.with_rule(settings.referral, self._model.tasks)
        named: Iterable[tuple[str, PhotoSource]] = _named(photos)
        found: Boxes = {}
        if boxes is not None:  # Without boxes, the photos may come one by one.
            named = list(named)
            names = [name for name, _ in named]
            found = boxes if isinstance(boxes, Mapping) else find_boxes(settings, names)
            strays = sorted(found.keys() - set(names))
            if strays:
                raise InputError(f"boxes: no photo is called {first_few(strays)}. The photos are {first_few(names)}.")
        warn_of_misuse(self._model, found)
        results = self.score(named, found)
        roster = find_roster(settings, [result.name for result in results])
        predictions = Predictions(results, self._model, decisions, roster=roster, one_eye=settings.one_eye)
        if len(results) >= MIN_PHOTOS:  # A program that screens one by one would be told each time.
            predictions.shift.log()
        for warning in predictions.file_warnings:
            logger.warning("%s", warning)
        return predictions

    def _score(self, items: Sequence[tuple[PhotoResult, np.ndarray | None]]) -> list[PhotoResult]:
        batch, structures = collate_readable(items), self._model.structures
        return score_batch(batch, self._network, inferer=self._inferer, device=self._device, structures=structures)

    def _score_one(self, photo: PhotoSource, box: BoxChoice | None) -> tuple[PhotoResult, np.ndarray]:
        pixels, geometry = prepare_photo(photo, size=self._model.image_size, crop=self._model.crop, box=box)
        return self._score([(PhotoResult(name="", geometry=geometry), pixels)])[0], pixels


def _named(photos: Photos) -> Iterator[tuple[str, PhotoSource]]:
    single = isinstance(photos, str | Path | Image.Image) or (isinstance(photos, np.ndarray) and photos.ndim in (2, 3))
    for position, photo in enumerate([photos] if single else photos):  # type: ignore[arg-type]
        if isinstance(photo, np.ndarray | Image.Image):
            yield str(position), photo
        elif not isinstance(photo, str | Path):
            raise InputError(f"Expected a path, a NumPy array or a Pillow image, got {type(photo).__name__}.")
        elif Path(photo).is_dir():
            yield from ((name, Path(photo, name)) for name in list_files(Path(photo)))
        else:
            yield str(photo), photo
