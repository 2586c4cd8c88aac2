"""Reading the config that is being run: its parts, and which of them refer to which."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser, ReferenceResolver
from monai.bundle.utils import merge_kv

from monai_psscreen import settings
from monai_psscreen.errors import InputError
from monai_psscreen.utils.files import bundle_template

_SECTIONS = ("train", "validate")


def parts(config: Mapping[str, Any]) -> dict[str, Any]:
    """The top-level keys, and those of ``train`` and ``validate``, under ids such as ``train::handlers``."""
    found: dict[str, Any] = {}
    for key, value in config.items():
        if key in _SECTIONS and isinstance(value, dict):
            found |= {f"{key}::{name}": inner for name, inner in value.items()}
        elif key != ConfigParser.meta_key:
            found[ReferenceResolver.normalize_id(key)] = value
    return found


def texts(value: Any) -> Iterator[str]:
    """Every string within a part."""
    if isinstance(value, dict):
        yield from texts(list(value.values()))
    elif isinstance(value, list):
        for inner in value:
            yield from texts(inner)
    elif isinstance(value, str):
        yield value


def references(value: Any) -> set[str]:
    """The ids that a part refers to with ``@``."""
    return {name for text in texts(value) for name in ReferenceResolver.match_refs_pattern(text)}


def is_packed(train: Mapping[str, Any]) -> bool:
    """Whether a ``train.json`` is that of a packed bundle, which alone spells its network's arguments out."""
    return "network_def" in train and not references(train["network_def"])


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(ConfigParser.load_config_file(path))
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the config {path}: {' '.join(str(error).split())}") from error


def merge_configs(files: Iterable[Path]) -> ConfigParser:
    """The configs laid over each other, as MONAI does it."""
    merged = ConfigParser({})
    for path in files:
        for key, value in read_config(path).items():
            try:
                merge_kv(merged, key, value)
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"{path}: {key} does not fit the configs before it ({error}).") from error
    return merged


def reachable(config: Mapping[str, Any], roots: Iterable[str]) -> set[str]:
    """The parts that these ids are made of or refer to, directly or through others."""
    found: set[str] = set()
    waiting = list(roots)
    while waiting:
        wanted = f"{waiting.pop()}::"
        for name in config.keys() - found:
            if wanted.startswith(f"{name}::") or name.startswith(wanted):
                found.add(name)
                waiting += references(config[name])
    return found


def comparable(value: Any) -> str:
    """The same for a part as it is written and as MONAI has parsed it."""
    return ReferenceResolver.normalize_id(json.dumps(value, sort_keys=True, default=repr))


@cache
def installed_configs(family: str) -> dict[str, dict[str, Any]]:
    """The parts of each config of an installed bundle, by its path within ``configs/``."""
    folder = bundle_template(family) / "configs"
    files = (path for path in sorted(folder.rglob("*.json")) if path.name != "metadata.json")
    return {path.relative_to(folder).as_posix(): parts(json.loads(path.read_bytes())) for path in files}


def as_built(parser: ConfigParser, name: str, *, shared: Iterable[str]) -> Any:
    """A part that has been built, with the values of its references and expressions where those are plain data.

    Args:
        shared: parts that stay references.
    """
    value, resolved = parser.get(name), parser.ref_resolver.resolved_content
    if isinstance(value, list):
        members = [as_built(parser, f"{name}::{index}", shared=shared) for index in range(len(value))]
        return [member for member, raw in zip(members, value, strict=True) if member is not None or raw is None]
    if isinstance(value, dict):
        if "_target_" in value and resolved.get(name) is None:  # disabled
            return None
        keys = (key for key in value if key == "_target_" or not str(key).startswith("_"))
        return {str(key): as_built(parser, f"{name}::{key}", shared=shared) for key in keys}
    if isinstance(value, str) and value.startswith("@") and value[1:] not in shared and value[1:] in parser:
        return as_built(parser, value[1:], shared=shared)
    for candidate in (resolved.get(name, value), value):
        try:
            return json.loads(json.dumps(candidate, allow_nan=False))
        except (TypeError, ValueError):
            continue
    return type(value).__name__


def settings_class(config: Mapping[str, Any] | ConfigParser) -> type[settings.Validated]:
    """The class that a config's ``settings`` are; the bare base class if they are none of this package's."""
    target = config["settings"].get("_target_") if isinstance(config.get("settings"), dict) else None
    return getattr(settings, str(target).rpartition(".")[2], settings.Validated)
