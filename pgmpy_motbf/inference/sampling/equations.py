"""Point evidence on formulas: one noise is solved for, and the draw is weighted by the Jacobian.

No one input need do for every draw, as with a maximum. So each draw picks its own pivot, and the pivots share
each point of the solution by their squared slopes, which also keeps the weights bounded (the co-area formula).
A narrow interval is a point that is drawn evenly within it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...cpds import LOG_ROOT_TWO_PI, Kind, agree
from ...limits import TooLargeError
from .integrand import Integrand, Values
from .proposal import Choices
from .roots import COARSE, FINE, is_monotone, solve

# The step of a finite difference, in normal scores.
_STEP = 1e-5
# Equations that must be solved again within another's search multiply its cost.
_MAX_NESTING = 2
# An interval that holds a smaller share of the first draws, and has draws on both sides, is narrow.
_NARROW = 0.004
_PILOT_DRAWS = 64


@dataclass(frozen=True)
class _Own:
    """The name, among a draw's values, of something that belongs to an equation."""

    what: str
    node: Hashable


class _Draws(NamedTuple):
    """Some draws, which solving changes: their (dimension, draw) scores, and their values."""

    scores: np.ndarray
    values: Values

    def take(self, rows: np.ndarray, names: Sequence[Hashable]) -> "_Draws":
        values = {name: own[rows] if np.ndim(own := self.values[name]) else own for name in names}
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
        return self.integrand.number(node, *draws) - draws.values[_Own("level", node)]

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
        read = {
            v for own in (*moved, node) for v in (own, *self.integrand.law(own).parents) if v in draws.values
        }
        names = list(draws.values) if disturbed else [*read, _Own("level", node)]

        def moved_to(scores: np.ndarray, own: _Draws) -> np.ndarray:
            self._shift(own, moved, scores)
            for other in disturbed:
                self._solve(other, own, depth + 1)
            held = np.all([own.values[_Own("roots", other)] > 0 for other in disturbed], axis=0)
            return np.where(held, self._excess(node, own), np.nan)

        def excess(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return moved_to(scores, draws.take(rows, names))

        count = draws.scores.shape[1]
        if (node, pivot) not in self._grids:
            self._grids[node, pivot] = COARSE if is_monotone(excess, min(count, _PILOT_DRAWS)) else FINE
        shares, level = draws.values[_Own("share", node)], draws.values[_Own("level", node)]
        scores, roots = solve(excess, self._grids[node, pivot], shares, np.abs(level).max())
        moved_to(np.where(roots > 0, scores, draws.scores[self.integrand.noises[pivot]]), draws)
        draws.values[_Own("roots", node)] = roots

    def _solve(self, node: Hashable, draws: _Draws, depth: int = 0) -> None:
        """Solve one equation in each draw, for the pivot that the draw picked."""
        changed: Values = {}
        for at, pivot in enumerate(self.pivots[node]):
            if len(rows := np.flatnonzero(draws.values[_Own("pivot", node)] == at)):
                own = draws.take(rows, list(draws.values))
                before = dict(own.values)
                self._solve_for(node, pivot, own, depth)
                draws.scores[:, rows] = own.scores
                for name in (name for name, values in own.values.items() if values is not before[name]):
                    if name not in changed:
                        changed[name] = np.array(draws.values[name])
                    changed[name][rows] = own.values[name]
        draws.values.update(changed)

    def _slopes(self, nodes: Sequence[Hashable], pivots: Sequence[Hashable], draws: _Draws) -> np.ndarray:
        """Return the (equation, pivot, draw) derivatives in the noises."""
        slopes = np.zeros((len(nodes), len(pivots), draws.scores.shape[1]))
        for at, pivot in enumerate(pivots):
            own, noise = _Draws(draws.scores, dict(draws.values)), self.integrand.noises[pivot]
            moved, here = self._moved(pivot, own.values), draws.scores[noise].copy()
            touched = [
                k for k, v in enumerate(nodes) if not set(moved).isdisjoint(self.integrand.law(v).parents)
            ]
            for sign in 1, -1:
                self._shift(own, moved, here + sign * _STEP)
                for k in touched:
                    slopes[k, at] += sign / (2 * _STEP) * self._excess(nodes[k], own)
            draws.scores[noise] = here
        return np.nan_to_num(slopes)

    def _has_density(self, node: Hashable, draws: _Draws) -> bool:
        """Whether the first draws, which are spread wide, seldom or never meet the evidence on a formula."""
        held = np.all([draws.values[_Own("roots", other)] > 0 for other in self.pivots], axis=0)
        x = self.integrand.number(node, *draws)[np.broadcast_to(held, draws.scores.shape[1])]
        if (interval := self.integrand.part.intervals.get(node)) is None:
            return int(agree(draws.values[_Own("level", node)], x).sum()) < 2
        inside = x[(x >= interval.left) & (x <= interval.right)]
        is_narrow = len(inside) < _NARROW * min(
            len(x), 100 * (x < interval.left).sum(), 100 * (x > interval.right).sum()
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
        private = np.array([not own for own in shared])
        counts = slopes.any(axis=0) & (np.abs(draws.scores) < 6).all(axis=0)
        if slopes[private].any(axis=0)[counts].all() and slopes[private].any():
            self.pivots[node] = [v for v, own in zip(inputs, private) if own]
        elif slopes.any():
            self.pivots[node] = list(
                dict.fromkeys(inputs + [v for own in shared for other in own for v in self.pivots[other]])
            )

    def _log_jacobians(self, draws: _Draws) -> np.ndarray:
        """Return the log of each draw's share of its solution, over the determinant of its pivots' slopes."""
        pivots = list({v: None for own in self.pivots.values() for v in own})
        noises, rows = np.array([self.integrand.noises[v] for v in pivots]), np.arange(draws.scores.shape[1])
        slopes, logs = self._slopes(list(self.pivots), pivots, draws), np.zeros(len(rows))
        for at, (node, own) in enumerate(self.pivots.items()):
            places, row = np.array([pivots.index(v) for v in own]), slopes[at]
            chosen, scale = places[draws.values[_Own("pivot", node)]], np.abs(row[places]).max(axis=0)
            pivot, squares = row[chosen, rows], np.square(row[places] / scale).sum(axis=0)
            logs += np.log(
                np.abs(pivot) / scale / squares * draws.values[_Own("roots", node)] * len(own)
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
            interval, level = integrand.part.intervals.get(node), _Own("level", node)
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
                values[_Own("pivot", node)] = choices.pick(
                    _Own("pivot", node), np.full(len(pivots), 1 / len(pivots))
                )
                values[_Own("share", node)] = choices.uniform()
                values[_Own("roots", node)] = np.zeros(scores.shape[1], int)
                self._solve(node, draws)
                for other in self.pivots.keys() & integrand.part.points.keys():
                    self._snap(integrand.part.points[other], values)
                logs += integrand.log_states(states, values)
        return logs + self._log_jacobians(draws) if self.pivots else logs
