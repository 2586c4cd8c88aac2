"""What scoring leaves for the report, which would otherwise prepare a photo and run the backbone a second time."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from monai_psscreen.data.folder_dataset import PhotoResult
from monai_psscreen.transforms.preparation import Geometry

# With the recommended network this holds about 100 photos, twice as many as get heatmaps by default.
_MAX_BYTES = 150 * 10**6


class KeptPhoto(NamedTuple):
    """A prepared photo. ``frozen`` is what the network's frozen views made of it, and may be empty."""

    pixels: np.ndarray
    geometry: Geometry
    frozen: dict[str, np.ndarray]


class KeptPhotos:
    """The most urgent photos that this process has scored. The report computes any other one again.

    Attributes:
        network: the PyTorch network that scored them, if one did.
    """

    def __init__(self) -> None:
        self.network: Any = None
        self._photos: dict[str, KeptPhoto] = {}
        self._least_urgent_first: list[tuple[float, str]] = []

    def offer(self, result: PhotoResult, pixels: np.ndarray, urgency: float) -> None:
        size = pixels.nbytes + sum(values.nbytes for values in result.frozen.values())
        if len(self._least_urgent_first) < _MAX_BYTES // size:
            heapq.heappush(self._least_urgent_first, (urgency, result.name))
        else:
            _, dropped = heapq.heappushpop(self._least_urgent_first, (urgency, result.name))
            self._photos.pop(dropped, None)
            if dropped == result.name:
                return
        # A slice would keep its whole batch in memory.
        frozen = {name: np.copy(values) for name, values in result.frozen.items()}
        self._photos[result.name] = KeptPhoto(pixels.copy(), result.geometry, frozen)

    def get(self, name: str) -> KeptPhoto | None:
        return self._photos.get(name)
