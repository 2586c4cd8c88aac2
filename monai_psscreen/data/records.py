"""What the datasets file turns into: one record per photo, and the problems found on the way."""

from dataclasses import dataclass, field
from pathlib import Path

from monai_psscreen.tasks import Label

__all__ = ["Problem", "Record"]


@dataclass(kw_only=True, slots=True)
class Record:
    """One labelled photo.

    Args:
        dataset: its dataset's name.
        name: its path within the dataset's folder.
        labels: the possible classes of each task that the dataset gives for it; implied labels are not added.
        split: train, valid or test.
        fingerprint: SHA-256 of the file.
    """

    dataset: str
    name: str
    path: Path
    labels: dict[str, Label]
    patient: str | None = None
    split: str = ""
    subgroups: dict[str, str] = field(default_factory=dict)
    fingerprint: str = ""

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
