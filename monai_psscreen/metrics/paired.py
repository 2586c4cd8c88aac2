"""The differences between models that were scored on the same photos."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from monai_psscreen.metrics.bootstrap import Estimate, bootstrap, difference, share_estimate
from monai_psscreen.metrics.clinical import Cell, Cut, cell_statistics, find_cells
from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.summary import Key, Statistics, paper_statistics
from monai_psscreen.metrics.weighted import Share


class Paired(NamedTuple):
    """A figure of both sides, and the second less the first.

    Args:
        n: for a share, the photos or visits that it is of.
    """

    first: float | None
    second: float | None
    difference: float | None
    interval: tuple[float, float] | None
    n: int | None


def paired_differences(sides: Sequence[Scores], cuts: Mapping[str, Cut], metrics: Collection[str]) -> dict[Key, Paired]:
    """The paper's figures, and these ``metrics`` of each row. All sides get the same resamples of the patients.

    Args:
        sides: a first and a second in turn, with the same labels. Several firsts are averaged, as are the seconds.
    """
    cells = [find_cells(scores, cuts) for scores in sides]

    def statistics(weights: np.ndarray) -> Statistics:
        figures = [
            {key: values for key, values in cell_statistics(own, weights).items() if key[-1] in metrics}
            | paper_statistics(scores, weights)
            for scores, own in zip(sides, cells, strict=True)
        ]
        means: Statistics = {}
        for key in (key for key in figures[0] if all(key in each for each in figures)):
            first, second = (np.mean([each[key] for each in figures[side::2]], axis=0) for side in (0, 1))
            means |= {(*key, "first"): first, (*key, "second"): second, (*key, "difference"): second - first}
        return means

    estimates, results = bootstrap(sides[0], statistics), {}
    is_same_model = all(_are_alike(sides[0], other) for other in sides[1:])
    for key in dict.fromkeys(key[:-1] for key in estimates):
        gap, cell, size = estimates[*key, "difference"], cells[0].get(key[:-1]), None
        if cell is not None and key[-1] in cell.shares:
            size = int(cell.shares[key[-1]].among.sum())
            if len(sides) == 2 and not is_same_model:
                gap = gap.widened(_from_changes(sides[0], cell, cells[1][key[:-1]], key[-1]))
        results[key] = Paired(estimates[*key, "first"].value, estimates[*key, "second"].value, *gap, size)
    return results


def _from_changes(scores: Scores, first: Cell, second: Cell, metric: str) -> Estimate:
    """Resamples hold no change that the sample lacks, but two models that agree on 20 cases may differ on the next."""
    before, after = first.shares[metric], second.shares[metric]
    weights, patients = scores.sample_weights()[first.rows], scores.patient_numbers()[first.rows]
    gained, lost = (
        share_estimate(Share(changed, before.among), weights, patients)
        for changed in (after.outcome & ~before.outcome, before.outcome & ~after.outcome)
    )
    return difference(gained, lost)


def _are_alike(one: Scores, other: Scores) -> bool:
    pairs = [zip(task, other.tasks[name], strict=True) for name, task in one.tasks.items()]
    pairs.append(zip(one.visits or (), other.visits or (), strict=True))
    return bool(one.tasks) and all(np.array_equal(*arrays) for pair in pairs for arrays in pair)
