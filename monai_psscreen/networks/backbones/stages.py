"""Cutting a classifier into a stem and stages, all of which take and give (batch, channels, height, width)."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, cast

import torch
from timm.models import ResNet, VisionTransformer
from torch import nn
from torch.nn import functional as F
from torchvision.ops import Permute

from monai_psscreen.networks.backbones.vmamba import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, VMambaTiny
from monai_psscreen.networks.precision import run_block


class Stages(NamedTuple):
    """``finish`` turns what the last stage in use gives into a feature map and a class token.

    DSU follows every ``spacing`` stages.
    """

    stem: list[nn.Module]
    body: list[nn.Module]
    channels: list[int]
    finish: nn.Module | None = None
    spacing: int = 1


def cut_into_stages(model: Any, size: tuple[int, int], stages: int | None = None) -> Stages | None:
    """None for a model whose top-level parts do not simply run one after the other."""
    stem: list[nn.Module]
    body: list[Any]
    if isinstance(model, ResNet):  # PSScreen also perturbs between the first convolution and its batch norm.
        stem = [model.conv1, nn.Sequential(model.bn1, model.act1, model.maxpool)]
        body = [model.layer1, model.layer2, model.layer3, model.layer4]
        return Stages(stem, body, [cast(int, info["num_chs"]) for info in model.feature_info[1:]])
    if isinstance(model, VMambaTiny):
        layers: list[Any] = list(model.layers)
        entries = [nn.Identity(), *(layer.downsample for layer in layers[:-1])]
        body = [_channels_last([entry, *layer.blocks]) for entry, layer in zip(entries, layers, strict=True)]
        return Stages([nn.Sequential(model.patch_embed, Permute(TO_CHANNELS_FIRST))], body, list(model.widths))
    if isinstance(model, VisionTransformer):
        return _transformer_stages(model, stages)
    return _listed_stages(model, size)


def _channels_last(modules: list[nn.Module]) -> nn.Module:
    return nn.Sequential(Permute(TO_CHANNELS_LAST), *modules, Permute(TO_CHANNELS_FIRST))


def _listed_stages(model: Any, size: tuple[int, int]) -> Stages | None:
    """Cut after the modules that timm lists as the model's feature levels."""
    levels = list(getattr(model, "feature_info", []))
    pieces = dict(_pieces(model))
    names, modules = list(pieces), list(pieces.values())
    if len(levels) < 2 or not all(level["module"] in pieces for level in levels):
        return None
    ends = [names.index(level["module"]) + 1 for level in levels]
    if levels[0]["module"].endswith(".0"):  # The first level is a stage, and what comes before it is the stem.
        ends.insert(0, ends[0] - 1)
    stem, *body = (modules[start:end] for start, end in pairwise([0, *ends]))
    channels = [level["num_chs"] for level in levels[-len(body) :]]
    channels_last = str(getattr(model, "output_fmt", "")).endswith("NHWC")
    if not _reproduces(model, modules[: ends[-1]], size, channels[-1], -1 if channels_last else 1):
        return None
    if channels_last:
        return Stages([nn.Sequential(*stem, Permute(TO_CHANNELS_FIRST))], list(map(_channels_last, body)), channels)
    return Stages([nn.Sequential(*stem)], [nn.Sequential(*stage) for stage in body], channels)


def _pieces(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    listed = {level["module"] for level in getattr(model, "feature_info", [])}
    for name, child in model.named_children():
        if name not in listed and type(child) in (nn.Sequential, nn.ModuleList):
            yield from ((f"{name}.{inner}", module) for inner, module in child.named_children())
        else:
            yield name, child


@torch.no_grad()
def _reproduces(model: Any, modules: list[nn.Module], size: tuple[int, int], channels: int, axis: int) -> bool:
    """Whether running the modules in turn gives what the model's own forward pass gives at that point."""
    image, seen = torch.linspace(0, 1, 3 * size[0] * size[1]).view(1, 3, *size), []
    hook = modules[-1].register_forward_hook(lambda _, __, output: seen.append(output.clone()))
    try:
        model.eval().forward_features(image)
        nn.Sequential(*modules)(image)
    except Exception:  # A part that is run out of order may fail in any way.
        return False
    finally:
        hook.remove()
        model.train()
    return len(seen) == 2 and seen[0].ndim == 4 and seen[0].shape[axis] == channels and torch.equal(*seen)


class _TokenStem(nn.Module):
    """Embed patches. Tokens travel as a map one position wide, which is how DSU gets their statistics."""

    def __init__(self, embedding: Any) -> None:
        super().__init__()
        self.embedding = embedding
        self.size = list(embedding.patch_embed.img_size)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        if list(image.shape[2:]) != self.size:  # Resizing gives whole patches, and shifts nothing as a crop would.
            image = F.interpolate(image, self.size, mode="bilinear")
        return self.embedding.forward_features(image).transpose(1, 2).unsqueeze(-1)


class _TokenStage(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = x.squeeze(-1).transpose(1, 2)
        tokens = self.block(tokens) if torch.jit.is_scripting() else run_block(self.block, tokens)
        return tokens.transpose(1, 2).unsqueeze(-1)


class NoClassToken(nn.Module):
    class_width = 0

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x, x[:, :0, 0, 0]


class _TokensToMap(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.class_width = model.embed_dim * model.has_class_token
        self.norm = model.norm
        self.prefix_tokens = model.num_prefix_tokens
        self.columns = model.patch_embed.grid_size[1]

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = self.norm(x.squeeze(-1).transpose(1, 2))
        feature_map = tokens[:, self.prefix_tokens :].transpose(1, 2).unflatten(2, [-1, self.columns])
        return feature_map, tokens[:, 0, : self.class_width]


def _transformer_stages(model: Any, stages: int | None) -> Stages:
    """Each block is a stage, and DSU follows each quarter of them."""
    body: list[nn.Module] = [_TokenStage(block) for block in model.blocks]
    if stages and stages < len(body):  # The norm's scale and shift were learnt for the last block.
        model.norm = nn.LayerNorm(model.embed_dim, eps=1e-6)
    finish = _TokensToMap(model)
    model.blocks, model.attn_pool = nn.Sequential(), None
    model.norm = model.fc_norm = model.head = nn.Identity()
    return Stages([_TokenStem(model)], body, [model.embed_dim] * len(body), finish, max(len(body) // 4, 1))
