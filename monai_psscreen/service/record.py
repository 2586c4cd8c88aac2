"""The record: one SQLite file with every photo, visit, decision, model and verdict, and the folder around it."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from monai_psscreen.errors import InputError, first_few
from monai_psscreen.model_info import ModelInfo
from monai_psscreen.service.result import Result
from monai_psscreen.tasks import Tasks
from monai_psscreen.utils.files import writing

FORMAT_VERSION = 1
RECORD = "record.sqlite"
INCOMING, PHOTOS, PREVIEWS, RESULTS, DAYS, GRADED = "incoming", "photos", "previews", "results", "days", "graded"
REPORT, PATIENTS, MONTHLY = "report.html", "patients.csv", "monthly.html"
OWN_NAMES = (INCOMING, PHOTOS, PREVIEWS, RESULTS, DAYS, GRADED, REPORT, PATIENTS, MONTHLY)

_SCHEMA = """
CREATE TABLE models (id TEXT PRIMARY KEY, info TEXT NOT NULL);

-- A file without a patient has a row of its own here, with an empty patient, and gets no result.
CREATE TABLE visits (
    id INTEGER PRIMARY KEY, patient TEXT NOT NULL, issuer TEXT NOT NULL, visit TEXT NOT NULL,
    date TEXT NOT NULL, month TEXT AS (substr(date, 1, 7)), camera TEXT NOT NULL,
    quiet_since REAL, -- NULL unless it waits for a decision.
    result INTEGER, decision TEXT, model TEXT, decided_on TEXT, -- Of its latest result.
    UNIQUE (patient, issuer, visit)
);
CREATE INDEX visits_waiting ON visits (quiet_since) WHERE quiet_since IS NOT NULL;
CREATE INDEX visits_by_day ON visits (decided_on);
CREATE INDEX visits_by_camera ON visits (camera, month, model, decision);

CREATE TABLE photos (
    id INTEGER PRIMARY KEY, visit INTEGER NOT NULL REFERENCES visits, file TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL UNIQUE, -- What the reports call it.
    source TEXT NOT NULL, -- Its path in the inbox, or empty if it was sent.
    study TEXT NOT NULL, instance TEXT NOT NULL, filing TEXT NOT NULL, filed_by_name INTEGER NOT NULL,
    other_exam INTEGER NOT NULL, arrived REAL NOT NULL, attempts INTEGER NOT NULL DEFAULT 0,
    status TEXT -- NULL until it is scored; 'resent' if it was damaged and came again whole.
);
CREATE INDEX photos_by_visit ON photos (visit);
CREATE INDEX photos_by_arrival ON photos (arrived);
CREATE INDEX photos_unscored ON photos (id) WHERE status IS NULL;
CREATE INDEX photos_unreadable ON photos (id) WHERE status = 'unreadable';
CREATE TABLE inbox (source TEXT PRIMARY KEY, stamp TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE scores (
    photo INTEGER NOT NULL REFERENCES photos, weights TEXT NOT NULL, features BLOB, score TEXT NOT NULL,
    thumbnail TEXT NOT NULL, PRIMARY KEY (photo, weights)
);

CREATE TABLE results (
    id INTEGER PRIMARY KEY, uid TEXT NOT NULL UNIQUE, visit INTEGER NOT NULL REFERENCES visits,
    decision TEXT NOT NULL, model TEXT NOT NULL REFERENCES models,
    write_after REAL, -- NULL once its files are written.
    content TEXT NOT NULL
);
CREATE INDEX results_unwritten ON results (write_after) WHERE write_after IS NOT NULL;
CREATE TABLE outbox (file TEXT PRIMARY KEY, refusals INTEGER NOT NULL DEFAULT 0, send_after REAL NOT NULL DEFAULT 0);

-- Every result that an audit drew from. A chosen one has the number of visits that it stands for, and copies.
CREATE TABLE draws (
    result INTEGER PRIMARY KEY REFERENCES results, audit INTEGER NOT NULL, visit INTEGER NOT NULL REFERENCES visits,
    decision TEXT NOT NULL, weight REAL
);
CREATE TABLE copies (
    name TEXT PRIMARY KEY, result INTEGER NOT NULL REFERENCES draws, photo INTEGER NOT NULL REFERENCES photos,
    eye TEXT NOT NULL
);
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY, copy TEXT NOT NULL REFERENCES copies, grader TEXT NOT NULL, date TEXT NOT NULL,
    refer TEXT NOT NULL, labels TEXT NOT NULL, blind INTEGER NOT NULL
);
CREATE INDEX verdicts_by_copy ON verdicts (copy);
CREATE TABLE unblinded (audit INTEGER PRIMARY KEY); -- The audits that were exported with the model's answers.
"""


class Record:
    """An open record, which threads may share. A change is on disk once its statement or transaction has ended."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self.folder = folder
        path = folder / RECORD
        if not path.exists():
            if not create:
                raise InputError(f"There is no {path}. Give --state the folder that psscreen serve was given.")
            foreign = [name for name in OWN_NAMES if (folder / name).exists()]
            if foreign:
                raise InputError(f"{folder} holds {first_few(foreign)}, but no {RECORD}. Choose a new --state.")
            with writing(folder):
                folder.mkdir(mode=0o750, parents=True, exist_ok=True)
        self._lock = threading.RLock()
        try:
            self._connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            self.run("PRAGMA synchronous = EXTRA")
            if create and not self.run("SELECT 1 FROM sqlite_master"):
                self._connection.executescript(f"BEGIN; {_SCHEMA}\nPRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
            version = self.value("PRAGMA user_version")
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot open {path}: {error}.") from error
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}; this release reads {FORMAT_VERSION}. "
                "Upgrade monai_psscreen, or choose another --state."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def run(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.run(statement, *values)
        return rows[0][0] if rows else None

    def insert(self, table: str, **columns: object) -> int:
        """Returns the new row's id."""
        marks = ", ".join("?" * len(columns))
        return self.value(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks}) RETURNING rowid", *columns.values()
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._connection:
            self.run("BEGIN IMMEDIATE")
            yield

    def photos(self, visit: int) -> list[sqlite3.Row]:
        return self.run("SELECT * FROM photos WHERE visit = ? AND status IS NOT 'resent' ORDER BY id", visit)

    def result(self, number: int) -> Result:
        return Result.model_validate_json(self.value("SELECT content FROM results WHERE id = ?", number))

    def add_model(self, info: ModelInfo) -> None:
        self.run("INSERT OR IGNORE INTO models VALUES (?, ?)", info.id, info.model_dump_json())

    def models(self) -> dict[str, ModelInfo]:
        """By id, in the order of their first use."""
        rows = self.run("SELECT * FROM models ORDER BY rowid")
        return {row["id"]: ModelInfo.model_validate_json(row["info"]) for row in rows}

    def tasks(self) -> Tasks:
        """Those of every model so far."""
        return Tasks({task.name: task for info in self.models().values() for task in info.tasks}.values())
