"""What the evidence further on says of each unknown number, in a Gaussian approximation of each query.

This is iterated posterior linearisation. Each law is replaced by a line about the last Gaussian posterior, and what
the line misses within that posterior's spread counts as noise. A QR decomposition then gives the next posterior, and
each unknown's conditional on those before it. That conditional over the node's own line is its look-ahead.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...bases import States
from ...cpds import Law
from ...cpds.mixture import pick
from ...projection.surrogates import Surrogate
from ..network import Network
from .points import sobol_points

# Rounds of linearisation.
_ROUNDS = 3
# Draws at which a line is checked.
_CHECKS = 6
# What a line misses, as a multiple of a child's noise, from which its last unknown parent is solved for.
_CURVED = 2.0
# The factor on an observed variance: learned laws have longer tails than a Gaussian.
_SOFTENING = 1.25
# The power to which a look-ahead is raised when it has proved too sure.
_TEMPERING = 0.25


@dataclass(eq=False)
class Queries:
    """Queries of one network that differ in what they observe, laid out so that each law is called once for all.

    The unknown nodes of each query take its first slots, parents first. Their draws have axes (slot, query, draw).
    Throughout, `at` is the place of a node, and `rows` are those of some queries.

    Attributes
    ----------
    network : Network
    nodes : sequence
        Parents first.
    known : ndarray, (node, query)
        Numbers and positions of states; NaN where a node is unknown.
    active : ndarray of bool, (node, query)
        Whether a node's law is part of a query.
    allowed : mapping
        For some nodes that are known to lie in a set: the (state, query) likelihood of each state; or the
        (2 + atom, query) least and greatest value of a number, and the likelihood of each of its atoms.
    width : int
        The number of slots.
    """

    network: Network
    nodes: Sequence[Hashable]
    known: np.ndarray
    active: np.ndarray
    allowed: Mapping[Hashable, np.ndarray]
    width: int = 0

    def __post_init__(self) -> None:
        self.width = self.width or int(self.hidden.sum(axis=0).max())

    def take(self, rows: np.ndarray | slice) -> "Queries":
        """Return some of the queries."""
        allowed = {node: values[:, rows] for node, values in self.allowed.items()}
        return replace(self, known=self.known[:, rows], active=self.active[:, rows], allowed=allowed)

    @property
    def count(self) -> int:
        """The number of queries."""
        return self.known.shape[1]

    @cached_property
    def places(self) -> dict[Hashable, int]:
        """The place of each node."""
        return {node: at for at, node in enumerate(self.nodes)}

    @cached_property
    def used(self) -> list[int]:
        """The places of the nodes that are part of some query."""
        return np.flatnonzero(self.active.any(axis=1)).tolist()

    @cached_property
    def hidden(self) -> np.ndarray:
        """Whether each (node, query) is drawn."""
        return self.active & np.isnan(self.known)

    @cached_property
    def slots(self) -> np.ndarray:
        """The slot of each (node, query) that is drawn."""
        return self.hidden.cumsum(axis=0) - 1

    def law(self, at: int) -> Law:
        """Return a node's law."""
        return self.network.laws[self.nodes[at]]

    def parents(self, at: int) -> list[int]:
        """Return the places of a node's parents."""
        return [self.places[parent] for parent in self.law(at).parents]

    def surrogate(self, at: int) -> Surrogate:
        """Return the mixture of Gaussians that stands for a number's law."""
        return self.network.surrogates[self.nodes[at]]

    def is_number(self, at: int) -> bool:
        """Whether a node is continuous."""
        return not isinstance(self.law(at).axis, States)

    @cached_property
    def informed(self) -> np.ndarray:
        """Whether something is known of each (node, query), or of one of its descendants."""
        informed = self.active & ~self.hidden
        for at in reversed(self.used):
            informed[at] |= self.active[at] & (self.nodes[at] in self.allowed)
            informed[self.parents(at)] |= informed[at] & self.active[at]
        return informed

    def steered(self) -> list[tuple[int, np.ndarray]]:
        """Return the place of each node that is unknown and has evidence below it in some queries, and those."""
        mask = self.hidden & self.informed
        return [(at, np.flatnonzero(mask[at])) for at in np.flatnonzero(mask.any(axis=1)).tolist()]

    def values(self, at: int, rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return a node's values in some queries, flat over (query, draw)."""
        found, hidden = self.known[at, rows, None].repeat(draws.shape[2], axis=1), self.hidden[at, rows]
        found[hidden] = draws[self.slots[at, rows[hidden]], rows[hidden]]
        return found.ravel() if self.is_number(at) else found.ravel().astype(np.intp)

    def given(self, at: int, rows: np.ndarray, draws: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Return the `values` of a node's parents."""
        return {self.nodes[parent]: self.values(parent, rows, draws) for parent in self.parents(at)}


class Belief(NamedTuple):
    """A Gaussian over each query's numbers, on their surrogates' scales, and the probabilities of its states.

    Attributes
    ----------
    centres : ndarray, (slot, query)
        A mean, or a likely state.
    roots : ndarray, (query, slot, slot)
        Times its transpose, the covariance.
    states : dict
        The (state, query) probabilities of each unknown discrete node, by its place.
    """

    centres: np.ndarray
    roots: np.ndarray
    states: dict[int, np.ndarray]

    def take(self, rows: np.ndarray) -> "Belief":
        """Return that of some queries."""
        states = {at: table[:, rows] for at, table in self.states.items()}
        return Belief(self.centres[:, rows], self.roots[rows], states)


@dataclass(frozen=True)
class LookAhead:
    """For each slot, the Gaussian ``exp(-(precision * d**2) / 2 + d * (shift + couplings @ earlier))``.

    There `d` and `earlier` are how far the slot and those before it lie from their `centres`.

    Attributes
    ----------
    centres, precisions, shifts : ndarray, (slot, query)
    couplings : ndarray, (slot, query, slot)
    solved : ndarray of int, (node, query)
        For an observed child that is much sharper than its line, the place of its last unknown parent; else -1.
    tilts : dict
        For the places of some nodes, the (outcome, query) factor by which a state or an atom is drawn more often.
    """

    centres: np.ndarray
    precisions: np.ndarray
    shifts: np.ndarray
    couplings: np.ndarray
    solved: np.ndarray
    tilts: dict[int, np.ndarray]

    def softened(self) -> "LookAhead":
        """Return a much less sure one, for a posterior with modes or tails that the lines have missed."""
        return replace(
            self,
            precisions=_TEMPERING * self.precisions,
            shifts=_TEMPERING * self.shifts,
            couplings=_TEMPERING * self.couplings,
        )

    def take(self, rows: np.ndarray | slice) -> "LookAhead":
        """Return that of some queries."""
        return LookAhead(
            self.centres[:, rows],
            self.precisions[:, rows],
            self.shifts[:, rows],
            self.couplings[:, rows],
            self.solved[:, rows],
            {at: values[:, rows] for at, values in self.tilts.items()},
        )


def _first_belief(queries: Queries) -> Belief:
    """Return each unknown node where its law puts it given its parents, with half its spread in the prior."""
    centres, values = np.zeros((queries.width, queries.count)), np.zeros((queries.width, queries.count, 1))
    sds, states = np.ones_like(centres), {}
    for at, rows in queries.steered():
        given, slots = queries.given(at, rows, values), queries.slots[at, rows]
        if queries.is_number(at):
            surrogate = queries.surrogate(at)
            centres[slots, rows] = surrogate.moments(given, len(rows))[0]
            sds[slots, rows] = surrogate.spread / 2
            values[slots, rows, 0] = surrogate.unscaled(centres[slots, rows])
        else:
            table = queries.law(at).probabilities(given)
            states[at] = np.ones((len(table), queries.count))
            states[at][:, rows] = table.reshape(len(table), -1)
            centres[slots, rows] = values[slots, rows, 0] = states[at][:, rows].argmax(axis=0)
    return Belief(centres, sds.T[:, :, None] * np.eye(queries.width), states)


def _probes(queries: Queries, belief: Belief) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and then draws of a belief: how far each lies from the centre, and its value."""
    uniforms = sobol_points(queries.width, _CHECKS // 2)
    uniforms = np.hstack([uniforms, 1 - uniforms])
    offsets = np.pad(belief.roots @ ndtri(uniforms), [(0, 0), (0, 0), (1, 0)]).transpose(1, 0, 2)
    values = belief.centres[:, :, None] + offsets
    for at, rows in queries.steered():
        slots = queries.slots[at, rows]
        if queries.is_number(at):
            values[slots, rows] = queries.surrogate(at).unscaled(values[slots, rows])
        else:
            chosen = pick(belief.states[at][:, rows].repeat(_CHECKS, axis=1), uniforms[slots].ravel())[0]
            values[slots, rows, 1:] = chosen.reshape(len(rows), -1)
    return offsets, values


class _Line(NamedTuple):
    """A node's mean at the centre, its (query, slot) slopes, its own variance, and that of what the line misses."""

    mean: np.ndarray
    slopes: np.ndarray
    noise: np.ndarray
    missed: np.ndarray


def _line(
    queries: Queries, at: int, asked: np.ndarray, belief: Belief, probes: tuple[np.ndarray, np.ndarray]
) -> _Line:
    """Linearise a node in some queries, by a step of one standard deviation to each side of each unknown parent."""
    (offsets, values), parents = probes, queries.parents(at)
    moving = (
        queries.hidden[parents][:, asked] & np.array([queries.is_number(p) for p in parents], bool)[:, None]
    )
    turns, sds = moving.cumsum(axis=0) - 1, np.linalg.norm(belief.roots[asked], axis=2)
    count, given, steps = 1 + _CHECKS + 2 * int(moving.sum(axis=0).max(initial=0)), {}, []
    for parent, moves, turn in zip(parents, moving, turns):
        checks = queries.values(parent, asked, values).reshape(len(asked), -1)
        points = np.hstack([checks, checks[:, :1].repeat(count - 1 - _CHECKS, axis=1)])
        if len(rows := np.flatnonzero(moves)):
            slots, columns = queries.slots[parent, asked[rows]], 1 + _CHECKS + 2 * turn[rows, None] + [0, 1]
            ends = belief.centres[slots, asked[rows], None] + sds[rows, slots, None] * [-1, 1]
            points[rows[:, None], columns] = queries.surrogate(parent).unscaled(ends)
            steps.append((rows, slots, columns))
        given[queries.nodes[parent]] = points.ravel()
    moments = queries.surrogate(at).moments(given, len(asked) * count)
    means, variances = np.reshape(moments, (2, len(asked), count))
    slopes = np.zeros((len(asked), queries.width))
    for rows, slots, columns in steps:
        slopes[rows, slots] = np.diff(means[rows[:, None], columns])[:, 0] / (2 * sds[rows, slots])
    levels = means[:, : 1 + _CHECKS] - np.einsum("qs,sqd->qd", slopes, offsets[:, asked])
    return _Line(levels.mean(axis=1), slopes, variances[:, : 1 + _CHECKS].mean(axis=1), levels.var(axis=1))


def linearised(queries: Queries, belief: Belief) -> tuple[LookAhead, Belief]:
    """Return the look-ahead of the laws as lines about a belief, and the belief that follows from them."""
    width, probes = queries.width, _probes(queries, belief)
    # Equations with unit noise in the slots' offsets, and a last column for their right side: first one for each slot.
    observed = queries.active & ~queries.hidden
    equations = np.zeros((queries.count, width + int(observed.sum(axis=0).max()) + 1, width + 1))
    equations[:, :width, :width], solved = np.eye(width), np.full(queries.known.shape, -1)
    numbers = np.where(queries.hidden, queries.slots, width + observed.cumsum(axis=0) - 1)
    for at in filter(queries.is_number, queries.used):
        atoms = queries.law(at).axis.recording.atoms  # type: ignore[union-attr]
        rows = np.flatnonzero(queries.active[at] & queries.informed[at] & ~np.isin(queries.known[at], atoms))
        if not len(rows):
            continue
        scale, parents = queries.surrogate(at).mixture.scale, np.array(queries.parents(at), np.intp)
        mean, slopes, noise, missed = _line(queries, at, rows, belief, probes)
        hidden, slots = queries.hidden[at, rows], queries.slots[at, rows]
        residuals = np.where(hidden, belief.centres[slots, rows], scale(queries.known[at, rows])) - mean
        slopes[hidden, slots[hidden]] = -1.0
        variances = (noise + missed) * np.where(hidden, 1.0, _SOFTENING)
        equations[rows, numbers[at, rows]] = (
            np.column_stack([slopes, residuals]) / np.sqrt(variances)[:, None]
        )
        last = np.where(queries.hidden[parents][:, rows], parents[:, None], -1).max(axis=0, initial=-1)
        solved[at, rows] = np.where(~hidden & (missed > _CURVED**2 * noise), last, -1)
    # Eliminating the last slot first leaves each one's conditional on those before it.
    backward = equations[:, :, [*range(width - 1, -1, -1), width]]
    flipped = np.asarray(np.linalg.qr(backward, mode="r"))[:, width - 1 :: -1]
    triangle, sides, priors = flipped[:, :, width - 1 :: -1], flipped[:, :, width], equations[:, :width]
    whole, prior = (matrix.diagonal(0, 1, 2) for matrix in (triangle, priors))
    couplings = prior[:, :, None] * priors[:, :, :width] - whole[:, :, None] * triangle
    ahead = LookAhead(
        belief.centres,
        np.maximum(whole**2 - prior**2, 0.0).T,
        (whole * sides - prior * priors[:, :, width]).T,
        np.tril(couplings, -1).transpose(1, 0, 2),
        solved,
        {},
    )
    roots = np.linalg.inv(triangle)
    return ahead, Belief(belief.centres + (roots @ sides[:, :, None])[:, :, 0].T, roots, belief.states)


def look_ahead(queries: Queries) -> tuple[LookAhead, Belief]:
    """Return the look-ahead of some queries, and their approximate posterior."""
    belief = _first_belief(queries)
    for _ in range(_ROUNDS):
        ahead, belief = linearised(queries, belief)
    return ahead, belief
