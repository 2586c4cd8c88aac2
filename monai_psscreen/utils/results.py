"""Output folders: one run at a time, its files appear together, and what they replace is kept."""

import filecmp
import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from monai_psscreen.errors import InputError
from monai_psscreen.utils.files import writing
from monai_psscreen.utils.inputs import open_file

logger = logging.getLogger(__name__)

EARLIER = "earlier_results"


@contextmanager
def sole_writer(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep the computer's other runs out of a folder. The lock lies elsewhere, so the folder holds only results."""
    name = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:24]
    # All runs must look in one place, and schedulers give each job a TMPDIR of its own.
    locks = "/tmp" if os.name == "posix" and os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    lock = FileLock(Path(locks, f"psscreen-{name}.lock"), mode=0o666, thread_local=False)
    try:
        held = lock.acquire(timeout=-1 if wait else 0)
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}. Wait for it to end, or use another folder.") from error
    with held:
        yield


def publish(staging: Path, folder: Path, *, outdated: Iterable[str] = ()) -> None:
    """Move a finished run's files into the folder, all or none.

    Windows refuses to move a file that Excel has open. The files that have moved by then go back.

    Args:
        staging: a folder within ``folder``, which is then removed.
        outdated: an earlier run's files that this one has no successor for.
    """
    names = sorted(path.relative_to(staging) for path in staging.rglob("*") if path.is_file())
    replaced = [name for name in dict.fromkeys([*names, *map(Path, outdated)]) if (folder / name).exists()]
    if all(_same_content(folder / name, staging / name) for name in replaced):
        names, replaced = sorted(set(names) - set(replaced)), []
    earlier = unused_path(folder / EARLIER / f"{datetime.now():%Y-%m-%d_%H%M%S}")
    moves = [(name, folder, earlier) for name in replaced] + [(name, staging, folder) for name in names]
    with ExitStack() as undo:
        undo.callback(_remove_empty_folders, earlier)
        for name, source, target in moves:
            with writing(folder / name):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (source / name).replace(target / name)
            undo.callback((target / name).replace, source / name)
        undo.pop_all()
    shutil.rmtree(staging)
    if replaced:
        logger.warning(
            "%s held %d file(s) that these results replace. They are now in %s.", folder, len(replaced), earlier
        )


def _same_content(first: Path, second: Path) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _remove_empty_folders(earlier: Path) -> None:
    for folder in [*sorted(earlier.rglob("*"), reverse=True), earlier, earlier.parent]:
        with suppress(OSError):
            folder.rmdir()


def has_mark(path: Path, mark: str) -> bool:
    """Whether a file has this text near its start, as one that this package wrote does and a user's does not."""
    try:
        with open_file(path) as file:
            return mark.encode() in file.read(1000)
    except OSError:
        return False


def unused_path(path: Path, *, mark: str | None = None) -> Path:
    """The path itself, or else with a number before its extension. A file that has ``mark`` may be replaced."""
    numbered = (path.with_stem(f"{path.stem}_{number}") if number > 1 else path for number in count(1))
    return next(each for each in numbered if not each.exists() or (mark and has_mark(each, mark)))


def list_runs(bundle_root: Path) -> list[Path]:
    """A bundle's folders under ``runs/``, oldest first. They are numbered, so that does not depend on a clock."""
    return sorted((run for run in bundle_root.glob("runs/*") if re.match(r"\d+_", run.name)), key=_run_number)


def new_run(bundle_root: Path) -> Path:
    """A folder that does not exist yet."""
    number = max(map(_run_number, list_runs(bundle_root)), default=0) + 1
    return bundle_root / "runs" / f"{number:03d}_{datetime.now(UTC):%Y-%m-%d_%H%M%S}"


def _run_number(run: Path) -> int:
    return int(run.name.partition("_")[0])
