"""``psscreen train``, ``evaluate`` and ``screen``: a bundle's own configs, with the flags laid over them."""

import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from monai_psscreen.bundle_support.command_line import TYPES, as_text, flag_value, split_words, stray_word, user_fault
from monai_psscreen.bundle_support.config import is_packed, merge_configs, read_config, references, settings_class
from monai_psscreen.errors import InputError, did_you_mean
from monai_psscreen.model_info import refuse_code
from monai_psscreen.settings import GCNetSettings
from monai_psscreen.store import StoredModel

_NOT_OVERLAYS = ("train", "evaluate", "inference", "metadata")
_OF_FREEZING = ("frozen_stages", "cached_views")


def screen(words: Sequence[str], *, bundle: Path, output: Path | None) -> None:
    flags, folders = split_words(words, switches=[name for name, types in TYPES.items() if types == [bool]])
    if not folders:
        raise InputError("Name the folder of photos, as in: psscreen screen PHOTOS")
    overrides = _overrides(flags, folders[1:], dataset_dir=Path(folders[0]), output_dir=output)
    _run(bundle, [_config(bundle, "inference")], overrides)


def evaluate(words: Sequence[str], *, bundle: Path, datasets: Path | None, output: Path | None) -> None:
    _run(bundle, [_config(bundle, "evaluate")], _overrides(*split_words(words), datasets=datasets, output_dir=output))


def train(words: Sequence[str], *, bundle: Path, datasets: Path | None, recipe: list[str]) -> None:
    flags, others = split_words(words)
    overrides, base = _overrides(flags, others, datasets=datasets), _config(bundle, "train")
    tuned = dict(flags).get("finetune")
    if recipe or is_packed(read_config(base)):
        overlays = [path for name in recipe for path in _overlays(base.parent, name)]
    elif tuned and tuned not in ("null", "none", "None"):
        model = StoredModel(tuned)
        overlays = _closest_recipe(base, model)
        if "frozen_stages" not in overrides:
            overrides = _freezing(model) | overrides
    else:
        overlays = [] if settings_class(read_config(base)) is GCNetSettings else _overlays(base.parent, "robust")
    print(f"Training with {', '.join(map(str, [base, *overlays]))}.", flush=True)
    _run(bundle, [base, *overlays], overrides)


def _config(bundle: Path, name: str) -> Path:
    path = bundle / "configs" / f"{name}.json"
    if not path.is_file():
        raise InputError(f"There is no {path}. Name a bundle with --bundle, or make one with: psscreen init DIR")
    return path


def _overlays(configs: Path, name: str) -> list[Path]:
    """The files that ``--recipe`` stands for."""
    paths = [*configs.glob("methods/*.json"), *configs.glob("*.json")]
    known = {path.stem: [path] for path in paths if path.stem not in _NOT_OVERLAYS}
    known["paper"] = []
    if name == "robust" and name in known and "text_encoder" not in merge_configs(known[name]):
        return [*known.get("quick", []), *known[name]]  # An older robust.json takes that setting from quick.json.
    if name in known:
        return known[name]
    if Path(name).expanduser().is_file():
        return [Path(name).expanduser()]
    raise InputError(f"There is no recipe or file {name} for {configs}. Its recipes are {', '.join(sorted(known))}.")


def _closest_recipe(base: Path, model: StoredModel) -> list[Path]:
    """Of the bundle's recipes for this model's network, the one with its method and the most of its settings."""
    recipes = [name for name in ("paper", "quick", "robust") if name == "paper" or base.with_stem(name).is_file()]
    methods = [[], *([path] for path in sorted(base.parent.glob("methods/*.json")))]
    origin, candidates = model.info.origin, []
    for recipe, method in product(recipes, methods):
        overlays = _overlays(base.parent, recipe) + method
        config = merge_configs([base, *overlays])
        if str(config.get("network_def#_target_")).endswith(f".{model.info.network.name}"):
            same_method = str(config.get("method#_target_")).endswith(f".{origin.method}")
            same_settings = sum(config.get(name) == value for name, value in origin.settings.items())
            candidates.append(((same_method, same_settings), overlays))
    # Without a candidate, train.json alone is tried, and its refusal names the model's network.
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else []


def _freezing(model: StoredModel) -> dict[str, Any]:
    """The stages that a model's training froze and cached. A recipe's may not fit the backbone that the model keeps."""
    own = {name: value for name, value in model.info.origin.settings.items() if name in _OF_FREEZING}
    refuse_code(own, "model.json: origin.settings")
    return own


def _overrides(flags: list[tuple[str, str | None]], stray: list[str], **paths: Path | None) -> dict[str, Any]:
    if stray:
        raise stray_word(stray[0])
    overrides: dict[str, Any] = {name: as_text(str(path)) for name, path in paths.items() if path}
    for name, text in flags:
        if name in overrides:
            raise InputError(f"{name} is given twice.")
        overrides[name] = flag_value(name, text)
    return overrides


def _run(bundle: Path, files: list[Path], overrides: dict[str, Any]) -> None:
    config = merge_configs(files)
    known = {*config.get(), *settings_class(config).model_fields, *references([config.get(), overrides]), "tracking"}
    for name, value in overrides.items():
        parent = name.replace("::", "#").rpartition("#")[0]
        is_known = isinstance(config.get(parent), dict | list) if parent else name in known
        if not is_known:
            hint = did_you_mean(name, [*known, "bundle", "recipe"]) or did_you_mean(parent, known)
            raise InputError(f"--{name} is no setting or part of {files[0]}.{hint} See docs/settings.md.")
        try:
            config[name] = value
        except (IndexError, ValueError) as error:
            raise InputError(f"--{name}: expected a position within the list {parent}.") from error
    # MONAI would remark on every overlay that lies in another folder.
    logging.getLogger(ConfigWorkflow.__module__).setLevel(logging.ERROR)
    try:
        run_configs(files, {"bundle_root": as_text(str(bundle))} | overrides)
    except Exception as error:
        if not user_fault(error):
            raise
        raise InputError(str(user_fault(error))) from error


def run_configs(files: Sequence[Path], overrides: dict[str, Any]) -> None:
    workflow = ConfigWorkflow(list(map(str, files)), workflow_type=None, **overrides)
    workflow.initialize()
    workflow.run()
    workflow.finalize()
