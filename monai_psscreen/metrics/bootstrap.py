"""95% intervals from resampling patients, whose eyes are not independent."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.summary import Key, Statistics, as_figure

_WEIGHTS_AT_ONCE = 4_000_000


class Estimate(NamedTuple):
    value: float | None
    interval: tuple[float, float] | None


def bootstrap(
    scores: Scores, statistics: Callable[[np.ndarray], Statistics], *, resamples: int = 1000, seed: int = 0
) -> dict[Key, Estimate]:
    """Percentile intervals. Patients are drawn within each dataset, so every dataset keeps its size.

    Args:
        statistics: maps weights (weightings, photos) to its results for each weighting.
    """
    random = np.random.default_rng(seed)
    patients = scores.patient_numbers()
    strata = [np.unique(patients[rows]) for rows in scores.by_dataset().values()]
    samples = defaultdict(list)
    chunk = max(_WEIGHTS_AT_ONCE // len(patients), 1)
    for start in range(0, resamples, chunk):
        drawn = np.zeros((min(chunk, resamples - start), patients.max() + 1))
        for members in strata:
            drawn[:, members] = random.multinomial(len(members), np.full(len(members), 1 / len(members)), len(drawn))
        for key, values in statistics(drawn[:, patients]).items():
            samples[key].append(values[np.isfinite(values)])

    estimates = {}
    for key, observed in statistics(np.ones((1, len(patients)))).items():
        values = np.concatenate(samples[key])
        interval = tuple(np.percentile(values, [2.5, 97.5]).tolist()) if len(values) else None
        estimates[key] = Estimate(as_figure(observed[0]), interval)
    return estimates
