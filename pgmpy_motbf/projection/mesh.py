"""Adaptive quadrature's mesh: cells on which a density is known at Gauss nodes, and their refinement."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre

from ..bases import Basis, Cells, Recording, Splines, Stretch, gauss_nodes, legendre_transform

ORDER = 8
"""Nodes in a cell. Cells of 1.5 standard deviations then hold a Gaussian to 1e-5."""

# The fraction of a cell that lies before its first node, where a jump shows only against the next cell.
_BLIND = 0.02
# A cell's error falls about as this power of its width, and it is cut in at most so many parts at once.
_RATE, _MAX_PARTS = 5, 6
# A tail may have this power of its mass, times the tolerance, as its error: 10% at 1e-12 by default.
_TAIL_POWER = 0.75
# A cell's integrals are this much more accurate than its polynomial.
_MOMENT_SLACK = 10.0
# A peak is unresolved if the log falls by this much to the next node; it may matter if it is within the second.
_SHARP, _RELEVANT = 8.0, 50.0
# Floating point cannot tell apart the nodes of a cell that spans fewer of its numbers.
_LEAST_SPACINGS = 4096
# On the stretch, a cell narrower than the first is straight, and a tail grows in cells no wider than the second.
_STRAIGHT, _MAX_GROWTH = 1e-3, 8.0
# Points for each node at which a polynomial is searched for a dip below zero.
_DENSE = 12
# A dip may be deeper between those points, by up to this part of a second difference; a shrunk one keeps a margin.
_BETWEEN, _MARGIN = 0.01, 0.999
# No cell is shorter than this: the density at a pole would overflow.
_SHORTEST = 1e-290


@dataclass(frozen=True, eq=False)
class Mesh:
    """Cells and atoms of one variable. Its nodes are those of the cells, and then the atoms.

    Attributes
    ----------
    edges : ndarray
        None at all, if there are only atoms.
    atoms : ndarray
    stretch : Stretch
        It has the variable's bounds. Cells are cut evenly on its scale.
    order : int
    """

    edges: np.ndarray
    atoms: np.ndarray
    stretch: Stretch
    order: int = ORDER

    @cached_property
    def _rule(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = gauss_nodes(self.edges, self.order)
        return np.append(nodes, self.atoms), np.append(weights, np.ones(len(self.atoms)))

    @property
    def nodes(self) -> np.ndarray:
        """Where functions are evaluated."""
        return self._rule[0]

    @property
    def weights(self) -> np.ndarray:
        """What integrates a function from its values."""
        return self._rule[1]

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.nodes)

    def masses(self, density: np.ndarray) -> np.ndarray:
        """Return the probability of each cell and then each atom, from (..., node) values."""
        parts, smooth = density * self.weights, self.size - len(self.atoms)
        cells = parts[..., :smooth].reshape(*parts.shape[:-1], -1, self.order).sum(axis=-1)
        return np.concatenate([cells, parts[..., smooth:]], axis=-1)

    def basis(self, recording: Recording) -> Basis:
        """Return the basis whose coefficients are values at the nodes. Atoms alone get one idle function first."""
        ends = self.edges if len(self.edges) else self.atoms
        cut = bool(ends[0] > self.stretch.lower), bool(ends[-1] < self.stretch.upper)
        recording = replace(recording, atoms=tuple(self.atoms.tolist()), cut=cut)
        return (
            Cells(self.edges, self.order, recording=recording) if len(self.edges) else atoms_basis(recording)
        )

    def errors(self, density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (row, cell) mass that each polynomial may misplace, and the (row, inner edge) jumps."""
        series = density[:, : self.size - len(self.atoms)].reshape(len(density), -1, self.order) @ _transform(
            self.order
        )
        jumps = np.abs(series[:, 1:, -2] - series[:, :-1, -1])
        return np.abs(series[..., :2]).sum(axis=-1) * np.diff(self.edges), jumps

    def _moment_fractions(self, masses: np.ndarray) -> np.ndarray:
        """Return each cell's fraction of the absolute mean or of the variance, whichever is the larger."""
        middles = self.edges[:-1] / 2 + self.edges[1:] / 2
        median = middles[masses.cumsum().searchsorted(masses.sum() / 2)]
        distances = np.abs(middles - median) + np.diff(self.edges) / 4
        first = masses * (distances / distances.max())
        second = first * (distances / distances.max())
        return np.maximum(first / (first.sum() or 1.0), second / (second.sum() or 1.0))

    def refined(
        self,
        density: np.ndarray,
        tolerance: float,
        floor: float,
        logs: np.ndarray | None,
        deepest: float = 1.0,
    ) -> "Mesh":
        """Return a mesh that suits normalised (row, node) densities better, or this one if it will do.

        A cell's error is read from its two highest Legendre terms, and from the jumps to its neighbours. Cells whose
        error is past what is allowed are cut; empty ones at the ends are dropped; and an end with mass is extended.

        Parameters
        ----------
        density : ndarray
        tolerance : float
            The mass that a cell in the bulk may misplace.
        floor : float
            The mass of a tail that is not worth holding.
        logs : ndarray, (node,), optional
            A factor of the density. Its peaks are resolved even where they have underflowed.
        deepest : float
            The mass down to which a tail is held, for the first row, while it still adds to the moments.
        """
        if not len(self.edges):
            return self._recounted(density.max(axis=0), floor)
        masses = self.masses(density)[:, : len(self.edges) - 1]
        below, above = masses.cumsum(axis=1), masses[:, ::-1].cumsum(axis=1)[:, ::-1]
        allowed = tolerance * np.minimum(below, above) ** _TAIL_POWER + floor
        errors, jumps = self.errors(density)
        excess, widths = (errors / allowed).max(axis=0), np.diff(self.edges)
        steps = (_BLIND * jumps / np.maximum(allowed[:, 1:], allowed[:, :-1])).max(axis=0)
        excess = np.maximum(excess, widths * np.maximum(np.append(steps, 0.0), np.append(0.0, steps)))
        moments = np.zeros(len(widths))
        if deepest < 1:
            moments = self._moment_fractions(masses[0]) * (masses[0] > deepest)
        excess = np.maximum(
            excess, errors[0] / np.maximum(masses[0], 1e-300) * moments / (_MOMENT_SLACK * tolerance)
        )
        heavy = moments > tolerance / _MOMENT_SLACK**2
        hidden = [] if logs is None else _sharp_peaks(logs[: self.order * len(widths)]) // self.order
        excess[hidden] = np.inf
        spacing = np.spacing(np.maximum(np.abs(self.edges[1:]), np.abs(self.edges[:-1])))
        excess[widths < _LEAST_SPACINGS * spacing + _SHORTEST] = 0.0
        parts = np.where(excess > 1, np.clip(np.ceil(excess ** (1 / _RATE)), 2, _MAX_PARTS), 1).astype(int)
        short = [
            (masses[:, end].max() > floor or heavy[end]) and self.edges[end] != self.stretch[-end]
            for end in (0, -1)
        ]
        if parts.max() == 1 and not any(short):
            return self
        # One idle cell stays at each end, to show that there is nothing further.
        live = np.flatnonzero((np.minimum(below, above).max(axis=0) > floor) | (parts > 1) | heavy)
        first, last = (max(live[0] - 1, 0), live[-1] + 2) if len(live) else (0, len(parts))
        return replace(
            self, edges=self._grown(self.cut(parts)[parts[:first].sum() : parts[:last].sum() + 1], short)
        )

    def cut(self, parts: np.ndarray) -> np.ndarray:
        """Return the edges with each cell cut in so many parts, which shrink toward a bound."""
        t = self.stretch(self.edges)
        if np.isinf(t).any():
            # A bound lies at infinity on the stretch, so its cell is cut as if it ended some way toward it.
            middle = self.stretch(self.stretch.centre)
            inner = np.where(np.isinf(t), middle, t)[[min(1, len(t) - 1), -2]]
            depth = np.maximum(np.abs(inner - middle), 1.0) * np.minimum(parts[[0, -1]], 3) / 1.5
            t[[0, -1]] = np.where(np.isinf(t[[0, -1]]), inner + [-1, 1] * depth, t[[0, -1]])
        cell = np.repeat(np.arange(len(parts)), parts)
        fractions = (np.arange(len(cell)) - np.repeat(parts.cumsum() - parts, parts)) / parts[cell]
        low, high = self.edges[cell], self.edges[cell + 1]
        # The stretch of a short cell is a straight line that has lost its digits.
        even = np.where(
            np.diff(t)[cell] < _STRAIGHT,
            low + fractions * (high - low),
            self.stretch.inverse(t[cell] + fractions * np.diff(t)[cell]),
        )
        even = np.copysign(np.maximum(np.abs(even), _SHORTEST * (even != 0)), even)
        return np.append(np.where(fractions > 0, np.clip(even, low, high), low), self.edges[-1])

    def _grown(self, edges: np.ndarray, short: list) -> np.ndarray:
        """Return `edges` with more cells at each end that is `short`."""
        t, ends = self.stretch(self.edges), [edges]
        for side in np.flatnonzero(short):
            width = np.nan_to_num(t[-side] - t[1 - 3 * side], posinf=1.0, neginf=-1.0)
            more = self.stretch.inverse(
                t[-side] + np.sign(width) * np.clip(abs(width), 1e-12, _MAX_GROWTH) * np.array([1.0, 3.0])
            )
            ends.append(np.clip(more, -1e300, 1e300))
        return np.unique(np.concatenate(ends))

    def _recounted(self, masses: np.ndarray, floor: float) -> "Mesh":
        """Return whole numbers that hold all but `floor` of the masses."""
        live, (lower, upper, *_) = np.flatnonzero(masses > floor), self.stretch
        first, last, span = self.atoms[live[0]], self.atoms[live[-1]], (live[-1] - live[0]) // 3 + 4
        short = live[0] == 0 and first > lower, live[-1] == len(masses) - 1 and last < upper
        if not any(short):
            return self
        first, last = max(first - 1 - span * short[0], lower), min(last + 1 + span * short[1], upper)
        return replace(self, atoms=np.arange(first, last + 1))


def _sharp_peaks(logs: np.ndarray) -> np.ndarray:
    """Return the nodes that stand far above their neighbours, and so may be beside a peak that matters."""
    middle, higher, lower = logs[1:-1], np.maximum(logs[2:], logs[:-2]), np.minimum(logs[2:], logs[:-2])
    fall = middle - lower
    return 1 + np.flatnonzero(
        (middle > higher) & np.isfinite(fall) & (fall > _SHARP) & (middle + fall > logs.max() - _RELEVANT)
    )


@cache
def _transform(order: int) -> np.ndarray:
    """Return the matrix from values at nodes to the two highest Legendre terms, and the values at both ends."""
    series = legendre_transform(order)
    return np.concatenate([series[-2:], legendre.legvander([-1.0, 1.0], order - 1) @ series]).T


@cache
def _dense_values(order: int) -> np.ndarray:
    points = np.cos(np.linspace(0, np.pi, _DENSE * order))
    return (legendre.legvander(points, order - 1) @ legendre_transform(order)).T


def never_negative(values: np.ndarray) -> np.ndarray:
    """Shrink each cell's polynomial toward its mean until it is above zero; `values` are (cell, node)."""
    order = values.shape[1]
    means, dense = values @ legendre_transform(order)[0], values @ _dense_values(order)
    lows = dense.min(axis=1) - _BETWEEN * np.abs(np.diff(dense, 2, axis=1)).max(axis=1) * (
        dense.argmin(axis=1) % (_DENSE * order - 1) > 0
    )
    kept = np.where(lows < 0, _MARGIN * means / (means - lows + 1e-320), 1.0)[:, None]
    return np.where(kept < 1, means[:, None] + kept * (values - means[:, None]), values)


def atoms_basis(recording: Recording) -> Splines:
    """Return the basis of a variable that has only atoms: they follow one function, which holds nothing."""
    lower, upper = recording.atoms[0], recording.atoms[-1]
    return Splines([lower, upper if upper > lower else lower + max(1.0, abs(lower))], 0, recording=recording)


def finest(meshes: np.ndarray) -> np.ndarray:
    """Return edges that are everywhere about as close as the closest of some (mesh, edge) increasing ones.

    Examples
    --------
    >>> finest(np.array([[0.0, 4.0, 8.0], [1.0, 2.0, 3.0]]))
    array([0., 1., 2., 3., 7., 8.])
    """
    if len(meshes) == 1:
        return np.unique(meshes[0])
    edges, top, rows = [meshes.min()], meshes.max(), np.arange(len(meshes))
    padded = np.column_stack([meshes[:, :1], meshes, meshes[:, -1:], meshes[:, -1:]])
    while (x := edges[-1]) < top:
        passed = (meshes <= x).sum(axis=1)
        behind, ahead, next_up = (padded[rows, passed + shift] for shift in range(3))
        fraction = np.where(passed > 0, (x - behind) / np.maximum(ahead - behind, 1e-300), 0.0)
        steps = np.where(passed < meshes.shape[1], ahead + fraction * (next_up - ahead), top)
        edges.append(steps.min())
    return np.array(edges)
