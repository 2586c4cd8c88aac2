"""A model's results on labelled photos: the input of every metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE
from monai_psscreen.tasks import Tasks

NO_RESULT = -1
DECISION_CODES = {REFER: 1, RETAKE: NO_RESULT, NO_REFERRAL: 0}


class Need(IntEnum):
    """Whether the labels call for a referral. Of two eyes, the higher value counts."""

    NO = 0  # Every disease that refers is ruled out.
    UNKNOWN = 1  # No finding is labelled, but some disease that refers has no label.
    MAYBE = 2  # A finding is labelled, but not whether it is a referable one.
    YES = 3


class Visits(NamedTuple):
    """For each photo, its visit's name among the patient's visits, ``Need``, and one of ``DECISION_CODES``."""

    ids: np.ndarray
    needs: np.ndarray
    decisions: np.ndarray


class TaskScores(NamedTuple):
    """For each photo: the classes that its label allows, their probabilities, and the class decided on."""

    possible: np.ndarray
    probabilities: np.ndarray
    decisions: np.ndarray

    @property
    def known(self) -> np.ndarray:
        return (~self.possible).sum(1) > 0

    @property
    def exact(self) -> np.ndarray:
        return self.possible.sum(1) == 1

    def take(self, rows: np.ndarray) -> "TaskScores":
        return TaskScores(*(array[rows] for array in self))

    def from_grade(self, grade: int) -> "TaskScores":
        """The binary task "at least this grade". A coarse grade that spans the cut-off is unknown there."""

        def sides(array: np.ndarray) -> np.ndarray:
            return np.stack([array[:, :grade].sum(1), array[:, grade:].sum(1)], axis=1)

        return TaskScores(sides(self.possible) > 0, sides(self.probabilities), (self.decisions >= grade).astype(int))


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Results by task, and for each photo its dataset, its patient (or else itself) and its subgroups.

    Args:
        overlaps: by structure, each photo's Dice and IoU (photos, 2); NaN where they are undefined.
        weights: how many photos of the population each stands for; None if the sample is not weighted.
        visits, messages: screening's decisions, and its warning for each photo; None in training.
    """

    tasks: dict[str, TaskScores]
    datasets: np.ndarray
    patients: np.ndarray
    groups: Mapping[str, str]
    subgroups: dict[str, np.ndarray] = field(default_factory=dict)
    overlaps: dict[str, np.ndarray] = field(default_factory=dict)
    weights: np.ndarray | None = None
    visits: Visits | None = None
    messages: np.ndarray | None = None

    @classmethod
    def from_logits(
        cls,
        logits: np.ndarray,
        labels: np.ndarray,
        *,
        tasks: Tasks,
        decisions: Decisions,
        datasets: Sequence[str],
        groups: Mapping[str, str],
        patients: Sequence[str] | None = None,
        subgroups: Mapping[str, Sequence[str | None]] | None = None,
    ) -> "Scores":
        probabilities, by_task = decisions.all_probabilities(tasks, logits), {}
        for name, task in tasks.items():
            possible = task.possible(labels[:, tasks.outputs(name)])
            by_task[name] = TaskScores(possible, probabilities[name], decisions.decide(task, probabilities[name]))
        return cls(
            tasks=by_task,
            datasets=np.array(datasets, object),
            patients=np.array(range(len(logits)) if patients is None else patients, object),
            groups=groups,
            subgroups={column: np.array(values, object) for column, values in (subgroups or {}).items()},
        )

    def take(self, rows: np.ndarray) -> "Scores":
        return Scores(
            tasks={name: task.take(rows) for name, task in self.tasks.items()},
            datasets=self.datasets[rows],
            patients=self.patients[rows],
            groups=self.groups,
            subgroups={column: values[rows] for column, values in self.subgroups.items()},
            overlaps={name: values[rows] for name, values in self.overlaps.items()},
            weights=None if self.weights is None else self.weights[rows],
            visits=None if self.visits is None else Visits(*(array[rows] for array in self.visits)),
            messages=None if self.messages is None else self.messages[rows],
        )

    def sample_weights(self) -> np.ndarray:
        return np.ones(len(self.datasets)) if self.weights is None else self.weights

    def by_dataset(self) -> dict[str, np.ndarray]:
        """The rows of each dataset."""
        return {name: np.flatnonzero(self.datasets == name) for name in dict.fromkeys(self.datasets)}

    def patient_numbers(self) -> np.ndarray:
        """Each photo's patient, numbered from 0 across datasets."""
        return numbered(self.datasets, self.patients)

    def one_of_each_visit(self, rows: np.ndarray) -> np.ndarray:
        """Of a visit's photos, the one with the least weight: a visit is in a sample if any of its photos is."""
        if self.visits is None:
            return rows
        rows = rows[np.argsort(self.sample_weights()[rows], kind="stable")]
        visits = numbered(self.datasets[rows], self.patients[rows], self.visits.ids[rows])
        return np.sort(rows[np.unique(visits, return_index=True)[1]])


def numbered(*columns: np.ndarray) -> np.ndarray:
    """A number from 0 for each row, which rows with the same values share."""
    numbers: dict[tuple[object, ...], int] = {}
    return np.array([numbers.setdefault(values, len(numbers)) for values in zip(*columns, strict=True)], int)
