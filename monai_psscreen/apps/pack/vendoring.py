"""The wheel of this package that a packed bundle carries, and the versions that it asks for."""

import base64
import hashlib
import shutil
import zipfile
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from packaging.requirements import Requirement

from monai_psscreen.apps.pack.configs import copy_template
from monai_psscreen.utils.files import bundle_template, write_text

_DISTRIBUTION = "monai-psscreen"


def oldest_versions() -> dict[str, Any]:
    """The keys of ``metadata.json`` that name versions: the oldest that will do, whatever the packer has.

    The zoo installs each with ``==``. It needs three numbers for MONAI, and takes any later patch of the others.
    """
    required = [each for each in map(Requirement, metadata.requires(_DISTRIBUTION) or []) if not each.marker]
    bounds = {each.name: bound.version for each in required for bound in each.specifier if bound.operator == ">="}
    named = {"monai_version": "monai", "pytorch_version": "torch", "numpy_version": "numpy"}
    versions = {key: ".".join([*bounds.pop(name).split("."), "0"][:3]) for key, name in named.items()}
    return versions | {"required_packages_version": {name: f"{bound}.*" for name, bound in bounds.items()}}


def vendor_package(scripts: Path) -> None:
    """This package is on no index, so the bundle brings a wheel of it along, made from the installed files."""
    installed = metadata.distribution(_DISTRIBUTION)
    with TemporaryDirectory() as scratch:
        package = Path(scratch, "monai_psscreen")
        shutil.copytree(Path(__file__).parents[2], package, ignore=shutil.ignore_patterns("__pycache__", "_bundle"))
        copy_template(package / "_bundle", "psscreen")
        copy_template(package / "_bundle" / "gcnet", "gcnet")
        shutil.copytree(bundle_template("starter"), package / "_bundle" / "starter")
        paths = [path for path in sorted(package.rglob("*")) if path.is_file()]
        files = {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}
    name = f"monai_psscreen-{installed.version}"
    for own in ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE"):
        files[f"{name}.dist-info/{own}"] = str(installed.read_text(own)).encode()
    wheel = f"{name}-py3-none-any.whl"
    write_text(scripts / "install.sh", f'#!/bin/sh\npython -m pip install "$@" "$(dirname "$0")/{wheel}"\n')
    _write_wheel(scripts / wheel, files, record=f"{name}.dist-info/RECORD")


def _write_wheel(path: Path, files: dict[str, bytes], *, record: str) -> None:
    """A wheel is a zip file that lists its content. A build tool would need the project's source, which users lack."""
    lines = []
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            lines.append(f"{name},sha256={digest},{len(content)}\n")
        wheel.writestr(record, "".join(lines) + f"{record},,\n")
