"""A dataset's ``corrections:``: graders' sheets, whose labels take the place of the master table's."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from monai_psscreen.data.filing.folders import PhotoIndex
from monai_psscreen.data.labels.cells import CellReader, expected, read_class
from monai_psscreen.data.labels.datasets_file import DatasetSpec
from monai_psscreen.data.labels.records import Findings
from monai_psscreen.data.tables.reading import read_table
from monai_psscreen.errors import did_you_mean, first_few
from monai_psscreen.tasks import Label, Tasks
from monai_psscreen.utils.spreadsheet import from_text
from monai_psscreen.utils.text import by_spelling, fold, fold_identifier, fold_value

_COLUMNS = ("image", "dataset", "task", "label")


@dataclass(kw_only=True)
class _Row:
    """A filled row, with the files that its name was found to mean."""

    where: str
    image: str
    task: str
    cell: str
    files: set[Path] = field(default_factory=set)
    used: bool = False


class Corrections:
    """The filled rows of one dataset. Faults go to ``findings``.

    Args:
        datasets: all of the datasets file, since one sheet may serve several.
    """

    def __init__(self, spec: DatasetSpec, datasets: Collection[DatasetSpec], tasks: Tasks, findings: Findings) -> None:
        self._spec = spec
        self._tasks = tasks
        self._labelled = {task for dataset in datasets for task in dataset.labels}
        self._findings = findings
        self._rows = [row for sheet in dict.fromkeys(spec.corrections) for row in self._read(sheet, datasets)]
        self._by_file: dict[Path, list[_Row]] = defaultdict(list)

    def _read(self, sheet: Path, datasets: Collection[DatasetSpec]) -> Iterator[_Row]:
        table = read_table(sheet, _COLUMNS)
        table.refuse_joined_rows()
        sharing = [other for other in datasets if sheet.resolve() in map(Path.resolve, other.corrections)]
        filled = [(number, cells) for number, cells in table.rows if cells["label"]]
        owners = {
            cell: _owners(from_text(cell), sharing, datasets) for cell in {cells["dataset"] for _, cells in filled}
        }
        meant = {cell: self._tasks_meant(cell) for cell in {cells["task"] for _, cells in filled}}
        for number, cells in filled:
            where, dataset, task = f"{sheet.name}, row {number}", from_text(cells["dataset"]), cells["task"]
            own, tasks = owners[cells["dataset"]], meant[task]
            if not dataset:
                self._fault("a label has no dataset. Fill the column", where)
            elif not own and self._spec.name == sharing[0].name:
                message = f"labels for {dataset!r} are not used, as no dataset of that name has {sheet.name} under "
                message += f"corrections:. If they are for {self._spec.name}, write that in the column dataset"
                # A sheet may also serve another datasets file, but one that serves no dataset here is a mistake.
                self._findings.add("unused_correction", message, where, is_error=not any(owners.values()))
            elif self._spec.name not in own:
                continue
            elif len(own) > 1:
                self._fault(f"{dataset!r} may mean {first_few(own)}. Write one of them in the column dataset", where)
            elif not tasks:
                self._fault(f"unknown task {task!r}.{did_you_mean(task, self._tasks)} Correct the row", where)
            elif len(tasks) > 1:
                self._fault(f"{task!r} may mean the tasks {first_few(tasks)}. Write one of them exactly", where)
            else:
                yield _Row(where=where, image=cells["image"], task=tasks[0], cell=cells["label"])

    def _tasks_meant(self, cell: str) -> list[str]:
        """A user's ``Glaucoma`` may stand beside the default ``glaucoma``. One that some dataset labels comes first."""
        alike = [name for name in self._tasks if fold(cell) in by_spelling([name])]
        alike = [name for name in alike if name in self._labelled] or alike
        return [cell] if cell in alike else alike

    def match(self, index: PhotoIndex) -> set[str]:
        """Find the rows' photos in a folder of the dataset, and return their names."""
        names = set()
        for row in self._rows:
            for name in index.find(f"./{row.image}") or index.find(row.image, beside=self._spec.root):
                row.files.add(index.folder / name)
                self._by_file[index.folder / name].append(row)
                names.add(name)
        return names

    def labels(self, file: Path, readers: Mapping[str, CellReader]) -> dict[str, Label | None]:
        """What the sheets say of a photo. None takes a label away."""
        labels: dict[str, Label | None] = {}
        first: dict[str, _Row] = {}
        for row in self._by_file.get(file, ()):
            row.used = True
            try:
                label = _read_label(row.cell, readers.get(row.task) or CellReader(self._tasks[row.task], values={}))
            except ValueError as error:
                self._fault(f"the label is {row.cell!r}, for {row.task}: {error}", row.where, row.image)
                continue
            earlier = first.setdefault(row.task, row)
            if labels.setdefault(row.task, label) != label:
                message = "two rows give a photo different labels for one task. Keep one"
                self._fault(message, f"{earlier.where} and {row.where}: {row.image}, {row.task}", row.image)
        return labels

    def review(self) -> None:
        """Once every folder has been read, report the rows that found no photo, or several."""
        for row in self._rows:
            where = f"{row.where}: {row.image!r}"
            if not row.files:
                self._fault("the dataset has no such photo. Correct the name", where, row.image)
            elif len(row.files) > 1:
                message = "a name matches several files. Write its folder and extension"
                self._fault(message, f"{where} matches {first_few(sorted(row.files))}", row.image)
            elif not row.used:
                message = "corrected photos are left out of the dataset, so their labels are not used"
                self._findings.add("unused_correction", message, where, row.image, is_error=False)

    def _fault(self, message: str, where: str, image: str = "") -> None:
        self._findings.add("bad_correction", f"corrections: {message}", where, image)


def _owners(cell: str, sharing: Collection[DatasetSpec], datasets: Collection[DatasetSpec]) -> list[str]:
    """The datasets that a cell may mean. ``worklist --photos`` knows a dataset only by the name of its photo folder."""
    wanted = fold_identifier(cell)
    named = [spec for spec in datasets if fold_identifier(spec.name) == wanted]
    exact = [spec for spec in named if spec.name == cell]
    by_folder = [spec for spec in sharing if spec.images and fold_identifier(spec.images.resolve().name) == wanted]
    return [spec.name for spec in exact or named or by_folder if spec in sharing]


def _read_label(cell: str, reader: CellReader) -> Label | None:
    """A class means itself, as in the sheet's other columns, even where ``values:`` recodes the master table."""
    if fold(cell) == "unknown":
        return None
    named = read_class(cell, reader.task)
    if named is not None:
        return (named,)
    meanings = reader.terms | reader.values
    if fold_value(cell) not in meanings:
        raise ValueError(f"expected {expected(reader.task)}, unknown, or a value that the datasets file explains")
    return meanings[fold_value(cell)]
