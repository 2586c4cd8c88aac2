"""All datasets of a datasets file, read and checked."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai_psscreen.data.labels.cells import SPLITS
from monai_psscreen.data.labels.checks import check_classes, check_fellow_eyes, check_rows
from monai_psscreen.data.labels.corrections import Corrections
from monai_psscreen.data.labels.datasets_file import DatasetSpec, read_datasets_file
from monai_psscreen.data.labels.duplicates import find_copies, parted_copies
from monai_psscreen.data.labels.layouts import expand_layouts, sources_of
from monai_psscreen.data.labels.records import Findings, Problem, Record
from monai_psscreen.data.labels.relatives import exported_versions, fellow_eyes
from monai_psscreen.data.labels.sketches import add_sketches
from monai_psscreen.data.labels.sources import FOLDER, SourceReader
from monai_psscreen.data.labels.splits import BY_PATIENT, assign_splits, follow_folders
from monai_psscreen.errors import InputError, first_few
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks
from monai_psscreen.transforms.readers.dicom import is_dicom
from monai_psscreen.utils.files import sha256
from monai_psscreen.utils.inputs import require_file
from monai_psscreen.utils.text import fold
from monai_psscreen.utils.threads import map_in_threads

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Collection:
    """The content of a datasets file.

    Args:
        tasks: every task that the file may use, labelled or not.
        left_out: for each dataset, how many rows were left out, by reason.
        copies: the groups of records that show one photo, including any that were left out for it.
    """

    path: Path
    tasks: Tasks
    records: list[Record]
    left_out: dict[str, dict[str, int]]
    problems: list[Problem]
    _specs: dict[str, DatasetSpec]
    copies: list[list[Record]]
    _corrected: dict[str, set[tuple[Path, str]]]

    @property
    def groups(self) -> dict[str, str]:
        """The group of each dataset."""
        return {name: spec.group for name, spec in self._specs.items()}

    @property
    def structures(self) -> dict[str, int]:
        """The background and the structures that masks show, each with its value in the first dataset's masks."""
        return next((spec.masks.structures for spec in self._specs.values() if spec.masks), {})

    @property
    def sites(self) -> dict[str, str]:
        """The site of each dataset; by default its own name."""
        return {name: spec.site or name for name, spec in self._specs.items()}

    @property
    def licences(self) -> dict[str, str | None]:
        """The licence that the file states for each dataset."""
        return {name: spec.licence for name, spec in self._specs.items()}

    @property
    def corrected(self) -> dict[str, int]:
        """For each dataset with ``corrections:``, how many labels they changed."""
        return {name: len(changes) for name, changes in self._corrected.items()}

    def corrected_in(self, records: Iterable[Record]) -> dict[str, dict[str, int]]:
        """By dataset and task, how many of these photos' labels were added, changed or removed by corrections."""
        photos = {(record.dataset, record.path) for record in records}
        counts = {
            name: Counter(sorted(task for path, task in changes if (name, path) in photos))
            for name, changes in self._corrected.items()
        }
        return {name: dict(by_task) for name, by_task in counts.items() if by_task}

    def facts(self, dataset: str) -> dict[str, str | None]:
        """What the file states about a dataset's study."""
        return self._specs[dataset].facts()

    def declared_tasks(self, dataset: str) -> set[str]:
        """The tasks that a dataset has a column or a label for."""
        given = {task for record in self.records if record.dataset == dataset for task in record.labels}
        return given | set(self._specs[dataset].labels)

    def is_sorted_by(self, dataset: str, task: str) -> bool:
        """Whether the dataset's folders are meant to tell this label. Those of public downloads often are."""
        spec = self._specs[dataset]
        return bool(spec.layout) or (task in spec.labels and FOLDER in map(fold, spec.labels[task].column))

    def split(self, name: str, *, required: bool = False) -> list[Record]:
        records = [record for record in self.records if record.split == name]
        if required and not records:
            sizes = ", ".join(f"{count} {split}" for split, count in Counter(r.split for r in self.records).items())
            raise InputError(f"{self.path} has no photos in the {name} split ({sizes}). Set split: for a dataset.")
        return records

    def items(self, split: str, *, labelled: bool = True, masks: bool = False) -> list[dict[str, Any]]:
        """A split's ``image``, ``fingerprint``, ``index`` and any ``box``; if asked, its ``label`` and ``mask``."""
        return [
            {"image": record.path, "fingerprint": record.fingerprint, "index": index}
            | ({"label": record.labels} if labelled else {})
            | ({"mask": record.mask} if masks else {})
            | ({"box": record.box} if record.box else {})
            for index, record in enumerate(self.split(split))
        ]

    def trained_tasks(self) -> Tasks:
        """The tasks that some training photo is labelled for."""
        labelled = {name for record in self.split("train", required=True) for name in record.labels}
        return Tasks(task for name, task in self.tasks.items() if name in labelled)

    def quotas(self, *, by_size: bool = False) -> dict[str, int]:
        """Each training dataset's share of a batch: as the file says; or else even, or by the root of its size."""
        sizes = Counter(record.dataset for record in self.split("train"))
        quotas = {name: self._specs[name].quota for name in sizes}
        lacking = [name for name, quota in quotas.items() if quota is None]
        if lacking and len(lacking) < len(quotas):
            raise InputError(
                f"{self.path}: give quota: for every training dataset or none; {first_few(lacking)} lack it."
            )
        return {name: quota or (math.isqrt(sizes[name]) if by_size else 1) for name, quota in quotas.items()}

    def changes(self, dataset: str) -> list[str]:
        """In words, how many of a dataset's rows were left out and how many labels were corrected."""
        changes = [f"{count} left out ({reason})" for reason, count in self.left_out[dataset].items()]
        if dataset in self.corrected:
            changes.append(f"{self.corrected[dataset]} label(s) changed by corrections")
        return changes

    def log(self) -> None:
        """Log each dataset's size, the rows left out and the warnings."""
        sizes = Counter((record.dataset, record.split) for record in self.records)
        for name in self.left_out:
            counts = [f"{sizes[name, split]} {split}" for split in SPLITS if sizes[name, split]]
            logger.info("%s: %s", name, ", ".join(counts + self.changes(name)))
        for problem in self.problems:
            logger.warning("%s", problem.message)

    def without_sites(self, sites: Sequence[str]) -> "Collection":
        """Also without other datasets' copies of those sites' photos. No other photo changes its split."""
        self.require_sites(sites)
        site_of = self.sites
        held = [group for group in self.copies if any(site_of[record.dataset] in sites for record in group)]
        copies = {record.fingerprint for group in held for record in group}
        return self._leaving_out(lambda r: site_of[r.dataset] in sites or r.fingerprint in copies, "held-out site")

    def only_site(self, site: str) -> "Collection":
        self.require_sites([site])
        site_of = self.sites
        return self._leaving_out(lambda record: site_of[record.dataset] != site, "other site")

    def _leaving_out(self, drop: Callable[[Record], bool], reason: str) -> "Collection":
        counts = Counter(record.dataset for record in self.records if drop(record))
        left_out = {name: own | ({reason: counts[name]} if counts[name] else {}) for name, own in self.left_out.items()}
        return replace(self, records=[record for record in self.records if not drop(record)], left_out=left_out)

    def require_sites(self, sites: Sequence[str]) -> None:
        known = sorted(set(self.sites.values()))
        unknown = [site for site in sites if site not in known]
        if unknown:
            raise InputError(
                f"{self.path} has no site {first_few(unknown)}. Its sites are {first_few(known, most=30)}."
            )

    def require_structures(self, of_model: Iterable[str]) -> None:
        if self.structures and set(self.structures) != set(of_model):
            raise InputError(
                f"The model segments {', '.join(of_model)}, but the masks of {self.path} show "
                f"{', '.join(self.structures)}. Give them the model's names under values:, or remove masks:."
            )

    def digest(self, *, with_tests: bool = False) -> str:
        """A hash of all that training reads; with ``with_tests``, also of what evaluation reads."""
        records = [record for record in self.records if with_tests or record.split != "test"]
        facts = [
            (record.dataset, record.fingerprint, record.split, sorted(record.labels.items()))
            + ((record.box,) if record.box else ())
            + ((record.mask.fingerprint, record.mask.values) if record.mask else ())
            for record in records
        ]
        trained = {name for record in self.split("train") for name in record.labels}
        descriptions = [
            (task.descriptions, task.absent_when_normal) for task in self.tasks.values() if task.name in trained
        ]
        return hashlib.sha256(ascii((facts, descriptions, self.quotas())).encode()).hexdigest()


def read_datasets(
    path: str | Path,
    *,
    strict: bool = True,
    tasks: Tasks = DEFAULT_TASKS,
    split_shares: Sequence[float] | None = None,
    cache_dir: Path | None = None,
) -> Collection:
    """Read a datasets file and its tables, find the copies among its photos, and give every photo a split.

    Args:
        path: the datasets file.
        strict: raise if there are errors, and leave out photos whose copies are in another split. Otherwise both are
            only listed in ``problems``, as warnings always are.
        tasks: the tasks that need no definition in the file.
        split_shares: training, validation and test, for photos without a split. With only the first two, the test
            photos stay and all others are divided anew.
        cache_dir: where to keep the sketches by which copies are found, so that each photo is decoded only once.

    Raises:
        InputError: listing every error.
    """
    path = Path(str(path)).expanduser()
    file, tasks = read_datasets_file(path, base=tasks)
    specs = {spec.name: spec for spec in expand_layouts(file.datasets)}
    findings = {name: Findings() for name in specs}
    by_dataset = {
        name: _read_dataset(spec, list(specs.values()), tasks, findings[name], file.split_tables)
        for name, spec in specs.items()
    }
    records = [record for own in by_dataset.values() for record in own]
    follow_folders(records, _above_split_folders(specs.values(), path), findings)
    for name, own in by_dataset.items():
        check_rows(own, findings[name])

    add_sketches(records, cache_dir)
    copies, eyes = find_copies(records), fellow_eyes(records)
    assign_splits(records, copies + eyes + exported_versions(records), split_shares)
    for group in eyes:
        check_fellow_eyes(group, findings[group[0].dataset])
    of_copies, unwanted = parted_copies(copies, records)
    problems = [
        replace(problem, message=f"{name}: {problem.message}")
        for name in specs
        for problem in findings[name].problems()
    ] + of_copies
    errors = [problem.message for problem in problems if problem.is_error]
    if strict and errors:
        raise InputError(f"{path} has {len(errors)} error(s):\n- " + first_few(errors, most=30, separator="\n- "))
    if not strict:
        unwanted = []
    for record in unwanted:
        findings[record.dataset].left_out["copy in another split"] += 1
    gone = set(map(id, unwanted))
    return Collection(
        path=path,
        tasks=tasks,
        records=[record for record in records if id(record) not in gone],
        left_out={name: dict(findings[name].left_out) for name in specs},
        problems=problems,
        copies=copies,
        _specs=specs,
        _corrected={name: findings[name].corrected for name, spec in specs.items() if spec.corrections},
    )


def _above_split_folders(specs: Iterable[DatasetSpec], path: Path) -> dict[str, Path]:
    """The photo folder and its parent may be named for a split too, unless the datasets file lies in them."""
    around_file = path.absolute().parents
    tops = {}
    for spec in specs:
        if spec.images and not spec.split and not spec.layout:
            shared = [folder for folder in (spec.images, spec.images.parent) if folder in around_file]
            tops[spec.name] = shared[0] if shared else spec.images.parent.parent
    return tops


def _read_dataset(
    spec: DatasetSpec, datasets: list[DatasetSpec], tasks: Tasks, findings: Findings, split_tables: Path | None
) -> list[Record]:
    records: list[Record] = []
    try:
        sources = sources_of(spec, split_tables)
        if fold(spec.split or "") == BY_PATIENT:
            sources = [replace(source, spec=source.spec.model_copy(update={"split": None})) for source in sources]
        corrections = Corrections(spec, datasets, tasks, findings)
        for source in sources:
            part = SourceReader(source, tasks, findings, corrections).records()
            if len(sources) > 1:  # The parts of a public dataset repeat names.
                for record in part:
                    record.name = record.path.relative_to(spec.root or "").as_posix()
            records += part
        corrections.review()
    except InputError as error:
        findings.add("unreadable_dataset", str(error).rstrip("."))
        return []

    for record, fingerprint in zip(records, map_in_threads(_fingerprint, records), strict=True):
        record.fingerprint = fingerprint
        if not fingerprint:
            findings.add("unreadable_image", "photos, or their masks, cannot be opened", record.name, record.name)
    if not any(record.labels for record in records) and not any(problem.is_error for problem in findings.problems()):
        reasons = first_few([f"{count} {reason}" for reason, count in findings.left_out.items()]) or "none"
        remedy = "Check its table and folder" if spec.labels or spec.layout else "Give labels:, or fill corrections:"
        findings.add("empty_dataset", f"no photo has a label (rows left out: {reasons}). {remedy}")
    check_classes(records, {task for source in sources for task in source.spec.labels}, findings)
    if records and all(record.patient is None for record in records):
        dicom = records[0].fingerprint and is_dicom(records[0].path)
        remedy = "Set patient: dicom to use the files' own PatientID" if dicom else "Set patient: if you can"
        message = "no patient column, so both eyes of a person may fall into different splits, unless names pair them"
        findings.add("no_patient", f"{message}. {remedy}", is_error=False)
    return records


def _fingerprint(record: Record) -> str:
    try:
        if record.mask:
            record.mask.fingerprint = sha256(require_file(record.mask.path))
        return sha256(require_file(record.path))
    except OSError:
        return ""
