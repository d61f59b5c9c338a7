"""Updating a fitted network with more rows.

A free-form density has no summary shorter than its rows. So a model remembers a bounded sample of them while it
is in memory, and where it has none, rows drawn from its own CPDs stand in.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD

from ..data import Column, Table, decode, encode, frame
from ..data.labels import find_columns
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from ..inference.network import Network
from ..learners.frequencies import count_table
from .base import Memory
from .em import HybridEM
from .hybrid import HybridEstimator
from .reading import read_problem

# Rows drawn for each earlier one, within bounds: their own noise would add up over the updates.
_DRAWS_A_ROW, _MIN_DRAWS, _MAX_DRAWS = 10, 2000, 40_000


def _settings(model: Any, memory: Memory | None, n_jobs: int) -> dict[str, Any]:
    """Return the settings that go on as the model was fitted. CPDs that are formulas stay as they are."""
    types = {
        "discrete": None,
        "continuous": list(model.domains),
        "state_names": model.states,
        "n_jobs": n_jobs,
    }
    if memory is not None:
        return {**memory.settings, **types, "fixed": list(memory.settings["fixed"] or ())}
    details = {cpd.variable: cpd.details for cpd in model.cpds if isinstance(cpd, MoTBFCPD)}
    first = next((own for own in details.values() if "method" in own), {})
    return {
        **types,
        "method": first.get("method", "auto"),
        "basis": first.get("basis", "polynomial"),
        "domains": {
            node: own["declared_domain"] for node, own in details.items() if "declared_domain" in own
        },
        "fixed": [cpd.variable for cpd in model.cpds if not isinstance(cpd, TabularCPD | MoTBFCPD)],
    }


def _updated_table(network: Network, table: Table, node: Hashable, earlier: float) -> TabularCPD | MoTBFCPD:
    """Return pgmpy's update: the present table, times `earlier`, is the Dirichlet prior."""
    present: Any = network.terms[node][0]
    totals = count_table(table.family(node, present.variables[1:])).coefs + earlier * present.coefs
    return as_tabular(MoTBFCPD(node, [present.with_coefs(totals / totals.sum(axis=0))]))


def _cells(column: Column) -> pd.Series:
    """Return a typed column as a user would have written it."""
    cells = pd.Series(column.values if column.states is None else decode(column.values, column.states))
    return cells if column.intervals is None else cells.astype(object).mask(column.censored, column.intervals)


def updated(
    model: Any, memory: Memory | None, data: pd.DataFrame, earlier: float | None, n_jobs: int
) -> tuple[list[Any], Memory | None]:
    """Return the CPDs of a fit to `data` and to earlier rows that weigh `earlier` in all, and what to remember."""
    network, settings = model.compiled(), _settings(model, memory, n_jobs)
    observed = list(memory.table.columns) if memory else [node for node in model if node not in model.latents]
    find_columns(data, observed, required=True)
    columns = encode(data, {node: network.axes[node] for node in observed})
    earlier = len(data) if earlier is None else earlier
    if not len(data) or not 0 < earlier < np.inf:
        raise ValueError(
            f"An update needs rows, and `n_prev_samples` above zero; got {len(data)} and {earlier}."
        )
    new, kept = Table(columns, np.ones(len(data))), {node: model.get_cpds(node) for node in settings["fixed"]}
    if not (model.latents or new.has_gaps or settings.get("tied")):
        tabular = [
            cpd.variable for cpd in model.cpds if isinstance(cpd, TabularCPD) and cpd.variable not in kept
        ]
        kept.update({node: _updated_table(network, new, node, earlier) for node in tabular})
    if len(kept) == len(model):
        return [kept[node] for node in model], None
    if memory is None:
        count = int(np.clip(_DRAWS_A_ROW * earlier, _MIN_DRAWS, _MAX_DRAWS))
        # Another seed for each update, or the same chance features would be learned again and again.
        old, shares = model.simulate(count, seed=int(earlier)), np.ones(count)
    else:
        old = {node: _cells(column) for node, column in memory.table.columns.items()}
        shares = memory.table.weights
    rows = frame(
        {node: pd.concat([_cells(columns[node]), old[node]], ignore_index=True) for node in observed}
    )
    starts = {cpd.variable: cpd for cpd in model.cpds if cpd.variable not in settings["fixed"]}
    if model.latents:
        estimator: Any = HybridEM(**{**settings, "init_cpds": starts})
    else:
        estimator = HybridEstimator(
            **{name: settings[name] for name in HybridEstimator.get_param_names() if name in settings}
        )
    problem = read_problem(model, rows, np.append(new.weights, shares * (earlier / shares.sum())), estimator)
    # Reading takes small weights for shares of the rows, but these are counts.
    weights = problem.table.weights * min((len(data) + earlier) / problem.table.weights.sum(), 1.0)
    estimator.solve(replace(problem, table=replace(problem.table, weights=weights)))
    return [kept.get(cpd.variable, cpd) for cpd in estimator.parameters_], estimator.memory_
