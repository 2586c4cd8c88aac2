"""The outlines of what a model measured: the cup and the disc, and the lesions."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from monai_psscreen.networks.meters.lesion_meter import LIKELY_FROM
from monai_psscreen.networks.robust.views import DiscView
from monai_psscreen.reports.heatmaps import OUTLINE_COLOURS
from monai_psscreen.transforms.augmentation import to_unit_range
from monai_psscreen.transforms.dictionary import to_tensor
from monai_psscreen.transforms.preparation import Geometry
from monai_psscreen.utils.previews import data_uri

COLOURS = {"disc": "blue", "cup": "green", "red lesions": "cyan", "bright lesions": "blue"}
_SIDE = 256  # The masks are enlarged to this, so that their edges are smooth.


class CupOutlines(NamedTuple):
    """Points are x and y, in the pixels of the original photo.

    Args:
        edges: of the disc and of the cup, each as any number of closed lines (points, 2).
        centre: of the square in which they were looked for.
        side: of that square.
    """

    edges: dict[str, list[np.ndarray]]
    centre: np.ndarray
    side: float


def trace_cup(network: Any, pixels: np.ndarray, geometry: Geometry) -> CupOutlines:
    """Run the network's own disc finder and cup meter on a prepared photo, as scoring did."""
    view: Any = next(module for module in network.modules() if isinstance(module, DiscView))
    image = _as_batch(pixels, network)
    with torch.no_grad():
        traced = view.meters[0].trace(image, view.finder(image)[0])
    masks, heights, square = (each[0].cpu().numpy() for each in traced)
    corner, size = np.array(geometry.window[:2]), np.array(geometry.window[2:])
    centre, sides = corner + size * (square[:2] + 1) / 2, size * square[2]
    edges = {
        part: [centre + sides * line for line in _edges(mask, height)]
        for part, mask, height in zip(("disc", "cup"), masks, heights, strict=True)
    }
    return CupOutlines(edges, centre, float(sides.max()))


def trace_lesions(network: Any, pixels: np.ndarray, geometry: Geometry) -> dict[str, list[np.ndarray]]:
    """Closed lines around each kind of lesion, in the pixels of the original photo. They leave the lesions visible."""
    with torch.no_grad():
        logits = network.view.meters[0].mark(_as_batch(pixels, network))[0].cpu().numpy()
    corner, size = np.array(geometry.window[:2]), np.array(geometry.window[2:])
    side, edges = 4 * logits.shape[2], {}
    for kind, own in zip(("red lesions", "bright lesions"), logits, strict=True):
        marked = cv2.resize((own > LIKELY_FROM).astype(np.uint8), (side, side), interpolation=cv2.INTER_NEAREST_EXACT)
        widened = cv2.dilate(marked, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7)))
        lines, _ = cv2.findContours(widened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        edges[kind] = [corner + size * (cv2.approxPolyDP(line, 1, closed=True)[:, 0] + 0.5) / side for line in lines]
    return edges


def _as_batch(pixels: np.ndarray, network: Any) -> torch.Tensor:
    return to_unit_range(to_tensor(pixels)[None].to(next(network.parameters()).device))


def _edges(mask: np.ndarray, height: float) -> list[np.ndarray]:
    """Closed lines in -0.5..0.5. A soft mask has no one edge, so it is cut where it has the measured height."""
    mask = cv2.resize(mask, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    level = np.quantile(mask.max(1), 1 - height)
    lines, _ = cv2.findContours((mask > level).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return [(cv2.approxPolyDP(line, 0.7, closed=True)[:, 0] + 0.5) / _SIDE - 0.5 for line in lines]


def svg_uri(edges: dict[str, list[np.ndarray]], size: tuple[int, int]) -> str:
    """A layer for a photo of this height and width. Its lines stay thin and sharp however far it is enlarged."""
    shapes = []
    for part, lines in edges.items():
        for line in lines:
            points = " ".join(f"{x:.1f},{y:.1f}" for x, y in line)
            shapes.append(
                f'<polygon class="{part}" points="{points}" stroke="rgb{OUTLINE_COLOURS[COLOURS[part]]}" '
                'fill="none" stroke-width="1.5" vector-effect="non-scaling-stroke"/>'
            )
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size[1]} {size[0]}">{"".join(shapes)}</svg>'
    return data_uri(svg.encode(), "svg+xml")
