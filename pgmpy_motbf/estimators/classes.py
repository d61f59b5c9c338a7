"""Finding hidden classes: EM on the pilots themselves, before any table of polynomials is written."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..data import Family, Table
from ..engine import ROW_AXIS, ROWS, Integrator, Term
from ..inference.network import Network
from ..inference.rows.groups import log_densities
from ..learners.auto.extent import Extent, find_extents
from ..learners.softmax import softmax
from .class_fitters import ByLatents, HiddenFamily, Latents, PilotFitter, fitters_of, with_one_variance
from .class_pilots import Freedom, winsorised
from .driver import Run, iterate
from .kmeans import kmeans_starts, split_merge_starts
from .problem import CPDs, Problem, concatenated

# Mixtures cross long plateaus, so Gaussian classes are taken to this share of `tol`.
_GAUSSIAN_TOL = 0.1
# Steps after which only the best of the starts goes on, and the most steps for skewed classes.
_TRIAL_STEPS, _ONE_PEAK_STEPS = 15, 30
# Nats by which a later start must lead, so that equal answers keep the first one's labels.
_TIE = 0.01
# The steps that rank split-and-merge moves, the nats that one must gain, and the failures that end them.
_MOVE_STEPS, _MOVE_GAIN, _FAILED_MOVES = 4, 1.0, 2
# Rows for each class that tell good starts from bad ones as well as all the rows of a large table would.
_TRIAL_ROWS = 1500


def find_classes(
    problem: Problem, table: Table, previous: Network | None, progress: tqdm
) -> tuple[Run[CPDs], float]:
    """Fit every CPD to `table`, from the classes of a `previous` network or afresh. Also return the BIC.

    Free densities would swallow one another. So classes are found as Gaussians, then get skew and long tails, and
    take any shape only in the last M-step.
    """
    em = ClassEM(problem, table if problem.is_gaussian else winsorised(table))
    _check_shared_variance(em)
    em, starts = _starts(em, previous, progress)
    run = _best_gaussian_run(em, starts, progress)
    shaped = not problem.is_gaussian and any(not c.states for family in em.observed for c in family.columns)
    if shaped:
        skewed = em.iterate(run, _ONE_PEAK_STEPS, Freedom.ONE_PEAK)
        run, em = replace(skewed, converged=skewed.converged or run.converged), ClassEM(problem, table)
        numbers = [node for node in em.groups if node not in problem.states]
        pilots = {v: em.pilot_fitter(v, Freedom.FREE).fit(run.state) for v in numbers}
    else:
        shared = problem.shared_variance
        pilots = with_one_variance({v: em.pilot_fitter(v, Freedom.GAUSSIAN).fit(run.state) for v in shared})
    cpds = problem.learn(problem.families(table, em.weighted_families(run.state)), pilots, final=False)
    bic = run.trace[-1] - 0.5 * float(np.log(table.weights.sum())) * em.parameter_count(shaped)
    return Run(cpds, run.trace, run.converged), bic


def _starts(em: "ClassEM", previous: Network | None, progress: tqdm) -> tuple["ClassEM", list[ByLatents]]:
    """Return `em` with its fixed CPDs, and the posteriors to start from: those of known CPDs, or of k-means."""
    problem, settings = em.problem, em.problem.settings
    rng = np.random.default_rng(settings.seed or 0)
    given = settings.init_cpds if isinstance(settings.init_cpds, Mapping) else {}
    fixed = [node for node in em.families if node in problem.fixed]
    known = [node for node in em.families if previous or node in given or node in fixed]
    if known:
        network = previous
        if network is None:
            # Given CPDs become terms only within a whole network.
            families = problem.families(em.table, em.weighted_families(em.kmeans(1, rng)[0]))
            network = problem.network({**problem.learn(families, final=False), **given})
        em = replace(em, fixed_logs=em.logs_under(network, fixed))
        starts = [em.expect(em.logs_under(network, known))[0]]
        return em, starts if len(known) > len(fixed) else starts + em.kmeans(settings.n_init, rng)
    count, few = len(em.table.weights), _TRIAL_ROWS * max(states.size for states in problem.classes.values())
    if count < 2 * few or any(family.present.mean() <= 0.5 for family in em.families.values()):
        return em, em.kmeans(settings.n_init, rng)
    head = ClassEM(problem, em.table.take(slice(few)))
    found = _best_gaussian_run(head, head.kmeans(settings.n_init, rng), progress).state
    # The other rows have no weight in the first M-step.
    return em, [{latents: np.pad(p, [(0, 0), (0, count - few)]) for latents, p in found.items()}]


def _best_gaussian_run(em: "ClassEM", starts: Sequence[ByLatents], progress: tqdm) -> Run[ByLatents]:
    """Try each start for a few steps, take the best to its end, and try to improve it by splits and merges."""
    most, runs = em.problem.settings.max_iter, [em.iterate(Run(start), _TRIAL_STEPS) for start in starts]
    progress.update(sum(len(run.trace) for run in runs))
    best = max(runs, key=lambda run: run.trace[-1] - _TIE * (run is not runs[0]))
    best = best if best.converged else em.iterate(best, most - _TRIAL_STEPS)
    # A single start is one that was given, or found earlier, and its classes keep their places.
    if len(starts) == 1 or em.fixed_logs or len(em.problem.classes) > 1:
        return best
    return _split_and_merge(em, best, progress)


def _split_and_merge(em: "ClassEM", run: Run[ByLatents], progress: tqdm) -> Run[ByLatents]:
    """Move classes from where two share a cluster to where one covers two, which EM's steps never do."""
    [latents], settings, failures = run.state, em.problem.settings, 0
    rng = np.random.default_rng(settings.seed or 0)
    while failures < _FAILED_MOVES:
        starts = split_merge_starts(em.problem, em.table, run.state[latents], failures, rng)
        if not (trials := [em.iterate(Run({latents: start}), _MOVE_STEPS) for start in starts]):
            break
        best = em.iterate(max(trials, key=lambda trial: trial.trace[-1]), _TRIAL_STEPS)
        progress.update(len(best.trace))
        if best.trace[-1] > run.trace[-1] + _MOVE_GAIN:
            run, failures = em.iterate(best, settings.max_iter), 0
        else:
            failures += 1
    return run


@dataclass(frozen=True)
class ClassEM:
    """EM over the discrete latents of a `problem`, on a `table`. A row with an empty cell is left out of its families.

    `fixed_logs` are the log densities of the families whose CPDs are fixed.
    """

    problem: Problem
    table: Table
    fixed_logs: list[tuple[Latents, np.ndarray]] = field(default_factory=list)

    @cached_property
    def families(self) -> dict[Hashable, HiddenFamily]:
        """The family of each node that has a latent member, and columns for the others."""
        problem, found = self.problem, {}
        for node in problem.model:
            members = problem.members(node)
            latents = {name: problem.classes[name] for name in members if name in problem.classes}
            if latents and all(name in latents or name in self.table.columns for name in members):
                found[node] = HiddenFamily(members, latents, self.table)
        return found

    @cached_property
    def groups(self) -> dict[Hashable, list[HiddenFamily]]:
        """The `families` that are learned, by the first of the nodes that are tied together."""
        return {g[0]: [self.families[v] for v in g] for g in self.problem.groups if g[0] in self.families}

    @cached_property
    def observed(self) -> list[Family]:
        """The rows of each group, with each latent in its first state."""
        return [concatenated([family.observed for family in group]) for group in self.groups.values()]

    @cached_property
    def _extents(self) -> dict[Hashable, Extent]:
        return find_extents(self.observed, natural_bounds=True)

    def pilot_fitter(self, node: Hashable, freedom: Freedom) -> PilotFitter:
        """Return the general M-step of a group, with at most this `freedom`."""
        return PilotFitter(self.groups[node], self._extents.get(node), freedom)

    def _fitters(self, freedom: Freedom) -> list[Any]:
        quick, others = fitters_of(self.groups, freedom, self.problem.shared_variance)
        return [*quick, *(self.pilot_fitter(node, freedom) for node in others)]

    @cached_property
    def _gaussian_fitters(self) -> list[Any]:
        return self._fitters(Freedom.GAUSSIAN)

    def iterate(self, run: Run[ByLatents], steps: int, freedom: Freedom = Freedom.GAUSSIAN) -> Run[ByLatents]:
        """Go on from `run` for up to so many `steps`, and never more than `max_iter`."""
        settings, gaussian = self.problem.settings, freedom is Freedom.GAUSSIAN
        fitters = self._gaussian_fitters if gaussian else self._fitters(freedom)

        def step(posteriors: ByLatents) -> tuple[ByLatents, float]:
            refitted = [logs for fitter in fitters for logs in fitter.step(posteriors)]
            return self.expect(refitted + self.fixed_logs)

        enough = settings.tol * self.table.weights.sum() * (_GAUSSIAN_TOL if gaussian else 1)
        return iterate(step, run, min(steps, settings.max_iter), enough)

    def expect(self, logs: Iterable[tuple[Latents, np.ndarray]]) -> tuple[ByLatents, float]:
        """The E-step: return the posteriors and the log-likelihood. A family that has no `logs` says nothing."""
        weights, summed = self.table.weights, ByLatents()
        for latents, densities in logs:
            summed[latents] = summed[latents] + densities if latents in summed else densities
        posteriors, log_totals = {}, 0.0
        for latents, size in self._joint_sizes.items():
            joint = summed[latents] if latents in summed else np.zeros((size, len(weights)))
            posteriors[latents], log_total = softmax(joint)
            log_totals = log_totals + log_total
        if len(posteriors) > 1:
            # Families with different latents are joined by variable elimination.
            integrator, terms = self._integrator, [self._term(*each) for each in posteriors.items()]
            found, log_total = integrator.expected_counts(terms, range(len(terms)), np.ones(len(weights)))
            posteriors = {latents: p.reshape(len(weights), -1).T for latents, p in zip(posteriors, found)}
            log_totals = log_totals + log_total
        return posteriors, float(weights @ log_totals)

    @cached_property
    def _joint_sizes(self) -> dict[Latents, int]:
        return {family.latents: family.size for family in self.families.values()}

    @cached_property
    def _integrator(self) -> Integrator:
        return Integrator(0.0, self.problem.model.max_memory)

    def _term(self, latents: Latents, values: np.ndarray) -> Term:
        axes = [self.problem.classes[name] for name in latents]
        return Term((ROWS, *latents), (ROW_AXIS, *axes), values.T.reshape(-1, *(axis.size for axis in axes)))

    def logs_under(self, network: Network, nodes: Iterable[Hashable]) -> list[tuple[Latents, np.ndarray]]:
        """Return the log densities of some `nodes` under their CPDs in `network`."""
        return [
            family.on_table(log_densities(network, node, {c.name: c.values for c in family.copies.columns}))
            for node, family in ((node, self.families[node]) for node in nodes)
        ]

    def weighted_families(self, posteriors: ByLatents) -> dict[Hashable, Family]:
        """Return the family of each node that is learned and has a latent member, weighted by the `posteriors`."""
        families = (family for group in self.groups.values() for family in group)
        return {f.members[0]: replace(f.copies, weights=f.weights(posteriors)) for f in families}

    def kmeans(self, count: int, rng: np.random.Generator) -> list[ByLatents]:
        """Return so many first posteriors, in which the latents are independent."""

        def joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return (first[:, None] * second).reshape(-1, second.shape[1])

        return [
            {latents: reduce(joint, [start[name] for name in latents]) for latents in self._joint_sizes}
            for start in kmeans_starts(self.problem, self.table, count, rng)
        ]

    def parameter_count(self, shaped: bool) -> int:
        """Return the free parameters of the Gaussian and softmax families; if `shaped`, one more a density."""
        total, shared = 0, self.problem.shared_variance
        for node, family in zip(self.groups, self.observed):
            slopes, states = len(family.continuous_parents), family.child.states
            combinations = prod(parent.states.size for parent in family.parents if parent.states)
            if states is None:
                total += combinations * (slopes + 1 + shaped + (node not in shared[1:]))
            else:
                total += (states.size - 1) * (combinations + slopes)
        return total


def _check_shared_variance(em: ClassEM) -> None:
    nodes = em.problem.shared_variance
    families = [em.families[v].observed for v in nodes if v in em.groups and v not in em.problem.states]
    parents = {tuple(c.name for c in family.parents if c.states or c.recording.atoms) for family in families}
    if len(families) < len(nodes) or len(parents) > 1:
        raise ValueError(
            f"To share a variance, {nodes} must be continuous, untied, and have the same discrete parents, "
            "one of them latent."
        )
