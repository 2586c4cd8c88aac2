"""The checks that decode every photo."""

from collections.abc import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from monai_psscreen._threads import map_in_threads
from monai_psscreen.data.labels.annotations import mask_problems
from monai_psscreen.data.labels.checks import disagreements
from monai_psscreen.data.labels.duplicates import HASH_BYTES, perceptual_hash, similar_pairs
from monai_psscreen.data.labels.records import Problem, Record
from monai_psscreen.data.labels.splits import linked_groups
from monai_psscreen.errors import first_few
from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.transforms.reading import PhotoError, read_reduced


def inspect_photos(records: Sequence[Record]) -> Iterator[Problem]:
    """Report the photos that cannot be read, and each group of duplicates."""
    files = [
        record
        for record in {(record.dataset, record.name): record for record in records}.values()
        if record.fingerprint
    ]
    hashes = np.zeros((len(files), HASH_BYTES), np.uint8)
    readable: list[Record] = []
    results = tqdm(map_in_threads(_hash, files), "Reading photos", len(files), leave=False, unit="photo", disable=None)
    for record, result in zip(files, results, strict=True):
        if isinstance(result, str):
            message = f"{record.dataset}: {record.path}: {result}. Replace it, or name it under exclude:."
            yield Problem(kind="unreadable_image", message=message, images=(record.name,))
        else:
            hashes[len(readable)] = result
            readable.append(record)

    yield from mask_problems(readable)
    yield from filter(None, map_in_threads(_box_problem, [record for record in readable if record.box]))

    distinct, which = np.unique(hashes[: len(readable)], axis=0, return_inverse=True)
    pairs = [(index, pair) for pair in set(similar_pairs(distinct)) for index in pair]
    family = {index: group[0] for group in linked_groups(len(distinct), pairs) for index in group}
    for group in linked_groups(len(readable), enumerate(family[index] for index in which.ravel().tolist())):
        if len(group) > 1:
            yield _duplicate([readable[index] for index in group])


def _hash(record: Record) -> np.ndarray | str:
    try:
        return perceptual_hash(read_reduced(record.path, min_side=256)[0])
    except PhotoError as error:
        return str(error)


def _box_problem(record: Record) -> Problem | None:
    try:
        prepare_photo(record.path, size=32, box=record.box)
    except PhotoError as error:
        return Problem(kind="bad_box", message=f"{record}: {error}. Correct the box.", images=(record.name,))
    return None


def _duplicate(group: list[Record]) -> Problem:
    identical = len({record.fingerprint for record in group}) == 1
    message = "Identical files" if identical else "The same photo, saved again"
    message += f": {first_few([f'{record} ({record.split})' for record in group])}."
    if len({record.split for record in group}) > 1:
        message += " They are in different splits."
    if tasks := disagreements(group):
        message += f" Their labels disagree on {first_few(tasks)}."
    return Problem(kind="duplicate", message=message, images=tuple(record.name for record in group), is_error=False)
