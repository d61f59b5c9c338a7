"""What is to be learned: a graph, its typed table, and which CPDs are fixed, tied or hidden."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..bases import States
from ..data import Family, Table
from ..engine import Hidden
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from ..inference.network import Network
from ..projection.gaussian import GaussianCPD
from ..projection.regression import RegressionCPD


@dataclass(frozen=True)
class Problem:
    """A learning problem.

    Attributes
    ----------
    model : HybridBayesianNetwork or DAG
    table : Table
        The columns of the observed nodes that matter.
    groups : list of lists
        The nodes to be learned; those in one list share a CPD.
    fixed : dict
        The CPDs that stay as they are.
    hidden : dict
        The states of each latent node that matters.
    given : dict
        The families of nodes that are not learned from `table` itself, in an update.
    rows : float, optional
        The rows that `table` stands for, if that is not its weight.
    """

    model: Any
    table: Table
    groups: list[list[Hashable]]
    fixed: dict[Hashable, Any]
    hidden: dict[Hashable, States]
    given: dict[Hashable, Family] = field(default_factory=dict)
    rows: float | None = None

    def members(self, node: Hashable) -> list[Hashable]:
        """Return a node and then its parents."""
        return [node, *self.model.predecessors(node)]

    @property
    def free(self) -> list[Hashable]:
        """The nodes to be learned."""
        return [node for group in self.groups for node in group]

    def families(self, table: Table, weighted: Mapping[Hashable, Family] | None = None) -> list[Family]:
        """Return each group's family on the whole rows of `table`, or as `weighted` has it."""
        given = {**self.given, **(weighted or {})}
        return [
            concatenated(
                [given.get(node) or table.conditional(node, self.members(node)[1:]) for node in group]
            )
            for group in self.groups
        ]

    def shared(self, cpds: Sequence[Any]) -> dict[Hashable, Any]:
        """Return the CPD of each node, given that of each group."""
        return {
            node: cpd
            if node == group[0]
            else _renamed(cpd, dict(zip(self.members(group[0]), self.members(node))))
            for group, cpd in zip(self.groups, cpds)
            for node in group
        }

    def seen(self) -> dict[Hashable, dict[Hashable, tuple[float, ...]]]:
        """Return, for each node to be learned, the `Column.reach` of the numbers in its family."""
        reach = {
            name: column.reach
            for name, column in self.table.columns.items()
            if column.states is None
            and (np.isfinite(column.values).any() or np.isfinite(column.bounds).any())
        }
        # A CPD that is shared has seen the columns of all its nodes.
        for group in (group for group in self.groups if len(group) > 1):
            for place in zip(*map(self.members, group)):
                if alike := [reach[name] for name in place if name in reach]:
                    floors, lows, highs, ceilings = zip(*alike)
                    reach.update(dict.fromkeys(place, (min(floors), min(lows), max(highs), max(ceilings))))
        return {node: {v: reach[v] for v in self.members(node) if v in reach} for node in self.free}

    @cached_property
    def _trial(self) -> Any:
        return self.model.copy()

    def network(self, cpds: Mapping[Hashable, Any], as_tables: bool = False) -> Network:
        """Return the checked network of the learned `cpds` and the fixed ones."""
        self._trial.remove_cpds(*self._trial.cpds)
        self._trial.add_cpds(*cpds.values(), *self.fixed.values())
        return (self._trial.to_motbf() if as_tables else self._trial).compiled()

    def parameters(self, cpds: Mapping[Hashable, Any]) -> list[Any]:
        """Return every node's CPD as users get it: pgmpy's own table where a family is all discrete."""
        learned = {node: as_tabular(cpd) if isinstance(cpd, MoTBFCPD) else cpd for node, cpd in cpds.items()}
        return [self.fixed[node] if node in self.fixed else learned[node] for node in self.model]


def concatenated(families: Sequence[Family]) -> Family:
    """Return the rows of several families of one form, under the names of the first."""
    if len(families) == 1:
        return families[0]
    child, *parents = (
        replace(alike[0], values=np.concatenate([column.values for column in alike]))
        for alike in zip(*(family.columns for family in families))
    )
    return Family(child, tuple(parents), np.concatenate([family.weights for family in families]))


def _renamed(cpd: Any, names: Mapping[Hashable, Hashable]) -> Any:
    members = [names[variable] for variable in cpd.variables]
    if isinstance(cpd, RegressionCPD):
        law = cpd.renamed(names)
        law.details["ranges"] = {names[v]: own for v, own in cpd.details["ranges"].items()}
        return law
    if isinstance(cpd, GaussianCPD):
        states = {names[parent]: own for parent, own in cpd.state_names.items()}
        line = GaussianCPD(members[0], cpd.beta, cpd.std, [names[parent] for parent in cpd.evidence], states)
        line.recording = cpd.recording
        line.details["ranges"] = {names[v]: own for v, own in cpd.details["ranges"].items()}
        return line
    terms = [
        replace(
            term,
            variables=tuple(
                replace(v, owner=members[0]) if isinstance(v, Hidden) else names[v] for v in term.variables
            ),
        )
        for term in cpd.terms
    ]
    twin = MoTBFCPD(members[0], terms, members[1:])
    twin.details = {
        **cpd.details,
        "ranges": {names[v]: own for v, own in cpd.details.get("ranges", {}).items()},
    }
    return twin
