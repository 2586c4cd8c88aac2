"""The copy of this package that a packed bundle carries, and the versions that it asks for."""

import json
import shutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from monai_psscreen import __version__
from monai_psscreen.utils.files import write_text

_DISTRIBUTION = "monai-psscreen"
# The zoo holds every Python file in it to its own style, which is not this package's.
_EXEMPTION = """\
# A copy of monai_psscreen, which is checked where it is developed.
# isort: skip_file
# flake8: noqa
# mypy: ignore-errors
# pytype: skip-file
# fmt: off
"""


def _requirements(extra: str = "") -> list[Requirement]:
    """What an extra adds; without one, what is always needed."""
    found = []
    for requirement in map(Requirement, metadata.requires(_DISTRIBUTION) or []):
        marker, requirement.marker = requirement.marker, None
        if marker.evaluate({"extra": extra}) if marker else not extra:
            found.append(requirement)
    return found


def oldest_versions() -> dict[str, Any]:
    """The keys of ``metadata.json`` that name versions: the oldest that will do, whatever the packer has.

    The zoo installs each with ``==``. It needs three numbers for MONAI, and takes any later patch of the others.
    """
    bounds = {
        each.name: bound.version for each in _requirements() for bound in each.specifier if bound.operator == ">="
    }
    named = {"monai_version": "monai", "pytorch_version": "torch", "numpy_version": "numpy"}
    versions = {key: ".".join([*bounds.pop(name).split("."), "0"][:3]) for key, name in named.items()}
    return versions | {"required_packages_version": {name: f"{bound}.*" for name, bound in bounds.items()}}


def vendor_package(scripts: Path, copy_template: Callable[[Path, str], None]) -> None:
    """The zoo's CI installs only published packages, so the bundle brings this one's source along."""
    package = scripts / "package" / "monai_psscreen"
    shutil.copytree(Path(__file__).parents[1], package, ignore=shutil.ignore_patterns("__pycache__", "_bundle"))
    for path in (*package.rglob("*.py"), *package.rglob("*.pyi")):
        write_text(path, (_EXEMPTION + path.read_text("utf-8").removeprefix(_EXEMPTION)).rstrip() + "\n")
    copy_template(package / "_bundle", "psscreen")
    copy_template(package / "_bundle" / "gcnet", "gcnet")
    dependencies = json.dumps(_requirements(), indent=4, default=str)
    names = metadata.metadata(_DISTRIBUTION).get_all("Provides-Extra", [])
    extras = "".join(f"{extra} = {json.dumps(_requirements(extra), default=str)}\n" for extra in names)
    project = f"""\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{_DISTRIBUTION}"
version = "{__version__}"
requires-python = "{metadata.metadata(_DISTRIBUTION)["Requires-Python"]}"
dependencies = {dependencies}
scripts = {{ psscreen = "monai_psscreen.cli:main" }}

[project.optional-dependencies]
{extras}"""
    write_text(package.parent / "pyproject.toml", project)
    write_text(scripts / "install.sh", '#!/bin/sh\npython -m pip install "$@" "$(dirname "$0")/package"\n')
