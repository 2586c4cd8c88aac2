"""Checking the masks of a collection, and keeping only some."""

import hashlib
from collections.abc import Iterator, Sequence

from monai_psscreen._threads import map_in_threads
from monai_psscreen.data.records import Problem, Record
from monai_psscreen.errors import InputError, _some
from monai_psscreen.transforms.reading import PhotoError, read_reduced


def mask_problems(records: Sequence[Record]) -> Iterator[Problem]:
    """Decode every mask. A photo that cannot be read is reported elsewhere."""

    def problem(record: Record) -> Problem | None:
        try:
            size = read_reduced(record.path, min_side=1)[1]
        except PhotoError:
            return None
        try:
            if record.mask:
                record.mask.read([], size)
        except PhotoError as error:
            return Problem(kind="bad_mask", message=f"{record.dataset}: {error}.", images=(record.name,))
        return None

    return filter(None, map_in_threads(problem, [record for record in records if record.mask]))


def refuse_bad_masks(records: Sequence[Record]) -> None:
    if messages := [problem.message for problem in mask_problems(records)]:
        raise InputError(f"{len(messages)} mask(s) cannot be used:\n- " + _some(messages, most=20, separator="\n- "))


def keep_masks(records: Sequence[Record], count: int, *, seed: int) -> None:
    """Take the mask from all but ``count`` of the training and validation photos. Test photos keep theirs."""
    masked = [record for record in records if record.mask and record.split != "test"]
    masked.sort(key=lambda record: hashlib.sha256(f"{seed} {record.fingerprint}".encode()).digest())
    for record in masked[count:]:
        record.mask = None
