"""Importance sampling of learned networks: each node is drawn from its law, twisted by a look-ahead.

A number's law is a mixture of Gaussians, or has a surrogate that is one, so its product with the Gaussian look-ahead
is another. States have no look-ahead: they are tilted toward their frequencies in a pilot run.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from ...bases import Cells, States
from ...cpds import Kind, RegressionLaw
from ...cpds.mixture import Components, pick
from ..evidence import allowed_by
from ..network import Network
from ..part import Part
from .fitting import Batch, effective_size
from .lookahead import Belief, LookAhead, Queries, linearised, look_ahead
from .points import Points
from .source import Effort

# Steps of Gauss-Newton toward the value of a parent that a sharp child calls for.
_SOLVING_STEPS = 4
# Nanoseconds for each density of a node, beside its law; what a draw adds, in those; and a pilot, in its draws.
_CALL_COST, _DRAW_COST, _PILOT_COST = 200.0, 1.5, 3
# The fraction of its earlier draws that a state keeps, however little weight they had.
_CAUTION = 0.15
# The frequency that is added to every state, so that one that was never drawn keeps its tilt.
_UNSEEN = 1e-3
# The fraction of draws that ignore the look-ahead, which bounds their weights where it has missed a mode.
_UNTILTED = 0.02
# Draws that try a look-ahead, the fraction of them that is effective if it needs no other, and how many are tried.
_PILOT_DRAWS, _EFFICIENT, _PILOTS = 512, 0.15, 3


class Pilot(NamedTuple):
    """The (slot, query) means of some weighted draws, and by place the (outcome, query) tilts and posteriors."""

    centres: np.ndarray
    tilts: dict[int, np.ndarray]
    states: dict[int, np.ndarray]


def _tilted_draw(
    plain: Components, precision: np.ndarray, peak: np.ndarray, uniforms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw from mixtures times a Gaussian; return the draws, and the log of `plain`'s density over theirs."""
    weights, means, sds, ends = plain
    # N(m, s**2) times exp(-p (t - c)**2 / 2) is N(c + k (m - c), k s**2), with k = 1 / (1 + p s**2), times
    # sqrt(k) exp(-p k (m - c)**2 / 2). These arrays are the sampler's largest, so they are changed in place.
    shrink = sds * sds
    shrink *= precision
    np.reciprocal(np.add(shrink, 1, out=shrink), out=shrink)
    factors = means - peak
    moved = shrink * factors
    factors *= moved
    factors *= -0.5 * precision
    factors -= (top := factors.max(axis=0))
    np.exp(np.maximum(factors, -300.0, out=factors), out=factors)
    factors *= np.sqrt(shrink, out=shrink)
    factors *= weights
    tilted = Components(factors, np.add(moved, peak, out=moved), np.multiply(shrink, sds, out=shrink), ends)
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
    """Weighted draws of some queries.

    Attributes
    ----------
    queries : Queries
    ahead : LookAhead
    values, offsets : ndarray, (slot, query, draw)
        What was drawn, and how far a number lies from its centre on its surrogate's scale.
    logs : ndarray, (query, draw)
        The log weights, whose mean exponential estimates the probability of the evidence.
    probabilities : dict
        For the place of each discrete node that no evidence lies below, its (state, query, draw) probabilities.
    work : float
        About the nanoseconds spent.
    """

    queries: Queries
    ahead: LookAhead
    values: np.ndarray
    offsets: np.ndarray
    logs: np.ndarray
    probabilities: dict[int, np.ndarray] = field(default_factory=dict)
    work: float = 0.0

    def _each_draw(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.logs.shape[1], axis=-1)

    def _add_logs(self, rows: np.ndarray, logs: Any) -> None:
        self.logs[rows] += np.reshape(logs, (len(rows), -1))

    def frequencies(self, at: int, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the (outcome, query) posterior of a node's states, or of its being on no atom and on each."""
        queries = self.queries
        axis, values = queries.law(at).axis, self.values[queries.slots[at, rows], rows]
        if isinstance(axis, States):
            size, codes = axis.size, values.astype(np.intp)
        else:
            atoms = np.array(axis.recording.atoms)
            size, codes = len(atoms) + 1, (atoms.searchsorted(values) + 1) * np.isin(values, atoms)
        cells = codes * len(rows) + np.arange(len(rows))[:, None]
        found = np.bincount(cells.ravel(), weights.ravel(), size * len(rows)).reshape(size, len(rows))
        if at in self.probabilities:
            # With no evidence below a state, its probabilities say more than draws of it.
            expected = (self.probabilities[at][:, rows] * weights).sum(axis=2)
            found = np.where(queries.informed[at, rows], found, expected)
        return found

    def pilot(self) -> Pilot:
        """Return what these draws suggest for the next ones."""
        queries, tilts, states = self.queries, {}, {}
        weights = softmax(np.maximum(self.logs, -1e300), axis=1)
        even = np.full(weights.shape, 1 / weights.shape[1])
        for at, rows in queries.steered():
            if isinstance(axis := queries.law(at).axis, States) or axis.recording.atoms:
                posterior, drawn = (self.frequencies(at, rows, each[rows]) for each in (weights, even))
                tilts[at], states[at] = np.ones((2, len(drawn), queries.count))
                before = self.ahead.tilts[at][:, rows] if at in self.ahead.tilts else 1.0
                tilts[at][:, rows] = before * (posterior + _CAUTION * drawn + _UNSEEN) / (drawn + _UNSEEN)
                states[at][:, rows] = posterior
        return Pilot(self.ahead.centres + (self.offsets * weights).sum(axis=2), tilts, states)

    def weigh(self, at: int, rows: np.ndarray) -> None:
        """Multiply the weights of some queries by the density of an observed node."""
        x, given = self.queries.values(at, rows, self.values), self.queries.given(at, rows, self.values)
        self._add_logs(rows, self.queries.law(at).log_density(x, given))

    def _choose(
        self, at: int, rows: np.ndarray, outcomes: np.ndarray, uniforms: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Pick a state or an atom by its tilted (outcome, point) probabilities; return it as `pick` does."""
        tilts = np.ones_like(outcomes)
        if at in self.ahead.tilts:
            tilts = self._each_draw(self.ahead.tilts[at][:, rows])
        chosen, rest = pick(tilted := outcomes * tilts, uniforms)
        self._add_logs(rows, np.log(tilted.sum(axis=0) / tilts[chosen, np.arange(len(chosen))]))
        return chosen, rest

    def draw_state(self, at: int, rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Return states of a node in some queries."""
        queries, node = self.queries, self.queries.nodes[at]
        table = queries.law(at).probabilities(queries.given(at, rows, self.values))
        table = np.broadcast_to(table.reshape(len(table), -1), (len(table), len(uniforms)))
        if not queries.informed[at, rows].all():
            self.probabilities[at] = np.zeros((len(table), *self.logs.shape))
            self.probabilities[at][:, rows] = table.reshape(len(table), len(rows), -1)
        likelihoods = self._each_draw(queries.allowed[node][:, rows]) if node in queries.allowed else 1.0
        return self._choose(at, rows, table * likelihoods, uniforms)[0]

    def _solve(
        self, at: int, asked: np.ndarray, tilt: np.ndarray, prior: tuple[np.ndarray, np.ndarray]
    ) -> None:
        """Add to a (precision, shift) `tilt` what each sharp child says of a node, at each draw's own solution."""
        queries, draws = self.queries, self.logs.shape[1]
        surrogate = queries.surrogate(at)
        for child in np.flatnonzero((self.ahead.solved[:, asked] == at).any(axis=1)).tolist():
            rows = np.flatnonzero(self.ahead.solved[child, asked] == at)
            points, sharp = (rows[:, None] * draws + np.arange(draws)).ravel(), queries.surrogate(child)
            given = queries.given(child, asked[rows], self.values)
            centre = self._each_draw(self.ahead.centres[queries.slots[at, asked[rows]], asked[rows]])
            target = sharp.mixture.scale(self._each_draw(queries.known[child, asked[rows]]))
            precision, shift = (tilt[k, points] + prior[k][points] for k in (0, 1))
            offsets, (last, slopes, before) = shift / precision, np.zeros((3, len(points)))
            for step in range(_SOLVING_STEPS):
                given[queries.nodes[at]] = surrogate.unscaled(centre + offsets)
                mean, variance = sharp.moments(given, len(points))
                if step:
                    moved = np.abs(offsets - last) > 1e-9 * surrogate.spread
                    slopes = np.where(moved, (mean - before) / np.where(moved, offsets - last, 1.0), slopes)
                # The child counts as twice as noisy as it is, since its line is only local.
                said = np.array([slopes**2, slopes * (target - mean + slopes * offsets)]) / (2 * variance)
                last, before = offsets, mean
                offsets = (shift + said[1]) / (precision + said[0]) if step else offsets + precision**-0.5 / 4
            tilt[:, points] += said
            self.work += _SOLVING_STEPS * sharp.law.cost * len(points)

    def _look_ahead(
        self, at: int, rows: np.ndarray, given: dict, centres: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and the peak of a number's look-ahead in each draw, given the earlier slots."""
        ahead, slots = self.ahead, self.queries.slots[at, rows]
        coupled = np.einsum("qs,sqd->qd", ahead.couplings[slots, rows], self.offsets[:, rows])
        shifts = (ahead.shifts[slots, rows, None] + coupled).ravel()
        tilt = np.array([self._each_draw(ahead.precisions[slots, rows]), shifts])
        if (ahead.solved[:, rows] == at).any():
            mean, variance = self.queries.surrogate(at).moments(given, len(centres))
            self._solve(at, rows, tilt, (1 / variance, (mean - centres) / variance))
        return tilt[0], centres + np.where(tilt[0] > 0, tilt[1], 0.0) / np.maximum(tilt[0], 1e-300)

    def draw_number(self, at: int, rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Return values of a node in some queries, from its surrogate times the look-ahead."""
        queries, law, slots = self.queries, self.queries.law(at), self.queries.slots[at, rows]
        surrogate, given = queries.surrogate(at), queries.given(at, rows, self.values)
        inputs, mixture = surrogate.law.read(given, len(uniforms)), surrogate.mixture
        outcomes, plain = surrogate.law.outcomes(inputs), mixture.components(inputs)
        outcome, possible, cut, log_within = np.zeros(len(uniforms), np.intp), np.ones(1), plain, 0.0
        if law.variable in queries.allowed:
            allowed = self._each_draw(queries.allowed[law.variable][:, rows])
            cut = plain._replace(ends=tuple(mixture.scale(allowed[:2].clip(*mixture.support))))
            possible = np.vstack([allowed[0] < allowed[1], allowed[2:]])
            log_within = np.log(cut.masses().sum(axis=0) / plain.masses().sum(axis=0))
        if len(outcomes) > 1:
            outcome, uniforms = self._choose(at, rows, outcomes * possible, uniforms)
        centres, on_atom = self._each_draw(self.ahead.centres[slots, rows]), outcome > 0
        t, logs = _tilted_draw(cut, *self._look_ahead(at, rows, given, centres), uniforms)
        x = np.where(on_atom, np.append(0.0, surrogate.law.atoms)[outcome], surrogate.unscaled(t))
        logs = np.where(on_atom, 0.0, logs + log_within)
        if law is not surrogate.law:
            logs += law.log_density(x, given) - surrogate.law.log_density_of(x, outcomes, plain)
        self._add_logs(rows, logs)
        self.offsets[slots, rows] = np.where(on_atom, 0.0, t - centres).reshape(len(rows), -1)
        return x


def adapted(
    queries: Queries, belief: Belief, pilots: Sequence[Pilot], chosen: np.ndarray
) -> tuple[LookAhead, Belief]:
    """Return a look-ahead that is centred on the `chosen` queries of some pilots, and favours their states."""
    ends = np.cumsum([0] + [pilot.centres.shape[1] for pilot in pilots])

    def joined(parts: list[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
        whole: dict[int, np.ndarray] = {}
        for part, start, stop in zip(parts, ends, ends[1:]):
            for at, table in part.items():
                whole.setdefault(at, np.ones((len(table), ends[-1])))[:, start:stop] = table
        return {at: table[:, chosen] for at, table in whole.items()}

    centres = np.hstack([pilot.centres for pilot in pilots])[:, chosen]
    states = joined([pilot.states for pilot in pilots])
    for at in belief.states.keys() & states.keys():
        rows = np.flatnonzero(queries.hidden[at])
        centres[queries.slots[at, rows], rows] = states[at][:, rows].argmax(axis=0)
    states = {at: states.get(at, table) for at, table in belief.states.items()}
    ahead, belief = linearised(queries, Belief(centres, belief.roots, states))
    return replace(ahead, tilts=joined([pilot.tilts for pilot in pilots])), belief


def draw_particles(queries: Queries, ahead: LookAhead, uniforms: np.ndarray) -> Particles:
    """Return a draw of each query for each point of (slot, query, draw) `uniforms`."""
    draws, (values, offsets) = uniforms.shape[2], np.zeros((2, *uniforms.shape))
    found = Particles(queries, ahead, values, offsets, np.zeros(uniforms.shape[1:]))
    for at in queries.used:
        law, hidden = queries.law(at), queries.hidden[at]
        found.work += (law.cost + _CALL_COST) * draws * (queries.active[at].sum() + _DRAW_COST * hidden.sum())
        if len(rows := np.flatnonzero(queries.active[at] & ~hidden)):
            found.weigh(at, rows)
        # A table with no evidence below it needs no surrogate.
        is_table = law.kind is Kind.DENSITY and not isinstance(law, RegressionLaw)
        free = hidden & ~queries.informed[at] & is_table
        for rows in (np.flatnonzero(mask) for mask in (free, hidden & ~free) if mask.any()):
            slots = queries.slots[at, rows]
            noise = uniforms[slots, rows].ravel()
            if free[rows[0]]:
                x = law.quantile(ndtri(noise), queries.given(at, rows, found.values))
            else:
                x = (found.draw_number if queries.is_number(at) else found.draw_state)(at, rows, noise)
            found.values[slots, rows] = x.reshape(len(rows), draws)
    found.logs[~(found.logs < np.inf)] = -np.inf
    return found


def _allowed(part: Part) -> dict:
    """Return the `Queries.allowed` of a part. A likelihood of a number allows all that it does not rule out."""
    axes = part.network.axes
    allowed = {v: allowed_by(axes[v], np.array([interval])) for v, interval in part.intervals.items()}  # type: ignore[arg-type]
    for term in part.likelihoods:
        (node,), (axis,) = term.variables, term.axes
        if isinstance(axis, States):
            allowed[node] = allowed.get(node, 1.0) * term.coefs[:, None]
        elif node not in allowed:
            atoms = np.array(axes[node].recording.atoms)  # type: ignore[union-attr]
            held = np.exp(part.log_likelihood(node, atoms)) > 0 if len(atoms) else atoms
            empty = isinstance(axis, Cells) and not term.coefs[: axis.smooth_size].any()
            allowed[node] = np.r_[(0.0, 0.0) if empty else axis.domain, held][:, None]
    return allowed


def queries_of(part: Part) -> Queries:
    """Return a part as one query or, if some of its points are arrays, as one for each of their values."""
    network, among = part.network, set(part.nodes)
    nodes = sorted(among.union(*(network.parents[node] for node in among)), key=network.rank.__getitem__)
    known = np.array(np.broadcast_arrays(*(np.atleast_1d(part.points.get(v, np.nan)) for v in nodes)), float)
    active = np.array([[v in among and v not in network.forced] for v in nodes])
    allowed = {v: table.repeat(known.shape[1], axis=1) for v, table in _allowed(part).items()}
    return Queries(network, nodes, known, active.repeat(known.shape[1], axis=1), allowed)


@dataclass(eq=False)
class GuidedSource:
    """What `Source` is to a model written by hand, for one that was learned. Its proposal is a `LookAhead`."""

    part: Part
    queries: Queries
    rng: np.random.Generator
    work: float = 0.0
    # A learned model is itself further off than this, and its laws are slower to evaluate.
    effort = Effort(2**12, 0.009, 0.025, 2.5e8, 1.3e9)
    most_at_once = 2**12

    @staticmethod
    def serves(part: Part) -> bool:
        """Whether a part can be sampled so."""
        return bool(part.unknown) and not part.rows and can_be_guided(part.network, part.nodes)

    @classmethod
    def piloted(cls, part: Part, rng: np.random.Generator) -> tuple["GuidedSource", LookAhead]:
        """Return the source of a part, and the best of a few look-aheads."""
        source = cls(part, queries := queries_of(part), rng)
        (ahead, belief), tried = look_ahead(queries), []
        for _ in range(_PILOTS * part.has_evidence):
            particles = draw_particles(queries, ahead, source.points().take(_PILOT_DRAWS)[:, None])
            source.work += _PILOT_COST * particles.work
            size, pilot = np.nan_to_num(effective_size(softmax(particles.logs[0]))), particles.pilot()
            tried.append((size, ahead))
            # States are always tried once with a tilt.
            if size > _EFFICIENT * _PILOT_DRAWS and (ahead.tilts or not pilot.tilts):
                break
            ahead, belief = adapted(queries, belief, [pilot], np.arange(1))
        return source, max(tried, key=lambda pair: pair[0])[1] if tried else ahead

    def points(self, quasi: bool = True) -> Points:
        """Return a new stream of points with a coordinate for each unknown."""
        return Points(self.queries.width, self.rng, quasi)

    def batch(self, ahead: LookAhead, count: int, points: Points) -> Batch:
        """Return the draws at the next `count` of some points."""
        queries, part, only = self.queries, self.part, np.arange(1)
        particles = draw_particles(queries, ahead, points.take(count)[:, None])
        values = {
            v: queries.values(queries.places[v], only, particles.values)
            for v in {*part.targets, *part.weighted}
        }
        logs, self.work = particles.logs[0], self.work + particles.work
        for node in filter(lambda v: queries.is_number(queries.places[v]), part.weighted):
            logs = logs + part.log_likelihood(node, values[node], interval=False)
        return Batch(np.empty((0, count)), {}, values, logs)
