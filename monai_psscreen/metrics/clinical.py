"""All figures of an evaluation: the paper's, the screening ones and referral, overall and by subgroup."""

from collections.abc import Iterator

import numpy as np

from monai_psscreen.decisions import Decisions
from monai_psscreen.metrics.bootstrap import Estimate, bootstrap
from monai_psscreen.metrics.referral import REFERRAL, referral_scores
from monai_psscreen.metrics.scores import Scores, TaskScores
from monai_psscreen.metrics.summary import Key, Statistics, paper_statistics
from monai_psscreen.metrics.weighted import classification_metrics, screening_metrics
from monai_psscreen.tasks import Tasks
from monai_psscreen.utils.text import fold_identifier

MAX_SUBGROUPS = 30


class ClinicalMetrics:
    """Figures are keyed by their path in ``metrics.json``; a subgroup's start with ``subgroups, column, value``.

    Attributes:
        accuracy: whether to add GCNet's metrics: accuracy, precision and recall.
        cuts: the task and the grade from which each row counts a photo as positive. A task's own name stands for its
            referable grade, and a name such as ``diabetic_retinopathy>=1`` for another.
        binary: each of those rows, and the referral of patients.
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
        self.cuts = {
            cut_name(name, grade, decisions.referable_grade(tasks[name])): (name, grade)
            for name, task in scores.tasks.items()
            for grade in _informative_grades(task, decisions.referable_grade(tasks[name]))
        }
        self.binary = {cut: scores.tasks[name].from_grade(grade) for cut, (name, grade) in self.cuts.items()}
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
                value = estimates[*key, metric].value
                if value in (0, 1):
                    bound = 0.025 ** (1 / len(set(patients[rows[members & binary.exact]])))
                    estimates[*key, metric] = Estimate(value, (bound, 1.0) if value else (0.0, 1 - bound))
        return estimates

    def counts(self) -> dict[Key, dict[str, int]]:
        """What each row of figures rests on: photos, or patients for referral.

        ``left_out`` have a coarse grade that lies on both sides of the cut-off.
        """
        counts = {}
        for key, binary, rows in self._cells():
            negatives, positives = binary.possible[binary.exact].sum(0).tolist()
            used = positives + negatives
            counts[key] = {"n": used, "positives": positives, "negatives": negatives, "left_out": len(rows) - used}
        return counts

    def _cells(self) -> Iterator[tuple[Key, TaskScores, np.ndarray]]:
        for prefix, part in self._parts.items():
            for dataset, everyone in self.scores.by_dataset().items():
                rows = np.intersect1d(part, everyone)
                for name, binary in self.binary.items():
                    labels = self.scores.tasks[self.cuts[name][0]] if name in self.cuts else binary
                    known = rows[labels.known[rows]]
                    if len(known):
                        yield (*prefix, "screening", dataset, name), binary.take(known), known

    def _statistics(self, weights: np.ndarray) -> Statistics:
        statistics = {}
        for prefix, rows in self._parts.items():
            for key, values in paper_statistics(self.scores.take(rows), weights[:, rows]).items():
                statistics[*prefix, *key] = values
        for key, binary, rows in self._cells():
            for metric, values in screening_metrics(binary, weights[:, rows], self.prevalence).items():
                statistics[*key, metric] = values
            task = self.scores.tasks.get(key[-1])
            if self.accuracy and task is not None:
                for metric, values in classification_metrics(task.take(rows), weights[:, rows]).items():
                    statistics[*key[:-3], "datasets", *key[-2:], metric] = values
        return statistics


def cut_name(task: str, grade: int, referable: int) -> str:
    return task if grade == referable else f"{task}>={grade}"


def _informative_grades(task: TaskScores, referable: int) -> list[int]:
    """The referable grade; 1, for any disease; and those that settle a coarse grade which the first does not."""
    unsettled = task.known & ~task.from_grade(referable).exact
    others = [grade for grade in range(2, task.possible.shape[1]) if task.from_grade(grade).exact[unsettled].any()]
    return list(dict.fromkeys([referable, 1, *others]))


def _rows_by_value(values: np.ndarray) -> dict[str, np.ndarray]:
    """None marks a dataset without the column. Spellings that differ only in case or spacing are one value."""
    rows: dict[str, list[int]] = {}
    spellings: dict[str, str] = {}
    for row, value in enumerate(values):
        if value is not None:
            rows.setdefault(spellings.setdefault(fold_identifier(value), value or "(empty)"), []).append(row)
    return {value: np.array(rows[value]) for value in sorted(rows)}
