"""Regression on values that are known only to lie in intervals, by the censored likelihood itself.

The model is a transformation model, ``P(Y <= y | x) = G(u(t(y), x))``. Here ``t`` is the logarithm or the
identity, ``G`` is a normal or an extreme-value distribution, and ``u`` is a linear spline in ``t``. With no knot it
is a Weibull, log-normal or Tobit regression. The log-likelihood is concave in the coefficients of ``u``.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from .newton import ascend

# The most knots, and the rows with an upper bound that each of them needs.
_MAX_KNOTS, _ROWS_A_KNOT = 10, 12
# Prior precision of the intercept and the slope, which only keeps them finite, and of a standardised trend.
_FLAT, _TREND = 1e-4, 0.01
# Where the precision of a group of optional terms starts, its bounds, and the updates that it gets.
_FIRST_PRECISION, _PRECISIONS, _UPDATES = 30.0, (0.3, 1e6), 5
# Degrees of freedom that such a group must earn, so that noise is not carried on past the data.
_UNEARNED = 0.5
# Nats by which a form must beat the usual one for its kind of data.
_UNUSUAL = 2.0
# Past the last bound the hazard keeps this share at least. One that fell on would give most fits no mean.
_LEAST_HAZARD = 0.5
# The share of the average slope of `u` that is kept where no row holds it above zero.
_LEAST_SLOPE = 0.02
# Nats that a last Newton step may leave.
_ENOUGH = 1e-3


class Link(NamedTuple):
    """A log-concave distribution: its cumulative hazard and the inverse, its log density and two derivatives."""

    cumulative_hazard: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    log_density: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


NORMAL = Link(
    lambda u: -log_ndtr(-u),
    lambda hazard: -ndtri_exp(-hazard),
    lambda u: (-0.5 * (u * u + np.log(2 * np.pi)), -u, -np.ones(u.shape)),
)
EXTREME_VALUE = Link(np.exp, np.log, lambda u: (u - np.exp(u), 1 - np.exp(u), -np.exp(u)))


class Bounded(NamedTuple):
    """The (row,) bounds of some values, which are equal where a value is exact, and the rows' weights."""

    lower: np.ndarray
    upper: np.ndarray
    weights: np.ndarray


class Covariates(NamedTuple):
    """Standardised (feature, row) functions of what is regressed on.

    Attributes
    ----------
    trends : ndarray
        These shift `u`, and go on past the data.
    bounded : ndarray
        These may also change its shape, as hazards that are not proportional do.
    curves : tuple of ndarray
        Groups of further shifts, each shrunk as one.
    """

    trends: np.ndarray
    bounded: np.ndarray
    curves: tuple[np.ndarray, ...] = ()

    @classmethod
    def linear(cls, trends: np.ndarray) -> "Covariates":
        """Return `trends` alone."""
        return cls(trends, trends[:0])

    def take(self, rows: np.ndarray) -> "Covariates":
        """Return some of the rows."""
        return Covariates(self.trends[:, rows], self.bounded[:, rows], tuple(c[:, rows] for c in self.curves))


class Scale(NamedTuple):
    """The map ``t``, standardised: the log of a value's distance from `origin` or, if that is None, the value."""

    origin: float | None
    centre: float = 0.0
    width: float = 1.0

    def __call__(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            t = y if self.origin is None else np.log(np.maximum(y - self.origin, 0.0))
        return (t - self.centre) / self.width

    def inverse(self, t: np.ndarray) -> np.ndarray:
        """Return the values at `t`."""
        y = self.centre + self.width * t
        return y if self.origin is None else self.origin + np.exp(y)

    def slope(self, y: np.ndarray) -> np.ndarray:
        """Return the map's derivative."""
        return 1 / (self.width * (np.ones(len(y)) if self.origin is None else y - self.origin))


def _design(t: np.ndarray, knots: np.ndarray, x: Covariates, slope: bool = False) -> list[np.ndarray]:
    """Return the groups of (term, row) terms of `u` at finite `t`, or else their derivatives."""
    level = 0.0 if slope else 1.0
    line = np.ones(len(t)) if slope else t
    bends = (np.sign if slope else np.abs)(t - knots[:, None]) / 2
    # Covariates get a few of the knots: each of those costs a coefficient for every covariate.
    shapes = [line[None], bends[1::3]]
    return [
        np.array([np.full(len(t), level), line]),
        level * x.trends,
        bends,
        *((shape[:, None] * x.bounded).reshape(len(shape) * len(x.bounded), len(t)) for shape in shapes),
        *(level * group for group in x.curves),
    ]


class _Likelihood(NamedTuple):
    """The (term, row) designs of exact rows and of the two ends of the others, with their weights."""

    link: Link
    at: np.ndarray
    slopes: np.ndarray
    exact_weights: np.ndarray
    ends: np.ndarray
    finite: np.ndarray
    weights: np.ndarray


class _Posterior:
    """The log-posterior at `coefs`, under a normal prior about `mean`."""

    def __init__(
        self, rows: _Likelihood, mean: np.ndarray, precisions: np.ndarray, coefs: np.ndarray
    ) -> None:
        self.rows, self.mean, self.precisions, self.coefs = rows, mean, precisions, coefs
        self.u, self.slopes, self.ends = coefs @ rows.at, coefs @ rows.slopes, coefs @ rows.ends
        # A trial step may overflow or make `u` fall. Its objective is then not a number, and it is halved.
        with np.errstate(all="ignore"):
            below, above = np.where(rows.finite, rows.link.cumulative_hazard(self.ends), [[0.0], [np.inf]])
            self.log_masses = np.log(-np.expm1(below - above)) - below
            exact = rows.link.log_density(self.u)[0] + np.log(self.slopes)
            fit = rows.exact_weights @ exact + rows.weights @ self.log_masses
        self.objective = float(fit - 0.5 * precisions @ (coefs - mean) ** 2)

    def newton_step(self) -> tuple[np.ndarray, float]:
        rows = self.rows
        _, first, second = rows.link.log_density(self.u)
        relative = rows.slopes / self.slopes
        gradient = (rows.at * first + relative) @ rows.exact_weights
        information = (relative * rows.exact_weights) @ relative.T
        information -= (rows.at * (second * rows.exact_weights)) @ rows.at.T
        logs, first, _ = rows.link.log_density(np.where(rows.finite, self.ends, 0.0))
        # The derivative of the log of an interval's mass with respect to each end.
        by_end = np.exp(np.where(rows.finite, logs - self.log_masses, -np.inf)) * [[-1.0], [1.0]]
        scores = (rows.ends * by_end[:, None]).sum(axis=0)
        gradient += scores @ rows.weights - self.precisions * (self.coefs - self.mean)
        information += (scores * rows.weights) @ scores.T + np.diag(self.precisions)
        for end, bend in zip(rows.ends, by_end * first * rows.weights):
            information -= (end * bend) @ end.T
        self.covariance = np.linalg.inv(information)
        step = self.covariance @ gradient
        return step, float(gradient @ step)


@dataclass(frozen=True)
class CensoredRegression:
    """A fitted transformation model.

    Attributes
    ----------
    link : Link
    scale : Scale
    knots : ndarray, (knot,)
    coefs : ndarray, (term,)
    score : float
        The penalised log-likelihood.
    last : float
        The greatest finite bound in the data.
    """

    link: Link
    scale: Scale
    knots: np.ndarray
    coefs: np.ndarray
    score: float
    last: float

    @classmethod
    def fit(
        cls, rows: Bounded, x: Covariates, link: Link, origin: float | None, flexible: bool = False
    ) -> "CensoredRegression":
        """Maximise the censored likelihood. If `flexible`, with knots, and with MacKay's shrinkage of each group.

        Examples
        --------
        >>> life = np.random.default_rng(0).weibull(2, 2000)
        >>> rows = Bounded(np.minimum(life, 1), np.where(life < 1, life, np.inf), np.ones(2000))
        >>> fit = CensoredRegression.fit(rows, Covariates.linear(np.empty((0, 2000))), EXTREME_VALUE, origin=0)
        >>> round(float(fit.coefs[1] / fit.scale.width), 1)
        2.0
        """
        bounds, exact = np.array([rows.lower, rows.upper]), rows.lower == rows.upper
        seen = Scale(origin)(bounds)
        seen = seen[np.isfinite(seen)]
        scale = Scale(origin, seen.mean(), seen.std() if np.ptp(seen) else max(abs(seen[0]), 1.0))
        ends = scale(bounds)
        finite = np.isfinite(ends)
        knots = _knots(ends[1, finite[1]], rows.weights[finite[1]]) if flexible else np.empty(0)
        ends = np.where(finite, ends, 0.0)
        groups = _design(ends[0, exact], knots, x.take(exact))
        likelihood = _Likelihood(
            link,
            np.concatenate(groups),
            np.concatenate(_design(ends[0, exact], knots, x.take(exact), slope=True)),
            rows.weights[exact],
            np.array([np.concatenate(_design(end[~exact], knots, x.take(~exact))) for end in ends]),
            finite[:, ~exact],
            rows.weights[~exact],
        )
        group = np.repeat(np.arange(len(groups)), [len(terms) for terms in groups])
        precisions = np.select([group == 0, group == 1], [_FLAT, _TREND], _FIRST_PRECISION)
        mean = np.eye(len(group))[1]
        # A start on which the farthest value is no more than a few units out has a finite likelihood.
        coefs = mean / max(1.0, np.abs(ends).max() / 3)
        for _ in range(_UPDATES if (group > 1).any() else 1):
            posterior = ascend(partial(_Posterior, likelihood, mean, precisions), coefs, _ENOUGH, steps=100)
            coefs, used = (
                posterior.coefs,
                np.bincount(group, 1 - precisions * posterior.covariance.diagonal()),
            )
            updated = np.clip((used + _UNEARNED) / (np.bincount(group, coefs**2) + 1e-30), *_PRECISIONS)
            precisions = np.where(group > 1, updated[group], precisions)
        score = posterior.objective + rows.weights[exact] @ np.log(scale.slope(rows.lower[exact]))
        return cls(link, scale, knots, coefs, float(score), float(bounds[np.isfinite(bounds)].max()))

    def given(self, x: Covariates, lower: np.ndarray, upper: np.ndarray) -> "Truncated":
        """Return the distributions of rows with these covariates, whose values lie within (row,) bounds."""
        points = np.r_[self.knots.min(initial=0) - 1, self.knots, self.knots.max(initial=0) + 1]
        t = np.repeat(points[:, None], len(lower), axis=1)
        u = np.array([self.coefs @ np.concatenate(_design(at, self.knots, x)) for at in t])
        least = _LEAST_SLOPE * np.abs(u[-1] - u[0]).mean() * np.diff(t, axis=0) / np.ptp(points)
        rising = np.vstack([u[0], np.maximum(np.diff(u, axis=0), least)]).cumsum(axis=0)
        return Truncated(self, t, rising + (u - rising).mean(axis=0), lower, upper)


class Truncated(NamedTuple):
    """A distribution for each row between its (row,) bounds. Its `u` is linear between (point, row) points."""

    regression: CensoredRegression
    t: np.ndarray
    u: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @np.errstate(over="ignore")
    def cumulative_hazard(self, y: np.ndarray) -> np.ndarray:
        """Return minus the log of the probability above each row's `y`, whatever its bounds."""
        return self.regression.link.cumulative_hazard(_interpolate(self.regression.scale(y), self.t, self.u))

    @np.errstate(all="ignore")
    def cdf(self, y: np.ndarray) -> np.ndarray:
        """Return the probability up to each row's `y`."""
        below, at, above = map(self.cumulative_hazard, (self.lower, y, self.upper))
        return np.nan_to_num(np.expm1(below - at) / np.expm1(below - above))

    @np.errstate(all="ignore")
    def ppf(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's quantile at its probability."""
        (regression, t, u, lower, upper), link, scale = self, self.regression.link, self.regression.scale
        last = np.full(len(probabilities), regression.last)
        below, above, at_last = map(self.cumulative_hazard, (lower, upper, last))
        hazards = below - np.log1p(probabilities * np.expm1(below - above))
        y = scale.inverse(_interpolate(link.inverse(hazards), u, t))
        rate = np.exp(link.log_density(link.inverse(at_last))[0] + at_last)
        rate *= (u[-1] - u[-2]) / (t[-1] - t[-2]) * scale.slope(last)
        y = np.fmin(y, last + np.maximum(hazards - at_last, 0.0) / (_LEAST_HAZARD * rate))
        # An interval too far out to have any mass gets its finite end.
        return np.where(np.isfinite(y), y.clip(lower, upper), np.where(np.isfinite(lower), lower, upper))


def _interpolate(at: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Interpolate each row between its own increasing (point, row) points, and go on straight past them."""
    cell, rows = (xs[1:-1] <= at).sum(axis=0), np.arange(len(at))
    slopes = (ys[cell + 1, rows] - ys[cell, rows]) / (xs[cell + 1, rows] - xs[cell, rows])
    return ys[cell, rows] + slopes * (at - xs[cell, rows])


def _knots(events: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return knots with equally many `events` between them."""
    count = int(min(weights.sum() // _ROWS_A_KNOT - 1, _MAX_KNOTS))
    if count < 1:
        return np.empty(0)
    probabilities = np.arange(1, count + 1) / (count + 1)
    knots = np.unique(np.quantile(events, probabilities, weights=weights, method="inverted_cdf"))
    return knots[(knots > events.min()) & (knots < events.max())]


def best_regression(
    rows: Bounded, choices: Sequence[Covariates], origin: float = 0.0
) -> tuple[CensoredRegression, int]:
    """Choose a link, a scale and one of the `choices` of covariates by plain fits; return its flexible fit and place.

    For values above `origin` the usual form is a Weibull if some have no upper bound, and else a log-normal.
    """
    forms: list[tuple[Link, float | None]] = [(NORMAL, None)]
    if rows.upper.min() > origin and not (rows.lower[np.isfinite(rows.lower)] < origin).any():
        forms.insert(0, (NORMAL, origin))
        forms.insert(0 if np.isinf(rows.upper).any() else 2, (EXTREME_VALUE, origin))
    scores = {
        (form, at): CensoredRegression.fit(rows, Covariates.linear(x.trends), *form).score
        - _UNUSUAL * (form is not forms[0])
        for form in forms
        for at, x in enumerate(choices)
    }
    form, at = max(scores, key=scores.__getitem__)
    return CensoredRegression.fit(rows, choices[at], *form, flexible=True), at
