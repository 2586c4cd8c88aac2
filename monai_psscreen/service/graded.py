"""What the verdicts come to for each audited visit, and how many visits each stands for."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from sqlite3 import Row
from typing import NamedTuple

from monai_psscreen.referral.visits import NO_REFERRAL, REFER
from monai_psscreen.service.record import Record
from monai_psscreen.service.sheet import NO, UNGRADABLE, YES
from monai_psscreen.utils.text import fold


class GradedPhoto(NamedTuple):
    """``answer`` is empty until someone has graded it."""

    name: str
    file: str
    eye: str
    answer: str
    labels: dict[str, int]


@dataclass(kw_only=True)
class Graded:
    """A result that an audit chose.

    Args:
        decision: the model's.
        weight: how many results of its kind the audit drew from for each one that it chose.
        is_current: False once a late photo has superseded it.
    """

    result: int
    audit: int
    weight: float
    patient: str
    issuer: str
    visit: str
    date: str
    camera: str
    decision: str
    is_current: bool
    photos: list[GradedPhoto] = field(default_factory=list)
    verdicts: list[Row] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        """Empty while a photo is left to grade, unless another refers already."""
        answers = [photo.answer for photo in self.photos]
        if YES in answers:
            return REFER
        if not all(answers):
            return ""
        # As in screening, each eye must be seen; where the side is unknown, it takes two photos.
        needed = {photo.eye: 1 for photo in self.photos} | {"": min(sum(not each.eye for each in self.photos), 2)}
        clear = Counter(photo.eye for photo in self.photos if photo.answer == NO)
        return NO_REFERRAL if all(clear[eye] >= count for eye, count in needed.items()) else UNGRADABLE

    @property
    def overrules(self) -> bool:
        return self.verdict in (REFER, NO_REFERRAL) and self.verdict != self.decision

    @property
    def graders(self) -> list[str]:
        return sorted({verdict["grader"] for verdict in self.verdicts})

    @property
    def graded_on(self) -> str:
        return max((verdict["date"] for verdict in self.verdicts), default="")


def audited_visits(record: Record, *, day: str | None = None) -> list[Graded]:
    """Every result that was chosen, graded or not; or only those of the visits that were decided on a day."""
    rows = record.run(
        "SELECT draws.result, audit, weight, draws.decision, patient, issuer, visits.visit, visits.date AS visited, "
        "camera, visits.result = draws.result AS is_current, copies.name, eye, file, verdicts.* "
        "FROM copies CROSS JOIN draws USING (result) CROSS JOIN photos ON photos.id = photo "
        "CROSS JOIN visits ON visits.id = draws.visit LEFT JOIN verdicts ON copy = copies.name "
        "WHERE ?1 IS NULL OR decided_on = ?1 ORDER BY copies.name, verdicts.date, verdicts.id",
        day,
    )
    by_copy = defaultdict(list)
    for row in rows:
        by_copy[row["name"]].append(row)
    visits: dict[int, Graded] = {}
    for own in by_copy.values():
        row = own[0]
        if row["result"] not in visits:
            facts = ("result", "audit", "weight", "patient", "issuer", "visit", "camera", "decision", "is_current")
            visits[row["result"]] = Graded(date=row["visited"], **{name: row[name] for name in facts})
        latest = list({fold(each["grader"]): each for each in own if each["grader"]}.values())
        visits[row["result"]].photos.append(_agreed(row, latest))
        visits[row["result"]].verdicts += latest
    return list(visits.values())


def _agreed(copy: Row, verdicts: Sequence[Row]) -> GradedPhoto:
    """Where graders differ, a referral stands, and a label is unknown."""
    answers = {verdict["refer"] for verdict in verdicts}
    given = defaultdict(set)
    for verdict in verdicts:
        for task, label in json.loads(verdict["labels"]).items():
            given[task].add(label)
    labels = {task: min(values) for task, values in given.items() if len(values) == 1}
    answer = next((each for each in (YES, NO, UNGRADABLE) if each in answers), "")
    return GradedPhoto(copy["name"], copy["file"], copy["eye"], answer, labels)


def weigh(visits: Sequence[Graded]) -> tuple[list[tuple[Graded, float]], set[str]]:
    """The graded visits with their weights, and the decisions of which none is graded, so that figures are biased.

    The graded visits also stand for the chosen ones of the same decision that are not graded yet. An audit that nobody
    has begun is left out.
    """
    begun = {visit.audit for visit in visits if visit.verdict}
    counted = [visit for visit in visits if visit.is_current and visit.audit in begun]
    chosen: dict[str, float] = defaultdict(float)
    graded: dict[str, float] = defaultdict(float)
    for visit in counted:
        chosen[visit.decision] += visit.weight
        if visit.verdict:
            graded[visit.decision] += visit.weight
    weighed = [(each, each.weight * chosen[each.decision] / graded[each.decision]) for each in counted if each.verdict]
    return weighed, chosen.keys() - graded.keys()
