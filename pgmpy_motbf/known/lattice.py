"""A distribution that depends on a sum over its parents, with the sum held on an even lattice."""

from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from ..bases import Axis, Splines
from ..engine import Hidden, Term, Total, index_axis
from ..projection import collocation
from .additive import Sum
from .measure import Grid, parent_points
from .priors import Family, Prior
from .spacing import Spacing

# In squared steps: the least variance at which a Gaussian on a lattice keeps its mean and variance to 1e-5,
# and what each summand is given, which leaves room for the width of the parent's splines.
_LEAST_VARIANCE, _VARIANCE = 0.62, 1.0
_MARGIN = 5


class Lattice(NamedTuple):
    """The terms that give a hidden index, and the sum that each of its values stands for."""

    terms: list[Term | Total]
    sums: np.ndarray

    @property
    def name(self) -> Hashable:
        """The name of the index."""
        return self.terms[-1].variables[0 if isinstance(self.terms[-1], Term) else -1]


def joined(
    family: Family,
    axes: Sequence[Axis],
    tables: Sequence[np.ndarray],
    start: float,
    step: float,
    most: float = np.inf,
) -> Lattice:
    """Return a lattice of at `most` so many points, from (point, function, setting) tables."""
    names = (Hidden(family.variable, number) for number in count())
    terms: list[Term | Total] = [
        Term(
            (next(names), parent, *family.states),
            (index_axis(len(table)), axis, *family.states.values()),
            table.reshape(*table.shape[:2], *family.shape),
        )
        for parent, axis, table in zip(family.continuous, axes, tables)
    ]
    size = len(tables[0])
    if len(terms) > 1:
        terms.append(Total.of({term.variables[0]: term.axes[0].size for term in terms}, next(names), most))
        size = terms[-1].axes[-1].size
    return Lattice(terms, start + step * np.arange(size))


def _gaussians(positions: np.ndarray, variances: np.ndarray | float, size: int) -> np.ndarray:
    """Return normal distributions on the points 0, 1, ..., with axes (point, *positions)."""
    table = np.exp(np.maximum(-0.5 * np.subtract.outer(np.arange(size), positions) ** 2 / variances, -70.0))
    table[table < 1e-30] = 0.0
    return table / table.sum(axis=0)


def _spline_of(function: Callable[[np.ndarray], np.ndarray], axis: Splines, prior: Prior) -> list[np.ndarray]:
    """Return the coefficients, each (function, setting), of a function and of its square."""
    values = function(parent_points(axis, prior))
    matrix = collocation(axis) if prior.smooth else np.eye(axis.size)
    return [np.linalg.solve(matrix, power) for power in (values, values**2)]  # type: ignore[arg-type]


def summand_axis(additive: Sum, at: int, prior: Prior, step: float, tolerance: float) -> Splines:
    """Return splines that follow one summand, which changes by at most a step over each cell."""
    axis = prior.splines(Spacing.of(prior.landmarks()).knots())
    for _ in range(12 if prior.smooth else 0):
        edges = axis.edges
        x = np.linspace(edges[:-1], edges[1:], 5)[:, :].ravel()
        x = np.clip(x, *parent_points(axis, prior)[[0, axis.smooth_size - 1]])
        values = additive.summand(at, x)
        fitted = axis.design(x, atoms=False) @ _spline_of(lambda z: additive.summand(at, z), axis, prior)[0]
        change = np.ptp(values.reshape(5, len(edges) - 1, -1), axis=0).max(axis=1) / step
        error = np.abs(values - fitted).reshape(5, len(edges) - 1, -1).max(axis=(0, 2)) / step
        weight = np.diff(np.interp(edges, *prior.ladders[1])) ** 0.5
        parts = np.maximum(change / 0.9, (error * weight / tolerance) ** 0.25)
        if parts.max() < 1.15 or axis.size > 2000:
            break
        axis = prior.splines(Spacing.of(edges, np.clip(parts, 1.0, 8.0)).knots())
    return axis


def noisy_lattice(family: Family, additive: Sum, axes: Sequence[Splines], step: float) -> Lattice:
    """Return a lattice whose index is the sum plus noise of a known variance, whatever the parents' knots."""
    tables, start = [], 0.0
    for at, (axis, prior) in enumerate(zip(axes, family.continuous.values())):
        means, squares = _spline_of(lambda x, at=at: additive.summand(at, x) / step, axis, prior)  # type: ignore[misc]
        lowest = means.min() - _MARGIN
        # The splines' own width is the (negative) gap between the square's coefficient and the squared one.
        variances = np.maximum(_VARIANCE + squares - means**2, _LEAST_VARIANCE)
        tables.append(_gaussians(means - lowest, variances, int(means.max() - lowest) + _MARGIN + 2))
        start += lowest * step
    return joined(family, axes, tables, start, step)


def lattice_grid(lattice: Lattice, summands: int, prior: Prior) -> Grid:
    """Return the grid of a `noisy_lattice`, so that projection takes its noise out again."""
    sums, size = lattice.sums, len(lattice.sums)
    between = (sums[:-1] + sums[1:]) / 2
    at_points, at_checks = (
        _gaussians(positions, _VARIANCE * summands, size).T
        for positions in (np.arange(size), np.arange(size - 1) + 0.5)
    )
    masses = prior.masses(np.concatenate([[-np.inf], between, [np.inf]]))
    return Grid(sums, between, at_points, at_checks, masses, between.searchsorted(prior.draws))
