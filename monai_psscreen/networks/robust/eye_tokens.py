"""Letting a vision transformer take a view of any size, and skip the patches in the black corners of a whole eye."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.backbones.backbone import Backbone
from monai_psscreen.networks.robust.views import radii


def list_tokens(backbone: Backbone) -> tuple[list[int], Tensor] | None:
    """Make the backbone's map a list of patches (batch, channels, patches, 1), if it is a plain transformer.

    Returns:
        The patch size, and each patch's place in the list for a view of the backbone's own size; -1 in the corners.
    """
    embedding: Any = getattr(backbone.parts[0], "embedding", None)
    if embedding is None or embedding.cls_token is None or embedding.num_prefix_tokens != 1 or embedding.no_embed_class:
        return None
    inside = radii(*embedding.patch_embed.grid_size) < 1
    backbone.parts[0] = _Stem(embedding, inside)
    backbone.finish = _Finish(backbone.finish.get_submodule("norm"))
    return list(embedding.patch_embed.patch_size), torch.where(
        inside, inside.flatten().cumsum(0).view_as(inside) - 1, -1
    )


class _Stem(nn.Module):
    kept: Tensor

    def __init__(self, embedding: Any, inside: Tensor) -> None:
        super().__init__()
        self.embedding = embedding
        self.grid = list(inside.shape)
        self.register_buffer("kept", inside.flatten().nonzero()[:, 0], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        patches, positions = self.embedding.patch_embed.proj(image), self.embedding.pos_embed
        places = positions[:, 1:].transpose(1, 2).reshape(1, -1, self.grid[0], self.grid[1])
        if list(patches.shape[2:]) == self.grid:
            tokens = (patches + places).flatten(2).index_select(2, self.kept)
        else:
            tokens = (patches + F.interpolate(places, list(patches.shape[2:]), mode="bilinear")).flatten(2)
        first = (self.embedding.cls_token + positions[:, :1]).expand(image.shape[0], -1, -1)
        return self.embedding.norm_pre(torch.cat([first, tokens.transpose(1, 2)], 1)).transpose(1, 2).unsqueeze(-1)


class _Finish(nn.Module):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.norm(x.squeeze(-1).transpose(1, 2))
        return tokens[:, 1:].transpose(1, 2).unsqueeze(-1), tokens[:, 0]
