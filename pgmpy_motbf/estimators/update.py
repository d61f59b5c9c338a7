"""Updating a fitted network with more rows.

The earlier rows are those that the model remembers while it is in memory. Where it has none, rows made from each
CPD's summary stand in for them, or else draws from the model.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD

from ..data import Column, Family, Table, as_frame, decode, encode, equal_rows, frame
from ..data.labels import find_columns
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from ..learners.frequencies import count_table
from ..projection.gaussian import GaussianCPD
from .base import Memory
from .em import HybridEM
from .hybrid import HybridEstimator
from .latent_units import checksum
from .problem import Problem, concatenated
from .reading import read_problem
from .record import RECORD, Records, recorded_rows, recorded_settings, records_of
from .summaries import Summary, joined, regenerate

# Rows drawn for each earlier one, within bounds: their own noise would add up over the updates.
_DRAWS_A_ROW, _MIN_DRAWS, _MAX_DRAWS = 10, 2000, 40_000
# The count of a combination of parents that was never seen, which thus keeps its column of a table.
_UNSEEN = 1e-9


def estimator_of(model: Any, memory: Memory | None, n_jobs: int) -> Any:
    """Return an estimator that goes on as the model was fitted, from its present CPDs if it has latents."""
    settings = {
        **(memory.settings if memory else recorded_settings(model)),
        "discrete": None,
        "continuous": list(model.domains),
        "state_names": model.states,
        "weighting": "counts",
        "n_jobs": n_jobs,
    }
    # A function that EM wrote is learned again, though a file does not tell it from a user's.
    marks = {node: record["law"] for node, record in model.nodes(data=RECORD, default={}) if "law" in record}
    learned = {node for node, mark in marks.items() if checksum(model.get_cpds(node)) == mark}
    settings["fixed"] = [node for node in settings["fixed"] or () if node not in learned]
    starts = {cpd.variable: cpd for cpd in model.cpds if cpd.variable not in settings["fixed"]}
    if model.latents:
        # Continuous latents come to the same scale and sign from a fresh start.
        return HybridEM(**{**settings, "init_cpds": None if model.domains.keys() & model.latents else starts})
    names = HybridEstimator.get_param_names()
    return HybridEstimator(**{name: settings[name] for name in names if name in settings})


def _updated_table(present: Any, new: Table, earlier: float, old: Table | None) -> TabularCPD | MoTBFCPD:
    """Return the posterior mean of a `present` table, which is a Dirichlet prior worth `earlier` rows.

    They are shared among the combinations of parents as the `old` rows are. Without those each has them all, as in
    pgmpy.
    """
    node, *parents = present.variables
    prior_rows: Any = earlier
    if old is not None:
        seen = count_table(old.family(node, parents)).coefs.sum(axis=0)
        prior_rows = earlier * (seen + _UNSEEN) / (seen + _UNSEEN).sum()
    totals = count_table(new.family(node, parents)).coefs + prior_rows * present.coefs
    return as_tabular(MoTBFCPD(node, [present.with_coefs(totals / totals.sum(axis=0))]))


def _cells(column: Column) -> pd.Series:
    """Return a typed column as a user would have written it."""
    cells = pd.Series(column.values if column.states is None else decode(column.values, column.states))
    return cells if column.intervals is None else cells.astype(object).mask(column.censored, column.intervals)


def _balanced(law: Any, draws: Family, rng: np.random.Generator) -> Family:
    """Return draws whose child's noise has mean zero and variance one in each state, so that a line fits them exactly.

    Each is paired with its mirror image. The noise of plain draws would add up over the updates.
    """
    half = len(draws.weights) // 2
    pairs, noise = draws.take(np.tile(np.arange(half), 2)), rng.standard_normal(half)
    states = equal_rows([parent.values[:half] for parent in draws.parents if parent.states], half)
    noise /= np.sqrt(np.bincount(states, noise**2) / np.bincount(states))[states]
    given = {parent.name: parent.codes if parent.states else parent.values for parent in pairs.parents}
    return replace(pairs, child=replace(pairs.child, values=law.quantile(np.append(noise, -noise), given)))


def _families(
    problem: Problem, new: Table, draws: Table, earlier: float
) -> tuple[dict[Hashable, Family], dict[Hashable, Summary]]:
    """Return the `new` rows with `earlier` ones that stand in better than `draws`, and the summaries that go on."""
    families, summaries, rng = {}, {}, np.random.default_rng(int(earlier))

    def family(table: Table, names: list[Hashable]) -> Family:
        child, *parents = (replace(problem.table.columns[v], values=table.columns[v].values) for v in names)
        return Family(child, tuple(parents), table.weights)

    for node in problem.free:
        members, cpd = problem.members(node), problem.model.get_cpds(node)
        summary, drawn = getattr(cpd, "details", {}).get("summary"), family(draws, members)
        if summary and (old := regenerate(summary, drawn, rng)):
            old = replace(old, weights=old.weights * earlier / summary["rows"])
            if later := joined(summary, family(new, members), earlier):
                summaries[node] = later
        elif isinstance(cpd, GaussianCPD):
            old = _balanced(problem.model._network().laws[node], drawn, rng)
            old = replace(old, weights=old.weights * earlier / old.weights.sum())
        else:
            continue
        both = concatenated([family(new, members), old])
        # Learners take the first rows for a fair sample.
        families[node] = both.take(rng.permutation(len(both.weights)))
    return families, summaries


def _read_new(model: Any, memory: Memory | None, data: pd.DataFrame, fixed: list[Hashable]) -> Table:
    """Return the new rows: the columns of the families that are learned, and any other that tells of them."""
    needed = {v for node in model if node not in fixed for v in (node, *model.predecessors(node))}
    observed = [node for node in model if node not in model.latents]
    find_columns(data, [node for node in observed if node in needed], required=True)
    axes = model._network().axes
    columns = encode(data, {node: axes[node] for node in (memory.table.columns if memory else observed)})
    return Table(columns, np.ones(len(data)))


def _simulated(model: Any, like: Table, earlier: float) -> Table:
    """Return draws from a model, with the columns of the table `like`, to stand for so many `earlier` rows."""
    count, axes = int(np.clip(_DRAWS_A_ROW * earlier, _MIN_DRAWS, _MAX_DRAWS)), model._network().axes
    # Another seed for each update, or the same chance features would be learned again and again.
    draws = model.simulate(count, seed=int(earlier), show_progress=False)
    return Table(encode(draws, {node: axes[node] for node in like.columns}), np.ones(count))


def _widened(reach: tuple[float, ...], column: Column) -> tuple[float, ...]:
    """Return a `Column.reach` that also holds the values of `column`, with the same margins."""
    floor, least, greatest, ceiling = reach
    values = column.values[np.isfinite(column.values)]
    low, high = float(values.min(initial=least)), float(values.max(initial=greatest))
    return floor + low - least, low, high, ceiling + high - greatest


def updated(
    model: Any, memory: Memory | None, data: pd.DataFrame, n_prev_samples: float | None, n_jobs: int
) -> tuple[list[Any], Records, Memory | None]:
    """Return the CPDs of a fit to `data` and to the earlier rows, the record of that fit, and what to remember."""
    data, network, estimator = as_frame(data), model._network(), estimator_of(model, memory, n_jobs)
    new, seen = _read_new(model, memory, data, estimator.fixed), recorded_rows(model)
    earlier = seen or len(data) if n_prev_samples is None else n_prev_samples
    if not len(data) or not 0 < earlier < np.inf:
        raise ValueError(
            f"An update needs rows, and `n_prev_samples` above zero; got {len(data)} and {earlier}."
        )
    rows, kept = float(earlier + len(data)), {node: model.get_cpds(node) for node in estimator.fixed}
    old = memory.table if memory else _simulated(model, new, earlier)
    complete = not (model.latents or new.has_gaps)
    if complete:
        tied = {node for group in estimator.tied or () for node in group}
        for node in set(model) - tied - kept.keys():
            if isinstance(model.get_cpds(node), TabularCPD):
                counted = old if seen and n_prev_samples is None else None
                kept[node] = _updated_table(network.terms[node][0], new, earlier, counted)
    if len(kept) == len(model):
        return [kept[node] for node in model], records_of(model, estimator.get_params(deep=False), rows), None
    cells = {v: pd.concat([_cells(t.columns[v]) for t in (new, old)], ignore_index=True) for v in new.columns}
    # No row may count for more than it was seen, or its values would pass for heaps.
    scale = earlier / old.weights.sum()
    weights = np.append(new.weights, old.weights * scale) / max(scale, 1.0)
    problem = read_problem(model, frame(cells), weights, estimator)
    given, summaries = _families(problem, new, old, earlier) if complete and not memory else ({}, {})
    estimator._solve(replace(problem, given=given, rows=rows))
    for cpd in estimator.parameters_:
        if cpd.variable in summaries and "summary" in cpd.details:
            cpd.details["summary"] = summaries[cpd.variable]
        if cpd.variable not in kept and (reach := getattr(cpd, "details", {}).get("seen")):
            # Regenerated and simulated rows are no data, and widen no range.
            known = reach.keys() & network.seen.keys() & new.columns.keys()
            cpd.details["seen"] = {**reach, **{v: _widened(network.seen[v], new.columns[v]) for v in known}}
    cpds = [kept.get(cpd.variable, cpd) for cpd in estimator.parameters_]
    return cpds, estimator.records_, estimator.memory_ if memory else None
