"""Few polynomials that are within a stated error of a density: knots are added one by one where it is missed."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..bases import Axis, Basis, Splines, States
from ..engine import Term, along
from ..limits import TooLargeError

Density = Callable[[Sequence[np.ndarray]], np.ndarray]
"""From some values of each variable to the density at all their combinations."""

# The points at which a density is compared: in all, along one variable at most, and in a piece at least.
_POINTS, _AXIS_POINTS, _PIECE_POINTS = 400_000, 2000, 3
# A density varies faster along its own variables than along its parents, so those get so many times the points.
_FINER = 3
# The stated limits.
_MAX_NUMBERS, _MAX_PIECES, _MAX_DEGREE = 4, 5000, 10
# The share of the error that may be spent on each tail, and the steps of EM: after each new knot, and to try one.
_TAIL_SHARE, _EM_STEPS, _TRIAL_STEPS = 0.05, 15, 4
# The share of its peak by which a density's polynomials may dip below zero.
_RIPPLE = 1e-3
# EM cannot raise a coefficient from zero, so each starts at this share of the local mean or more.
_LEAST_START = 0.01
# The fewest points along an axis, which can still show a density's shape.
_LEAST_POINTS = 20


class _Grid(NamedTuple):
    """The cells between `edges`, and then any atoms, at which one variable is compared; or its states."""

    axis: Axis
    edges: np.ndarray

    @property
    def points(self) -> np.ndarray:
        if isinstance(self.axis, States):
            return np.arange(self.axis.size)
        middles, atoms = (self.edges[:-1] + self.edges[1:]) / 2, self.axis.recording.atoms
        # On an atom the density would read as that atom's probability.
        return np.append(np.where(np.isin(middles, atoms), np.nextafter(middles, np.inf), middles), atoms)

    def weights(self, is_parent: bool) -> np.ndarray:
        """Return the measure of each point. A parent's sum to one."""
        weights = np.ones(len(self.points))
        if not is_parent and len(self.edges):
            weights[: len(self.edges) - 1] = np.diff(self.edges)
        return weights / weights.sum() if is_parent else weights

    def basis(self, knots: Sequence[int], degree: int) -> Axis:
        """Return splines with knots at these places among the edges."""
        if isinstance(self.axis, States):
            return self.axis
        recording = replace(self.axis.recording, cut=(False, False))
        return Splines(self.edges[list(knots)], degree, recording=recording)


def _rounded(edges: np.ndarray) -> np.ndarray:
    """Return `edges` as short decimals, which read better as knots. None moves by over a twentieth of a cell."""
    width = max(np.diff(edges).min(), np.spacing(np.abs(edges).max()))
    return edges.round(1 - int(np.floor(np.log10(width))))


def _through(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    for at, matrix in enumerate(matrices):
        values = along(values, at, matrix)
    return values


def _designs(axes: Sequence[Axis], points: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [
        np.eye(axis.size) if isinstance(axis, States) else axis.design(x) for axis, x in zip(axes, points)
    ]


def _marginal(masses: np.ndarray, at: int) -> np.ndarray:
    return masses.sum(axis=tuple(other for other in range(masses.ndim) if other != at))


@dataclass(eq=False)
class _Target:
    """A density at the points of some `grids`, of which the first `leading` are not parents."""

    grids: list[_Grid]
    leading: int
    density: Density

    def __post_init__(self) -> None:
        self.weights = [grid.weights(at >= self.leading) for at, grid in enumerate(self.grids)]
        self.measure = prod(np.ix_(*self.weights), start=np.ones(1))
        values = self.density([grid.points for grid in self.grids])
        if values.min() < -_RIPPLE * values.max():
            raise ValueError(
                "The factor is negative in places, so it is no density. `compact` takes only densities."
            )
        self.values = values.clip(min=0)
        self.masses = self.values * self.measure

    def focused(self, tail: float, cells: int) -> "_Target":
        """Return the same on cells that leave out a `tail` on each side, and are finer where the mass is."""
        grids = list(self.grids)
        for at, (axis, edges) in enumerate(grids[: self.leading]):
            if len(edges):
                below = np.append(0.0, _marginal(self.masses, at)[: len(edges) - 1].cumsum() + 1e-300)
                first = max(below.searchsorted(min(tail, below[-1] / 4), "right") - 1, 0)
                kept = slice(first, below.searchsorted(below[-1] - min(tail, below[-1] / 4)) + 1)
                edges, below = edges[kept], below[kept]
                places = below / below[-1] + (edges - edges[0]) / np.ptp(edges)
                edges = np.interp(np.linspace(places[0], places[-1], cells + 1), places, edges)
                grids[at] = _Grid(axis, _rounded(edges).clip(*grids[at].edges[[0, -1]]))
        return replace(self, grids=grids)

    def fit(self, axes: Sequence[Axis], steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return coefficients that are a proper density, and the mass that they misplace at each point.

        Least squares starts them, and steps of EM, which keep them positive, go on.
        """
        designs = _designs(axes, [grid.points for grid in self.grids])
        sums = [design.T * weights for design, weights in zip(designs, self.weights)]
        totals = [rows / rows.sum(axis=1, keepdims=True) for rows in sums]
        solvers = [
            np.linalg.lstsq(total @ design, total, rcond=None)[0] for total, design in zip(totals, designs)
        ]
        coefs = (
            np.maximum(_through(self.values, solvers), _through(self.values, totals) * _LEAST_START) + 1e-300
        )
        for _ in range(steps):
            coefs *= _through(self.values / _through(coefs, designs), totals)
            coefs += 1e-300
        integrals = prod(np.ix_(*(axis.integrals for axis in axes))[: self.leading], start=np.ones(1))
        coefs /= (coefs * integrals).sum(axis=tuple(range(self.leading)), keepdims=True)
        return coefs, np.abs(_through(coefs, designs) - self.values) * self.measure

    @property
    def unseen(self) -> float:
        """The mass that the points miss: in the tails, or between them."""
        leading = tuple(range(self.leading))
        parents = prod(np.ix_(*self.weights[self.leading :]), start=np.ones(()))
        return float(np.abs(self.masses.sum(axis=leading) - parents).sum())


def _with_knot(knots: list[int], misplaced: np.ndarray) -> list[int] | None:
    """Return `knots` and one more, which halves the misplaced mass of the piece that has most; None if none fits."""
    below, ends = np.append(0.0, misplaced.cumsum()), np.array(knots)
    errors = np.where(np.diff(ends) >= 2 * _PIECE_POINTS, np.diff(below[ends]), -1.0)
    if errors.max() < 0:
        return None
    first, last = ends[errors.argmax() :][:2]
    margin = max((last - first) // 4, _PIECE_POINTS)
    middle = np.clip(below.searchsorted(below[[first, last]].mean()), first + margin, last - margin)
    return sorted([*knots, int(middle)])


def _first_target(
    density: Density, axes: Mapping[Hashable, Axis], leading: int, ranges: Mapping, error: float
) -> _Target:
    numbers = [at for at, axis in enumerate(axes.values()) if isinstance(axis, Basis)]
    if len(numbers) > _MAX_NUMBERS:
        raise TooLargeError(
            f"`compact` takes up to {_MAX_NUMBERS} continuous variables, and this has {len(numbers)}. Fix some with "
            "`reduce` first."
        )
    room = _POINTS / prod(axis.size for axis in axes.values() if isinstance(axis, States))
    cells = (room / _FINER ** sum(at < leading for at in numbers)) ** (1 / max(len(numbers), 1))
    coarse, fine = (int(np.clip(cells * times, _LEAST_POINTS, _AXIS_POINTS)) for times in (1, _FINER))
    grids = []
    for at, (variable, axis) in enumerate(axes.items()):
        if isinstance(axis, States):
            edges = np.empty(0)
        elif at < leading:
            edges = np.interp(np.linspace(0, 1, fine + 1), np.linspace(0, 1, len(axis.edges)), axis.edges)
        else:
            low, high = ranges.get(variable, (axis.lower, axis.upper))
            low, high = (low, high) if low < high else (axis.lower, axis.upper)
            edges = np.r_[low, _rounded(np.linspace(low, high, coarse + 1))[1:-1], high]
        grids.append(_Grid(axis, edges))
    tail = _TAIL_SHARE * error
    return _Target(grids, leading, density).focused(tail / 4, fine).focused(tail, fine)


def compacted(
    density: Density, axes: Mapping[Hashable, Axis], leading: int, ranges: Mapping, error: Any, degree: Any
) -> tuple[Term, float]:
    """Return splines within a total variation `error` of a density, and their true error.

    The first `leading` of the `axes` are its variables. The rest are parents, even over their `ranges`.
    """
    if not (isinstance(error, Real) and 0 < float(error) < 1):
        raise ValueError(f"`error` is a share of the mass, between 0 and 1; got {error!r}.")
    if not (isinstance(degree, Integral) and 0 <= int(degree) <= _MAX_DEGREE):
        raise ValueError(f"`degree` must be a whole number from 0 to {_MAX_DEGREE}; got {degree!r}.")
    target, degree = _first_target(density, axes, leading, ranges, float(error)), int(degree)
    knots = [[0, len(grid.edges) - 1] for grid in target.grids]

    def bases(places: list[list[int]]) -> tuple[Axis, ...]:
        return tuple(grid.basis(chosen, degree) for grid, chosen in zip(target.grids, places))

    while True:
        coefs, misplaced = target.fit(bases(knots), _EM_STEPS)
        if (found := float(misplaced.sum() + target.unseen) / 2) <= float(error):
            return Term(tuple(axes), bases(knots), coefs), found
        trials = [
            [*knots[:at], more, *knots[at + 1 :]]
            for at, grid in enumerate(target.grids)
            if len(grid.edges) and (more := _with_knot(knots[at], _marginal(misplaced, at)))
        ]
        if not trials or target.unseen > 2 * float(error) or _pieces(knots) > _MAX_PIECES:
            raise TooLargeError(
                f"The density over {list(axes)} has too much detail for a compact one within {error}: the closest is "
                f"off by {found:.2g}. Allow a larger `error`, or fix some variables with `reduce` first."
            )
        knots = _best(trials, knots, lambda places: float(target.fit(bases(places), _TRIAL_STEPS)[1].sum()))


def _pieces(knots: list[list[int]]) -> int:
    return prod(len(places) - 1 for places in knots)


def _best(trials: list, knots: list[list[int]], loss: Callable[[list], float]) -> list[list[int]]:
    """Return the trial that gains most for the pieces that it adds."""
    if len(trials) == 1:
        return trials[0]
    before = loss(knots)
    return max(trials, key=lambda trial: (before - loss(trial)) / (_pieces(trial) - _pieces(knots)))


def on_grid(term: Term, points: Sequence[np.ndarray]) -> np.ndarray:
    """Return a term at all combinations of some values of each variable."""
    return _through(term.coefs, _designs(term.axes, points))
