"""The photos that a referral policy is fitted on, and what their labels say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from monai_psscreen.referral.thresholds import MIN_CASES
from monai_psscreen.tasks import NORMAL, Task, Tasks

YES_NO_HINT = (
    "In a graded disease, 1 is read as grade 1. If it means yes, list the grades that it may be, as in "
    "values: {1: [1, 2, 3, 4]}."
)


class Cases(NamedTuple):
    """Which photos are positive for a task, and which are negative. The others have no label."""

    positive: np.ndarray
    negative: np.ndarray

    @classmethod
    def of(cls, possible: np.ndarray, grade: int) -> Self:
        """From the classes that each label allows (photos, classes), for a task that counts from ``grade``.

        A label that only says "has the disease" is a positive. Such an eye may be referable, so it must be found.
        """
        positive = ~possible[:, 0] & possible[:, grade:].any(1)
        return cls(positive, ~possible.all(1) & ~positive)

    @property
    def enough(self) -> bool:
        return bool(min(self.positive.sum(), self.negative.sum()) >= MIN_CASES)

    def among(self, photos: np.ndarray) -> "Cases":
        return Cases(self.positive & photos, self.negative & photos)


def possible_classes(tasks: Tasks, labels: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """For each task, the classes that each photo's label allows. A normal eye has no disease."""
    codes = np.stack([tasks.encode(tasks.complete(each)) for each in labels])
    return {name: task.possible(codes[:, tasks.outputs(name)]) for name, task in tasks.items()}


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Scored photos, with whatever labels they have. Every array has a row for each photo.

    Args:
        earlier_logits: from the weights that the earlier policy was fitted with. Their tasks come first in ``tasks``.
        possible: see :func:`possible_classes`.
        held_out: which photos the weights were not trained on.
        weights: how many photos of the population each stands for.
    """

    tasks: Tasks
    logits: np.ndarray
    earlier_logits: np.ndarray
    possible: dict[str, np.ndarray]
    held_out: np.ndarray
    sites: np.ndarray
    weights: np.ndarray

    @classmethod
    def for_calibration(
        cls, tasks: Tasks, logits: np.ndarray, labels: Sequence[Mapping[str, Any]], weights: Sequence[float] = ()
    ) -> Self:
        """Of one site, for weights that stay as they are."""
        possible, everyone = possible_classes(tasks, labels), np.ones(len(logits), bool)
        return cls(
            tasks=tasks,
            logits=logits,
            earlier_logits=logits,
            possible=possible,
            held_out=everyone,
            sites=everyone,
            weights=np.array(weights or everyone, float),
        )

    def effective_size(self, photos: np.ndarray) -> int:
        """Kish's: how many photos of equal weight would tell as much as these."""
        weights = self.weights[photos]
        return round(weights.sum() ** 2 / (weights @ weights))

    def unweighted(self, photos: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Rows that stand for these photos without weights: their effective number, evenly spread over the scores."""
        rows = np.flatnonzero(photos)
        if len(np.unique(self.weights[rows])) < 2:
            return rows
        rows = rows[np.argsort(scores[rows])]
        shares, size = self.weights[rows].cumsum() / self.weights[rows].sum(), max(self.effective_size(photos), 2)
        return rows[np.searchsorted(shares, np.arange(size) / size, "right")]

    def is_new(self, task: Task) -> bool:
        """Whether the earlier weights had no output for it."""
        return self.tasks.outputs(task.name).start >= self.earlier_logits.shape[1]

    def photos_for(self, cases: Cases) -> np.ndarray:
        """Training photos flatter a model, so they count only where the held-out ones have too few cases."""
        if cases.among(self.held_out).enough:
            return self.held_out
        return np.ones_like(self.held_out)

    def without_findings(self) -> np.ndarray:
        """Which photos have no label that says that something is wrong with the eye."""
        healthy = np.ones_like(self.held_out)
        for name, task in self.tasks.items():
            if name == NORMAL or task.refers:
                healthy &= self.possible[name][:, int(name == NORMAL)]
        return healthy
