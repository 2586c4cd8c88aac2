"""The installed bundle's files, and writing files so that they appear whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_psscreen.errors import InputError

_PACKAGE = Path(__file__).parents[1]


def bundle_template(model: str = "psscreen") -> Path:
    """The wheel carries the bundle inside the package; a checkout has it beside the package."""
    root = _PACKAGE / "_bundle" if (_PACKAGE / "_bundle").is_dir() else _PACKAGE.parent / "bundle"
    return root if model == "psscreen" else root / model


def partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write ``path`` into a message."""
    try:
        yield
    except OSError as error:
        remedy = "Free some disk space or choose another folder."
        if isinstance(error, PermissionError):  # Windows also says this of a file that a program holds open.
            remedy = "If Excel or another program has it open, close it and repeat the command. Or use another folder."
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. {remedy} What was saved before is unchanged."
        ) from error


def flush_to_disk(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the name ``path`` once the block has finished."""
    partial = partial_path(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            flush_to_disk(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def copy_file(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=4, allow_nan=False) + "\n")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
