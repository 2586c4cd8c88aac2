"""``psscreen upgrade``: replace a bundle's stock configs with those of the installed version."""

import hashlib
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monai_psscreen.apps.pack.configs import write_packed_configs
from monai_psscreen.bundle_support.config import comparable, is_packed, parts, read_config, settings_class
from monai_psscreen.errors import InputError
from monai_psscreen.settings import GCNetSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.files import bundle_template, copy_file
from monai_psscreen.utils.results import unused_path

Digests = dict[str, str]

# For each release, family and stock config, a line of key=digest. tests/release/record.py adds a release.
RELEASED = Path(__file__).with_name("released_configs.json")


def upgrade(*, bundle: Path) -> None:
    train = bundle / "configs" / "train.json"
    if not train.is_file():
        raise InputError(f"There is no {train}. Name a bundle with --bundle.")
    config = read_config(train)
    family = "gcnet" if settings_class(config) is GCNetSettings else "psscreen"
    if is_packed(config):
        with TemporaryDirectory() as scratch:
            write_packed_configs(Path(scratch), StoredModel(bundle))
            _refresh(bundle, Path(scratch, "configs"), family, packed=True)
        print("This bundle is packed, and scripts/ keeps its older package. Pack it again before you share it.")
    else:
        _refresh(bundle, bundle_template(family) / "configs", family)
    for path in sorted((bundle / "configs").rglob("*")):
        if path.is_file() and b"@plan" in path.read_bytes():
            print(f"Your own {path} uses @plan, which no longer exists. Use @data, @tasks or @record in its place.")


def _refresh(bundle: Path, fresh: Path, family: str, *, packed: bool = False) -> None:
    # metadata.json describes the bundle's own model, so it is not stock.
    names = [path.relative_to(fresh) for path in sorted(fresh.rglob("*.json")) if path.name != "metadata.json"]
    configs, copies = bundle / "configs", unused_path(bundle / "configs_before_upgrade")
    held = {name: _read(configs / name) for name in names if (configs / name).is_file()}
    outdated = [name for name in names if held.get(name) != _read(fresh / name)]
    releases = [
        {name: dict(pair.split("=") for pair in line.split()) for name, line in release[family].items()}
        for release in json.loads(RELEASED.read_bytes()).values()
    ]
    # Packing merges the model's overlays into train.json, so there a part of any stock file is no edit.
    merged = {part for release in releases for file in release.values() for part in file.items()} if packed else set()
    for name in outdated:
        if name in held:
            copy_file(configs / name, copies / name)
            released = [release[name.as_posix()] for release in releases if name.as_posix() in release]
            for edit in _edits(held[name], released, installed=digests(_read(fresh / name)), also_stock=merged):
                print(f"Your edit of {configs / name} is not carried over: {edit}")
        copy_file(fresh / name, configs / name)
    print(f"Refreshed {len(outdated)} config(s) in {configs}." if outdated else f"{configs} is up to date.")
    if copies.exists():
        print(f"The earlier files are in {copies}. Put your edits in an overlay, which upgrades leave alone.")


def _read(path: Path) -> dict[str, Any]:
    return parts(read_config(path))


def digests(config: dict[str, Any]) -> Digests:
    return {key: hashlib.sha256(comparable(value).encode()).hexdigest()[:8] for key, value in config.items()}


def _edits(
    config: dict[str, Any], released: list[Digests], *, installed: Digests, also_stock: set[tuple[str, str]]
) -> list[str]:
    """How a config differs from the closest stock version of it, apart from what the installed one has too."""
    own = digests(config)
    # The keys tell versions apart more surely than the values, many of which a packed bundle has changed.
    closest = min([installed, *released], key=lambda each: (len(each.keys() ^ own), len(each.items() ^ own.items())))
    changed = dict(own.items() - closest.items() - installed.items() - also_stock)
    edits = [f"{key.replace('::', '#')} was {json.dumps(value)}" for key, value in config.items() if key in changed]
    return edits + [f"{key.replace('::', '#')} was removed" for key in closest if key not in own]
