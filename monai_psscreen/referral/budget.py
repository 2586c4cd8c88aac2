"""Thresholds for clinics that the model has not seen. All diseases share one budget of false referrals."""

from collections.abc import Mapping

import numpy as np

from monai_psscreen.referral.sample import Cases

_MIN_HEALTHY = 30
_PRICES = (0, *np.geomspace(0.05, 30, 90))
# Apart from the budget, flagging an eye that lacks a disease costs this much of missing one that has it.
_FALSE_ALARM_COST = 0.25
_PLATEAU = 0.02
_CUTS = 1000


def cuts_within_budget(
    odds: Mapping[str, np.ndarray], cases: Mapping[str, Cases], *, healthy: np.ndarray, sites: np.ndarray, budget: float
) -> dict[str, float]:
    """Each disease's threshold in log odds.

    Each disease pays for the healthy eyes that it flags, so the budget goes to those that find most cases with it. A
    rarer disease pays more, by the square root of how much rarer it is. The price is the lowest that keeps the budget
    when each site is left out in turn.

    Args:
        odds, cases: of each disease.
        healthy: the photos without a known finding, also those of sites that label few diseases.
        sites: each photo's.
        budget: the share of the healthy eyes that all diseases together may refer.
    """
    counts = {name: own.positive.sum() for name, own in cases.items()}
    surcharges = {name: np.sqrt(max(counts.values()) / count) for name, count in counts.items()}
    curves = {name: _Curve(odds[name], cases[name], healthy, sites, surcharges[name]) for name in odds}
    tested = np.unique(sites[healthy])

    def false_referrals(price: float) -> float:
        shares, sizes = [], []
        for site in tested:
            eyes = healthy & (sites == site)
            flagged = [odds[name][eyes] > curve.best_cut(price, without=site) for name, curve in curves.items()]
            shares.append(np.any(flagged, axis=0).mean())
            sizes.append(eyes.sum())
        return float(np.average(shares, weights=np.sqrt(sizes)))

    price = 0.0
    if healthy.sum() >= _MIN_HEALTHY:
        price = next((each for each in _PRICES if false_referrals(each) <= budget), _PRICES[-1])
    return {name: curve.best_cut(price) for name, curve in curves.items()}


class _Curve:
    """What each threshold of one disease flags at each site.

    Shares are averaged over sites. Pooling the photos would reward a threshold for telling their sites apart.
    """

    def __init__(
        self, odds: np.ndarray, cases: Cases, healthy: np.ndarray, sites: np.ndarray, surcharge: float
    ) -> None:
        self._surcharge = surcharge
        # They are evenly spaced, so that a wide gap between healthy and diseased eyes leaves room for another camera.
        self._cuts = np.linspace(odds.min(), odds.max(), _CUTS)
        self._positive, self._negative, self._healthy = (
            {site: np.sort(odds[chosen & (sites == site)]) for site in np.unique(sites[chosen])}
            for chosen in (*cases, healthy)
        )

    def best_cut(self, price: float, *, without: object = None) -> float:
        """The threshold with the best sensitivity, less the cost of its false alarms and the price of healthy eyes."""
        gain = self._flagged(self._positive, without) - _FALSE_ALARM_COST * self._flagged(self._negative, without)
        if price:
            gain -= price * self._surcharge * self._flagged(self._healthy, without)
        # A missed eye costs more than a false referral, so of the thresholds that do about as well, a low one is taken.
        return float(np.quantile(self._cuts[gain >= gain.max() - _PLATEAU], 0.25))

    def _flagged(self, by_site: Mapping[object, np.ndarray], without: object) -> np.ndarray:
        """Each site counts by the square root of its photos. The only site that has any is never left out."""
        groups = [odds for site, odds in by_site.items() if site != without] or list(by_site.values())
        shares = [1 - np.searchsorted(odds, self._cuts, "right") / len(odds) for odds in groups]
        return np.average(shares, axis=0, weights=np.sqrt([len(odds) for odds in groups]))
