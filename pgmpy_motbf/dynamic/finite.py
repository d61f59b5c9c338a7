"""The recursion over a finite state: the joint states and quadrature nodes of a step's axes.

Arrays over a pattern have a dimension for each axis of the step before, one for each of its own, and a last one
of steps. Each law is evaluated on all of them at once.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from math import log, prod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr
from tqdm.auto import tqdm

from ..data import Column
from ..engine import Term
from ..inference.batch import _Table
from ..inference.blocks import Group
from ..inference.question import warn_if_poor
from ..inference.summaries import Summary
from .mesh import Mesh, TableMesh
from .plan import Pattern, Plan, groups_of, within
from .posteriors import Expectation, Marginals, each_row, mixed, moments, summarise
from .series import Series, points
from .slices import Node, Slices

Meshes = Mapping[Node, Any]
"""The `Mesh` or `TableMesh` of each axis that is a number."""

# A state this improbable is left out of a density.
_UNSEEN = 1e-14


class Finite(NamedTuple):
    """A belief: the log probability of each joint node of some `axes`, and the `meshes` of those that are numbers."""

    axes: tuple[Node, ...] = ()
    shape: tuple[int, ...] = ()
    meshes: Meshes = {}  # noqa: RUF012
    logs: np.ndarray = np.zeros(1)

    def draws(self, scores: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Return draws at (name, draw) normal `scores`."""
        below = np.exp(self.logs).cumsum()
        chosen = below[:-1].searchsorted(ndtr(scores[0]) * below[-1])
        places = zip(self.axes, np.unravel_index(chosen, self.shape)) if self.axes else ()
        return {v[0]: self.meshes[v].nodes[own] if v in self.meshes else 1.0 * own for v, own in places}


def size_of(slices: Slices, node: Node, meshes: Meshes) -> int:
    """Return the length of an axis."""
    return len(meshes[node].nodes) if node in meshes else slices.network.axes[node].size  # type: ignore[union-attr]


class Block:
    """The `steps` of a chunk that share a `pattern`, on the `meshes` of their own axes and on those `before`."""

    def __init__(
        self,
        slices: Slices,
        series: Series,
        pattern: Pattern,
        steps: np.ndarray,
        before: Meshes,
        meshes: Meshes,
    ) -> None:
        self.slices, self.series, self.pattern, self.steps = slices, series, pattern, steps
        self.dimensions, self.lead = pattern.dimensions, len(pattern.before)
        owners = [*((v, before) for v in pattern.before), *((v, meshes) for v in pattern.axes)]
        self.meshes = {v: own[key] for v, (key, own) in zip(self.dimensions, owners) if key in own}
        self.shape = tuple([size_of(slices, key, own) for key, own in owners])
        self.sources, self.size = prod(self.shape[: self.lead]), prod(self.shape[self.lead :])

    def along(self, node: Node, values: np.ndarray) -> np.ndarray:
        """Lay values along a node's dimension."""
        return values.reshape(-1, *[1] * (len(self.shape) - self.dimensions.index(node)))

    def values(self, nodes: Iterable[Any], steps: np.ndarray) -> dict[Any, np.ndarray]:
        """Return the values of nodes that are axes, or are known at these steps."""
        found = {}
        for node in nodes:
            if node in self.meshes:
                found[node] = self.along(node, self.meshes[node].nodes)
            elif node in self.dimensions:
                found[node] = self.along(node, np.arange(self.shape[self.dimensions.index(node)]))
            else:
                found[node] = points(self.slices, node, self.series.at(node, steps, not self.pattern.at))
        return found

    def parts(self, groups: Iterable[Group]) -> Iterator[tuple[Group, np.ndarray | slice]]:
        """Yield the groups, cut down to the steps of this block, and their places among them."""
        for group in groups:
            if group.rows is self.pattern.steps:
                yield Group(group.component, (), self.steps), slice(None)
            elif len(rows := within(group.rows, self.steps[0], self.steps[-1] + 1)):
                yield group._replace(rows=rows), self.steps.searchsorted(rows)

    def solve(self, group: Group, wanted: Node | None = None, summary: Any = None) -> np.ndarray:
        """Return the log total of a component given its other variables, or a `summary` of a `wanted` member."""
        network = self.slices.network
        given = self.values(group.given(network), group.rows)
        shape = np.broadcast_shapes((1,), *(values.shape for values in given.values()))
        columns = {v: Column(v, np.broadcast_to(1.0 * values, shape).ravel()) for v, values in given.items()}
        table = _Table(network, columns, prod(shape), 1, tqdm(total=0, disable=True))
        whole = group._replace(rows=np.arange(prod(shape)))
        logs, found = next(table.solve([whole], {wanted} if wanted else set(), summary and Summary(summary)))
        for diagnostics in table.poor[:1]:
            warn_if_poor(diagnostics, "The empty cells of some steps were hard to sample.")
        answer = found[wanted] if wanted else logs
        return answer.reshape(*shape, *answer.shape[1:])

    def potentials(self, emission: np.ndarray, weighted: bool) -> np.ndarray:
        """Add the laws of a step's own axes to the log `emission`, and return the logs of the rest.

        Those are (step, source, state) matrices, of which one may serve all steps. They hold masses if `weighted`,
        and else densities.
        """
        matrix = np.zeros((*self.shape, 1))
        before = set(self.dimensions[: self.lead])
        for group, places in self.parts(self.pattern.groups):
            node: Any = group.component.nodes[0]
            if group.component.hidden:
                emission[..., places] += self.solve(group)
                continue
            family = self.slices.family(node)
            logs = self.slices.log_density(node, self.values(family, group.rows))
            if weighted and node in self.meshes:
                logs = np.fmax(logs, -np.inf) + self.along(node, np.log(self.meshes[node].weights))
                if not before.isdisjoint(self.meshes.keys() & family):
                    # Out in the tails a sharp law falls between coarse nodes, and must not gain mass by that.
                    totals = np.exp(logs).sum(
                        axis=self.dimensions.index(node) - len(self.shape) - 1, keepdims=True
                    )
                    logs -= np.log(np.maximum(totals, 1.0))
            if before.isdisjoint(family):
                emission[..., places] += logs
            else:
                matrix = matrix + logs
        return matrix.reshape(self.sources * self.size, -1).T.ravel()

    def marginals(self, weights: np.ndarray, names: Collection[Hashable]) -> Iterator[Marginals]:
        """Yield the beliefs about some names where they are unknown, given the `weights` of the states."""
        at = self.pattern.at
        for node in (node for node in self.pattern.axes if node[0] in names):
            masses = self.masses(weights, node)
            if mesh := self.meshes.get(node):
                term = partial(_on_mesh, mesh, node[0], masses)
                yield Marginals(node[0], self.steps, moments(masses, mesh.nodes[:, None]), term)
            else:
                yield Marginals(node[0], self.steps, masses)
        for name in (
            name for name in names if name in self.series.unknown and (name, at) not in self.pattern.axes
        ):
            node = name, at
            steps = self.steps[np.isnan(self.series.at(node, self.steps, not at))]
            groups = (
                groups_of(self.slices, self.series, self.pattern._replace(steps=steps), [name])
                if len(steps)
                else []
            )
            for group, places in self.parts(g for g in groups if node in g.component.hidden):
                own = weights[..., places]
                found = np.nan_to_num(self.solve(group, node, summarise))
                found = np.broadcast_to(found, (*own.shape, found.shape[-1])).reshape(
                    self.size, len(group.rows), -1
                )
                flat = own.reshape(self.size, -1)
                if self.slices.numbers([node]):
                    summary = moments(flat, found[..., 0], found[..., 1])
                    yield Marginals(name, group.rows, summary, partial(self._mixture, group, node, own))
                else:
                    yield Marginals(name, group.rows, np.einsum("nt,nts->st", flat, found))

    def _mixture(self, group: Group, node: Node, weights: np.ndarray, place: int) -> Term:
        rows = self.solve(group._replace(rows=group.rows[place : place + 1]), node, each_row)
        own = _summed_to(weights[..., place : place + 1], rows.shape).ravel()
        return mixed(node[0], rows.ravel()[own > _UNSEEN], own[own > _UNSEEN])

    def masses(self, weights: np.ndarray, node: Node) -> np.ndarray:
        """Return the (node of the axis, step) marginal of the `weights` of the states."""
        own = self.pattern.axes.index(node)
        others = tuple(axis for axis in range(weights.ndim - 1) if axis != own)
        return weights.sum(axis=others) if others else weights


def _on_mesh(mesh: Mesh | TableMesh, name: Hashable, masses: np.ndarray, place: int) -> Term:
    return mesh.term(name, masses[:, place])


def _summed_to(weights: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Sum over the dimensions along which an array of this `shape` would be broadcast."""
    over = tuple([-back for back in range(1, weights.ndim + 1) if back > len(shape) or shape[-back] == 1])
    return weights.sum(axis=over, keepdims=True) if any(weights.shape[axis] > 1 for axis in over) else weights


class FiniteChunk:
    """The filtered beliefs of some consecutive steps, and after `smooth` the smoothed ones.

    If the belief `before` them is on other `meshes` than theirs, there must be only one step.
    """

    def __init__(
        self,
        slices: Slices,
        plan: Plan,
        start: int,
        stop: int,
        before: Finite,
        meshes: Meshes,
        weighted: bool = True,
    ) -> None:
        from .loops import lay_out

        self.start, self.before, self.meshes, self.numbers = start, before, meshes, plan.numbers[start:stop]
        earlier = before.meshes if stop == start + 1 else meshes
        self.blocks = {
            number: Block(slices, plan.series, plan.patterns[number], steps, earlier, meshes)
            for number, steps in plan.between(start, stop)
        }
        self.emissions = np.zeros(
            len(before.logs) + sum([b.size * len(b.steps) for b in self.blocks.values()])
        )
        self.table, matrices, at, place = np.zeros((len(plan.patterns), 7), np.int64), [], len(before.logs), 0
        for number, block in self.blocks.items():
            count, self.table[number, 1] = len(block.steps), at
            matrices.append(matrix := block.potentials(self._view(self.emissions, number), weighted))
            stride = len(matrix) // count * (len(matrix) > block.sources * block.size)
            self.table[number] = 0, at, block.size, count, place, block.sources, stride
            at, place = at + block.size * count, place + len(matrix)
        self.layout = lay_out(self.numbers.astype(np.int32), self.table, len(before.logs))
        self.log_matrices, self.size = np.fmax(np.concatenate(matrices), -np.inf), at + place

    def _view(self, flat: np.ndarray, number: int) -> np.ndarray:
        """Return a pattern's part of a flat array, with a dimension for each of its own axes and one of steps."""
        block, at = self.blocks[number], self.table[number, 1]
        return flat[at : at + block.size * len(block.steps)].reshape(*block.shape[block.lead :], -1)

    def _step(self, flat: np.ndarray, count: int) -> np.ndarray:
        """Return the part of a flat array for the last of `count` steps."""
        block = self.blocks[number := self.numbers[count - 1]]
        return self._view(flat, number).reshape(block.size, -1)[
            :, block.steps.searchsorted(self.start + count - 1)
        ]

    @cached_property
    def _matrices(self) -> np.ndarray:
        from .loops import LEAST

        logs = self.log_matrices
        return np.exp(logs, where=logs > log(LEAST), out=np.zeros(len(logs)))

    @cached_property
    def _forward(self) -> tuple[np.ndarray, ...]:
        from .loops import forward

        return forward(self.layout, self.log_matrices, self._matrices, self.emissions, self.before.logs)

    @property
    def increments(self) -> np.ndarray:
        """The log-likelihood of each step, given those before it."""
        return self._forward[0]

    @cached_property
    def beliefs(self) -> np.ndarray:
        """The probabilities of all steps' states."""
        return self._forward[2]

    def belief(self, count: int, logs: np.ndarray | None = None) -> Finite:
        """Return the filtered belief after `count` steps, or one on the same states with other `logs`."""
        block = self.blocks[self.numbers[count - 1]]
        logs = self._step(self._forward[3], count).copy() if logs is None else logs
        return Finite(block.pattern.axes, block.shape[block.lead :], self.meshes, logs)

    def smooth(self, after: np.ndarray | None) -> np.ndarray:
        """Take the smoothed belief of the last step, or None if no step follows, and return that before the first."""
        from .loops import backward

        self.beliefs, count = np.zeros(len(self.emissions)), len(self.numbers)
        self._step(self.beliefs, count)[:] = self._step(self._forward[2], count) if after is None else after
        self.moves = backward(
            self.layout, self.log_matrices, self._matrices, self.emissions, self._forward, self.beliefs
        )
        return self.beliefs[: len(self.before.logs)].copy()

    def served(self, level: int) -> int:
        """Return how many steps, from the first on, are possible and have beliefs that the meshes hold."""
        good = self.increments > -np.inf
        for number, block in self.blocks.items() if self.meshes else ():
            for node in block.meshes.keys() & block.pattern.axes:
                masses = block.masses(self._view(self.beliefs, number), node)
                good[block.steps - self.start] &= block.meshes[node].holds(masses, level)
        return len(good) if good.all() else int(good.argmin())

    def marginals(self, names: Collection[Hashable]) -> Iterator[Marginals]:
        """Yield the beliefs about some names, where they are unknown."""
        for number, block in self.blocks.items():
            yield from block.marginals(self._view(self.beliefs, number), names)

    def expectations(self, nodes: Sequence[Node]) -> Iterator[Expectation]:
        """Yield the smoothed posterior of a node and some of its parents, where each is an axis or is known."""
        for number, block in self.blocks.items():
            if block.pattern.at != nodes[0][1]:
                continue
            steps, series = block.steps, block.series
            if any(node in block.dimensions[: block.lead] for node in nodes):
                place, stride = self.table[number, 4::2]
                flat = self.moves[place : place + (stride * len(steps) or block.sources * block.size)]
                weights = flat.reshape(-1, block.sources * block.size).T.reshape(*block.shape, -1)
            else:
                weights = self._view(self.beliefs, number)
                for node in (
                    node for node in nodes if node[0] in series.unknown and node not in block.dimensions
                ):
                    known = ~np.isnan(series.at(node, steps, not block.pattern.at))
                    steps, weights = steps[known], weights[..., known]
            if len(steps):
                values = list(block.values(nodes, steps).values())
                weights = _summed_to(weights, np.broadcast_shapes(*(own.shape for own in values)))
                widths = [
                    block.along(v, block.meshes[v].widths) if v in block.meshes else np.zeros(1)
                    for v in nodes
                ]
                yield Expectation(values, weights, widths)
