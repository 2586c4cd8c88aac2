"""``psscreen init``: a fresh copy of the bundle."""

from pathlib import Path

from monai_psscreen._files import copy_file
from monai_psscreen.errors import InputError

_PACKAGE = Path(__file__).parents[1]
_CONTENT = ("configs/**/*", "docs/*", "LICENSE")
_DATASETS_FILES = ("datasets.yaml", "paper_datasets.yaml", "studies/**/*")


def bundle_template() -> Path:
    """The wheel carries the bundle inside the package; a checkout has it beside the package."""
    return _PACKAGE / "_bundle" if (_PACKAGE / "_bundle").is_dir() else _PACKAGE.parent / "bundle"


def copy_bundle(folder: Path, *, with_datasets: bool = True) -> None:
    """Copy the bundle's files that the folder lacks."""
    template = bundle_template()
    patterns = _CONTENT + _DATASETS_FILES if with_datasets else _CONTENT
    for source in (path for pattern in patterns for path in template.glob(pattern) if path.is_file()):
        target = folder / source.relative_to(template)
        if not target.exists():
            copy_file(source, target)


def init(folder: Path) -> None:
    if (folder / "configs" / "train.json").exists():
        raise InputError(f"{folder} already holds a bundle. Choose another folder.")
    copy_bundle(folder)
    print(f"Made the bundle {folder}. List your data in its datasets.yaml, then follow its docs/README.md.")
