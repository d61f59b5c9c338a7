"""What the two estimators share."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pgmpy.base import DAG
from pgmpy.parameter_estimator.base import BaseParameterEstimator

from ..data import Family, Table
from ..factors import MoTBFCPD
from ..learners.methods import learn_cpds
from ..learners.prior import with_prior
from .problem import Problem
from .reading import nodes_of

_REMEMBERED_ROWS, _REMEMBERED_CELLS = 50_000, 5_000_000


class Memory(NamedTuple):
    """What `fit_update` goes on from: an estimator's settings, and a bounded sample of the rows that it fitted."""

    settings: dict[str, Any]
    table: Table


class Estimator(BaseParameterEstimator):
    """The settings of `HybridEstimator`, and what is done with them whatever the table."""

    _tags: ClassVar[dict[str, Any]] = {
        "supported_model_types": (DAG,),
        "supports_weighted_data": True,
        "supports_latent_variables": True,
    }

    method: str
    basis: str
    degree: int | None
    priors: Mapping[Hashable, Any] | None
    equivalent_sample_size: float | Mapping[Hashable, float] | None
    n_jobs: int

    def with_priors(self, problem: Problem, families: Sequence[Family]) -> list[Family]:
        """Return `families` with rows added that stand for the `priors`."""
        priors, sizes = self.priors or {}, self.equivalent_sample_size
        if not priors and sizes is not None:
            raise ValueError("`equivalent_sample_size` is the weight of `priors`, and there are none.")
        blended = {family.child.name: family for family in families}
        for node in nodes_of(problem.model, priors, "priors"):
            size = sizes.get(node) if isinstance(sizes, Mapping) else sizes
            if size is None:
                raise ValueError(
                    f"Give `equivalent_sample_size`, the rows that the prior of {node!r} is worth."
                )
            if node not in blended:
                raise ValueError(
                    f"{node!r} has a prior, but it is fixed or is not the first of its tied nodes."
                )
            blended[node] = with_prior(blended[node], priors[node], size)
        return list(blended.values())

    def _learn(self, problem: Problem, families: Sequence[Family]) -> list[MoTBFCPD]:
        """Return the CPD of each group's family, by the chosen method."""
        families = self.with_priors(problem, families)
        return learn_cpds(families, self.method, self.basis, self.n_jobs, degree=self.degree)

    def _finish(self, problem: Problem, cpds: Mapping[Hashable, MoTBFCPD]) -> None:
        for node, cpd in cpds.items():
            # What `fit_update` needs to go on in the same way once the model has been saved.
            cpd.details.update(method=self.method, basis=self.basis)
            if node in problem.table.columns and node in cpd.domains:
                cpd.details["declared_domain"] = problem.table.columns[node].domain
        self.parameters_ = problem.parameters(cpds)
        columns = problem.table.columns
        rows = min(len(problem.table.weights), _REMEMBERED_ROWS, _REMEMBERED_CELLS // len(columns))
        self.memory_ = Memory(self.get_params(deep=False), problem.table.take(np.arange(rows)))
        states = {**{name: column.states for name, column in columns.items()}, **problem.hidden}
        self.state_names_ = {name: list(own.names) for name, own in states.items() if own is not None}
