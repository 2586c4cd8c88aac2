"""The starter model. The package holds only what was trained; the frozen backbone is its publisher's."""

import json
from pathlib import Path

import huggingface_hub
import torch

from monai_psscreen.errors import InputError
from monai_psscreen.model_info import ModelInfo, TrainedPolicy, read_info
from monai_psscreen.networks.hub import pinned_revision
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.files import bundle_template, sha256
from monai_psscreen.workflows.runs import FINGERPRINTS, read_record, share_record

TRAINED, DESCRIPTION, BACKBONE = "trained.pt", "model.json", "backbone.json"
HUB_FILE = "model.safetensors"


def backbone_file(given: Path | None) -> Path:
    """The backbone's weights, from the hub or from a file, checked against those that the starter was trained on."""
    wanted = json.loads((bundle_template("starter") / BACKBONE).read_bytes())
    revision = pinned_revision(wanted["name"])
    address = f"https://huggingface.co/{wanted['name']}/resolve/{revision}/{HUB_FILE}"
    remedy = f"Download {address} on any machine, copy it to this one, and add: --pretrained PATH/TO/{HUB_FILE}"
    try:
        path = given or Path(huggingface_hub.hf_hub_download(wanted["name"], HUB_FILE, revision=revision))
        path = path / HUB_FILE if path.is_dir() else path
        found = sha256(path)
    except Exception as error:  # The hub's client raises many unrelated types.
        cause = f"Cannot read {given}" if given else f"Cannot download the backbone {wanted['name']}"
        raise InputError(f"{cause} ({str(error).splitlines()[0]}). {remedy}") from error
    if found != wanted["sha256"]:
        raise InputError(f"{path} has the SHA-256 {found}, and the starter needs {wanted['sha256']}. {remedy}")
    return path


def assemble(folder: Path, backbone: Path) -> None:
    """Store the whole model in a bundle, which then downloads nothing."""
    shipped = bundle_template("starter")
    info = read_info(shipped / DESCRIPTION)
    model = StoredModel(folder)
    network = model.network_class(info)(**info.network.arguments, pretrained=backbone)
    network.load_state_dict(network.state_dict() | torch.load(shipped / TRAINED, weights_only=True))
    model.save(network, info)
    share_record(read_record(shipped / FINGERPRINTS), model)


def shipped_policy(info: ModelInfo) -> TrainedPolicy | None:
    """The policy of the first release's starter, if this is it. Version 1 of ``model.json`` lost it on calibration."""
    shipped = read_info(bundle_template("starter") / "first_model.json")
    # Its summary of the training photos is unlike any other model's, and calibration leaves that alone.
    if info.reference != shipped.reference:
        return None
    return TrainedPolicy(decisions=shipped.decisions, calibration=shipped.origin.calibration)
