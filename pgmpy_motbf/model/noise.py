"""Each node's noise in the rows of a table: as a residual to check the fit, and kept fixed in a counterfactual.

The noise of a value x is the normal score of its conditional quantile, ndtri(F(x | parents)).
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..bases import States
from ..cpds import Kind, Law, agree, invalid_law
from ..data import decode, in_dtype
from ..estimators.record import DTYPE
from ..factors.factor import name_list
from ..inference.evidence import forced_position, warn_if_far
from ..inference.forward import LAST_NOISE, Draws, independent_rng, noise_of, state_probabilities, value_of
from ..inference.question import ImpossibleEvidenceError
from .intervention import checked_copy, held_values, intervention_cpds, is_cpd, is_shift
from .prediction import Rows, completed

# A plot's prediction is the mean of these quantiles: a median would stick at an atom, and a mean may not exist.
_CENTRAL_SCORES = ndtri([0.1, 0.3, 0.5, 0.7, 0.9])


def residuals(rows: Rows, variables: Iterable[Hashable] | None, seed: Any) -> tuple[Draws, Draws]:
    """Return the quantile residuals of `variables`, NaN in empty cells, and the completed columns of their families."""
    network, columns, rng = rows.network, rows.columns, independent_rng(seed)
    usable = [node for node in rows.model if node in columns and not columns[node].empty.all()]
    usable = [node for node in usable if network.laws[node].kind is not Kind.FORMULA]
    nodes = usable if variables is None else name_list(variables)
    for node in nodes:
        network.axis(node)
    if (others := [node for node in nodes if node not in usable]) or not nodes:
        raise ValueError(
            f"There are no residuals of {others or 'any node'}: a node needs values in the table, "
            "and a formula has no noise. Give `variables` that have both."
        )
    values, found = completed(rows, {v for node in nodes for v in (node, *network.parents[node])}, rng), {}
    for node in nodes:
        noise = noise_of(network.laws[node], values[node], values, rng.random(len(rows.data)))
        found[node] = np.where(columns[node].empty, np.nan, noise)
    return found, values


def plot_fit(rows: Rows, variables: Iterable[Hashable] | None, seed: Any) -> Any:
    """Draw the residuals of `variables` beside what their CPDs predict."""
    from ..plotting import NodeFit, plot_fits

    (found, values), fits = residuals(rows, variables, seed), []
    for node, noise in found.items():
        law, known = rows.network.laws[node], np.flatnonzero(~np.isnan(noise))
        given = {parent: values[parent][known] for parent in law.parents}
        fit = NodeFit(node, noise[known], known, bool(law.parents))
        if isinstance(law.axis, States):
            table = state_probabilities(law, given, len(known))
            fit = fit._replace(states=law.axis.names, probabilities=table, codes=values[node][known])
        elif law.parents:
            quantiles = [value_of(law, np.full(len(known), score), given) for score in _CENTRAL_SCORES]
            fit = fit._replace(predictions=np.mean(quantiles, axis=0))
        fits.append(fit)
    return plot_fits(fits)


def counterfactual(rows: Rows, do: Mapping, seed: Any) -> pd.DataFrame:
    """Follow Pearl's three steps: find each node's noise, intervene, and give the same noise to the new parents."""
    model, before, index, held, rng = (
        rows.model,
        rows.network,
        rows.data.index,
        held_values(do),
        independent_rng(seed),
    )
    # The cells are recorded values already, so a shift takes them as they are.
    changed = checked_copy(model, intervention_cpds(model, do, rounded=False), do)
    after, reached = changed._network(), set(do).union(*(nx.descendants(changed, node) for node in do))
    nodes = [node for node in after.order if node in reached and node in model]
    families = [(v, *before.parents[v], *after.parents[v]) for v in nodes if v not in held]
    needed = {v for family in families for v in family if v in model}
    if absent := [node for node in rows.absent() if node in needed]:
        raise ValueError(
            f"The table has no column for {absent}. If they are unknown, add them as empty ones."
        )
    old = completed(rows, needed, rng)
    new, moved = dict(old), {}
    for node in nodes:
        law, action = after.laws[node], do.get(node)
        if node in held:
            new[node] = np.full(len(index), forced_position(before, node, action))
        elif is_shift(action):
            (natural,) = law.parents
            value = _with_old_noise(before.laws[node], after.laws[natural], old, new, index, rng)
            shifted = _finite(law, value_of(law, value, {natural: value}))
            new[node] = np.where(agree(old[node], shifted), old[node], shifted)
        else:
            new[node] = _with_old_noise(before.laws[node], law, old, new, index, rng, is_cpd(action))
        for end in () if isinstance(law.axis, States) else (new[node].min(), new[node].max()):
            forced_position(after, node, end)
        if node not in held:
            moved[node] = new[node] != old[node]
    warn_if_far(before, {v: new[v][:1] if v in held else new[v][moved[v]] for v in do}, stacklevel=4)
    return _rewritten(rows, {node: new[node] for node in nodes if node in rows.columns}, moved)


def _with_old_noise(
    before: Law,
    after: Law,
    old: Draws,
    new: Draws,
    index: Any,
    rng: np.random.Generator,
    every_row: bool = False,
) -> np.ndarray:
    """Return a node's values from its `old` noise and `new` parents, in `every_row` or where a parent has moved."""
    values, moved = old[before.variable].copy(), np.full(len(index), every_row)
    for parent in after.parents:
        moved |= new[parent] != old[parent]
    # Every row takes a number, so that under one seed it has the same noise whatever the node is set to.
    uniforms = rng.random(len(index))[moved]
    if not moved.any():
        return values
    x, given = values[moved], {parent: old[parent][moved] for parent in before.parents}
    if before.kind is Kind.FORMULA:
        # A formula has no noise to hand on to a CPD that replaces it.
        noise = ndtri(uniforms)
    else:
        noise = noise_of(before, x, given, uniforms)
        _refuse_impossible(before, x, given, noise, index[moved])
    given = {parent: new[parent][moved] for parent in after.parents}
    if isinstance(after.axis, States):
        _finite(after, state_probabilities(after, given, len(x)))
        values[moved] = value_of(after, noise, given)
    else:
        found = _finite(after, value_of(after, noise, given))
        values[moved] = found if after.kind is Kind.FORMULA else after.axis.recording.round(found)
    return values


def _finite(law: Law, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise invalid_law(law, " at some of these rows, as they would have been")
    return values


def _refuse_impossible(law: Law, x: np.ndarray, given: Draws, noise: np.ndarray, index: Any) -> None:
    """Refuse cells that no noise gives. A number that is merely at a bound has a quantile of zero or one."""
    suspects = np.flatnonzero(~(np.abs(noise) < LAST_NOISE) | (law.kind is not Kind.DENSITY))
    if not len(suspects):
        return
    with np.errstate(all="ignore"):
        logs = law.log_density(x[suspects], {parent: values[suspects] for parent, values in given.items()})
    if len(impossible := suspects[~(logs > -np.inf)]):
        raise ImpossibleEvidenceError(
            f"The model gives zero density to {law.variable!r} in {len(impossible)} of the rows, such as those at "
            f"{index[impossible][:5].tolist()}, so they have no counterfactual. Correct or empty these cells."
        )


def _rewritten(rows: Rows, new: Draws, moved: Mapping[Hashable, np.ndarray]) -> pd.DataFrame:
    """Return the table with `new` values in the filled cells that have `moved`, and in all cells of other nodes."""
    data, result = rows.data, rows.data.copy()
    for node, values in new.items():
        column, at = rows.columns[node], list(data.columns).index(node)
        changed = moved[node] & ~column.empty if node in moved else values != column.values
        if not changed.any():
            continue
        cells = decode(np.where(changed, values, column.values), rows.network.axes[node])
        if (censored := column.censored & ~changed).any():
            series = pd.Series(np.where(censored, data.iloc[:, at].to_numpy(object), cells))
        else:
            series = in_dtype(cells, data.dtypes.iloc[at], rows.model.nodes[node].get(DTYPE))
        result.isetitem(at, series.set_axis(data.index))
    return result
