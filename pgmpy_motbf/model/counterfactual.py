"""What each row of a table would have been under an intervention."""

from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..bases import States
from ..cpds import Kind, Law, agree, invalid_law
from ..data import decode, in_dtype
from ..estimators.record import DTYPE
from ..inference.ancestral import Draws
from ..inference.evidence import warn_if_far
from ..inference.intervention import forced_position, read_do
from ..inference.noise import LAST_NOISE, chances, noise_of, own_stream, value_of
from ..inference.question import ImpossibleEvidenceError
from .completion import Completion
from .intervention import Intervention, held_values, is_cpd, is_shift


class Counterfactual(Completion, Intervention):
    """The `counterfactual` of a `HybridBayesianNetwork`."""

    def counterfactual(
        self, data: pd.DataFrame, do: Mapping, seed: int | np.random.Generator | None = None
    ) -> pd.DataFrame:
        """Return `data` as it would have been under `do`, each node keeping its quantile given its parents.

        That is right if the graph is causal, and each node rises with a noise of its own, as with added or
        multiplied noise. A cell whose parents do not change is returned as it is, and an empty cell stays empty
        unless it is held at a value.

        Parameters
        ----------
        data : DataFrame
        do : dict
            For each node a value, a function of the value that it would have had, or a CPD; see `do`.
        seed : int or numpy.random.Generator, optional
            A row does not fix the quantile of a state, a count, a rounded value or an atom, nor its empty or
            censored cells and its latents. These are drawn, so the row is then one draw of what it might have been.

        Examples
        --------
        >>> from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(GaussianCPD("x", [0], 1), GaussianCPD("y", [1, 2], 2, ["x"]))
        >>> model.counterfactual(pd.DataFrame({"x": [1.0, 0.0], "y": [9.0, 0.5]}), do={"x": 0.0})
             x    y
        0  0.0  7.0
        1  0.0  0.5
        """
        (data, columns, _), network, rng = self._encoded(data, "raise"), self.compiled(), own_stream(seed)
        do, held = read_do(do), held_values(do)
        # The cells are recorded values already, so a shift takes them as they are.
        changed = self._checked_with(self._replacements(do, rounded=False), do)
        reached = set(do).union(*(nx.descendants(changed, node) for node in do))
        after = changed.compiled()
        nodes = [node for node in after.order if node in reached and node in self]
        free = [node for node in nodes if node not in held]
        needed = {
            v for node in free for v in (node, *network.parents[node], *after.parents[node]) if v in self
        }
        if absent := [v for v in self if v in needed and v not in columns and v not in self.latents]:
            raise ValueError(
                f"The table has no column for {absent}. If they are unknown, add them as empty ones."
            )
        old = self._completed(data, columns, needed, rng)
        new = dict(old)
        for node in nodes:
            if node in held:
                new[node] = np.full(len(data), forced_position(network, node, held[node]))
            elif is_shift(do.get(node)):
                (natural,) = after.parents[node]
                value = _replayed(network.laws[node], after.laws[natural], old, new, data.index, rng)
                shifted = _valid(after.laws[node], value_of(after.laws[node], value, {natural: value}))
                new[node] = np.where(agree(old[node], shifted), old[node], shifted)
            else:
                soft = is_cpd(do.get(node))
                new[node] = _replayed(network.laws[node], after.laws[node], old, new, data.index, rng, soft)
            if not isinstance(network.axes[node], States):
                forced_position(after, node, new[node].min()), forced_position(after, node, new[node].max())
        moved = {node: new[node] != old[node] for node in free}
        warn_if_far(network, {v: new[v][moved.get(v, slice(1))] for v in nodes if v in do}, stacklevel=3)
        result = data.copy()
        for node in (node for node in nodes if node in columns):
            column = columns[node]
            rows = new[node] != column.values if node in held else moved[node] & ~column.empty
            if rows.any():
                at, cells = list(data.columns).index(node), np.where(rows, new[node], column.values)
                series = self._written(node, cells, data.iloc[:, at], column.censored & ~rows)
                result.isetitem(at, series.set_axis(data.index))
        return result

    def _written(self, node: Hashable, values: np.ndarray, old: pd.Series, kept: np.ndarray) -> pd.Series:
        """Return a column in its old dtype if that holds it, with the intervals of the `kept` cells."""
        cells = decode(values, self.compiled().axes[node])
        if kept.any():
            return pd.Series(np.where(kept, old.to_numpy(object), cells))
        return in_dtype(cells, old.dtype, self.nodes[node].get(DTYPE))


def _valid(law: Law, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise invalid_law(law, " at some of these rows, as they would have been")
    return values


def _replayed(
    before: Law, after: Law, old: Draws, new: Draws, index: Any, rng: np.random.Generator, soft: bool = False
) -> np.ndarray:
    """Return a node's values from its `old` noise and `new` parents. Unless its law is new, only those can move it."""
    values, moved = old[before.variable].copy(), np.full(len(index), soft)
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
        _valid(after, chances(after, given, len(x)))
        values[moved] = value_of(after, noise, given)
    else:
        found = _valid(after, value_of(after, noise, given))
        values[moved] = found if after.kind is Kind.FORMULA else after.axis.recording.round(found)
    return values


def _refuse_impossible(law: Law, x: np.ndarray, given: Draws, noise: np.ndarray, index: Any) -> None:
    """Refuse cells that no noise gives. A number that is merely at a bound has a quantile of zero or one."""
    doubtful = np.flatnonzero(~(np.abs(noise) < LAST_NOISE) | (law.kind is not Kind.DENSITY))
    if not len(doubtful):
        return
    with np.errstate(all="ignore"):
        logs = law.log_density(x[doubtful], {parent: own[doubtful] for parent, own in given.items()})
    if len(rows := doubtful[~(logs > -np.inf)]):
        raise ImpossibleEvidenceError(
            f"The model gives zero density to {law.variable!r} in {len(rows)} of the rows, such as those at "
            f"{index[rows][:5].tolist()}, so they have no counterfactual. Correct or empty these cells."
        )
