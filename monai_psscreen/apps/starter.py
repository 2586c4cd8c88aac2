"""The starter model. The package holds only what was trained; the frozen backbone is its publisher's."""

import json
from pathlib import Path

import torch

from monai_psscreen.errors import InputError
from monai_psscreen.model_info import ModelInfo, TrainedPolicy, read_info
from monai_psscreen.store import StoredModel, serialize
from monai_psscreen.utils.files import atomic, bundle_template, sha256, write_json

_TRAINED, _DESCRIPTION, _BACKBONE = "trained.pt", "model.json", "backbone.json"
_FILE = "model.safetensors"


def backbone_file(given: Path | None) -> Path:
    """The backbone's weights, from the hub or from a file, checked against those that the starter was trained on."""
    wanted = json.loads((bundle_template("starter") / _BACKBONE).read_bytes())
    remedy = (
        f"Download https://huggingface.co/{wanted['name']}/resolve/main/{_FILE} on any machine, copy it to this one, "
        f"and add: --pretrained PATH/TO/{_FILE}"
    )
    try:
        path = given or _download(wanted["name"])
        path = path / _FILE if path.is_dir() else path
        found = sha256(path)
    except Exception as error:  # the hub's client raises many unrelated types
        cause = f"Cannot read {given}" if given else f"Cannot download the backbone {wanted['name']}"
        raise InputError(f"{cause} ({str(error).splitlines()[0]}). {remedy}") from error
    if found != wanted["sha256"]:
        raise InputError(f"{path} has the SHA-256 {found}, and the starter needs {wanted['sha256']}. {remedy}")
    return path


def assemble(folder: Path, backbone: Path) -> None:
    """Store the whole model in a bundle, which then downloads nothing."""
    shipped = bundle_template("starter")
    info = read_info(shipped / _DESCRIPTION)
    model = StoredModel(folder)
    network = model.network_class(info)(**info.network.arguments, pretrained=backbone)
    network.load_state_dict(network.state_dict() | torch.load(shipped / _TRAINED, weights_only=True))
    model.save(network, info)


def shipped_policy(info: ModelInfo) -> TrainedPolicy | None:
    """The starter's own policy, if this is the starter. Version 1 of ``model.json`` lost it on calibration."""
    shipped = read_info(bundle_template("starter") / _DESCRIPTION)
    # Its summary of the training photos is unlike any other model's, and calibration leaves that alone.
    if info.reference != shipped.reference:
        return None
    return TrainedPolicy(decisions=shipped.decisions, calibration=shipped.origin.calibration)


def ship(bundle: Path, licence: str) -> None:
    """Make a trained bundle the starter of this checkout. All of its backbone must have been frozen."""
    model, shipped = StoredModel(bundle), bundle_template("starter")
    origin = model.info.origin
    if (origin.settings["frozen_stages"], origin.settings["pretrained"]) != ("all", True):
        raise InputError(f"{bundle} has not kept the hub's backbone frozen, so its head alone would not do.")
    weights = {
        key: value for key, value in model.load_network().state_dict().items() if not key.startswith("backbone.")
    }
    with atomic(shipped / _TRAINED) as partial:
        partial.write_bytes(serialize(weights))
    origin = origin.model_copy(update={"run": None, "weights_licence": licence})
    write_json(shipped / _DESCRIPTION, model.info.model_copy(update={"origin": origin}).model_dump(mode="json"))
    name = model.info.network.arguments["backbone"]
    write_json(shipped / _BACKBONE, {"name": name, "sha256": sha256(_download(name))})


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, _FILE))
