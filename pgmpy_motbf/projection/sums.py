"""A law of many parents as a single-index model, whose size is polynomial in their number.

The law's location is written as a sum of one function of each parent, which is exact for a linear Gaussian. Each
summand is spread over an even grid, and a hidden index holds their total. The child then has that index as its only
parent. Spreading adds a known variance, which is taken out of the child's noise.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, ndtr, ndtri

from ..bases import Axis, Splines, States
from ..cpds import Law, RegressionLaw, Values
from ..engine import Hidden, Term, Total, index_axis
from .deconvolve import bin_edges, bin_masses, greville_points

# Spreading is not quite Gaussian: if it is a fraction f of the noise of n parents, the error is about this f**2 / n.
_SHAPE_ERROR = 0.05
# The largest such fraction, and the least of the noise's variance that is left after the correction.
_MAX_SPREADING, _LEAST_NOISE = 0.5, 0.1
# What counts as the noise of two states: log-odds may be blurred by a fraction of this variance.
_LOG_ODDS_NOISE = 0.5
# The variance that a parent adds, in squared steps: 1/4 from `_spread`, and 1/3 from its cubic B-splines.
_PARENT_VARIANCE = 1 / 4 + 1 / 3
# Longer grids make queries slow.
_MAX_GRID = 4000
# The draws of the other parents over which one parent's effect is averaged, and the points at which it is traced.
_AVERAGED, _TRACED = 32, 129
# Where the noise's distribution function is evaluated, in its standard deviations.
_NOISE_POINTS = np.sinh(np.linspace(-6, 6, 300))


def is_single_index(law: Law) -> bool:
    """Whether a law has more than two parents, and a location or a log-odds through which they could act."""
    if isinstance(law, RegressionLaw):
        return len(law.parents) > 2 and (law.mixture is not None or law.axis.size == 2)
    return len(law.parents) > 2 and bool((line := getattr(law, "plain_line", None)) and line.variance)


def _location(law: Law, given: Values, count: int) -> np.ndarray:
    """Return the location of a number, on its scale, or the log-odds of two states, at `count` points."""
    if not isinstance(law, RegressionLaw):
        return law.line((), given).intercept
    inputs = law.read(given, count)
    return law.mixture.locate(inputs)[0] if law.mixture else np.diff(np.log(law.outcomes(inputs)), axis=0)[0]


def _effect(law: Law, parent: Hashable, x: np.ndarray, draws: Values) -> np.ndarray:
    """Return the partial dependence of the location on one parent: its mean over draws of the others."""
    others = {v: np.tile(values[:_AVERAGED], len(x)) for v, values in draws.items()}
    found = _location(law, {**others, parent: x.repeat(_AVERAGED)}, len(x) * _AVERAGED)
    return found.reshape(len(x), -1).mean(axis=1)


def _noise(law: Any, draws: Values, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (component, draw) weights, means and standard deviations of a number on its scale."""
    if isinstance(law, RegressionLaw):
        assert law.mixture
        return law.mixture.components(law.read(draws, count))[:3]
    mean, _, variance = law.line((), draws)
    return np.ones((1, count)), mean[None], np.full((1, count), variance**0.5)


def _spread(positions: np.ndarray) -> np.ndarray:
    """Share each position, from 1/2 up, among three whole numbers: the mean is kept, and the variance is 1/4.

    Examples
    --------
    >>> _spread(np.array([1.0])).T
    array([[0.125, 0.75 , 0.125]])
    """
    distance = np.abs(np.arange(np.ceil(positions.max() + 1.5))[:, None] - positions)
    return np.where(distance < 0.5, 0.75 - distance**2, 0.5 * np.maximum(1.5 - distance, 0.0) ** 2)


@dataclass(eq=False)
class SingleIndex:
    """A law given a hidden index, whose value ``grid[index]`` is the sum of the parents' effects.

    Attributes
    ----------
    law : Law
    terms : list
        The distribution of the index given the parents. The index is the last variable of the last term.
    grid : ndarray, (point,)
    variance : float
        What the index adds to the true sum.
    draws : mapping
        Draws of the parents.
    sums : ndarray, (draw,)
    """

    law: Law
    terms: list[Term | Total]
    grid: np.ndarray
    variance: float
    draws: Values
    sums: np.ndarray

    @cached_property
    def _noise_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Some values of a number less the index, on its scale, and their normal scores."""
        weights, means, sds = _noise(self.law, self.draws, len(self.sums))
        weights, means = weights / len(self.sums), means - self.sums
        sds = np.sqrt(np.maximum(sds**2 - self.variance, _LEAST_NOISE * sds**2))
        centre = (weights * means).sum()
        points = centre + _NOISE_POINTS * np.sqrt((weights * ((means - centre) ** 2 + sds**2)).sum())
        tails = [(weights * ndtr((means - t) / sds * np.sign(t - centre))).sum() for t in points]
        return points, -np.sign(points - centre) * ndtri(np.maximum(tails, 1e-300))

    def masses(self, axes: Mapping[Hashable, Axis]) -> np.ndarray:
        """Return the (bin, point of the grid) probabilities of the child, whose axis is among `axes`.

        What the sum leaves of the location at each draw, as from interactions, counts as noise.
        """
        law, child, count = self.law, axes[self.law.variable], len(self.sums)
        if isinstance(child, States):
            # To first order, noise of variance v takes v tanh(z / 2) / 2 from log-odds z.
            log_odds = _location(law, self.draws, count) - self.sums + self.grid[:, None]
            steeper = log_odds + self.variance * np.tanh(log_odds / 2) / 2
            return expit(np.array([-steeper, steeper])).mean(axis=2)
        assert isinstance(child, Splines)
        mixture = getattr(law, "mixture", None)
        edges = mixture.scale(bin_edges(child)) if mixture else bin_edges(child)
        smooth = bin_masses(np.interp(edges[:, None] - self.grid, *self._noise_scores)) + 1e-300
        outcomes = law.probabilities(self.draws).mean(axis=1) if mixture else np.ones(1)
        atoms = np.outer(outcomes[1:], np.ones(len(self.grid)))
        return np.vstack([outcomes[0] * smooth / smooth.sum(axis=0), atoms])


def single_index(law: Law, parents: Mapping[Hashable, Axis], draws: Values, tolerance: float) -> SingleIndex:
    """Return a law as a function of one sum, on a grid that is fine enough for the `tolerance`."""
    count, traces = len(draws[law.parents[0]]), {}
    for parent, axis in parents.items():
        x = greville_points(axis)
        if isinstance(axis, Splines) and axis.degree:
            x = np.interp(np.linspace(0, 1, _TRACED), np.linspace(0, 1, len(axis.knots)), axis.knots)
        traces[parent] = x, np.append(0.0, np.abs(np.diff(_effect(law, parent, x, draws))).cumsum())
    noise = _LOG_ODDS_NOISE
    if not isinstance(law.axis, States):
        weights, _, sds = _noise(law, draws, count)
        noise = np.median(1 / (weights / sds**2).sum(axis=0))
    fraction = min((tolerance * len(parents) / _SHAPE_ERROR) ** 0.5, _MAX_SPREADING)
    step = max(
        (fraction * noise / (_PARENT_VARIANCE * len(parents))) ** 0.5,
        sum(variation[-1] for _, variation in traces.values()) / _MAX_GRID,
    )
    terms, start, variance, sums = list[Any](), 0.0, 0.0, np.zeros(count)
    for parent, axis in parents.items():
        if isinstance(axis, Splines) and axis.degree:
            # On each cell the effect changes by one step.
            x, variation = traces[parent]
            inner = np.interp(np.arange(step, variation[-1] - step / 2, step), variation, x)
            axis = Splines(np.unique([x[0], *inner, x[-1]]), 3, (axis.lower, axis.upper), axis.recording)
        effects = _effect(law, parent, greville_points(axis), draws)
        lowest = effects.min() - step / 2
        table = _spread((effects - lowest) / step)
        terms.append(Term((Hidden(law.variable, len(terms)), parent), (index_axis(len(table)), axis), table))
        design = np.eye(axis.size)[draws[parent]] if isinstance(axis, States) else axis.design(draws[parent])
        means = design @ effects
        variance += step**2 / 4 + (design * (effects - means[:, None]) ** 2).sum() / count
        start, sums = start + lowest, sums + means
    sizes = {term.variables[0]: term.axes[0].size for term in terms}
    total = Total.of(sizes, Hidden(law.variable, len(terms)), np.inf)
    return SingleIndex(
        law, [*terms, total], start + step * np.arange(total.axes[-1].size), variance, draws, sums
    )
