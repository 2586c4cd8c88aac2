"""``psscreen init``: a fresh copy of the bundle."""

from pathlib import Path

from monai_psscreen._files import bundle_template, copy_file
from monai_psscreen.errors import InputError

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


def init(folder: Path, *, model: str) -> None:
    if (folder / "configs" / "train.json").exists():
        raise InputError(f"{folder} already holds a bundle. Choose another folder.")
    copy_bundle(folder, model=model)
    print(f"Made the bundle {folder}. List your data in its datasets.yaml, then follow its docs/README.md.")
