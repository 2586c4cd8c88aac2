"""A model's results on labelled photos: the input of every metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from monai_psscreen.decisions import Decisions
from monai_psscreen.tasks import Tasks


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
    """

    tasks: dict[str, TaskScores]
    datasets: np.ndarray
    patients: np.ndarray
    groups: Mapping[str, str]
    subgroups: dict[str, np.ndarray] = field(default_factory=dict)
    overlaps: dict[str, np.ndarray] = field(default_factory=dict)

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
        )

    def by_dataset(self) -> dict[str, np.ndarray]:
        """The rows of each dataset."""
        return {name: np.flatnonzero(self.datasets == name) for name in dict.fromkeys(self.datasets)}

    def patient_numbers(self) -> np.ndarray:
        """Each photo's patient, numbered from 0 across datasets."""
        numbers: dict[tuple[str, str], int] = {}
        units = zip(self.datasets, self.patients, strict=True)
        return np.array([numbers.setdefault(unit, len(numbers)) for unit in units], int)
