"""The default split: by patient, stable as data grows, and without parting copies of a photo."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from monai_psscreen._text import fold
from monai_psscreen.data.folders import without_suffix
from monai_psscreen.data.records import Record


def hashed_split(key: str) -> str:
    """70% train, 15% valid, 15% test. Changing this would move the photos of every stored datasets file."""
    position = int.from_bytes(hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:8]) / 2**64
    return "train" if position < 0.7 else "valid" if position < 0.85 else "test"


def linked_groups(count: int, links: Iterable[tuple[int, Hashable]]) -> list[list[int]]:
    """Group the numbers below ``count`` that share a key, directly or through others. All in ascending order."""
    groups = DisjointSet(range(count))
    first: dict[Hashable, int] = {}
    for index, key in links:
        groups.merge(first.setdefault(key, index), index)
    return sorted(sorted(group) for group in groups.subsets())


def assign_splits(records: Sequence[Record]) -> None:
    """Give a split to each record that has none."""
    links = [(index, key) for index, record in enumerate(records) for key in (record.unit, record.fingerprint) if key]
    for group in linked_groups(len(records), links):
        members = [records[index] for index in group]
        first = members[0]
        given = next((record.split for record in members if record.split), None)
        split = given or hashed_split(first.patient or without_suffix(fold(first.name)))
        for record in members:
            record.split = record.split or split
