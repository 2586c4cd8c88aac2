"""The results of screening, per photo and per visit."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from monai_psscreen.data.filing.roster import Roster, may_be_eye
from monai_psscreen.data.filing.sides import side_of_name
from monai_psscreen.data.folder_dataset import NOT_SCREENED, OK, PhotoResult
from monai_psscreen.data.labels.duplicates import alike
from monai_psscreen.errors import first_few
from monai_psscreen.networks.meters.finder import UNSURE_BELOW
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.visits import (
    NO_REFERRAL,
    REFER,
    RETAKE,
    ROUTINE,
    URGENT,
    Outcome,
    Photo,
    Visit,
    VisitId,
    decide_visits,
)
from monai_psscreen.store import StoredModel
from monai_psscreen.structures import CUP_TO_DISC, has_cup_and_disc
from monai_psscreen.tasks import NORMAL, Task
from monai_psscreen.transforms.quality import MAY_BE_DISEASE
from monai_psscreen.utils.spreadsheet import as_path
from monai_psscreen.workflows.shift_report import check_shift

OUTLYING = "unlike both the training photos and the others here"
POOR_QUALITY, NO_DISC = "too poor to be read with confidence", "the optic disc was not found, so it was not judged"
NO_CLOSE_UP = "a part of the eye that the model looks at was not found, so it was not judged"
DISPUTED = "its table row, header or name disagree on which eye it shows"
# These warnings do not block a referral: disease can cause them, as cataract does, or only the side is in doubt.
_LET_REFER = (*MAY_BE_DISEASE, OUTLYING, POOR_QUALITY, NO_DISC, NO_CLOSE_UP, DISPUTED)
MISSING = "missing from the folder"
# On the ICDR scale, grade 3 is severe and grade 4 is proliferative.
_URGENT_GRADES = {"diabetic_retinopathy": 3}

VISIT_COLUMNS = ("patient", "decision", "reasons", "photos", "visit", "date", "urgency")
_FILING_COLUMNS = ("patient", "issuer", "visit", "date", "time")
# The columns of predictions.csv that hold no numbers.
TEXT_COLUMNS = ("image", "status", "message", "mask", "eye", *_FILING_COLUMNS, "fingerprint", "decision", "model")


def probability_columns(name: str, num_classes: int) -> dict[str, int]:
    """Each column's name, and the class whose probability it holds."""
    if num_classes == 2:
        return {f"{name}_probability": 1}
    return {f"{name}_probability_{grade}": grade for grade in range(num_classes)}


class Predictions:
    """Probabilities and decisions for files. Arrays have a row for each, meaningless where a task was not judged.

    Args:
        masks: the path of each file's mask, if masks were written.
        roster: the files' patients, visits and eyes.
        one_eye: whether one eye may clear a visit.

    Attributes:
        judged: for each task, which files have a result.
    """

    def __init__(
        self,
        results: Sequence[PhotoResult],
        model: StoredModel,
        decisions: Decisions,
        *,
        masks: Mapping[str, str] | None = None,
        roster: Roster | None = None,
        one_eye: bool = False,
    ) -> None:
        self.results = list(results)
        self.model = model
        self.tasks = tasks = model.tasks
        self.decisions = decisions
        self._model_id = model.info.id
        self._measured = [CUP_TO_DISC] if has_cup_and_disc(model.structures) else []
        self._masks, self.roster, self._one_eye = masks, roster or Roster(), one_eye
        blank = np.zeros(tasks.num_outputs, np.float32)
        logits = np.array([blank if result.logits is None else result.logits for result in results])
        logits = logits.reshape(-1, tasks.num_outputs)
        self.probabilities = decisions.all_probabilities(tasks, logits)
        self.classes = {name: decisions.decide(task, self.probabilities[name]) for name, task in tasks.items()}
        self.margins = decisions.margins(tasks, self.probabilities)
        self.judged = {name: np.array([result.status == OK for result in results], bool) for name in tasks}

        self._may_show_disease: list[str] = []
        for index, result in enumerate(results):
            if result.status == OK:
                self._review(index)
            if result.name in self.roster.other_exams:
                self._set_aside(index)

        if self.roster.visits:
            _match_copies([result for result in self.results if result.status == OK and not result.message])
        self._scored = np.array([result.status == OK for result in self.results], bool)
        described = [result for result in self.results if result.pooled_features]
        pooled_features = np.array([result.pooled_features for result in described]) if described else None
        self.shift = check_shift(
            model, decisions, {name: each[self._scored] for name, each in self.classes.items()}, pooled_features
        )
        if model.info.reference and pooled_features is not None:
            for result in compress(described, model.info.reference.outliers(pooled_features)):
                result.warn(OUTLYING)

    def mark_outlying(self, names: set[str]) -> None:
        """For the service, which compares a photo with more than these files. Call it before asking for decisions."""
        for result in self.results:
            if result.name in names:
                result.warn(OUTLYING)

    def _review(self, index: int) -> None:
        """Add the warnings that follow from a photo's scores and filing."""
        result = self.results[index]
        if any(task.quality and not self.classes[name][index] for name, task in self.tasks.items()):
            result.warn(POOR_QUALITY)
        confidence = result.measurements.get("disc_confidence")
        if result.lacks_disc or (confidence is not None and confidence < UNSURE_BELOW):
            result.warn(NO_DISC)
            if CUP_TO_DISC in result.measurements:
                result.measurements[CUP_TO_DISC] = None
            self._leave_unjudged(index, [name for name, task in self.tasks.items() if task.view == "disc"])
        # Where another close-up misses its landmark, the network gives its outputs a constant too.
        for measured, value in result.measurements.items():
            outputs = self.model.info.network.arguments.get(measured.replace("_confidence", "_outputs"))
            if measured.endswith("_confidence") and outputs and (value or 0) < UNSURE_BELOW:
                result.warn(NO_CLOSE_UP)
                self._leave_unjudged(index, [name for name in self.tasks if self.tasks.outputs(name).start in outputs])
        if self.roster.filing(result.name).is_disputed:
            result.warn(DISPUTED)

    def _set_aside(self, index: int) -> None:
        """A header may be wrong. So the file was scored all the same, and a finding in it is made known."""
        name = self.results[index].name
        message = self.roster.other_exams[name]
        if self.refers(index):
            message += f", which may show {self._findings(index)}"
            self._may_show_disease.append(name)
        self.results[index] = PhotoResult(name=name, status=NOT_SCREENED, message=message)
        self._leave_unjudged(index, list(self.tasks))

    def _leave_unjudged(self, index: int, tasks: Sequence[str]) -> None:
        for name in tasks:
            self.judged[name][index] = False
            self.classes[name][index] = 0
            if name in self.margins:
                self.margins[name][index] = -np.inf

    @cached_property
    def referable(self) -> np.ndarray:
        """Which photos have a finding that refers."""
        past = np.max(list(self.margins.values()), axis=0) > self.decisions.referral_margin
        return past & self._scored

    def past_cut_off(self, index: int) -> list[str]:
        """The tasks of the referral rule that a photo shows. A blank one shows none, whatever its scores."""
        if self.results[index].status != OK or self.results[index].message == "blank":
            return []
        return [name for name, margins in self.margins.items() if margins[index] > self.decisions.referral_margin]

    def refers(self, index: int) -> bool:
        """Whether a photo shows such a task, and is good enough to refer its patient."""
        return self.results[index].message in ("", *_LET_REFER) and bool(self.past_cut_off(index))

    def decision(self, index: int) -> str:
        """For a photo taken alone. Empty for a file that is no photo."""
        result = self.results[index]
        is_note = result.status != OK and not may_be_eye(result.name) and not self.roster.filing(result.name).patient
        if result.status == NOT_SCREENED or is_note:
            return ""
        if self.refers(index):
            return REFER
        return RETAKE if result.message else NO_REFERRAL

    def urgency(self, index: int) -> str:
        """Empty for a photo that does not refer."""
        if not self.refers(index):
            return ""
        graded = [name for name in self.past_cut_off(index) if name in _URGENT_GRADES]
        return URGENT if any(self.classes[name][index] >= _URGENT_GRADES[name] for name in graded) else ROUTINE

    def eye(self, name: str) -> str:
        return self.roster.filing(name).eye

    def finding(self, task: Task, index: int) -> str:
        """A task's result in words, for a photo that it refers."""
        if task.name == NORMAL:
            return "not normal"
        grade = int(self.classes[task.name][index])
        if not task.graded:
            return task.name
        referable = self.decisions.referable_grade(task)
        return f"{task.name} grade {grade}" if grade >= referable else f"{task.name} near grade {referable}"

    def _findings(self, index: int) -> str:
        return ", ".join(self.finding(self.tasks[task], index) for task in self.past_cut_off(index))

    @cached_property
    def visits(self) -> list[Visit] | None:
        """None without patient ids."""
        roster = self.roster
        if not roster.visits:
            return None
        scored = defaultdict(list)  # Files from several folders may share a name.
        for index, result in enumerate(self.results):
            scored[result.name].append(self._photo(index))
        photos: dict[VisitId, list[Photo]] = defaultdict(list)
        for key, names in roster.visits.items():
            for name in names:
                photos[key] += scored.get(name) or [self._missing(name)]
            for name in roster.unassigned.get(key, []):
                photos[key] += map(_as_unassigned, scored[name])
        return decide_visits(photos, one_eye=self._one_eye, strays=roster.has_strays())

    def _photo(self, index: int) -> Photo:
        result, found = self.results[index], self._findings(index)
        if result.status == NOT_SCREENED:
            outcome, said = Outcome.NOT_SCREENED, f"{NOT_SCREENED} ({result.message})"
        elif self.refers(index):
            outcome, said = Outcome.FINDING, found + (f" ({result.message})" if result.message else "")
        elif result.message:
            is_try = result.status == OK and result.message != DISPUTED
            outcome = Outcome.POOR if is_try else Outcome.LOST
            said = result.message + (f", may show {found}" if found else "")
        else:
            outcome, said = Outcome.CLEAR, "clear"
        return Photo(
            name=result.name,
            outcome=outcome,
            reason=f"{self._label(result.name)}: {said}",
            eye=self.eye(result.name),
            time=self.roster.filing(result.name).time,
            content=result.fingerprint,
            urgent=self.urgency(index) == URGENT,
        )

    def _missing(self, name: str) -> Photo:
        reason = f"{self._label(name)}: {MISSING}"
        return Photo(
            name=name, outcome=Outcome.LOST, reason=reason, eye=self.eye(name), time=self.roster.filing(name).time
        )

    def _label(self, name: str) -> str:
        """A file's name, with its eye unless the name says that."""
        eye = self.eye(name)
        return as_path(name) + (f" ({eye})" if eye and eye != side_of_name(name) else "")

    @property
    def without_patient(self) -> list[str]:
        """The files that may be photos and have no patient, where others have one."""
        return self.roster.without_patient

    @property
    def file_warnings(self) -> list[str]:
        """The run's warnings that name files."""
        warnings = []
        if self.without_patient:
            warnings.append(
                f"{len(self.without_patient)} photo(s) belong to no patient, and decide no row of patients.csv: "
                f"{first_few(self.without_patient)}."
            )
        strays = set(self.without_patient)
        ill = [result.name for index, result in enumerate(self.results) if result.name in strays and self.refers(index)]
        if ill:
            warnings[-1] += f" {len(ill)} of those need a referral, so find out whose they are: {first_few(ill)}."
        if self._may_show_disease:
            warnings.append(
                f"{len(self._may_show_disease)} file(s) were not screened because of their headers, but look like "
                f"colour photos with a finding. Have them read: {first_few(self._may_show_disease)}."
            )
        return warnings

    def summary(self) -> dict[str, Any]:
        """The content of ``summary.json``. ``referred`` is a share of the visits or, without any, of the photos."""
        statuses = Counter(result.status for result in self.results)
        visits = Counter(visit.decision for visit in self.visits or [])
        referred, everyone = (visits[REFER], visits.total()) if visits else (int(self.referable.sum()), statuses[OK])
        return self.shift.as_json() | {
            "warnings": self.shift.warnings + self.file_warnings,
            "model_id": self._model_id,
            "referred": round(referred / everyone, 4) if everyone else None,
            "photos": {
                "scored": statuses[OK],
                "not_scored": len(self.results) - statuses[OK],
                "not_screened": statuses[NOT_SCREENED],
                "with_warning": sum(result.status == OK and bool(result.message) for result in self.results),
                "referable": int(self.referable.sum()),
            },
            "patients": {each: visits[each] for each in (REFER, RETAKE, NO_REFERRAL)} if visits else None,
            "photos_without_patient": self.without_patient,
        }

    @cached_property
    def columns(self) -> dict[str, Sequence[object]]:
        """The columns of ``predictions.csv``."""
        results = self.results
        columns: dict[str, Sequence[object]] = {
            "image": [as_path(result.name) for result in results],
            "status": [result.status for result in results],
            "message": [result.message for result in results],
        }
        for name, task in self.tasks.items():
            columns[name] = _where(self.judged[name], self.classes[name].tolist())
            for column, grade in probability_columns(name, task.num_classes).items():
                columns[column] = _where(self.judged[name], self.probabilities[name][:, grade].round(6).tolist())
        for name in dict.fromkeys([*self._measured, *(name for result in results for name in result.measurements)]):
            columns[name] = _where(self._scored, [result.measurements.get(name) for result in results])
        if self._masks:
            columns["mask"] = _where(self._scored, [self._masks[result.name] for result in results])

        filings = [self.roster.filing(result.name) for result in results]
        for name in ("eye", *_FILING_COLUMNS):
            cells = [getattr(filing, name) or None for filing in filings]
            if any(cells):
                columns[name] = cells
        if self.roster.visits:
            columns["fingerprint"] = [result.fingerprint or None for result in results]
        columns["decision"] = [self.decision(index) or None for index in range(len(results))]
        columns["model"] = [self._model_id] * len(results)
        return columns

    @cached_property
    def visit_columns(self) -> dict[str, Sequence[object]]:
        """The columns of ``patients.csv``."""
        visits = self.visits or []
        columns: dict[str, Sequence[object]] = {
            name: [getattr(visit, name) for visit in visits] for name in VISIT_COLUMNS
        }
        columns["model"] = [self._model_id] * len(visits)
        if any(visit.issuer for visit in visits):
            columns["issuer"] = [visit.issuer for visit in visits]
        return columns


def _match_copies(good: Sequence[PhotoResult]) -> None:
    """Give a photo's resized and re-encoded copies its fingerprint, so that none passes for the other eye.

    Poor photos are left apart, because retakes of a cloudy eye look alike and must still add up to a referral.
    """
    groups = alike([list(map(bytes.fromhex, result.sketches)) for result in good], people=[None] * len(good))
    first: dict[int, str] = {}
    for result, group in zip(good, groups.tolist(), strict=True):
        result.fingerprint = first.setdefault(group, result.fingerprint)


def _where(present: np.ndarray, values: Sequence[object]) -> list[object]:
    return [value if is_present else None for value, is_present in zip(values, present, strict=True)]


def _as_unassigned(photo: Photo) -> Photo:
    """It may be someone else's, so it can neither clear nor refer this patient."""
    reason = f"{photo.reason} (it has no patient id, but may be this patient's)"
    return replace(photo, outcome=Outcome.LOST, reason=reason, unassigned=True)
