"""The pictures of the screening report: photos large enough to examine, and layers to lay over them."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import cycle
from typing import Any

import cv2
import numpy as np
from PIL import Image

from monai_psscreen._threads import map_in_threads
from monai_psscreen.data.folder_dataset import jpeg_uri
from monai_psscreen.reports.cut_offs import Disease
from monai_psscreen.reports.heatmaps import (
    OUTLINE_COLOURS,
    disease_outputs,
    on_original,
    outline,
    outlined,
    task_maps,
    tint,
)
from monai_psscreen.reports.predictions import Predictions
from monai_psscreen.transforms.masks import read_mask
from monai_psscreen.transforms.preparation import Box, Geometry, field_of_view, prepare_photo
from monai_psscreen.transforms.reading import PhotoError, read_reduced
from monai_psscreen.workflows.screening import ScreeningJob

# How many photos get each size, which keeps the page small enough for a browser.
MAX_LARGE, MAX_THUMBNAILS = 500, 20_000
_LARGE_SIDE, _MEDIUM_SIDE, _HEATMAP_SIDE = 1024, 360, 128


class Pictures:
    """Draws each photo as a ``thumbnail``, a ``large`` picture and captioned ``layers``; any may be empty."""

    def __init__(self, job: ScreeningJob, predictions: Predictions) -> None:
        self._job = job
        self._predictions = predictions

    def draw(self, rows: Sequence[int], explained: Mapping[int, Sequence[Disease]]) -> Iterator[dict[str, Any]]:
        """The pictures of these rows, which come in order of importance.

        Args:
            explained: the rows that get layers, and for which diseases.
        """

        def draw_one(rank: int) -> dict[str, Any]:
            row = rows[rank]
            thumbnail, attention = self._job.journal.pictures(self._predictions.results[row].name)
            pictures = {"thumbnail": thumbnail if rank < MAX_THUMBNAILS else "", "large": "", "layers": []}
            if rank >= MAX_LARGE and row not in explained:
                return pictures
            side = _LARGE_SIDE if rank < MAX_LARGE else _MEDIUM_SIDE
            try:
                return pictures | self._enlarge(row, side, explained.get(row, ()), attention)
            except PhotoError:  # moved since it was scored
                return pictures

        return map_in_threads(draw_one, range(len(rows)))

    @cached_property
    def _network(self) -> Any:
        return self._job.model.load_network().to(self._job.settings.device)

    def _enlarge(
        self, row: int, side: int, diseases: Sequence[Disease], attention: np.ndarray | None
    ) -> dict[str, Any]:
        """The whole eye, also where the model saw only a part of it, but without the camera's black margins."""
        name = self._predictions.results[row].name
        pixels, original_size, factor = read_reduced(self._job.settings.dataset_dir / name, min_side=0.7 * side)
        box = field_of_view(pixels) if self._job.model.crop else Box(0, 0, pixels.shape[1], pixels.shape[0])
        pixels, in_original = box.cut(pixels), Box(*(length * factor for length in box))
        if max(pixels.shape) > side:
            pixels = cv2.resize(pixels, _fitted(box, side)[::-1], interpolation=cv2.INTER_AREA)
        layers = []
        if diseases and self._job.model.structures:
            layers = [self._outlines(name, original_size, in_original, max(*pixels.shape, _MEDIUM_SIDE))]
        elif diseases:
            layers = self._heatmaps(row, diseases, attention, in_original)
        return {"large": jpeg_uri(pixels, quality=80), "layers": layers}

    def _heatmaps(
        self, row: int, diseases: Sequence[Disease], attention: np.ndarray | None, box: Box
    ) -> list[tuple[str, str]]:
        model, settings, name = self._job.model, self._job.settings, self._predictions.results[row].name
        pixels, geometry = prepare_photo(
            settings.dataset_dir / name, size=model.image_size, crop=model.crop, box=self._job.boxes.get(name)
        )
        probabilities = {disease.name: self._predictions.probabilities[disease.name][row] for disease in diseases}
        outputs = list(disease_outputs(model.tasks, probabilities).values())
        maps = task_maps(settings.heatmap, attention, pixels, outputs, network=lambda: self._network)
        left, top, width, height = geometry.window
        in_box = Geometry(original_size=(box.height, box.width), window=(left - box.left, top - box.top, width, height))
        return [
            (f"Heatmap: {disease.title}", _layer_uri(tint(on_original(values, in_box, _fitted(box, _HEATMAP_SIDE)))))
            for disease, values in zip(diseases, maps, strict=True)
        ]

    def _outlines(self, name: str, size: tuple[int, int], box: Box, side: int) -> tuple[str, str]:
        structures = self._job.model.structures
        values = {value: structure for structure, value in structures.items()}
        classes = read_mask(self._job.journal.staging / self._job.masks[name], values, list(structures), size=size)
        small = cv2.resize(box.cut(classes), _fitted(box, side)[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        legend = ", ".join(f"{part} in {colour}" for part, colour in zip(outlined(structures), cycle(OUTLINE_COLOURS)))
        return f"Outlines: {legend}", _layer_uri(outline(small, structures))


def _fitted(box: Box, side: int) -> tuple[int, int]:
    """The height and width of the box's shape, with ``side`` as the longer."""
    zoom = side / max(box.height, box.width)
    return max(round(box.height * zoom), 1), max(round(box.width * zoom), 1)


def _layer_uri(layer: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(layer).save(buffer, "WEBP", quality=80, method=2)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
