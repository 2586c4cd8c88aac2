"""From logits to probabilities, decisions and referral."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat
from scipy.special import expit, logit, logsumexp

from monai_psscreen.errors import InputError, did_you_mean
from monai_psscreen.tasks import REFERABLE_GRADES, Task, Tasks

Probability = Annotated[float, Field(gt=0, lt=1)]
_BY_TASK = ("thresholds", "threshold_grades", "grade_thresholds", "calibration")


class Scaling(BaseModel):
    """A task's calibration: ``scale * logits + bias``."""

    scale: FiniteFloat = Field(gt=0)
    bias: list[FiniteFloat]


class Decisions(BaseModel):
    """How a model's logits become results. By default: positive above 0.5, and the likeliest grade.

    Args:
        thresholds: per task, the probability above which it is positive, or reaches its ``threshold_grades``.
        grade_thresholds: per graded task, the same for each grade from 1 on, in place of the likeliest grade.
        referral: per task, the grade from which a patient is referred; empty for the default rule.
        referral_margin: how far past its threshold, in log odds, a finding must be to refer the patient.
    """

    model_config = ConfigDict(extra="forbid")

    thresholds: dict[str, Probability] = {}
    threshold_grades: dict[str, int] = {}
    grade_thresholds: dict[str, list[Probability]] = {}
    calibration: dict[str, Scaling] = {}
    referral: dict[str, int] = {}
    referral_margin: FiniteFloat = 0.0

    @classmethod
    def default(cls, tasks: Tasks) -> "Decisions":
        """The defaults spelt out, so that a reader of ``model.json`` finds them."""
        return cls(thresholds={name: 0.5 for name, task in tasks.items() if not task.graded})

    def faults(self, tasks: Tasks) -> Iterator[str]:
        """Where these decisions do not fit the tasks."""
        for field in (*_BY_TASK, "referral"):
            for name, value in getattr(self, field).items():
                if name not in tasks:
                    yield f"{field}: there is no task {name!r}.{did_you_mean(name, tasks)}"
                elif isinstance(value, Scaling) and len(value.bias) != tasks[name].num_outputs:
                    yield f"calibration.{name}: expected {tasks[name].num_outputs} bias(es), got {len(value.bias)}."
                elif isinstance(value, list) and len(value) != tasks[name].num_classes - 1:
                    yield f"{field}.{name}: expected {tasks[name].num_classes - 1} of them, got {len(value)}."
                elif isinstance(value, int) and not 1 <= value < tasks[name].num_classes:
                    yield f"{field}.{name}: expected a grade from 1 to {tasks[name].num_classes - 1}, got {value}."

    def with_rule(self, rule: Mapping[str, int | None] | None, tasks: Tasks) -> Self:
        """Use another referral rule. The margin was fitted for the stored one, so it does not carry over."""
        grades = {}
        for name, given in (rule or {}).items():
            if name not in tasks:
                raise InputError(f"referral: the model has no task {name!r}. It has {', '.join(tasks)}.")
            if tasks[name].quality:
                raise InputError(f"referral: {name} is about a photo's quality, so it cannot refer.")
            grades[name] = grade = _default_grade(tasks[name]) if given is None else given
            if not 1 <= grade < tasks[name].num_classes:
                raise InputError(
                    f"referral: {name} needs a grade from 1 to {tasks[name].num_classes - 1}, got {grade}."
                )
        if not grades or grades == self.rule(tasks):
            return self
        return self.model_copy(update={"referral": grades, "referral_margin": 0.0})

    def set_threshold(self, task: Task, grade: int, odds: float) -> None:
        """The task reaches ``grade`` above these log odds."""
        self.thresholds[task.name] = float(expit(np.clip(odds, -30, 30)))
        if task.graded:
            self.threshold_grades[task.name] = grade
            self.grade_thresholds.pop(task.name, None)

    def set_grade_thresholds(self, task: Task, odds: np.ndarray) -> None:
        """The task reaches each grade from 1 on above its own log odds."""
        grade = self.referable_grade(task)
        self.set_threshold(task, grade, odds[grade - 1])
        self.grade_thresholds[task.name] = expit(np.clip(odds, -30, 30)).tolist()

    def rule(self, tasks: Tasks) -> dict[str, int]:
        """The referral rule; by default any disease. In a rule, ``normal`` refers an eye that is not normal."""
        diseases = {name: _default_grade(task) for name, task in tasks.items() if task.refers}
        return self.referral or diseases or {next(iter(tasks)): 1}

    def referable_grade(self, task: Task) -> int:
        return self.referral.get(task.name, _default_grade(task))

    def probabilities(self, task: Task, logits: np.ndarray) -> np.ndarray:
        """Calibrated class probabilities (photos, classes) from the task's own logits."""
        scaling = self.calibration.get(task.name)
        return task.probabilities(logits if scaling is None else scaling.scale * logits + np.array(scaling.bias))

    def decide(self, task: Task, probabilities: np.ndarray) -> np.ndarray:
        return self._preferences(task, probabilities).argmax(-1)

    def classes(self, tasks: Tasks, logits: np.ndarray) -> dict[str, np.ndarray]:
        """Each task's decision for each photo, from the network's logits."""
        return {
            name: self.decide(task, self.probabilities(task, logits[:, tasks.outputs(name)]))
            for name, task in tasks.items()
        }

    def refers(self, tasks: Tasks, logits: np.ndarray) -> np.ndarray:
        """Which photos have a finding that refers."""
        return self.worst_margin(tasks, logits) > self.referral_margin

    def worst_margin(self, tasks: Tasks, logits: np.ndarray) -> np.ndarray:
        probabilities = {name: self.probabilities(task, logits[:, tasks.outputs(name)]) for name, task in tasks.items()}
        return np.max(list(self.margins(tasks, probabilities).values()), axis=0)

    def positive_rates(self, tasks: Tasks, classes: Mapping[str, np.ndarray]) -> dict[str, float]:
        """The share of photos that each task flags; a graded one from its referable grade on."""
        return {
            name: round(float(np.mean(classes[name] >= self.referable_grade(task))), 4) for name, task in tasks.items()
        }

    def keeping(self, other: "Decisions", names: Collection[str]) -> "Decisions":
        """With another model's referral, and with its thresholds and calibration for these tasks."""
        kept = {
            field: getattr(self, field)
            | {name: value for name, value in getattr(other, field).items() if name in names}
            for field in _BY_TASK
        }
        return Decisions(**kept, referral=other.referral, referral_margin=other.referral_margin)

    def margins(self, tasks: Tasks, probabilities: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For each task of the rule, how far each photo is past the point where its decision would refer it."""
        margins = {}
        for name, grade in self.rule(tasks).items():
            lead = _lead(self._preferences(tasks[name], probabilities[name]), grade)
            margins[name] = lead if tasks[name].refers else -lead
        return margins

    def _preferences(self, task: Task, probabilities: np.ndarray) -> np.ndarray:
        """Log probabilities, with the classes above the threshold shifted so that they win exactly when it is met."""
        scores = _log(probabilities)
        if thresholds := self.grade_thresholds.get(task.name):
            past = [log_odds(probabilities, grade) - logit(each) for grade, each in enumerate(thresholds, 1)]
            scores = np.cumsum([np.zeros(len(scores)), *past], axis=0).T
        if task.name in self.thresholds:
            grade = self.threshold_grades.get(task.name, 1)
            past_threshold = log_odds(probabilities, grade) - logit(self.thresholds[task.name])
            scores[:, grade:] += (past_threshold - _lead(scores, grade))[:, None]
        return scores


def log_odds(probabilities: np.ndarray, grade: int) -> np.ndarray:
    """The log odds that the class is at least ``grade``."""
    scores = _log(probabilities)
    return logsumexp(scores[:, grade:], axis=1) - logsumexp(scores[:, :grade], axis=1)


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo(float).tiny))


def _lead(scores: np.ndarray, grade: int) -> np.ndarray:
    return scores[:, grade:].max(1) - scores[:, :grade].max(1)


def _default_grade(task: Task) -> int:
    return min(REFERABLE_GRADES.get(task.name, 1), task.num_classes - 1)
