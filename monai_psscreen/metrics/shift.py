"""Whether photos are like those that a model trained on, and whether it flags them as often."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from scipy.stats import binom

# Fewer photos than this say little about a site, and their mean would say too much about each of them.
MIN_PHOTOS = 20
_WIDTH = 48
# In standard deviations of the training photos within their datasets.
_SHIFT_LIMIT = 2.5
# Times the distance within which 99 in 100 training photos lie.
_OUTLIER_LIMIT = 2.0


def pool_features(features: np.ndarray) -> np.ndarray:
    """A network's features (..., width), cut down to the means of 48 groups."""
    groups = np.array_split(features, min(_WIDTH, features.shape[-1]), axis=-1)
    return np.stack([group.mean(-1) for group in groups], axis=-1).astype(np.float64)


class SiteShift(NamedTuple):
    """``differs`` is None where that cannot be told. ``distance`` is in standard deviations of the training photos."""

    differs: bool | None
    distance: float | None
    message: str


class Reference(BaseModel):
    """What a model remembers of its training photos: means over 20 photos or more, and nothing of any single one.

    Args:
        centres: the mean pooled features of each dataset.
        spread: the Cholesky factor of the covariance within datasets, row by row up to its diagonal.
        reach: the distance from their centre within which 99 in 100 training photos lie.
        positive_rates: the share of them that each task flags.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    centres: list[list[FiniteFloat]] = Field(min_length=1)
    spread: list[list[FiniteFloat]]
    reach: FiniteFloat = Field(gt=0)
    positive_rates: dict[str, Annotated[float, Field(ge=0, le=1)]]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        is_triangle = all(len(row) == index + 1 and row[-1] > 0 for index, row in enumerate(self.spread))
        if not is_triangle or any(len(centre) != len(self.spread) for centre in self.centres):
            raise ValueError("its centres and spread do not fit together")
        return self

    @classmethod
    def fit(
        cls, pooled_features: np.ndarray, datasets: Sequence[str], positive_rates: Mapping[str, float]
    ) -> Self | None:
        """None if there are too few photos."""
        if len(pooled_features) < MIN_PHOTOS:
            return None
        _, groups, sizes = np.unique(datasets, return_inverse=True, return_counts=True)
        groups[sizes[groups] < MIN_PHOTOS] = sizes.argmax()
        centres = {group: pooled_features[groups == group].mean(0) for group in np.unique(groups)}
        offsets = pooled_features - np.stack([centres[group] for group in groups])
        # Few photos would leave some directions with too little variance, in which any new photo is far away.
        covariance, doubt = offsets.T @ offsets / len(offsets), offsets.shape[1] / (offsets.shape[1] + len(offsets))
        variances = covariance.diagonal() + 1e-3 * covariance.diagonal().mean() + 1e-12
        factor = np.linalg.cholesky((1 - doubt) * covariance + doubt * np.diag(variances))
        distances = np.linalg.norm(solve_triangular(factor, offsets.T, lower=True), axis=0)
        return cls(
            centres=[_short(centre) for centre in centres.values()],
            spread=[_short(row[: index + 1]) for index, row in enumerate(factor)],
            reach=max(float(np.quantile(distances, 0.99)), 1.0),
            positive_rates=dict(positive_rates),
        )

    def distance(self, pooled_features: np.ndarray) -> float:
        """From the photos' mean to the nearest mixture of the training datasets, less what chance would give."""
        photos, centres = self._standardised(pooled_features), self._standardised(np.array(self.centres))
        weight = 1e3  # It is on the row that makes the mixture's shares add up to 1.
        gaps = np.vstack([(centres - photos.mean(0)).T, np.full(len(centres), weight)])
        residual = nnls(gaps, np.append(np.zeros(photos.shape[1]), weight))[1]
        return float(np.sqrt(max(residual**2 - photos.var(0, ddof=1).sum() / len(photos), 0)))

    def outliers(self, pooled_features: np.ndarray) -> np.ndarray:
        """Which photos are far from every training dataset, and have few like them among the others.

        A new camera moves all of its photos together, so they are no outliers.
        """
        photos, centres = self._standardised(pooled_features), self._standardised(np.array(self.centres))
        limit = _OUTLIER_LIMIT * self.reach
        outlying = cdist(photos, centres).min(1) > limit
        others = photos[:: math.ceil(len(photos) / 500)]
        alike = (cdist(photos[outlying], others) <= limit).sum(1)
        outlying[outlying] = alike <= max(0.03 * len(others), 1)
        return outlying

    def _standardised(self, pooled_features: np.ndarray) -> np.ndarray:
        factor = np.array([row + [0.0] * (len(self.spread) - len(row)) for row in self.spread])
        return solve_triangular(factor, (pooled_features - self.centres[0]).T, lower=True).T


def site_shift(reference: Reference | None, pooled_features: np.ndarray | None) -> SiteShift:
    """Judge the photos as a whole."""
    unknown = "Whether these photos are like the model's training photos cannot be told"
    if reference is None:
        return SiteShift(None, None, f"{unknown}: the model holds no summary of those.")
    if pooled_features is None or len(pooled_features) < MIN_PHOTOS:
        return SiteShift(None, None, f"{unknown}: that takes {MIN_PHOTOS} scored photos.")
    distance = round(reference.distance(pooled_features), 2)
    if distance <= _SHIFT_LIMIT:
        return SiteShift(False, distance, "These photos are like the model's training photos.")
    return SiteShift(
        True,
        distance,
        "These photos are unlike the model's training photos, as those of another camera or clinic are. Its figures "
        "and thresholds may not hold here: check it on a labelled sample, and calibrate it.",
    )


def fires_too_often(rate: float, expected: float, photos: int) -> bool:
    """Twice as often as expected and ten points more, or half as often clear; and by more than chance explains."""
    far = min(max(2 * expected, expected + 0.1), (1 + expected) / 2)
    return bool(rate > far and binom.sf(round(rate * photos) - 1, photos, max(expected, 0.01)) < 0.001)


def _short(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values]
