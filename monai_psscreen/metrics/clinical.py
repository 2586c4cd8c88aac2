"""All figures of an evaluation: the paper's, the screening ones and referral, overall and by subgroup."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from monai_psscreen.metrics.bootstrap import Estimate, bootstrap, difference, share_estimate
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.scores import NO_RESULT, Need, Scores, TaskScores
from monai_psscreen.metrics.subgroups import EMPTY, find_subgroups
from monai_psscreen.metrics.summary import Key, Statistics, paper_statistics
from monai_psscreen.metrics.weighted import (
    Share,
    auc,
    classification_metrics,
    ratio,
    screening_metrics,
    screening_shares,
)
from monai_psscreen.referral.decisions import Decisions, log_odds
from monai_psscreen.referral.thresholds import MIN_CASES
from monai_psscreen.tasks import NORMAL, Tasks

NOT_NORMAL = "not_normal"
_COMPARED = ("sensitivity", "specificity", "AUC", "retake")


class Cut(NamedTuple):
    """A task, and the grade from which a photo counts as positive."""

    task: str
    grade: int


class Cell(NamedTuple):
    """What one row of figures rests on: a dataset's labelled photos or, for referral, one photo of each visit."""

    rows: np.ndarray
    binary: TaskScores
    shares: dict[str, Share]

    def counts(self) -> dict[str, int]:
        """``left_out`` have labels that do not settle this row."""
        settled, decisions = self.binary.exact, self.binary.decisions
        well, ill = settled & self.binary.possible.T
        flags = {"n": settled, "positives": ill, "negatives": well, "missed": ill & (decisions == 0)}
        flags |= {"left_out": ~settled, "left_out_flagged": ~settled & (decisions == 1)}
        return {name: int(each.sum()) for name, each in flags.items()}


def find_cuts(scores: Scores, referable: Mapping[str, int]) -> dict[str, Cut]:
    """Each task from its referable grade, from grade 1, and from those that settle a coarse grade that spans it.

    A task's own name stands for the first, and a name such as ``diabetic_retinopathy>=1`` for another.
    """
    cuts = {}
    for name, task in scores.tasks.items():
        cuts[name] = Cut(name, referable[name])
        unsettled = task.known & ~task.from_grade(referable[name]).exact
        for grade in range(1, task.possible.shape[1]):
            if grade != referable[name] and (grade == 1 or task.from_grade(grade).exact[unsettled].any()):
                cuts[f"{name}>={grade}"] = Cut(name, grade)
        if name == NORMAL:  # This row has the diseased eyes as its positives, as every other row does.
            cuts[NOT_NORMAL] = cuts[name]
    return cuts


def find_cells(scores: Scores, cuts: Mapping[str, Cut], part: np.ndarray | None = None) -> dict[Key, Cell]:
    """The rows of figures for these photos, by default all, under ``screening``, their dataset and their name."""
    cells: dict[Key, Cell] = {}
    for dataset, everyone in scores.by_dataset().items():
        rows = everyone if part is None else np.intersect1d(part, everyone)
        if scores.visits is not None and len(rows):
            first = scores.one_of_each_visit(rows)
            cells["screening", dataset, REFERRAL] = _referral_cell(
                first, scores.visits.needs[first], scores.visits.decisions[first]
            )
        for name, cut in cuts.items():
            known = rows[scores.tasks[cut.task].known[rows]]
            binary = scores.tasks[cut.task].take(known).from_grade(cut.grade)
            if name == NOT_NORMAL:
                binary = TaskScores(binary.possible[:, ::-1], binary.probabilities[:, ::-1], 1 - binary.decisions)
            if len(known):
                cells["screening", dataset, name] = Cell(known, binary, screening_shares(binary))
    return cells


def _referral_cell(rows: np.ndarray, needs: np.ndarray, decisions: np.ndarray) -> Cell:
    """A visit without a result is neither found nor cleared, so it lowers sensitivity or specificity."""
    possible = np.stack([needs != Need.YES, needs != Need.NO], axis=1)
    binary, everyone = TaskScores(possible, np.full(possible.shape, np.nan), decisions), np.ones(len(rows), bool)
    shares = {
        "sent_home": Share(decisions == 0, needs == Need.YES),
        "maybe_sent_home": Share(decisions == 0, needs == Need.MAYBE),
        "retake": Share(decisions == NO_RESULT, everyone),
        "referred": Share(decisions == 1, everyone),
    }
    return Cell(rows, binary, shares | screening_shares(binary))


def cell_statistics(cells: Mapping[Key, Cell], weights: np.ndarray, prevalence: float | None = None) -> Statistics:
    statistics: Statistics = {}
    for key, cell in cells.items():
        own = weights[:, cell.rows]
        figures = screening_metrics(cell.binary, own, prevalence)
        figures |= {name: share.value(own) for name, share in cell.shares.items() if name not in figures}
        if key[-1] != REFERRAL:
            settled = cell.binary.exact
            observed, expected = cell.binary.possible[:, 1] & settled, cell.binary.probabilities[:, 1] * settled
            figures |= {"AUC": auc(cell.binary, own), "observed_to_expected": ratio(own @ observed, own @ expected)}
        statistics |= {(*key, name): values for name, values in figures.items()}
    return statistics


class ClinicalMetrics:
    """Figures are keyed by their path in ``metrics.json``; a subgroup's start with ``subgroups, column, value``.

    Args:
        accuracy: whether to add GCNet's metrics: accuracy, precision and recall.
        hide_small: whether to pool the subgroups that could point to a person.

    Attributes:
        subgroups: the rows of each value of each column.
        references: for each column and dataset, the largest subgroup, which the others are compared with.
    """

    def __init__(
        self,
        scores: Scores,
        tasks: Tasks,
        decisions: Decisions,
        *,
        prevalence: float | None = None,
        accuracy: bool = False,
        hide_small: bool = False,
    ) -> None:
        self.scores, self._accuracy, self._prevalence = scores, accuracy, prevalence
        self._patients = scores.patient_numbers()
        self.cuts = find_cuts(scores, {name: decisions.referable_grade(task) for name, task in tasks.items()})
        self.cells = find_cells(scores, self.cuts)
        self.subgroups = find_subgroups(scores, hide_small=hide_small)
        self.references: dict[Key, str] = {}
        self._parts: dict[Key, np.ndarray] = {(): np.arange(len(scores.datasets))}
        for column, by_value in self.subgroups.items():
            for value, rows in by_value.items():
                prefix = "subgroups", column, value
                self._parts[prefix] = rows
                self.cells |= {(*prefix, *key): cell for key, cell in find_cells(scores, self.cuts, rows).items()}
            for dataset in scores.by_dataset():
                sizes = {value: np.sum(scores.datasets[rows] == dataset) for value, rows in by_value.items()}
                sizes.pop(EMPTY, None)
                if any(sizes.values()):
                    self.references[column, dataset] = max(sizes, key=sizes.__getitem__)

        self._ungradable: dict[Key, tuple[np.ndarray, Share]] = {}
        if scores.messages is not None:
            for dataset, rows in scores.by_dataset().items():
                share = Share(scores.messages[rows] != "", np.ones(len(rows), bool))
                self._ungradable["flow", dataset, "ungradable"] = rows, share

    def estimate(self, *, resamples: int, seed: int) -> dict[Key, Estimate]:
        estimates = bootstrap(self.scores, self._statistics, resamples=resamples, seed=seed)
        weights, shares = self.scores.sample_weights(), dict(self._ungradable)
        for key, cell in self.cells.items():
            shares |= {(*key, name): (cell.rows, share) for name, share in cell.shares.items()}
            if key[0] == "screening" and key[-1] != REFERRAL:
                slope = calibration_slope(cell.binary, weights[cell.rows], self._patients[cell.rows])
                estimates[*key, "calibration_slope"] = slope
        # With few mistakes, resamples agree too well. So each share gets the exact bounds where those are wider.
        for key, (rows, share) in shares.items():
            estimates[key] = estimates[key].widened(share_estimate(share, weights[rows], self._patients[rows]))
        return estimates | self._differences(estimates)

    def _differences(self, estimates: Mapping[Key, Estimate]) -> dict[Key, Estimate]:
        differences: dict[Key, Estimate] = {}
        for key, estimate in estimates.items():
            if key[0] == "subgroups" and key[3] == "screening" and key[-1] in _COMPARED:
                _, column, value, _, dataset, *figure = key
                reference = self.references.get((column, dataset), value)
                other = estimates.get(("subgroups", column, reference, "screening", dataset, *figure))
                if other is not None and value != reference:
                    differences["subgroups", column, value, "differences", dataset, *figure] = difference(
                        estimate, other
                    )
        return differences

    def _statistics(self, weights: np.ndarray) -> Statistics:
        statistics: Statistics = {}
        for prefix, rows in self._parts.items():
            for key, values in paper_statistics(self.scores.take(rows), weights[:, rows]).items():
                statistics[*prefix, *key] = values
        for key, cell in self.cells.items():
            task = self.scores.tasks.get(key[-1])
            if self._accuracy and task is not None:
                for metric, values in classification_metrics(task.take(cell.rows), weights[:, cell.rows]).items():
                    statistics[*key[:-3], "datasets", *key[-2:], metric] = values
        statistics |= {key: share.value(weights[:, rows]) for key, (rows, share) in self._ungradable.items()}
        return statistics | cell_statistics(self.cells, weights, self._prevalence)


def calibration_slope(binary: TaskScores, weights: np.ndarray, patients: np.ndarray) -> Estimate:
    """The slope of a logistic regression of the labels on the model's log odds. Under 1, its chances are too sure.

    The interval is from the sandwich variance by patient, which needs one fit and not one for each resample.
    """
    settled = binary.take(binary.exact)
    truth, odds = settled.possible[:, 1], log_odds(settled.probabilities, 1).clip(-30, 30)
    if min(truth.sum(), (~truth).sum()) < MIN_CASES:
        return Estimate(None, None)
    if odds[truth].min() >= odds[~truth].max() or odds[truth].max() <= odds[~truth].min():
        return Estimate(None, None)  # Where the classes do not overlap, the slope is infinite.
    weights, standardised = weights[binary.exact], (odds[:, None] - odds.mean()) / odds.std()
    fit = LogisticRegression(C=1e8, tol=1e-8, max_iter=500).fit(standardised, truth, sample_weight=weights)
    fitted, design = fit.predict_proba(standardised)[:, 1], np.column_stack([np.ones(len(odds)), standardised])
    information = design.T @ (design * (weights * fitted * (1 - fitted))[:, None])
    influence = (design * (weights * (truth - fitted))[:, None]) @ np.linalg.pinv(information)[1]
    error = np.linalg.norm(np.bincount(patients[binary.exact], influence)) / odds.std()
    slope = fit.coef_.item() / odds.std()
    return Estimate(float(slope), (float(slope - 1.96 * error), float(slope + 1.96 * error)))
