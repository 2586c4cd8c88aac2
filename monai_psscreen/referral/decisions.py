"""A model's referral policy: from logits to probabilities, decisions and referral."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat
from scipy.special import expit, logit, logsumexp

from monai_psscreen.errors import InputError, did_you_mean
from monai_psscreen.tasks import OTHER_DISEASE, Task, Tasks

Probability = Annotated[float, Field(gt=0, lt=1)]
_BY_TASK = ("calibration", "thresholds", "threshold_grades", "grade_thresholds")


class Scaling(BaseModel):
    """A task's calibration."""

    scale: FiniteFloat = Field(gt=0)
    bias: list[FiniteFloat]

    def apply(self, logits: np.ndarray) -> np.ndarray:
        return self.scale * logits + np.array(self.bias)


class TaskPolicy(NamedTuple):
    """One task's entries in :class:`Decisions`, which make sense only together. The order is that of ``_BY_TASK``."""

    scaling: Scaling | None = None
    threshold: float | None = None
    threshold_grade: int | None = None
    grade_thresholds: list[float] | None = None

    @classmethod
    def of_the_paper(cls, task: Task) -> Self:
        """Positive above 0.5, or the likeliest grade."""
        return cls() if task.graded else cls(threshold=0.5)

    @classmethod
    def from_odds(cls, task: Task, scaling: Scaling | None, grade: int, odds: float, cuts: np.ndarray | None) -> Self:
        """The task reaches ``grade`` above these log odds, and each other grade from 1 on above its own in ``cuts``."""
        threshold = float(expit(np.clip(odds, -30, 30)))
        if cuts is None:
            return cls(scaling, threshold, grade if task.graded else None)
        thresholds = expit(np.clip(cuts, -30, 30)).tolist()
        thresholds[grade - 1] = threshold
        return cls(scaling, threshold, grade, thresholds)


class Decisions(BaseModel):
    """The referral policy, as one value. By default: positive above 0.5, the likeliest grade, and any disease refers.

    Args:
        thresholds: per task, the probability above which it is positive, or reaches its ``threshold_grades``.
        grade_thresholds: per graded task, the same for each grade from 1 on, in place of the likeliest grade.
        referral: the grade from which a task refers, for those that the user has named.
        excluded: the diseases that never refer. Every other one does, so a model cannot gain one that is ignored.
        referral_margin: how far past its threshold, in log odds, a finding must be to refer the patient.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    thresholds: dict[str, Probability] = {}
    threshold_grades: dict[str, int] = {}
    grade_thresholds: dict[str, list[Probability]] = {}
    calibration: dict[str, Scaling] = {}
    referral: dict[str, int] = {}
    excluded: list[str] = []
    referral_margin: FiniteFloat = 0.0

    @classmethod
    def default(cls, tasks: Tasks) -> "Decisions":
        """The defaults spelt out, so that a reader of ``model.json`` finds them."""
        return cls.from_parts({name: TaskPolicy.of_the_paper(task) for name, task in tasks.items()})

    @staticmethod
    def from_parts(
        parts: Mapping[str, TaskPolicy], *, referral: Mapping[str, int] | None = None, excluded: Collection[str] = ()
    ) -> "Decisions":
        fields = {
            field: {name: part[index] for name, part in parts.items() if part[index] is not None}
            for index, field in enumerate(_BY_TASK)
        }
        return Decisions.model_validate(fields | {"referral": referral or {}, "excluded": list(excluded)})

    def part(self, task: Task) -> TaskPolicy:
        return TaskPolicy(*(getattr(self, field).get(task.name) for field in _BY_TASK))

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
        for name in self.excluded:
            if name not in tasks:
                yield f"excluded: there is no task {name!r}.{did_you_mean(name, tasks)}"

    def amended(self, tasks: Tasks, *, refer: Mapping[str, int | None], exclude: Collection[str]) -> Self:
        """Let these tasks refer, each from its grade, and exclude those. The rest of the rule stays.

        The margin was fitted for the rule, so it does not carry over.
        """
        for name in (*refer, *exclude):
            if name not in tasks:
                raise InputError(f"referral: the model has no task {name!r}. It has {', '.join(tasks)}.")
            if tasks[name].quality:
                raise InputError(f"referral: {name} is about a photo's quality, so it cannot refer.")
            if name in refer and name in exclude:
                raise InputError(f"referral: {name} cannot both refer and be excluded.")
        referral = {name: grade for name, grade in self.referral.items() if name not in exclude}
        for name, given in refer.items():
            referral[name] = default_grade(name, tasks[name].num_classes) if given is None else given
            if not 1 <= referral[name] < tasks[name].num_classes:
                raise InputError(
                    f"referral: {name} needs a grade from 1 to {tasks[name].num_classes - 1}, got {given}."
                )
        excluded = [name for name in tasks if name in (*self.excluded, *exclude) and name not in refer]
        if exclude and not referral and all(name in excluded for name, task in tasks.items() if task.refers):
            raise InputError(f"referral: without {', '.join(excluded)}, nothing is left that could refer a patient.")
        return self.model_copy(update={"referral": referral, "excluded": excluded, "referral_margin": 0.0})

    def with_rule(self, rule: Mapping[str, int | None] | None, tasks: Tasks) -> Self:
        """Let only these tasks refer, in place of the stored rule."""
        if not rule:
            return self
        amended = self.amended(tasks, refer=rule, exclude=[name for name in self.rule(tasks) if name not in rule])
        return self if amended.rule(tasks) == self.rule(tasks) else amended

    def rule(self, tasks: Tasks) -> dict[str, int]:
        """The tasks that refer, each with the grade from which it does. ``normal`` refers an eye that is not normal."""
        rule = {
            name: self.referable_grade(task)
            for name, task in tasks.items()
            if name in self.referral or (task.refers and name not in self.excluded)
        }
        return rule or {next(iter(tasks)): 1}

    def rule_in_words(self, tasks: Tasks) -> str:
        rule = self.rule(tasks)
        return ", ".join(f"{name} from grade {rule[name]}" if tasks[name].graded else name for name in rule)

    def referable_grade(self, task: Task) -> int:
        return self.referral.get(task.name, default_grade(task.name, task.num_classes))

    def probabilities(self, task: Task, logits: np.ndarray) -> np.ndarray:
        """Calibrated class probabilities (photos, classes) from the task's own logits."""
        scaling = self.calibration.get(task.name)
        return task.probabilities(logits if scaling is None else scaling.apply(logits))

    def all_probabilities(self, tasks: Tasks, logits: np.ndarray) -> dict[str, np.ndarray]:
        """The same for each task, from the network's logits.

        The output of ``other_disease`` rises for any disease. It is set to 0 where a named one is found, so that the
        eye is called by that name, and so that a disease which the user has excluded does not refer under this one.
        """
        probabilities = {name: self.probabilities(task, logits[:, tasks.outputs(name)]) for name, task in tasks.items()}
        for name, task in tasks.items():
            if OTHER_DISEASE in tasks and task.rules_out_other_disease:
                lead = _lead(self._preferences(task, probabilities[name]), self.referable_grade(task))
                probabilities[OTHER_DISEASE][lead > max(self.referral_margin, 0)] = [1, 0]
        return probabilities

    def decide(self, task: Task, probabilities: np.ndarray) -> np.ndarray:
        return self._preferences(task, probabilities).argmax(-1)

    def classes(self, tasks: Tasks, logits: np.ndarray) -> dict[str, np.ndarray]:
        """Each task's decision for each photo, from the network's logits."""
        return {name: self.decide(tasks[name], own) for name, own in self.all_probabilities(tasks, logits).items()}

    def refers(self, tasks: Tasks, logits: np.ndarray) -> np.ndarray:
        """Which photos have a finding that refers."""
        return self.worst_margin(tasks, logits) > self.referral_margin

    def worst_margin(self, tasks: Tasks, logits: np.ndarray) -> np.ndarray:
        return np.max(list(self.margins(tasks, self.all_probabilities(tasks, logits)).values()), axis=0)

    def positive_rates(
        self, tasks: Tasks, classes: Mapping[str, np.ndarray], weights: np.ndarray | None = None
    ) -> dict[str, float]:
        """The share of photos that each task flags; a graded one from its referable grade on."""
        return {
            name: round(float(np.average(classes[name] >= self.referable_grade(task), weights=weights)), 4)
            for name, task in tasks.items()
        }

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
        thresholds = self.grade_thresholds.get(task.name)
        if thresholds:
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


def default_grade(name: str, num_classes: int) -> int:
    """The grade from which a task refers, unless the user names another. In retinopathy, that is moderate disease."""
    return min(2 if name == "diabetic_retinopathy" else 1, num_classes - 1)
