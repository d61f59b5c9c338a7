"""Point evidence on formulas: one noise is solved for, and the draw is weighted by the Jacobian.

No one input need do for every draw, as with a maximum. So each draw picks its own pivot, and the pivots share
each point of the solution by their squared slopes, which also keeps the weights bounded (the co-area formula).
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize.elementwise import find_root

from ...cpds import LOG_ROOT_TWO_PI, Kind, agree
from ...limits import TooLargeError
from .integrand import Integrand, Values
from .proposal import Choices

# The scores at which a formula is read to bracket its roots: few if it is monotone in the pivot.
_COARSE = np.array([-37.0, -8.0, -2.0, 0.0, 2.0, 8.0, 37.0])
_FINE = (
    np.r_[
        -37.0,
        -12.0,
        -8.0,
        -7.0,
        -6.0,
        -5.0:-3.0:0.25,
        -3.0:3.0:0.125,
        3.0:5.0:0.25,
        5.0,
        6.0,
        7.0,
        8.0,
        12.0,
        37.0,
    ]
    + 0.013
)
_STEP = 1e-5
# Equations that must be solved again within another's search multiply its cost.
_MAX_NESTING = 2
_PILOT_DRAWS = 128


@dataclass
class _Draws:
    """Some draws, which solving changes.

    Attributes
    ----------
    scores : ndarray, (dimension, draw)
    values : dict
    picks : dict
        For each equation, the position of its pivot, and a uniform number that picks among several roots.
    roots : dict
        For each equation, how many roots it has.
    """

    scores: np.ndarray
    values: Values
    picks: dict[Hashable, tuple[np.ndarray, np.ndarray]]
    roots: dict[Hashable, np.ndarray]

    def take(self, rows: np.ndarray) -> "_Draws":
        values = {node: own[rows] if np.ndim(own) else own for node, own in self.values.items()}
        picks = {node: (pivots[rows], shares[rows]) for node, (pivots, shares) in self.picks.items()}
        return _Draws(
            self.scores[:, rows], values, picks, {node: own[rows] for node, own in self.roots.items()}
        )

    def put(self, rows: np.ndarray, other: "_Draws") -> None:
        self.scores[:, rows] = other.scores
        for mine, theirs in (self.values, other.values), (self.roots, other.roots):
            for node, own in mine.items():
                if np.ndim(own):
                    mine[node] = own.copy()
                    mine[node][rows] = theirs[node]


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
        """Return the equations before `node` that no longer hold once some nodes have moved."""
        earlier = list(self.pivots)[: list(self.pivots).index(node)] if node in self.pivots else self.pivots
        return [other for other in earlier if not set(moved).isdisjoint(self.integrand.law(other).parents)]

    def _excess(self, node: Hashable, values: Values) -> Any:
        return self.integrand.law(node).value(values) - self.integrand.part.points[node]

    def _shift(self, draws: _Draws, moved: Sequence[Hashable], scores: Any) -> None:
        draws.scores[self.integrand.noises[moved[0]]] = scores
        for node in moved:
            draws.values[node] = np.broadcast_to(
                self.integrand.number(node, draws.scores, draws.values), draws.scores.shape[1]
            )

    def _solve_for(self, node: Hashable, pivot: Hashable, draws: _Draws, depth: int) -> None:
        """Move one noise of all `draws` to a root of an equation, keeping the earlier equations true."""
        moved, count = self._moved(pivot, draws.values), draws.scores.shape[1]
        disturbed = self._disturbed(node, moved)
        if disturbed and depth == _MAX_NESTING:
            raise TooLargeError(
                f"The formula {node!r} shares its inputs with too many other observed formulas to be solved for. "
                "Give some of them as narrow intervals, or observe their inputs."
            )

        def excess(scores: Any, own: _Draws) -> np.ndarray:
            self._shift(own, moved, scores)
            for other in disturbed:
                self._solve(other, own, depth + 1)
            valid = np.all([own.roots[other] > 0 for other in disturbed], axis=0)
            return np.where(
                valid, np.broadcast_to(self._excess(node, own.values), own.scores.shape[1]), np.nan
            )

        def scanned(grid: np.ndarray, rows: np.ndarray) -> np.ndarray:
            parts = np.array_split(grid, 1 + len(grid) * len(rows) // 20_000)
            found = [
                excess(np.repeat(own, len(rows)), draws.take(np.tile(rows, len(own))))
                for own in parts
                if len(own)
            ]
            return np.concatenate(found).reshape(len(grid), len(rows))

        if (node, pivot) not in self._grids:
            steps = np.diff(scanned(_FINE, np.arange(min(count, _PILOT_DRAWS))), axis=0)
            plain = (
                np.isfinite(steps[4:-4]).all()
                and not ((steps > 0).any(axis=0) & (steps < 0).any(axis=0)).any()
            )
            self._grids[node, pivot] = _COARSE if plain else _FINE
        grid = self._grids[node, pivot]
        heights = scanned(grid, np.arange(count))
        crossings = ((heights[1:] > 0) != (heights[:-1] > 0)) & ~np.isnan(heights[1:] + heights[:-1])
        roots = crossings.sum(axis=0)
        rows = np.flatnonzero(roots)
        cells = (crossings.cumsum(axis=0) <= draws.picks[node][1] * roots).sum(axis=0)[rows]
        scores = draws.scores[self.integrand.noises[pivot]].copy()
        if len(rows):
            found = find_root(
                lambda x, own: excess(x.ravel(), draws.take(own.ravel())).reshape(x.shape),
                (grid[cells], grid[cells + 1]),
                args=(rows,),
                tolerances={"xatol": 1e-12},
            )
            scores[rows] = np.nan_to_num(found.x)
        # A change of sign may be a jump, and no root.
        usual = np.nanmin(np.abs(np.diff(heights, axis=0))[cells, rows][None], axis=0, initial=np.inf)
        roots[rows] *= np.abs(excess(scores, draws)[rows]) <= np.minimum(
            1e-6 * usual, 1e-6 * abs(self.integrand.part.points[node]) or np.inf
        ) + 4 * np.spacing(abs(self.integrand.part.points[node]))
        draws.roots[node] = roots

    def _solve(self, node: Hashable, draws: _Draws, depth: int = 0) -> None:
        """Solve one equation in each draw, for the pivot that the draw picked."""
        for at, pivot in enumerate(self.pivots[node]):
            if len(rows := np.flatnonzero(draws.picks[node][0] == at)):
                own = draws.take(rows)
                self._solve_for(node, pivot, own, depth)
                draws.put(rows, own)

    def _slopes(self, nodes: Sequence[Hashable], pivots: Sequence[Hashable], draws: _Draws) -> np.ndarray:
        """Return the (equation, pivot, draw) derivatives in the noises."""
        slopes = np.zeros((len(nodes), len(pivots), draws.scores.shape[1]))
        for at, pivot in enumerate(pivots):
            own = _Draws(draws.scores, dict(draws.values), {}, {})
            moved, here = self._moved(pivot, own.values), draws.scores[self.integrand.noises[pivot]].copy()
            touched = [
                (k, node)
                for k, node in enumerate(nodes)
                if not set(moved).isdisjoint(self.integrand.law(node).parents)
            ]
            for sign in 1, -1:
                self._shift(own, moved, here + sign * _STEP)
                for k, node in touched:
                    slopes[k, at] += sign / (2 * _STEP) * self._excess(node, own.values)
            draws.scores[self.integrand.noises[pivot]] = here
        return np.nan_to_num(slopes)

    def _examine(self, node: Hashable, draws: _Draws) -> None:
        """Settle, on the first draws, whether a formula's value has a density, and which inputs to solve for."""
        self._examined.add(node)
        valid = np.all([own > 0 for own in draws.roots.values()], axis=0)
        hits = agree(self.integrand.part.points[node], self.integrand.law(node).value(draws.values)) & valid
        if np.count_nonzero(np.broadcast_to(hits, draws.scores.shape[1])) > 1 or not (
            inputs := self._inputs(node)
        ):
            return
        slopes = np.abs(self._slopes([node], inputs, draws)[0])
        if not slopes.any():
            return
        # Inputs that leave the earlier equations alone are enough if one of them always counts.
        private = np.array([not self._disturbed(node, self._moved(v, draws.values)) for v in inputs])
        counts = slopes.any(axis=0) & (np.abs(draws.scores).max(axis=0) < 6)
        enough = private.any() and slopes[private].any(axis=0)[counts].all()
        self.pivots[node] = [v for v, own in zip(inputs, private) if own or not enough]

    def _log_jacobians(self, draws: _Draws) -> np.ndarray:
        """Return the log of each draw's share of its solution, over the determinant of its pivots' slopes."""
        pivots = list({v: None for own in self.pivots.values() for v in own})
        slopes, rows = self._slopes(list(self.pivots), pivots, draws), np.arange(draws.scores.shape[1])
        logs = np.zeros(len(rows))
        for at, (node, own) in enumerate(self.pivots.items()):
            places = np.array([pivots.index(v) for v in own])
            chosen, row = places[draws.picks[node][0]], slopes[at]
            scale = np.abs(row[places]).max(axis=0)
            pivot, shares = row[chosen, rows], np.square(row[places] / scale).sum(axis=0)
            logs += np.log(np.abs(pivot) / scale / shares * draws.roots[node] * len(own)) - np.log(scale)
            logs -= (
                0.5 * draws.scores[np.array([self.integrand.noises[v] for v in pivots])[chosen], rows] ** 2
                + LOG_ROOT_TWO_PI
            )
            # Later equations see this pivot as a function of the other noises.
            for later in slopes[at + 1 :]:
                later -= np.nan_to_num(later[chosen, rows] / pivot) * row
                later[chosen, rows] = 0.0
        return np.where(logs < np.inf, logs, -np.inf)

    def _snap(self, node: Hashable, values: Values) -> None:
        """Make exact the ties that a solution has to rounding, as between a minimum and the input that is it."""
        observed = self.integrand.part.points[node]
        for other in self.integrand.free:
            if other in values and values[other].dtype == float:
                values[other] = np.where(
                    np.abs(values[other] - observed) <= 1e-9 * abs(observed), observed, values[other]
                )

    def draw(self, scores: np.ndarray, choices: Choices, values: dict) -> Any:
        """Give `values` all free nodes, such that the equations hold, and return the logs of the weights for that."""
        integrand, draws, logs = self.integrand, _Draws(scores, values, {}, {}), 0.0
        waiting, free = list[Hashable](), set(integrand.free)
        for node in integrand.nodes:
            waiting += [node] * (node in free)
            if not integrand.is_equation(node):
                continue
            integrand.draw(waiting, scores, choices, values)
            waiting = []
            if node not in self._examined:
                self._examine(node, draws)
            if pivots := self.pivots.get(node):
                states = [v for v in integrand.choices if v in values]
                logs -= integrand.log_states(states, values)
                draws.picks[node] = (
                    choices.pick((node, "pivot", self), np.full(len(pivots), 1 / len(pivots))),
                    choices.uniform(),
                )
                draws.roots[node] = np.zeros(scores.shape[1], dtype=int)
                self._solve(node, draws)
                self._snap(node, values)
                logs += integrand.log_states(states, values)
        if self.pivots:
            logs += self._log_jacobians(draws)
        integrand.draw(waiting, scores, choices, values)
        return logs
