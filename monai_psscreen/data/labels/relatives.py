"""The photos whose names show that they are one person's: a left and a right eye, or versions from an export."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from monai_psscreen.data.filing.folders import without_suffix
from monai_psscreen.data.filing.sides import side_of_cell
from monai_psscreen.data.labels.records import Record
from monai_psscreen.utils.text import fold

_SIDE = re.compile(r"(left|right|(?<![^\W\d_])(?:o[sd]|[lr]e?))(?:eye)?(?![^\W\d_])")
_DIGIT = re.compile(r"\d")
_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9a-z]{20,}\.\w+$", re.IGNORECASE)
# More photos than this under one beginning, as in clinic1_L_0042, mean that the beginning is no patient's id.
_MOST_PHOTOS = 16


def fellow_eyes(records: Sequence[Record]) -> list[list[Record]]:
    """Groups of photos without a patient whose names agree in an id, and that include a left and a right eye."""
    candidates: dict[Hashable, list[tuple[Record, str]]] = defaultdict(list)
    for record in records:
        if record.patient is None:
            for person, side in _readings(without_suffix(fold(record.name))):
                candidates[record.dataset, person].append((record, side))
    return [
        [record for record, _ in found]
        for found in candidates.values()
        if len({side for _, side in found}) == 2 and len(found) <= _MOST_PHOTOS
    ]


def _readings(path: str) -> Iterator[tuple[Hashable, str]]:
    """Each way to read a path, as what would tell the person, and the side."""
    name = path.rpartition("/")[2]
    # A name with a number is also read without its folders, because folders of classes part a patient's eyes.
    texts = [path, name] if name != path and _DIGIT.search(name) else [path]
    for text in texts:
        for match in _SIDE.finditer(text):
            before, side, after = text[: match.start()], side_of_cell(match[1]), text[match.end() :]
            yield (before, after), side
            # What follows the side may be a field or a time, which the two eyes do not share.
            if _DIGIT.search(before):
                yield before, side


def exported_versions(records: Sequence[Record]) -> list[list[Record]]:
    """Roboflow calls each version of a photo ``<source>.rf.<hash>.jpg``. Some are cropped beyond recognition."""
    versions = defaultdict(list)
    for record in records:
        match = _ROBOFLOW.search(record.name)
        if match:
            versions[record.dataset, match[1]].append(record)
    return list(versions.values())
