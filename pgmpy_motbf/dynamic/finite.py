"""The recursion over a finite state: the joint states and quadrature nodes of each step's axes."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from .block import Block, Meshes, summed_to
from .plan import Plan
from .posteriors import Expectation, Marginals
from .slices import Node, Slices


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
                weights = summed_to(weights, np.broadcast_shapes(*(own.shape for own in values)))
                widths = [
                    block.along(v, block.meshes[v].widths) if v in block.meshes else np.zeros(1)
                    for v in nodes
                ]
                yield Expectation(values, weights, widths)
