"""All figures of an evaluation: the paper's, the screening ones and referral, overall and by subgroup."""

from collections.abc import Iterator

import numpy as np

from monai_psscreen._text import fold_identifier
from monai_psscreen.decisions import Decisions
from monai_psscreen.metrics.bootstrap import Estimate, bootstrap
from monai_psscreen.metrics.referral import REFERRAL, referral_scores
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.metrics.summary import Key, Statistics, paper_statistics
from monai_psscreen.metrics.weighted import classification_metrics, screening_metrics
from monai_psscreen.tasks import Tasks

MAX_SUBGROUPS = 30


class ClinicalMetrics:
    """Figures are keyed by their path in ``metrics.json``; a subgroup's start with ``subgroups, column, value``.

    Attributes:
        accuracy: whether to add GCNet's metrics: accuracy, precision and recall.
        binary: each task from its referable grade on, and the referral of patients.
        subgroups: the rows of each value of each column.
    """

    def __init__(
        self,
        scores: Scores,
        tasks: Tasks,
        decisions: Decisions,
        *,
        prevalence: float | None = None,
        accuracy: bool = False,
    ) -> None:
        self.accuracy = accuracy
        self.scores = scores
        self.prevalence = prevalence
        self.binary = {
            name: task.from_grade(decisions.referable_grade(tasks[name])) for name, task in scores.tasks.items()
        }
        self.binary[REFERRAL] = referral_scores(scores, tasks, decisions)
        subgroups = {column: _rows_by_value(values) for column, values in scores.subgroups.items()}
        self.subgroups = {column: rows for column, rows in subgroups.items() if len(rows) <= MAX_SUBGROUPS}
        self._parts: dict[Key, np.ndarray] = {(): np.arange(len(scores.datasets))}
        for column, by_value in self.subgroups.items():
            self._parts |= {("subgroups", column, value): rows for value, rows in by_value.items()}

    def estimate(self, *, resamples: int, seed: int) -> dict[Key, Estimate]:
        estimates = bootstrap(self.scores, self._statistics, resamples=resamples, seed=seed)
        # With no mistake, or no success, every resample agrees. The exact binomial bound over patients then stands in.
        patients = self.scores.patient_numbers()
        for key, binary, rows in self._cells():
            truth, decided = binary.possible[:, 1], binary.decisions == 1
            for metric, members in {
                "sensitivity": truth,
                "specificity": ~truth,
                "PPV": decided,
                "NPV": ~decided,
            }.items():
                if (value := estimates[*key, metric].value) in (0, 1):
                    bound = 0.025 ** (1 / len(set(patients[rows[members & binary.exact]])))
                    estimates[*key, metric] = Estimate(value, (bound, 1.0) if value else (0.0, 1 - bound))
        return estimates

    def sizes(self) -> dict[Key, int]:
        """How many photos, or patients for referral, stand behind each row of figures."""
        return {key: len(rows) for key, _, rows in self._cells()}

    def _cells(self) -> Iterator[tuple[Key, TaskScores, np.ndarray]]:
        for prefix, part in self._parts.items():
            for dataset, everyone in self.scores.by_dataset().items():
                rows = np.intersect1d(part, everyone)
                for name, binary in self.binary.items():
                    if len(known := rows[self.scores.tasks.get(name, binary).known[rows]]):
                        yield (*prefix, "screening", dataset, name), binary.take(known), known

    def _statistics(self, weights: np.ndarray) -> Statistics:
        statistics = {}
        for prefix, rows in self._parts.items():
            for key, values in paper_statistics(self.scores.take(rows), weights[:, rows]).items():
                statistics[*prefix, *key] = values
        for key, binary, rows in self._cells():
            for metric, values in screening_metrics(binary, weights[:, rows], self.prevalence).items():
                statistics[*key, metric] = values
            if self.accuracy and (task := self.scores.tasks.get(key[-1])) is not None:
                for metric, values in classification_metrics(task.take(rows), weights[:, rows]).items():
                    statistics[*key[:-3], "datasets", *key[-2:], metric] = values
        return statistics


def _rows_by_value(values: np.ndarray) -> dict[str, np.ndarray]:
    """None marks a dataset without the column. Spellings that differ only in case or spacing are one value."""
    rows: dict[str, list[int]] = {}
    spellings: dict[str, str] = {}
    for row, value in enumerate(values):
        if value is not None:
            rows.setdefault(spellings.setdefault(fold_identifier(value), value or "(empty)"), []).append(row)
    return {value: np.array(rows[value]) for value in sorted(rows)}
