"""Giving a model the CPDs that an estimator learns, or leaving it as it was."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.parameter_estimator.base import DiscreteParameterEstimator

from ..data import read_table
from ..estimators import RECORD, Estimator, Memory, Records, records_of, updated
from ..estimators.record import record_dtypes


def fit(model: DAG, data: pd.DataFrame, estimator: Any, sample_weight: Any) -> None:
    """Fit `model` in place, by one of our estimators or by one of pgmpy's."""
    if isinstance(estimator, Estimator):
        estimator.fit(model, data, sample_weight=sample_weight)
        _adopt(model, estimator.parameters_, estimator.records_, estimator.memory_)
    elif isinstance(estimator, DiscreteParameterEstimator):
        _require_discrete(model, data, estimator)
        estimator.fit(model, data, sample_weight=sample_weight)
        rows = float(len(data) if sample_weight is None else np.sum(sample_weight))
        _adopt(model, estimator.parameters_, records_of(model, {}, rows), None)
    else:
        raise TypeError(
            f"Pass an estimator instance, such as HybridEstimator(method=...); got {estimator!r}."
        )
    record_dtypes(model, data)


def update(model: DAG, data: pd.DataFrame, n_prev_samples: float | None, n_jobs: int) -> None:
    """Update `model` in place. The rows of its fit are used only if it has not been edited since."""
    fitted, memory = model.__networkx_cache__.get("motbf_memory", (None, None))
    _adopt(
        model, *updated(model, memory if fitted is model._network() else None, data, n_prev_samples, n_jobs)
    )


def _require_discrete(model: DAG, data: pd.DataFrame, estimator: DiscreteParameterEstimator) -> None:
    name, observed = type(estimator).__name__, model.observed
    state_names = {v: states for v, states in (estimator.state_names or {}).items() if v in observed}
    table = read_table(data, observed, state_names=state_names)
    if continuous := [v for v, column in table.columns.items() if column.states is None]:
        raise ValueError(f"{name} would make a state of every value of {continuous}. Use HybridEstimator.")
    if table.has_gaps:
        raise ValueError(f"{name} would drop the rows with empty cells. Use HybridEstimator or HybridEM.")


def _adopt(model: DAG, cpds: Iterable[Any], records: Records, memory: Memory | None) -> None:
    """Take new CPDs and the records of their fit, unless they do not make a valid model."""
    before, model._cpds = model._cpds, {cpd.variable: cpd for cpd in cpds}
    try:
        network = model._network()
    except BaseException:
        model._cpds = before
        raise
    for node, record in records.items():
        model.nodes[node][RECORD] = record
    # This cache is never copied, pickled or saved, so the rows do not travel with the model.
    model.__networkx_cache__["motbf_memory"] = network, memory
