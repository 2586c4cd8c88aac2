"""A dataset's label columns: each row's labels after its corrections, and the faults of whole columns."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

from monai_psscreen.data.labels.cells import fold_term
from monai_psscreen.data.labels.corrections import Corrections
from monai_psscreen.data.labels.datasets_file import DatasetSpec
from monai_psscreen.data.labels.records import Findings, Record
from monai_psscreen.data.tables.reading import WORKBOOK_SUFFIXES
from monai_psscreen.errors import first_few
from monai_psscreen.tasks import NORMAL, Label, Tasks
from monai_psscreen.utils.text import fold, fold_value


class LabelColumns:
    """Gives each record its labels. Faults go to ``findings``."""

    def __init__(self, spec: DatasetSpec, tasks: Tasks, findings: Findings, corrections: Corrections) -> None:
        self._spec = spec
        self._tasks = tasks
        self._findings = findings
        self._corrections = corrections
        self._readers = {name: label.reader(tasks[name]) for name, label in spec.labels.items()}
        self._columns = {name: "/".join(dict.fromkeys(label.column)) for name, label in spec.labels.items()}
        for name, reader in self._readers.items():
            reader.other_terms.update(map(fold_term, spec.other_terms))
            for other_name, other in self._readers.items():
                if fold(self._columns[other_name]) == fold(self._columns[name]):
                    reader.other_terms.update(other.terms)
        self._read_cell = {name: cache(reader) for name, reader in self._readers.items()}
        self._cell_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def attach(self, record: Record, cells: Mapping[str, str], eye: int, where: str) -> None:
        corrections = self._corrections.labels(record.path, self._readers)
        given: dict[str, Label | None] = {}
        for task, label_spec in self._spec.labels.items():
            column = label_spec.column[eye]
            if column not in cells:  # Only the corrections name this photo.
                continue
            self._cell_counts[task][cells[column]] += 1
            try:
                given[task] = self._read_cell[task](cells[column])
            except ValueError as error:
                if task not in corrections:
                    message = f"{column} is {cells[column]!r}, for {task}: {error}"
                    self._findings.add("bad_label", message, where, record.name)
        changed = [task for task, label in corrections.items() if label != given.get(task)]
        self._findings.corrected.update((record.path, task) for task in changed)
        record.labels = {task: label for task, label in (given | corrections).items() if label}
        if record.labels.get(NORMAL) != (1,):
            return
        for task, label in record.labels.items():
            if self._tasks[task].absent_when_normal and 0 not in label:
                after = ", after corrections" if corrections.keys() & {NORMAL, task} else ""
                message = f"photos are labelled normal and also {task}{after}. Correct one of the labels"
                self._findings.add("contradiction", message, f"{where}: {record.name}", record.name)

    def review(self, file: str) -> None:
        """Report the faults that show only in a whole column."""
        for task, reader in self._readers.items():
            column = f"{file}, column {self._columns[task]}"
            values = {fold_value(cell) for cell in self._cell_counts[task]}
            plain = values - {""} - set(reader.values)
            declared = {grade for cell in values for grade in reader.values.get(cell) or ()}
            if reader.task.graded and not reader.terms and "1" in plain and plain <= {"0", "1"} and declared <= {0, 1}:
                grades = list(range(1, reader.task.num_classes))
                self._findings.add(
                    "bad_label",
                    f"{column} holds only 0 and 1, but {task} is graded. If 1 means present, say "
                    f"values: {{1: {grades}}}; if it means grade 1, say values: {{1: 1}}",
                )
            if "" in values and "" not in reader.values and file.lower().endswith(WORKBOOK_SUFFIXES):
                message = (
                    f"{column}: {self._cell_counts[task]['']} cell(s) are empty, an error or an uncomputed formula"
                )
                self._findings.add("blank_cells", f"{message}, and count as unknown", is_error=False)
            if reader.terms:
                self._review_terms(task, column)
        if self._spec.other_terms and not any(reader.terms for reader in self._readers.values()):
            self._findings.add("bad_label", "other_terms: has no effect, since no task has terms:. Remove it")

    def _review_terms(self, task: str, column: str) -> None:
        reader = self._readers[task]
        undeclared: Counter[str] = Counter()
        for cell, count in self._cell_counts[task].items():
            if fold_value(cell) not in reader.values:
                undeclared.update({term: count for term in reader.terms_in(cell) if term not in reader.other_terms})
        if undeclared:
            listed = first_few([f"{term!r} ({count})" for term, count in undeclared.most_common()], most=100)
            message = (
                f"{column}: no task declares {listed}. A cell with such a term is never negative, but unknown. "
                "Add each to its task's terms:, or to the dataset's other_terms: if it is none of the tasks"
            )
            self._findings.add("unmatched_term", message, is_error=False)
