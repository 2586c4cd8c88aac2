"""Letting a vision transformer take a view of any size, and skip the patches in the black corners of a whole eye."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.backbones.backbone import Backbone
from monai_psscreen.networks.robust.views import radii


class Patches(NamedTuple):
    """The views' sizes in pixels, each a whole number of patches.

    ``indices`` has the shape of the whole view's grid, and holds each patch's index in the list, or -1 in the corners.
    """

    whole_size: list[int]
    indices: Tensor
    close_up_size: list[int]
    close_up_grid: list[int]


def skip_corner_patches(backbone: Backbone) -> Patches | None:
    """Make the backbone's map a list of patches (batch, channels, patches, 1), if it is a plain transformer."""
    embedding: Any = getattr(backbone.parts[0], "embedding", None)
    if embedding is None or embedding.cls_token is None or embedding.num_prefix_tokens != 1 or embedding.no_embed_class:
        return None
    grid, (height, width) = list(embedding.patch_embed.grid_size), embedding.patch_embed.patch_size
    inside = radii(*grid) < 1
    backbone.parts[0] = _Stem(embedding, inside)
    backbone.finish.columns = 1  # type: ignore[assignment]
    indices = torch.where(inside, inside.flatten().cumsum(0).view_as(inside) - 1, -1)
    rows = columns = max(round(max(grid) / 3), 2)
    if [rows, columns] == grid:  # The stem would take a close-up of this size for the whole eye, and drop its corners.
        rows += 1
    return Patches([grid[0] * height, grid[1] * width], indices, [rows * height, columns * width], [rows, columns])


class _Stem(nn.Module):
    kept: Tensor

    def __init__(self, embedding: Any, inside: Tensor) -> None:
        super().__init__()
        self.embedding = embedding
        self.grid = list(inside.shape)
        self.register_buffer("kept", inside.flatten().nonzero()[:, 0], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        patches, positions = self.embedding.patch_embed.proj(image), self.embedding.pos_embed
        by_patch = positions[:, 1:].transpose(1, 2).reshape(1, -1, self.grid[0], self.grid[1])
        if list(patches.shape[2:]) == self.grid:
            tokens = (patches + by_patch).flatten(2).index_select(2, self.kept)
        else:
            tokens = (patches + F.interpolate(by_patch, list(patches.shape[2:]), mode="bilinear")).flatten(2)
        first = (self.embedding.cls_token + positions[:, :1]).expand(image.shape[0], -1, -1)
        return self.embedding.norm_pre(torch.cat([first, tokens.transpose(1, 2)], 1)).transpose(1, 2).unsqueeze(-1)
