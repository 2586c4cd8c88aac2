"""Make a trained bundle the starter of this checkout. All of its backbone must have been frozen.

python tools/ship_starter.py BUNDLE --licence "CC BY-SA 4.0"
"""

import argparse
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

from monai_psscreen.apps.starter import BACKBONE, DESCRIPTION, HUB_FILE, TRAINED
from monai_psscreen.networks.hub import pinned_revision
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.files import bundle_template, sha256, write_json
from monai_psscreen.workflows.runs import seen_fingerprints, share_record


def ship(bundle: Path, licence: str, output: Path) -> None:
    model = StoredModel(bundle)
    origin, name = model.info.origin, model.info.network.arguments["backbone"]
    if (origin.settings["frozen_stages"], origin.settings["pretrained"]) != ("all", True):
        raise SystemExit(f"{bundle} has not kept the hub's backbone frozen, so its head alone would not do.")
    backbone = Path(hf_hub_download(name, HUB_FILE, revision=pinned_revision(name)))
    write_json(output / BACKBONE, {"name": name, "sha256": sha256(backbone)})
    weights = model.load_network().state_dict()
    torch.save({key: value for key, value in weights.items() if not key.startswith("backbone.")}, output / TRAINED)
    share_record(seen_fingerprints(model), model, folder=output)
    origin = origin.model_copy(update={"run": None, "weights_licence": licence})
    write_json(output / DESCRIPTION, model.info.model_copy(update={"origin": origin}).model_dump(mode="json"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--licence", required=True, help="of the trained weights")
    parser.add_argument("--output", type=Path, default=bundle_template("starter"))
    ship(**vars(parser.parse_args()))
