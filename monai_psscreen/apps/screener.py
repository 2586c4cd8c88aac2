"""Screening from Python."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
from PIL import Image

from monai_psscreen._threads import map_in_threads
from monai_psscreen.data.dataset import default_batch_size
from monai_psscreen.data.folder_dataset import OK, Outcome, collate_readable, examine, segment
from monai_psscreen.engines import PhotoInferer
from monai_psscreen.engines.folder_evaluator import score, screening_network
from monai_psscreen.engines.screening import list_files
from monai_psscreen.errors import InputError
from monai_psscreen.reports.heatmaps import disease_outputs, grad_cam, on_original
from monai_psscreen.reports.predictions import Predictions
from monai_psscreen.settings import CommonSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.structures import regions
from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.transforms.reading import PhotoSource

__all__ = ["Screener"]


class Screener:
    """A trained model that screens photos. Make one with :meth:`from_bundle`."""

    def __init__(self, settings: CommonSettings, *, runtime: str = "torch") -> None:
        self._model = StoredModel(settings.bundle_root)
        self._device = settings.device
        self._inferer = PhotoInferer(precision=settings.precision)
        self._network = screening_network(self._model, runtime=runtime, device=self._device)
        self._runtime = runtime

    @classmethod
    def from_bundle(
        cls, path: str | Path, *, device: str | torch.device = "auto", precision: str = "auto", runtime: str = "torch"
    ) -> "Screener":
        """Load a bundle's model. The options are those of bundle inference."""
        return cls(CommonSettings(bundle_root=path, device=device, precision=precision), runtime=runtime)

    def predict(self, photos: PhotoSource | Iterable[PhotoSource]) -> pd.DataFrame:
        """Return the table of ``predictions.csv``, with a row for each photo, readable or not.

        Args:
            photos: a folder, a file, an RGB array (height, width, 3) or a Pillow image; or several of these.
                In ``image``, an array or image is named by its position.
        """
        examined = map_in_threads(lambda entry: examine(*entry, self._model), _named(photos))
        outcomes = []
        while batch := list(islice(examined, default_batch_size(self._device))):
            for outcome in score(collate_readable(batch), self._network, self._inferer, self._device):
                if self._model.structures and outcome.status == OK:
                    segment(outcome, self._model.structures)
                outcome.attention = None
                outcomes.append(outcome)
        predictions = self._predictions(outcomes)
        kinds = {column: "Int64" if column in self._model.tasks else "float64" for column in predictions.header[3:]}
        return pd.DataFrame(predictions.rows(), columns=predictions.header).astype(kinds)

    def heatmaps(
        self, photo: PhotoSource, *, method: Literal["attention", "gradcam"] = "attention"
    ) -> dict[str, np.ndarray]:
        """Return, for each task, a map from 0 to 1 with the height and width of the upright photo.

        A model that segments has no attention, and always gives Grad-CAM.
        """
        if method not in ("attention", "gradcam"):
            raise InputError(f"method: expected attention or gradcam, got {method!r}.")
        scored, pixels = self._score_one(photo)
        probabilities = {name: rows[0] for name, rows in self._predictions([scored]).probabilities.items()}
        outputs = disease_outputs(self._model.tasks, probabilities)
        if method == "attention" and not self._model.structures:
            maps = scored.attention[list(outputs.values())]
        else:
            network = self._network if self._runtime == "torch" else self._model.load_network()
            maps = grad_cam(network, pixels, list(outputs.values()))
        return {name: on_original(values, scored.geometry) for name, values in zip(outputs, maps, strict=True)}

    def masks(self, photo: PhotoSource) -> dict[str, np.ndarray]:
        """Return, for each structure of a GCNet model, which pixels of the upright photo show it."""
        if not self._model.structures:
            raise InputError("This model does not segment. Train one with the bundle of: psscreen init --model gcnet")
        classes = segment(self._score_one(photo)[0], self._model.structures)
        return {name: np.isin(classes, members) for name, members in regions(self._model.structures).items()}

    def _score_one(self, photo: PhotoSource) -> tuple[Outcome, np.ndarray]:
        pixels, geometry = prepare_photo(photo, size=self._model.image_size, crop=self._model.crop)
        batch = collate_readable([(Outcome(name="", geometry=geometry), pixels)])
        return score(batch, self._network, self._inferer, self._device)[0], pixels

    def _predictions(self, outcomes: list[Outcome]) -> Predictions:
        return Predictions(outcomes, self._model.tasks, self._model._info, structures=self._model.structures)


def _named(photos: PhotoSource | Iterable[PhotoSource]) -> Iterator[tuple[str, PhotoSource]]:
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
