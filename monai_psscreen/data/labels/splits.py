"""The default split: by patient, stable as data grows, and with all copies of a photo in one split."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from monai_psscreen.data.labels.cells import SPLITS
from monai_psscreen.data.labels.folders import without_suffix
from monai_psscreen.data.labels.records import Record
from monai_psscreen.utils.text import fold


def hashed_split(key: str) -> str:
    """70% train, 15% valid, 15% test. Changing this would move the photos of every stored datasets file."""
    position = _position(key)
    if position < 0.7:
        return "train"
    return "valid" if position < 0.85 else "test"


def linked_groups(count: int, links: Iterable[tuple[int, Hashable]]) -> list[list[int]]:
    """Group the numbers below ``count`` that share a key, directly or through others. All in ascending order."""
    groups = DisjointSet(range(count))
    first: dict[Hashable, int] = {}
    for index, key in links:
        groups.merge(first.setdefault(key, index), index)
    return sorted(sorted(group) for group in groups.subsets())


def assign_splits(records: Sequence[Record], shares: Sequence[float] | None = None) -> None:
    """Give a split to each record that has none. For ``shares``, see ``read_datasets``."""
    links = [(index, key) for index, record in enumerate(records) for key in (record.unit, record.fingerprint) if key]
    unassigned: dict[str, list[list[Record]]] = defaultdict(list)
    for group in linked_groups(len(records), links):
        members = [records[index] for index in group]
        given = next((record.split for record in members if record.split), None)
        split = given or hashed_split(_key(members))
        for record in members:
            record.split = record.split or split
        if shares and (given is None if len(shares) == 3 else all(record.split != "test" for record in members)):
            unassigned[members[0].dataset].append(members)
    for groups in unassigned.values():
        _divide(groups, shares or ())


def _divide(groups: list[list[Record]], shares: Sequence[float]) -> None:
    """Cut the groups, in the order of their hashes, at exactly these shares of the photos."""
    groups = sorted(groups, key=lambda members: _position(f"shares {_key(members)}"))
    sizes = np.array([len(members) for members in groups])
    ends = np.cumsum(shares) / sum(shares) * sizes.sum()
    for members, part in zip(groups, np.searchsorted(ends, sizes.cumsum() - sizes / 2), strict=True):
        for record in members:
            record.split = SPLITS[part]


def _key(members: list[Record]) -> str:
    return members[0].patient or without_suffix(fold(members[0].name))


def _position(key: str) -> float:
    return int.from_bytes(hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:8]) / 2**64
