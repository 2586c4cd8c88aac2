"""A packed bundle's configs and description: the installed ones, fitted to a model and free of local paths."""

import json
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser

from monai_psscreen.apps.init import copy_bundle
from monai_psscreen.bundle_support.config import installed_configs
from monai_psscreen.model_info import refuse_code
from monai_psscreen.store import ModelInfo, Origin, StoredModel
from monai_psscreen.utils.files import write_json, write_text
from monai_psscreen.utils.local_paths import LOCAL, without_paths
from monai_psscreen.workflows.runs import WIRING
from monai_psscreen.workflows.serving import serving_config


def write_packed_configs(folder: Path, model: StoredModel) -> None:
    """Write the installed bundle, with its configs fitted to this model."""
    copy_template(folder, model.info.family)
    _fit_configs(folder / "configs", shared_info(model), without_paths(wiring_of(model), []))


def shared_info(model: StoredModel) -> ModelInfo:
    return model.info.model_copy(update={"origin": _shared_origin(model.info.origin), "as_trained": None})


def _shared_origin(origin: Origin) -> Origin:
    """These settings may be relative paths, which look like any other name."""
    local = {key: LOCAL for key in ("pretrained", "finetune") if isinstance(origin.settings.get(key), str)}
    if "text_encoder" in origin.settings and not origin.text_encoder_from_hub:
        local["text_encoder"] = LOCAL
    earlier = origin.finetuned_from and _shared_origin(origin.finetuned_from)
    shared = origin.model_copy(update={"run": None, "settings": origin.settings | local, "finetuned_from": earlier})
    return Origin.model_validate(without_paths(shared.model_dump(mode="json"), []))


def copy_template(folder: Path, family: str) -> None:
    """Without its datasets files: in a source checkout, the user may have filled those in."""
    copy_bundle(folder, model=family, with_datasets=False)
    for path in folder.glob("configs/**/*.json"):  # The zoo demands an indent of four.
        write_json(path, json.loads(path.read_bytes()))
    example = {"name": "my_clinic", "images": "photos", "table": "labels.csv", "patient": "patient"}
    write_text(
        folder / "datasets.yaml",
        yaml.safe_dump({"datasets": [example | {"labels": {"glaucoma": "glaucoma"}}]}, sort_keys=False),
    )


def wiring_of(model: StoredModel) -> dict[str, Any]:
    """How the run differed from ``train.json``. Without its record, the overlay of the model's method stands in."""
    origin = model.info.origin
    path = model.bundle_root / "runs" / str(origin.run) / WIRING
    if path.is_file():
        return json.loads(path.read_bytes())
    for name, overlay in installed_configs(model.info.family).items():
        if name != "train.json" and overlay.get("method", {}).get("_target_", "").endswith(f".{origin.method}"):
            return {key: value for key, value in overlay.items() if key not in origin.settings}
    return {}


def _fit_configs(folder: Path, info: ModelInfo, wiring: dict[str, Any]) -> None:
    """``monai.bundle.load`` builds ``network_def`` with no ``bundle_root``, so its arguments must be literal."""
    train = ConfigParser(json.loads((folder / "train.json").read_bytes()))
    recipe = info.origin.settings | info.origin.method_options | {"image_size": info.image_size}
    recipe |= {key: value for key, value in info.network.arguments.items() if key in recipe}
    recipe.pop("held_out_sites", None)  # These name the publisher's sites, which the next user lacks.
    refuse_code(recipe, "model.json: origin.settings")
    # The recipe's values go where a config has a top-level key for them: a setting, or an option of an overlay.
    options = {key for key, value in wiring.items() if isinstance(value, str | int | float)}
    plain = options | (train["settings"].keys() & train.get().keys())
    train.update(wiring)
    train.update({key: value for key, value in recipe.items() if key in plain and value != LOCAL})
    for start in ("network#network", "network#network#network"):
        if train.get(start) == "@network_def":  # The literal one would lack pretrained weights and text.
            train[start] = train["network_def"]
            weights = train.get(f"{start}#pretrained")
            if isinstance(weights, str) and not weights.startswith(("$", "@")):
                train[f"{start}#pretrained"] = "$@settings.pretrained"
            break
    write_json(folder / "train.json", train.get())
    # The zoo's guide asks every train.json to name its output_dir.
    additions = {"train": {"output_dir": "$str(@bundle_root) + '/runs'"}, "evaluate": {}}
    for name, added in (additions | {"inference": serving_config(info)}).items():
        path = folder / f"{name}.json"
        write_json(path, json.loads(path.read_bytes()) | added | {"network_def": info.network_config()})
