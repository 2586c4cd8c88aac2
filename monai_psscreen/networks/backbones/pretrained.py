"""Creating an image classifier by name, with weights from timm or from a file."""

import argparse
import inspect
import sys
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from monai.utils import ensure_tuple
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from monai_psscreen.errors import InputError, first_few
from monai_psscreen.networks.backbones.foundation import ARCHITECTURES, RETFOUND, in_timm_naming
from monai_psscreen.networks.backbones.vmamba import VMambaTiny
from monai_psscreen.networks.hub import pinned_revision

VMAMBA = "vmamba_tiny"

# The three channels' means, and their deviations.
PixelStatistics = Sequence[Sequence[float]]
IMAGENET: PixelStatistics = (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
# Training scripts store their arguments beside the weights. VMamba's are read as a plain dictionary.
_ARGUMENTS: list[Any] = [argparse.Namespace, (OrderedDict, "yacs.config.CfgNode")]


def published_statistics(name: str) -> PixelStatistics:
    """What a backbone's weights were trained with. VMamba, DINOv2 and RETFound, unknown to timm, used ImageNet's."""
    config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    return IMAGENET if config is None else (tuple(config.mean), tuple(config.std))


def create_classifier(name: str, *, pretrained: bool | str | Path, size: tuple[int, int]) -> Any:
    """Weights are never random unless ``pretrained`` is false."""
    if name == VMAMBA and pretrained is True:
        raise InputError(
            "VMamba's weights are not on a model hub. Download vssm1_tiny_0230s_ckpt_epoch_264.pth from the releases "
            "of github.com/MzeroMiko/VMamba and pass it with --pretrained FILE."
        )
    if name == RETFOUND and pretrained is True:
        raise InputError(
            "RETFound's weights are released on request. Get RETFound_mae_natureCFP.pth as described at "
            "github.com/rmaphoh/RETFound and pass it with --pretrained FILE."
        )
    if name in ARCHITECTURES and pretrained is True:
        try:
            pretrained = hf_hub_download(name, "model.safetensors", revision=pinned_revision(name))
        except Exception as error:  # The hub's client raises many unrelated types.
            raise _no_weights(name, error) from error
    model = VMambaTiny() if name == VMAMBA else _from_timm(ARCHITECTURES.get(name, name), pretrained is True, size)
    if not isinstance(pretrained, bool):
        _load_file(model, Path(pretrained), name)
    return model


def _no_weights(name: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot get the weights of {name}: {error}\nDownload them on another machine and pass the file with "
        "--pretrained FILE, or pass --pretrained false to train from random weights."
    )


def _from_timm(name: str, download: bool, size: tuple[int, int]) -> nn.Module:
    if not timm.is_model(name):
        raise InputError(f"backbone: timm has no model called {name!r}. Choose one such as resnet50.a1_in1k.")
    try:
        with torch.device("meta"):
            outline: Any = timm.create_model(name)
        options: dict[str, Any] = {}
        if "img_size" in inspect.signature(type(outline)).parameters:  # Such a model is built for one size.
            patch = outline.patch_embed.patch_size if isinstance(outline, timm.models.VisionTransformer) else (1, 1)
            options["img_size"] = tuple(round(side / step) * step for side, step in zip(size, patch, strict=True))
        if not download:
            return timm.create_model(name, **options)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise InputError(f"backbone: timm cannot build {name} for photos of {size[1]} x {size[0]}: {error}") from error
    repository = outline.pretrained_cfg.get("hf_hub_id")
    if repository:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{repository}@{pinned_revision(repository)}"}
    try:
        return timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # The hub's client raises many unrelated types.
        raise _no_weights(name, error) from error


def _load_file(model: Any, path: Path, name: str) -> None:
    try:
        with torch.serialization.safe_globals(_ARGUMENTS):
            weights = timm.models.load_state_dict(str(path), weights_only=True)
        if name in ARCHITECTURES:
            weights = in_timm_naming(weights)
        # timm's own conversion renames the keys of the original release and resizes position embeddings.
        convert = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
        if convert:
            weights = convert(weights, model)
    except Exception as error:
        raise InputError(f"pretrained: cannot read weights for {name} from {path}: {error}") from error

    classifier = getattr(model, "pretrained_cfg", {}).get("classifier", "classifier")
    unused = tuple(f"{part}." for part in ensure_tuple(classifier))
    given, expected = (
        {key: value for key, value in state.items() if not key.startswith(unused) and "num_batches_tracked" not in key}
        for state in (weights, model.state_dict())
    )
    faults = [f"{key} is missing" for key in expected if key not in given]
    faults += [f"{key} is not part of it" for key in given if key not in expected]
    faults += [
        f"{key} has another shape" for key in expected if key in given and given[key].shape != expected[key].shape
    ]
    if faults:
        raise InputError(f"pretrained: {path} does not fit {name}: {first_few(faults)}.")
    model.load_state_dict(given, strict=False)
