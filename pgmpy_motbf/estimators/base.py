"""What the two estimators share."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pgmpy.base import DAG
from pgmpy.parameter_estimator.base import BaseParameterEstimator

from ..data import Family, Table
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from .problem import CPDs, Problem
from .record import records_of
from .summaries import summarise

# What a model keeps in memory for an update: some 40 MB at the most.
_REMEMBERED_ROWS, _REMEMBERED_CELLS = 50_000, 5_000_000


class Memory(NamedTuple):
    """What `fit_update` goes on from: an estimator's settings, and a bounded sample of the rows that it fitted."""

    settings: dict[str, Any]
    table: Table


class Estimator(BaseParameterEstimator):
    """The base of `HybridEstimator` and `HybridEM`, which sets their results."""

    _tags: ClassVar[dict[str, Any]] = {
        "supported_model_types": (DAG,),
        "supports_weighted_data": True,
        "supports_latent_variables": True,
    }

    def __post_init__(self) -> None:
        super().__init__()

    def __getstate__(self) -> dict[str, Any]:
        # Training rows do not travel.
        return {**self.__dict__, "memory_": None}

    def _finish(self, problem: Problem, cpds: CPDs, families: Sequence[Family] = ()) -> None:
        """Set the results. The CPDs of `families`, one for each group, get summaries for later updates."""
        model, table, settings = problem.model, problem.table, self.get_params(deep=False)
        settings["fixed"], settings["tied"] = list(problem.fixed), [g for g in problem.groups if len(g) > 1]
        settings["shared_variance"] = problem.shared_variance
        weight, reach = float(table.weights.sum()), _reach(problem)
        rows = problem.rows or weight
        for node, cpd in cpds.items():
            # A prior speaks for values that the data do not reach.
            seen = {v: reach[v] for v in problem.members(node) if v in reach and node not in problem.priors}
            cpd.details.update(method=settings["method"], basis=settings["basis"], seen=seen)
            if node in table.columns and node not in problem.states:
                cpd.details["declared_domain"] = table.columns[node].domain
        for (node, *tied), family in zip(problem.groups, families):
            # Draws from a CPD serve as well for a Gaussian, and they alone hold a prior or the rows of tied nodes.
            if tied or problem.is_gaussian or node in problem.priors or all(c.states for c in family.columns):
                continue
            if summary := summarise(family, rows if node in problem.given else weight):
                cpds[node].details["summary"] = summary
        cpds = {node: as_tabular(cpd) if isinstance(cpd, MoTBFCPD) else cpd for node, cpd in cpds.items()}
        cpds |= problem.fixed
        self.parameters_, self.records_ = [cpds[node] for node in model], records_of(model, settings, rows)
        self.state_names_ = {name: list(states.names) for name, states in problem.states.items()}
        kept = np.arange(min(len(table.weights), _REMEMBERED_ROWS, _REMEMBERED_CELLS // len(table.columns)))
        # An update could not tell a survey's strata again, but summaries are already weighted by them.
        self.memory_ = Memory(settings, table.take(kept)) if table.units is None or not families else None


def _reach(problem: Problem) -> dict[Hashable, tuple[float, ...]]:
    """Return the `Column.reach` of each column of numbers. A tied CPD has seen the columns of all its nodes."""
    reach = {
        name: column.reach
        for name, column in problem.table.columns.items()
        if column.states is None and (np.isfinite(column.values).any() or np.isfinite(column.bounds).any())
    }
    for group in (group for group in problem.groups if len(group) > 1):
        for place in zip(*map(problem.members, group)):
            if alike := [reach[name] for name in place if name in reach]:
                floors, lows, highs, ceilings = zip(*alike)
                reach.update(dict.fromkeys(place, (min(floors), min(lows), max(highs), max(ceilings))))
    return reach
