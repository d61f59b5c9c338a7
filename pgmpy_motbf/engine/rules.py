"""Quadrature rules: the nodes at which the terms that share a continuous variable meet."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.interpolate import BSpline, PchipInterpolator
from scipy.ndimage import maximum_filter1d
from scipy.sparse import csr_array

from ..bases import (
    Basis,
    Cells,
    Splines,
    common_recording,
    gauss_legendre,
    gauss_nodes,
    legendre_transform,
    sparse_rows,
)
from .banded import Banded
from .terms import along

# Corrections that take the midpoint rule's error at an end from second to fourth order.
_END_WEIGHTS = np.array([26, 21, 25]) / 24
# From here on, a basis at the nodes is worth holding as a sparse matrix.
_MANY_NODES = 600
# Edges of two bases that are closer than this, in cells, differ only by rounding.
_SLIVER = 1e-9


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

    def lift(self, basis: Basis, weighted: bool = False, other: Basis | None = None) -> Banded:
        """Return `basis` at the nodes, (node, function), or its integrals against `other`'s functions."""
        key = basis, weighted, other
        if key not in self._matrices:
            self._matrices[key] = self._lift(*key)
        return self._matrices[key]

    def _lift(self, basis: Basis, weighted: bool, other: Basis | None) -> Banded:
        if other is not None and self.size > _MANY_NODES:
            return Banded.of(((self._sparse(other).T * self.weights) @ self._sparse(basis)).toarray())
        if other is not None:
            return Banded.of((self.lift(other).dense.T * self.weights) @ self.lift(basis).dense)
        if weighted:
            plain = self.lift(basis)
            return Banded(
                plain.shape, [(r, c, self.weights[r, None] * block) for r, c, block in plain.blocks]
            )
        return Banded.from_local(*self._local(basis), basis.size)

    def _local(self, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
        index, values = basis.local(self.nodes, atoms=False)
        if len(self.atoms):
            index[-len(self.atoms) :], values[-len(self.atoms) :] = basis.local(self.atoms)
        return index, values

    def _sparse(self, basis: Basis) -> csr_array:
        return sparse_rows(*self._local(basis), basis.size)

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
        series = (
            density[:, : self.cells.smooth_size].reshape(len(density), -1, order)
            @ legendre_transform(order).T
        )
        # Far from zero the nodes themselves are rounded, and no series converges past that.
        rounding = np.maximum(noise, 1e-14 * np.abs(edges[1:]) / widths)
        mean = series[..., 0]
        rough = (np.abs(series[..., -3:]).max(axis=-1) > rounding * mean) & (mean * widths > 1e-30)
        cut = rough.any(axis=0)
        return np.union1d(edges, edges[:-1][cut, None] + widths[cut, None] * [0.25, 0.5, 0.75])


def _smooth_map(u: np.ndarray, x: np.ndarray, steps: int) -> BSpline:
    """Return an increasing map from [0, 1] that follows the points (u, x), smoothed over a few of `steps`.

    A kink in the map would leave the midpoint rule with an error of second order.
    """
    points = np.interp(np.arange(steps + 1) / steps, u, x)
    knots = np.arange(-5, steps + 6) / steps
    # Mirroring the points through each end makes the map pass through it.
    below, above = 2 * points[0] - points[[2, 1]], 2 * points[-1] - points[[-2, -3]]
    return BSpline.construct_fast(knots, np.concatenate([below, points, above]), 5)


def _lagrange_weights(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the weights that interpolate at each `x` from its own (point, few) `places`."""
    gaps, others = places[:, :, None] - places[:, None], ~np.eye(places.shape[1], dtype=bool)
    return np.divide((x[:, None] - places)[:, None], gaps, out=np.ones(gaps.shape), where=others).prod(axis=2)


class ShortRule(Rule):
    """About one node a cell, spaced like the finest knots: a midpoint rule after a smooth change of variable.

    For the bell shapes that splines resolve it converges much faster than Gauss nodes cell by cell. It is
    not exact, so it is used only where two levels agree.

    Parameters
    ----------
    bases : sequence of Basis
    level : int
        Level 0 has 0.7 nodes a cell, and each level has 1.4 times as many as the last.
    focus : (Cells, ndarray), optional
        A rough marginal of the variable, on the `cells` of another level. Cells with little mass get fewer nodes.
    """

    def __init__(
        self, bases: Sequence[Basis], level: int, focus: tuple[Basis, np.ndarray] | None = None
    ) -> None:
        edges = shared_edges(bases)
        starts = edges[:-1]
        finest = np.min(
            [np.diff(b.edges)[b.edges[1:-1].searchsorted(starts, "right")] for b in bases], axis=0
        )
        cells = np.diff(edges) / finest
        if focus is not None:
            masses = (
                (focus[1] * focus[0].integrals)[: focus[0].smooth_size].reshape(len(cells), -1).sum(axis=1)
            )
            # The error of a cell goes as its mass times a high power of the spacing.
            masses = maximum_filter1d(masses / np.maximum(cells, 0.1), 3) + 1e-300
            cells = cells * np.clip(
                (masses / np.quantile(masses, 0.5, weights=masses, method="inverted_cdf")) ** 0.15, 0.12, 1.0
            )
        counted = np.append(0.0, np.cumsum(np.maximum(cells, _SLIVER)))
        breaks = np.isin(edges, np.concatenate([basis.breaks for basis in bases]))
        breaks[[0, -1]] = True
        self._segments, nodes, weights = [], [], []
        for first, last in pairwise(np.flatnonzero(breaks)):
            x, u = edges[first : last + 1], counted[first : last + 1] - counted[first]
            count = max(int(np.ceil(u[-1] * 2 ** (level / 2 - 0.5))), level + 1, 1)
            if all(isinstance(b, Splines) and (x[-1] <= b.knots[0] or x[0] >= b.knots[-1]) for b in bases):
                count = 1
            position, share = self._unit_rule(count)
            apart = np.append(np.diff(u) > 2 * _SLIVER, True) & (u > 2 * _SLIVER)
            apart[[0, -1]] = True
            stretch = _smooth_map(u[apart] / u[-1], x[apart] - x[0], max(int(np.ceil(u[-1])), 2))
            own = share * stretch(position, 1)
            nodes.append(np.minimum(x[0] + stretch(position), np.nextafter(x[-1], -np.inf)))
            weights.append(own * (x[-1] - x[0]) / own.sum() if count < 6 else own)
            self._segments.append((x, u, nodes[-1]))
        super().__init__(
            np.concatenate(nodes), np.concatenate(weights), Cells(edges, 5, recording=common_recording(bases))
        )

    @staticmethod
    def _unit_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
        if count < 6:
            nodes, weights = gauss_legendre(count)
            return (nodes + 1) / 2, weights / 2
        weights = np.ones(count)
        weights[:3], weights[-3:] = _END_WEIGHTS, _END_WEIGHTS[::-1]
        return (np.arange(count) + 0.5) / count, weights / count

    @cached_property
    def _interpolation(self) -> tuple[Banded, np.ndarray]:
        """The (node of `cells`, node) matrix of local interpolation, and each one's two nearest nodes."""
        index, shares = np.empty((self.cells.size, 4), dtype=np.intp), np.zeros((self.cells.size, 4))
        near = np.empty((2, self.cells.size), dtype=np.intp)
        row = column = 0
        for x, u, nodes in self._segments:
            targets = gauss_nodes(x, self.cells.order)[0].ravel()
            rows, count = slice(row, row + len(targets)), len(nodes) if (np.diff(nodes) > 0).all() else 1
            above = np.clip(nodes.searchsorted(targets), min(1, count - 1), count - 1)
            near[:, rows] = column + np.maximum(above - 1, 0), column + above
            width = min(count, 4)
            stencil = np.clip(above - 2, 0, count - width)[:, None] + np.arange(4)
            position = PchipInterpolator(x, u) if len(x) > 2 else np.asarray
            index[rows] = column + stencil
            shares[rows, :width] = _lagrange_weights(position(targets), position(nodes)[stencil[:, :width]])
            row, column = rows.stop, column + len(nodes)
        near[:, row:] = np.arange(column, self.size)
        index[row:], shares[row:, 0] = near[0, row:, None] + np.arange(4), 1.0
        # A short stencil is padded with zeros, which may lie past the last node.
        return Banded.from_local(index, shares, self.size + 3).cut(1, slice(self.size)), near

    def recover(self, values: np.ndarray, at: int) -> np.ndarray:
        # Logs keep tails positive and small: a ripple across a wide tail cell would swamp the variance.
        matrix, near = self._interpolation
        peak = values.max(axis=at, keepdims=True)
        logs = np.log(np.maximum(values / np.where(peak > 0, peak, 1.0), 1e-40))
        left, right = logs.take(near[0], at), logs.take(near[1], at)
        reach = 0.25 + np.minimum(np.abs(left - right), 2.0) / 2
        logs = np.clip(
            matrix.along(logs, at), np.minimum(left, right) - reach, np.maximum(left, right) + reach
        )
        coefs = np.exp(logs)
        return coefs * (along(values, at, self.weights[None]) / along(coefs, at, self.cells.integrals[None]))
