"""Quadrature nodes for a number that is carried through time, and where they need to be for a belief.

A mesh is the trapezoid rule, whose error for a smooth density falls faster than any power of the mesh size. Past its
even core the nodes spread out geometrically, to hold heavy tails and to show which way a belief has gone. Toward a
bound they crowd together. Each level of refinement has a core that reaches further, with closer nodes.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit

from ..bases import REAL, Basis, Cells, Recording, Scale
from ..cpds import Kind, Law, RegressionLaw
from ..engine import Term
from ..limits import TooLargeError
from ..projection.mesh import atoms_basis, never_negative

# Nodes in one mesh: a matrix between two such takes 200 MB.
_MAX_NODES = 5000
# The nodes in each tail; those over which their distance grows by a factor of e; and those that crowd at a bound.
_TAIL_NODES, _GROWTH, _BOUND_NODES = 8, 1.5, 4
# The nodes are off centre by this much, since a peak midway between two would look wider than it is.
_OFFSET = 0.19
# At level 0 the core holds the interval that leaves out this mass on each side, widened: 4.7 sd of a Gaussian.
_TAIL, _WIDENING, _REACH = 0.003, 1.7, 4.7
# At level 0 no node holds more mass than the first of these. Past the second, the nodes do not show a belief's shape.
_PEAK, _UNRESOLVED_PEAK = 0.5, 0.7
# The mesh size, in standard deviations, at which a Gaussian has that peak.
_COARSEST = _PEAK * (2 * np.pi) ** 0.5
# Reach and fineness each grow by this factor with a level, and so the nodes double.
_LEVEL = 2**0.5
# So that it lasts, a new mesh is this much finer than it need be, and longer by at least this much at each end.
_SPARE, _PADDING = 0.85, 0.1
# Nodes in a cell of a belief, and in one of a table's mesh at level 0.
_ORDER, _GAUSS_NODES = 5, 3
# A belief leaves out the nodes with less mass than this. Between nodes it may rise to this multiple of the higher.
_NO_MASS, _OVERSHOOT = 1e-20, 1.3
_LINEAR = Scale(0.0, 1.0, linear=True)


def scale_of(law: Law) -> Scale:
    """Return the scale on which a law's density is smooth: that which a regression has learned, or the linear one."""
    return law.mixture.scale if isinstance(law, RegressionLaw) and law.mixture else _LINEAR


@dataclass(frozen=True, eq=False)
class Mesh:
    """Nodes `mesh_size` apart from `lower` to `upper` on some `scale`, and tails within the `bounds` there.

    A count has whole nodes and no tails.

    Examples
    --------
    >>> mesh = Mesh(0.0, 5.0, 0.5, bounds=(0.0, np.inf))
    >>> round(float(mesh.weights @ np.exp(-mesh.nodes)), 4)
    1.0
    """

    lower: float
    upper: float
    mesh_size: float
    bounds: tuple[float, float]
    scale: Scale = _LINEAR
    recording: Recording = REAL
    is_count: bool = False

    @classmethod
    def around(cls, law: Any, draws: np.ndarray, budget: float) -> "Mesh":
        """Return a first mesh over twice the range of some draws from a law, with half of a `budget` of nodes."""
        scale, is_count = scale_of(law), law.kind is Kind.COUNT
        support = law.mixture.support if getattr(law, "mixture", None) else law.axis.domain
        (low, high), bounds = scale(np.array([[draws.min(), draws.max()], support]))
        pad = (high - low) / 2 or abs(low) / 2 or 1.0
        return cls(low - pad, high + pad, 8 * pad / budget, bounds, scale, law.axis.recording, is_count)

    @cached_property
    def _rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of the density and their weights, on the scale."""
        (floor, ceiling), h = self.bounds, 1.0 if self.is_count else self.mesh_size
        lower, upper = max(self.lower, floor), min(self.upper, ceiling)
        if not (upper - lower) / h < _MAX_NODES:
            raise TooLargeError(
                f"A hidden or missing number needs over {_MAX_NODES:,} nodes, to reach from {lower:.4g} to "
                f"{upper:.4g} in steps of {h:.3g}. Narrow a vague start, put a skewed state on a log scale, "
                "or make the model linear-Gaussian."
            )
        if self.is_count:
            nodes = np.arange(np.floor(lower), np.ceil(upper) + 1)
            return nodes, np.ones(len(nodes))
        lower -= _BOUND_NODES * h * (lower == floor)
        upper += _BOUND_NODES * h * (upper == ceiling)
        count = np.ceil((upper - lower) / h)
        # The rule is even in u, so each weight is dx/du.
        u = np.arange(-_TAIL_NODES, count + _TAIL_NODES + 1) - _OFFSET
        above, below = np.exp((u - count) / _GROWTH - 1), np.exp(-u / _GROWTH - 1)
        nodes, weights = lower + h * (u + _GROWTH * (above - below)), h * (1 + above + below)
        for bound, side in (floor, 1), (ceiling, -1):
            if np.isfinite(bound):
                # A softplus folds the nodes past a bound back inside. From 40 on it is the identity but for rounding.
                inside = side * (nodes - bound) / h
                folded = bound + side * h * np.logaddexp(0, inside)
                nodes, weights = np.where(inside < 40, folded, nodes), weights * expit(inside)
        # Nodes that crowd against a bound may be too close for floating point.
        apart = np.diff(self.scale.inverse(nodes), prepend=self.scale.inverse(floor)) > 0
        kept = (nodes > floor) & (nodes < ceiling) & (weights > 1e-30 * h) & apart
        return nodes[kept], weights[kept]

    @cached_property
    def nodes(self) -> np.ndarray:
        """The nodes of the density, and then the atoms."""
        return np.append(self.scale.inverse(self._rule[0]), self.recording.atoms)

    @cached_property
    def weights(self) -> np.ndarray:
        """The weight of each of the `nodes`."""
        slopes = np.exp(self.scale.log_slope(self.nodes[: len(self._rule[1])]))
        return np.append(self._rule[1] / slopes, np.ones(len(self.recording.atoms)))

    @cached_property
    def widths(self) -> np.ndarray:
        """The width that each of the `nodes` stands for, which is zero for an atom or a count."""
        return self.weights * (np.arange(len(self.nodes)) < len(self._rule[0])) * (not self.is_count)

    def _bulk(self, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the first and last node between the tails of (node, step) masses, and the largest mass."""
        masses = masses[: len(self._rule[0])]
        below = masses.cumsum(axis=0)
        first, last = ((below < tail * below[-1]).sum(axis=0) for tail in (_TAIL, 1 - _TAIL))
        return first, last, masses.max(axis=0) / np.maximum(below[-1], 1e-300)

    def _core(self, first: Any, last: Any, level: int) -> tuple[Any, Any]:
        """Return the ends of the core that a belief needs, if its bulk lies from the `first` node to the `last`."""
        nodes = self._rule[0]
        lower, upper = nodes[np.maximum(first - 1, 0)], nodes[np.minimum(last + 1, len(nodes) - 1)]
        margin = (nodes[last] - nodes[first]) * (_WIDENING * _LEVEL**level - 1) / 2
        margin += self.is_count * (2 + level)
        return np.maximum(lower - margin, self.bounds[0]), np.minimum(upper + margin, self.bounds[1])

    def holds(self, masses: np.ndarray, level: int) -> np.ndarray:
        """Return whether the mesh is wide and fine enough for each step's belief, given as (node, step) masses."""
        first, last, peak = self._bulk(masses)
        lower, upper = self._core(first, last, level)
        fine = self.is_count | (peak <= _PEAK / _LEVEL**level)
        return (fine & (lower >= self.lower) & (upper <= self.upper)) | (peak == 0)

    def _laplace(self, logs: np.ndarray, top: int) -> tuple[float, float] | None:
        """Return the mean and sd of the Gaussian that runs through the three nodes at a peak, if one does."""
        three = slice(start := max(min(top - 1, len(logs) - 3), 0), start + 3)
        nodes, weights = self._rule[0][three], self._rule[1][three]
        slopes = np.diff(logs[three] - np.log(weights)) / np.diff(nodes)
        precision = 2 * (slopes[0] - slopes[-1]) / (nodes[-1] - nodes[0])
        return (nodes[:2].mean() + slopes[0] / precision, precision**-0.5) if 0 < precision < np.inf else None

    def refitted(self, logs: np.ndarray, level: int, noise: float, budget: float, laplace: bool) -> "Mesh":
        """Return a mesh for a belief with these log masses, whose next transition has so much `noise`.

        If this mesh does not show the belief's shape, the new one closes in on its modes or, if `laplace`, goes to
        the Laplace approximation. While the `budget` of nodes lasts the old core is kept too, so that a stationary
        series settles on one mesh.
        """
        logs, (nodes, weights) = logs[: len(self._rule[0])], self._rule
        if logs.max() == -np.inf:
            return self
        (first, last, peak), top = self._bulk(np.exp(logs - logs.max())), int(logs.argmax())
        in_core = self.lower <= nodes[top] <= self.upper
        unresolved = peak > _UNRESOLVED_PEAK or not in_core
        if unresolved and 0 < top < len(logs) - 1:
            # Between coarse nodes, another mode may rise by an eighth of the second difference at this one.
            rise = (2 * logs[top] - logs[top - 1] - logs[top + 1]) / 8
            modes = np.flatnonzero(logs + rise > logs[top] + np.log(_TAIL))
            first, last = min(first, modes[0]), max(last, modes[-1])
        (lower, upper), one_mode = self._core(first, last, level), last - first < 3
        sd = max(weights[top], self.mesh_size) * _PEAK / peak
        if unresolved and laplace and one_mode and (gaussian := self._laplace(logs, top)):
            mean, sd = np.clip(gaussian[0], *self.bounds), gaussian[1]
            lower, upper = mean + sd * (_REACH * _LEVEL**level + 1) * np.array([-1, 1])
            noise = max(noise, (upper - lower) / budget)
        elif unresolved:
            sd = noise = sd if in_core and not one_mode else 2 * (upper - lower) / budget
        h = 1.0 if self.is_count else _SPARE * min(sd, _COARSEST * noise) / _LEVEL**level
        pad = max(_PADDING * (upper - lower), (budget * h / 2 - (upper - lower)) / 2)
        core = lower - pad, upper + pad, h
        union = min(core[0], self.lower), max(core[1], self.upper), min(h, self.mesh_size)
        lower, upper, h = union if union[1] - union[0] <= budget * union[2] else core
        return replace(self, lower=lower, upper=upper, mesh_size=h)

    def density(self, name: Hashable, masses: np.ndarray) -> Term:
        """Return the belief that has these `masses` at the nodes, by a spline through its log density."""
        nodes, weights = self._rule
        smooth, at_atoms = masses[: len(nodes)], masses[len(nodes) :]
        if self.is_count:
            return Term(
                (name,), (atoms_basis(Recording(atoms=tuple(nodes.tolist()))),), np.append(0.0, smooth)
            )
        recording = Recording(self.recording.unit, self.recording.origin, self.recording.atoms)
        if len(held := np.flatnonzero(smooth > _NO_MASS)) < 2:
            return Term((name,), (atoms_basis(recording),), np.append(0.0, at_atoms))
        span = slice(max(held[0] - 1, 0), held[-1] + 2)
        nodes, densities = nodes[span], smooth[span] / weights[span]
        cells, positive = Cells(self.nodes[: len(smooth)][span], _ORDER, recording=recording), densities > 0
        logs = CubicSpline(nodes[positive], np.log(densities[positive]))(self.scale(cells.nodes))
        # A spline overshoots where the density jumps.
        ceilings = np.log(_OVERSHOOT * np.maximum(densities[:-1], densities[1:]) + 1e-300)[:, None]
        values = np.exp(np.minimum(logs, ceilings) + self.scale.log_slope(cells.nodes))
        values = never_negative(values).ravel()
        values *= smooth.sum() / (values @ cells.integrals[: len(values)])
        return Term((name,), (cells,), np.append(values, at_atoms))


@dataclass(frozen=True, eq=False)
class TableMesh:
    """The Gauss nodes of some `cells`, for a number that is only in spline tables: their knots follow its data.

    From level 1 on, they integrate the product of two cubics exactly. Its members are those of a `Mesh`.
    """

    cells: Cells
    is_count = False

    @classmethod
    def of(cls, axis: Basis, others: Iterable[Basis], level: int) -> "TableMesh":
        """Return the mesh of an `axis`, cut at the edges of `others` too."""
        edges = np.concatenate([basis.edges for basis in (axis, *others)]).clip(axis.lower, axis.upper)
        return cls(Cells(np.unique(edges), _GAUSS_NODES + level, recording=axis.recording))

    @cached_property
    def nodes(self) -> np.ndarray:
        return np.append(self.cells.nodes, self.cells.recording.atoms)

    @property
    def weights(self) -> np.ndarray:
        return self.cells.integrals

    @cached_property
    def widths(self) -> np.ndarray:
        nodes, edges = self.cells.nodes, self.cells.edges[:, None]
        within_cell = 2 * np.minimum(nodes - edges[:-1], edges[1:] - nodes)
        return np.minimum(np.append(within_cell, np.zeros(len(self.cells.recording.atoms))), self.weights)

    def holds(self, masses: np.ndarray, level: int) -> bool:
        return True

    def density(self, name: Hashable, masses: np.ndarray) -> Term:
        values, size = masses / self.weights, self.cells.smooth_size
        smooth = never_negative(values[:size].reshape(-1, self.cells.order))
        return Term((name,), (self.cells,), np.append(smooth, values[size:]))
