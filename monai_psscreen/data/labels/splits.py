"""The default split: by patient, stable as data grows, and with all copies of a photo in one split."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from monai_psscreen.data.filing.folders import without_suffix
from monai_psscreen.data.labels.cells import SPLITS, read_split
from monai_psscreen.data.labels.records import Findings, Record
from monai_psscreen.utils.text import fold

# As a dataset's split:, this asks for the default split whatever its folders are called.
BY_PATIENT = "by_patient"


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


def follow_folders(records: Iterable[Record], folders: Mapping[str, Path], findings: Mapping[str, Findings]) -> None:
    """Give records the split that a folder above them is named for.

    Args:
        folders: for each dataset whose folders are followed, the folder below which they count.
    """
    named_folder = cache(_named_folder)
    found = [(r, named_folder(r.path.parent, folders[r.dataset])) for r in records if r.dataset in folders]
    held_out = [(record, folder) for record, folder in found if folder and read_split(folder.name) != "train"]
    # A download often has only its train/ labelled, and following that would leave nothing to validate or test on.
    parents = {folder.parent for _, folder in held_out}
    datasets = {record.dataset for record, _ in held_out}
    datasets |= {record.dataset for record, folder in found if folder and folder.parent in parents}
    for record, folder in found:
        if record.dataset in datasets and folder:
            record.split = read_split(folder.name) or ""
        elif record.dataset in datasets:
            message = "photos lie outside the folders that are named for splits, and get the default split"
            findings[record.dataset].add("outside_split_folders", message, record.name, record.name, is_error=False)


def _named_folder(folder: Path, top: Path) -> Path | None:
    """The innermost that is named for a split."""
    inside = [each for each in (folder, *folder.parents) if top in each.parents]
    return next((each for each in inside if read_split(each.name)), None)


def assign_splits(
    records: Sequence[Record], together: Iterable[Iterable[Record]], shares: Sequence[float] | None = None
) -> None:
    """Give a split to each record that has none.

    Args:
        together: groups that must share a split, as the photos of a patient do.
        shares: see ``read_datasets``.
    """
    positions = {id(record): index for index, record in enumerate(records)}
    links: list[tuple[int, Hashable]] = [(index, record.unit) for index, record in enumerate(records)]
    links += [(positions[id(record)], number) for number, group in enumerate(together) for record in group]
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
