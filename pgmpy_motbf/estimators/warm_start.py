"""The start of EM: impute the gaps, find the hidden classes and fit smooth CPDs, a few times over."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..cpds import RegressionLaw
from ..data import Table
from ..inference.network import Network
from ..inference.rows.table import answer_rows
from .classes import find_classes
from .driver import Run, iterate
from .imputation import posterior_draws, regression_draws, selected_by_children
from .problem import CPDs, Problem

# Rounds of imputing and fitting again. More would chase the noise of the draws, unless the fit is Gaussian.
_ROUNDS = 2
# For the same reason such a round must gain this many times `tol`.
_NOISY_TOL = 10
# Complete rows for each member that a family needs for a first fit of its own.
_ROWS_A_MEMBER = 10
# Draws of each gap for a Gaussian fit, which holds no rows out and so can average over them.
_GAUSSIAN_DRAWS = 8
# Nats, for each root of the rows, by which a free fit may lead through chance alone.
_CLEARLY_BETTER = 0.4
# The noise of a draw is far above this error in its posterior.
_DRAW_TOLERANCE = 5e-3
# Stands for the log of zero, so that two fits that both rule out a row can be compared.
_LEAST_LOG = -1e6


class WarmStart(NamedTuple):
    """The first CPDs of a problem.

    Attributes
    ----------
    cpds : dict
    table : Table
        The rows for the exact steps: the problem's or, if its gaps cannot be integrated, as they were last imputed.
    trace : list of float
        The log-likelihood after each step of the search for classes.
    converged : bool
        Whether that search, and the rounds of imputation, did.
    bic : float or None
    """

    cpds: CPDs
    table: Table
    trace: Sequence[float] = ()
    converged: bool = True
    bic: float | None = None


def warm_start(problem: Problem, progress: tqdm) -> WarmStart:
    """Return the first CPDs of a problem that has gaps or discrete latents."""
    table = problem.table
    # In an all-discrete network the exact steps see to the gaps.
    imputes = table.has_gaps and any(column.states is None for column in table.columns.values())
    selected = selected_by_children(problem) if imputes else {}
    start = _first_fit(problem, selected, progress)
    if not imputes or _only_leaves_are_censored(problem):
        return start
    if _gaps_meet_regressions(problem.network(start.cpds), table):
        # The likelihood could only be sampled too, so these rounds are not scored.
        for _ in range(_ROUNDS):
            network = _rough_network(problem, start.cpds)
            imputed = posterior_draws(network, table)
            start = start._replace(cpds=_fit(problem, imputed, progress, network).cpds, table=imputed)
        return start
    start, best = _monte_carlo_em(problem, start, progress)
    # A regression misses a relation that folds back. Where every kind of row is seen now and then, the
    # likelihood can tell, and the complete rows are a second start.
    unseen = [name for name in selected if selected[name]]
    if len(unseen) < len(selected) and not problem.is_gaussian:
        second, score = _monte_carlo_em(problem, _first_fit(problem, unseen, progress), progress)
        if score >= best + _CLEARLY_BETTER * table.weights.sum() ** 0.5:
            return second
    return start


def _first_fit(problem: Problem, selected: Collection[Hashable], progress: tqdm) -> WarmStart:
    """Fit each family to its complete rows, once censored cells and the `selected` columns are imputed.

    A family that has few complete rows takes imputed ones. The others do not, since rough draws would blur them.
    """
    table, scarce = problem.table, {}
    for node in problem.free:
        observed = [name for name in problem.members(node) if name in table.columns]
        empty = np.any([table.columns[name].empty for name in observed if name not in selected], axis=0)
        if len(table.weights) - empty.sum() < min(_ROWS_A_MEMBER * len(observed), len(table.weights) / 2):
            scarce[node] = observed
    rough = regression_draws(problem, selected, set().union(*scarce.values()))
    if problem.classes or not scarce:
        return _fit(problem, rough, progress)
    progress.update()
    given = {
        node: rough.conditional(node, problem.members(node)[1:], problem.settings.method) for node in scarce
    }
    families = problem.families(regression_draws(problem, selected, ()), given)
    return WarmStart(problem.learn(families, final=False), table)


def _fit(problem: Problem, table: Table, progress: tqdm, previous: Network | None = None) -> WarmStart:
    """Fit every CPD to `table`, with its classes found anew or starting from those of a `previous` network."""
    progress.update()
    if not problem.classes:
        return WarmStart(problem.learn(problem.families(table), final=False), problem.table)
    run, bic = find_classes(problem, table, previous, progress)
    return WarmStart(run.state, problem.table, run.trace, run.converged, bic)


def _monte_carlo_em(problem: Problem, start: WarmStart, progress: tqdm) -> tuple[WarmStart, float]:
    """Impute from the last fit and fit again while the log-likelihood rises. Return the fit, and that value."""
    settings, table, gaussian = problem.settings, problem.table, problem.is_gaussian

    def scored(cpds: CPDs) -> tuple[tuple[CPDs, Network], float]:
        network = _rough_network(problem, cpds)
        logs = answer_rows(network, table.columns, len(table.weights), n_jobs=settings.n_jobs)[0]
        return (cpds, network), float(table.weights @ np.maximum(logs, _LEAST_LOG))

    def step(state: tuple[CPDs, Network]) -> tuple[tuple[CPDs, Network], float]:
        imputed = posterior_draws(state[1], table, _GAUSSIAN_DRAWS if gaussian else 1)
        return scored(_fit(problem, imputed, progress, state[1]).cpds)

    (state, score), min_gain = scored(start.cpds), settings.tol * table.weights.sum()
    steps, min_gain = (settings.max_iter, min_gain) if gaussian else (_ROUNDS, _NOISY_TOL * min_gain)
    run = iterate(step, Run(state, [score]), steps, min_gain)
    converged = start.converged and (run.converged or not gaussian)
    return start._replace(cpds=run.state[0], converged=converged), run.trace[-1]


def _rough_network(problem: Problem, cpds: CPDs) -> Network:
    return problem.network(cpds).within(tolerance=_DRAW_TOLERANCE)


def _only_leaves_are_censored(problem: Problem) -> bool:
    """Whether the only gaps are censored cells of leaves, whose regressions have used all that is known."""
    return not (problem.is_gaussian or problem.classes) and not any(
        column.empty.any() or (column.censored.any() and problem.model.out_degree(name))
        for name, column in problem.table.columns.items()
    )


def _gaps_meet_regressions(network: Network, table: Table) -> bool:
    """Whether the family of some regression has a gap, which can then only be sampled."""
    gappy = {name for name, column in table.columns.items() if np.isnan(column.values).any()}
    return any(
        isinstance(law, RegressionLaw) and not gappy.isdisjoint([v, *law.parents])
        for v, law in network.laws.items()
    )
