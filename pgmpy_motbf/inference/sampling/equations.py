"""Point evidence on formulas: one noise is solved for, and the draw is weighted by the Jacobian.

No one input need do for every draw, as with a maximum. So each draw picks an input at random as its pivot. The
pivots' estimates are combined with weights in proportion to their squared slopes, which keeps each draw's weight
bounded (the co-area formula).
A narrow interval is a point that is drawn evenly within it.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...cpds import LOG_ROOT_TWO_PI, Kind, agree
from ...limits import TooLargeError
from .integrand import Integrand, Values
from .proposal import Choices

# The step of a finite difference, in normal scores.
_STEP = 1e-5
# Equations that must be solved again within another's search multiply its cost.
_MAX_NESTING = 2
# An interval that holds a smaller fraction of the first draws, and has draws on both sides, is narrow.
_NARROW = 0.004
# The draws on which an equation is checked for being monotone.
_PILOT_DRAWS = 64
# The scores that bracket the root of a monotone function.
_COARSE = np.array([-37.0, -7.0, -1.5, 1.5, 7.0, 37.0])
# Those for any other, off the round numbers. Two roots in one step are missed, but their weight is small.
_FINE = 0.013 + np.r_[-37.0, -12.0, -8.0:-4.0, -4.0:-2.5:0.5, -2.5:2.5:0.2, 2.5:4.0:0.5, 4.0:9.0, 12.0, 37.0]
# Values that are computed at once.
_BLOCK = 20_000
# A root is found to this error in its score, or to this relative one in the function, within so many steps.
_SCORE_ERROR, _VALUE_ERROR, _ROOT_STEPS = 1e-11, 1e-12, 100
# A change of sign is a jump, and no root, if this fraction of it is left.
_JUMP = 1e-6
# An interval is also narrow only against so many times the draws on each side of it: else it is a tail.
_SIDE_FACTOR = 100
# Past this normal score, a quantile may be flat in floating point.
_FLAT_SCORE = 6

Function = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a score for each of some draws, and their positions, to the function's values; NaN where it has none."""


def _scanned(function: Function, grid: np.ndarray, count: int) -> np.ndarray:
    """Return the (score, draw) values."""
    parts = np.array_split(grid, min(1 + len(grid) * count // _BLOCK, len(grid)))
    found = [function(np.repeat(scores, count), np.tile(np.arange(count), len(scores))) for scores in parts]
    return np.concatenate(found).reshape(len(grid), count)


def _is_monotone(function: Function, count: int) -> bool:
    """Whether the function is defined, and goes one way, for each of the first `count` draws."""
    steps = np.diff(_scanned(function, _FINE[3:-3], count), axis=0)
    slack = 1e-9 * np.abs(steps).max(axis=0)
    return bool(
        np.isfinite(steps).all() and not ((steps > slack).any(axis=0) & (steps < -slack).any(axis=0)).any()
    )


def _chandrupatla(
    function: Function, rows: np.ndarray, ends: np.ndarray, heights: np.ndarray, error: float
) -> np.ndarray:
    """Return the (root and residual, row) within (2, row) `ends`, at which the function has these `heights`.

    Chandrupatla's method takes inverse quadratic interpolation where that is safe, and else bisects. SciPy's version
    spends longer on its checks than a formula takes.
    """
    (a, b), (fa, fb), t = ends, heights, np.array(0.5)
    found, live = np.empty(ends.shape), np.arange(len(rows))
    for _ in range(_ROOT_STEPS):
        fx = function(x := a + t * (b - a), rows[live])
        same = (fx > 0) == (fa > 0)
        (c, b), (fc, fb), a, fa = np.where(same, [a, b], [b, a]), np.where(same, [fa, fb], [fb, fa]), x, fx
        found[:, live] = np.where(np.abs(fb) < np.abs(fa), [b, fb], [a, fa])
        if not len(
            still := np.flatnonzero((np.abs(found[1, live]) > error) & (np.abs(b - a) > _SCORE_ERROR))
        ):
            break
        live, a, b, c, fa, fb, fc = (values[still] for values in (live, a, b, c, fa, fb, fc))
        xi, phi, margin = (a - b) / (c - b), (fa - fb) / (fc - fb), _SCORE_ERROR / 2 / np.abs(b - a)
        t = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
        t = np.where((phi**2 < xi) & ((1 - phi) ** 2 < 1 - xi), t, 0.5).clip(margin, 1 - margin)
    return found


def _random_roots(
    function: Function, grid: np.ndarray, uniforms: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each draw the root that its uniform number picks, and the number of its roots.

    The function is the difference of two numbers of about this `size`.

    Examples
    --------
    >>> scores, roots = _random_roots(lambda x, rows: x * x - 4, _FINE, np.array([0.2, 0.7]), 4.0)
    >>> scores.round(9), roots
    (array([-2.,  2.]), array([2, 2]))
    """
    heights = _scanned(function, grid, len(uniforms))
    crossings = ((heights[1:] > 0) != (heights[:-1] > 0)) & ~np.isnan(heights[1:] + heights[:-1])
    roots, scores = crossings.sum(axis=0), np.zeros(len(uniforms))
    if len(rows := np.flatnonzero(roots)):
        ends = (crossings.cumsum(axis=0) <= uniforms * roots).sum(axis=0)[rows] + np.array([[0], [1]])
        scores[rows], residuals = _chandrupatla(
            function, rows, grid[ends], heights[ends, rows], _VALUE_ERROR * size
        )
        rise = np.minimum(np.abs(np.diff(heights[ends, rows], axis=0)[0]), size or np.inf)
        roots[rows] *= np.abs(residuals) <= _JUMP * rise + _VALUE_ERROR * size
    return scores, roots


@dataclass(frozen=True)
class _Key:
    """The name, among a draw's values, of something that belongs to an equation."""

    what: str
    node: Hashable


class _Draws(NamedTuple):
    """Some draws, which solving changes: their (dimension, draw) scores, and their values."""

    scores: np.ndarray
    values: Values

    def take(self, rows: np.ndarray, names: Sequence[Hashable]) -> "_Draws":
        values = {name: column[rows] if np.ndim(column := self.values[name]) else column for name in names}
        return _Draws(self.scores.take(rows, axis=1), values)


@dataclass(eq=False)
class Equations:
    """Solves the observed formulas of an integrand. Those whose value has a probability are left as they are.

    Attributes
    ----------
    integrand : Integrand
    pivots : dict
        The inputs that each equation may be solved for, in the order in which the equations are solved.
    """

    integrand: Integrand
    pivots: dict[Hashable, list[Hashable]] = field(default_factory=dict)
    _grids: dict[tuple, np.ndarray] = field(default_factory=dict)
    _examined: set[Hashable] = field(default_factory=set)

    def _inputs(self, node: Hashable) -> list[Hashable]:
        """Return the numbers with a density from which a formula is computed."""
        integrand, reached = self.integrand, {node}
        for other in reversed([*integrand.free, node]):
            if other in reached and integrand.law(other).kind is Kind.FORMULA:
                reached.update(integrand.law(other).parents)
        return [v for v in integrand.free if v in reached and integrand.law(v).kind is Kind.DENSITY]

    def _moved(self, pivot: Hashable, values: Values) -> list[Hashable]:
        """Return the nodes with a value that changes with the noise of `pivot`. States that were drawn stay."""
        moved = {pivot: None}
        for node in self.integrand.free:
            law = self.integrand.law(node)
            if node in values and law.kind is not Kind.STATES and not moved.keys().isdisjoint(law.parents):
                moved[node] = None
        return list(moved)

    def _disturbed(self, node: Hashable, moved: Sequence[Hashable]) -> list[Hashable]:
        """Return the equations before `node` that no longer hold once some nodes have moved, or once those do."""
        found, changed = [], set(moved)
        for other in self.pivots:
            if other == node:
                break
            if not changed.isdisjoint(self.integrand.law(other).parents):
                found.append(other)
                changed.update(self.pivots[other])
        return found

    def _excess(self, node: Hashable, draws: _Draws) -> np.ndarray:
        return self.integrand.number(node, *draws) - draws.values[_Key("level", node)]

    def _shift(self, draws: _Draws, moved: Sequence[Hashable], scores: Any) -> None:
        draws.scores[self.integrand.noises[moved[0]]] = scores
        for node in moved:
            draws.values[node] = self.integrand.number(node, *draws)

    def _solve_for(self, node: Hashable, pivot: Hashable, draws: _Draws, depth: int) -> None:
        """Move one noise of all `draws` to a root of an equation, keeping the earlier equations true."""
        moved = self._moved(pivot, draws.values)
        disturbed = self._disturbed(node, moved)
        if disturbed and depth == _MAX_NESTING:
            raise TooLargeError(
                f"The formula {node!r} shares its inputs with too many other observed formulas to be solved for. "
                "Give some of them as intervals, or observe their inputs."
            )
        read = {*moved, node}.union(*(self.integrand.law(v).parents for v in (*moved, node)))
        names = list(draws.values) if disturbed else [*read.intersection(draws.values), _Key("level", node)]

        def moved_to(scores: np.ndarray, trial: _Draws) -> np.ndarray:
            self._shift(trial, moved, scores)
            for other in disturbed:
                self._solve(other, trial, depth + 1)
            held = np.all([trial.values[_Key("roots", other)] > 0 for other in disturbed], axis=0)
            return np.where(held, self._excess(node, trial), np.nan)

        def excess(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return moved_to(scores, draws.take(rows, names))

        count = draws.scores.shape[1]
        if (node, pivot) not in self._grids:
            self._grids[node, pivot] = _COARSE if _is_monotone(excess, min(count, _PILOT_DRAWS)) else _FINE
        uniforms, level = draws.values[_Key("root", node)], draws.values[_Key("level", node)]
        scores, roots = _random_roots(excess, self._grids[node, pivot], uniforms, np.abs(level).max())
        moved_to(np.where(roots > 0, scores, draws.scores[self.integrand.noises[pivot]]), draws)
        draws.values[_Key("roots", node)] = roots

    def _solve(self, node: Hashable, draws: _Draws, depth: int = 0) -> None:
        """Solve one equation in each draw, for the pivot that the draw picked."""
        changed: Values = {}
        for at, pivot in enumerate(self.pivots[node]):
            if len(rows := np.flatnonzero(draws.values[_Key("pivot", node)] == at)):
                part = draws.take(rows, list(draws.values))
                before = dict(part.values)
                self._solve_for(node, pivot, part, depth)
                draws.scores[:, rows] = part.scores
                for name in (name for name, values in part.values.items() if values is not before[name]):
                    if name not in changed:
                        changed[name] = np.array(draws.values[name])
                    changed[name][rows] = part.values[name]
        draws.values.update(changed)

    def _slopes(self, nodes: Sequence[Hashable], pivots: Sequence[Hashable], draws: _Draws) -> np.ndarray:
        """Return the (equation, pivot, draw) derivatives in the noises."""
        slopes = np.zeros((len(nodes), len(pivots), draws.scores.shape[1]))
        for at, pivot in enumerate(pivots):
            moving, noise = _Draws(draws.scores, dict(draws.values)), self.integrand.noises[pivot]
            moved, here = self._moved(pivot, moving.values), draws.scores[noise].copy()
            touched = [
                k for k, v in enumerate(nodes) if not set(moved).isdisjoint(self.integrand.law(v).parents)
            ]
            for sign in 1, -1:
                self._shift(moving, moved, here + sign * _STEP)
                for k in touched:
                    slopes[k, at] += sign / (2 * _STEP) * self._excess(nodes[k], moving)
            draws.scores[noise] = here
        return np.nan_to_num(slopes)

    def _has_density(self, node: Hashable, draws: _Draws) -> bool:
        """Whether the first draws, which are spread wide, seldom or never meet the evidence on a formula."""
        held = np.all([draws.values[_Key("roots", other)] > 0 for other in self.pivots], axis=0)
        x = self.integrand.number(node, *draws)[np.broadcast_to(held, draws.scores.shape[1])]
        if (interval := self.integrand.part.intervals.get(node)) is None:
            return int(agree(draws.values[_Key("level", node)], x).sum()) < 2
        inside = x[(x >= interval.left) & (x <= interval.right)]
        is_narrow = len(inside) < _NARROW * min(
            len(x), _SIDE_FACTOR * (x < interval.left).sum(), _SIDE_FACTOR * (x > interval.right).sum()
        )
        return bool(is_narrow and len(np.unique(inside)) == len(inside))

    def _examine(self, node: Hashable, draws: _Draws) -> None:
        """Settle, on the first draws, whether to solve a formula and for which inputs."""
        self._examined.add(node)
        if not (self._has_density(node, draws) and (inputs := self._inputs(node))):
            return
        slopes = self._slopes([node], inputs, draws)[0]
        # Inputs that leave the earlier equations alone are enough if one of them always counts.
        shared = [self._disturbed(node, self._moved(v, draws.values)) for v in inputs]
        private = np.array([not equations for equations in shared])
        counts = slopes.any(axis=0) & (np.abs(draws.scores) < _FLAT_SCORE).all(axis=0)
        if slopes[private].any(axis=0)[counts].all() and slopes[private].any():
            self.pivots[node] = [v for v, is_private in zip(inputs, private) if is_private]
        elif slopes.any():
            earlier = [v for equations in shared for other in equations for v in self.pivots[other]]
            self.pivots[node] = list(dict.fromkeys(inputs + earlier))

    def _log_jacobians(self, draws: _Draws) -> np.ndarray:
        """Return the log of each draw's weight among pivots and roots, over the determinant of its pivots' slopes."""
        pivots = list({v: None for inputs in self.pivots.values() for v in inputs})
        noises, rows = np.array([self.integrand.noises[v] for v in pivots]), np.arange(draws.scores.shape[1])
        slopes, logs = self._slopes(list(self.pivots), pivots, draws), np.zeros(len(rows))
        for at, (node, inputs) in enumerate(self.pivots.items()):
            places, row = np.array([pivots.index(v) for v in inputs]), slopes[at]
            chosen, scale = places[draws.values[_Key("pivot", node)]], np.abs(row[places]).max(axis=0)
            pivot, squares = row[chosen, rows], np.square(row[places] / scale).sum(axis=0)
            logs += np.log(
                np.abs(pivot) / scale / squares * draws.values[_Key("roots", node)] * len(inputs)
            ) - np.log(scale)
            logs -= 0.5 * draws.scores[noises[chosen], rows] ** 2 + LOG_ROOT_TWO_PI
            # Later equations see this pivot as a function of the other noises.
            for later in slopes[at + 1 :]:
                later -= np.nan_to_num(later[chosen, rows] / pivot) * row
                later[chosen, rows] = 0.0
        return np.where(logs < np.inf, logs, -np.inf)

    def _snap(self, level: float, values: Values) -> None:
        """Make exact the ties that a solution has to rounding, as between a minimum and the input that is it."""
        for node in self.integrand.free:
            if node in values and values[node].dtype == float:
                values[node] = np.where(
                    np.abs(values[node] - level) <= 1e-9 * abs(level), level, values[node]
                )

    def draw(self, scores: np.ndarray, choices: Choices, values: Values) -> Any:
        """Give `values` the nodes that come before the blocks, such that the equations hold; return log weights."""
        integrand, draws, logs = self.integrand, _Draws(scores, values), 0.0
        early = {node for node in integrand.free if node not in integrand.late}
        for node in integrand.nodes:
            integrand.draw([node] * (node in early), scores, choices, values)
            if node not in integrand.equations:
                continue
            interval, level = integrand.part.intervals.get(node), _Key("level", node)
            values[level] = (
                integrand.part.points[node]
                if interval is None
                else interval.left + interval.length * choices.uniform()
            )
            if node not in self._examined:
                self._examine(node, draws)
            if pivots := self.pivots.get(node):
                states = [v for v in integrand.choices if v in values]
                logs -= integrand.log_states(states, values) - (
                    0.0 if interval is None else np.log(interval.length)
                )
                values[_Key("pivot", node)] = choices.pick(
                    _Key("pivot", node), np.full(len(pivots), 1 / len(pivots))
                )
                values[_Key("root", node)] = choices.uniform()
                values[_Key("roots", node)] = np.zeros(scores.shape[1], int)
                self._solve(node, draws)
                for other in self.pivots.keys() & integrand.part.points.keys():
                    self._snap(integrand.part.points[other], values)
                logs += integrand.log_states(states, values)
        return logs + self._log_jacobians(draws) if self.pivots else logs
