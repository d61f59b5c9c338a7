"""Quadrature rules: the nodes at which the terms that share a continuous variable meet."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline, PchipInterpolator

from ..bases import Basis, Cells, Splines, common_recording, gauss_legendre, gauss_nodes, legendre_transform
from .banded import Banded
from .terms import along

# Corrections that take the midpoint rule's error at an end from second to fourth order. Two ends need six nodes.
_END_WEIGHTS = np.array([26, 21, 25]) / 24
_FEW_NODES = 2 * len(_END_WEIGHTS)
# Edges of two bases that are closer than this, in cells, differ only by rounding.
_SLIVER = 1e-9
# A reduced rule's density is written as a quartic on each cell, through cubic interpolation of its logs.
_RECOVERED_ORDER, _STENCIL = 5, 4
# A cell with less probability than this shows in no answer.
_NO_MASS = 1e-30


def shared_edges(bases: Sequence[Basis]) -> np.ndarray:
    """Return the edges of all `bases` where their domains overlap: elsewhere a product is zero."""
    first = bases[0].edges
    if all(basis.edges is first for basis in bases):
        return first
    edges = np.unique(np.concatenate([basis.edges for basis in set(bases)]))
    lower, upper = max(basis.lower for basis in bases), min(basis.upper for basis in bases)
    return edges[(edges >= lower) & (edges <= upper)] if lower < upper else edges[[0, -1]]


class Rule:
    """Nodes and weights for one variable, its atoms last, and the matrices that carry coefficients there.

    Attributes
    ----------
    cells : Cells
        The basis in which `recover` writes a function known at the nodes.
    """

    def __init__(self, nodes: np.ndarray, weights: np.ndarray, cells: Cells) -> None:
        self.cells = cells
        self.atoms = np.array(cells.recording.atoms)
        self.nodes = np.append(nodes, self.atoms)
        self.weights = np.append(weights, np.ones(len(self.atoms)))
        self.size = len(self.nodes)
        self._matrices: dict[tuple, Banded] = {}

    def design(self, basis: Basis, weighted: bool = False, other: Basis | None = None) -> Banded:
        """Return the (node, function) design matrix of `basis`, times the nodes' weights if `weighted`.

        Given `other`, it is instead the (function of other, function) integrals of their products.
        """
        key = basis, weighted, other
        if key not in self._matrices:
            self._matrices[key] = self._matrix(*key)
        return self._matrices[key]

    def _matrix(self, basis: Basis, weighted: bool, other: Basis | None) -> Banded:
        if other is not None:
            (rows, left), (columns, right) = self._local(other), self._local(basis)
            places = rows[:, :, None] * basis.size + columns[:, None]
            products = (self.weights[:, None] * left)[:, :, None] * right[:, None]
            sums = np.bincount(places.ravel(), products.ravel(), other.size * basis.size)
            return Banded.of(sums.reshape(other.size, basis.size))
        if weighted:
            plain = self.design(basis)
            blocks = [
                (rows, columns, self.weights[rows, None] * block) for rows, columns, block in plain.blocks
            ]
            return Banded(plain.shape, blocks)
        return Banded.from_local(*self._local(basis), basis.size)

    def _local(self, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
        index, values = basis.local(self.nodes, atoms=False)
        if len(self.atoms):
            index[-len(self.atoms) :], values[-len(self.atoms) :] = basis.local(self.atoms)
        return index, values

    def recover(self, values: np.ndarray, at: int) -> np.ndarray:
        """Turn values at the nodes, along axis `at`, into coefficients on `cells`."""
        return values


class GaussRule(Rule):
    """`order` Gauss nodes a cell: integrates degree ``2 * order - 1`` and recovers ``order - 1``, exactly.

    Examples
    --------
    >>> rule = GaussRule(Cells([0, 1, 2], order=2))
    >>> round(float(rule.weights @ rule.nodes**3), 12)
    4.0
    """

    def __init__(self, cells: Cells) -> None:
        super().__init__(*gauss_nodes(cells.edges, cells.order), cells)

    def refined_edges(self, density: np.ndarray, noise: float) -> np.ndarray:
        """Cut in four each cell on which a (row, node) density has mass but its series is above `noise`."""
        edges, order = self.cells.edges, self.cells.order
        widths = np.diff(edges)
        values = density[:, : self.cells.smooth_size].reshape(len(density), -1, order)
        series = values @ legendre_transform(order).T
        # Far from zero the nodes themselves are rounded, and no series converges past that.
        rounding = np.maximum(noise, 1e-14 * np.abs(edges[1:]) / widths)
        mean = series[..., 0]
        rough = (np.abs(series[..., -3:]).max(axis=-1) > rounding * mean) & (mean * widths > _NO_MASS)
        cut = rough.any(axis=0)
        return np.union1d(edges, edges[:-1][cut, None] + widths[cut, None] * [0.25, 0.5, 0.75])


class _Segment(NamedTuple):
    """A stretch on which every basis is smooth: its edges, their distances from its start in cells, and its nodes."""

    edges: np.ndarray
    places: np.ndarray
    nodes: np.ndarray


class ReducedRule(Rule):
    """About one node a cell: the midpoint rule after a smooth change of variable. See `reduced_rule`."""

    def __init__(self, segments: list[_Segment], weights: np.ndarray, cells: Cells) -> None:
        super().__init__(np.concatenate([segment.nodes for segment in segments]), weights, cells)
        self._segments = segments

    @cached_property
    def _interpolation(self) -> tuple[Banded, np.ndarray]:
        """The (node of `cells`, node) matrix of local interpolation, and each one's two nearest nodes."""
        size, offsets = self.cells.size, np.arange(_STENCIL)
        index, weights = np.empty((size, _STENCIL), dtype=np.intp), np.zeros((size, _STENCIL))
        near = np.empty((2, size), dtype=np.intp)
        row = column = 0
        for edges, places, nodes in self._segments:
            targets = gauss_nodes(edges, self.cells.order)[0].ravel()
            rows, count = slice(row, row + len(targets)), len(nodes) if (np.diff(nodes) > 0).all() else 1
            above = np.clip(nodes.searchsorted(targets), min(1, count - 1), count - 1)
            near[:, rows] = column + np.maximum(above - 1, 0), column + above
            width = min(count, _STENCIL)
            stencil = np.clip(above - _STENCIL // 2, 0, count - width)[:, None] + offsets
            place = PchipInterpolator(edges, places) if len(edges) > 2 else np.asarray
            index[rows] = column + stencil
            weights[rows, :width] = _lagrange_weights(place(targets), place(nodes)[stencil[:, :width]])
            row, column = rows.stop, column + len(nodes)
        near[:, row:] = np.arange(column, self.size)
        index[row:], weights[row:, 0] = near[0, row:, None] + offsets, 1.0
        # A short stencil is padded with zeros, which may lie past the last node.
        return Banded.from_local(index, weights, self.size + _STENCIL - 1).cut(1, slice(self.size)), near

    def recover(self, values: np.ndarray, at: int) -> np.ndarray:
        # Logs keep tails positive and small: a ripple across a wide tail cell would swamp the variance.
        matrix, near = self._interpolation
        peak = values.max(axis=at, keepdims=True)
        logs = np.log(np.maximum(values / np.where(peak > 0, peak, 1.0), 1e-40))
        left, right = logs.take(near[0], at), logs.take(near[1], at)
        # The interpolant may overshoot its neighbours as a bell does at its top, and no more.
        reach = 0.25 + np.minimum(np.abs(left - right), 2.0) / 2
        logs = np.clip(
            matrix.along(logs, at), np.minimum(left, right) - reach, np.maximum(left, right) + reach
        )
        coefs = np.exp(logs)
        return coefs * (along(values, at, self.weights[None]) / along(coefs, at, self.cells.integrals[None]))


def _smooth_map(u: np.ndarray, x: np.ndarray, steps: int) -> BSpline:
    """Return an increasing map from [0, 1] that follows the points (u, x), smoothed over a few of `steps`.

    A kink in the map would leave the midpoint rule with an error of second order.
    """
    points = np.interp(np.arange(steps + 1) / steps, u, x)
    knots = np.arange(-5, steps + 6) / steps
    # Mirroring the points through each end makes the map pass through it.
    below, above = 2 * points[0] - points[[2, 1]], 2 * points[-1] - points[[-2, -3]]
    return BSpline.construct_fast(knots, np.concatenate([below, points, above]), 5)


def _unit_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights on [0, 1]: midpoints with end corrections, or Gauss's if there are too few."""
    if count < _FEW_NODES:
        nodes, weights = gauss_legendre(count)
        return (nodes + 1) / 2, weights / 2
    weights = np.concatenate([_END_WEIGHTS, np.ones(count - _FEW_NODES), _END_WEIGHTS[::-1]])
    return (np.arange(count) + 0.5) / count, weights / count


def _lagrange_weights(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the weights that interpolate at each `x` from its own (point, few) `places`."""
    gaps, others = places[:, :, None] - places[:, None], ~np.eye(places.shape[1], dtype=bool)
    return np.divide((x[:, None] - places)[:, None], gaps, out=np.ones(gaps.shape), where=others).prod(axis=2)


def reduced_rule(bases: Sequence[Basis], level: int) -> ReducedRule:
    """Return a rule whose nodes are spaced like the finest knots: ``2 ** ((level - 1) / 2)`` of them a cell.

    For the bell shapes that splines resolve, the midpoint rule converges much faster than Gauss nodes cell by
    cell. It is not exact, so it is used only where two levels agree.

    Examples
    --------
    >>> rule = reduced_rule([Splines(np.linspace(-6, 6, 25))], level=1)
    >>> rule.size, round(float(rule.weights @ np.exp(-(rule.nodes**2))) ** 2, 6)
    (24, 3.141593)
    """
    edges = shared_edges(bases)
    widths = [np.diff(basis.edges)[basis.edges[1:-1].searchsorted(edges[:-1], "right")] for basis in bases]
    places = np.append(0.0, np.cumsum(np.maximum(np.diff(edges) / np.min(widths, axis=0), _SLIVER)))
    breaks = np.isin(edges, np.concatenate([basis.breaks for basis in bases]))
    breaks[[0, -1]] = True
    segments, weights = [], []
    for first, last in pairwise(np.flatnonzero(breaks)):
        x, u = edges[first : last + 1], places[first : last + 1] - places[first]
        constant = all(isinstance(b, Splines) and (x[-1] <= b.knots[0] or x[0] >= b.knots[-1]) for b in bases)
        count = 1 if constant else max(int(np.ceil(u[-1] * 2 ** ((level - 1) / 2))), level + 1, 1)
        unit_nodes, unit_weights = _unit_rule(count)
        apart = np.append(np.diff(u) > 2 * _SLIVER, True) & (u > 2 * _SLIVER)
        apart[[0, -1]] = True
        stretch = _smooth_map(u[apart] / u[-1], x[apart] - x[0], max(int(np.ceil(u[-1])), 2))
        stretched = unit_weights * stretch(unit_nodes, 1)
        weights.append(stretched * (x[-1] - x[0]) / stretched.sum() if count < _FEW_NODES else stretched)
        segments.append(_Segment(x, u, np.minimum(x[0] + stretch(unit_nodes), np.nextafter(x[-1], -np.inf))))
    cells = Cells(edges, _RECOVERED_ORDER, recording=common_recording(bases))
    return ReducedRule(segments, np.concatenate(weights), cells)
