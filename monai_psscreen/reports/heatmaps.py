"""Where in a photo a network found each disease."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import cv2
import numpy as np
import torch

from monai_psscreen.structures import regions
from monai_psscreen.tasks import Tasks
from monai_psscreen.transforms.augmentation import to_unit_range
from monai_psscreen.transforms.dictionary import to_tensor
from monai_psscreen.transforms.preparation import Geometry

OUTLINE_COLOURS = {
    "blue": (0, 80, 255),
    "green": (0, 230, 60),
    "cyan": (0, 240, 240),
    "magenta": (240, 0, 240),
    "white": (255, 255, 255),
    "black": (0, 0, 0),
}


def disease_outputs(tasks: Tasks, probabilities: Mapping[str, np.ndarray]) -> dict[str, int]:
    """The output that shows each given task in one photo. For a graded task it is the likeliest grade above 0."""
    return {
        name: tasks.outputs(name).start + (1 + int(each[1:].argmax()) if tasks[name].graded else 0)
        for name, each in probabilities.items()
    }


def task_maps(
    method: str,
    attention: np.ndarray | None,
    pixels: np.ndarray,
    outputs: list[int],
    *,
    network: Callable[[], Any],
    frozen: Mapping[str, np.ndarray] | None = None,
) -> np.ndarray:
    """The scoring pass's ``attention`` if it is asked for and there is any, or else Grad-CAM on ``network()``."""
    if method == "attention" and attention is not None:
        return attention[outputs]
    return grad_cam(network(), pixels, outputs, frozen)


def grad_cam(
    network: Any, pixels: np.ndarray, outputs: Sequence[int], frozen: Mapping[str, np.ndarray] | None = None
) -> np.ndarray:
    """Grad-CAM (Selvaraju et al., 2017) on the backbone's last map: (outputs, height, width).

    Each position is weighted by its own gradient (HiResCAM; Draelos and Carin, 2020). After average pooling that is
    Grad-CAM exactly; after attention pooling, the gradient's mean over positions points away from the lesion.
    Gradients stop at that map, so one pass through the backbone serves all outputs.

    Args:
        frozen: what the frozen views made of the photo when it was scored, which spares that pass too.
    """
    device = next(network.parameters()).device
    image = to_unit_range(to_tensor(pixels)[None].to(device))
    tensors = {name: torch.tensor(values, device=device)[None] for name, values in (frozen or {}).items()}
    if tensors and not network.backbone.frozen_parts:  # They came from an exported copy of the network.
        network.backbone.freeze("all")
    with torch.no_grad():
        feature_maps, to_logits = network.cut_at_last_maps(tensors or image)
    with torch.enable_grad():
        for feature_map in feature_maps:
            feature_map.requires_grad_()
        logits = to_logits()[0]
        by_output = [torch.autograd.grad(logits[output], feature_maps, retain_graph=True) for output in outputs]
    with torch.no_grad():
        gradients = [torch.stack(of_view, 1) for of_view in zip(*by_output, strict=True)]
        maps = [(each * own[:, None]).sum(2).relu() for each, own in zip(gradients, feature_maps, strict=True)]
        return network.on_photo(maps, image)[0].cpu().numpy()


def on_original(values: np.ndarray, geometry: Geometry, size: tuple[int, int] | None = None) -> np.ndarray:
    """A coarse map, scaled to a peak of 1 and laid over the original photo or a copy of that ``size``."""
    smooth = cv2.resize(values, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC).clip(min=0)
    laid = geometry.to_original(smooth, size=size)
    return laid / max(float(laid.max()), 1e-12)


def outline(classes: np.ndarray, structures: Iterable[str]) -> np.ndarray:
    """An RGBA layer with the edge of each structure in its colour of ``OUTLINE_COLOURS``."""
    layer = np.zeros((*classes.shape, 4), np.uint8)
    for members, colour in zip(outlined(structures).values(), cycle(OUTLINE_COLOURS.values())):
        edges, _ = cv2.findContours(np.isin(classes, members).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(layer, edges, -1, (*colour, 255), 2)
    return layer


def outlined(structures: Iterable[str]) -> dict[str, list[int]]:
    """The rim's edges are those of the disc and the cup."""
    found = regions(structures)
    return {name: members for name, members in found.items() if name != "rim" or "disc" not in found}


def tint(heat: np.ndarray) -> np.ndarray:
    """An RGBA layer from clear through blue to green, colours that a retina does not have."""
    colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_WINTER)[..., ::-1]
    return np.dstack([colours, (0.65 * 255 * heat).astype(np.uint8)])
