"""What is to be learned: a graph, its typed table, and which CPDs are fixed, tied or hidden."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..bases import States
from ..data import Column, Family, Table
from ..inference.network import Network
from ..learners.auto.sample import moments
from ..learners.default import fit_families
from ..learners.gaussian import fit_gaussians
from ..learners.methods import PILOT_METHODS, learn_cpds
from ..learners.prior import with_prior
from ..projection.renaming import renamed

CPDs = dict[Hashable, Any]


@dataclass(frozen=True)
class Problem:
    """A learning problem.

    Attributes
    ----------
    model : HybridBayesianNetwork or DAG
    settings : HybridEstimator or HybridEM
    table : Table
        The columns of the observed nodes that matter.
    groups : list of lists
        The nodes to be learned; those in one list are tied, and share a CPD.
    fixed : dict
        The CPDs that stay as they are.
    priors : dict
        An expert's distribution for some nodes, each with the rows that it is worth.
    shared_variance : list
        Nodes that have one variance for each combination of their discrete parents.
    classes : dict
        The states of each discrete latent that matters.
    factors : tuple
        The continuous latents that matter.
    given : dict
        In an update, the families that are not taken from `table`.
    rows : float, optional
        In an update, the rows that `table` stands for.
    """

    model: Any
    settings: Any
    table: Table
    groups: list[list[Hashable]]
    fixed: CPDs
    priors: dict[Hashable, tuple[Any, float]]
    shared_variance: list[Hashable]
    classes: dict[Hashable, States]
    factors: tuple[Hashable, ...]
    given: dict[Hashable, Family] = field(default_factory=dict)
    rows: float | None = None

    def members(self, node: Hashable) -> list[Hashable]:
        """Return a node and then its parents."""
        return [node, *self.model.predecessors(node)]

    @property
    def free(self) -> list[Hashable]:
        """The nodes to be learned."""
        return [node for group in self.groups for node in group]

    @cached_property
    def states(self) -> dict[Hashable, States]:
        """The states of each discrete variable, observed or latent."""
        return {v: column.states for v, column in self.table.columns.items() if column.states} | self.classes

    @property
    def is_gaussian(self) -> bool:
        """Whether only linear Gaussians and softmax regressions are fitted."""
        return self.settings.method == "gaussian"

    @property
    def uses_paper_method(self) -> bool:
        """Whether the method is one of those that can only be fitted to complete rows."""
        return self.settings.method not in PILOT_METHODS

    def families(self, table: Table, given: Mapping[Hashable, Family] | None = None) -> list[Family]:
        """Return each group's family: as `given` for its nodes, or else on the complete rows of `table`."""
        given = {**self.given, **(given or {})}
        return [
            concatenated(
                [
                    given.get(v) or table.conditional(v, self.members(v)[1:], self.settings.method)
                    for v in group
                ]
            )
            for group in self.groups
        ]

    def learn(self, families: Sequence[Family], pilots: Mapping | None = None, final: bool = True) -> CPDs:
        """Return each node's CPD, from each group's family and from any `pilots` that are already fitted.

        The default learner takes the place of the paper's methods unless the fit is `final`.
        """
        settings, n_jobs = self.settings, self.settings.n_jobs
        pilots = {node: pilot for node, pilot in (pilots or {}).items() if node not in self.priors}
        families = [
            with_prior(family, *self.priors[node]) if node in self.priors else family
            for (node, *_), family in zip(self.groups, families)
        ]
        if self.is_gaussian:
            cpds = fit_gaussians(families, n_jobs, pilots)
        elif final and self.uses_paper_method:
            cpds = learn_cpds(families, settings.method, settings.basis, n_jobs, degree=settings.degree)
        else:
            cpds = fit_families(families, False, n_jobs, pilots, settings.method == "tables")
        return self.by_node(cpds)

    def by_node(self, cpds: Sequence[Any]) -> CPDs:
        """Return the CPD of each node, given that of each group."""
        found = {}
        for (first, *tied), cpd in zip(self.groups, cpds):
            found[first] = cpd
            found.update({v: renamed(cpd, dict(zip(self.members(first), self.members(v)))) for v in tied})
        return found

    def network(self, cpds: CPDs, as_tables: bool = False) -> Network:
        """Return the checked network of the learned `cpds` and the fixed ones."""
        model = self._scratch_model
        model.remove_cpds(*model.cpds)
        model.add_cpds(*cpds.values(), *self.fixed.values())
        return (model.to_motbf() if as_tables else model)._network()

    @cached_property
    def _scratch_model(self) -> Any:
        return self.model.copy()


def unit_of(column: Column, weights: np.ndarray) -> tuple[float, float]:
    """Return the centre and scale that standardise a column with no gaps, even a constant one."""
    mean, sd = moments(column.values, weights)
    return mean, sd or abs(mean) or 1.0


def concatenated(families: Sequence[Family]) -> Family:
    """Return the rows of several families of one form, under the names of the first."""
    if len(families) == 1:
        return families[0]
    child, *parents = (
        replace(alike[0], values=np.concatenate([column.values for column in alike]))
        for alike in zip(*(family.columns for family in families))
    )
    return Family(child, tuple(parents), np.concatenate([family.weights for family in families]))
