"""What the two estimators share."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pgmpy.base import DAG
from pgmpy.parameter_estimator.base import BaseParameterEstimator

from ..data import Family, Table
from ..learners.gaussian import fit_gaussians
from ..learners.methods import learn_cpds
from ..learners.prior import with_prior
from .condensation import condense
from .problem import Problem
from .reading import nodes_of
from .record import records_of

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

    def _learn(self, problem: Problem, families: Sequence[Family]) -> list[Any]:
        """Return the CPD of each group's family, by the chosen method."""
        families = self.with_priors(problem, families)
        if self.method == "gaussian":
            return fit_gaussians(families, self.n_jobs)
        return learn_cpds(families, self.method, self.basis, self.n_jobs, degree=self.degree)

    def __getstate__(self) -> dict[str, Any]:
        # Training rows do not travel.
        return {**self.__dict__, "memory_": None}

    def _finish(
        self, problem: Problem, cpds: Mapping[Hashable, Any], families: Sequence[Family] = ()
    ) -> None:
        """Set the results. The CPDs of `families`, one for each group, get summaries for later updates."""
        table, tied = problem.table, [group for group in problem.groups if len(group) > 1]
        settings = {**self.get_params(deep=False), "fixed": list(problem.fixed), "tied": tied}
        settings["shared_variance"] = nodes_of(
            problem.model, settings.get("shared_variance"), "shared_variance"
        )
        columns, rows = table.columns, problem.rows or float(table.weights.sum())
        seen = problem.seen()
        for node, cpd in cpds.items():
            cpd.details.update(method=self.method, basis=self.basis)
            # A prior speaks for values that the data do not reach.
            cpd.details["seen"] = {} if node in (self.priors or ()) else seen[node]
            if node in columns and columns[node].states is None:
                cpd.details["declared_domain"] = columns[node].domain
        for (node, *twins), family in zip(problem.groups, families):
            # Draws serve as well for a Gaussian, and they alone hold a prior or the rows of tied nodes.
            plain = not twins and self.method != "gaussian" and node not in (self.priors or ())
            weight = rows if node in problem.given else float(table.weights.sum())
            if (
                plain
                and any(c.states is None for c in family.columns)
                and (summary := condense(family, weight))
            ):
                cpds[node].details["summary"] = summary
        self.parameters_, self.records_ = problem.parameters(cpds), records_of(problem.model, settings, rows)
        remembered = np.arange(min(len(table.weights), _REMEMBERED_ROWS, _REMEMBERED_CELLS // len(columns)))
        # An update could not tell a survey's strata again, but summaries are already weighted by them.
        self.memory_ = (
            Memory(settings, table.take(remembered)) if table.units is None or not families else None
        )
        states = {**{name: column.states for name, column in columns.items()}, **problem.hidden}
        self.state_names_ = {name: list(own.names) for name, own in states.items() if own is not None}
