"""The forward pass over a series, by the closed form or on meshes that follow the belief."""

import warnings
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..bases import UnresolvedWarning
from ..cpds import Kind
from ..inference.question import ImpossibleEvidenceError, UnresolvedEvidenceError
from ..limits import TooLargeError
from .block import Meshes, size_of
from .drawing import Values, draw_slice
from .finite import Finite, FiniteChunk
from .kalman import Gaussian, KalmanChunk, Linear
from .mesh import Mesh, TableMesh, scale_of
from .plan import Pattern, Plan, plan_of
from .series import Series, points
from .slices import Node, Slices

Belief = Finite | Gaussian

MAX_LEVEL = 4
"""The finest level of meshes, with 16 times the nodes of the first."""

# Entries in one chunk, which stay in cache; and in those that are kept, past which they are worked out again.
CHUNK_ENTRIES, _KEPT_ENTRIES = 2**17, 2**22
# Bytes that are held at once for each entry of a matrix; and about the longest that one on meshes may take to make.
_ENTRY_BYTES, _STEP_SECONDS = 64, 0.5
# Steps that are tried on a new mesh; the meshes that are tried on one step, and how many take it to be Gaussian.
_TRIAL_STEPS, _ATTEMPTS, _BOLD_ATTEMPTS = 32, 40, 3
# Nodes that a mesh of level 0 may spend on lasting longer: if it is a step's only one, and if it is not.
_ROOM = 48, 12
# Two levels must agree on each step's log-likelihood within this many times the tolerance. The finer one is used.
_AGREEMENT = 10
# Draws that show where to put a mesh.
_DRAWS = 64


@dataclass
class Pass:
    """A forward pass, in chunks.

    Attributes
    ----------
    increments : ndarray, (step,)
        The log-likelihood of each step given the earlier ones; minus infinity at an impossible one and after it.
    last : Finite or Gaussian
        The belief after the last step.
    recipes : list of callables
        Each makes a chunk again, so that no more than one need be held.
    level : int or None
        That of the meshes, if there are any.
    """

    increments: np.ndarray
    last: Any
    level: int | None = None
    recipes: list[Callable[..., Any]] = field(default_factory=list)
    kept: dict[int, Any] = field(default_factory=dict)

    def add(self, recipe: Callable[..., Any], chunk: Any = None) -> None:
        """Note how the next chunk is made, and keep the chunk itself if there is room."""
        if chunk and chunk.size * (len(self.kept) + 1) < _KEPT_ENTRIES:
            self.kept[len(self.recipes)] = chunk
        self.recipes.append(recipe)

    def require(self, series: Series) -> "Pass":
        """Return the pass, or refuse a series that is impossible."""
        if self.increments.min() == -np.inf:
            step = int(self.increments.argmin())
            raise (ImpossibleEvidenceError if self.level is None else UnresolvedEvidenceError)(
                f"The model gives zero density to the row at {series.label(step)!r}, after the rows before it"
                f"{'' if self.level is None else ', at every node of its mesh'}. Correct or empty its cells, or "
                "use CPDs that reach so far."
            )
        return self

    def chunks(self, smooth: bool) -> Iterator[Any]:
        """Yield the chunks, last first."""
        message = None
        for number in reversed(range(len(self.recipes))):
            with np.errstate(all="ignore"):
                chunk = self.kept.pop(number, None) or self.recipes[number]()
                message = chunk.smooth(message) if smooth else None
            yield chunk


def kalman_pass(linear: Linear, before: Gaussian | None) -> Pass:
    """Filter a linear-Gaussian series."""
    count = len(linear.series)
    run = Pass(np.empty(count), linear.resumed(before))
    for start in range(0, count, linear.chunk_steps):
        stop = min(start + linear.chunk_steps, count)
        recipe = partial(KalmanChunk, linear, start, stop, run.last)
        with np.errstate(all="ignore"):
            run.add(recipe, chunk := recipe())
        run.increments[start:stop], run.last = chunk.increments, chunk.last
    return run


def slice_draws(series: Series, step: int, belief: Belief, scores: np.ndarray) -> Values:
    """Return draws of the step before a `step`: its known values, and draws from its `belief`."""
    known = {name: np.full(scores.shape[1], values[step]) for name, values in series.values.items()}
    return known | belief.draws(scores)


@cache
def _scores(names: int) -> np.ndarray:
    """Return two (name, draw) Latin hypercubes of normal scores."""
    return np.random.default_rng(0).permuted(
        np.tile(ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS), (2, names, 1)), axis=2
    )


def _noise(slices: Slices, node: Node, draws: Values, following: Values) -> float:
    """Return about the least spread of a name's next value, if that depends on a number in this step."""
    name, laws = node[0], slices.network.laws
    law, parents = laws[name, 1], slices.family((name, 1))[1:]
    if (
        law.kind is not Kind.DENSITY
        or name not in slices.carried
        or all(at for _, at in slices.numbers(parents))
    ):
        return np.inf
    given: Any = {v: points(slices, v, (following if v[1] else draws)[v[0]]) for v in parents}
    lower, upper = scale_of(laws[node])(law.quantile(np.array([[-0.5], [0.5]]), given))
    spreads = np.sort((upper - lower)[upper > lower])
    return float(spreads[len(spreads) // 4]) if len(spreads) else np.inf


def _table_meshes(slices: Slices, plan: Plan, level: int) -> Meshes:
    """Return the mesh of each axis whose own law and whose children's laws are all tables."""
    network, meshes = slices.network, {}
    for name, at in {node for pattern in plan.patterns for node in slices.numbers(pattern.axes)}:
        uses = [(v, (name, own)) for own in {0, at} for v in network.children[name, own] if v[1] >= at]  # type: ignore[index]
        if network.are_tables([(name, at), *(child for child, _ in uses)]):
            others = (t.basis(v) for child, v in uses for t in network.terms[child] if v in t.variables)  # type: ignore[union-attr]
            meshes[name, at] = TableMesh.of(network.axes[name, at], others, level)  # type: ignore[arg-type]
    return meshes


def _fitted_step(
    slices: Slices, plan: Plan, step: int, before: Finite, meshes: Meshes, level: int
) -> FiniteChunk:
    """Return one step on meshes that hold its belief: those in use, moved and refined, or new ones around draws."""
    series, pattern = plan.series, plan.patterns[plan.numbers[step]]
    if not (numbers := [v for v in slices.numbers(pattern.axes) if not isinstance(meshes.get(v), TableMesh)]):
        return FiniteChunk(slices, plan, step, step + 1, before, meshes)
    room, scores = _ROOM[len(slices.numbers(pattern.axes)) > 1] * 2**level, _scores(len(slices.names))
    earlier = slice_draws(series, step, before, scores[0]) if pattern.at else None
    draws = draw_slice(slices, earlier, {v: own[step + 1] for v, own in series.values.items()}, scores[1])
    following = draw_slice(slices, draws, {}, scores[0])
    noises = {node: _noise(slices, node, draws, following) for node in numbers}
    fresh = {node: Mesh.around(slices.network.laws[node], draws[node[0]], room) for node in numbers}
    meshes = {**fresh, **meshes}
    for attempt in range(_ATTEMPTS):
        _cost(slices, pattern, before.meshes, meshes)
        chunk = FiniteChunk(slices, plan, step, step + 1, before, meshes)
        if chunk.increments[0] == -np.inf:
            if not fresh:
                break
            meshes, fresh = {**meshes, **fresh}, {}
        elif chunk.served(level) and all(meshes[node].resolves(noises[node], level) for node in numbers):
            break
        else:
            belief, meshes = chunk.belief(1), dict(meshes)
            for node in numbers:
                logs = np.moveaxis(belief.logs.reshape(belief.shape), pattern.axes.index(node), 0)
                logs = np.logaddexp.reduce(logs.reshape(len(logs), -1), axis=1)
                meshes[node] = meshes[node].refitted(
                    logs, level, noises[node], room, attempt < _BOLD_ATTEMPTS
                )
    return chunk


def _cost(slices: Slices, pattern: Pattern, before: Meshes, meshes: Meshes) -> float:
    """Return the entries that each step of a pattern takes, or infinity if it lacks a mesh; or refuse it."""
    if any(
        v not in own
        for axes, own in ((pattern.before, before), (pattern.axes, meshes))
        for v in slices.numbers(axes)
    ):
        return np.inf
    sources = prod([size_of(slices, node, before) for node in pattern.before])
    size = prod([size_of(slices, node, meshes) for node in pattern.axes])
    dimensions, earlier = set(pattern.dimensions), set(pattern.dimensions[: len(pattern.before)])
    linking = [own for name in slices.names if not earlier.isdisjoint(own := slices.family((name, 1)))]
    seconds = 1e-9 * sources * size * max((slices.network.laws[own[0]].cost for own in linking), default=0.0)
    if _ENTRY_BYTES * sources * size > slices.network.integrator.max_memory or (
        meshes and seconds > _STEP_SECONDS
    ):
        names = list(dict.fromkeys(name for name, _ in (*pattern.before, *pattern.axes)))
        raise TooLargeError(
            f"Carrying the unknown {names} from one step to the next takes {sources:,} by {size:,} joint values, "
            "which is too many. Hide fewer of them, or make them all linear-Gaussian, as with method='gaussian'."
        )
    return size * (1 + sources * any(not dimensions.issuperset(family) for family in linking))


def chunk_stop(slices: Slices, plan: Plan, start: int, most: int, before: Finite, meshes: Meshes) -> int:
    """Return where a chunk of at `most` so many steps ends. It has none if its first step lacks a mesh."""
    numbers = plan.numbers[start : start + most]
    first = plan.patterns[numbers[0]]
    if any(before.meshes.get(node) is not meshes.get(node) for node in first.before):
        return start + (_cost(slices, first, before.meshes, meshes) < np.inf)
    costs = np.zeros(len(plan.patterns))
    for number, _ in plan.between(start, start + len(numbers)):
        costs[number] = _cost(slices, plan.patterns[number], meshes, meshes)
    if costs.max() <= 2 * costs[numbers[0]] < np.inf:
        return start + min(len(numbers), max(int(CHUNK_ENTRIES / costs.max()), 1))
    return start + max(
        int(costs[numbers].cumsum().searchsorted(CHUNK_ENTRIES)), int(costs[numbers[0]] < np.inf)
    )


def finite_pass(slices: Slices, plan: Plan, before: Finite, level: int, meshes: Meshes | None = None) -> Pass:
    """Filter on meshes of one level. Where they do not hold a belief, they are fitted to it and the pass goes on."""
    count, has_meshes = len(plan.series), plan.has_meshes(slices)
    meshes = {**before.meshes, **(meshes or {}), **(_table_meshes(slices, plan, level) if has_meshes else {})}
    # A series that goes on from another does not know whether that one ended on its first step.
    own = {(name, 1): before.meshes[name, at] for name, at in slices.numbers(before.axes)}
    run = Pass(np.full(count, -np.inf), before._replace(meshes=own), level if has_meshes else None)
    start, most = 0, _TRIAL_STEPS if has_meshes else CHUNK_ENTRIES
    with np.errstate(all="ignore"):
        while start < count:
            stop, served = chunk_stop(slices, plan, start, most, run.last, meshes) if most else start, 0
            if stop > start:
                chunk = FiniteChunk(slices, plan, start, stop, run.last, meshes)
                served = chunk.served(level)
            if not served:
                chunk = _fitted_step(slices, plan, start, run.last, meshes, level)
                meshes, stop, served, most = chunk.meshes, start + 1, 1, _TRIAL_STEPS
                if chunk.increments[0] == -np.inf:
                    break
            whole, stop = start + served == stop, start + served
            run.add(
                partial(FiniteChunk, slices, plan, start, stop, run.last, meshes), chunk if whole else None
            )
            run.increments[start:stop], run.last = chunk.increments[:served], chunk.belief(served)
            start, most = stop, min(max(most, 2 * served), CHUNK_ENTRIES) if whole else 0
    return run


def disagreement(slices: Slices, coarse: Pass, fine: Pass) -> float:
    """Return by how much two passes differ on a step's log-likelihood, as a multiple of what is allowed."""
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(coarse.increments - fine.increments), nan=0.0, posinf=np.inf)
    return float(gaps.max()) / (_AGREEMENT * slices.network.tolerance)


def refined(slices: Slices, plan: Plan, before: Finite, level: int = 0) -> tuple[Pass, Pass]:
    """Return the passes at the first two levels that agree, or else at the finest two with a warning."""
    coarse = fine = finite_pass(slices, plan, before, level)
    while fine.level is not None and fine.level < MAX_LEVEL:
        try:
            fine.kept.clear()
            coarse, fine = fine, finite_pass(slices, plan, before, fine.level + 1)
        except TooLargeError:
            if coarse is fine:
                raise
            break
        # A row may only seem impossible, if its likelihood falls between the nodes.
        if disagreement(slices, coarse, fine) <= 1 and fine.increments[-1] > -np.inf:
            break
    if (
        coarse is not fine
        and (excess := disagreement(slices, coarse, fine)) > 1
        and fine.increments.min() > -np.inf
    ):
        worst = plan.series.label(int(np.abs(coarse.increments - fine.increments).argmax()))
        warnings.warn(
            f"The finest two meshes differ by {excess * _AGREEMENT * slices.network.tolerance:.2g} in the "
            f"log-likelihood of the row at {worst!r}, "
            "so beliefs may be off by about that much. Jumps in a density and far outliers cause this: use smoother "
            "or heavier-tailed CPDs, or raise `tolerance`.",
            UnresolvedWarning,
            stacklevel=5,
        )
    return coarse, fine


def as_finite(slices: Slices, series: Series, before: Belief | None) -> Finite:
    """Return the belief before a series on finite axes."""
    if not isinstance(before, Gaussian):
        return before or Finite()
    if names := [name for name in before.names if np.isnan(series.values[name][0])]:
        raise TooLargeError(
            f"The belief about {names} is Gaussian, and cannot go on through empty cells that are not. Fill the "
            "cells of the inputs, or give `filter` the whole frame."
        )
    return Finite()


def closed_form(slices: Slices, series: Series, before: Belief | None) -> Pass | None:
    """Return the pass of a series that is linear-Gaussian, as is the belief `before` it; or else None."""
    if isinstance(before, Finite) and any(name in slices.carried for name, _ in before.axes):
        return None
    linear = Linear.of(slices, series)
    return linear and kalman_pass(linear, before if isinstance(before, Gaussian) else None)


def forward(
    slices: Slices, series: Series, before: Belief | None = None, kept: Collection[Hashable] = ()
) -> Pass:
    """Filter a series by the best route. On meshes, the names in `kept` are axes."""
    return (
        closed_form(slices, series, before)
        or refined(slices, plan_of(slices, series, kept), as_finite(slices, series, before))[1]
    )
