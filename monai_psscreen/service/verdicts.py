"""Checking graders' answers and adding them to the record: all of a file's, or none."""

import json
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from monai_psscreen.data.filing.dates import from_typed
from monai_psscreen.data.labels.cells import expected, read_class
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.service.label_studio import read_export
from monai_psscreen.service.record import Record
from monai_psscreen.service.sheet import ANSWER, NO, UNGRADABLE, YES, Entry, graded_tasks, read_sheet
from monai_psscreen.tasks import Tasks
from monai_psscreen.utils.text import fold, fold_value

_ANSWERS = {
    **dict.fromkeys((YES, "y", "1", "true", "positive", "refer"), YES),
    **dict.fromkeys((NO, "n", "0", "false", "negative", "no referral"), NO),
    **dict.fromkeys((UNGRADABLE, "ungradeable", "retake"), UNGRADABLE),
}


class _Verdict(NamedTuple):
    copy: str
    grader: str
    date: str
    refer: str
    labels: str


def import_verdicts(record: Record, path: Path, *, grader: str = "", date: str = "") -> int:
    """Returns how many are new. ``grader`` and ``date`` are for the entries that name none."""
    tasks = graded_tasks(record)
    entries = read_export(path, grader) if path.suffix.lower() == ".json" else read_sheet(path, tasks)
    reader = _Reader(record, Tasks(tasks), grader, date)
    verdicts: dict[tuple[str, str], _Verdict] = {}
    faults = []
    for entry in entries:
        if not entry.answers:
            continue
        try:
            verdict = reader.read(entry)
            if verdicts.setdefault((verdict.copy, fold(verdict.grader)), verdict) != verdict:
                raise ValueError(f"{verdict.grader} grades {verdict.copy} twice, differently. Remove one")
        except ValueError as error:
            faults.append(f"{path}, {entry.place}: {error}.")
    if faults:
        raise InputError(f"Nothing was imported.\n{first_few(faults, most=20, separator=chr(10))}")
    if not verdicts:
        raise InputError(f"{path} holds no answers. Fill in {ANSWER} for each photo.")
    with record.transaction():
        return sum(_add(record, verdict) for verdict in verdicts.values())


def _add(record: Record, verdict: _Verdict) -> bool:
    query = "SELECT refer, labels FROM verdicts WHERE copy = ? AND grader = ? AND date = ? ORDER BY id DESC LIMIT 1"
    known = record.run(query, verdict.copy, verdict.grader, verdict.date)
    if known and tuple(known[0]) == (verdict.refer, verdict.labels):
        return False
    query = "SELECT 1 FROM copies JOIN draws USING (result) JOIN unblinded USING (audit) WHERE name = ?"
    record.insert("verdicts", **verdict._asdict(), blind=not record.run(query, verdict.copy))
    return True


class _Reader:
    def __init__(self, record: Record, tasks: Tasks, grader: str, date: str) -> None:
        self._record, self._tasks, self._grader, self._date = record, tasks, grader, date
        self._rules = {name: info.rule(Tasks(info.tasks)) for name, info in record.models().items()}

    def read(self, entry: Entry) -> _Verdict:
        """Raises ValueError, saying what to do."""
        copy = PureWindowsPath(fold(entry.image)).name.removesuffix(".jpg") + ".jpg"
        model = self._record.value("SELECT model FROM copies JOIN results ON result = results.id WHERE name = ?", copy)
        if model is None:
            raise ValueError(f"no audit of this record has the photo {entry.image!r}. Check its name and --state")
        grader, typed_date = " ".join((entry.grader or self._grader).split()), entry.date or self._date
        if not grader or not typed_date:
            missing = "date" if grader else "grader"
            raise ValueError(f"the {missing} is missing. Fill it in, or give --{missing}")
        try:
            date = from_typed(typed_date)[:10]
        except ValueError as error:
            raise ValueError(f"the date is {typed_date!r}, and {error}") from error
        labels = {name: self._label(name, text) for name, text in entry.answers.items() if name != ANSWER}
        known = {name: label for name, label in sorted(labels.items()) if label is not None}
        return _Verdict(copy, grader, date, self._answer(entry, known, self._rules[model]), json.dumps(known))

    def _label(self, name: str, text: str) -> int | None:
        if name not in self._tasks:
            raise ValueError(f"there is no task {name!r}. The tasks are {', '.join(self._tasks)}")
        label = read_class(text, self._tasks[name])
        if label is None and fold(text) not in (UNGRADABLE, "ungradeable", "unknown"):
            raise ValueError(f"{name} is {text!r}. Write {expected(self._tasks[name])}, or leave it empty")
        return label

    def _answer(self, entry: Entry, labels: dict[str, int], rule: dict[str, int]) -> str:
        """Without an answer of the grader's own, the model's rule says what the labels come to."""
        typed = entry.answers.get(ANSWER)
        if typed:
            if fold_value(typed) not in _ANSWERS:
                raise ValueError(f"{ANSWER} is {typed!r}. Write {YES}, {NO} or {UNGRADABLE}")
            return _ANSWERS[fold_value(typed)]
        referable = [(labels[name] >= rule[name]) == self._tasks[name].refers for name in rule if name in labels]
        if any(referable):
            return YES
        if len(referable) < len(rule):
            raise ValueError(f"{ANSWER} is empty, and not every disease is graded. Write {YES}, {NO} or {UNGRADABLE}")
        return NO
