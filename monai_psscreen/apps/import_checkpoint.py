"""``psscreen import-checkpoint``: the PSScreen authors' published ResNet-101 checkpoint as a bundle."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_psscreen import __version__
from monai_psscreen.apps.init import copy_bundle
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.networks import PSScreenNet
from monai_psscreen.store import StoredModel, describe
from monai_psscreen.tasks import DEFAULT_TASKS
from monai_psscreen.utils.files import sha256

_RENAMED = {
    "backbone.conv1.": "backbone.parts.0.",
    "backbone.bn1.": "backbone.parts.1.0.",
    **{f"backbone.layer{stage}.": f"backbone.parts.{stage + 1}." for stage in (1, 2, 3, 4)},
    "changeChannel.0.": "decoupling.projection.",
    "changeChannel.1.": "decoupling.norm.",
    "SemanticDecoupling.fc1.": "decoupling.visual.",
    "SemanticDecoupling.fc2.": "decoupling.text.",
    "wordFeatures": "decoupling.text_embeddings",
    "fcSemantic.": "hidden.",
    "classifiers.": "classifier.",
}
_FOLDED = "SemanticDecoupling.fc3.", "SemanticDecoupling.fc4."


def import_checkpoint(file: Path, *, bundle: Path) -> None:
    theirs = {key.removeprefix("module."): value for key, value in _read(file).items()}
    ours = {_rename(key): value for key, value in theirs.items() if not key.startswith(_FOLDED)}
    try:
        # Two linear layers with nothing between them are one; their bias cancels in the softmax.
        ours["decoupling.score.weight"] = theirs[f"{_FOLDED[1]}weight"] @ theirs[f"{_FOLDED[0]}weight"]
        network = PSScreenNet(text_width=theirs["wordFeatures"].shape[1], normalize=False)
        network.load_state_dict(ours)
    except (KeyError, RuntimeError) as error:
        detail = first_few([line.strip()[:200] for line in str(error).splitlines()], most=3, separator=" ")
        raise InputError(f"{file} is not the authors' ResNet-101 checkpoint: {detail}") from error

    copy_bundle(bundle)
    model = StoredModel(bundle)
    origin = {"package_version": __version__, "method": "PSScreen", "imported_sha256": sha256(file)}
    model.save(network, describe(network, DEFAULT_TASKS, image_size=(512, 512), origin=origin))
    print(f"Imported {file} into {bundle}, which is ready for inference and evaluation.")


def _read(file: Path) -> dict[str, torch.Tensor]:
    # Their files hold the best score as a NumPy scalar, pickled under NumPy 1's module name.
    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    allowed += [np.dtypes.Float64DType, np.dtypes.Float32DType, np.dtypes.Int64DType]
    try:
        with torch.serialization.safe_globals(allowed):
            content = torch.load(file, map_location="cpu", weights_only=True)
        return dict(content.get("state_dict", content))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except Exception as error:  # Unpickling raises all kinds of errors on other files.
        raise InputError(f"{file} is not a PyTorch checkpoint that holds only weights and numbers.") from error


def _rename(key: str) -> str:
    return next((new + key.removeprefix(old) for old, new in _RENAMED.items() if key.startswith(old)), key)
