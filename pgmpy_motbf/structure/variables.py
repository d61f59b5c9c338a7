"""What the scores compute once for each column. Arrays of features have axes (feature, row)."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, ndtri

from ..data import Column
from ..learners.censored import NORMAL, Bounded, Covariates, best_regression

MAX_STATES = 24
"""In a regression, rarer states share the last place; in a table of counts they do not."""
# The cosines of a number, which stand for any smooth curve; and those of them, and the states, that enter products.
_COSINES, _MULTIPLIED_COSINES, _MULTIPLIED_STATES = 10, 3, 8
# A log is all but linear in a column that lies further from zero than this many times its range.
_FURTHEST_LOG = 20
# The parameters that the logs and the normal scores of a column count as.
_LOG_PARAMETERS, _SCORE_PARAMETERS = 1, 3


class Scale(NamedTuple):
    """A continuous column on one scale: (row,) values, the log slope of the map, and its parameters."""

    values: np.ndarray
    log_slopes: np.ndarray
    parameters: int


@dataclass(frozen=True)
class Variable:
    """A column as a child and as a parent. Cells that are not `observed` hold arbitrary numbers.

    Attributes
    ----------
    features : ndarray, (feature, row)
        What a child may regress on: indicators of states, or a number on each scale, its powers and its cosines.
    factors : ndarray, (feature, row)
        What is multiplied with those of another parent.
    scales : tuple of Scale
        Of a continuous column: standardised, as normal scores and, if it is positive, as logs.
    codes : ndarray of int, (row,), or None
        Of a discrete column, from the most frequent of its `states` to the least.
    bounds : ndarray, (2, row), or None
        Of a column with censored cells: the normal scores between which each value lies.
    """

    observed: np.ndarray
    features: np.ndarray
    factors: np.ndarray
    scales: tuple[Scale, ...] = ()
    codes: Any = None
    states: int = 0
    bounds: np.ndarray | None = None

    @classmethod
    def of(cls, column: Column, noise: np.ndarray) -> "Variable":
        """Prepare a column; (row,) `noise`, uniform on [0, 1), breaks its ties."""
        if column.censored.any():
            # As a parent it needs a value, for which the middle of a bounded interval serves.
            lower, upper = column.bounds
            middles = np.where(np.isfinite(upper - lower), lower, np.nan) / 2 + upper / 2
            parent = cls.of(replace(column, values=middles, intervals=None), noise)
            return replace(parent, bounds=_normal_bounds(column))
        observed = ~np.isnan(column.values)
        distinct, codes, counts = np.unique(column.values[observed], return_inverse=True, return_counts=True)
        if column.states is not None or len(distinct) < 2:
            ranks = np.zeros(len(observed), np.intp)
            ranks[observed] = np.argsort(np.argsort(-counts, kind="stable"))[codes]
            flags = 1.0 * (ranks.clip(max=MAX_STATES - 1) == np.c_[1 : min(len(counts), MAX_STATES)])
            return cls(observed, flags, flags[:_MULTIPLIED_STATES], codes=ranks, states=len(counts))
        centre, span = distinct[len(distinct) // 2], np.ptp(distinct)
        logs = np.log(distinct) if 0 < distinct[0] < _FURTHEST_LOG * span else None
        distinct = (distinct - centre) / span
        # Ties have no density, so each is spread over the gap to its nearest neighbour.
        gaps = np.diff(distinct)
        room = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]) * (counts > 1)
        scales = _scales(untied := distinct[codes] + room[codes] * (noise[observed] - 0.5))
        if logs is not None:
            positive = np.maximum(untied * span + centre, np.exp(logs[0]) / 2)
            scales.append(Scale(np.log(positive), np.log(untied.std() * span / positive), _LOG_PARAMETERS))
        features, factors = _features(distinct, logs, counts, codes)
        packed = cls(observed[observed], features, factors, tuple(scales))
        return replace(packed.take(np.maximum(observed.cumsum() - 1, 0)), observed=observed)

    @property
    def informative(self) -> np.ndarray:
        """Whether each row tells of the column as a child: it is observed, or censored."""
        return self.observed if self.bounds is None else np.isfinite(self.bounds).any(axis=0)

    def take(self, rows: np.ndarray) -> "Variable":
        """Return the same variable on the rows at the given positions."""
        return replace(
            self,
            observed=self.observed[rows],
            features=self.features.take(rows, axis=-1),
            factors=self.factors.take(rows, axis=-1),
            scales=tuple(Scale(s.values[rows], s.log_slopes[rows], s.parameters) for s in self.scales),
            codes=None if self.codes is None else self.codes[rows],
            bounds=None if self.bounds is None else self.bounds[:, rows],
        )


def _normal_bounds(column: Column) -> np.ndarray:
    """Return the bounds of a censored column as normal scores of the distribution that is fitted to it."""
    bounds, known = column.unrounded_bounds, ~column.empty
    alone, everywhere = Covariates.linear(np.empty((0, len(known)))), np.full(len(known), np.inf)
    rows = Bounded(bounds[0, known], bounds[1, known], np.ones(known.sum()))
    marginal = best_regression(rows, [alone.take(known)])[0].given(alone, -everywhere, everywhere)
    scores = np.array([NORMAL.inverse(marginal.cumulative_hazard(ends)) for ends in bounds])
    return np.where(known, scores, [-everywhere, everywhere])


def _scales(x: np.ndarray) -> list[Scale]:
    """Return `x` standardised and as normal scores, whose slopes come from m-spacings, as in Vasicek's entropy."""
    rows, x = len(x), (x - x.mean()) / x.std()
    order, place = np.argsort(x), np.arange(rows)
    scores = ndtri((place + 0.5) / rows)
    # The window narrows toward the tails, where the density changes fast.
    m = np.clip(np.minimum(place, place[::-1]) // 6, 1, int(rows**0.5))
    low, high = np.maximum(place - m, 0), np.minimum(place + m, rows - 1)
    spacings = np.maximum(x[order[high]] - x[order[low]], 1e-300)
    # The log of a sum of k spacings falls short of the log of its mean by log(k) - digamma(k).
    slopes = np.log((scores[high] - scores[low]) / spacings) + digamma(high - low) - np.log(high - low)
    ranks = np.argsort(order)
    return [Scale(x, np.zeros(rows), 0), Scale(scores[ranks], slopes[ranks], _SCORE_PARAMETERS)]


def _features(
    distinct: np.ndarray, logs: Any, counts: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the features and factors of a continuous column."""
    x, rank = distinct[codes], ((np.cumsum(counts) - counts / 2) / len(codes))[codes]
    x, scores = (x - x.mean()) / x.std(), ndtri(rank)
    # Ranks alone would leave the tails too little room; and values alone, between the outer percentiles, the peaks.
    low, high = x[np.argsort(rank)[[len(x) // 100, -1 - len(x) // 100]]]
    position = (rank + np.clip((x - low) / (high - low or 1.0), 0, 1)) / 2
    cosines = np.cos(np.pi * np.c_[1 : _COSINES + 1] * position)
    log = scores if logs is None else (logs[codes] - logs.mean()) / logs.std()
    features = np.vstack([x, scores, log, scores * scores, x * x, x * x * x, cosines])
    return features, np.vstack([x, cosines[:_MULTIPLIED_COSINES]])
