"""An evaluation's most confident mistakes: what the model missed, and its false alarms."""

from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from monai_psscreen.metrics.clinical import Cell, Cut
from monai_psscreen.metrics.scores import numbered
from monai_psscreen.reports.cut_offs import Disease, chances, cut_offs
from monai_psscreen.reports.scores_table import label_text
from monai_psscreen.tasks import NORMAL
from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.utils.previews import jpeg_uri
from monai_psscreen.utils.threads import map_in_threads
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.screened import Screened

_SIDE = 640


class Gallery(NamedTuple):
    """The worst mistakes of one kind, how many there are in all, and among how many cases."""

    kind: str
    shown: list[dict[str, Any]]
    total: int
    among: int


class Mistakes:
    def __init__(self, evaluation: Evaluation, screened: Screened, diseases: Sequence[Disease]) -> None:
        self._evaluation, self._scores, self._messages = evaluation, screened.scores, screened.messages
        self._diseases = {disease.name: disease for disease in diseases}
        self._visits = numbered(self._scores.datasets, self._scores.patients, screened.visits.ids)
        probabilities = {name: task.probabilities for name, task in self._scores.tasks.items()}
        self._margins = evaluation.decisions.margins(evaluation.model.tasks, probabilities)
        self._worst_margins = np.full(self._visits.max() + 1, -np.inf)
        np.maximum.at(self._worst_margins, self._visits, np.max(list(self._margins.values()), axis=0))

    def of(self, cell: Cell, cut: Cut | None) -> list[Gallery]:
        """Those of a task's row or, without a ``cut``, of referral. They share ``settings.mistakes`` pictures.

        A kind of mistake that the labels could not show has no gallery, since "0" would read as a success.
        """
        decisions, ill, well = cell.binary.decisions, cell.shares["sensitivity"].among, cell.shares["specificity"].among
        if cut is None:
            strength = self._worst_margins[self._visits[cell.rows]]
            kinds = {"Sent home": (ill, 0), "Sent home with a finding": (cell.shares["maybe_sent_home"].among, 0)}
            kinds["False alarms"] = well, 1
        else:
            is_quality = self._evaluation.model.tasks[cut.task].quality
            missed, false = ("Good, but failed", "Poor, but passed") if is_quality else ("Missed", "False alarms")
            strength, kinds = cell.binary.probabilities[:, 1], {missed: (ill, 0), false: (well, 1)}
        wrong = {}
        for kind, (among, decision) in kinds.items():
            found = np.flatnonzero(among & (decisions == decision))
            wrong[kind] = cell.rows[found[np.argsort(strength[found] * (-1 if decision else 1), kind="stable")]]

        in_turn = (row for rows in zip_longest(*wrong.values()) for row in rows if row is not None)
        chosen = list(islice(in_turn, self._evaluation.settings.mistakes))
        pictures = dict(zip(chosen, map_in_threads(lambda row: self._describe(row, cut), chosen), strict=True))
        return [
            Gallery(kind, [pictures[row] for row in wrong[kind] if row in pictures], len(wrong[kind]), int(among.sum()))
            for kind, (among, _) in kinds.items()
            if among.any()
        ]

    def _culprit(self, row: int) -> tuple[int, str]:
        """The visit's photo and task that came nearest to referring: of those labelled with it, if any are."""
        rule = self._evaluation.decisions.rule(self._evaluation.model.tasks)

        def rank(candidate: tuple[int, str]) -> tuple[bool, bool, bool, float]:
            photo, name = candidate
            possible = self._scores.tasks[name].possible[photo]
            classes = possible[::-1] if name == NORMAL else possible
            is_referable, may_be = not classes[: rule[name]].any(), not classes[0] and classes[rule[name] :].any()
            is_missed = self._worst_margins[self._visits[photo]] <= self._evaluation.decisions.referral_margin
            is_abnormal = is_missed and self._evaluation.records[photo].labels.get(NORMAL) == (0,)
            return is_referable, may_be, is_abnormal, self._margins[name][photo]

        photos = np.flatnonzero(self._visits == self._visits[row]).tolist()
        return max(((photo, name) for photo in photos for name in self._margins), key=rank)

    def _describe(self, row: int, cut: Cut | None) -> dict[str, Any]:
        model, decisions = self._evaluation.model, self._evaluation.decisions
        row, name = self._culprit(row) if cut is None else (row, cut.task)
        record, task, scores = self._evaluation.records[row], model.tasks[name], self._scores.tasks[name]
        margin = decisions.referral_margin if cut is None else 0
        return {
            "name": record.name,
            "patient": record.patient,
            "picture": jpeg_uri(prepare_photo(record.path, size=_SIDE, crop=model.crop, box=record.box).pixels),
            "disease": self._diseases[name],
            "has_chance": cut is None or cut.grade == decisions.referable_grade(task),
            "chance": chances(task, decisions, scores.probabilities[[row]])[0],
            "cut_off": cut_offs(task, decisions, scores.probabilities[[row]], margin=margin)[0],
            "label": label_text(scores.possible[row]).replace("|", " or "),
            "decision": scores.decisions[row],
            "warning": self._messages[row],
        }
