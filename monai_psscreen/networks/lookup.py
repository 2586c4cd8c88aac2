"""The name under which a network's class is stored, and the class that a name stands for.

A name is that of a class in ``monai_psscreen.networks``, such as ``PSScreenNet``, or the dotted path of one in the
bundle's own ``scripts`` folder. Nothing else can be named, so a ``models`` folder alone cannot run code.
"""

import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from monai_psscreen import networks
from monai_psscreen.errors import InputError
from monai_psscreen.networks.base import ScreeningNetwork


def network_name(kind: type) -> str:
    if getattr(networks, kind.__name__, None) is kind:
        return kind.__name__
    return f"{kind.__module__}.{kind.__name__}"


def network_class(name: str, bundle_root: Path) -> Any:
    module_name, _, class_name = name.rpartition(".")
    if not module_name:
        module, advice = networks, " A newer release may have it."
    elif re.fullmatch(r"scripts(\.\w+)+", module_name):
        module, advice = _import_script(module_name, bundle_root.resolve()), " It must subclass ScreeningNetwork."
    else:
        raise InputError("A model may only name a network of monai_psscreen.networks or of its bundle's scripts/.")
    found = getattr(module, class_name, None)
    if not (isinstance(found, type) and issubclass(found, ScreeningNetwork)) or found is ScreeningNetwork:
        raise InputError(f"{module.__name__} has no network {class_name!r}.{advice}")
    return found


def _import_script(name: str, bundle_root: Path) -> Any:
    """Import from this bundle alone, although every bundle calls its package ``scripts``."""
    path = bundle_root.joinpath(*name.split(".")).with_suffix(".py")
    if not path.is_file():
        raise InputError(f"The network is defined in {name}, and the bundle has no {path}. Copy that file there.")
    try:
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name)
            if spec and spec.origin and Path(spec.origin).resolve() == path.resolve():
                return importlib.import_module(name)
        with _scripts_of(bundle_root):
            return importlib.import_module(name)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"Cannot import {path}: {error}.") from error


@contextmanager
def _scripts_of(bundle_root: Path) -> Iterator[None]:
    """Within this block, ``scripts`` is that bundle's folder."""

    def remove_imported() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "scripts"}

    others = remove_imported()
    sys.modules["scripts"] = package = ModuleType("scripts")
    package.__path__ = [str(bundle_root / "scripts")]
    try:
        yield
    finally:
        remove_imported()
        sys.modules.update(others)
