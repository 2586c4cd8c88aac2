"""95% intervals: from resampling patients, whose eyes are not independent, and exact ones for shares."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from monai_psscreen.metrics.scores import Scores
from monai_psscreen.metrics.summary import Key, Statistics, as_figure
from monai_psscreen.metrics.weighted import Share

_WEIGHTS_AT_ONCE = 4_000_000


class Estimate(NamedTuple):
    value: float | None
    interval: tuple[float, float] | None

    def widened(self, other: "Estimate") -> "Estimate":
        """This value, with an interval that holds the other's too."""
        if self.value is None or self.interval is None or other.interval is None:
            return self
        bounds = (*self.interval, *other.interval)
        return Estimate(self.value, (min(bounds), max(bounds)))


def bootstrap(
    scores: Scores, statistics: Callable[[np.ndarray], Statistics], *, resamples: int = 1000, seed: int = 0
) -> dict[Key, Estimate]:
    """Percentile intervals. Patients are drawn within each dataset, so every dataset keeps its size.

    Args:
        statistics: maps weights (weightings, photos) to its results for each weighting.
    """
    random = np.random.default_rng(seed)
    patients, weights = scores.patient_numbers(), scores.sample_weights()
    strata = [np.unique(patients[rows]) for rows in scores.by_dataset().values()]
    samples = defaultdict(list)
    chunk = max(_WEIGHTS_AT_ONCE // len(patients), 1)
    for start in range(0, resamples, chunk):
        drawn = np.zeros((min(chunk, resamples - start), patients.max() + 1))
        for members in strata:
            drawn[:, members] = random.multinomial(len(members), np.full(len(members), 1 / len(members)), len(drawn))
        for key, values in statistics(drawn[:, patients] * weights).items():
            samples[key].append(values[np.isfinite(values)])

    estimates = {}
    for key, observed in statistics(weights[None]).items():
        values = np.concatenate(samples[key])
        interval = tuple(np.percentile(values, [2.5, 97.5]).tolist()) if len(values) else None
        estimates[key] = Estimate(as_figure(observed[0]), interval)
    return estimates


def exact_interval(
    hits: np.ndarray, misses: np.ndarray, *, heaviest: tuple[float, float] = (1, 1), cluster: float = 1
) -> tuple[float, float]:
    """For the share of the hits, from the weights of the hits and of the misses.

    With weights of 1 it is Clopper and Pearson's. Otherwise each side's sum gets a gamma distribution, with one more
    case added against the bound, as Fay and Feuer (1997) do for rates. So an audit that happens to hold none of its
    rarely sampled misses is not taken to show that there are none.

    Args:
        heaviest: the weight that one more hit could have, and one more miss.
        cluster: how many cases count as one observation, as the photos of one patient do.
    """

    def lower_bound(counted: np.ndarray, others: np.ndarray, added: float) -> float:
        if not len(counted):
            return 0.0
        means = np.array([counted.sum(), others.sum() + cluster * added])
        variances = cluster * np.array([counted @ counted, others @ others + cluster * added**2])
        share = betaincinv(*(means**2 / variances), 0.025)
        own, other = variances / means * [share, 1 - share]
        return float(own / (own + other))

    return lower_bound(hits, misses, heaviest[1]), 1 - lower_bound(misses, hits, heaviest[0])


def share_estimate(share: Share, weights: np.ndarray, patients: np.ndarray) -> Estimate:
    """A share with its exact interval, in which each patient is one observation."""
    if not share.among.any():
        return Estimate(None, None)
    # An audit samples by decision, so one more case would have the weight of the rows with the same decision.
    sides = (share.among, share.among) if share.is_predictive else (share.outcome, ~share.outcome)
    hit, miss = (float(weights[side].max() if side.any() else weights.max()) for side in sides)
    interval = exact_interval(
        weights[share.among & share.outcome],
        weights[share.among & ~share.outcome],
        heaviest=(hit, miss),
        cluster=share.among.sum() / len(np.unique(patients[share.among])),
    )
    return Estimate(float(share.value(weights[None])[0]), interval)


def difference(one: Estimate, other: Estimate) -> Estimate:
    """One less the other, with the interval that Newcombe (1998) builds from those of two independent estimates."""
    if one.value is None or other.value is None or one.interval is None or other.interval is None:
        return Estimate(None, None)
    gap = one.value - other.value
    below = float(np.hypot(one.value - one.interval[0], other.interval[1] - other.value))
    above = float(np.hypot(one.interval[1] - one.value, other.value - other.interval[0]))
    return Estimate(gap, (gap - below, gap + above))
