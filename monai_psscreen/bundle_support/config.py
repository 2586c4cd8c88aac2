"""Reading the config that is being run: its parts, and which of them refer to which."""

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from types import FrameType
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ReferenceResolver

from monai_psscreen.utils.files import bundle_template

Caller = TypeVar("Caller")

_SECTIONS = ("train", "validate")


def frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def calling(kind: type[Caller]) -> Caller | None:
    """The workflow or parser that led to this call. MONAI gives a component no other way to reach its config."""
    return next((owner for frame in frames() if isinstance(owner := frame.f_locals.get("self"), kind)), None)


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
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts(inner)
    elif isinstance(value, str):
        yield value


def reachable(config: Mapping[str, Any], roots: Iterable[str]) -> set[str]:
    """The parts that these ids are made of or refer to, directly or through others."""
    found: set[str] = set()
    waiting = list(roots)
    while waiting:
        wanted = f"{waiting.pop()}::"
        for name in config.keys() - found:
            if wanted.startswith(f"{name}::") or name.startswith(wanted):
                found.add(name)
                waiting += [each for text in texts(config[name]) for each in ReferenceResolver.match_refs_pattern(text)]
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
