"""A distribution that depends on a sum over its parents, with the sum held on an even lattice."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from ..bases import Axis, Splines
from ..engine import ROWS, Integrator, Points, Term, index_axis, restrict
from ..engine.banded import Banded
from ..limits import MAX_DISTRIBUTION_TABLE
from ..projection import Index
from .additive import Sum, joined
from .family import Tables
from .finish import finished
from .laws import masses_of
from .measure import Bins, Grid, parent_points, project
from .priors import Prior, pooled, reached
from .refine import Problem, first_axes, probe, respaced
from .spacing import Spacing
from .support import Support

# In squared steps: the least variance at which a Gaussian on a lattice keeps its mean and variance to 1e-5,
# and what each summand is given, which leaves room for the width of the parent's splines.
_LEAST_VARIANCE, _VARIANCE = 0.62, 1.0
_MARGIN = 5
# The noise of all the summands is wide, and takes many steps of deconvolution.
_STEPS = 24
# Many summands can add up to far more than they ever do, so only about this many points are computed.
_WINDOW = 3000


def _gaussians(positions: np.ndarray, variances: np.ndarray | float, size: int) -> np.ndarray:
    """Return normal distributions on the points 0, 1, ..., with axes (point, *positions)."""
    table = np.exp(np.maximum(-0.5 * np.subtract.outer(np.arange(size), positions) ** 2 / variances, -70.0))
    table[table < 1e-30] = 0.0
    return table / table.sum(axis=0)


def _spline_of(function: Callable, axis: Splines, prior: Prior) -> list[np.ndarray]:
    """Return the coefficients, each (function, setting), of a function and of its square."""
    points = parent_points(axis, prior)
    values = function(points)
    powers = np.hstack([values, values**2])
    if prior.smooth:
        powers = splu(csc_array(axis.design(points))).solve(powers)
    return np.hsplit(powers, 2)


def _summand_axis(summand: Callable, prior: Prior, tolerance: float) -> Splines:
    """Return splines that follow one summand, which is given in steps and changes by at most one a cell."""
    axis = prior.splines(Spacing.of(prior.landmarks()).knots())
    for _ in range(12 if prior.smooth else 0):
        edges, ends = axis.edges, parent_points(axis, prior)[[0, axis.smooth_size - 1]]
        x, shape = np.clip(np.linspace(edges[:-1], edges[1:], 5).ravel(), *ends), (5, len(edges) - 1, -1)
        values, fitted = summand(x), axis.design(x, atoms=False) @ _spline_of(summand, axis, prior)[0]
        change = np.ptp(values.reshape(shape), axis=0).max(axis=1)
        error = np.abs(values - fitted).reshape(shape).max(axis=(0, 2))
        weight = np.diff(np.interp(edges, *prior.ladders[1])) ** 0.5
        parts = np.maximum(change / 0.9, (error * weight / tolerance) ** 0.25)
        if parts.max() < 1.15 or axis.size > 2000:
            break
        axis = prior.splines(Spacing.of(edges, np.clip(parts, 1.0, 8.0)).knots())
    return axis


def _grid(sums: np.ndarray, summands: int, prior: Prior) -> Grid:
    """Return the grid of some sums of a lattice, so that projection takes its noise out again."""
    points, between = np.arange(len(sums)), (sums[:-1] + sums[1:]) / 2
    at_points = Banded.of(_gaussians(points, _VARIANCE * summands, len(sums)).T)
    at_checks = Banded.of(_gaussians(points[1:] - 0.5, _VARIANCE * summands, len(sums)).T)
    masses = prior.masses(np.r_[-np.inf, between, np.inf])
    return Grid(sums, between, at_points, at_checks, masses, partial(between.searchsorted, prior.draws))


class OfSum:
    """A distribution as a function of the sum over its parents.

    The lattice's index is that sum plus noise of a known variance, whatever the parents' knots.
    """

    def __init__(self, support: Support, whole: Problem, additive: Sum) -> None:
        self.support, self.family, self.whole, self.additive = support, support.family, whole, additive
        draws = pooled(additive.drawn)
        low, high = reached(draws) if np.ptp(draws[0]) else (-1.0, 1.0)
        self.prior = Prior(Splines([low, high]), np.clip(draws, low, high), support.accuracy)
        tolerance = 0.8 * whole.tolerance
        self.problem = whole._replace(masses=self._masses, parents=[self.prior], tolerance=tolerance)

    def _masses(self, points: Sequence[np.ndarray], edges: np.ndarray | None) -> np.ndarray:
        values = self.additive.link[1](self.additive.intercept[:, None] + points[0])
        laws = [law.driven(own) for law, own in zip(self.support.drawn, values)]
        found = masses_of(laws, len(points[0]), edges)
        # The lattice runs a little past what the parents can reach, where a parameter may be invalid.
        valid = np.flatnonzero(np.isfinite(found).all(axis=(0, 2)))
        return found.take(np.clip(np.arange(found.shape[1]), valid[0], valid[-1]), axis=1)

    def _summand(self, at: int, step: float) -> Callable:
        return lambda x: self.additive.summand(at, x) / step

    def _parent_axes(self, step: float) -> list[Splines]:
        parents, tolerance = enumerate(self.whole.parents), self.whole.tolerance
        return [_summand_axis(self._summand(at, step), prior, tolerance) for at, prior in parents]

    def demands(self) -> list[Axis]:
        """Return the axes, of the variable and then its continuous parents, that the lattice needs."""
        child, along = probe(self.problem, first_axes(self.problem, self.support.axis))
        assert isinstance(along, Splines)
        widths = Spacing.of(along.edges).at(self.prior.draws[0])
        self._step = float(np.quantile(widths, 0.1)) * min(1.0, np.sqrt(2.5 / len(self.whole.parents)))
        return [child, *self._parent_axes(self._step)]

    def tables(self, axes: Sequence[Axis]) -> Tables:
        """Return the terms on `axes`, or on finer ones if these prove too coarse."""
        child, step = axes[0], self._step
        parents: list = list(axes[1:])
        for _ in range(6):
            tables = self._on(self._lattice(parents, step), child)
            if self._variation(tables) <= self.whole.tolerance:
                return tables
            child, step = respaced(child, 1.15), 0.75 * step
            finer = self._parent_axes(step)
            parents = [new if new.size > old.size else old for old, new in zip(parents, finer)]
        raise self.whole.too_large()

    def _lattice(self, axes: Sequence[Splines], step: float) -> Index:
        tables, start = [], 0.0
        for at, (axis, prior) in enumerate(zip(axes, self.whole.parents)):
            means, squares = _spline_of(self._summand(at, step), axis, prior)
            lowest = means.min() - _MARGIN
            # The splines' own width is the (negative) gap between the square's coefficient and the squared one.
            variances = np.maximum(_VARIANCE + squares - means**2, _LEAST_VARIANCE)
            tables.append(_gaussians(means - lowest, variances, int(means.max() - lowest) + _MARGIN + 2))
            start += lowest * step
        return joined(self.family, axes, tables, start, step)

    def _on(self, lattice: Index, child: Axis) -> Tables:
        count, (first, last) = len(lattice.grid), lattice.grid.searchsorted(self.prior.basis.domain)
        margin = max(_WINDOW - (last - first), 100) // 2
        start, stop = (0, count) if count <= _WINDOW else (max(first - margin, 0), last + margin)
        sums = lattice.grid[start:stop]
        if max(count * child.size * len(self.family.settings), len(sums) ** 2 / 4) > MAX_DISTRIBUTION_TABLE:
            raise self.whole.too_large()
        grid = _grid(sums, len(self.whole.parents), self.prior)
        found = project(self.problem.masses, child, [grid], _STEPS)
        _, own, shadow, smooth = finished(self.problem, child, {lattice.name: index_axis(len(sums))}, found)
        # Past the window the distribution stays as at its end, and the shadow says that this is a guess.
        nearest = np.clip(np.arange(count) - start, 0, len(sums) - 1)
        own = Term(own.variables, (child, index_axis(count), *own.axes[2:]), own.coefs.take(nearest, axis=1))
        shadow = own.with_coefs(shadow.coefs.take(nearest, axis=1))
        shadow.coefs[:, lattice.grid != sums[nearest]] *= 2
        return Tables(lattice.terms, own, shadow, smooth and len(sums) == count)

    def _variation(self, tables: Tables, count: int = 256) -> float:
        """Return the mean total variation over draws of the parents, under the worst setting."""
        family, child = self.family, tables.last.axes[0]
        points = [x[:count] for x in family.drawn]
        rows = restrict([*tables.links, tables.last], Points(dict(zip(family.continuous, points))))
        fitted = Integrator().contract(rows, [family.variable, *family.states])
        coefs = fitted.ordered([family.variable, ROWS, *family.states]).coefs.reshape(child.size, -1)
        weights, bins = coefs * child.integrals[:, None], Bins.of(child)
        wanted = self.whole.masses(points, bins.edges)
        gaps = (bins.shares @ weights[0 if self.support.smooth else 1 :]).reshape(wanted.shape) - wanted
        return float(np.abs(gaps).sum(axis=0).mean(axis=0).max() / 2)
