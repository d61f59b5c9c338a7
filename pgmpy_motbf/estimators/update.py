"""Updating a fitted network with more rows, without the earlier ones."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD

from ..bases import States
from ..factors import MoTBFCPD
from ..inference.network import Network
from ..learners.frequencies import count_table
from ..tables import Table, decode, encode, frame
from ..tables.labels import find_columns
from .em import HybridEM
from .hybrid import HybridEstimator
from .problem import as_tabular, read_problem

# Rows drawn for each earlier one, within bounds: their own noise would add up over the updates.
_DRAWS_A_ROW, _MIN_DRAWS, _MAX_DRAWS = 10, 2000, 40_000


def _settings(model: Any, n_jobs: int) -> dict[str, Any]:
    """Return the settings that go on as the model was fitted. CPDs that are formulas stay as they are."""
    learned = [cpd for cpd in model.cpds if isinstance(cpd, MoTBFCPD)]
    first = next((cpd.details for cpd in learned if "method" in cpd.details), {})
    return {
        "method": first.get("method", "auto"),
        "basis": first.get("basis", "polynomial"),
        "continuous": list(model.domains),
        "state_names": model.states,
        "domains": {
            cpd.variable: cpd.details["declared_domain"]
            for cpd in learned
            if "declared_domain" in cpd.details
        },
        "fixed": [cpd.variable for cpd in model.cpds if not isinstance(cpd, TabularCPD | MoTBFCPD)],
        "n_jobs": n_jobs,
    }


def _updated_table(network: Network, table: Table, node: Hashable, earlier: float) -> TabularCPD | MoTBFCPD:
    """Return pgmpy's update: the present table, times `earlier`, is the Dirichlet prior."""
    present: Any = network.terms[node][0]
    totals = count_table(table.family(node, present.variables[1:])).coefs + earlier * present.coefs
    return as_tabular(MoTBFCPD(node, [present.with_coefs(totals / totals.sum(axis=0))]))


def updated_cpds(model: Any, data: pd.DataFrame, earlier: float | None, n_jobs: int) -> list[Any]:
    """Return the CPDs of a fit to `data` and to rows drawn from `model` that weigh `earlier` in all."""
    network, observed = model.compiled(), [node for node in model if node not in model.latents]
    find_columns(data, observed, required=True)
    columns = encode(data, {node: network.axes[node] for node in observed})
    earlier = len(data) if earlier is None else earlier
    if not len(data) or not 0 < earlier < np.inf:
        raise ValueError(
            f"An update needs rows, and `n_prev_samples` above zero; got {len(data)} and {earlier}."
        )
    new, settings = Table(columns, np.ones(len(data))), _settings(model, n_jobs)
    whole = not (model.latents or new.has_gaps)
    tabular = [cpd.variable for cpd in model.cpds if whole and isinstance(cpd, TabularCPD)]
    cpds = {node: _updated_table(network, new, node, earlier) for node in tabular}
    if len(cpds) + len(settings["fixed"]) == len(model):
        return [cpds.get(cpd.variable, cpd) for cpd in model.cpds]
    count = int(np.clip(_DRAWS_A_ROW * earlier, _MIN_DRAWS, _MAX_DRAWS))
    # Another seed for each update, or the same chance features would be learned again and again.
    drawn = model.simulate(count, seed=int(earlier))
    rows = {}
    for node, column in columns.items():
        axis = network.axes[node]
        cells = pd.Series(decode(column.values, axis) if isinstance(axis, States) else column.values)
        cells = (
            cells
            if column.intervals is None
            else cells.astype(object).mask(column.censored, column.intervals)
        )
        rows[node] = pd.concat([cells, drawn[node]], ignore_index=True)
    weights = np.append(new.weights, np.full(count, earlier / count))
    starts = {cpd.variable: cpd for cpd in model.cpds if cpd.variable not in settings["fixed"]}
    estimator = HybridEM(init_cpds=starts, **settings) if model.latents else HybridEstimator(**settings)
    problem = read_problem(model, frame(rows), weights, estimator)
    # Reading takes small weights for shares of the rows, but these are counts.
    table = replace(
        problem.table, weights=problem.table.weights * (len(data) + earlier) / problem.table.weights.sum()
    )
    return [cpds.get(cpd.variable, cpd) for cpd in estimator.solve(replace(problem, table=table)).parameters_]
