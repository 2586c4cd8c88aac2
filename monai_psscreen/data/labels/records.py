"""What the datasets file turns into: one record per photo, and the problems found on the way."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from monai_psscreen.errors import first_few
from monai_psscreen.tasks import Label
from monai_psscreen.transforms.masks import read_mask
from monai_psscreen.transforms.preparation import BoxChoice


@dataclass(slots=True)
class MaskFile:
    """A photo's mask, and the structure that each of its values stands for."""

    path: Path
    values: Mapping[int, str]
    fingerprint: str = ""

    def read(self, structures: Sequence[str], size: tuple[int, int]) -> np.ndarray:
        return read_mask(self.path, self.values, structures, size=size)


@dataclass(kw_only=True, slots=True)
class Record:
    """One labelled photo.

    Args:
        dataset: its dataset's name.
        name: its path within the dataset's folder.
        labels: the possible classes of each task that the dataset gives for it; implied labels are not added.
        split: train, valid or test.
        eye: the table's column for it, or the DICOM file's laterality; empty if neither says which eye it is.
        details: its ``visit``, ``date`` and ``eye`` as its row or name gives them, where they are given.
        weight: how many photos of the population it stands for, if the dataset is a weighted sample.
        fingerprint: SHA-256 of the file.
        sketches: hashes of what it shows, which its resized, mirrored and turned copies nearly share.
        box: the part of the photo to use, or ``DISC`` for the optic disc, wherever it is found.
    """

    dataset: str
    name: str
    path: Path
    labels: dict[str, Label]
    patient: str | None = None
    eye: str = ""
    split: str = ""
    subgroups: dict[str, str] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)
    weight: float = 1.0
    fingerprint: str = ""
    sketches: tuple[bytes, ...] = ()
    mask: MaskFile | None = None
    box: BoxChoice | None = None

    @property
    def unit(self) -> tuple[str, str]:
        """What counts as one person: the patient, or else the photo."""
        return self.dataset, self.name if self.patient is None else self.patient

    def __str__(self) -> str:
        return f"{self.dataset}/{self.name}"


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Something wrong with the data. An error stops training; a warning does not."""

    kind: str
    message: str
    images: tuple[str, ...] = ()
    is_error: bool = True


@dataclass
class Findings:
    """What reading gives besides records. Rows with the same fault share one message."""

    left_out: Counter[str] = field(default_factory=Counter)
    corrected: set[tuple[Path, str]] = field(default_factory=set)
    _faults: dict[tuple[str, str, bool], list[tuple[str, str]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, kind: str, message: str, where: str = "", image: str = "", *, is_error: bool = True) -> None:
        self._faults[kind, message, is_error].append((where, image))

    def problems(self) -> Iterator[Problem]:
        for (kind, message, is_error), cases in self._faults.items():
            places = list(dict.fromkeys(where for where, _ in cases if where))
            yield Problem(
                kind=kind,
                message=f"{message}. See {first_few(places, most=10, separator='; ')}." if places else f"{message}.",
                images=tuple(image for _, image in cases if image),
                is_error=is_error,
            )
