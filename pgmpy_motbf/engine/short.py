"""Short rules: far fewer nodes than the exact one, for the smooth bells that splines resolve."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.interpolate import BSpline, PchipInterpolator
from scipy.ndimage import maximum_filter1d

from ..bases import Basis, Cells, Splines, common_recording, gauss_legendre, gauss_nodes
from .banded import Banded
from .rules import Rule, shared_edges
from .terms import along

# Corrections that take the midpoint rule's error at an end from second to fourth order.
_END_WEIGHTS = np.array([26, 21, 25]) / 24
# Edges of two bases that are closer than this, in cells, differ only by rounding.
_SLIVER = 1e-9


def _finest_cells(
    bases: Sequence[Basis], edges: np.ndarray, focus: tuple[Basis, np.ndarray] | None
) -> np.ndarray:
    """Return each shared cell's width in cells of the basis that is finest there; less where `focus` has no mass."""
    widths = [np.diff(basis.edges)[basis.edges[1:-1].searchsorted(edges[:-1], "right")] for basis in bases]
    cells = np.diff(edges) / np.min(widths, axis=0)
    if focus is None:
        return cells
    basis, density = focus
    masses = (density * basis.integrals)[: basis.smooth_size].reshape(len(cells), -1).sum(axis=1)
    masses = maximum_filter1d(masses / np.maximum(cells, 0.1), 3) + 1e-300
    typical = np.quantile(masses, 0.5, weights=masses, method="inverted_cdf")
    # The error of a cell goes as its mass times a high power of the spacing.
    return cells * np.clip((masses / typical) ** 0.15, 0.12, 1.0)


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
        counted = np.append(0.0, np.cumsum(np.maximum(_finest_cells(bases, edges, focus), _SLIVER)))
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
        cells = Cells(edges, 5, recording=common_recording(bases))
        super().__init__(np.concatenate(nodes), np.concatenate(weights), cells)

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
