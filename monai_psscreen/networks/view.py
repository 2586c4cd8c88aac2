"""A view is the picture that a backbone is shown of a photo. What its frozen layers make of that can be cached."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor, nn

# A network takes photos (batch, 3, height, width), or the named tensors that its frozen views made of them.
if TYPE_CHECKING:
    NetworkInput = Tensor | dict[str, Tensor]
else:  # TorchScript compiles by this annotation, and an exported network takes only photos.
    NetworkInput = Tensor


class View(nn.Module):
    """The photo as it is. A view gives its pixels under its ``name``, and what it measured under other names."""

    __constants__ = ("name",)
    name = "whole"
    simulates_cameras = False

    def forward(self, photos: Tensor) -> dict[str, Tensor]:
        return {self.name: photos}

    def through_cameras(self, photos: Tensor, randoms: Sequence[np.random.Generator]) -> dict[str, Tensor]:
        """As ``forward``, through another camera for each photo. Only a view that ``simulates_cameras`` has this."""
        raise NotImplementedError


class FrozenView(nn.Module):
    """A view whose pixels are replaced by the output of a backbone's frozen layers."""

    def __init__(self, view: View, layers: nn.Module) -> None:
        super().__init__()
        self.view, self.layers = view, layers

    def forward(self, photos: Tensor, randoms: Sequence[np.random.Generator] = ()) -> dict[str, Tensor]:
        tensors = self.view.through_cameras(photos, randoms) if randoms else self.view(photos)
        return tensors | {self.view.name: self.layers(tensors[self.view.name])}
