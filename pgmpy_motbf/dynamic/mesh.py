"""Quadrature nodes for a number that is carried through time, and where they need to be for a belief.

A mesh is the trapezoid rule, whose error for a smooth density falls faster than any power of the spacing. Past its
even core the nodes spread out geometrically, to hold heavy tails and to show which way a belief has gone. Toward a
bound they crowd together. Each level of accuracy has a core that reaches further, with closer nodes.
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

MAX_NODES = 5000
"""Nodes in one mesh."""

# The nodes in each tail, and those over which their spacing grows by a factor of e.
_TAIL_NODES, _GROWTH = 8, 1.5
# At level 0 the core holds the interval that leaves out this mass on each side, widened: 4.7 sd of a Gaussian.
_TAIL, _WIDENING, _REACH = 0.003, 1.7, 4.7
# At level 0 no node holds more mass than this, so a Gaussian's nodes are within about 1.3 sd. Past the second
# share, the nodes do not show the belief's shape.
_PEAK, _GLIMPSED = 0.5, 0.7
_COARSEST = _PEAK * (2 * np.pi) ** 0.5
# Reach and fineness each grow by this factor with a level, and so the nodes double.
_LEVEL = 2**0.5
# A new mesh is this much finer than it need be, so that it lasts.
_SPARE = 0.85
# A core that reaches a bound goes on for this many nodes, which crowd against it.
_PAST_BOUND = 4
# Nodes in a cell of a belief, and in one of a table's mesh at level 0.
_ORDER, _GAUSS_NODES = 5, 3


_PLAIN = Scale(0.0, 1.0, linear=True)


def scale_of(law: Law) -> Scale:
    """Return the scale on which a law's density is smooth: that which a regression has learned, or the plain one."""
    return law.mixture.scale if isinstance(law, RegressionLaw) and law.mixture else _PLAIN


@dataclass(frozen=True, eq=False)
class Mesh:
    """Nodes whose core runs from `lower` to `upper` on some `scale`, within the `bounds` there.

    A count has whole nodes and no tails.

    Examples
    --------
    >>> mesh = Mesh(0.0, 5.0, 0.5, bounds=(0.0, np.inf))
    >>> round(float(mesh.weights @ np.exp(-mesh.nodes)), 4)
    1.0
    """

    lower: float
    upper: float
    spacing: float
    bounds: tuple[float, float]
    scale: Scale = _PLAIN
    recording: Recording = REAL
    is_count: bool = False

    @classmethod
    def around(cls, law: Any, draws: np.ndarray, room: float) -> "Mesh":
        """Return a first mesh for a law, of about half as many nodes as there is `room` for."""
        scale, support = (
            scale_of(law),
            law.mixture.support if getattr(law, "mixture", None) else law.axis.domain,
        )
        (low, high), (floor, ceiling) = scale(np.array([[draws.min(), draws.max()], support]))
        pad = (high - low) / 2 or abs(low) / 2 or 1.0
        return cls(
            low - pad,
            high + pad,
            8 * pad / room,
            (floor, ceiling),
            scale,
            law.axis.recording,
            law.kind is Kind.COUNT,
        )

    @cached_property
    def _smooth(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes of the density and their weights, on the scale."""
        (floor, ceiling), spacing = self.bounds, 1.0 if self.is_count else self.spacing
        lower, upper = max(self.lower, floor), min(self.upper, ceiling)
        if not (upper - lower) / spacing < MAX_NODES:
            raise TooLargeError(
                f"A hidden or missing number needs over {MAX_NODES:,} nodes, to reach from {lower:.4g} to "
                f"{upper:.4g} in steps of {spacing:.3g}. Narrow a vague start, put a skewed state on a log scale, "
                "or make the model linear-Gaussian."
            )
        if self.is_count:
            nodes = np.arange(np.floor(lower), np.ceil(upper) + 1)
            return nodes, np.ones(len(nodes))
        lower, upper = (
            lower - _PAST_BOUND * spacing * (lower == floor),
            upper + _PAST_BOUND * spacing * (upper == ceiling),
        )
        count = np.ceil((upper - lower) / spacing)
        # Off centre, since a peak midway between two nodes would look wider than it is.
        u = np.arange(-_TAIL_NODES, count + _TAIL_NODES + 1) - 0.19
        above, below = np.exp((u - count) / _GROWTH - 1), np.exp(-u / _GROWTH - 1)
        nodes, weights = lower + spacing * (u + _GROWTH * (above - below)), spacing * (1 + above + below)
        for bound, side in (floor, 1), (ceiling, -1):
            if np.isfinite(bound):
                inside = side * (nodes - bound) / spacing
                near = bound + side * spacing * np.logaddexp(0, inside)
                nodes, weights = np.where(inside < 40, near, nodes), weights * expit(inside)
        # Nodes that crowd against a bound may be too close for floating point.
        apart = np.diff(self.scale.inverse(nodes), prepend=self.scale.inverse(floor)) > 0
        kept = (nodes > floor) & (nodes < ceiling) & (weights > 1e-30 * spacing) & apart
        return nodes[kept], weights[kept]

    @cached_property
    def nodes(self) -> np.ndarray:
        """The nodes of the density, and then the atoms."""
        return np.append(self.scale.inverse(self._smooth[0]), self.recording.atoms)

    @cached_property
    def weights(self) -> np.ndarray:
        """The weight of each of the `nodes`."""
        slopes = np.exp(self.scale.log_slope(self.nodes[: len(self._smooth[1])]))
        return np.append(self._smooth[1] / slopes, np.ones(len(self.recording.atoms)))

    @cached_property
    def widths(self) -> np.ndarray:
        """The width that each of the `nodes` stands for, which is zero for an atom or a count."""
        return self.weights * (np.arange(len(self.nodes)) < len(self._smooth[0])) * (not self.is_count)

    def _reach(self, first: Any, last: Any, level: int) -> tuple[Any, Any]:
        """Return the core that is needed by a belief whose bulk lies from the `first` node to the `last`."""
        nodes = self._smooth[0]
        lower, upper = nodes[np.maximum(first - 1, 0)], nodes[np.minimum(last + 1, len(nodes) - 1)]
        margin = (nodes[last] - nodes[first]) * (_WIDENING * _LEVEL**level - 1) / 2 + self.is_count * (
            2 + level
        )
        return np.maximum(lower - margin, self.bounds[0]), np.minimum(upper + margin, self.bounds[1])

    def _bulk(self, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the first and last node of the bulk of (node, step) masses, and the largest mass."""
        masses = masses[: len(self._smooth[0])]
        below = masses.cumsum(axis=0)
        first, last = ((below < share * below[-1]).sum(axis=0) for share in (_TAIL, 1 - _TAIL))
        return first, last, masses.max(axis=0) / np.maximum(below[-1], 1e-300)

    def holds(self, masses: np.ndarray, level: int) -> np.ndarray:
        """Return whether the mesh serves each step's belief, given as (node, step) masses."""
        first, last, peak = self._bulk(masses)
        lower, upper = self._reach(first, last, level)
        fine = self.is_count | (peak <= _PEAK / _LEVEL**level)
        return (fine & (lower >= self.lower) & (upper <= self.upper)) | (peak == 0)

    def resolves(self, noise: float, level: int) -> bool:
        """Whether the nodes are close enough for a belief on them to be blurred by so little `noise`."""
        return self.is_count or self.spacing <= _COARSEST * noise / _LEVEL**level

    def _parabola(self, logs: np.ndarray, top: int) -> tuple[float, float] | None:
        """Return the mean and spread of the Gaussian that runs through the three nodes at a peak, if one does."""
        three = slice(start := max(min(top - 1, len(logs) - 3), 0), start + 3)
        nodes, weights = (own[three] for own in self._smooth)
        slopes = np.diff(logs[three] - np.log(weights)) / np.diff(nodes)
        bend = 2 * (slopes[0] - slopes[-1]) / (nodes[-1] - nodes[0])
        return (nodes[:2].mean() + slopes[0] / bend, bend**-0.5) if 0 < bend < np.inf else None

    def refitted(self, logs: np.ndarray, level: int, noise: float, room: float, bold: bool) -> "Mesh":
        """Return a mesh for a belief with these log masses, which is next to be blurred by so much `noise`.

        A belief that is only glimpsed is closed in on or, if `bold`, taken to be Gaussian. While there is `room`
        for the nodes, the old core is kept too, so that a stationary series settles on one mesh.
        """
        logs, (nodes, weights) = logs[: len(self._smooth[0])], self._smooth
        if logs.max() == -np.inf:
            return self
        (first, last, peak), top = self._bulk(np.exp(logs - logs.max())), int(logs.argmax())
        glimpsed = peak > _GLIMPSED or not self.lower <= nodes[top] <= self.upper
        if glimpsed and 0 < top < len(logs) - 1:
            # Between coarse nodes, another mode may rise by an eighth of the second difference at this one.
            bend = 2 * logs[top] - logs[top - 1] - logs[top + 1]
            rivals = np.flatnonzero(logs > logs[top] + np.log(_TAIL) - bend / 8)
            first, last = min(first, rivals[0]), max(last, rivals[-1])
        lower, upper = self._reach(first, last, level)
        sd = max(weights[top], self.spacing) * _PEAK / peak
        if glimpsed and bold and last - first < 3 and (gaussian := self._parabola(logs, top)):
            mean, sd = np.clip(gaussian[0], *self.bounds), gaussian[1]
            lower, upper = mean + sd * (_REACH * _LEVEL**level + 1) * np.array([-1, 1])
            noise = max(noise, (upper - lower) / room)
        elif glimpsed:
            has_rivals = last - first > 2 and self.lower <= nodes[top] <= self.upper
            sd = noise = sd if has_rivals else 2 * (upper - lower) / room
        spacing = 1.0 if self.is_count else _SPARE * min(sd, _COARSEST * noise) / _LEVEL**level
        pad = max(0.1 * (upper - lower), (room * spacing / 2 - (upper - lower)) / 2)
        core = lower - pad, upper + pad, spacing
        both = min(core[0], self.lower), max(core[1], self.upper), min(spacing, self.spacing)
        lower, upper, spacing = both if both[1] - both[0] <= room * both[2] else core
        return replace(self, lower=lower, upper=upper, spacing=spacing)

    def term(self, name: Hashable, masses: np.ndarray) -> Term:
        """Return the belief that has these `masses` at the nodes, by a spline through its log density."""
        (nodes, weights), own = self._smooth, self.recording
        smooth, lumps = masses[: len(nodes)], masses[len(nodes) :]
        if self.is_count:
            return Term((name,), (Cells(np.append(nodes, nodes[-1] + 1) - 0.5, 1, recording=own),), smooth)
        recording, held = Recording(own.unit, own.origin, own.atoms), np.flatnonzero(smooth > 1e-20)
        if len(held) < 2:
            return Term((name,), (atoms_basis(recording),), np.append(0.0, lumps))
        span = slice(max(held[0] - 1, 0), held[-1] + 2)
        nodes, densities = nodes[span], smooth[span] / weights[span]
        cells, positive = Cells(self.nodes[: len(smooth)][span], _ORDER, recording=recording), densities > 0
        logs = CubicSpline(nodes[positive], np.log(densities[positive]))(self.scale(cells.nodes))
        # A spline overshoots where the density jumps.
        highest = np.maximum(densities[:-1], densities[1:])[:, None]
        values = np.minimum(np.exp(np.minimum(logs, 700)), 1.3 * highest) * np.exp(
            self.scale.log_slope(cells.nodes)
        )
        values = never_negative(values).ravel()
        values *= smooth.sum() / (values @ cells.integrals[: len(values)])
        return Term((name,), (cells,), np.append(values, lumps))


@dataclass(frozen=True, eq=False)
class TableMesh:
    """The Gauss nodes of some `cells`, for a number that is only in tables: their knots already follow its data.

    From level 1 on, they integrate the product of two cubics exactly.
    """

    cells: Cells

    @classmethod
    def of(cls, axis: Basis, others: Iterable[Basis], level: int) -> "TableMesh":
        """Return the mesh of an `axis`, cut at the edges of `others` too."""
        edges = np.concatenate([own.edges for own in (axis, *others)]).clip(axis.lower, axis.upper)
        return cls(Cells(np.unique(edges), _GAUSS_NODES + level, recording=axis.recording))

    @cached_property
    def nodes(self) -> np.ndarray:
        """The nodes of the density, and then the atoms."""
        return np.append(self.cells.nodes, self.cells.recording.atoms)

    @property
    def weights(self) -> np.ndarray:
        """The weight of each of the `nodes`."""
        return self.cells.integrals

    @cached_property
    def widths(self) -> np.ndarray:
        """The width that each of the `nodes` stands for, within its cell."""
        nodes, edges = self.cells.nodes, self.cells.edges[:, None]
        room = np.append(
            2 * np.minimum(nodes - edges[:-1], edges[1:] - nodes), [0.0] * (len(self.nodes) - nodes.size)
        )
        return np.minimum(room, self.weights)

    def holds(self, masses: np.ndarray, level: int) -> bool:
        """Return True: it serves any belief."""
        return True

    def term(self, name: Hashable, masses: np.ndarray) -> Term:
        """Return the belief that has these `masses` at the nodes."""
        values, size = masses / self.weights, self.cells.smooth_size
        smooth = never_negative(values[:size].reshape(-1, self.cells.order))
        return Term((name,), (self.cells,), np.append(smooth, values[size:]))
