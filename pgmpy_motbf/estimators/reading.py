"""Checking an estimator's settings against a model, and typing the table by them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import networkx as nx
import pandas as pd
from pgmpy.factors.discrete import TabularCPD

from ..bases import Basis, Cells, States
from ..data import Column, Table, as_frame, frame, read_table
from ..data.labels import find_columns, unmasked
from ..factors import MoTBFCPD
from ..factors.factor import name_list
from ..inference.network import check_parents
from ..learners.auto.extent import Extent
from ..learners.gaussian import without_atoms
from ..projection.on_demand import OnDemand
from ..projection.regression import RegressionCPD
from .problem import Problem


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

    def __init__(self, model: Any, settings: Any, given: Iterable[Any], labels: pd.Index) -> None:
        self.discrete, self.continuous = (
            set(nodes_of(model, unmasked(getattr(settings, kind), labels, kind, model), kind))
            for kind in ("discrete", "continuous")
        )
        self.weighting = settings.weighting
        self.domains, self.state_names = dict(settings.domains or {}), dict(settings.state_names or {})
        nodes_of(model, self.domains, "domains")
        nodes_of(model, self.state_names, "state_names")
        for cpd in given:
            if not isinstance(cpd, TabularCPD | MoTBFCPD):
                if cpd.variable in model.states:
                    self.state_names.setdefault(cpd.variable, model.states[cpd.variable])
                elif cpd.variable in model.domains or hasattr(cpd, "beta"):
                    self.continuous.add(cpd.variable)
                self.state_names.update(cpd.state_names if isinstance(cpd, OnDemand) else {})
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
            weighting=self.weighting,
            discrete=among(self.discrete),
            continuous=among(self.continuous),
            domains={name: self.domains[other] for name, other in among(self.domains).items()},
            state_names={name: self.state_names[other] for name, other in among(self.state_names).items()},
        )

    def pool(self, data: pd.DataFrame, names: list[Hashable], bounded: bool) -> Column:
        """Type the columns `names` as one variable, and declare that type for each: with one domain, if `bounded`."""
        cells = pd.concat(list(find_columns(data, names, required=True).values()), ignore_index=True)
        table = self.read(frame({names[0]: cells}), {names[0]: names})
        column = table.columns[names[0]]
        if column.states is not None:
            self.state_names.update(dict.fromkeys(names, column.states.names))
        elif bounded:
            whole = table.family(names[0], [])
            self.domains.update(dict.fromkeys(names, Extent.of(whole.child, whole.weights, False).domain))
        else:
            self.continuous.update(names)
        return column

    def latent_numbers(
        self, latents: list[Hashable], evident: set[Hashable], cards: Mapping
    ) -> list[Hashable]:
        """Return the latents that are continuous: as declared, or else as is `evident`."""
        with_states = {*self.discrete, *self.state_names, *cards}
        for name in latents:
            if name in self.continuous and name in with_states:
                raise ValueError(
                    f"The latent {name!r} is declared continuous, and is also given states. Choose one."
                )
            if name in self.domains:
                raise ValueError(
                    f"The latent {name!r} is given bounds, but a continuous latent is Gaussian given its parents. "
                    "Name it in `continuous` instead, and let any fixed CPD take all its values."
                )
        return [name for name in latents if name in self.continuous or name in evident - with_states]

    def latent_states(self, names: list[Hashable], cards: Mapping[Hashable, int]) -> States:
        """Return the states of latent variables that are tied together, or of a single one."""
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


def _atoms(cpd: Any) -> tuple[float, ...]:
    if isinstance(cpd, RegressionCPD):
        return tuple(cpd.law.atoms.tolist())
    return cpd.axes[cpd.variable].recording.atoms if isinstance(cpd, MoTBFCPD) else ()  # type: ignore[union-attr]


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
    data = as_frame(data)
    declared = _Declared(model, settings, [*given, *fixed.values()], data.columns)
    cards = dict(getattr(settings, "latent_card", None) or {})
    for name in cards:
        if name not in latents:
            raise ValueError(
                f"`latent_card` names {name!r}, which is not among the model's latents, {latents or '{}'}."
            )
    needed = {v for group in groups for node in group for v in (node, *model.predecessors(node))}
    columns = [node for node in model if node in needed and node not in latents]
    if fixed and (
        needed & latents or any(own.hasnans for own in find_columns(data, columns, required=True).values())
    ):
        # What is seen of the fixed part of the network tells about the hidden values.
        spare = find_columns(data, [node for node in fixed if node not in latents], required=False)
        columns += [node for node, cells in spare.items() if cells.notna().any()]
    evident = _continuous_latents(model, data, latents)
    numbers = declared.latent_numbers([v for v in model if v in needed & latents], evident, cards)
    hidden, pooled = {}, {}
    for names in _alike(model, groups):
        if latents.issuperset(names):
            hidden.update(dict.fromkeys(names, declared.latent_states(names, cards)))
        elif latents.isdisjoint(names):
            pooled.update(
                dict.fromkeys(
                    names,
                    declared.pool(
                        data,
                        names,
                        settings.method != "gaussian" or not declared.domains.keys().isdisjoint(names),
                    ),
                )
            )
        else:
            raise ValueError(f"Tied CPDs put both latent and observed nodes in one place: {names[:5]}.")
    hidden.update(
        {v: declared.latent_states([v], cards) for v in model if v in needed & latents and v not in hidden}
    )
    hidden = {v: states for v, states in hidden.items() if v not in numbers}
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
            own = _atoms(fixed[name])
            typed[name] = replace(column, recording=replace(column.recording, atoms=own))
    for cpd in fixed.values():
        for parent in typed.keys() - fixed.keys() if isinstance(cpd, MoTBFCPD) else ():
            # And a parent keeps the values that a fixed child singles out.
            if isinstance(axis := cpd.axes.get(parent), Basis):
                atoms = tuple(sorted({*typed[parent].recording.atoms, *axis.recording.atoms}))
                typed[parent] = replace(
                    typed[parent], recording=replace(typed[parent].recording, atoms=atoms)
                )
    for name in typed.keys() - fixed.keys() if settings.method == "gaussian" else ():
        parents = [typed[parent] for parent in model.predecessors(name) if parent in typed]
        typed[name] = without_atoms(typed[name], parents, table.weights)
    return Problem(model, replace(table, columns=typed), groups, fixed, hidden, hidden_numbers=tuple(numbers))
