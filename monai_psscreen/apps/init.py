"""``psscreen init``: a fresh copy of the bundle."""

from pathlib import Path

from monai_psscreen.errors import InputError
from monai_psscreen.utils.files import bundle_template, copy_file, write_text
from monai_psscreen.utils.results import unused_path

_CONTENT = ("configs/**/*", "docs/*")
_DATASETS_FILES = ("datasets.yaml", "paper_datasets.yaml", "studies/**/*")


def copy_bundle(folder: Path, *, model: str = "psscreen", with_datasets: bool = True) -> None:
    """Copy the bundle's files that the folder lacks."""
    template = bundle_template(model)
    patterns = _CONTENT + _DATASETS_FILES if with_datasets else _CONTENT
    sources = {path.relative_to(template): path for pattern in patterns for path in template.glob(pattern)}
    for name, source in (sources | {Path("LICENSE"): bundle_template() / "LICENSE"}).items():
        if source.is_file() and not (folder / name).exists():
            copy_file(source, folder / name)


def init(folder: Path, *, model: str, pretrained: Path | None = None) -> None:
    # While this file is there, the bundle is half made, and repeating the command completes it.
    unfinished = folder / f".{model}.psscreen.partial"
    if not unfinished.exists():
        if any((folder / "configs" / name).exists() for name in ("train.json", "metadata.json")):
            raise InputError(f"{folder} already holds a bundle. Choose another folder.")
        if model == "starter" and (folder / "models" / "model.pt").exists():
            raise InputError(f"{folder} already holds a model. Choose another folder.")
    if model == "starter":
        return _init_starter(folder, pretrained, unfinished)
    if pretrained:
        raise InputError("--pretrained goes with --model starter. For other models it is a setting of training.")
    write_text(unfinished, "")
    copy_bundle(folder, model=model)
    unfinished.unlink()
    print(f"Made the bundle {folder}. In that folder, list your data in datasets.yaml, then run: psscreen train")


def _init_starter(folder: Path, pretrained: Path | None, unfinished: Path) -> None:
    # Only this model needs PyTorch, which is slow to load.
    from monai_psscreen.apps.starter import assemble, backbone_file

    backbone = backbone_file(pretrained)
    if not unfinished.exists():  # It names the card, so that a repeated command does not write a second one.
        write_text(unfinished, unused_path(folder / "docs" / "README.md").name)
    card = folder / "docs" / unfinished.read_text("utf-8")
    copy_file(bundle_template("starter") / "README.md", card)
    copy_bundle(folder)
    assemble(folder, backbone)
    unfinished.unlink()
    print(f"Made the trained bundle {folder}. It is for research; see {card}. In that folder, run:")
    print("psscreen screen YOUR_PHOTOS")
