"""Finding the copies of a photo by their sketches, and what becomes of copies that a given split parts."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from monai_psscreen.data.labels.cells import SPLITS
from monai_psscreen.data.labels.checks import grouped
from monai_psscreen.data.labels.records import Problem, Record
from monai_psscreen.data.labels.sketches import SKETCH_BYTES
from monai_psscreen.data.labels.splits import linked_groups
from monai_psscreen.errors import first_few
from monai_psscreen.utils.text import fold

# The bits, of 512, in which the sketches of copies may differ. Beyond the first limit, two photos may also be two shots
# of one eye. Unrelated eyes differ in 256 bits, give or take 13.
_PLAIN_COPY = 72
_SAME_EYE = 122
_NEIGHBOURS = 8
_MOST_LISTED = 1000


def alike(photos: Sequence[Sequence[bytes]], people: Sequence[Hashable]) -> np.ndarray:
    """Give each photo a number that it shares with its copies, and with theirs.

    The sketches are sorted 64 times, from each of their bytes on, and each is compared with the 8 after it. Copies
    agree in most bits, so they are neighbours in some of these orders. The cost grows as that of sorting does.

    Args:
        photos: the sketches of each.
        people: whose each photo is. One person's photos are joined only if they are plain copies.
    """
    groups = np.arange(len(photos))
    owners = np.repeat(groups, list(map(len, photos)))
    numbers = {person: number for number, person in enumerate(people)}
    persons = np.array([numbers[person] for person in people])
    sketches = np.frombuffer(b"".join(each for photo in photos for each in photo), np.uint8).reshape(-1, SKETCH_BYTES)
    for start in range(SKETCH_BYTES if len(sketches) else 0):
        order = sketches.take(range(start, start + 4), axis=1, mode="wrap").view(">u4").ravel().argsort(kind="stable")
        positions, distances = _close_neighbours(sketches[order])
        first, second = owners[order[positions]]
        limits = np.where(persons[first] == persons[second], _PLAIN_COPY, _SAME_EYE)
        joined = (distances <= limits) & (groups[first] != groups[second])
        if joined.any():
            ends = groups[first[joined]], groups[second[joined]]
            groups = connected_components(coo_array((np.ones(joined.sum()), ends), (len(photos),) * 2))[1][groups]
    return groups


def _close_neighbours(sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions (2, pairs) of the sketches that lie near each other and may be of one eye, and their distances."""
    words = np.ascontiguousarray(sketches.view(np.uint64).T)
    distances = np.full((_NEIGHBOURS + 1, len(sketches)), 8 * SKETCH_BYTES, np.uint16)
    for step in range(1, _NEIGHBOURS + 1):
        distances[step, :-step] = np.bitwise_count(words[:, :-step] ^ words[:, step:]).sum(0, dtype=np.uint16)
    steps, positions = np.nonzero(distances <= _SAME_EYE)
    return np.stack([positions, positions + steps]), distances[steps, positions]


def find_copies(records: Sequence[Record], *, plain: bool = False) -> list[list[Record]]:
    """The groups of records that show one photo. ``plain`` leaves out what may be a second shot of the same eye."""
    groups = alike([record.sketches for record in records], [plain or record.unit for record in records])
    links: list[tuple[int, Hashable]] = list(enumerate(groups.tolist()))
    links += [(index, record.fingerprint) for index, record in enumerate(records) if record.fingerprint]
    return [[records[index] for index in group] for group in linked_groups(len(records), links) if len(group) > 1]


def parted_copies(copies: list[list[Record]], records: Sequence[Record]) -> tuple[list[Problem], list[Record]]:
    """The problems of a given split that parts copies, and the records to leave out so that it no longer does.

    Identical files and plain copies of a test photo are errors. The others are left out with their patients, because
    public datasets hold many second shots of an eye, and the test photos stay as they were given either way.
    """
    parted = [group for group in copies if _splits(group)[1:]]
    if not parted:
        return [], []
    members = [record for group in parted for record in group]
    spare = [record for group in parted for record in _outside_last_split(group)]
    examples = [first_few([f"{r} ({r.split})" for r in group], most=3, separator=" = ") for group in parted]
    places = first_few(examples, most=10, separator="; ")
    names = tuple(record.name for record in members)

    identical = grouped(members, lambda record: record.fingerprint)
    of_tests = [group for group in find_copies(members, plain=True) if "test" in _splits(group)]
    if any(_splits(group)[1:] for group in identical + of_tests):
        message = f"Copies of {len(parted)} photo(s) are in different splits: {places}. Leave out the spare ones:"
        message += exclude_advice(spare, records)
        return [Problem(kind="copies_in_two_splits", message=message, images=names)], []

    people = {(record.unit, record.split) for record in spare}
    unwanted = [record for record in records if (record.unit, record.split) in people]
    message = f"Copies, or two shots of one eye, are in different splits: {places}. "
    message += f"Of those patients, training and evaluation leave out: {first_few(unwanted, most=_MOST_LISTED)}."
    return [Problem(kind="copies_left_out", message=message, images=names, is_error=False)], unwanted


def _splits(group: Iterable[Record]) -> list[str]:
    return sorted({record.split for record in group}, key=SPLITS.index)


def _outside_last_split(group: list[Record]) -> list[Record]:
    """Test photos are kept before validation photos, and those before training photos."""
    kept = _splits(group)[-1]
    return [record for record in group if record.split != kept]


def exclude_lists(unwanted: Iterable[Record], records: Iterable[Record]) -> dict[str, list[str]]:
    """By dataset, names for ``exclude:`` that match no other of the records."""
    endings = {
        (record.dataset, fold(record.name[slash.end() :]))
        for record in records
        for slash in re.finditer("/", record.name)
    }
    excludes = defaultdict(set)
    for record in unwanted:
        excludes[record.dataset].add(("./" if (record.dataset, fold(record.name)) in endings else "") + record.name)
    return {dataset: sorted(names) for dataset, names in excludes.items()}


def exclude_advice(unwanted: Iterable[Record], records: Iterable[Record]) -> str:
    """To end a message with: for each dataset, a line whose end can be pasted into its entry."""
    advice = ""
    for dataset, names in exclude_lists(unwanted, records).items():
        quoted = [json.dumps(name, ensure_ascii=False) for name in names]
        advice += f"\n  in {dataset}, exclude: [{first_few(quoted, most=_MOST_LISTED)}]"
    return advice
