"""Write the fields of monai_psscreen/settings.py into the bundles' configs and docs/settings.md.

Run it after adding or changing a setting: python tools/generate_settings.py
"""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from pydoc import locate
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from monai_psscreen.settings import EvaluationSettings, GCNetSettings, InferenceSettings, TrainingSettings

ROOT = Path(__file__).parents[1]
PSSCREEN, GCNET = Path("bundle/configs"), Path("bundle/gcnet/configs")
KINDS: dict[Path, type[BaseModel]] = {
    PSSCREEN / "train.json": TrainingSettings,
    GCNET / "train.json": GCNetSettings,
    PSSCREEN / "evaluate.json": EvaluationSettings,
    GCNET / "evaluate.json": EvaluationSettings,
    PSSCREEN / "inference.json": InferenceSettings,
    GCNET / "inference.json": InferenceSettings,
}

PAGE = """\
# Settings

<!-- Written by tools/generate_settings.py from monai_psscreen/settings.py. Make changes there. -->

Each setting is a top-level key of a config, and a [flag](commands.md#flags) of the command that runs it. A flag wins
over an overlay, and an overlay over the default. To replace a whole part, such as the loss, see
[Overrides](overrides.md).

## Training

For `psscreen train` and `configs/train.json`. The defaults are the paper's recipe, `--recipe paper`. Without
`--recipe`, the command adds `robust.json`, the [recommended recipe](recipes.md). An empty cell keeps the default.

{training}

These settings exist only with the overlay that defines them.

| Setting | Default | Overlay | Meaning |
|---|---|---|---|
{of_overlays}

## GCNet

For `psscreen train` in a [GCNet bundle](gcnet.md), and its `configs/train.json`.

{gcnet}

## Evaluation

For [`psscreen evaluate`](evaluation.md) and `configs/evaluate.json`, in both bundles. `--output` sets `output_dir`.

{evaluation}

## Screening

For [`psscreen screen`](screening.md) and `configs/inference.json`, in both bundles. The folder of photos sets
`dataset_dir`, and `--output` sets `output_dir`.

{screening}
"""
# The keys that an overlay adds for its own method, which validates them.
OF_OVERLAYS = {
    "robust.json": {
        "site_offsets": "Give each training site its own prior for each task, which the stored model leaves out.",
        "consistency_weight": "The weight of the squared distance between the two streams' logits.",
        "global_weight_decay": "The weight decay of the linear classifier on the pooled features.",
    },
    "methods/boostlu.json": {"scheme": "How BoostLU treats labels with a large loss."},
}


def read(path: Path) -> dict[str, Any]:
    return json.loads((ROOT / path).read_bytes())


def with_settings(config: dict[str, Any], kind: type[BaseModel]) -> dict[str, Any]:
    """The config with a top-level key for each setting, and a line that hands it to the settings class."""
    # MONAI requires dataset_dir of every config. Training and evaluation only derive `datasets` from it.
    keys = {"imports": config["imports"], "bundle_root": ".", "dataset_dir": "@bundle_root"}
    for name, field in kind.model_fields.items():
        keys[name] = field.json_schema_extra["expression"] if field.default_factory else field.default
    settings = {key: value for key, value in config["settings"].items() if key.startswith("_")}
    settings |= {name: f"@{name}" for name in kind.model_fields}
    wiring = list(config)[list(config).index("settings") + 1 :]
    return keys | {"settings": settings} | {key: config[key] for key in wiring}


def components(value: Any) -> Iterator[dict[str, Any]]:
    """Every part of a config that is built from a class or function of this package."""
    if isinstance(value, dict):
        if str(value.get("_target_")).startswith("monai_psscreen.") and ".settings." not in value["_target_"]:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from components(inner)


def argument_names(target: Any) -> set[str]:
    """A function's or constructor's arguments, with those that it passes on to its base classes."""
    names = set()
    for each in getattr(target, "__mro__", [target]):
        parameters = inspect.signature(each).parameters.values()
        names |= {parameter.name for parameter in parameters}
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return names


def wire(configs: list[dict[str, Any]], kind: type[BaseModel]) -> None:
    """Give a setting that no part takes yet to each part that has an argument of the same name."""
    unused = kind.model_fields.keys() - set(re.findall(r"@settings\.(\w+)", json.dumps(configs)))
    for part in list(components(configs)):
        for name in sorted(unused & argument_names(locate(part["_target_"]))):
            part.setdefault(name, f"$@settings.{name}")


def code(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def meaning(kind: type[BaseModel], name: str) -> str:
    """A setting's description, which a subclass may inherit, and the words that it accepts."""
    fields = [base.model_fields[name] for base in kind.__mro__ if name in getattr(base, "model_fields", {})]
    descriptions = [field.description for field in fields if field.description]
    if not descriptions:
        raise ValueError(f"Expected a description of the setting {name}, as in: setting(default, description).")
    annotation = fields[0].annotation
    if get_origin(annotation) is Literal:
        return f"{descriptions[0]} One of {', '.join(map(code, get_args(annotation)))}."
    return descriptions[0]


def rows(path: Path, *overlay_names: str) -> list[list[str]]:
    """A config's table: the headings, then each setting's name, default, value in each overlay, and meaning."""
    kind, overlays = KINDS[path], [read(path.with_name(name)) for name in overlay_names]
    found = [["Setting", "Default", *map(code, overlay_names), "Meaning"]]
    for name, field in kind.model_fields.items():
        default = f"`{field.json_schema_extra['name']}` in the bundle" if field.default_factory else code(field.default)
        values = [code(overlay[name]) if name in overlay else "" for overlay in overlays]
        found.append([code(name), default, *values, meaning(kind, name)])
    return found


def table(own: list[list[str]], above: list[list[str]]) -> str:
    """A Markdown table. A setting that is the same above, and that no overlay changes, is only named."""
    shown = {(name, default, text) for name, default, *_, text in above}
    head, *body = own
    repeated = [row for row in body if (row[0], row[1], row[-1]) in shown and not any(row[2:-1])]
    lines = [f"| {' | '.join(row)} |" for row in own if row not in repeated]
    lines.insert(1, "|---" * len(head) + "|")
    if repeated:
        lines += ["", f"These are as above: {', '.join(row[0] for row in repeated)}."]
    return "\n".join(lines)


def page() -> str:
    of_overlays = [
        f"| {code(name)} | {code(read(PSSCREEN / overlay)[name])} | {code(overlay)} | {description} |"
        for overlay, described in OF_OVERLAYS.items()
        for name, description in described.items()
    ]
    training, evaluation = rows(PSSCREEN / "train.json", "robust.json", "quick.json"), rows(PSSCREEN / "evaluate.json")
    return PAGE.format(
        training=table(training, above=[]),
        of_overlays="\n".join(of_overlays),
        gcnet=table(rows(GCNET / "train.json", "quick.json"), above=training),
        evaluation=table(evaluation, above=training),
        screening=table(rows(PSSCREEN / "inference.json"), above=evaluation),
    )


def stale_files() -> dict[Path, str]:
    """The files whose content differs from what the settings imply, each with the text that it should have."""
    texts = {Path("docs/settings.md"): page()}
    for path, kind in KINDS.items():
        configs = {path: with_settings(read(path), kind)}
        if path.name == "train.json":
            others = [each.relative_to(ROOT) for each in sorted((ROOT / path.parent).rglob("*.json"))]
            configs |= {each: read(each) for each in others if each not in KINDS and each.name != "metadata.json"}
        wire(list(configs.values()), kind)
        texts |= {each: json.dumps(config, indent=4) + "\n" for each, config in configs.items()}
    return {
        path: text
        for path, text in texts.items()
        if not (ROOT / path).is_file() or (ROOT / path).read_text("utf-8") != text
    }


if __name__ == "__main__":
    for stale, content in stale_files().items():
        (ROOT / stale).write_text(content, "utf-8")
        print(f"Wrote {stale}")
