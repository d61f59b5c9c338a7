"""Rows scaled to the unit cube, and their empirical CDF."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ...data import Column, Family
from ..spans import Span, Spans
from ..strata import SMOOTH, level_count, levels, quantiles
from .series import series

MAX_POINTS = 2500
"""With more rows than this, an objective is taken on about as many points."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Weighted points in the unit cube.

    Attributes
    ----------
    points : ndarray, (variable, row)
    weights : ndarray, (row,)
    spans : sequence of Span
        What each variable was scaled from.
    """

    points: np.ndarray
    weights: np.ndarray
    spans: Sequence[Span]

    def take(self, rows: np.ndarray | slice, variables: slice = slice(None)) -> "Rows":
        """Return some of the rows, and of the variables."""
        return Rows(self.points[variables, rows], self.weights[rows], self.spans[variables])

    @cached_property
    def total(self) -> float:
        """The number of rows, by weight."""
        return float(self.weights.sum())

    @property
    def floor(self) -> float:
        """The share of a fit that is spread evenly, half a row, so that no value is impossible."""
        return max(0.5 / (self.total + 1), 1e-5)


def _weight_below(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each of the (variable, row) points, the weight of those that exceed it in no variable."""
    if len(points) > 1:
        return np.einsum("ij,j", reduce(np.logical_and, (own[:, None] >= own for own in points)), weights)
    _, ranks = np.unique(points[0], return_inverse=True)
    return np.bincount(ranks, weights).cumsum()[ranks]


def empirical_cdf(rows: Rows) -> Rows:
    """Return points with their weights, and the empirical CDF there as one more variable.

    The points are the rows or, if those are many, a grid with equal counts between its lines.
    """
    count = len(rows.points)
    # A rounded value stands for all those up to half a step above it.
    halves = np.array([span.step / 2 for span in rows.spans])[:, None]
    if len(rows.weights) <= MAX_POINTS:
        points, weights = rows.points, rows.weights
        below = _weight_below(points, weights)
    else:
        size = int(np.ceil(MAX_POINTS ** (1 / count)))
        lines = [quantiles(own, rows.weights, (np.arange(size) + 0.5) / size) for own in rows.points]
        cells = np.ravel_multi_index(list(map(np.searchsorted, lines, rows.points)), [size + 1] * count)
        below = np.bincount(cells, rows.weights, (size + 1) ** count).reshape([size + 1] * count)
        for at in range(count):
            below = below.cumsum(axis=at).take(range(size), axis=at)
        points = np.reshape(np.meshgrid(*lines, indexing="ij"), (count, -1))
        weights = np.ones(size**count)
    return Rows(np.vstack([np.minimum(points + halves, 1), below.ravel() / rows.total]), weights, rows.spans)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The rows of a child and its continuous parents.

    Attributes
    ----------
    rows : Rows
        The child, if it is continuous, and then the parents.
    levels : ndarray of int, (row,)
        The child's state or atom, or `SMOOTH`.
    count : int
        How many states or atoms the child has.
    continuous : bool
    """

    rows: Rows
    levels: np.ndarray
    count: int
    continuous: bool

    @property
    def parents(self) -> np.ndarray:
        """The parents' values, with axes (parent, row)."""
        return self.rows.points[int(self.continuous) :]

    def take(self, rows: np.ndarray | slice, parents: bool = True) -> "Outcomes":
        """Return some of the rows, with or without the parents."""
        taken = self.rows.take(rows, slice(None if parents else int(self.continuous)))
        return Outcomes(taken, self.levels[rows], self.count, self.continuous)

    def shares(self) -> np.ndarray:
        """Return the smoothed share of the density, or zero if there is none, and then of each level."""
        counts = np.bincount(self.levels + 1, self.rows.weights, self.count + 1).astype(float)
        counts[int(not self.continuous) :] += 1 / (self.count + self.continuous)
        return counts / counts.sum()

    def design(self, basis: str, size: int) -> np.ndarray:
        """Return the (row, function) design of the child: its levels, then `size` functions."""
        flags = self.levels[:, None] == np.arange(self.count)
        if not size:
            return flags.astype(float)
        smooth = series(basis, size).design(self.rows.points[0]) * (self.levels == SMOOTH)[:, None]
        return np.hstack([flags, smooth])


def scaled_rows(columns: Sequence[Column], weights: np.ndarray, spans: Spans) -> Rows:
    """Return continuous columns scaled to the unit cube."""
    points = np.reshape([spans[c.name].scaled(c.values) for c in columns], (len(columns), len(weights)))
    return Rows(points, weights, [spans[column.name] for column in columns])


def outcomes_of(family: Family, parents: Sequence[Column], spans: Spans) -> Outcomes:
    """Return the family's child with some of its continuous `parents`."""
    child = family.child
    continuous = child.states is None
    rows = scaled_rows([child] * continuous + list(parents), family.weights, spans)
    return Outcomes(rows, levels(child), level_count(child), continuous)
