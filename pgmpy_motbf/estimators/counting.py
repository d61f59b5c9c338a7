"""Exact EM on the tables of a network whose knots and priors are frozen: each step is a set of expected counts."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from pgmpy.parameter_estimator import DiscreteBayesianEstimator
from tqdm.auto import tqdm

from ..bases import States
from ..data import Table
from ..data.labels import listed
from ..engine import ROWS, Points, Term, condition, restrict, row_design, scaled
from ..inference.network import Network
from ..inference.part import TooCostlyError
from ..inference.question import ImpossibleEvidenceError
from ..inference.rows.by_routes import fixed_terms, parts
from ..inference.rows.groups import blocks, group_rows
from ..inference.rows.hubs import find_hub, normalised, state_logs
from ..learners.frequencies import smoothing
from .driver import Run, iterate
from .problem import CPDs, Problem

Tables = list[np.ndarray]
"""For each group, the probability of each function of the child (first axis) given each function of each parent."""

# A pilot has already seen the rows. As a prior it counts for this many times a column's rows, plus a floor.
_PILOT_STRENGTH, _PILOT_FLOOR = 10.0, 100.0
# Of a censored column it has seen only imputed values, so the censored likelihood gets an equal say.
_CENSORED_STRENGTH = 1.0
_TINY = 1e-300


def exact_steps(problem: Problem, cpds: CPDs, progress: tqdm) -> Run[CPDs]:
    """Run MAP-EM from `cpds`: each table becomes its expected counts plus its Dirichlet pseudo-counts, normalised.

    Only CPDs that are one table move: Gaussians and regressions stay as they are.
    """
    settings = problem.settings
    single = [group for group in problem.groups if len(getattr(cpds[group[0]], "terms", ())) == 1]
    groups = [group for group in single if not (problem.is_gaussian and cpds[group[0]].domains)]
    counter = ExpectedCounts(problem.network(cpds), problem.table, groups)
    try:
        counts = counter.expect(counter.probabilities())[0]
    except TooCostlyError:
        counter = ExpectedCounts(problem.network(cpds, as_tables=True), problem.table, groups)
        counts = counter.expect(counter.probabilities())[0]
    tables = counter.probabilities()
    priors = [_pseudo_counts(problem, *each) for each in zip(counter.firsts, tables, counts)]

    def log_prior(tables: Tables) -> float:
        return sum(float(np.vdot(prior, np.log(np.maximum(p, _TINY)))) for prior, p in zip(priors, tables))

    # A start with zeros has no prior density; the prior is then measured from where it is greatest.
    offset = log_prior([np.where(table > 0, table, 1.0) for table in tables])

    def step(state: tuple[Tables, Tables]) -> tuple[tuple[Tables, Tables], float]:
        progress.update()
        totals = [count + prior + _TINY for count, prior in zip(state[1], priors)]
        tables = [total / total.sum(axis=0) for total in totals]
        counts, log_likelihood = counter.expect(tables)
        return (tables, counts), log_likelihood + log_prior(tables) - offset

    def is_still(before: tuple[Tables, Tables], after: tuple[Tables, Tables]) -> bool:
        return all(np.abs(new - old).max() <= settings.atol for new, old in zip(after[0], before[0]))

    as_pgmpy = not settings.smoothing or settings.m_step_estimator is not None
    enough = 0.0 if as_pgmpy else settings.tol * problem.table.weights.sum()
    run = iterate(step, Run((tables, counts)), settings.max_iter, enough, is_still)
    moved = {}
    for node, term in counter.terms(run.state[0]).items():
        moved[node] = cpds[node].copy()
        moved[node].terms = (term,)
    return Run(cpds | moved, run.trace, run.converged)


def _pseudo_counts(problem: Problem, term: Term, table: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the Dirichlet prior of a term, from its first `table` and expected `counts`."""
    node, estimator, columns = term.variables[0], problem.settings.m_step_estimator, problem.table.columns
    if not all(isinstance(axis, States) for axis in term.axes) or node in problem.priors:
        strength = _CENSORED_STRENGTH if node in columns and columns[node].censored.any() else _PILOT_STRENGTH
        return table * (strength * counts.sum(axis=0) + _PILOT_FLOOR)
    if not isinstance(estimator, DiscreteBayesianEstimator):
        smoothed = problem.settings.smoothing and estimator is None
        return smoothing(counts) if smoothed else np.zeros(counts.shape)
    kind = estimator.prior_type.lower()
    setting = {"k2": 1.0, "bdeu": estimator.equivalent_sample_size}.get(kind, estimator.pseudo_counts)
    count = np.asarray(setting[node] if isinstance(setting, Mapping) else setting, dtype=float)
    if count.ndim:
        raise ValueError(
            f"EM takes one number as the pseudo-count of {node!r}; for a whole table use `priors`."
        )
    return np.full(counts.shape, count / (counts.size if kind == "bdeu" else 1))


class _Batch(NamedTuple):
    """Some `rows` with the same unknowns, in one `component` of the network.

    `fixed` returns the terms that do not move at those rows, and their log scale.
    """

    rows: np.ndarray
    component: Any
    points: Points
    fixed: Callable[[], tuple[list, np.ndarray | float]]


@dataclass(frozen=True)
class ExpectedCounts:
    """The exact E-step over a `table`, for the single-table CPDs of the nodes in `groups`.

    It raises `TooCostlyError` if one of them meets a law at a continuous unknown, or the laws need sampling.
    """

    network: Network
    table: Table
    groups: Sequence[Sequence[Hashable]]

    @cached_property
    def _start(self) -> dict[Hashable, Term]:
        return {node: self.network.terms[node][0] for group in self.groups for node in group}  # type: ignore[misc]

    @property
    def firsts(self) -> list[Term]:
        """The term of the first node of each group, as the network has it."""
        return [self._start[group[0]] for group in self.groups]

    def probabilities(self) -> Tables:
        """Return the tables as the network has them."""
        return [term.coefs * _integrals(term) for term in self.firsts]

    def terms(self, tables: Tables) -> dict[Hashable, Term]:
        """Return each node's term for other `tables`."""
        coefs = [table / _integrals(term) for table, term in zip(tables, self.firsts)]
        return {v: self._start[v].with_coefs(new) for group, new in zip(self.groups, coefs) for v in group}

    @cached_property
    def hub(self) -> Any:
        """A discrete node given which the rows fall apart into small components, or None."""
        return find_hub(self.network, self.table.columns, len(self.table.weights))

    @cached_property
    def _batches(self) -> list[_Batch]:
        network, columns, moving = self.network, self.table.columns, set(self._start.values())
        batches = []
        for group in group_rows(network, columns, len(self.table.weights), hub=self.hub):
            if network.are_tables(group.component.nodes):
                for block in blocks(network, columns, group):
                    points = Points(block.points)
                    others = partial(condition, [term for term in block.terms if term not in moving], points)
                    batches.append(_Batch(block.rows, group.component, points, others))
                continue
            for places, part in parts(network, columns, group, set()):
                # Laws need quadrature, which is worth doing only once.
                laws = cache(partial(fixed_terms, part, self._start))
                batches.append(_Batch(group.rows[places], group.component, Points(part.points), laws))
        return batches

    def expect(self, tables: Tables) -> tuple[Tables, float]:
        """Return each group's expected counts, and the log-likelihood."""
        current = self.terms(tables)
        messages, logs = self._hub_messages(current)
        counts = {node: np.zeros(term.coefs.shape) for node, term in current.items()}
        for at, batch in enumerate(self._batches):
            moving, terms, log_scale = _at_rows(batch, current)
            weights = self.table.weights[batch.rows]
            posteriors = [weights] * len(moving)
            if terms and (batch.component.hidden or len(terms) > len(moving)):
                terms += [messages[at]] if at in messages else []
                posteriors, log_total = self.network.integrator.expected_counts(
                    terms, range(len(moving)), weights
                )
                log_scale = log_scale + log_total
            if not (np.isfinite(log_scale).all() and np.isfinite(logs[batch.rows]).all()):
                raise ImpossibleEvidenceError(
                    f"Some rows are impossible under the given CPDs of {listed(batch.component.nodes, 8)}. Correct the "
                    "rows, or give those CPDs no zeros."
                )
            logs[batch.rows] += 0.0 if at in messages else log_scale
            for (node, part), posterior in zip(moving.items(), posteriors):
                counts[node] += _counts(posterior, part, current[node], batch.points)
        totals = [np.sum([counts[node] for node in group], axis=0) for group in self.groups]
        return totals, float(self.table.weights @ logs)

    def _hub_messages(self, current: Mapping[Hashable, Term]) -> tuple[dict[int, Term], np.ndarray]:
        """Return the hub's message to each batch that holds it, by place, and each row's log total over those."""
        hub, logs, incoming = self.hub, np.zeros(len(self.table.weights)), {}
        if hub is None:
            return {}, logs
        gathered = hub.known()
        for at, batch in enumerate(self._batches):
            if hub.name in batch.component.hidden:
                _, terms, log_scale = _at_rows(batch, current)
                term, log_total = self.network.integrator.integrate(terms, [hub.name])
                logs[batch.rows] += log_scale + log_total
                incoming[at] = state_logs(term)
                gathered[batch.rows] += incoming[at]
        belief, totals = normalised(gathered)
        messages = {at: hub.message(belief[self._batches[at].rows], sent) for at, sent in incoming.items()}
        return messages, logs + totals


def _integrals(term: Term) -> np.ndarray:
    return term.axes[0].integrals.reshape(-1, *(1,) * (len(term.axes) - 1))


def _at_rows(batch: _Batch, current: Mapping[Hashable, Term]) -> tuple[dict, list, np.ndarray | float]:
    """Return the `current` terms at a batch's rows; all its terms, scaled, with those first; and the log scale."""
    fixed, logs = batch.fixed()
    nodes = [node for node in batch.component.nodes if node in current]
    moving: dict = dict(zip(nodes, restrict([current[node] for node in nodes], batch.points, fold=False)))
    pairs = [scaled(term) if ROWS in term.variables else (term, 0.0) for term in moving.values()]
    return moving, [term for term, _ in pairs] + fixed, sum((scale for _, scale in pairs), logs)


def _counts(posterior: np.ndarray, part: Term, term: Term, points: Points) -> np.ndarray:
    """Return the expected counts of a term's coefficients, from the `posterior` of those of its `part` at the rows.

    The count of a coefficient c is c times the derivative of the log-likelihood in c, here by the chain rule.
    """
    if ROWS not in part.variables:
        return posterior
    design, free = row_design(term, points)
    order = [at for at in range(len(term.axes)) if at not in free] + free
    by_part = (posterior / (part.coefs + (part.coefs == 0))).reshape(len(posterior), -1)
    gradient = (design.T @ by_part).reshape([term.coefs.shape[at] for at in order])
    return term.coefs * gradient.transpose(np.argsort(order))
