"""MONAI lets an override pass that nothing uses. Here it is refused, be it a flag, an overlay or an argument."""

import logging
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from monai.bundle import ConfigParser, ConfigWorkflow
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from monai_psscreen.bundle_support.config import (
    comparable,
    installed_configs,
    parts,
    reachable,
    references,
    settings_class,
    texts,
)
from monai_psscreen.errors import InputError, did_you_mean

logger = logging.getLogger(__name__)

# MONAI reads these itself.
_OF_MONAI = ("imports", "bundle_root", "dataset_dir", "device", "save_execute_config", "run_name")
_HINTS = {
    "loss": " The method in use does not take one; see docs/overrides.md.",
    "network_def": " Scoring uses the stored model's network, and in training `network` must be built from it.",
    "output_dir": " Training writes to runs/ and models/ within bundle_root.",
    **dict.fromkeys(("preprocessing", "postprocessing"), " Only MONAI Label and Deploy read it."),
}


def pass_on_settings(parser: ConfigParser) -> None:
    """Every setting that is given takes effect, also where the user's copy of the config does not list it."""
    for name in settings_class(parser).model_fields:
        if name in parser.get() and name not in parser["settings"]:
            parser[f"settings#{name}"] = f"@{name}"


def check_overrides(workflow: ConfigWorkflow, *, files: Iterable[Path] = ()) -> None:
    """Refuse the parts that no run reaches, unless they come with the bundle. Warn of settings that have no effect.

    Args:
        files: any configs that lie outside the bundle.
    """
    config, folder = parts(workflow.parser.get()), workflow.config_root_path
    installed = [each for family in ("psscreen", "gcnet") for each in installed_configs(family).items()]
    known = {*_HINTS, *(key for _, content in installed for key in content)}
    held = [parts(ConfigParser.load_config_file(folder / name)) for name, _ in installed if (folder / name).is_file()]
    shipped = {
        (key, comparable(value))
        for content in (*held, *(each for _, each in installed))
        for key, value in content.items()
    }
    changed = [key for key, value in config.items() if (key, comparable(value)) not in shipped]

    roots = [workflow.init_id, workflow.run_id, workflow.final_id, *_OF_MONAI, *_macros(folder, files)]
    roots += [key for key, value in config.items() if _is_runnable(value)]
    roots += cast(dict[str, Any], DEFAULT_MLFLOW_SETTINGS["configs"]) if "save_execute_config" in config else []
    used = reachable(config, map(str, roots))
    in_use = {key: config[key] for key in used}
    if "plan" in references(in_use) and "monai_psscreen" in str(config.get("plan", "monai_psscreen")):
        raise InputError(
            "These configs are outdated: they use @plan, which no longer exists. "
            f"Run: psscreen upgrade --bundle {shlex.quote(str(folder.parent))}"
        )
    for key in config:
        if key in used or key.startswith("_") or key == "plan":  # Older bundles hold a plan that is never built.
            continue
        hint = "" if key in known else did_you_mean(key, used).replace("::", "#")
        if hint or (key in changed and config[key] is not None):
            name = key.replace("::", "#")
            raise InputError(f"Nothing in these configs uses {name}.{hint or _HINTS.get(key, ' Remove it.')}")

    # A setting is idle if this workflow's stock config or an overlay hands it to a part, and this config does not.
    kind = workflow.parser.get("settings#_target_")
    stock = [content for _, content in installed if content.get("settings", {}).get("_target_") in (kind, None)]
    idle = _settings_in(stock) - _settings_in(in_use) - _read_directly(in_use)
    for key in sorted(idle.intersection(changed)):
        logger.warning("The setting %s has no effect: nothing that these configs build uses it.", key)


def _is_runnable(value: Any) -> bool:
    """A list of expressions, which another run id may name."""
    return isinstance(value, list) and bool(value) and all(str(line).startswith("$") for line in value)


def _macros(folder: Path, files: Iterable[Path]) -> set[str]:
    """The ids that ``%`` copies. Parsing leaves no trace of those references."""
    paths = {*files, *(path for suffix in ConfigParser.suffixes for path in folder.rglob(f"*.{suffix}"))}
    return {name.decode() for path in paths for name in re.findall(rb"%(\w+)", path.read_bytes())}


def _settings_in(value: Any) -> set[str]:
    return {name for text in texts(value) for name in re.findall(r"@settings\.(\w+)", text)}


def _read_directly(config: Mapping[str, Any]) -> set[str]:
    """Settings that a workflow reads itself, or that a part takes without their validation."""
    others = [value for key, value in config.items() if key != "settings"]
    return {"finetune", "pretrained", "report", "seed"} | references(others)
