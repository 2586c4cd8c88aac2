"""What graders are asked of each photo, and their filled-in sheet."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from monai_psscreen.data.tables.reading import Table, read_table
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.service.record import Record
from monai_psscreen.tasks import Task
from monai_psscreen.utils.spreadsheet import from_text
from monai_psscreen.utils.text import by_spelling

ANSWER = "refer"
YES, NO, UNGRADABLE = "yes", "no", "ungradable"
PHOTO_COLUMNS = ("case", "image", "eye")
GRADER_COLUMNS = ("grader", "date")
MODEL_PREFIX = "model_"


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
    questions = by_spelling([ANSWER, *(task.name for task in tasks)])
    table = read_table(path, ["image", ANSWER], optional=[*questions, *GRADER_COLUMNS])
    table.refuse_joined_rows()
    _refuse_lost_answers(table, questions)
    for number, cells in table.rows:
        answers = {name: cells[heading] for heading, name in questions.items() if cells.get(heading)}
        grader = from_text(cells.get("grader", ""))
        yield Entry(f"row {number}", cells["image"], grader, cells.get("date", ""), answers)


def _refuse_lost_answers(table: Table, questions: dict[str, str]) -> None:
    """A disease's column may be removed, and a column may be added. Both at once look like a renamed column."""
    found = [questions[heading] for heading in table.headings if heading in questions]
    known = {"", *PHOTO_COLUMNS, *questions, *GRADER_COLUMNS}
    added = [heading for heading in table.headings if heading not in known and not heading.startswith(MODEL_PREFIX)]
    for name in questions.values():
        if found.count(name) > 1:
            raise InputError(f"{table.path} has two columns for {name}. Remove one.")
        if added and name not in found:
            raise InputError(
                f"{table.path} has no column {name}, but has {first_few(added)}. "
                f"Rename the column that holds those answers, or add an empty column {name}."
            )
