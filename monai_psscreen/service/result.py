"""A visit's result. It holds all that its files say, so that they can be written without the model."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from monai_psscreen.data.filing.patients import Filing
from monai_psscreen.referral.visits import Visit

NOTICE = "Unverified research output. Not a medical device, and no diagnosis."


class Disease(BaseModel):
    """A task that refers. A graded one has the names of its ``grades``, and refers ``from_grade`` on."""

    task: str
    title: str
    from_grade: int | None
    grades: list[str]


class Finding(BaseModel):
    """One disease in one photo. It is ``marked`` if its chance passes the cut-off."""

    chance: float
    cut_off: float
    grade: int
    marked: bool


class ResultPhoto(BaseModel):
    """A file of the visit.

    Args:
        findings: by task, for those that were judged.
        refers: whether it has a marked finding, and is good enough to refer.
    """

    id: int
    name: str
    file: str
    filing: Filing
    other_exam: str
    is_scored: bool
    message: str
    refers: bool
    findings: dict[str, Finding]
    measurements: dict[str, float | None]


class EyeFinding(NamedTuple):
    """The worst of an eye's findings of a disease. None if no photo is good enough to tell."""

    disease: Disease
    finding: Finding | None


class Result(BaseModel):
    """One version of a visit's result.

    Args:
        uid: of its structured report. It follows from ``inputs`` and from the result that it ``supersedes``.
        inputs: a hash of the model, the pictures and the decision.
        notes: what a reader must know of the model.
    """

    uid: str
    inputs: str
    version: int
    supersedes: str | None
    made: datetime
    model: str
    visit: Visit
    diseases: list[Disease]
    notes: list[str]
    photos: list[ResultPhoto]

    @property
    def headline(self) -> str:
        return f"{self.visit.decision} ({self.visit.urgency})" if self.visit.urgency else self.visit.decision

    def own_photos(self) -> list[ResultPhoto]:
        """Those that were scored, and are known to be this patient's."""
        return [photo for photo in self.photos if photo.is_scored and photo.name not in self.visit.unassigned]

    def eyes(self) -> dict[str, list[ResultPhoto]]:
        """Both eyes, with or without photos, and any photos of unknown side under an empty name."""
        eyes: dict[str, list[ResultPhoto]] = {"right": [], "left": []}
        for photo in self.own_photos():
            eyes.setdefault(photo.filing.eye if photo.filing.eye in eyes else "", []).append(photo)
        return eyes

    def findings(self, photos: list[ResultPhoto]) -> Iterator[EyeFinding]:
        """As in the decision, a photo with a warning can show a disease, but never its absence."""
        for disease in self.diseases:
            trusted = [
                photo.findings[disease.task]
                for photo in photos
                if disease.task in photo.findings
                and (not photo.message or (photo.refers and photo.findings[disease.task].marked))
            ]
            yield EyeFinding(
                disease, max(trusted, key=lambda each: (each.marked, each.grade, each.chance), default=None)
            )
