"""Watching a folder. Its files are copied, and never moved or changed."""

import io
import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from monai_psscreen.data.filing.folders import walk
from monai_psscreen.data.filing.roster import may_be_eye
from monai_psscreen.data.folder_dataset import file_stamp
from monai_psscreen.errors import printable
from monai_psscreen.service.intake import Arrival, Intake
from monai_psscreen.service.record import Record
from monai_psscreen.transforms.readers.reading import PhotoError, read_reduced
from monai_psscreen.utils.inputs import open_file

# For how long a file must stay unchanged: if it decodes, and at least if it does not.
SETTLE_SECONDS, PATIENCE_SECONDS = 1.0, 30.0
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


@dataclass
class _Waiting:
    stamp: str
    since: float
    arrival: Arrival
    is_whole: bool | None = None


class Inbox:
    """Takes each file once it is whole.

    Attributes:
        caught_up: the time before which every file has been taken, or belongs to a patient in ``unfinished``.
        unfinished: the patients of the files that may still be growing.
    """

    def __init__(self, folder: Path, record: Record, intake: Intake, *, quiet_seconds: float) -> None:
        self._folder, self._record, self._intake = folder, record, intake
        self._patience = max(quiet_seconds, PATIENCE_SECONDS)
        self._waiting: dict[str, _Waiting] = {}
        self.caught_up = 0.0
        self.unfinished: set[str] = set()

    def scan(self) -> None:
        started = time.time()
        try:
            new = {name: self._look_at(name) for name in walk(self._folder) if self._is_new(name)}
            self._waiting = dict(new)
            self._publish(started)
            for name, file in new.items():
                if self._is_ready(name, file):
                    self._take(name, file.stamp)
                    del self._waiting[name]
        finally:  # A share that has gone must not hold back the visits that come over the network.
            self._publish(started)

    def _publish(self, started: float) -> None:
        self.unfinished = {file.arrival.filing.patient for file in self._waiting.values()} - {""}
        self.caught_up = started

    def _is_new(self, name: str) -> bool:
        if not may_be_eye(name) or name.lower().endswith(_UNFINISHED):
            return False
        taken = self._record.value("SELECT stamp FROM inbox WHERE source = ?", printable(name))
        return file_stamp(self._folder / name) != taken

    def _look_at(self, name: str) -> _Waiting:
        stamp, earlier = file_stamp(self._folder / name), self._waiting.get(name)
        if earlier and earlier.stamp == stamp:
            return earlier
        return _Waiting(stamp, time.monotonic(), self._intake.describe(self._folder / name, printable(name)))

    def _is_ready(self, name: str, file: _Waiting) -> bool:
        unchanged = time.monotonic() - file.since
        if unchanged < SETTLE_SECONDS or file_stamp(self._folder / name) != file.stamp:
            return False
        if file.is_whole is None:
            file.is_whole = file.arrival.is_other_exam or _decodes(self._folder / name)
        return file.is_whole or unchanged >= self._patience

    def _take(self, name: str, stamp: str) -> None:
        path, source = self._folder / name, printable(name)
        try:
            day, content = date.fromtimestamp(path.stat().st_mtime), open_file(path)
        except (OSError, ValueError):  # It may be an eye, so it counts as a damaged file.
            day, content = date.today(), io.BytesIO()
        with content:
            self._intake.add(content, day=day, source=source)
        self._record.run("INSERT OR REPLACE INTO inbox VALUES (?, ?)", source, stamp)


def _decodes(path: Path) -> bool:
    try:
        read_reduced(path, min_side=64)
    except PhotoError:
        return False
    return True
