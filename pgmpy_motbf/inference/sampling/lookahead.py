"""What the evidence further on says of each unknown number, in a Gaussian approximation of each task.

Each law is linearised about the task's own posterior, again and again, as in an iterated Kalman smoother. What a
line misses within the posterior's spread counts as noise, so the look-ahead is never surer than it has reason to be.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ...cpds.mixture import pick
from ...projection.guides import Guide
from .points import sobol_points
from .tasks import Repeated, Tasks

# Rounds of linearisation.
_ROUNDS = 3
# Draws at which a line is checked.
_CHECKS = 6
# What a line misses, as a multiple of a child's noise, from which its last unknown parent is solved for.
_CURVED = 2.0
# The factor on an observed variance: learned laws have longer tails than a Gaussian.
_SOFTENING = 1.25
# Components lighter than this are a law's tails, which would swamp the variance of its bulk.
_RARE = 0.01
# The power to which a look-ahead is raised when it has proved too sure.
_DOUBT = 0.25


class Belief(NamedTuple):
    """A Gaussian over each task's numbers, on their guides' scales, and the probabilities of its states.

    Attributes
    ----------
    centres : ndarray, (slot, task)
        A mean, or a likely state.
    roots : ndarray, (task, slot, slot)
        Times its transpose, the covariance.
    states : dict
        The (state, task) probabilities of each unknown discrete node, by its place.
    """

    centres: np.ndarray
    roots: np.ndarray
    states: dict[int, np.ndarray]

    def take(self, tasks: np.ndarray) -> "Belief":
        """Return that of some tasks."""
        return Belief(
            self.centres[:, tasks], self.roots[tasks], {at: own[:, tasks] for at, own in self.states.items()}
        )


@dataclass(frozen=True)
class LookAhead:
    """For each slot, the Gaussian ``exp(-(precision * d**2) / 2 + d * (shift + couplings @ earlier))``.

    There `d` and `earlier` are how far the slot and those before it lie from their `centres`.

    Attributes
    ----------
    centres, precisions, shifts : ndarray, (slot, task)
    couplings : ndarray, (slot, task, slot)
    solved : ndarray of int, (node, task)
        For an observed child that is much sharper than its line, the place of its last unknown parent; else -1.
    tilts : dict
        For the places of some nodes, the (outcome, task) factor by which a state or an atom is drawn more often.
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
            precisions=_DOUBT * self.precisions,
            shifts=_DOUBT * self.shifts,
            couplings=_DOUBT * self.couplings,
        )

    def take(self, tasks: np.ndarray | slice) -> "LookAhead":
        """Return that of some tasks."""
        return LookAhead(
            self.centres[:, tasks],
            self.precisions[:, tasks],
            self.shifts[:, tasks],
            self.couplings[:, tasks],
            self.solved[:, tasks],
            {at: own[:, tasks] for at, own in self.tilts.items()},
        )


def moments(guide: Guide, given: dict[Hashable, Any], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of a number on its scale, without the rare components of its tails."""
    weights, means, sds, _ = guide.mixture.components(guide.law.read(given, count))
    weights *= (weights / (weights + _RARE)) ** 2
    weights /= weights.sum(axis=0)
    mean = (weights * means).sum(axis=0)
    return mean, (weights * ((means - mean) ** 2 + sds**2)).sum(axis=0)


def natural(guide: Guide, t: np.ndarray) -> np.ndarray:
    """Return the numbers that lie at `t` on a guide's scale, within its support."""
    return guide.mixture.scale.inverse(t).clip(*guide.mixture.support)


def first_belief(tasks: Tasks) -> Belief:
    """Return each unknown node where its law puts it given its parents, with half its spread in the prior."""
    centres, values = np.zeros((tasks.width, tasks.count)), np.zeros((tasks.width, tasks.count, 1))
    sds, states = np.ones_like(centres), {}
    for at in (at for at in tasks.used if (tasks.hidden[at] & tasks.informed[at]).any()):
        node, own = tasks.nodes[at], np.flatnonzero(tasks.hidden[at] & tasks.informed[at])
        given, slots = tasks.given(at, own, values), tasks.slots[at, own]
        if tasks.is_number(at):
            guide = tasks.network.guides[node]
            centres[slots, own], sds[slots, own] = moments(guide, given, len(own))[0], guide.spread / 2
            values[slots, own, 0] = natural(guide, centres[slots, own])
        else:
            table = tasks.network.laws[node].probabilities({v: np.asarray(x) for v, x in given.items()})
            states[at] = np.ones((len(table), tasks.count))
            states[at][:, own] = table.reshape(len(table), -1)
            centres[slots, own] = values[slots, own, 0] = states[at][:, own].argmax(axis=0)
    return Belief(centres, sds.T[:, :, None] * np.eye(tasks.width), states)


def _probes(tasks: Tasks, belief: Belief) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and then draws of a belief: how far each lies from the centre, and its value."""
    uniforms = sobol_points(tasks.width, _CHECKS // 2)
    uniforms = np.hstack([uniforms, 1 - uniforms])
    offsets = np.pad(belief.roots @ ndtri(uniforms), [(0, 0), (0, 0), (1, 0)]).transpose(1, 0, 2)
    values = belief.centres[:, :, None] + offsets
    for at in tasks.used:
        own = np.flatnonzero(tasks.hidden[at] & tasks.informed[at])
        slots = tasks.slots[at, own]
        if len(own) and tasks.is_number(at):
            values[slots, own] = natural(tasks.network.guides[tasks.nodes[at]], values[slots, own])
        elif len(own):
            chosen = pick(belief.states[at][:, own].repeat(_CHECKS, axis=1), uniforms[slots].ravel())[0]
            values[slots, own, 1:] = chosen.reshape(len(own), -1)
    return offsets, values


class _Line(NamedTuple):
    """A node's mean at the centre, its (task, slot) slopes, its own variance, and that of what the line misses."""

    mean: np.ndarray
    slopes: np.ndarray
    noise: np.ndarray
    missed: np.ndarray


def _line(
    tasks: Tasks, at: int, own: np.ndarray, belief: Belief, probes: tuple[np.ndarray, np.ndarray]
) -> _Line:
    """Linearise a node in some tasks, by a step of one standard deviation to each side of each unknown parent."""
    (offsets, values), parents, guides = probes, tasks.parents(at), tasks.network.guides
    moving = tasks.hidden[parents][:, own] & np.array([tasks.is_number(p) for p in parents], bool)[:, None]
    turns, sds = moving.cumsum(axis=0) - 1, np.linalg.norm(belief.roots[own], axis=2)
    count, given, steps = 1 + _CHECKS + 2 * int(moving.sum(axis=0).max(initial=0)), {}, []
    for parent, moves, turn in zip(parents, moving, turns):
        if not tasks.hidden[parent, own].any():
            given[tasks.nodes[parent]] = Repeated(tasks.known[parent, own], count)
            continue
        checks = np.asarray(tasks.values(parent, own, values)).reshape(len(own), -1)
        points = np.hstack([checks, checks[:, :1].repeat(count - 1 - _CHECKS, axis=1)])
        if len(rows := np.flatnonzero(moves)):
            slots, columns = tasks.slots[parent, own[rows]], 1 + _CHECKS + 2 * turn[rows, None] + [0, 1]
            ends = belief.centres[slots, own[rows], None] + sds[rows, slots, None] * [-1, 1]
            points[rows[:, None], columns] = natural(guides[tasks.nodes[parent]], ends)
            steps.append((rows, slots, columns))
        hidden = tasks.hidden[parent, own]
        given[tasks.nodes[parent]] = Repeated(points[:, 0], count, hidden, points[hidden])
    means, variances = (
        one.reshape(len(own), count) for one in moments(guides[tasks.nodes[at]], given, len(own) * count)
    )
    slopes = np.zeros((len(own), tasks.width))
    for rows, slots, columns in steps:
        slopes[rows, slots] = np.diff(means[rows[:, None], columns])[:, 0] / (2 * sds[rows, slots])
    levels = means[:, : 1 + _CHECKS] - np.einsum("ts,std->td", slopes, offsets[:, own])
    return _Line(levels.mean(axis=1), slopes, variances[:, : 1 + _CHECKS].mean(axis=1), levels.var(axis=1))


def linearised(tasks: Tasks, belief: Belief) -> tuple[LookAhead, Belief]:
    """Return the look-ahead of the laws as lines about a belief, and the belief that follows from them."""
    width, probes, guides = tasks.width, _probes(tasks, belief), tasks.network.guides
    # Equations with unit noise in the slots' offsets, and a last column for their right side: first one for each slot.
    observed = tasks.active & ~tasks.hidden
    equations = np.zeros((tasks.count, width + int(observed.sum(axis=0).max()) + 1, width + 1))
    equations[:, :width, :width], solved = np.eye(width), np.full(tasks.known.shape, -1)
    rows = np.where(tasks.hidden, tasks.slots, width + observed.cumsum(axis=0) - 1)
    for at in filter(tasks.is_number, tasks.used):
        atoms = tasks.network.axes[tasks.nodes[at]].recording.atoms  # type: ignore[union-attr]
        own = np.flatnonzero(tasks.active[at] & tasks.informed[at] & ~np.isin(tasks.known[at], atoms))
        if not len(own):
            continue
        guide, parents = guides[tasks.nodes[at]], np.array(tasks.parents(at), np.intp)
        mean, slopes, noise, missed = _line(tasks, at, own, belief, probes)
        hidden, slots = tasks.hidden[at, own], tasks.slots[at, own]
        residuals = (
            np.where(hidden, belief.centres[slots, own], guide.mixture.scale(tasks.known[at, own])) - mean
        )
        slopes[hidden, slots[hidden]] = -1.0
        variances = (noise + missed) * np.where(hidden, 1.0, _SOFTENING)
        equations[own, rows[at, own]] = np.column_stack([slopes, residuals]) / np.sqrt(variances)[:, None]
        last = np.where(tasks.hidden[parents][:, own], parents[:, None], -1).max(axis=0, initial=-1)
        solved[at, own] = np.where(~hidden & (missed > _CURVED**2 * noise), last, -1)
    # Eliminating the last slot first leaves each one's conditional on those before it.
    backward = equations[:, :, [*range(width - 1, -1, -1), width]]
    flipped = np.asarray(np.linalg.qr(backward, mode="r"))[:, width - 1 :: -1]
    triangle, sides, priors = flipped[:, :, width - 1 :: -1], flipped[:, :, width], equations[:, :width]
    whole, prior = (own.diagonal(0, 1, 2) for own in (triangle, priors))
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


def look_ahead(tasks: Tasks) -> tuple[LookAhead, Belief]:
    """Return the look-ahead of some tasks, and their approximate posterior."""
    belief = first_belief(tasks)
    for _ in range(_ROUNDS):
        ahead, belief = linearised(tasks, belief)
    return ahead, belief
