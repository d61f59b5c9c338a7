"""Samples from a network: `read_scenario`, `draw`, then `as_table`."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.factors.discrete import DiscreteFactor

from ..bases import States
from ..cpds import Kind
from ..data import as_frame, decode, encode, frame, in_dtype
from ..estimators.record import DTYPE
from ..factors import MoTBFFactor
from ..inference.evidence import Evidence, forced_position, read_situation
from ..inference.forward import Draws, check_count, draw_forward
from ..inference.network import Network
from ..inference.posterior import draw_posterior, observed
from .graph import CPD_TYPES, require_node
from .intervention import rewire


class Scenario(NamedTuple):
    """What is sampled: a network under `do` and evidence, with a node in `indicators` for each column with gaps."""

    network: Network
    evidence: Evidence
    do: Mapping
    indicators: dict[Hashable, Hashable]


def read_scenario(
    model: DAG,
    do: Mapping | None,
    evidence: Any,
    virtual_evidence: Any,
    virtual_intervention: Any,
    missing_prob: Any,
) -> Scenario:
    """Check the arguments of `simulate`, and carry them out on a copy of the model where they need one."""
    factors = _virtual_interventions(virtual_intervention)
    if factors:
        model = model.do([factor.variables[0] for factor in factors])
    model, held = model._intervened(do)
    missingness = _missingness_cpds(model, missing_prob)
    if missingness:
        model = rewire(model.copy(), list(missingness.values()), ())
    network, seen = read_situation(model._network(), evidence, [*(virtual_evidence or ()), *factors], held)
    return Scenario(network, seen, do or {}, {node: cpd.variable for node, cpd in missingness.items()})


def draw(scenario: Scenario, count: int, partial_samples: Any, rng: np.random.Generator) -> Draws:
    """Return `count` draws of each node, rounded as they would be recorded. Formulas agree with the rounded values."""
    check_count(count)
    network = scenario.network
    known = observed(network, scenario.evidence, count)
    if partial_samples is None:
        drawn = draw_posterior(network, scenario.evidence, count, rng)
    else:
        known.update(_partial_samples(scenario, as_frame(partial_samples), count))
        drawn = draw_forward(network, network.order, known, count, rng)
    moved, seen = set[Hashable](), set(scenario.evidence.variables)
    for node in (node for node in network.order if node not in known):
        law, axis = network.laws[node], network.axes[node]
        if law.kind is Kind.FORMULA and node not in seen and not moved.isdisjoint(law.parents):
            drawn[node] = np.array(np.broadcast_to(law.value(drawn), count))
            moved.add(node)
        elif not isinstance(axis, States) and axis.recording.unit:
            drawn[node] = axis.recording.round(drawn[node])
            moved.add(node)
    return drawn


def as_table(
    model: DAG, scenario: Scenario, drawn: Draws, include_latents: bool, return_full: bool
) -> pd.DataFrame:
    """Move draws into a table with the dtypes of the fit, and empty the cells that are drawn as missing."""
    network, hidden, columns, full = scenario.network, () if include_latents else model.latents, {}, {}
    for node in (node for node in model if node not in hidden):
        values, axis, dtype = drawn.pop(node), network.axes[node], model.nodes[node].get(DTYPE)
        if indicator := scenario.indicators.get(node):
            full[f"{node}_full"] = in_dtype(decode(values, axis), dtype)
            values = np.where(drawn[indicator] == _missing_state(network, indicator), np.nan, values)
        columns[node] = in_dtype(decode(values, axis), dtype)
    if return_full and (taken := [name for name in full if name in columns]):
        raise ValueError(f"`return_full` would overwrite the node {taken[0]!r}. Rename that node.")
    return frame({**columns, **full} if return_full else columns)


def _virtual_interventions(factors: Any) -> list[Any]:
    listed = [] if factors is None else list(factors) if isinstance(factors, Iterable) else [None]
    if not all(isinstance(f, DiscreteFactor | MoTBFFactor) and len(f.variables) == 1 for f in listed):
        raise TypeError(
            "`virtual_intervention` is a list of TabularCPD, DiscreteFactor or MoTBFFactor, each of one variable; "
            f"got {factors!r}."
        )
    return listed


def _missingness_cpds(model: DAG, missing_prob: Any) -> dict[Hashable, Any]:
    """Return the CPDs of `missing_prob`, by the node whose cells each empties."""
    if missing_prob is None:
        return {}
    starred, cpds = {f"{node}*": node for node in model}, dict[Hashable, Any]()
    for cpd in missing_prob if isinstance(missing_prob, list | tuple) else [missing_prob]:
        if not isinstance(cpd, CPD_TYPES):
            raise TypeError(f"`missing_prob` is a CPD or a list of them; got {type(cpd).__name__}.")
        if cpd.variable not in starred or cpd.variable in model or starred[cpd.variable] in cpds:
            raise ValueError(
                f"`missing_prob` has a CPD of {cpd.variable!r}. Give one for each column to be emptied, named "
                "after its node with a star, such as 'x*'."
            )
        for parent in set(cpd.variables[1:]) - {earlier.variable for earlier in cpds.values()}:
            require_node(model, parent)
        cpds[starred[cpd.variable]] = cpd
    return cpds


def _missing_state(network: Network, indicator: Hashable) -> int:
    """Return the position of the state that empties a cell: the one called 1, or else the second."""
    axis = network.axes[indicator]
    if not (isinstance(axis, States) and axis.size == 2):
        raise ValueError(
            f"{indicator!r} must have two states, 0 for a value and 1 for an empty cell; got {axis}."
        )
    return 0 if axis.find(1) == 0 else 1


def _partial_samples(scenario: Scenario, rows: pd.DataFrame, count: int) -> Draws:
    """Return the columns of `partial_samples`, each of whose rows is an intervention."""
    network, given = scenario.network, {}
    if conditions := [variable for variable in scenario.evidence.variables if variable not in network.forced]:
        raise ValueError(
            f"`partial_samples` cannot be kept as they are given evidence on {conditions}. Simulate without the "
            "evidence, and then select or weigh the rows."
        )
    if len(rows) != count:
        raise ValueError(f"`partial_samples` has {len(rows)} rows, so `n_samples` must be that; got {count}.")
    for node, column in encode(rows, network.axes).items():
        if node in scenario.do:
            raise ValueError(f"A variable can't be in both `do` and `partial_samples`: {node!r}.")
        if np.isnan(column.values).any():
            raise ValueError(
                f"`partial_samples` has cells of {node!r} with no value. Fill them, as by `predict`."
            )
        discrete = isinstance(network.axes[node], States)
        for end in (column.values.min(), column.values.max()) if count and not discrete else ():
            forced_position(network, node, end)
        given[node] = column.values.astype(np.intp if discrete else float)
    return given
