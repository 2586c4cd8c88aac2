"""The rules that turn the photos of a visit into a decision.

"No referral" means that both eyes were seen and clear. Without sides, two different photos stand for two eyes.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

REFER, NO_REFERRAL, RETAKE = "refer", "no referral", "retake"
URGENT, ROUTINE = "urgent", "routine"
LEFT, RIGHT = "left", "right"
# Two eyes that are known to differ, although not which is the left one.
FIRST, SECOND = "first", "second"
OTHER_EYE = {LEFT: RIGHT, RIGHT: LEFT, FIRST: SECOND, SECOND: FIRST}
MAX_TRIES = 3


class Outcome(Enum):
    """What a file gave. A photo is *usable* if it is ``CLEAR`` or has a ``FINDING``."""

    CLEAR = auto()
    FINDING = auto()
    POOR = auto()  # It was scored, with a warning.
    LOST = auto()  # It is damaged, missing or of doubtful origin, so it may have shown anything.
    NOT_SCREENED = auto()


@dataclass(frozen=True, kw_only=True)
class Photo:
    """One file of a visit.

    Args:
        reason: what the visit's reasons say of it.
        eye: anything but a key of ``OTHER_EYE`` is an unknown side.
        time: when it was taken, as much of ``2026-01-31T09:30:00`` as is known.
        content: equal for copies of one picture. By default the name.
        urgent: whether its finding comes before other referrals.
        unassigned: it has no patient id, and is here because of where it lies.
    """

    name: str
    outcome: Outcome
    reason: str = ""
    eye: str = ""
    time: str = ""
    content: str = ""
    urgent: bool = False
    unassigned: bool = False

    @property
    def side(self) -> str:
        return self.eye if self.eye in OTHER_EYE else ""

    @property
    def picture(self) -> str:
        return self.content or self.name


class VisitId(NamedTuple):
    """Only the patient is always known. The date is in ISO form."""

    patient: str
    issuer: str = ""
    visit: str = ""
    date: str = ""


@dataclass(frozen=True, kw_only=True)
class Visit:
    """The decision on one visit.

    Args:
        urgency: empty unless it refers.
        doubts: those of its reasons that are about the visit, and not about one file.
        eyes: of the files whose eye is known.
        replaced: for each poor or damaged file that no longer counts, the good photo in its place.
        photos: how many of its files are, or may have been, photos.
    """

    patient: str
    issuer: str
    visit: str
    date: str
    decision: str
    urgency: str
    reasons: str
    doubts: list[str]
    files: list[str]
    eyes: dict[str, str]
    replaced: dict[str, str]
    unassigned: list[str]
    photos: int


def decide_visits(
    visits: Mapping[VisitId, Sequence[Photo]], *, one_eye: bool = False, strays: bool = False
) -> list[Visit]:
    """Decide every visit. The urgent ones come first, and the others keep their order.

    Args:
        one_eye: clear a visit on one eye, if nothing shows that there is another.
        strays: whether there are photos that belong to no visit, one of which may be that other eye.
    """
    people: dict[tuple[str, str], dict[VisitId, Sequence[Photo]]] = defaultdict(dict)
    for key, photos in visits.items():
        people[key.issuer, key.patient][key] = photos
    decided: dict[VisitId, Visit] = {}
    for own in people.values():
        decided |= _decide_person(_with_damaged_files_shared(own), one_eye=one_eye, strays=strays)
    return sorted((decided[key] for key in visits if key in decided), key=lambda visit: visit.urgency != URGENT)


def _with_damaged_files_shared(visits: Mapping[VisitId, Sequence[Photo]]) -> dict[VisitId, list[Photo]]:
    """Damage can take a file's visit and leave its patient. It then counts in each visit that it may be from."""
    shared = {key: list(photos) for key, photos in visits.items()}
    on_day = defaultdict(list)
    for key in visits:
        on_day[key.date].append(key)
    for key in visits:
        if key.visit not in ("", key.date):
            continue
        candidates = on_day[key.date] if key.date else list(visits)
        homes = [other for other in candidates if other != key and other in shared]
        lost = [photo for photo in shared[key] if photo.outcome is Outcome.LOST]
        for home in homes:
            shared[home] = list(dict.fromkeys(shared[home] + lost))
        if homes and len(lost) == len(shared[key]):
            del shared[key]
    return shared


class _Eyes:
    """What one visit shows of each eye. The eye ``""`` stands for all photos whose side is unknown."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self.photos = photos
        self.tried = {photo.side for photo in photos if photo.outcome is not Outcome.NOT_SCREENED}
        usable = [photo for photo in photos if photo.outcome in (Outcome.CLEAR, Outcome.FINDING)]
        sides = {photo.picture: set[str]() for photo in usable}
        for photo in usable:
            sides[photo.picture] |= {photo.side} - {""}
        # A copy without a side shows the eye that its original is filed as, so it is no further photo. One picture
        # that is filed as both eyes shows one of them, but nobody knows which.
        self.usable: dict[str, list[Photo]] = defaultdict(list)
        for photo in usable:
            if len(sides[photo.picture]) != 1:
                self.usable[""].append(photo)
            elif photo.side:
                self.usable[photo.side].append(photo)
        counts = Counter(photo.picture for photo in self.usable[""])
        self.copies = [photo.name for photo in self.usable[""] if counts[photo.picture] > 1]
        self._different = sum(not own for own in sides.values())
        self._latest = {side: max(own, key=lambda photo: photo.time) for side, own in self.usable.items() if own}

    def is_seen(self, side: str) -> bool:
        """Where sides are unknown, it takes two different photos to rule out that an eye is unseen."""
        return side in self._latest if side else self._different >= 2

    def are_both_seen(self) -> bool:
        return self.is_seen("") or any(self.is_seen(side) and self.is_seen(other) for side, other in OTHER_EYE.items())

    def replacement(self, photo: Photo) -> Photo | None:
        """The good photo that makes up for a poor or lost one."""
        if not photo.side or photo.unassigned or not self.is_seen(photo.side):
            return None
        good = self._latest[photo.side]
        if photo.outcome is Outcome.POOR:
            return good
        # A lost file may have been the retake of that photo, or another field, unless it came first.
        known = min(len(good.time), len(photo.time))
        return good if good.time[:known] > photo.time[:known] else None

    def failed_tries(self, earlier: Mapping[str, set[str]]) -> dict[str, set[str]]:
        """The different poor pictures of each eye that is still unseen, with those of earlier visits."""
        tries = defaultdict(set, {side: set(pictures) for side, pictures in earlier.items()})
        for photo in self.photos:
            if photo.outcome is Outcome.POOR:
                tries[photo.side].add(photo.picture)
        if self.are_both_seen():
            tries.pop("", None)
        return {side: pictures for side, pictures in tries.items() if not self.is_seen(side)}


def _decide_person(visits: Mapping[VisitId, Sequence[Photo]], *, one_eye: bool, strays: bool) -> dict[VisitId, Visit]:
    seen = {key: _Eyes(photos) for key, photos in visits.items()}
    tried_on: dict[str, Counter[str]] = defaultdict(Counter)
    for key, eyes in seen.items():
        tried_on[key.date].update(eyes.tried)

    decided = {}
    earlier: dict[str, set[str]] = {}
    for key in sorted(visits, key=lambda key: (key.date, max((photo.time for photo in visits[key]), default=""))):
        eyes = seen[key]
        tries = eyes.failed_tries(earlier)
        elsewhere = set(tried_on[key.date] - Counter(eyes.tried))
        # Without a date, only a side that this visit lacks suggests that one visit was split.
        is_split = bool(elsewhere - eyes.tried - {""}) or bool(key.date and "" in elsewhere)
        lacking = _why_incomplete(eyes, tries, one_eye=one_eye, strays=strays, is_split=is_split)
        decided[key] = _decide(key, eyes, tries, lacking)
        earlier = tries if key.date and decided[key].decision == RETAKE else {}
    return decided


def _why_incomplete(
    eyes: _Eyes, tries: Mapping[str, set[str]], *, one_eye: bool, strays: bool, is_split: bool
) -> list[str] | None:
    """None if enough eyes were seen. An empty list where the files' own reasons say it all."""
    if eyes.are_both_seen():
        return None
    if not eyes.tried:
        return ["no colour fundus photo"]
    if eyes.copies:
        return [f"the same picture is filed more than once, and shows one eye only ({', '.join(eyes.copies)})"]
    sides = {photo.side for photo in eyes.photos} - {""}
    has_other_eye = len(sides) > 1 or bool(tries)
    if one_eye and any(eyes.usable.values()) and not (has_other_eye or strays or is_split):
        return None

    absent = sorted({OTHER_EYE[side] for side in eyes.tried - {""}} - eyes.tried)
    if absent:
        lacks = f"no photo {'is known to show' if '' in eyes.tried else 'of'} the {absent[0]} eye"
    elif sum(photo.outcome is not Outcome.NOT_SCREENED for photo in eyes.photos) == 1:
        lacks = "only one photo, so one eye was not seen"
    else:
        return []
    if is_split:
        return [
            f"{lacks}: the other one is filed under another visit or study, and visits are decided apart "
            "(if the exporter gives every file a study of its own, set dicom_visit to date)"
        ]
    if one_eye and strays:
        return [f"{lacks}, and a file without a patient may show it"]
    return [lacks]


def _decide(key: VisitId, eyes: _Eyes, tries: Mapping[str, set[str]], lacking: list[str] | None) -> Visit:
    photos = eyes.photos
    findings = [photo for photo in photos if photo.outcome is Outcome.FINDING]
    doubtful = [photo for photo in photos if photo.outcome in (Outcome.POOR, Outcome.LOST)]
    replaced = {}
    for photo in doubtful:
        good = eyes.replacement(photo)
        if good is not None:
            replaced[photo.name] = good.name
    standing = [photo for photo in doubtful if photo.name not in replaced]

    # Cataract and bleeding make an eye unreadable, and no number of retakes would mend that.
    poor_now = {photo.side for photo in photos if photo.outcome is Outcome.POOR}
    unreadable = [
        f"{f'the {side}' if side else 'an'} eye stayed unreadable in {len(pictures)} photos"
        for side, pictures in tries.items()
        if len(pictures) >= MAX_TRIES and side in poor_now
    ]

    if findings or unreadable:
        decision, urgency = REFER, URGENT if any(photo.urgent for photo in findings) else ROUTINE
    elif standing or lacking is not None:
        decision, urgency = RETAKE, ""
    else:
        decision, urgency = NO_REFERRAL, ""
    not_screened = [photo for photo in photos if photo.outcome is Outcome.NOT_SCREENED]
    reasons = [
        *(photo.reason for photo in findings),
        *unreadable,
        *(photo.reason for photo in standing),
        *(lacking or []),
        *(f"{photo.reason}, replaced by {replaced[photo.name]}" for photo in doubtful if photo.name in replaced),
        *(photo.reason for photo in not_screened),
    ]
    return Visit(
        **key._asdict(),
        decision=decision,
        urgency=urgency,
        reasons="; ".join(filter(None, reasons)),
        doubts=unreadable + (lacking or []),
        files=[photo.name for photo in photos],
        eyes={photo.name: photo.eye for photo in photos if photo.eye},
        replaced=replaced,
        unassigned=[photo.name for photo in photos if photo.unassigned],
        photos=len(photos) - len(not_screened),
    )
