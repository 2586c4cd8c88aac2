"""The checks on records that decode no photo."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from monai_psscreen.data.labels.records import Findings, Record
from monai_psscreen.errors import first_few


def grouped(records: Iterable[Record], key: Callable[[Record], Hashable]) -> list[list[Record]]:
    """The groups of two or more records that share a key."""
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return [group for group in groups.values() if len(group) > 1]


def disagreements(records: Sequence[Record]) -> list[str]:
    """The tasks whose labels cannot all be true of one eye, with those labels."""
    labels = defaultdict(list)
    for record in records:
        for task, label in record.labels.items():
            labels[task].append(label)
    return [
        f"{task} ({' against '.join('/'.join(map(str, label)) for label in dict.fromkeys(given))})"
        for task, given in labels.items()
        if not set.intersection(*map(set, given))
    ]


def check_rows(records: list[Record], findings: Findings) -> None:
    for group in grouped(records, lambda record: record.name):
        name = group[0].name
        tasks = disagreements(group)
        if tasks:
            message = "photos are listed twice with contradictory labels. Keep one row of each"
            findings.add("contradiction", message, f"{name}: {first_few(tasks)}", name)
        else:
            findings.add("repeated_row", "photos are listed twice, and count twice", name, name, is_error=False)
    for group in grouped((record for record in records if record.split), lambda record: record.unit):
        splits = sorted({record.split for record in group})
        if len(splits) > 1:
            message = "patients are in two splits. Move each to one, or set split: by_patient"
            where = f"{group[0].unit[1]} in {' and '.join(splits)}"
            for record in group:
                findings.add("patient_in_two_splits", message, where, record.name)


def check_fellow_eyes(group: list[Record], findings: Findings) -> None:
    """Names only suggest a patient, so a given split that parts them is not refused."""
    if len({record.split for record in group}) > 1:
        message = "by their names, the two eyes of a person are in different splits. Move them to one, "
        message += "or set split: by_patient"
        where = " and ".join(f"{record.name} ({record.split})" for record in group)
        for record in group:
            findings.add("eyes_in_two_splits", message, where, record.name, is_error=False)


def check_classes(records: list[Record], tasks: set[str], findings: Findings) -> None:
    for task in sorted(tasks):
        labels = {record.labels[task] for record in records if task in record.labels}
        if records and len(labels) < 2:
            state = f"only the class {'/'.join(map(str, labels.pop()))}" if labels else "no label at all"
            findings.add("one_class", f"{task} has {state}, so it cannot be scored on this dataset", is_error=False)
