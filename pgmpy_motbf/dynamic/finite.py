"""The forward-backward algorithm over the joint states and quadrature nodes of each step's axes.

`refined_pass` repeats `finite_pass` on finer meshes until two agree. That goes chunk by chunk, and wherever a belief
leaves its mesh, `_refit_meshes` moves the mesh to it.
"""

import warnings
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from math import log, prod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ..bases import UnresolvedWarning
from ..cpds import Kind
from ..limits import TooLargeError
from .blocks import Block, Meshes, Pattern, Plan, summed_to
from .marginals import block_marginals
from .mesh import Mesh, TableMesh, scale_of
from .passes import Expectation, Marginals, Pass
from .sampling import choose, draw_slice, draw_step
from .series import Series, Values
from .slices import Node, Slices

# The finest level of meshes, with 16 times the nodes of the first.
_MAX_LEVEL = 4
# Two levels must agree on each step's log-likelihood within this many times the tolerance. The finer one is used.
_AGREEMENT = 10
# The last beliefs are compared by a statistic that is linear for about so many sd.
_LINEAR_SDS = 3
# Entries in one chunk, which stay in cache; and the steps of the first chunk on a new mesh, which may not last.
_CHUNK_ENTRIES, _TRIAL_STEPS = 2**17, 32
# Bytes that are held at once for each entry of a matrix; and about the longest that one on meshes may take to make.
_ENTRY_BYTES, _STEP_SECONDS = 64, 0.5
# The meshes that are tried on one step, and how many of them may go by the Laplace approximation.
_ATTEMPTS, _LAPLACE_ATTEMPTS = 40, 3
# Nodes that a mesh of level 0 may spend on lasting longer: if it is a step's only one, and if it is not.
_BUDGET, _SHARED_BUDGET = 48, 12
# Draws that show where to put a mesh.
_DRAWS = 64


class FiniteBelief(NamedTuple):
    """The log probability of each joint state of some `axes`, and the `meshes` of those that are numbers."""

    axes: tuple[Node, ...] = ()
    shape: tuple[int, ...] = ()
    meshes: Meshes = {}  # noqa: RUF012
    logs: np.ndarray = np.zeros(1)

    def draws(self, scores: np.ndarray) -> Values:
        """Return draws at (name, draw) normal `scores`."""
        states = np.unravel_index(choose(np.exp(self.logs), scores[0]), self.shape or (1,))
        pairs = zip(self.axes, states)
        return {v[0]: self.meshes[v].nodes[k] if v in self.meshes else 1.0 * k for v, k in pairs}

    def marginal(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes of a number, and their probabilities."""
        masses = np.moveaxis(np.exp(self.logs).reshape(self.shape), self.axes.index(node), 0)
        return self.meshes[node].nodes, masses.reshape(len(masses), -1).sum(axis=1)


@dataclass(eq=False)
class FiniteChunk:
    """The potentials of consecutive steps from `start` on, in the flat arrays of `loops`; and their beliefs."""

    start: int
    before: FiniteBelief
    meshes: Meshes
    blocks: dict[int, Block]
    patterns: np.ndarray
    layout: np.ndarray
    emissions: np.ndarray
    log_matrices: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, plan: Plan, start: int, stop: int, before: FiniteBelief, meshes: Meshes, as_masses: bool = True
    ) -> "FiniteChunk":
        """Evaluate the laws. If the belief `before` is on other `meshes`, there must be only one step."""
        earlier = before.meshes if stop == start + 1 else meshes
        blocks = {n: Block.of(plan, n, steps, earlier, meshes) for n, steps in plan.between(start, stop)}
        layout, matrices, at, place = np.zeros((len(plan.patterns) + 1, 6), np.int64), [], len(before.logs), 0
        emissions = np.zeros(at + sum([prod(block.shape) * len(block.steps) for block in blocks.values()]))
        layout[-1, 1:3] = at, 1
        for number, block in blocks.items():
            size, sources, count = prod(block.shape), prod(block.sources), len(block.steps)
            part = emissions[at : at + size * count].reshape(*block.shape, count)
            matrices.append(matrix := block.potentials(part, as_masses))
            layout[number] = at, size, count, place, sources, sources * size * (len(matrix) > sources * size)
            at, place = at + size * count, place + len(matrix)
        log_matrices = np.fmax(np.concatenate(matrices), -np.inf)
        return cls(start, before, meshes, blocks, plan.numbers[start:stop], layout, emissions, log_matrices)

    @property
    def size(self) -> int:
        """The entries that it holds."""
        return len(self.emissions) + len(self.log_matrices)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        """The three arrays that `loops.forward` takes, and the four that it gives."""
        from .loops import TINY, forward

        logs = self.log_matrices
        arrays = self.emissions, logs, np.exp(logs, where=logs > log(TINY), out=np.zeros(len(logs)))
        return *arrays, *forward(self.patterns, self.layout, arrays, self.before.logs)

    @property
    def log_likelihoods(self) -> np.ndarray:
        """That of each step, given those before it."""
        return self._arrays[3]

    @cached_property
    def beliefs(self) -> np.ndarray:
        """The probabilities of all steps' states: filtered, or after `smooth` smoothed."""
        return self._arrays[5]

    def _weights(self, number: int) -> np.ndarray:
        """Return the (*state, step) beliefs of a pattern's steps."""
        at, size, count = self.layout[number, :3]
        return self.beliefs[at : at + size * count].reshape(*self.blocks[number].shape, count)

    def _states_of(self, place: int) -> slice:
        """Return where in the flat arrays the states of the step at a `place` are."""
        number = self.patterns[place]
        at, size, count = self.layout[number, :3]
        rank = self.blocks[number].steps.searchsorted(self.start + place)
        return slice(at + rank, at + size * count, count)

    def belief(self, place: int) -> FiniteBelief:
        """Return the filtered belief of the step at a `place`."""
        block, logs = self.blocks[self.patterns[place]], self._arrays[6][self._states_of(place)].copy()
        return FiniteBelief(block.pattern.axes, block.shape, self.meshes, logs)

    def steps_held(self, level: int) -> int:
        """Return how many steps, from the first on, are possible and have beliefs that the meshes hold."""
        good = self.log_likelihoods > -np.inf
        for number, block in self.blocks.items():
            for node in block.meshes.keys() & block.pattern.axes:
                masses = block.masses(self._weights(number), node)
                good[block.steps - self.start] &= block.meshes[node].holds(masses, level)
        return len(good) if good.all() else int(good.argmin())

    def smooth(self, after: np.ndarray | None) -> np.ndarray:
        """Take the smoothed belief of the last step, or None if no step follows, and return that before the first."""
        from .loops import backward

        smoothed, last = np.zeros(len(self.emissions)), self._states_of(len(self.patterns) - 1)
        smoothed[last] = self.beliefs[last] if after is None else after
        self.transitions = backward(self.patterns, self.layout, self._arrays, smoothed)
        self.beliefs = smoothed
        return smoothed[: len(self.before.logs)].copy()

    def marginals(self, names: Collection[Hashable]) -> Iterator[Marginals]:
        """Yield the beliefs about some names, where they are unknown."""
        for number, block in self.blocks.items():
            yield from block_marginals(block, self._weights(number), names)

    def expectations(self, family: Sequence[Node]) -> Iterator[Expectation]:
        """Yield the smoothed posterior of a node and its parents, at the steps where each is an axis or is known."""
        for number, block in self.blocks.items():
            steps, series, at = block.steps, block.series, block.pattern.at
            if at != family[0][1]:
                continue
            if family[0] in block.pattern.transitions:
                _, size, count, place, sources, stride = self.layout[number]
                flat = self.transitions[place : place + (stride * count or sources * size)]
                weights = flat.reshape(-1, sources * size).T.reshape(*block.sources, *block.shape, -1)
            else:
                weights = self._weights(number)
                for node in (v for v in family if v[0] in series.unknown and v not in block.grid):
                    known = ~np.isnan(series.cells(node, steps, at))
                    steps, weights = steps[known], weights[..., known]
            if len(steps):
                values = list(block.values(family, steps).values())
                widths = [
                    block.meshes[v].widths.reshape(block.grid[v].shape) if v in block.meshes else np.zeros(1)
                    for v in family
                ]
                yield Expectation(values, summed_to(weights, np.broadcast(*values).shape), widths)


def _step_entries(plan: Plan, pattern: Pattern, before: Meshes, meshes: Meshes) -> float:
    """Return the entries that each step of a pattern takes, or infinity if it lacks a mesh; or refuse it."""
    slices, network = plan.slices, plan.slices.network
    needs = (pattern.before, before), (pattern.axes, meshes)
    if any(node not in known for axes, known in needs for node in slices.numbers(axes)):
        return np.inf
    sources, size = prod(plan.shape(pattern.before, before)), prod(plan.shape(pattern.axes, meshes))
    seconds = 1e-9 * sources * size * max([network.laws[v].cost for v in pattern.transitions], default=0.0)
    if _ENTRY_BYTES * sources * size > network.integrator.max_memory or (meshes and seconds > _STEP_SECONDS):
        names = list(dict.fromkeys(name for name, _ in pattern.dimensions))
        raise TooLargeError(
            f"Carrying the unknown {names} from one step to the next takes {sources:,} by {size:,} joint values, "
            "which is too many. Hide fewer of them, or make them all linear-Gaussian, as with method='gaussian'."
        )
    # One matrix serves all steps, unless a transition depends on a known value.
    varies = {v for node in pattern.transitions for v in slices.family(node)}.difference(pattern.dimensions)
    return size * (1 + sources * bool(varies))


def chunk_steps(plan: Plan, start: int, most: int, before: Meshes, meshes: Meshes) -> int:
    """Return how many steps, up to `most`, the chunk from `start` has. It has none if its first lacks a mesh."""
    first, count = plan.patterns[plan.numbers[start]], min(most, len(plan.series) - start)
    if count == 1 or any(before.get(node) is not meshes.get(node) for node in first.before):
        return int(_step_entries(plan, first, before, meshes) < np.inf)
    parts = plan.between(start, start + count)
    entries = sum([len(steps) * _step_entries(plan, plan.patterns[n], meshes, meshes) for n, steps in parts])
    return count if entries <= _CHUNK_ENTRIES else chunk_steps(plan, start, count // 2, before, meshes)


def _table_meshes(plan: Plan, level: int) -> Meshes:
    """Return the mesh of each axis whose law and whose children's laws are all spline tables."""
    network, meshes = plan.slices.network, {}
    for name, at in {node for pattern in plan.patterns for node in plan.slices.numbers(pattern.axes)}:
        roles = {(name, 0), (name, at)}
        uses = [(child, v) for v in roles for child in network.children[v] if child[1] >= at]
        if network.are_tables([(name, at), *(child for child, _ in uses)]):
            others = (t.basis(v) for child, v in uses for t in network.terms[child] if v in t.variables)
            meshes[name, at] = TableMesh.of(network.axes[name, at], others, level)
    return meshes


@cache
def _latin_hypercubes(names: int) -> np.ndarray:
    """Return two (name, draw) Latin hypercubes of normal scores."""
    scores = np.tile(ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS), (2, names, 1))
    return np.random.default_rng(0).permuted(scores, axis=2)


def _transition_noise(slices: Slices, node: Node, draws: Values, following: Values) -> float:
    """Return the lower quartile of the sd of a name's next value, if that depends on a number in this step."""
    name, laws = node[0], slices.network.laws
    law, parents = laws[name, 1], slices.parents((name, 1))
    follows_a_number = any(at == 0 for _, at in slices.numbers(parents))
    if law.kind is not Kind.DENSITY or name not in slices.carried or not follows_a_number:
        return np.inf
    given = slices.points({v: (following if v[1] else draws)[v[0]] for v in parents})
    lower, upper = scale_of(laws[node])(law.quantile(np.array([[-0.5], [0.5]]), given))
    sds = np.sort((upper - lower)[upper > lower])
    return float(sds[len(sds) // 4]) if len(sds) else np.inf


def _refit_meshes(plan: Plan, step: int, before: FiniteBelief, meshes: Meshes, level: int) -> FiniteChunk:
    """Return one step on meshes that hold its belief: those in use, moved and refined, or new ones around draws."""
    slices, pattern = plan.slices, plan.patterns[plan.numbers[step]]
    numbers = slices.numbers(pattern.axes)
    if not (movable := [v for v in numbers if not isinstance(meshes.get(v), TableMesh)]):
        return FiniteChunk.of(plan, step, step + 1, before, meshes)
    budget = (_SHARED_BUDGET if numbers[1:] else _BUDGET) * 2**level
    scores = _latin_hypercubes(len(slices.names))
    draws = draw_step(slices, plan.series, step, before.draws(scores[0]), scores[1])
    following = draw_slice(slices, draws, {}, scores[0])
    noises = {node: _transition_noise(slices, node, draws, following) for node in movable}
    fresh = {node: Mesh.around(slices.network.laws[node], draws[node[0]], budget) for node in movable}
    meshes = {**fresh, **meshes}
    for attempt in range(_ATTEMPTS):
        _step_entries(plan, pattern, before.meshes, meshes)
        chunk = FiniteChunk.of(plan, step, step + 1, before, meshes)
        if chunk.log_likelihoods[0] == -np.inf:
            if not fresh:
                break
            meshes, fresh = {**meshes, **fresh}, {}
        elif chunk.steps_held(level):
            break
        else:
            belief, meshes, laplace = chunk.belief(0), dict(meshes), attempt < _LAPLACE_ATTEMPTS
            for node in movable:
                logs = np.moveaxis(belief.logs.reshape(belief.shape), pattern.axes.index(node), 0)
                logs = np.logaddexp.reduce(logs.reshape(len(logs), -1), axis=1)
                meshes[node] = meshes[node].refitted(logs, level, noises[node], budget, laplace)
    return chunk


def _as_finite(series: Series, before: Any) -> FiniteBelief:
    """Return the belief before a series, with each mesh under its node in slice 1."""
    if isinstance(before, FiniteBelief):
        meshes = {(v[0], 1): before.meshes[v] for v in before.axes if v in before.meshes}
        return before._replace(meshes=meshes)
    if names := [name for name in (before.names if before else ()) if np.isnan(series.values[name][0])]:
        raise TooLargeError(
            f"The belief about {names} is Gaussian, and cannot go on through empty cells that are not. Fill the "
            "cells of the inputs, or give `filter` the whole frame."
        )
    return FiniteBelief()


@np.errstate(all="ignore")
def finite_pass(plan: Plan, before: Any = None, level: int = 0, meshes: Meshes | None = None) -> Pass:
    """Filter at one level of refinement, from any belief `before` the series, and on any `meshes` at first."""
    series, has_meshes, first = plan.series, plan.has_meshes, _as_finite(plan.series, before)
    run = Pass(series, np.full(len(series), -np.inf), first, level if has_meshes else None)
    meshes = {**(meshes or {}), **_table_meshes(plan, level)}
    start, most = 0, _TRIAL_STEPS if has_meshes else _CHUNK_ENTRIES
    while start < len(series):
        held, count = 0, most and chunk_steps(plan, start, most, run.last.meshes, meshes)
        if count:
            chunk = FiniteChunk.of(plan, start, start + count, run.last, meshes)
            held = chunk.steps_held(level)
        if not held:
            chunk = _refit_meshes(plan, start, run.last, meshes, level)
            meshes, count, held, most = chunk.meshes, 1, 1, _TRIAL_STEPS
            if chunk.log_likelihoods[0] == -np.inf:
                break
        recipe = partial(FiniteChunk.of, plan, start, start + held, run.last, meshes)
        run.add(recipe, chunk if held == count else None)
        run.log_likelihoods[start : start + held] = chunk.log_likelihoods[:held]
        run.last = chunk.belief(held - 1)
        # Chunks double while the meshes last. After one that was cut short, the next step needs new meshes.
        start, most = start + held, min(max(most, 2 * held), _CHUNK_ENTRIES) if held == count else 0
    return run


def _shift(coarse: FiniteBelief, fine: FiniteBelief, node: Node) -> float:
    """Return how far apart two beliefs put a number, in sd. The statistic is bounded, so heavy tails do not count."""
    (x, p), (y, q) = fine.marginal(node), coarse.marginal(node)
    scale = _LINEAR_SDS * np.sqrt(p @ (x - p @ x) ** 2) or 1.0
    return _LINEAR_SDS * abs(p @ np.tanh((x - p @ x) / scale) - q @ np.tanh((y - p @ x) / scale))


@np.errstate(all="ignore")
def _differences(coarse: Pass, fine: Pass) -> np.ndarray:
    """Return the gap in each step's log-likelihood, which shows an error in the belief before it, or in the last."""
    gaps = np.abs(coarse.log_likelihoods - fine.log_likelihoods)
    if coarse.is_possible and fine.is_possible:
        shifts = [_shift(coarse.last, fine.last, node) for node in fine.last.axes if node in fine.last.meshes]
        gaps[-1] = max([gaps[-1], *shifts])
    return np.nan_to_num(gaps, nan=0.0, posinf=np.inf)


def agree(slices: Slices, coarse: Pass, fine: Pass) -> bool:
    """Whether two passes give each step the same log-likelihood, and end alike, within the model's tolerance."""
    return coarse is fine or bool(_differences(coarse, fine).max() <= _AGREEMENT * slices.network.tolerance)


def refined_pass(plan: Plan, before: Any = None, level: int = 0) -> tuple[Pass, Pass]:
    """Return the passes at the first two levels that agree, or else at the finest two with a warning.

    Each level makes its own meshes: two that inherited one would agree however wrong it was.
    """
    coarse = fine = finite_pass(plan, before, level)
    while fine.level is not None and fine.level < _MAX_LEVEL:
        try:
            fine.kept.clear()
            coarse, fine = fine, finite_pass(plan, before, fine.level + 1)
        except TooLargeError:
            if coarse is fine:
                raise
            break
        # A row may only seem impossible, if its likelihood falls between the nodes.
        if agree(plan.slices, coarse, fine) and fine.is_possible:
            break
    if not agree(plan.slices, coarse, fine) and fine.is_possible:
        gaps = _differences(coarse, fine)
        warnings.warn(
            f"The finest two meshes differ by {gaps.max():.2g} in the log-likelihood of the row at "
            f"{plan.series.label(int(gaps.argmax()))!r}, so beliefs may be off by about that much. Jumps in a density "
            "and far outliers cause this: use smoother or heavier-tailed CPDs, or raise `tolerance`.",
            UnresolvedWarning,
            stacklevel=5,
        )
    return coarse, fine
