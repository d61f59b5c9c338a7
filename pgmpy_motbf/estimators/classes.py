"""Finding hidden classes: EM on the pilots themselves, before any table of polynomials is written."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import prod

import numpy as np

from ..data import Family, Table
from ..engine import ROW_AXIS, ROWS, Integrator, Term
from ..inference.blocks import log_densities
from ..inference.network import Network
from ..learners.auto.clusters import Freedom
from ..learners.auto.extent import Extent, find_extents
from ..learners.auto.gaussian import ConditionalGaussian
from ..learners.auto.local import LocalPilot
from ..learners.softmax import softmax
from .driver import Climb, climb
from .guesses import Guesser
from .hidden import ByNode, CopyFitter, HiddenFamily, SumFitter
from .problem import Problem, concatenated

# A density with more continuous parents than this stays Gaussian while classes are sought.
_MAX_SHAPED_PARENTS = 3


@dataclass
class Run:
    """The state of one run: each family's posterior over its hidden members, and the pilots that gave it."""

    shares: ByNode
    pilots: dict[Hashable, LocalPilot] = field(default_factory=dict)
    trace: list[float] = field(default_factory=list)
    converged: bool = False


class ClassFinder:
    """EM over the latent nodes of a table. A family's row with an empty cell is left out of that family.

    Parameters
    ----------
    problem : Problem
    table : Table
    shared_variance : sequence
        Nodes that have one variance for each combination of their discrete parents.

    Attributes
    ----------
    given : dict
        The logs of the families whose CPDs are fixed.
    """

    def __init__(self, problem: Problem, table: Table, shared_variance: Sequence[Hashable] = ()) -> None:
        self.problem, self.table, self.shared_variance = problem, table, shared_variance
        known = {*table.columns, *problem.hidden}
        members = {node: problem.members(node) for node in problem.model}
        self.parts = {
            node: HiddenFamily(problem, table, node)
            for node, own in members.items()
            if known.issuperset(own) and not problem.hidden.keys().isdisjoint(own)
        }
        self.groups = {
            group[0]: {node: self.parts[node] for node in group}
            for group in problem.groups
            if group[0] in self.parts
        }
        self.given: ByNode = {}
        self._fitters: dict[Freedom, dict[Hashable, CopyFitter | SumFitter]] = {}
        self._integrator = Integrator(0.0, problem.model.max_memory)

    @property
    def continuous(self) -> bool:
        """Whether a family that is learned has a continuous member."""
        return any(c.states is None for node in self.groups for c in self.parts[node].observed.columns)

    @property
    def dense(self) -> bool:
        """Whether each family is present in most rows."""
        return all(len(part.observed.weights) > part.count / 2 for part in self.parts.values())

    @cached_property
    def _extents(self) -> dict[Hashable, Extent]:
        families = [
            concatenated([part.observed for part in parts.values()]) for parts in self.groups.values()
        ]
        return find_extents(families, natural_bounds=True)

    def _fitter(self, node: Hashable, freedom: Freedom) -> CopyFitter | SumFitter:
        family, parts = self.parts[node].observed, self.groups[node]
        if family.child.states or len(family.continuous_parents) > _MAX_SHAPED_PARENTS:
            freedom = Freedom.GAUSSIAN
        if freedom is Freedom.GAUSSIAN and SumFitter.serves(list(parts.values())):
            return SumFitter(parts)
        return CopyFitter(parts, self._extents.get(node), freedom)

    def families(self, shares: ByNode) -> dict[Hashable, Family]:
        """Return the weighted family of each node that is learned and has a hidden member."""
        return {
            node: part.weighted(shares[node])
            for parts in self.groups.values()
            for node, part in parts.items()
        }

    def logs_under(self, node: Hashable, network: Network) -> np.ndarray:
        """Return a node's log densities under its CPD in `network`."""
        part = self.parts[node]
        return part.from_copies(log_densities(network, node, {c.name: c.values for c in part.copies.columns}))

    def expect(self, logs: Mapping[Hashable, np.ndarray]) -> tuple[ByNode, float]:
        """The E-step: return the posteriors and the log-likelihood. A family that has no `logs` says nothing."""
        weights = self.table.weights
        summed = {part.hidden: np.zeros((prod(part.shape), 1)) for part in self.parts.values()}
        for node, own in logs.items():
            summed[self.parts[node].hidden] = summed[self.parts[node].hidden] + own
        shares, log_totals = zip(*(softmax(own) for own in summed.values()))
        shares = tuple(np.broadcast_to(own, (len(own), len(weights))) for own in shares)
        log_total = sum(log_totals, np.zeros(len(weights)))
        if len(summed) > 1:
            terms = [self._term(hidden, own) for hidden, own in zip(summed, shares)]
            found, log_rest = self._integrator.shares(terms, range(len(terms)), np.ones(len(weights)))
            shares, log_total = tuple(own.reshape(len(weights), -1).T for own in found), log_total + log_rest
        posteriors = dict(zip(summed, shares))
        return {node: posteriors[part.hidden] for node, part in self.parts.items()}, float(
            weights @ log_total
        )

    def _term(self, hidden: tuple[Hashable, ...], values: np.ndarray) -> Term:
        axes = [self.problem.hidden[name] for name in hidden]
        return Term((ROWS, *hidden), (ROW_AXIS, *axes), values.T.reshape(-1, *(axis.size for axis in axes)))

    def _fitters_for(self, freedom: Freedom) -> dict[Hashable, CopyFitter | SumFitter]:
        if freedom not in self._fitters:
            self._fitters[freedom] = {node: self._fitter(node, freedom) for node in self.groups}
        return self._fitters[freedom]

    def head(self, rows: int) -> "ClassFinder":
        """Return a finder on the first rows, whose Gaussian pilots this one can take."""
        small = ClassFinder(self.problem, self.table.take(slice(rows)), self.shared_variance)
        small._fitters[Freedom.GAUSSIAN] = {
            node: SumFitter(small.groups[node], own.form)
            if isinstance(own, SumFitter)
            else CopyFitter(small.groups[node], own.extent, own.freedom)
            for node, own in self._fitters_for(Freedom.GAUSSIAN).items()
        }
        return small

    def maximise(self, shares: ByNode, freedom: Freedom) -> dict[Hashable, LocalPilot]:
        """The M-step: return the pilot of each group, under the name of its first node."""
        pilots = {node: fitter.fit(shares) for node, fitter in self._fitters_for(freedom).items()}
        if self.shared_variance:
            pilots.update(_with_one_variance(pilots, self.shared_variance))
        return pilots

    def logs(self, pilots: Mapping[Hashable, LocalPilot], freedom: Freedom) -> ByNode:
        """Return the log densities of every family, from the `pilots` of those that are learned."""
        logs = dict(self.given)
        for node, fitter in self._fitters_for(freedom).items():
            logs.update(fitter.logs(pilots[node]))
        return logs

    def climb(self, run: Run, freedom: Freedom, steps: int, gain: float) -> Run:
        """Take up to `steps` EM steps, until one gains less than `gain` nats. A step that loses is undone."""

        def step(last: Run) -> tuple[Run, float]:
            pilots = self.maximise(last.shares, freedom)
            shares, score = self.expect(self.logs(pilots, freedom))
            return Run(shares, pilots), score

        found = climb(step, Climb(run, run.trace), steps, gain)
        return replace(found.state, trace=list(found.trace), converged=found.converged)

    @cached_property
    def _guesser(self) -> Guesser:
        return Guesser(self.problem, self.table)

    def start(self, rng: np.random.Generator, settle: bool) -> ByNode:
        """Guess the posteriors, by k-means if `settle`, or else from its seeds alone."""
        guesses = self._guesser.guess(rng, settle)

        def joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return (first[:, None] * second).reshape(-1, second.shape[1])

        return {
            node: reduce(joint, [guesses[name] for name in part.hidden]) for node, part in self.parts.items()
        }

    def moves(self, run: Run, rank: int, rng: np.random.Generator) -> list[ByNode]:
        """Return starts in which one class of `run` is merged and another split, if its classes are free to move."""
        shares = next(iter(run.shares.values()))
        if len(self.problem.hidden) > 1 or len(shares) < 3 or self.given:
            return []
        return [dict.fromkeys(self.parts, moved) for moved in self._guesser.moves(shares, rank, rng)]

    def parameter_count(self, shaped: bool) -> int:
        """Return the free parameters of the Gaussian and softmax families; if `shaped`, one more a density."""
        total = 0
        for node in self.groups:
            family = self.parts[node].observed
            slopes, states = len(family.continuous_parents), family.child.states
            combinations = prod(parent.states.size for parent in family.discrete_parents if parent.states)
            if states is None:
                total += combinations * (slopes + 1 + shaped + (node not in self.shared_variance[1:]))
            else:
                total += (states.size - 1) * (combinations + slopes)
        return total


def _with_one_variance(
    pilots: Mapping[Hashable, LocalPilot], nodes: Sequence[Hashable]
) -> dict[Hashable, LocalPilot]:
    """Return the pilots of `nodes` with their variances pooled."""
    mixtures = {node: pilot.density for node in nodes if (pilot := pilots.get(node)) and pilot.density}
    gaussians = [
        own for mixture in mixtures.values() if isinstance(own := mixture.pilots[0], ConditionalGaussian)
    ]
    parents = {tuple(parent.name for parent in pilots[node].parents if parent.states) for node in mixtures}
    if len(gaussians) < len(nodes) or len(parents) > 1 or len({len(own.sds) for own in gaussians}) > 1:
        raise ValueError(
            f"To share a variance, {list(nodes)} must be continuous, untied, and have the same discrete parents, "
            "one of them latent."
        )
    sds = np.sqrt(
        np.average([own.sds**2 for own in gaussians], axis=0, weights=[own.rows for own in gaussians])
    )
    return {
        node: replace(pilots[node], density=replace(mixture, pilots=[replace(own, sds=sds)]))
        for (node, mixture), own in zip(mixtures.items(), gaussians)
    }
