"""Point evidence on formulas: one noise is solved for, and the draw is weighted by the Jacobian.

No one input need do for every draw, as with a maximum. So each draw picks an input at random as its pivot. The
pivots' estimates are combined with weights in proportion to their squared slopes, which keeps each draw's weight
bounded (the co-area formula).
A narrow interval is a point that is drawn evenly within it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...cpds import LOG_ROOT_TWO_PI, TIER, Kind, agree
from ...limits import TooLargeError
from .integrand import Integrand, Values
from .proposal import Choices
from .roots import first_scores, random_roots

# The step of a finite difference, in normal scores.
_STEP = 1e-5
# Equations that must be solved again within another's search multiply its cost.
_MAX_NESTING = 2
# An interval that holds a smaller fraction of the first draws, and has draws on both sides, is narrow.
_NARROW = 0.004
# A root is found to this part of the formula's value, and a value within the second part of it is a tie. For a value
# that is far from zero, such as a date, they are parts of its spread, but for so many floating-point numbers.
_VALUE_ERROR, _TIE, _SPACINGS = 1e-12, 1e-9, 8
# Draws that meet the evidence do so by chance if as many more lie within so many times the rounding error.
_BY_CHANCE = 10
# An interval is also narrow only against so many times the draws on each side of it: else it is a tail.
_SIDE_FACTOR = 100
# Past this normal score, a quantile may be flat in floating point.
_FLAT_SCORE = 6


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

    def _slack(self, node: Hashable, level: float, part: float) -> float:
        """Return a `part` of a formula's value, or of its spread if that is less."""
        spread = np.ptp(self.integrand.part.network.prior[node][:TIER]) or np.inf
        return min(part * abs(level), part * spread + _SPACINGS * np.spacing(abs(level)))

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

        if (node, pivot) not in self._grids:
            self._grids[node, pivot] = first_scores(excess, draws.scores.shape[1])
        uniforms, level = draws.values[_Key("root", node)], np.abs(draws.values[_Key("level", node)]).max()
        error = self._slack(node, level, _VALUE_ERROR)
        scores, roots = random_roots(excess, self._grids[node, pivot], uniforms, error, level or np.inf)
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

    def _slopes(
        self, nodes: Sequence[Hashable], pivots: Sequence[Hashable], draws: _Draws, step: float = _STEP
    ) -> np.ndarray:
        """Return the (equation, pivot, draw) derivatives in the noises."""
        slopes = np.zeros((len(nodes), len(pivots), draws.scores.shape[1]))
        for at, pivot in enumerate(pivots):
            moving, noise = _Draws(draws.scores, dict(draws.values)), self.integrand.noises[pivot]
            moved, here = self._moved(pivot, moving.values), draws.scores[noise].copy()
            touched = [
                k for k, v in enumerate(nodes) if not set(moved).isdisjoint(self.integrand.law(v).parents)
            ]
            for sign in 1, -1:
                self._shift(moving, moved, here + sign * step)
                for k in touched:
                    slopes[k, at] += sign / (2 * step) * self._excess(nodes[k], moving)
            draws.scores[noise] = here
        return np.nan_to_num(slopes)

    def _has_density(self, node: Hashable, draws: _Draws) -> bool:
        """Whether the first draws, which are spread wide, seldom or never meet the evidence on a formula."""
        held = np.all([draws.values[_Key("roots", other)] > 0 for other in self.pivots], axis=0)
        x = self.integrand.number(node, *draws)[np.broadcast_to(held, draws.scores.shape[1])]
        if (interval := self.integrand.part.intervals.get(node)) is None:
            level = draws.values[_Key("level", node)]
            met, near = (int(agree(level, level + (x - level) / times).sum()) for times in (1, _BY_CHANCE))
            return met < 2 or near >= 2 * met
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
        slopes, closer = (self._slopes([node], inputs, draws, step)[0] for step in (_STEP, _STEP / 2))
        # A jump, as of a rounded reading, passes for a slope that doubles or vanishes as the step is halved.
        slopes = slopes * (np.abs(closer - slopes) < np.abs(slopes) / 2)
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

    def _snap(self, equation: Hashable, values: Values) -> None:
        """Make exact the ties that a solution has to rounding, as between a minimum and the input that is it."""
        slack = self._slack(equation, level := self.integrand.part.points[equation], _TIE)
        for node in self.integrand.free:
            if node in values and values[node].dtype == float:
                values[node] = np.where(np.abs(values[node] - level) <= slack, level, values[node])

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
                    self._snap(other, values)
                logs += integrand.log_states(states, values)
        return logs + self._log_jacobians(draws) if self.pivots else logs
