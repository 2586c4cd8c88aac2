"""``psscreen pack``: a trained bundle as the MONAI model zoo wants it.

The result is built from the installed bundle, the model, its run's wiring and the hashes of its training photos.
Nothing else is copied from the user's folder, so runs, caches, photo names and patient identifiers cannot slip in.
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from monai_psscreen import __version__
from monai_psscreen.apps.pack.configs import shared_info, wiring_of, write_packed_configs
from monai_psscreen.apps.pack.licence import APACHE, hub_fields, weights_licence, write_licence
from monai_psscreen.apps.pack.vendoring import oldest_versions, vendor_package
from monai_psscreen.bundle_support.config import texts
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.reports.model_card import write_model_card
from monai_psscreen.store import ModelInfo, StoredModel
from monai_psscreen.tasks import Tasks
from monai_psscreen.utils.files import copy_file, write_json, write_text, writing
from monai_psscreen.utils.local_paths import LOCAL, local_paths, without_paths
from monai_psscreen.utils.results import sole_writer, unused_path
from monai_psscreen.workflows.runs import seen_fingerprints, share_record
from monai_psscreen.workflows.serving import served_channels

_LARGE_FILE_BYTES = 25 * 10**6
_HUB_SCHEMA = "meta_schema_hf_20250321.json"


def pack(
    *,
    bundle: Path,
    output: Path,
    metrics: Path | None,
    authors: str | None,
    version: str,
    weights_url: str | None,
    licence: str | None = None,
    hub_repo: str | None = None,
) -> None:
    model = StoredModel(bundle)
    info = shared_info(model)
    licence = weights_licence(info.origin, licence)
    if licence != APACHE:
        info = info.with_origin(weights_licence=licence)
    output = output.resolve()
    archive = output.with_name(f"{output.name}.zip")
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output} is not empty. Give --output a new folder; its name becomes the bundle's name.")
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise InputError(f"--version: expected three numbers such as 0.1.0, got {version!r}.")
    if hub_repo is not None and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", hub_repo, re.ASCII):
        raise InputError(f"--hub-repo: expected an owner and a name such as you/fundus_screening, got {hub_repo!r}.")
    evaluations = _evaluations(model, metrics)
    is_large = model.weights_path.stat().st_size > _LARGE_FILE_BYTES
    hidden: list[str] = []
    without_paths(wiring_of(model), hidden)
    _refuse_paths(json.dumps(info.network.arguments, ensure_ascii=False), "The network's arguments in model.json")

    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        with sole_writer(output), _scratch(output.with_name(f".{output.name}.psscreen.partial")) as scratch:
            folder = Path(scratch, output.name)
            write_packed_configs(folder, model)
            _copy_scripts(model, folder)
            copy_file(model.weights_path, folder / "models" / "model.pt")
            StoredModel(folder).update(info)
            share_record(seen_fingerprints(model), StoredModel(folder))
            _fit_metadata(
                folder / "configs" / "metadata.json", info, name=output.name, authors=authors, version=version
            )
            write_model_card(folder / "docs", info, evaluations, name=output.name, authors=authors)
            write_licence(folder, licence)
            _write_hub_files(folder, licence, hub_repo)
            vendor_package(folder / "scripts")
            if is_large:
                entry = {"path": "models/model.pt", "url": weights_url or "", "hash_val": info.weights_sha256}
                entry["hash_type"] = "sha256"
                write_text(folder / "large_files.yml", yaml.safe_dump({"large_files": [entry]}))
            _publish(folder, output, archive)

    print(f"Packed {output} and {archive}. Read docs/README.md and docs/data_license.txt in it before you share it.")
    print(f"It says that the weights are under {licence}.")
    if hidden:
        print(
            f"configs/train.json has {LOCAL} in place of {first_few(hidden)}. Whoever trains with it must name theirs."
        )
    if not evaluations:
        print("No evaluation of this model was found, so the model card has no test figures. Pass one with --metrics.")
    if is_large and not weights_url:
        print("The weights are over 25 MB. For the zoo, upload models/model.pt and put its address in large_files.yml.")


def _publish(folder: Path, output: Path, archive: Path) -> None:
    """Zip the finished folder, and move both to where the user wants them."""
    zipped = Path(shutil.make_archive(str(folder.parent / "archive"), "zip", folder.parent, folder.name))
    if archive.exists():
        earlier = archive.replace(unused_path(archive.with_stem(f"{archive.stem}_earlier")))
        print(f"There was a {archive.name} already. It is now {earlier}.")
    zipped.replace(archive)
    if output.exists():
        output.rmdir()
    folder.replace(output)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Under a fixed name that no user would choose, so that the next run clears what a killed one has left."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _refuse_paths(code: str, source: str) -> None:
    """For what the model needs to load, where a path cannot simply be left out."""
    paths = [path for line in code.splitlines() for path in local_paths(line)]
    if paths:
        raise InputError(f"{source} would put the local path {paths[0]} into the pack. Make it relative to the bundle.")


def _evaluations(model: StoredModel, given: Path | None) -> list[dict[str, Any]]:
    """Only evaluations of these weights with these thresholds describe the model that is packed."""
    stored = json.loads(model.info.model_dump_json())

    def describes_model(path: Path) -> dict[str, Any] | None:
        try:
            content = json.loads(path.read_bytes())
            facts = content["decisions"] | {"weights_sha256": content["weights_sha256"]}
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return content if all(stored.get(key) == value for key, value in facts.items()) else None

    if given:
        content = describes_model(given / "metrics.json" if given.is_dir() else given)
        if content:
            return [content]
        raise InputError(f"{given} is not an evaluation of this model with its present thresholds. Evaluate it again.")
    found = filter(None, map(describes_model, sorted(model.bundle_root.glob("*/metrics.json"))))
    return [content for content in found if content["split"] == "test" and not content["photos_trained_on"]]


def _copy_scripts(model: StoredModel, folder: Path) -> None:
    """The user's own modules that hold the network, or that the wiring names."""
    for text in texts([model.info.network.name, wiring_of(model)]):
        match = re.fullmatch(r"(scripts(?:\.\w+)+)\.\w+", text)
        if match:
            name = Path(*match[1].split(".")).with_suffix(".py")
            if (model.bundle_root / name).is_file():
                _refuse_paths((model.bundle_root / name).read_text("utf-8", "replace"), str(model.bundle_root / name))
                copy_file(model.bundle_root / name, folder / name)


def _fit_metadata(path: Path, info: ModelInfo, *, name: str, authors: str | None, version: str) -> None:
    content = json.loads(path.read_bytes())
    formats, channels = content["network_data_format"], served_channels(Tasks(info.tasks))
    prediction = formats["outputs"]["pred"]
    prediction["channel_def"] = dict(enumerate(channels))  # Label names the post-processed numbers from here
    served = {"format": "probabilities and decisions", "num_channels": len(channels)}
    formats["post_processed_outputs"] = {"pred": prediction | served}
    content |= oldest_versions() | {
        "name": name,
        "version": version,
        "changelog": {version: f"Packed with monai_psscreen {__version__}"},
        "description": f"{content['task']}: {', '.join(task.name for task in info.tasks)}",
        "data_source": "Trained on: " + ", ".join(info.origin.datasets or ["See docs/README.md"]),
    }
    if authors:
        content |= {"authors": authors, "copyright": f"Copyright (c) {authors}"}
    for key in ("name", "authors"):
        if content[key].startswith(("$", "@", "%")):  # MONAI reads this file as a config, where that would be code.
            content[key] = f" {content[key]}"
    write_json(path, content)


def _write_hub_files(folder: Path, licence: str, repo: str | None) -> None:
    """The hub's card, and for a model that will be hosted there, the ``metadata.json`` of the zoo's ``hf_models/``."""
    head = yaml.safe_dump(hub_fields(licence) | {"library_name": "monai", "tags": ["monai", "medical"]})
    write_text(folder / "README.md", f"---\n{head}---\n\n" + (folder / "docs" / "README.md").read_text("utf-8"))
    if repo:
        content = json.loads((folder / "configs" / "metadata.json").read_bytes())
        del content["network_data_format"]
        content["schema"] = f"{content['schema'].rpartition('/')[0]}/{_HUB_SCHEMA}"
        hosted = {"huggingface_model_id": repo, "huggingface_url": f"https://huggingface.co/{repo}", "license": licence}
        write_json(folder / "metadata.json", content | hosted)
