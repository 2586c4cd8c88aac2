"""``psscreen check``: what a datasets file holds, and everything that is wrong with it."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import yaml

from monai_psscreen.data import Collection, Problem, Record, read_datasets
from monai_psscreen.data.labels.duplicates import exclude_lists
from monai_psscreen.data.labels.inspection import inspect_photos
from monai_psscreen.errors import InputError
from monai_psscreen.model_info import read_info
from monai_psscreen.reports.contact_sheet import write_contact_sheet
from monai_psscreen.tasks import DEFAULT_TASKS, Label, Tasks
from monai_psscreen.utils.files import write_text
from monai_psscreen.utils.results import unused_path

LabelCounts = dict[str, Counter[Label | None]]

EXCLUDES = "suggested_excludes.yaml"
_EXCLUDES_HEADING = """\
# Unreadable photos, spare copies, and all copies whose labels disagree.
# Add the names that you agree with to each dataset's exclude: list.
"""


def check(datasets: Path, *, output: Path, as_json: bool) -> int:
    """Return the exit status: 1 if there are errors."""
    try:
        collection = read_datasets(datasets, strict=False, tasks=_known_tasks(datasets))
    except InputError as error:
        if not as_json:
            raise
        _print_json({}, {}, [Problem(kind="datasets_file", message=str(error))], {})
        return 1

    inspection = inspect_photos(collection)
    problems = collection.problems + inspection.problems
    problems.sort(key=lambda problem: not problem.is_error)
    records = defaultdict(list)
    for record in collection.records:
        records[record.dataset].append(record)
    counts = {name: _count_labels(collection, name, records[name]) for name in collection.groups}
    for name, photos in records.items():
        if photos:
            write_contact_sheet(output / (re.sub(r"[^\w-]", "_", name) + ".jpg"), photos)
    excludes = exclude_lists(inspection.to_exclude, collection.records)
    excludes_file = unused_path(output / EXCLUDES, mark=_EXCLUDES_HEADING.splitlines()[0])
    if excludes or excludes_file.exists():
        entries = [{"name": name, "exclude": names} for name, names in excludes.items()]
        write_text(excludes_file, _EXCLUDES_HEADING + yaml.safe_dump(entries, sort_keys=False, allow_unicode=True))

    if as_json:
        _print_json(records, counts, problems, excludes)
    else:
        _print_tables(collection, records, counts)
        for problem in problems:
            print(f"{'ERROR' if problem.is_error else 'warning'}: {problem.message}")
        errors = sum(problem.is_error for problem in problems)
        print(f"\n{errors} error(s), {len(problems) - errors} warning(s). Look at the prepared photos in {output}.")
        if excludes:
            print(f"{excludes_file} lists {sum(map(len, excludes.values()))} photo(s) for exclude:.")
    return int(any(problem.is_error for problem in problems))


def _known_tasks(datasets: Path) -> Tasks:
    """Within a trained bundle its model's tasks need no definition, as in evaluation and fine-tuning."""
    for folder in (Path(), datasets.parent):
        description = folder / "models" / "model.json"
        if description.is_file() and description.with_suffix(".pt").is_file():
            return Tasks([*DEFAULT_TASKS.values(), *read_info(description).tasks])
    return DEFAULT_TASKS


def _count_labels(collection: Collection, dataset: str, records: list[Record]) -> LabelCounts:
    given = collection.declared_tasks(dataset)
    return {task: Counter(record.labels.get(task) for record in records) for task in collection.tasks if task in given}


def _spelt(label: Label) -> str:
    return "/".join(map(str, label))


def _print_json(
    records: dict[str, list[Record]],
    counts: dict[str, LabelCounts],
    problems: list[Problem],
    excludes: dict[str, list[str]],
) -> None:
    def by_value(labels: Counter[Label | None]) -> dict[str, int]:
        values = Counter(str(label[0]) if label and len(label) == 1 else "unknown" for label in labels.elements())
        return dict(sorted(values.items()))

    def ranges(labels: Counter[Label | None]) -> dict[str, int]:
        return {_spelt(label): labels[label] for label in sorted(filter(None, labels)) if len(label) > 1}

    datasets = {}
    for name, by_task in counts.items():
        entry = {"images": len(records[name]), "labels": {task: by_value(labels) for task, labels in by_task.items()}}
        coarse = {task: ranges(labels) for task, labels in by_task.items() if ranges(labels)}
        datasets[name] = entry | {"ranges": coarse} if coarse else entry
    listed = [
        {"kind": problem.kind, "message": problem.message, "images": problem.images, "error": problem.is_error}
        for problem in problems
    ]
    print(json.dumps({"datasets": datasets, "problems": listed, "exclude": excludes}, indent=2))


def _print_tables(collection: Collection, records: dict[str, list[Record]], counts: dict[str, LabelCounts]) -> None:
    width = max(map(len, collection.tasks))
    print(f"  {'':<{width}} {'positive':>9} {'negative':>9} {'unknown':>9}")
    for name, by_task in counts.items():
        splits = Counter(record.split for record in records[name])
        parts = [f"{count} {split}" for split, count in sorted(splits.items())]
        masks = sum(record.mask is not None for record in records[name])
        if masks:
            parts.append(f"{masks} with a mask")
        parts += collection.changes(name)
        print(f"{name}: {len(records[name])} photos" + (f"; {', '.join(parts)}" if parts else ""))
        for task, labels in by_task.items():
            known = sorted((label, count) for label, count in labels.items() if label)
            positive, negative = sum(count for label, count in known if 0 not in label), labels[(0,)]
            line = f"  {task:<{width}} {positive:>9} {negative:>9} {labels[None]:>9}"
            either = labels.total() - positive - negative - labels[None]
            if either:
                line += f"   and {either} whose range of grades includes 0;"
            grades = ", ".join(f"{_spelt(label)}: {count}" for label, count in known)
            print(f"{line}   grades {grades}" if collection.tasks[task].graded else line)
    print()
