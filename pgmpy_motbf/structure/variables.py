"""What the score computes once for each column. Arrays of features have axes (feature, row)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, ndtri

from ..data import Column
from ..learners.censored import NORMAL, Bounded, Covariates, best_regression

# In a regression, rarer states share the last place; in a table of counts they do not.
_MAX_STATES = 24
_WAVES = 10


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
    observed : ndarray of bool, (row,)
    curves : ndarray, (feature, row)
        What a child may regress on. Of a number, the first three are its trends on each scale.
    factors : ndarray, (feature, row)
        What is multiplied with those of another parent.
    scales : tuple of Scale
        Of a continuous column: standardised, as normal scores and, if it is positive, as logs.
    codes : ndarray of int, (row,), or None
        Of a discrete column, from the most frequent state to the least.
    states : int
    bounds : ndarray, (2, row), or None
        Of a column with censored cells: the normal scores between which each value lies.
    """

    observed: np.ndarray
    curves: np.ndarray
    factors: np.ndarray
    scales: tuple[Scale, ...] = ()
    codes: np.ndarray | None = None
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
            places = np.argsort(np.argsort(-counts, kind="stable"))
            codes = _spread(places[codes], observed)
            flags = np.minimum(codes, _MAX_STATES - 1) == np.arange(1, min(len(counts), _MAX_STATES))[:, None]
            return cls(observed, 1.0 * flags, 1.0 * flags[:8], codes=codes, states=len(counts))
        centre, span = distinct[len(distinct) // 2], np.ptp(distinct)
        # A log differs from the column itself only if the column spans a good part of its distance from zero.
        logs = np.log(distinct) if 0 < distinct[0] < 20 * span else None
        distinct = (distinct - centre) / span
        untied = _untied(distinct, counts, codes, noise[observed])
        scales = _scales(untied)
        if logs is not None:
            positive = np.maximum(untied * span + centre, np.exp(logs[0]) / 2)
            scales.append(Scale(np.log(positive), np.log(untied.std() * span / positive), 1))
        scales = [
            Scale(_spread(s.values, observed), _spread(s.log_slopes, observed), s.parameters) for s in scales
        ]
        curves, factors = (_spread(own, observed) for own in _features(distinct, logs, counts, codes))
        return cls(observed, curves, factors, tuple(scales))

    @property
    def informative(self) -> np.ndarray:
        """Whether each row tells of the column as a child: it is observed, or censored."""
        return self.observed if self.bounds is None else np.isfinite(self.bounds).any(axis=0)

    @property
    def lumped(self) -> np.ndarray:
        """The codes of a discrete column, with its rarest states as one."""
        assert self.codes is not None
        return np.minimum(self.codes, _MAX_STATES - 1)

    def take(self, rows: np.ndarray) -> "Variable":
        """Return the same variable on the rows at the given positions."""
        return replace(
            self,
            observed=self.observed[rows],
            curves=self.curves.take(rows, axis=-1),
            factors=self.factors.take(rows, axis=-1),
            scales=tuple(Scale(s.values[rows], s.log_slopes[rows], s.parameters) for s in self.scales),
            codes=None if self.codes is None else self.codes[rows],
            bounds=None if self.bounds is None else self.bounds[:, rows],
        )


def _normal_bounds(column: Column) -> np.ndarray:
    """Return the bounds of a censored column as normal scores of its own fitted distribution."""
    bounds, known = column.unrounded_bounds, ~column.empty
    alone, everywhere = Covariates.linear(np.empty((0, len(known)))), np.full(len(known), np.inf)
    rows = Bounded(bounds[0, known], bounds[1, known], np.ones(known.sum()))
    marginal = best_regression(rows, [alone.take(known)])[0].given(alone, -everywhere, everywhere)
    scores = np.array([NORMAL.inverse(marginal.cumulative_hazard(ends)) for ends in bounds])
    return np.where(known, scores, [-everywhere, everywhere])


def _spread(values: np.ndarray, observed: np.ndarray) -> np.ndarray:
    full = np.zeros((*values.shape[:-1], len(observed)), dtype=values.dtype)
    full[..., observed] = values
    return full


def _untied(distinct: np.ndarray, counts: np.ndarray, codes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Spread each repeated value over the gap to its nearest neighbour, since ties have no density."""
    gaps = np.diff(distinct)
    room = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]) * (counts > 1)
    return distinct[codes] + room[codes] * (noise - 0.5)


def _scales(x: np.ndarray) -> list[Scale]:
    """Return `x` standardised and as normal scores, whose slopes come from the spacings of the sample."""
    rows, x = len(x), (x - x.mean()) / x.std()
    order, place = np.argsort(x), np.arange(rows)
    scores = ndtri((place + 0.5) / rows)
    reach = np.clip(np.minimum(place, place[::-1]) // 6, 1, int(rows**0.5))
    low, high = np.maximum(place - reach, 0), np.minimum(place + reach, rows - 1)
    spacings = np.maximum(x[order[high]] - x[order[low]], 1e-300)
    # The log of a sum of k spacings falls short of the log of its mean by log(k) - digamma(k).
    slopes = np.log((scores[high] - scores[low]) / spacings) + digamma(high - low) - np.log(high - low)
    ranks = np.argsort(order)
    return [Scale(x, np.zeros(rows), 0), Scale(scores[ranks], slopes[ranks], 3)]


def _features(
    distinct: np.ndarray, logs: np.ndarray | None, counts: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the curves and factors of a continuous column."""
    x, rank = distinct[codes], ((np.cumsum(counts) - counts / 2) / len(codes))[codes]
    x, scores = (x - x.mean()) / x.std(), ndtri(rank)
    low, high = x[np.argsort(rank)[[len(x) // 100, -1 - len(x) // 100]]]
    # Ranks alone would leave the tails too little room, and values alone the peaks.
    position = (rank + np.clip((x - low) / (high - low or 1.0), 0, 1)) / 2
    waves = np.cos(np.pi * np.arange(1, _WAVES + 1)[:, None] * position)
    log = scores if logs is None else (logs[codes] - logs.mean()) / logs.std()
    curves = np.vstack([x, scores, log, scores * scores, x * x, x**3, waves])
    return curves, np.vstack([x, waves[:3]])
