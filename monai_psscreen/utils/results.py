"""Output folders: one run at a time, its files appear together, and what they replace is kept."""

import filecmp
import hashlib
import logging
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
    lock = FileLock(Path(tempfile.gettempdir(), f"psscreen-{name}.lock"), mode=0o666, thread_local=False)
    try:
        held = lock.acquire(timeout=-1 if wait else 0)
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}. Wait for it to end, or use another folder.") from error
    with held:
        yield


def publish(staging: Path, folder: Path, *, outdated: Iterable[str] = ()) -> None:
    """Move a finished run's files into the folder. Only renames happen here, so a full disk cannot leave half.

    Args:
        staging: a folder within ``folder``, which is then removed.
        outdated: an earlier run's files that this one has no successor for.
    """
    names = sorted(path.relative_to(staging) for path in staging.rglob("*") if path.is_file())
    replaced = [name for name in dict.fromkeys([*names, *map(Path, outdated)]) if (folder / name).exists()]
    unchanged = all(name in names and filecmp.cmp(folder / name, staging / name, shallow=False) for name in replaced)
    moves = [(staging / name, folder / name) for name in names]
    if not unchanged:
        earlier = unused_path(folder / EARLIER / f"{datetime.now():%Y-%m-%d_%H%M%S}")
        moves = [(folder / name, earlier / name) for name in replaced] + moves
    with writing(folder):
        for _, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
        for source, target in moves:
            source.replace(target)
    shutil.rmtree(staging)
    if not unchanged:
        logger.warning(
            "%s held %d file(s) that these results replace. They are now in %s.", folder, len(replaced), earlier
        )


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
