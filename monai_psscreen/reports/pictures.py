"""The pictures of the screening report: photos large enough to examine, and layers to lay over them."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import cycle
from typing import Any

import cv2
import numpy as np
from PIL import Image

from monai_psscreen.networks.inferer import PhotoInferer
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
from monai_psscreen.reports.outlines import COLOURS, svg_uri, trace_cup, trace_lesions
from monai_psscreen.structures import CUP_TO_DISC, LESION_SCORES
from monai_psscreen.transforms.masks import read_mask
from monai_psscreen.transforms.preparation import Box, Geometry, field_of_view, prepare_photo
from monai_psscreen.transforms.readers.reading import PhotoError, read_reduced
from monai_psscreen.utils.previews import data_uri, fitted, jpeg_uri, shrunk
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows.kept import KeptPhoto
from monai_psscreen.workflows.predictions import Predictions
from monai_psscreen.workflows.screening import ScreeningJob

# How many photos get each size, which keeps the page small enough for a browser.
MAX_LARGE, MAX_THUMBNAILS = 500, 20_000
_LARGE_SIDE, _MEDIUM_SIDE, _HEATMAP_SIDE = 1024, 360, 128
# A lower lesion score is under one likely lesion, which is not worth outlining.
_SOME_LESIONS = np.log(2)

# A layer has a ``caption`` and a ``src``. A heatmap also names its ``disease``. Outlines may ask for a ``closeUp``:
# the x and y of its centre and its side, as fractions of the square that holds the photo.
Layer = dict[str, Any]


class Pictures:
    """Draws each photo as a ``thumbnail``, a ``large`` picture and captioned ``layers``; any may be empty."""

    def __init__(self, job: ScreeningJob, predictions: Predictions) -> None:
        self._job = job
        self._predictions = predictions

    def draw(self, rows: Sequence[int], explained: Mapping[int, Sequence[Disease]]) -> Iterator[dict[str, Any]]:
        """The pictures of these rows, which come in order of importance.

        Args:
            explained: the rows that get heatmaps, and for which diseases. Every large picture gets its outlines.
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
            except PhotoError:  # The file has moved since it was scored.
                return pictures

        return map_in_threads(draw_one, range(len(rows)))

    @cached_property
    def _network(self) -> Any:
        return self._job.kept.network or self._job.model.load_network().to(self._job.settings.device)

    def _prepared(self, name: str) -> KeptPhoto:
        kept = self._job.kept.get(name)
        if kept:
            return kept
        model, path, box = self._job.model, self._job.settings.dataset_dir / name, self._job.boxes.get(name)
        return KeptPhoto(*prepare_photo(path, size=model.image_size, crop=model.crop, box=box), frozen={})

    def _enlarge(
        self, row: int, side: int, diseases: Sequence[Disease], attention: np.ndarray | None
    ) -> dict[str, Any]:
        """The whole eye, also where the model saw only a part of it, but without the camera's black margins."""
        name = self._predictions.results[row].name
        pixels, original_size, factor = read_reduced(self._job.settings.dataset_dir / name, min_side=0.7 * side)
        box = field_of_view(pixels) if self._job.model.crop else Box(0, 0, pixels.shape[1], pixels.shape[0])
        pixels, in_original = shrunk(box.cut(pixels), side), Box(*(length * factor for length in box))
        if self._job.model.structures:
            layers = [self._outlines(name, original_size, in_original, max(*pixels.shape, _MEDIUM_SIDE))]
        else:
            layers = list(self._explanations(row, diseases, attention, in_original))
        return {"large": jpeg_uri(pixels, quality=80), "layers": layers}

    def _explanations(
        self, row: int, diseases: Sequence[Disease], attention: np.ndarray | None, box: Box
    ) -> Iterator[Layer]:
        model, result = self._job.model, self._predictions.results[row]
        has_ratio = result.measurements.get(CUP_TO_DISC) is not None
        has_lesions = any((result.measurements.get(name) or 0) > _SOME_LESIONS for name in LESION_SCORES)
        if not (has_ratio or has_lesions or diseases):
            return
        pixels, geometry, frozen = self._prepared(result.name)
        left, top, width, height = geometry.window
        in_box = Geometry(original_size=(box.height, box.width), window=(left - box.left, top - box.top, width, height))
        if has_ratio:
            yield self._cup_and_disc(pixels, in_box)
        if has_lesions:
            yield from self._lesions(pixels, in_box)
        if not diseases:
            return
        probabilities = {disease.name: self._predictions.probabilities[disease.name][row] for disease in diseases}
        outputs = list(disease_outputs(model.tasks, probabilities).values())
        settings = self._job.settings
        with PhotoInferer(precision=settings.precision).fast_blocks(settings.device):
            maps = task_maps(settings.heatmap, attention, pixels, outputs, network=lambda: self._network, frozen=frozen)
        for disease, values in zip(diseases, maps, strict=True):
            heat = on_original(values, in_box, fitted(box.height, box.width, _HEATMAP_SIDE))
            yield {"caption": f"Heatmap: {disease.title}", "src": _layer_uri(tint(heat)), "disease": disease.name}

    def _cup_and_disc(self, pixels: np.ndarray, geometry: Geometry) -> Layer:
        outlines = trace_cup(self._network, pixels, geometry)
        # The page centres the photo in a square.
        size = np.array(geometry.original_size[::-1])
        x, y = 0.5 + (outlines.centre - size / 2) / size.max()
        return {
            "caption": _legend((part, COLOURS[part]) for part in outlines.edges),
            "src": svg_uri(outlines.edges, geometry.original_size),
            "closeUp": np.round([x, y, outlines.side / size.max()], 4).tolist(),
        }

    def _lesions(self, pixels: np.ndarray, geometry: Geometry) -> Iterator[Layer]:
        edges = {kind: lines for kind, lines in trace_lesions(self._network, pixels, geometry).items() if lines}
        if edges:
            caption = _legend((f"possible {kind}", COLOURS[kind]) for kind in edges)
            yield {"caption": caption, "src": svg_uri(edges, geometry.original_size)}

    def _outlines(self, name: str, size: tuple[int, int], box: Box, side: int) -> Layer:
        structures = self._job.model.structures
        values = {value: structure for structure, value in structures.items()}
        classes = read_mask(self._job.journal.staging / self._job.masks[name], values, list(structures), size=size)
        small = cv2.resize(
            box.cut(classes), fitted(box.height, box.width, side)[::-1], interpolation=cv2.INTER_NEAREST_EXACT
        )
        colours = zip(outlined(structures), cycle(OUTLINE_COLOURS))
        return {"caption": _legend(colours), "src": _layer_uri(outline(small, structures))}


def _legend(colours: Iterable[tuple[str, str]]) -> str:
    return "Outlines: " + ", ".join(f"{part} in {colour}" for part, colour in colours)


def _layer_uri(layer: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(layer).save(buffer, "WEBP", quality=80, method=2)
    return data_uri(buffer.getvalue(), "webp")
