"""The mass past the data: enough that a wild row has a density, and too little to swamp a mean or a variance."""

import numpy as np

from ...bases import Splines
from .extent import DOMAIN_RANGES, Extent
from .knots import TREND_SDS

# The most rows' worth of mass past an extreme of the data, and the least power with which it falls off.
_ROWS_PAST, _DECAY = 4.0, 6.0
# Nats by which parents grow less likely for each standard deviation that they carry the child past its data:
# a Gaussian's rate, midway along the stretch on which a trend is followed.
_TREND_RATE = 5.0


def long_tails(weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return, for (bin, column) `weights`, a t distribution about each column's own mean and spread.

    Tails that ignored the parents would inflate a sharp conditional, and pull inference back to the prior.
    """
    scale = edges[-1] - edges[0]
    widths = np.diff(edges) / scale
    centres = np.cumsum(widths) - widths / 2
    means = centres @ weights
    tails = np.subtract.outer(centres, means)
    tails *= tails
    tails /= np.einsum("ij,ij->j", tails, weights) + (widths**2 / 3) @ weights
    tails += 8.0
    tails = widths[:, None] / (tails * np.sqrt(tails))
    return tails / tails.sum(axis=0)


def supported_tails(marginal: np.ndarray, edges: np.ndarray, extent: Extent, size: float) -> np.ndarray:
    """Return the factor for each bin that cuts a `marginal` down to the tails that `size` rows can support.

    A pilot on a log scale may fit every row well and still have most of its variance far past them all.
    Bins that only parents past their own data lead to have no marginal mass, so trends go on as they were.
    """
    middle = edges[1:][min(marginal.cumsum().searchsorted(marginal.sum() / 2), len(marginal) - 1)]
    factors, centres = np.ones(len(marginal)), edges[:-1] + np.diff(edges) / 2
    for past, reach, beyond in (
        (centres - extent.highest, extent.highest - middle, marginal[::-1].cumsum()[::-1]),
        (extent.lowest - centres, middle - extent.lowest, marginal.cumsum()),
    ):
        out = past > 0
        allowed = _ROWS_PAST / size * (1 + past[out] / max(reach, extent.sd)) ** -_DECAY
        factors[out] = allowed / np.maximum(beyond[out], allowed)
    return factors


def ordered_tails(weights: np.ndarray, edges: np.ndarray, extent: Extent) -> np.ndarray:
    """Return (bin, column) `weights` in which, past the data, no column gains on those that reach farther.

    Long tails all look alike from afar, so without this monotone likelihood ratio ever more extreme evidence
    would lead back to the prior.
    """
    weights, centres = weights.copy(), edges[:-1] + np.diff(edges) / 2
    for past, outward in (centres - extent.highest, 1), (extent.lowest - centres, -1):
        past, view = past[::outward], weights[::outward]
        start = max(int(past.searchsorted(0.0)) - 1, 0)
        reach = np.maximum(past, 0.0) @ view
        order = np.argsort(reach)
        tail = view[start:, order]
        growth = tail[1:] / tail[:-1]
        prior = np.exp(-_TREND_RATE * np.minimum(reach[order] / extent.sd, TREND_SDS))
        for at, rates in enumerate(growth):
            posterior = prior * tail[at]
            median = posterior.cumsum().searchsorted(posterior.sum() / 2)
            ahead = np.average(rates[median:], weights=posterior[median:])
            tail[at + 1, :median] = np.minimum(tail[at + 1, :median], ahead * tail[at, :median])
            tail[at + 1, median:] = rates[median:] * tail[at, median:]
        view[start:, order] = tail
    return weights


def far_discounts(axis: Splines, extent: Extent) -> np.ndarray:
    """Return the factor for each B-spline that keeps a domain far wider than the data from adding variance."""
    usual = DOMAIN_RANGES * 4 * (extent.highest - extent.lowest)
    return np.clip(usual / axis.integrals[: axis.smooth_size], 1e-70, 1.0) ** 2
