"""A threshold for a clinic that the model has not seen: every training site counts, and healthy eyes stay clear."""

import numpy as np

from monai_psscreen.tasks import Task

# The most that a task may flag of the eyes without a known finding. A disc task separates less well, and gets more.
_FALSE_ALARMS = {"whole": 0.03, "disc": 0.15}
_MIN_HEALTHY = 30
_PLATEAU = 0.02


def cut_across_sites(
    task: Task, odds: np.ndarray, *, positive: np.ndarray, negative: np.ndarray, healthy: np.ndarray, sites: np.ndarray
) -> float:
    """The best mean of sensitivity and specificity, each averaged over sites.

    Pooling the photos would reward a threshold for telling their sites apart. A disease's threshold then rises as far
    as keeps its false alarms rare, also at the sites that do not label it.

    Args:
        positive, negative, healthy: which photos are; the last have no known finding of any task.
        sites: each photo's.
    """
    ordered = np.sort(odds)
    cuts = np.append((ordered[:-1] + ordered[1:]) / 2, ordered[-1])

    def share_above(chosen: np.ndarray) -> np.ndarray:
        """Each site counts by the square root of its number of photos."""
        groups = [np.sort(odds[chosen & (sites == site)]) for site in np.unique(sites[chosen])]
        shares = [1 - np.searchsorted(group, cuts, "right") / len(group) for group in groups]
        return np.average(shares, axis=0, weights=np.sqrt(list(map(len, groups))))

    gain = share_above(positive) - share_above(negative)
    cut = np.median(cuts[gain >= gain.max() - _PLATEAU])
    if task.refers and healthy.sum() >= _MIN_HEALTHY:
        cut = max(cut, cuts[np.argmax(share_above(healthy) <= _FALSE_ALARMS[task.view])])
    return float(cut)
