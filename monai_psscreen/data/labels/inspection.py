"""The checks that decode every photo."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from monai_psscreen.data.filing.sides import side_of_name
from monai_psscreen.data.labels.annotations import mask_problems
from monai_psscreen.data.labels.checks import disagreements
from monai_psscreen.data.labels.collection import Collection
from monai_psscreen.data.labels.confounding import Look, confounded_labels, look_of
from monai_psscreen.data.labels.records import Problem, Record
from monai_psscreen.errors import first_few
from monai_psscreen.transforms.preparation import Region, prepare_photo
from monai_psscreen.transforms.quality import cause_of, doubt
from monai_psscreen.transforms.readers.reading import PhotoError, noted_doubts, read_reduced
from monai_psscreen.utils.threads import map_in_threads

_DARK = 20


class Inspection(NamedTuple):
    """The problems found, and the photos that are best left out for them."""

    problems: list[Problem]
    to_exclude: list[Record]


class _Summary(NamedTuple):
    look: Look
    is_dark: bool
    doubt: str


def inspect_photos(collection: Collection) -> Inspection:
    files = [record for record in {(r.dataset, r.name): r for r in collection.records}.values() if record.fingerprint]
    problems, to_exclude = [], [record for record in collection.records if not record.fingerprint]
    readable: list[Record] = []
    summaries: list[_Summary] = []
    results = tqdm(
        map_in_threads(_inspect, files), "Reading photos", len(files), leave=False, unit="photo", disable=None
    )
    for record, result in zip(files, results, strict=True):
        if isinstance(result, str):
            message = f"{record.dataset}: {record.path}: {result}. Replace it, or name it under exclude:."
            problems.append(Problem(kind="unreadable_image", message=message, images=(record.name,)))
            to_exclude.append(record)
        else:
            readable.append(record)
            summaries.append(result)

    problems += mask_problems(readable)
    problems += filter(None, map_in_threads(_box_problem, [r for r in readable if isinstance(r.box, Region)]))
    problems += confounded_labels(readable, [each.look for each in summaries], is_sorted_by=collection.is_sorted_by)
    problems += _doubtful_photos(readable, summaries)
    for rows in collection.copies:
        group = list({(record.dataset, record.name): record for record in rows}.values())
        if len(group) > 1:
            problems.append(_duplicate(group))
            to_exclude += _spare_copies(group)
    return Inspection(problems, to_exclude)


def _inspect(record: Record) -> _Summary | str:
    try:
        with noted_doubts() as doubts:
            pixels, size, _ = read_reduced(record.path, min_side=256)
    except PhotoError as error:
        return str(error)
    height, width = pixels.shape[:2]
    middle = pixels[height // 4 : height - height // 4 : 4, width // 4 : width - width // 4 : 4]
    is_dark = bool(np.percentile(middle.max(2), 90) < _DARK)
    return _Summary(look_of(pixels, size), is_dark, "".join(doubts) or _why_unfit(pixels))


def _why_unfit(pixels: np.ndarray) -> str:
    """What screening would hold against a mask, an angiogram or a failed photo."""
    # At this size the costly measures of fine detail are left out. The eye's own size is lost, so it is not judged.
    reason = cause_of(doubt(prepare_photo(pixels, size=96)))
    return "" if reason in ("", "too small") else f"one that screening would not accept ({reason})"


def _box_problem(record: Record) -> Problem | None:
    try:
        prepare_photo(record.path, size=32, box=record.box)
    except PhotoError as error:
        return Problem(kind="bad_box", message=f"{record}: {error}. Correct the box.", images=(record.name,))
    return None


def _doubtful_photos(records: Sequence[Record], summaries: Sequence[_Summary]) -> Iterator[Problem]:
    groups = defaultdict(list)
    for record, each in zip(records, summaries, strict=True):
        if each.is_dark or each.doubt:
            kind, reason = ("dark_image", "nearly black") if each.is_dark else ("doubtful_image", each.doubt)
            groups[record.dataset, kind, reason].append(record.name)
    for (dataset, kind, reason), names in groups.items():
        message = f"{dataset}: look at {len(names)} photo(s), each {reason}: {first_few(names)}."
        yield Problem(kind=kind, message=message, images=tuple(names), is_error=False)


def _duplicate(group: list[Record]) -> Problem:
    identical = len({record.fingerprint for record in group}) == 1
    message = "Identical files" if identical else "Copies of a photo, or two shots of one eye"
    message += f": {first_few([f'{record} ({record.split})' for record in group])}."
    eyes: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for record in group:
        if record.patient:
            eyes[record.dataset][record.patient].add(record.eye or side_of_name(record.name, patient=record.patient))
    for patients in eyes.values():
        if len(patients) > 1:
            message += f" They are under {len(patients)} patients: {first_few(list(patients))}."
        both = [patient for patient, sides in patients.items() if len(sides - {""}) > 1]
        if both:
            message += f" They stand for both eyes of {first_few(both)}."
    if len({record.split for record in group}) > 1:
        message += " They are in different splits."
    tasks = disagreements(group)
    if tasks:
        message += f" Their labels disagree on {first_few(tasks)}."
    return Problem(kind="duplicate", message=message, images=tuple(record.name for record in group), is_error=False)


def _spare_copies(group: list[Record]) -> list[Record]:
    """All if their labels disagree. Otherwise a test photo is kept first, and a copy that adds a label stays too."""
    if disagreements(group):
        return group
    kept, *others = sorted(
        group, key=lambda record: (record.split != "test", record.split != "valid", -len(record.labels))
    )
    return [record for record in others if record.split != kept.split or record.labels.keys() <= kept.labels.keys()]
