"""The loop of exact EM, which raises the log-posterior of tables whose knots and priors are frozen."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from pgmpy.parameter_estimator import DiscreteBayesianEstimator
from tqdm.auto import tqdm

from ..bases import States
from ..data import Table
from ..engine import Term
from ..inference.part import TooCostlyError
from ..learners.frequencies import smoothing
from .counting import Counter
from .problem import Problem
from .warm_start import CPDs

# A pilot has already seen the rows. As a prior it counts for this many times a column's rows, plus a floor.
_PILOT_STRENGTH, _PILOT_FLOOR = 10.0, 100.0
# Of a censored column it has seen only imputed values, so the censored likelihood gets an equal say.
_CENSORED_STRENGTH = 1.0


def _chosen_prior(estimator: DiscreteBayesianEstimator, node: Hashable, size: int) -> float:
    """Return the pseudo-count that pgmpy's estimator gives each of a table's `size` entries."""
    kind = estimator.prior_type.lower()
    setting = {"k2": 1.0, "bdeu": estimator.equivalent_sample_size}.get(kind, estimator.pseudo_counts)
    count = np.asarray(setting[node] if isinstance(setting, Mapping) else setting, dtype=float)
    if count.ndim:
        raise ValueError(
            f"EM takes one number as the pseudo-count of {node!r}; for a whole table use `priors`."
        )
    return float(count) / (size if kind == "bdeu" else 1)


def _prior(settings: Any, term: Term, table: np.ndarray, counts: np.ndarray, rows: Table) -> np.ndarray:
    """Return the pseudo-counts of a term, from its first `table` and expected `counts`."""
    node, chosen = term.variables[0], settings.m_step_estimator
    if not all(isinstance(axis, States) for axis in term.axes) or node in (settings.priors or ()):
        censored = node in rows.columns and rows.columns[node].censored.any()
        return table * (
            (_CENSORED_STRENGTH if censored else _PILOT_STRENGTH) * counts.sum(axis=0) + _PILOT_FLOOR
        )
    if isinstance(chosen, DiscreteBayesianEstimator):
        return np.full(counts.shape, _chosen_prior(chosen, node, counts.size))
    return smoothing(counts) if settings.smoothing and chosen is None else np.zeros(counts.shape)


def exact_steps(
    settings: Any, problem: Problem, cpds: CPDs, progress: tqdm
) -> tuple[CPDs, list[float], bool]:
    """Return the moved CPDs, the objective after each step, and whether it settled, for a `HybridEM`'s `settings`.

    Only CPDs that are one table move: Gaussians and regressions stay as they are.
    """
    single = [group for group in problem.groups if len(getattr(cpds[group[0]], "terms", ())) == 1]
    groups = [group for group in single if settings.method != "gaussian" or not cpds[group[0]].domains]
    try:
        counter = Counter(problem.network(cpds), problem.table, groups)
    except TooCostlyError:
        counter = Counter(problem.network(cpds, as_tables=True), problem.table, groups)
    tables = counter.probabilities()
    counts, objective = counter.expect(tables)
    priors = [_prior(settings, *own, problem.table) for own in zip(counter.firsts, tables, counts)]

    def log_prior(tables: list[np.ndarray]) -> float:
        return sum(
            float(np.vdot(own, np.log(np.maximum(table, 1e-300)))) for own, table in zip(priors, tables)
        )

    plain = not settings.smoothing or settings.m_step_estimator is not None
    enough = -np.inf if plain else settings.tol * problem.table.weights.sum()
    # A start with zeros has no prior density; the prior is then measured from where it is greatest.
    offset = log_prior([np.where(table > 0, table, 1.0) for table in tables])
    trace, settled = list[float](), False
    while not settled and len(trace) < settings.max_iter:
        totals = [own + prior + 1e-300 for own, prior in zip(counts, priors)]
        previous, tables = tables, [total / total.sum(axis=0) for total in totals]
        counts, likelihood = counter.expect(tables)
        last, objective = objective, likelihood + log_prior(tables) - offset
        trace.append(objective)
        progress.update()
        change = max((np.abs(new - old).max() for new, old in zip(tables, previous)), default=0.0)
        settled = bool(change <= settings.atol or (len(trace) > 1 and objective - last < enough))
    moved = {node: cpds[node].copy() for group in groups for node in group}
    for node, cpd in moved.items():
        cpd.terms = (counter.term(node, tables),)
    return {**cpds, **moved}, trace, settled
