"""Importance sampling of learned networks: each node is drawn from its own law, tilted by a look-ahead."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from ...bases import States
from ...cpds import Kind, RegressionLaw
from ...cpds.mixture import Components, pick
from ..network import Network
from .lookahead import Belief, LookAhead, linearised, moments, natural
from .tasks import Tasks

# Steps of Gauss-Newton toward the value of a parent that a sharp child calls for.
_SOLVING_STEPS = 4
# Nanoseconds for each draw of a node, beside its law.
_CALL_COST = 200.0
# The share of its earlier draws that a state keeps, however little weight they had.
_CAUTION = 0.15
# The share of draws that ignore the look-ahead, which bounds their weights where it has missed a mode.
_UNTILTED = 0.02


class Pilot(NamedTuple):
    """The (slot, task) means of some weighted draws, and by place the (outcome, task) tilts and posteriors."""

    centres: np.ndarray
    tilts: dict[int, np.ndarray]
    states: dict[int, np.ndarray]


def _arrays(given: dict[Hashable, Any]) -> dict[Hashable, np.ndarray]:
    return {node: np.asarray(values) for node, values in given.items()}


def _tilted_draw(
    plain: Components, precision: np.ndarray, peak: np.ndarray, uniforms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw from mixtures times a Gaussian; return the draws, and the log of `plain`'s density over theirs."""
    weights, means, sds, ends = plain
    # A Gaussian times a Gaussian is another, with a new weight.
    shrink, gaps = 1 / (1 + precision * sds**2), means - peak
    exponents, roots = (-0.5 * precision) * shrink * gaps**2, np.sqrt(shrink)
    top = exponents.max(axis=0)
    exponents = np.exp(np.maximum(exponents - top, -300.0))
    tilted = Components(weights * roots * exponents, peak + shrink * gaps, sds * roots, ends)
    untilted = np.flatnonzero(uniforms < _UNTILTED)
    t, masses = tilted.draw(np.abs(uniforms - _UNTILTED) / (1 - _UNTILTED))
    t[untilted] = plain.take(untilted).draw(uniforms[untilted] / _UNTILTED)[0]
    within = plain.masses().sum(axis=0)
    ratios = np.log(within / masses) - top - 0.5 * precision * (t - peak) ** 2
    return t, -np.logaddexp(ratios + np.log1p(-_UNTILTED), np.log(_UNTILTED))


def can_be_guided(network: Network, nodes: Collection[Hashable]) -> bool:
    """Whether some nodes were learned from data, and each has states or a density."""
    laws = [network.laws[node] for node in nodes]
    learned = any(isinstance(law, RegressionLaw) or law.variable in network.seen for law in laws)
    return learned and all(law.kind in (Kind.DENSITY, Kind.STATES) for law in laws)


@dataclass(eq=False)
class Particles:
    """Weighted draws of some tasks.

    Attributes
    ----------
    tasks : Tasks
    ahead : LookAhead
    values, offsets : ndarray, (slot, task, draw)
        What was drawn, and how far a number lies from its centre on its guide's scale.
    logs : ndarray, (task, draw)
        The log weights, whose mean exponential estimates the probability of the evidence.
    chances : dict
        For the place of each discrete node that no evidence lies below, its (state, task, draw) probabilities.
    work : float
        About the nanoseconds spent.
    """

    tasks: Tasks
    ahead: LookAhead
    values: np.ndarray
    offsets: np.ndarray
    logs: np.ndarray
    chances: dict[int, np.ndarray] = field(default_factory=dict)
    work: float = 0.0

    def _each_draw(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.logs.shape[1], axis=-1)

    def frequencies(self, at: int, own: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the (outcome, task) posterior of a node's states, or of its being on no atom and on each."""
        tasks = self.tasks
        axis, values = tasks.network.axes[tasks.nodes[at]], self.values[tasks.slots[at, own], own]
        if isinstance(axis, States):
            size, codes = axis.size, values.astype(np.intp)
        else:
            atoms = np.array(axis.recording.atoms)
            size, codes = len(atoms) + 1, (atoms.searchsorted(values) + 1) * np.isin(values, atoms)
        found = np.bincount((codes * len(own) + np.c_[: len(own)]).ravel(), weights.ravel(), size * len(own))
        found = found.reshape(size, len(own))
        if at in self.chances:
            # With no evidence below a state, its probabilities say more than draws of it.
            found = np.where(tasks.informed[at, own], found, (self.chances[at][:, own] * weights).sum(axis=2))
        return found

    def pilot(self) -> "Pilot":
        """Return what these draws suggest for the next ones."""
        tasks, tilts, states = self.tasks, {}, {}
        logs = np.maximum(self.logs, -1e300)
        weights, even = softmax(logs, axis=1), np.full(logs.shape, 1 / logs.shape[1])
        for at in tasks.used:
            axis, own = (
                tasks.network.axes[tasks.nodes[at]],
                np.flatnonzero(tasks.hidden[at] & tasks.informed[at]),
            )
            if len(own) and (isinstance(axis, States) or axis.recording.atoms):
                posterior, drawn = (self.frequencies(at, own, one[own]) for one in (weights, even))
                tilts[at], states[at] = np.ones((2, len(drawn), tasks.count))
                before = self.ahead.tilts[at][:, own] if at in self.ahead.tilts else 1.0
                tilts[at][:, own], states[at][:, own] = (
                    before * (posterior + _CAUTION * drawn + 1e-3) / (drawn + 1e-3),
                    posterior,
                )
        return Pilot(self.ahead.centres + (self.offsets * weights).sum(axis=2), tilts, states)

    def weigh(self, at: int, own: np.ndarray) -> None:
        """Multiply the weights of some tasks by the density of an observed node."""
        tasks = self.tasks
        law, x = tasks.network.laws[tasks.nodes[at]], np.asarray(tasks.values(at, own, self.values))
        given = tasks.given(at, own, self.values)
        if isinstance(law, RegressionLaw) and law.mixture:
            inputs = law.read(given, len(x))
            logs = law.log_density_of(x, law.chances(inputs), law.mixture.components(inputs))
        else:
            logs = law.log_density(x, _arrays(given))
        self.logs[own] += np.reshape(logs, (len(own), -1))

    def _choose(
        self, at: int, own: np.ndarray, chances: np.ndarray, uniforms: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Pick a state or an atom by its tilted (outcome, point) `chances`, and return what is left of `uniforms`."""
        tilts = (
            self._each_draw(self.ahead.tilts[at][:, own]) if at in self.ahead.tilts else np.ones_like(chances)
        )
        tilted = chances * tilts
        chosen, rest = pick(tilted, uniforms)
        self.logs[own] += np.log(tilted.sum(axis=0) / tilts[chosen, np.arange(len(chosen))]).reshape(
            len(own), -1
        )
        return chosen, rest

    def draw_state(self, at: int, own: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Return states of a node in some tasks."""
        tasks, node = self.tasks, self.tasks.nodes[at]
        table = tasks.network.laws[node].probabilities(_arrays(tasks.given(at, own, self.values)))
        table = np.broadcast_to(table.reshape(len(table), -1), (len(table), len(uniforms)))
        if not tasks.informed[at, own].all():
            self.chances[at] = np.zeros((len(table), *self.logs.shape))
            self.chances[at][:, own] = table.reshape(len(table), len(own), -1)
        likelihoods = self._each_draw(tasks.allowed[node][:, own]) if node in tasks.allowed else 1.0
        return self._choose(at, own, table * likelihoods, uniforms)[0]

    def _solve(
        self, at: int, own: np.ndarray, tilt: np.ndarray, prior: tuple[np.ndarray, np.ndarray]
    ) -> None:
        """Add to a (precision, shift) `tilt` what each sharp child says of a node, at each draw's own solution."""
        tasks, guides, draws = self.tasks, self.tasks.network.guides, self.logs.shape[1]
        guide = guides[tasks.nodes[at]]
        for child in np.flatnonzero((self.ahead.solved[:, own] == at).any(axis=1)).tolist():
            rows = np.flatnonzero(self.ahead.solved[child, own] == at)
            points, sharp = (rows[:, None] * draws + np.arange(draws)).ravel(), guides[tasks.nodes[child]]
            given = tasks.given(child, own[rows], self.values)
            centre = self._each_draw(self.ahead.centres[tasks.slots[at, own[rows]], own[rows]])
            target = sharp.mixture.scale(self._each_draw(tasks.known[child, own[rows]]))
            precision, shift = (tilt[k, points] + prior[k][points] for k in (0, 1))
            offsets, (last, slopes, before) = shift / precision, np.zeros((3, len(points)))
            for step in range(_SOLVING_STEPS):
                given[tasks.nodes[at]] = natural(guide, centre + offsets)
                mean, variance = moments(sharp, given, len(points))
                if step:
                    moved = np.abs(offsets - last) > 1e-9 * guide.spread
                    slopes = np.where(moved, (mean - before) / np.where(moved, offsets - last, 1.0), slopes)
                said = np.array([slopes**2, slopes * (target - mean + slopes * offsets)]) / (2 * variance)
                last, before = offsets, mean
                offsets = (shift + said[1]) / (precision + said[0]) if step else offsets + precision**-0.5 / 4
            tilt[:, points] += said
            self.work += _SOLVING_STEPS * sharp.law.cost * len(points)

    def draw_number(self, at: int, own: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Return values of a node in some tasks, from its guide times the look-ahead."""
        tasks, ahead, node, count = self.tasks, self.ahead, self.tasks.nodes[at], len(uniforms)
        guide, slots, given = (
            tasks.network.guides[node],
            tasks.slots[at, own],
            tasks.given(at, own, self.values),
        )
        inputs, centres = guide.law.read(given, count), self._each_draw(ahead.centres[slots, own])
        chances, plain = guide.law.chances(inputs), guide.mixture.components(inputs)
        shifts = ahead.shifts[slots, own, None] + np.einsum(
            "ts,std->td", ahead.couplings[slots, own], self.offsets[:, own]
        )
        tilt = np.array([self._each_draw(ahead.precisions[slots, own]), shifts.ravel()])
        if (ahead.solved[:, own] == at).any():
            mean, variance = moments(guide, given, count)
            self._solve(at, own, tilt, (1 / variance, (mean - centres) / variance))
        outcome, possible, cut = np.zeros(count, np.intp), np.ones(1), plain
        if node in tasks.allowed:
            allowed = self._each_draw(tasks.allowed[node][:, own])
            cut = plain._replace(ends=tuple(guide.mixture.scale(allowed[:2].clip(*guide.mixture.support))))
            possible = np.vstack([allowed[0] < allowed[1], allowed[2:]])
        if len(chances) > 1:
            outcome, uniforms = self._choose(at, own, chances * possible, uniforms)
        peak = centres + np.where(tilt[0] > 0, tilt[1], 0.0) / np.maximum(tilt[0], 1e-300)
        t, logs = _tilted_draw(cut, tilt[0], peak, uniforms)
        x = np.where(outcome > 0, np.append(0.0, guide.law.atoms)[outcome], natural(guide, t))
        logs = np.where(
            outcome > 0,
            0.0,
            logs + (0.0 if cut is plain else np.log(cut.masses().sum(axis=0) / plain.masses().sum(axis=0))),
        )
        if (law := tasks.network.laws[node]) is not guide.law:
            logs += law.log_density(x, _arrays(given)) - guide.law.log_density_of(x, chances, plain)
        self.logs[own] += logs.reshape(len(own), -1)
        self.offsets[slots, own] = np.where(outcome > 0, 0.0, t - centres).reshape(len(own), -1)
        return x


def adapted(
    tasks: Tasks, belief: Belief, pilots: Sequence[Pilot], chosen: np.ndarray
) -> tuple[LookAhead, Belief]:
    """Return a look-ahead that is centred on the `chosen` tasks of some pilots, and favours their states."""
    sizes = [pilot.centres.shape[1] for pilot in pilots]

    def joined(parts: list[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
        outcomes = {at: len(own) for part in parts for at, own in part.items()}
        return {
            at: np.hstack([part.get(at, np.ones((count, size))) for part, size in zip(parts, sizes)])[
                :, chosen
            ]
            for at, count in outcomes.items()
        }

    centres, states = (
        np.hstack([pilot.centres for pilot in pilots])[:, chosen],
        joined([p.states for p in pilots]),
    )
    for at in belief.states.keys() & states.keys():
        own = np.flatnonzero(tasks.hidden[at])
        centres[tasks.slots[at, own], own] = states[at][:, own].argmax(axis=0)
    states = {at: states.get(at, own) for at, own in belief.states.items()}
    ahead, belief = linearised(tasks, Belief(centres, belief.roots, states))
    return replace(ahead, tilts=joined([pilot.tilts for pilot in pilots])), belief


def draw_particles(tasks: Tasks, ahead: LookAhead, uniforms: np.ndarray) -> Particles:
    """Return a draw of each task for each point of (slot, task, draw) `uniforms`."""
    draws, laws = uniforms.shape[2], tasks.network.laws
    found = Particles(
        tasks, ahead, np.zeros(uniforms.shape), np.zeros(uniforms.shape), np.zeros(uniforms.shape[1:])
    )
    for at in tasks.used:
        law, hidden = laws[tasks.nodes[at]], tasks.hidden[at]
        found.work += (law.cost + _CALL_COST) * draws * (tasks.active[at].sum() + 1.5 * hidden.sum())
        if len(own := np.flatnonzero(tasks.active[at] & ~hidden)):
            found.weigh(at, own)
        # A table with no evidence below it needs no guide.
        free = (
            hidden & ~tasks.informed[at] & (law.kind is Kind.DENSITY and not isinstance(law, RegressionLaw))
        )
        for own in (np.flatnonzero(rows) for rows in (free, hidden & ~free) if rows.any()):
            slots = tasks.slots[at, own]
            shares = uniforms[slots, own].ravel()
            if free[own[0]]:
                x = law.quantile(ndtri(shares), _arrays(tasks.given(at, own, found.values)))
            else:
                x = (found.draw_number if tasks.is_number(at) else found.draw_state)(at, own, shares)
            found.values[slots, own] = x.reshape(len(own), draws)
    found.logs[~(found.logs < np.inf)] = -np.inf
    return found
