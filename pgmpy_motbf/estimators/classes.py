"""Finding hidden classes: EM on the pilots themselves, before any table of polynomials is written."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
from sklearn.cluster import kmeans_plusplus

from ..engine import ROW_AXIS, ROWS, Integrator, Term
from ..inference.blocks import log_densities
from ..inference.network import Network
from ..learners.auto.clusters import Freedom, class_pilot
from ..learners.auto.extent import find_extents
from ..learners.auto.gaussian import ConditionalGaussian
from ..learners.auto.local import LocalPilot
from ..learners.auto.pilot import softmax
from ..learners.auto.sample import Sample, unrounded
from ..limits import check_coefficients
from ..tables import Column, Family, Table
from .problem import Problem

Shares = dict[Hashable, np.ndarray]


class _Expanded:
    """A node's family on the rows where its observed members are present, once for each state of its hidden ones."""

    def __init__(self, problem: Problem, table: Table, node: Hashable) -> None:
        members = problem.members(node)
        self.hidden = [name for name in members if name in problem.hidden]
        self.axes = [problem.hidden[name] for name in self.hidden]
        self.shape = tuple(axis.size for axis in self.axes)
        seen = [table.columns[name] for name in members if name not in problem.hidden]
        self.rows = np.flatnonzero(np.isfinite(sum((column.values for column in seen), table.weights)))
        count = prod(self.shape)
        check_coefficients(
            len(self.rows) * count * len(members), f"EM for {node!r}", "Give it fewer hidden parents."
        )
        repeated = np.repeat(self.rows, count)
        codes = dict(zip(self.hidden, np.indices(self.shape, dtype=float).reshape(len(self.shape), -1)))
        child, *parents = (
            Column(name, np.tile(codes[name], len(self.rows)), problem.hidden[name])
            if name in codes
            else replace(table.columns[name], values=table.columns[name].values[repeated], intervals=None)
            for name in members
        )
        self.family = Family(child, tuple(parents), table.weights[repeated])

    def weighted(self, shares: np.ndarray) -> Family:
        """Return the family with each copy weighted by the (row, hidden states...) `shares` of all rows."""
        return replace(self.family, weights=self.family.weights * (shares[self.rows].ravel() + 1e-12))


@dataclass
class Run:
    """The state of one run: each family's posterior over its hidden members, and the pilots that gave it."""

    shares: Shares
    pilots: dict[Hashable, LocalPilot] = field(default_factory=dict)
    trace: list[float] = field(default_factory=list)
    converged: bool = False


class ClassFinder:
    """EM over the latent nodes of a table. A family's row with an empty cell is left out of that family.

    Parameters
    ----------
    problem : Problem
    table : Table
    simple : bool
        Whether the densities will stay Gaussian.
    shared_variance : sequence
        Nodes that have one variance for each combination of their discrete parents.
    """

    def __init__(
        self, problem: Problem, table: Table, simple: bool, shared_variance: Sequence[Hashable]
    ) -> None:
        self.problem, self.table, self.shared_variance = problem, table, shared_variance
        known = {*table.columns, *problem.hidden}
        touched = [
            node for node in problem.model if not problem.hidden.keys().isdisjoint(problem.members(node))
        ]
        self.parts = {
            node: _Expanded(problem, table, node)
            for node in touched
            if known.issuperset(problem.members(node))
        }
        self.groups = [group for group in problem.groups if group[0] in self.parts]
        self.learning = replace(problem, groups=self.groups)
        families = self.learning.pooled({node: part.family for node, part in self.parts.items()})
        self.extents = find_extents(families, natural_bounds=not simple)
        self.samples = [Sample.of(family) for family in families]
        self.given: dict[Hashable, np.ndarray] = {}
        self.integrator = Integrator(0.0, problem.model.max_memory)

    def families(self, shares: Shares) -> dict[Hashable, Family]:
        """Return the weighted family of each node that has a hidden member."""
        return {node: self.parts[node].weighted(shares[node]) for node in self.learning.free}

    def logs_under(self, node: Hashable, network: Network) -> np.ndarray:
        """Return the log density of each of a node's expanded rows under its CPD in `network`."""
        family = self.parts[node].family
        return log_densities(network, node, {column.name: column.values for column in family.columns})

    def expect(self, logs: Mapping[Hashable, np.ndarray]) -> tuple[Shares, float]:
        """The E-step: return the posteriors and the log-likelihood, from log densities of expanded rows."""
        count = len(self.table.weights)
        terms, log_scale = [], np.zeros(count)
        for node, part in self.parts.items():
            own = np.zeros((count, prod(part.shape)))
            if node in logs:
                own[part.rows] = np.maximum(logs[node], -1e8).reshape(len(part.rows), own.shape[1])
            # Axis 0 is much the faster to reduce when the other is short.
            peak = np.ascontiguousarray(own.T).max(axis=0)
            log_scale += peak
            coefs = np.exp(np.maximum(own - peak[:, None], -600.0)).reshape(count, *part.shape)
            terms.append(Term((ROWS, *part.hidden), (ROW_AXIS, *part.axes), coefs))
        shares, log_total = self.integrator.shares(terms, range(len(terms)), np.ones(count))
        return dict(zip(self.parts, shares)), float(self.table.weights @ (log_total + log_scale))

    def maximise(self, shares: Shares, freedom: Freedom) -> dict[Hashable, LocalPilot]:
        """The M-step: return the pilot of each group, under the name of its first node."""
        pilots, families = {}, self.learning.pooled(self.families(shares))
        for family in families:
            child, extent = family.child, self.extents.get(family.child.name)
            hidden = [
                at for at, parent in enumerate(family.discrete_parents) if parent.name in self.problem.hidden
            ]
            own = Freedom.GAUSSIAN if len(family.continuous_parents) > 3 else freedom
            if own is not Freedom.GAUSSIAN and extent is not None:
                family = replace(family, child=replace(child, values=unrounded(child, extent.support)))
            pilots[child.name] = class_pilot(family, hidden, extent, own)
        if self.shared_variance:
            _share_variance([pilots.get(node) for node in self.shared_variance], self.shared_variance)
        return pilots

    def _logs(self, pilots: Mapping[Hashable, LocalPilot]) -> dict[Hashable, np.ndarray]:
        logs = dict(self.given)
        for group, sample in zip(self.groups, self.samples):
            atoms = self.parts[group[0]].family.child.recording.atoms
            ends = np.cumsum([len(self.parts[node].family.weights) for node in group])
            logs.update(
                zip(group, np.split(pilots[group[0]].log_density(sample.x, sample.inputs, atoms), ends[:-1]))
            )
        return logs

    def climb(self, run: Run, freedom: Freedom, steps: int, gain: float) -> Run:
        """Take up to `steps` EM steps, until one gains less than `gain` nats. A step that loses is undone."""
        run = replace(run, trace=list(run.trace), converged=False)
        for _ in range(steps):
            pilots = self.maximise(run.shares, freedom)
            shares, score = self.expect(self._logs(pilots))
            change = score - run.trace[-1] if run.trace else np.inf
            if change > 0:
                run = Run(shares, pilots, [*run.trace, score])
            if change < gain:
                return replace(run, converged=True)
        return run

    def start(self, rng: np.random.Generator, settle: bool) -> Shares:
        """Guess each latent's classes from its neighbours, by k-means if `settle`, or else from its seeds alone."""
        problem, count = self.problem, len(self.table.weights)
        first = {node: group[0] for group in problem.groups for node in group}
        # Latents whose neighbours are tied, as in a hidden Markov model, must agree on their labels.
        pools: dict[Hashable, list[tuple[Hashable, list[Hashable]]]] = {}
        for name in problem.hidden:
            near = [
                v
                for v in (*problem.model.successors(name), *problem.model.predecessors(name))
                if v in self.table.columns
            ]
            tied = tuple(first.get(v, v) for v in near)
            key = (
                (tied, problem.hidden[name].size, list(problem.model.predecessors(near[0])).index(name))
                if near and problem.model.has_edge(name, near[0])
                else name
            )
            pools.setdefault(key, []).append((name, near))
        guesses: dict[Hashable, np.ndarray] = {}
        for pool in pools.values():
            points = np.concatenate(
                [_coordinates([self.table.columns[v] for v in near], count) for _, near in pool]
            )
            shares = _soft_clusters(
                points, np.tile(self.table.weights, len(pool)), problem.hidden[pool[0][0]].size, rng, settle
            )
            guesses.update(zip((name for name, _ in pool), np.split(shares, len(pool))))
        joint = {}
        for node, part in self.parts.items():
            own = np.ones((count, 1))
            for name in part.hidden:
                own = (own[:, :, None] * guesses[name][:, None]).reshape(count, -1)
            joint[node] = own
        return joint

    def parameter_count(self, shaped: bool) -> int:
        """Return the free parameters of the Gaussian and softmax families; if `shaped`, one more a density."""
        total = 0
        for group in self.groups:
            family = self.parts[group[0]].family
            slopes, states = len(family.continuous_parents), family.child.states
            combinations = prod(parent.states.size for parent in family.discrete_parents if parent.states)
            if states is None:
                total += combinations * (slopes + 1 + shaped + (group[0] not in self.shared_variance[1:]))
            else:
                total += (states.size - 1) * (combinations + slopes)
        return total


def _share_variance(pilots: Sequence[LocalPilot | None], nodes: Sequence[Hashable]) -> None:
    densities = [pilot.density.pilots[0] for pilot in pilots if pilot and pilot.density]
    gaussians = [density for density in densities if isinstance(density, ConditionalGaussian)]
    parents = {tuple(p.name for p in pilot.parents if p.states) for pilot in pilots if pilot}
    if len(gaussians) < len(nodes) or len(parents) > 1 or len({len(own.sds) for own in gaussians}) > 1:
        raise ValueError(
            f"To share a variance, {list(nodes)} must be continuous, untied, and have the same discrete parents, "
            "one of them latent."
        )
    pooled = np.sqrt(
        np.average([own.sds**2 for own in gaussians], axis=0, weights=[own.rows for own in gaussians])
    )
    for own in gaussians:
        own.sds = pooled


def _coordinates(columns: list[Column], count: int) -> np.ndarray:
    """Return (row, coordinate) points: numbers as they are, and states as indicators. Empty cells are NaN."""
    parts = [np.zeros((count, 0))]
    for column in columns:
        values = column.values[:, None]
        parts.append(
            values if column.states is None else (values == np.arange(column.states.size)) + 0 * values
        )
    return np.concatenate(parts, axis=1)


def _soft_clusters(
    points: np.ndarray, weights: np.ndarray, size: int, rng: np.random.Generator, settle: bool
) -> np.ndarray:
    """Return (row, class) shares from distances to k-means centres, with a little noise to break any tie."""
    logits = 0.3 * rng.gumbel(size=(size, len(points)))
    if points.shape[1] and len(points) >= size:
        present = np.isfinite(points) * weights[:, None]
        points = np.nan_to_num(points - (np.nan_to_num(points) * present).sum(axis=0) / present.sum(axis=0))
        sds = np.sqrt((points**2 * present).sum(axis=0) / present.sum(axis=0))
        # Clipping keeps an outlier from becoming a class of its own.
        points = np.clip(points / np.where(sds > 0, sds, 1.0), -3, 3)
        centres = kmeans_plusplus(points, size, sample_weight=weights, random_state=int(rng.integers(2**31)))[
            0
        ]
        for _ in range(10 if settle else 1):
            nearest = ((centres**2).sum(axis=1)[:, None] - 2 * centres @ points.T).argmin(axis=0)
            members = (nearest == np.arange(size)[:, None]) * weights + 1e-12
            centres = members @ points / members.sum(axis=1, keepdims=True)
        centres = centres[np.argsort(centres[:, 0], kind="stable")]
        distances = (points**2).sum(axis=1) + (centres**2).sum(axis=1)[:, None] - 2 * centres @ points.T
        within = weights @ distances.min(axis=0) / weights.sum() / points.shape[1]
        logits -= np.minimum(distances - distances.min(axis=0), 12 * (within + 1e-3)) / (2 * within + 2e-3)
    else:
        logits *= 5
    return softmax(logits)[0].T
