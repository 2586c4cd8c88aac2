"""What graders are asked of each photo, and their filled-in sheet."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from monai_psscreen.data.labels.tables import read_table
from monai_psscreen.service.record import Record
from monai_psscreen.tasks import Task
from monai_psscreen.utils.spreadsheet import from_text

logger = logging.getLogger(__name__)

ANSWER = "refer"
YES, NO, UNGRADABLE = "yes", "no", "ungradable"


class Entry(NamedTuple):
    """One grader's answers for one photo, as typed. ``place`` is its row or task, for messages."""

    place: str
    image: str
    grader: str
    date: str
    answers: dict[str, str]


def graded_tasks(record: Record) -> list[Task]:
    """The diseases of every model so far. A photo's quality is asked as ``ungradable``."""
    rules = {name for info in record.models().values() for name in info.referral}
    return [task for task in record.tasks().values() if task.refers or task.name in rules]


def read_sheet(path: Path, tasks: Sequence[Task]) -> Iterator[Entry]:
    questions = [ANSWER, *(task.name for task in tasks)]
    table = read_table(path, ["image", ANSWER], optional=[*questions[1:], "grader", "date"])
    table.refuse_joined_rows()
    absent = [question for question in questions if table.rows and question not in table.rows[0].cells]
    if absent:
        logger.warning("%s has no column %s. If it is misspelt, correct it and import again.", path, ", ".join(absent))
    for number, cells in table.rows:
        answers = {question: cells[question] for question in questions if cells.get(question)}
        grader = from_text(cells.get("grader", ""))
        yield Entry(f"row {number}", cells["image"], grader, cells.get("date", ""), answers)
