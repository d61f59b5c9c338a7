"""What is to be learned: a graph, its typed table, and which CPDs are fixed, tied or hidden."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD

from ..bases import Cells, States
from ..engine import Hidden
from ..factors import MoTBFCPD
from ..factors.factor import name_list
from ..inference.network import Network, check_parents
from ..learners.auto.extent import Extent
from ..tables import Column, Family, Table, frame, read_table
from ..tables.labels import find_columns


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
    """

    model: Any
    table: Table
    groups: list[list[Hashable]]
    fixed: dict[Hashable, Any]
    hidden: dict[Hashable, States]

    def members(self, node: Hashable) -> list[Hashable]:
        """Return a node and then its parents."""
        return [node, *self.model.predecessors(node)]

    @property
    def free(self) -> list[Hashable]:
        """The nodes to be learned."""
        return [node for group in self.groups for node in group]

    def pooled(self, families: Mapping[Hashable, Family]) -> list[Family]:
        """Return one family for each group, with the rows of all its nodes and the names of the first."""
        return [concatenated([families[node] for node in group]) for group in self.groups]

    def families(self, table: Table, weighted: Mapping[Hashable, Family] | None = None) -> list[Family]:
        """Return each group's family on the whole rows of `table`, or as `weighted` has it."""
        own = {
            node: (weighted or {}).get(node) or table.family(node, self.members(node)[1:])
            for node in self.free
        }
        return self.pooled(own)

    def shared(self, cpds: Sequence[MoTBFCPD]) -> dict[Hashable, MoTBFCPD]:
        """Return the CPD of each node, given that of each group."""
        return {
            node: cpd if node == group[0] else _renamed(cpd, self.members(node))
            for group, cpd in zip(self.groups, cpds)
            for node in group
        }

    @cached_property
    def _trial(self) -> Any:
        return self.model.copy()

    def network(self, cpds: Mapping[Hashable, Any]) -> Network:
        """Return the checked network of the learned `cpds` and the fixed ones."""
        self._trial.remove_cpds(*self._trial.cpds)
        self._trial.add_cpds(*cpds.values(), *self.fixed.values())
        return self._trial.compiled()

    def parameters(self, cpds: Mapping[Hashable, MoTBFCPD]) -> list[Any]:
        """Return every node's CPD as users get it: pgmpy's own table where a family is all discrete."""
        return [self.fixed[node] if node in self.fixed else as_tabular(cpds[node]) for node in self.model]


def as_tabular(cpd: MoTBFCPD) -> TabularCPD | MoTBFCPD:
    """Return an all-discrete CPD of one table as a ``TabularCPD``, and any other as it is."""
    if cpd.domains or len(cpd.terms) > 1:
        return cpd
    table = cpd.values
    return TabularCPD(
        cpd.variable,
        len(table),
        table.reshape(len(table), -1),
        cpd.evidence or None,
        table.shape[1:] or None,
        cpd.state_names,
    )


def concatenated(families: Sequence[Family]) -> Family:
    """Return the rows of several families of one form, under the names of the first."""
    if len(families) == 1:
        return families[0]
    child, *parents = (
        replace(alike[0], values=np.concatenate([column.values for column in alike]))
        for alike in zip(*(family.columns for family in families))
    )
    return Family(child, tuple(parents), np.concatenate([family.weights for family in families]))


def _renamed(cpd: MoTBFCPD, members: list[Hashable]) -> MoTBFCPD:
    names = dict(zip(cpd.variables, members))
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


def nodes_of(model: Any, names: Iterable[Hashable] | None, what: str) -> list[Hashable]:
    """Return a setting's list of names, having checked that they are nodes."""
    found = name_list(() if names is None else names, what)
    for name in found:
        if name not in model:
            raise ValueError(f"`{what}` names {name!r}, which is not a node of the model.")
    return found


def _fixed_cpds(model: Any, names: Iterable[Hashable] | None) -> dict[Hashable, Any]:
    fixed: dict[Hashable, Any] = {}
    for node in nodes_of(model, names, "fixed"):
        fixed[node] = model.get_cpds(node) if hasattr(model, "get_cpds") else None
        if fixed[node] is None:
            raise ValueError(f"{node!r} is in `fixed` but has no CPD. Add one first, or let it be learned.")
        check_parents(node, fixed[node].variables[1:], list(model.predecessors(node)))
    return fixed


def _groups(model: Any, tied: Iterable[Iterable[Hashable]] | None, fixed: Mapping) -> list[list[Hashable]]:
    groups = [group for names in tied or () if (group := nodes_of(model, names, "tied"))]
    taken = nodes_of(model, (node for group in groups for node in group), "tied")
    for group in groups:
        if len({model.in_degree(node) for node in group}) > 1 or any(node in fixed for node in group):
            raise ValueError(
                f"The tied nodes {group[:5]} must have the same number of parents, and not be fixed."
            )
    spoken_for = {*taken, *fixed}
    return groups + [[node] for node in model if node not in spoken_for]


def _alike(model: Any, groups: list[list[Hashable]]) -> list[list[Hashable]]:
    """Return the sets of variables that take one place in a tied CPD, and so must be typed as one."""
    graph = nx.Graph()
    for group in (group for group in groups if len(group) > 1):
        for place in zip(*([node, *model.predecessors(node)] for node in group)):
            nx.add_star(graph, place)
    order = {node: at for at, node in enumerate(model)}
    return [sorted(names, key=order.__getitem__) for names in nx.connected_components(graph)]


class _Declared:
    """The types that the user, and the CPDs that are given, have settled."""

    def __init__(self, model: Any, settings: Any, given: Iterable[Any]) -> None:
        self.discrete = set(nodes_of(model, settings.discrete, "discrete"))
        self.continuous = set(nodes_of(model, settings.continuous, "continuous"))
        self.domains, self.state_names = dict(settings.domains or {}), dict(settings.state_names or {})
        nodes_of(model, self.domains, "domains")
        nodes_of(model, self.state_names, "state_names")
        for cpd in given:
            if not isinstance(cpd, TabularCPD | MoTBFCPD):
                if cpd.variable in model.states:
                    self.state_names.setdefault(cpd.variable, model.states[cpd.variable])
                elif cpd.variable in model.domains or hasattr(cpd, "beta"):
                    self.continuous.add(cpd.variable)
                continue
            self.state_names.update({v: cpd.state_names[v] for v in cpd.variables if v in cpd.state_names})
            for variable, axis in cpd.axes.items() if isinstance(cpd, MoTBFCPD) else ():
                if not isinstance(axis, States):
                    self.continuous.add(variable)
                if isinstance(axis, Cells) and variable != cpd.variable:
                    # A hand-written child is defined only so far.
                    self.domains.setdefault(variable, axis.domain)

    def read(
        self, data: pd.DataFrame, names: Mapping[Hashable, Sequence[Hashable]], weights: Any = None
    ) -> Table:
        """Type each column in `names` by what is declared for any of the variables that it stands for."""

        def among(declared: Any) -> dict[Hashable, Hashable]:
            return {name: other for name, others in names.items() for other in others if other in declared}

        return read_table(
            data,
            names,
            sample_weight=weights,
            discrete=among(self.discrete),
            continuous=among(self.continuous),
            domains={name: self.domains[other] for name, other in among(self.domains).items()},
            state_names={name: self.state_names[other] for name, other in among(self.state_names).items()},
        )

    def pool(self, data: pd.DataFrame, names: list[Hashable]) -> Column:
        """Type the columns `names` as one variable, and declare that type for each."""
        cells = pd.concat(list(find_columns(data, names, required=True).values()), ignore_index=True)
        table = self.read(frame({names[0]: cells}), {names[0]: names})
        column = table.columns[names[0]]
        if column.states is not None:
            self.state_names.update(dict.fromkeys(names, column.states.names))
        else:
            whole = table.family(names[0], [])
            self.domains.update(dict.fromkeys(names, Extent.of(whole.child, whole.weights, False).domain))
        return column

    def latent_states(self, names: list[Hashable], cards: Mapping[Hashable, int]) -> States:
        """Return the states of latent variables that are tied together, or of a single one."""
        for name in names:
            if name in self.continuous or name in self.domains:
                raise ValueError(
                    f"The latent {name!r} is continuous, and only discrete variables can be hidden. Give it states "
                    "through `latent_card`, or take it out of `latents` and give it a column with some values."
                )
        sizes = {cards[name] for name in names if name in cards}
        named = [self.state_names[name] for name in names if name in self.state_names]
        sizes.update(len(states) for states in named)
        if len(sizes) > 1 or not all(isinstance(size, Integral) and size >= 1 for size in sizes):
            raise ValueError(
                f"The latent {names[0]!r} needs one whole number of states, from 1 up; got {sorted(sizes)}."
            )
        return States(list(named[0] if named else range(sizes.pop() if sizes else 2)))


def _continuous_latents(model: Any, data: pd.DataFrame, latents: set[Hashable]) -> set[Hashable]:
    """Return the latents that the user evidently means to be numbers: by their CPD, or by fractions in a column."""
    if not latents:
        return set()
    columns = find_columns(data, latents, required=False)
    fractions = {name for name, cells in columns.items() if cells.dtype.kind == "f" and (cells % 1 > 0).any()}
    return fractions | latents.intersection(getattr(model, "domains", ()))


def read_problem(
    model: Any, data: pd.DataFrame, sample_weight: Any, settings: Any, given: Iterable[Any] = ()
) -> Problem:
    """Check an estimator's `settings` against a model, and type the table. `given` CPDs also declare types."""
    if not isinstance(model, nx.DiGraph):
        raise TypeError(f"Expected a HybridBayesianNetwork; got {type(model).__name__}.")
    if not len(model):
        raise ValueError("The model has no nodes. Give it edges, or use `add_nodes_from`.")
    fixed, latents = _fixed_cpds(model, settings.fixed), set(getattr(model, "latents", ()))
    groups = _groups(model, settings.tied, fixed)
    if not groups:
        raise ValueError("Every node is in `fixed`, so there is nothing to learn.")
    declared = _Declared(model, settings, [*given, *fixed.values()])
    cards = dict(getattr(settings, "latent_card", None) or {})
    for name in cards:
        if name not in latents:
            raise ValueError(
                f"`latent_card` names {name!r}, which is not among the model's latents, {latents or '{}'}."
            )
    declared.continuous.update(_continuous_latents(model, data, latents))
    needed = {v for group in groups for node in group for v in (node, *model.predecessors(node))}
    columns = find_columns(data, [node for node in model if node in needed - latents], required=True)
    if fixed and (needed & latents or any(cells.isna().any() for cells in columns.values())):
        # What is seen of the fixed part of the network tells about the hidden values.
        spare = find_columns(data, [node for node in fixed if node not in latents], required=False)
        columns.update({node: cells for node, cells in spare.items() if cells.notna().any()})
    hidden, pooled = {}, {}
    for names in _alike(model, groups):
        if latents.issuperset(names):
            hidden.update(dict.fromkeys(names, declared.latent_states(names, cards)))
        elif latents.isdisjoint(names):
            pooled.update(dict.fromkeys(names, declared.pool(data, names)))
        else:
            raise ValueError(f"Tied CPDs put both latent and observed nodes in one place: {names[:5]}.")
    hidden.update(
        {v: declared.latent_states([v], cards) for v in model if v in needed & latents and v not in hidden}
    )
    if not columns:
        raise ValueError("Every node to be learned is latent, so no column bears on them.")
    table = declared.read(data, {name: [name] for name in columns}, sample_weight)
    typed = dict(table.columns)
    for name, column in table.columns.items():
        if name in pooled:
            typed[name] = replace(
                column, recording=pooled[name].recording, resolution=pooled[name].resolution
            )
        elif name in fixed and column.states is None:
            # A child may single out only those values that its parent's own CPD does.
            own = fixed[name].axes[name].recording.atoms if isinstance(fixed[name], MoTBFCPD) else ()
            typed[name] = replace(column, recording=replace(column.recording, atoms=own))
    return Problem(model, Table(typed, table.weights), groups, fixed, hidden)
