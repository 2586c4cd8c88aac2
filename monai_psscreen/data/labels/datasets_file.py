"""The datasets file: its keys, and the checks that need no other file."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from monai_psscreen.data.labels.cells import CellReader
from monai_psscreen.errors import InputError, explain
from monai_psscreen.structures import BACKGROUND, CUP_TO_DISC, LESION_SCORES
from monai_psscreen.tasks import DEFAULT_TASKS, OTHER_DISEASE, STANDARD_TASKS, Task, Tasks
from monai_psscreen.transforms.masks import parse_value
from monai_psscreen.utils.text import fold, fold_value, has_ambiguous_comma
from monai_psscreen.utils.yaml_file import read_yaml

_RESERVED_NAMES = (
    "image",
    "status",
    "message",
    "dataset",
    "group",
    "patient",
    "referral",
    "mask",
    "masks",
    CUP_TO_DISC,
    *LESION_SCORES,
)
_MAX_INCLUDE_DEPTH = 30
_LEAST_WEIGHT = 1e-9
_NO_DATASETS = "lists no datasets. It must hold a datasets: list with one entry per photo folder"


def _beside_file(text: Any, info: ValidationInfo) -> Any:
    context: Any = info.context
    return context["folder"] / os.path.expanduser(text.replace("\\", "/")) if isinstance(text, str) else text  # noqa: PTH111


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


FilePath = Annotated[Path, BeforeValidator(_beside_file)]
FilePaths = Annotated[list[FilePath], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Meanings = dict[str, str | list[str]]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, content: Any) -> Any:
        if isinstance(content, dict):
            return {key: value for key, value in content.items() if value not in ("", "~", "null")}
        return {} if content == "" else content


class TaskSpec(_Section):
    descriptions: Annotated[list[str] | list[list[str]], BeforeValidator(_listed)] = []
    grades: int | None = Field(None, ge=2, le=100)
    absent_when_normal: bool | None = None
    title: str = ""
    view: Literal["whole", "disc"] | None = None
    quality: bool = False

    def build(self, name: str) -> Task:
        default = STANDARD_TASKS.get(name)
        per_grade = [tuple(phrases) for phrases in self.descriptions if isinstance(phrases, list)]
        grades = self.grades or len(per_grade) or (default.num_classes if default else 2)
        outputs = 1 if grades == 2 else grades
        if name == OTHER_DISEASE and outputs > 1:
            raise ValueError(f"tasks.{name}: this task is binary. Give a graded disease another name")
        if self.quality and outputs > 1:
            raise ValueError(f"tasks.{name}: a task about quality is binary, with 1 for a good photo")
        if per_grade:
            if len(per_grade) != outputs or not all(per_grade):
                raise ValueError(f"tasks.{name}: give one list of descriptions, or one for each of 3 or more grades")
            descriptions = tuple(per_grade)
        elif default and not self.descriptions and default.num_outputs == outputs:
            descriptions = default.descriptions
        else:
            phrases = [str(phrase) for phrase in self.descriptions] or [name.replace("_", " ")]
            endings = [f", grade {grade}" for grade in range(outputs)] if outputs > 1 else [""]
            descriptions = tuple(tuple(phrase + ending for phrase in phrases) for ending in endings)
        absent = self.absent_when_normal
        if absent is None:
            absent = bool(default and default.absent_when_normal)
        return Task(
            name=name,
            descriptions=descriptions,
            absent_when_normal=absent,
            title=self.title,
            view=self.view or (default.view if default else "whole"),
            quality=self.quality,
        )


class LabelSpec(_Section):
    column: Names = Field(min_length=1)
    values: Meanings = {}
    terms: Meanings = {}

    @model_validator(mode="before")
    @classmethod
    def _bare_column(cls, content: Any) -> Any:
        return {"column": content} if isinstance(content, str | list) else content

    @field_validator("terms", mode="before")
    @classmethod
    def _positive_terms(cls, terms: Any) -> Any:
        return terms if isinstance(terms, dict) else dict.fromkeys(_listed(terms), "positive")

    @field_validator("values", "terms")
    @classmethod
    def _one_meaning_each(cls, meanings: Meanings) -> Meanings:
        seen: Meanings = {}
        for cell, meaning in meanings.items():
            if seen.setdefault(fold_value(cell), meaning) != meaning:
                raise ValueError(f"{cell!r} is given two meanings; letter case and 1.0 for 1 make no difference")
        return meanings

    def reader(self, task: Task) -> CellReader:
        return CellReader(task, values=self.values, terms=self.terms)


class MaskSpec(_Section):
    folder: FilePath
    values: dict[int, str]

    @field_validator("values", mode="before")
    @classmethod
    def _by_number(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not all(isinstance(name, str) for name in values.values()):
            raise ValueError("expected each value's structure, as in {255: background, 128: rim, 0: cup}")
        names = {parse_value(fold_value(value)): fold(name) for value, name in values.items()}
        if len(names) < len(values):
            raise ValueError("a value is given twice")
        for name in names.values():
            if not re.fullmatch(r"\w[\w -]*", name):
                raise ValueError(f"{name!r} cannot name a structure. Use letters, digits, spaces and hyphens")
        if BACKGROUND not in names.values() or not 0 < len(set(names.values()) - {BACKGROUND, "unknown"}) < 255:
            raise ValueError(f"name one value {BACKGROUND}, and at least one after a structure")
        return names

    @property
    def structures(self) -> dict[str, int]:
        """The background and then each structure, with the first value that stands for it."""
        names = dict.fromkeys([BACKGROUND, *(name for name in self.values.values() if name != "unknown")])
        first = {name: value for value, name in reversed(self.values.items())}
        return {name: first[name] for name in names}


class BoxSpec(_Section):
    columns: Annotated[list[str], Field(min_length=4, max_length=4)] | None = None
    folder: FilePath | None = None
    wanted: int | None = Field(None, alias="class", ge=0)
    around: Literal["disc"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_word(cls, content: Any) -> Any:
        return {"around": fold(content)} if isinstance(content, str) else content

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.columns, self.folder, self.around)) != 1:
            raise ValueError(
                "give either columns: [left, top, right, bottom] or folder:, for YOLO's text files, or the word disc"
            )
        return self


class StudyFacts(_Section):
    """What STARD and TRIPOD+AI ask a report to state, and only people know. A file's hold for all of its datasets."""

    intended_use: str | None = Field(None, description="whom the model is to screen, where, and what follows")
    setting: str | None = Field(None, description="the kind of clinic, and its place")
    eligibility: str | None = Field(None, description="who could take part, and who could not")
    recruitment: str | None = Field(None, description="when, and whether in a row, at random or by selection")
    camera: str | None = Field(None, description="its model, the fields, the operator and any dilation")
    reference_standard: str | None = Field(None, description="who gave the labels, from what, and on which scale")
    blinding: str | None = Field(None, description="whether the graders saw the model's answers")
    ethics: str | None = Field(None, description="approval, consent and registration")
    funding: str | None = Field(None, description="its source, and any conflict of interest")

    def facts(self) -> dict[str, str | None]:
        return {name: getattr(self, name) for name in StudyFacts.model_fields}


class DatasetSpec(StudyFacts):
    name: str
    images: FilePath | None = None
    table: FilePath | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    image: Names = Field(["image"], min_length=1)
    from_name: re.Pattern[str] | None = None
    image_names: dict[re.Pattern[str], str] = {}
    patient: str | None = None
    visit: str = "visit"
    date: str = "date"
    eye: str = "eye"
    weight: str | None = None
    labels: dict[str, LabelSpec] = {}
    other_terms: Names = []
    corrections: FilePaths = []
    split: str | None = None
    masks: MaskSpec | None = None
    boxes: BoxSpec | None = None
    group: str = "meta"
    site: str | None = None
    subgroups: Names = []
    exclude: list[str | dict[str, Names]] = []
    missing_images: Literal["error", "skip"] = "error"
    quota: int | None = Field(None, ge=1, le=10_000)
    licence: str | None = None
    layout: str | None = None
    root: FilePath | None = None
    subset: str | None = None

    @property
    def detail_columns(self) -> dict[str, str]:
        """The columns that file a photo under a visit, as in screening. One with its default name may be absent."""
        return {"visit": self.visit, "date": self.date, "eye": self.eye}

    @field_validator("exclude", mode="before")
    @classmethod
    def _one_exclusion(cls, content: Any) -> Any:
        return content if isinstance(content, list) else [content]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.boxes and self.boxes.columns and len(self.image) > 1:
            raise ValueError(f"{self.name}: a row has one box but several photos. Give boxes: a folder: instead")
        if self.layout:
            if not (self.root or (self.images and self.table)):
                raise ValueError(f"{self.name}: layout: needs root:, the folder that the download was unpacked to")
            return self
        if self.root or self.subset:
            raise ValueError(f"{self.name}: root: and subset: go with layout:. For your own photos use images:")
        if not self.images:
            raise ValueError(f"{self.name} needs images: and labels:, or layout: and root:")
        for task, label in self.labels.items():
            if len(label.column) != len(self.image):
                raise ValueError(
                    f"{self.name}: image: names {len(self.image)} column(s) but {task} names {len(label.column)}. "
                    "Give one label column per photo column, in the same order"
                )
        return self


class DatasetsFile(StudyFacts):
    datasets: list[DatasetSpec] = []
    include: FilePaths = []
    tasks: dict[str, TaskSpec] = {}
    split_tables: FilePath | None = None

    def faults(self, tasks: Tasks) -> list[str]:
        names = [dataset.name for dataset in self.datasets]
        faults = [f"two datasets are called {name}; rename one" for name in set(names) if names.count(name) > 1]
        if not names:
            faults.append(_NO_DATASETS)
        named = {dataset.name: sorted(dataset.masks.structures) for dataset in self.datasets if dataset.masks}
        if len(set(map(tuple, named.values()))) > 1:  # One's background would hold the other's structure.
            listed = "; ".join(f"{name} has {', '.join(structures)}" for name, structures in named.items())
            faults.append(f"masks: must name the same structures in every dataset, but {listed}")
        for name in self.tasks:
            if name in _RESERVED_NAMES or "_probability" in name or not re.fullmatch(r"\w[\w -]*", name):
                faults.append(f"tasks: {name!r} cannot name a column of the results; choose another name")
        for dataset in self.datasets:
            for name, label in dataset.labels.items():
                if name not in tasks:
                    close = difflib.get_close_matches(name.lower(), tasks, 1)
                    faults.append(
                        f"{dataset.name}: unknown task {name!r}. {f'Did you mean {close[0]}? ' if close else ''}"
                        f"The tasks are {', '.join(tasks)}; add your own under tasks:"
                    )
                    continue
                try:
                    label.reader(tasks[name])
                except ValueError as error:
                    faults.append(f"{dataset.name}: labels.{name}: {error}")
        return faults


def read_weight(cell: str) -> float:
    """A sampling weight, with a decimal point or comma. ``1,000`` may be one or a thousand, so it is refused."""
    is_number = re.fullmatch(r"\d{1,9}([.,]\d+)?", cell) and not has_ambiguous_comma(cell)
    weight = float(cell.replace(",", ".")) if is_number else 0
    if weight < _LEAST_WEIGHT:
        raise ValueError("expected how many photos the row stands for, such as 20 or 12.5, without grouped digits")
    return weight


def read_datasets_file(path: Path, *, base: Tasks = DEFAULT_TASKS) -> tuple[DatasetsFile, Tasks]:
    """Return the content of the file and of those it includes, and every task: those of ``base``, and their own."""
    spec = _with_includes(path, (), set())
    try:
        known = {**base, **{name: task.build(name) for name, task in spec.tasks.items()}}
        known.setdefault(OTHER_DISEASE, STANDARD_TASKS[OTHER_DISEASE])
        tasks = Tasks(known.values())
        faults = spec.faults(tasks)
    except ValueError as error:
        faults = [str(error)]
    if faults:
        raise InputError("\n".join(f"{path}: {fault}" for fault in faults))
    return spec, tasks


def _with_includes(path: Path, includers: tuple[Path, ...], seen: set[Path]) -> DatasetsFile:
    """Included datasets come first. The including file may redefine their tasks."""
    if len(includers) > _MAX_INCLUDE_DEPTH:
        raise InputError(
            f"{includers[0]}: include: is nested over the limit of {_MAX_INCLUDE_DEPTH} files deep. "
            "Include them side by side."
        )
    real = Path(os.path.realpath(path))  # Unlike resolve, this leaves a link to itself for the reader to name.
    if real in includers:
        raise InputError(f"{includers[-1]}: include: leads back to {path}. Remove it.")
    if real in seen:
        return DatasetsFile.model_construct()
    seen.add(real)
    own = _read_one(path, f"Correct include: in {includers[-1]}" if includers else "Pass it with --datasets")
    parts = [_with_includes(included, (*includers, real), seen) for included in own.include]
    tasks: dict[str, TaskSpec] = {}
    for name, task in (item for part in parts for item in part.tasks.items()):
        if tasks.setdefault(name, task) != task and name not in own.tasks:
            raise InputError(f"{path}: the included files define the task {name} differently. Define it here.")
    split_tables = {own.split_tables} if own.split_tables else {part.split_tables for part in parts} - {None}
    if len(split_tables) > 1:
        raise InputError(f"{path}: the included files give different split_tables:. Give it here.")
    datasets = [dataset for part in (*parts, own) for dataset in part.datasets]
    for dataset in datasets:
        for name, fact in own.facts().items():
            setattr(dataset, name, getattr(dataset, name) or fact)
    return DatasetsFile.model_construct(
        datasets=datasets,
        tasks=tasks | own.tasks,
        split_tables=next(iter(split_tables), None),
    )


def _read_one(path: Path, remedy: str) -> DatasetsFile:
    try:
        content = read_yaml(path, as_text=True)
    except OSError as error:
        raise InputError(f"Cannot read the datasets file {path}: {error.strerror}. {remedy}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} {_NO_DATASETS}.")
    try:
        return DatasetsFile.model_validate(content, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise InputError("\n".join(f"{path}: {fault}" for fault in explain(error))) from error
