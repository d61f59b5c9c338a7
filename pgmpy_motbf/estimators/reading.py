"""Checking an estimator's settings against a model, and typing the table by them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import networkx as nx
import pandas as pd
from pgmpy.factors.discrete import TabularCPD

from ..bases import Basis, Cells, States
from ..data import Column, Table, as_frame, frame, read_table
from ..data.labels import find_columns, listed, unmasked
from ..factors import MoTBFCPD
from ..factors.factor import name_list
from ..inference.network import check_parents
from ..learners.auto.extent import Extent
from ..learners.gaussian import without_atoms
from ..learners.methods import check_options
from ..projection.on_demand import OnDemand
from ..projection.regression import RegressionCPD
from .problem import CPDs, Problem


def read_problem(
    model: Any, data: pd.DataFrame, sample_weight: Any, settings: Any, given: Iterable[Any] = ()
) -> Problem:
    """Check an estimator's `settings` against a model, and type the table. `given` CPDs also declare types."""
    check_options(settings.method, settings.basis, {"degree": settings.degree})
    if not isinstance(model, nx.DiGraph):
        raise TypeError(f"Expected a HybridBayesianNetwork; got {type(model).__name__}.")
    if not len(model):
        raise ValueError("The model has no nodes. Give it edges, or use `add_nodes_from`.")
    fixed, latents = _fixed_cpds(model, settings.fixed), set(getattr(model, "latents", ()))
    groups, data = _groups(model, settings.tied, fixed), as_frame(data)
    types = _declared_types(model, settings, [*given, *fixed.values()], data.columns)
    needed = {v for group in groups for node in group for v in (node, *model.predecessors(node))}
    hidden = [node for node in model if node in needed and node in latents]
    observed = [node for node in model if node in needed and node not in latents]
    if fixed and (hidden or any(c.hasnans for c in find_columns(data, observed, required=True).values())):
        # What is seen of the fixed part of the network tells about the hidden values.
        spare = find_columns(data, [node for node in fixed if node not in latents], required=False)
        observed += [node for node, cells in spare.items() if cells.notna().any()]
    factors = _continuous_latents(model, data, hidden, types)
    classes, pooled = {}, {}
    for names in _tied_places(model, groups):
        if latents.issuperset(names):
            classes.update(dict.fromkeys(names, types.latent_states(names)))
        elif latents.isdisjoint(names):
            bounded = settings.method != "gaussian" or not types.domains.keys().isdisjoint(names)
            pooled.update(dict.fromkeys(names, types.pool(data, names, bounded)))
        else:
            raise ValueError(f"Tied CPDs put both latent and observed nodes in one place: {listed(names)}.")
    classes = {v: classes.get(v) or types.latent_states([v]) for v in hidden if v not in factors}
    if not observed:
        raise ValueError("Every node to be learned is latent, so no column bears on them.")
    table = types.read(data, {name: [name] for name in observed}, sample_weight)
    columns = _with_agreed_recordings(table.columns, pooled, fixed)
    for name in columns.keys() - fixed.keys() if settings.method == "gaussian" else ():
        parents = [columns[parent] for parent in model.predecessors(name) if parent in columns]
        columns[name] = without_atoms(columns[name], parents, table.weights)
    table, priors = replace(table, columns=columns), _priors(model, settings, groups)
    shared = nodes_of(model, getattr(settings, "shared_variance", None), "shared_variance")
    return Problem(model, settings, table, groups, fixed, priors, shared, classes, factors)


def nodes_of(model: Any, names: Iterable[Hashable] | None, what: str) -> list[Hashable]:
    """Return a setting's list of names, having checked that they are nodes."""
    found = name_list(() if names is None else names, what)
    for name in found:
        if name not in model:
            raise ValueError(f"`{what}` names {name!r}, which is not a node of the model.")
    return found


def _fixed_cpds(model: Any, names: Iterable[Hashable] | None) -> CPDs:
    fixed: CPDs = {}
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
                f"The tied nodes {listed(group)} must have the same number of parents, and not be fixed."
            )
    if len(fixed) == len(model):
        raise ValueError("Every node is in `fixed`, so there is nothing to learn.")
    spoken_for = {*taken, *fixed}
    return groups + [[node] for node in model if node not in spoken_for]


def _priors(model: Any, settings: Any, groups: list[list[Hashable]]) -> dict[Hashable, tuple[Any, float]]:
    priors, sizes, found = settings.priors or {}, settings.equivalent_sample_size, {}
    if not priors and sizes is not None:
        raise ValueError("`equivalent_sample_size` is the weight of `priors`, and there are none.")
    for node in nodes_of(model, priors, "priors"):
        if (size := sizes.get(node) if isinstance(sizes, Mapping) else sizes) is None:
            raise ValueError(f"Give `equivalent_sample_size`, the rows that the prior of {node!r} is worth.")
        if not any(node == group[0] for group in groups):
            raise ValueError(f"{node!r} has a prior, but it is fixed or is not the first of its tied nodes.")
        found[node] = priors[node], size
    return found


def _tied_places(model: Any, groups: list[list[Hashable]]) -> list[list[Hashable]]:
    """Return the sets of variables that take one place in a tied CPD, and so must be typed as one."""
    graph = nx.Graph()
    for group in (group for group in groups if len(group) > 1):
        for place in zip(*([node, *model.predecessors(node)] for node in group)):
            nx.add_star(graph, place)
    order = {node: at for at, node in enumerate(model)}
    return [sorted(names, key=order.__getitem__) for names in nx.connected_components(graph)]


@dataclass(frozen=True)
class DeclaredTypes:
    """What is settled about the types of the nodes, as in `read_table`; `cards` is ``latent_card``."""

    discrete: set[Hashable]
    continuous: set[Hashable]
    domains: dict[Hashable, Any]
    state_names: dict[Hashable, Any]
    cards: dict[Hashable, int]
    weighting: str | None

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

    def latent_states(self, names: list[Hashable]) -> States:
        """Return the states of latent variables that are tied together, or of a single one."""
        sizes = {self.cards[name] for name in names if name in self.cards}
        named = [self.state_names[name] for name in names if name in self.state_names]
        sizes.update(len(states) for states in named)
        if len(sizes) > 1 or not all(isinstance(size, Integral) and size >= 1 for size in sizes):
            raise ValueError(
                f"The latent {names[0]!r} needs one whole number of states, from 1 up; got {sorted(sizes)}."
            )
        return States(list(named[0] if named else range(sizes.pop() if sizes else 2)))


def _declared_types(model: Any, settings: Any, cpds: Iterable[Any], labels: pd.Index) -> DeclaredTypes:
    """Return the types that the `settings` and some `cpds` declare. `labels` are the table's, for a boolean mask."""
    discrete, continuous = (
        set(nodes_of(model, unmasked(getattr(settings, kind), labels, kind, model), kind))
        for kind in ("discrete", "continuous")
    )
    domains, state_names = dict(settings.domains or {}), dict(settings.state_names or {})
    nodes_of(model, domains, "domains")
    nodes_of(model, state_names, "state_names")
    cards, latents = dict(getattr(settings, "latent_card", None) or {}), set(getattr(model, "latents", ()))
    for name in cards.keys() - latents:
        raise ValueError(
            f"`latent_card` names {name!r}, which is not among the model's latents, {latents or '{}'}."
        )
    for cpd in cpds:
        if not isinstance(cpd, TabularCPD | MoTBFCPD):
            if cpd.variable in model.states:
                state_names.setdefault(cpd.variable, model.states[cpd.variable])
            elif cpd.variable in model.domains or hasattr(cpd, "beta"):
                continuous.add(cpd.variable)
            state_names.update(cpd.state_names if isinstance(cpd, OnDemand) else {})
            continue
        state_names.update({v: cpd.state_names[v] for v in cpd.variables if v in cpd.state_names})
        for variable, axis in cpd.axes.items() if isinstance(cpd, MoTBFCPD) else ():
            if not isinstance(axis, States):
                continuous.add(variable)
            if isinstance(axis, Cells) and variable != cpd.variable:
                # A hand-written child is defined only so far.
                domains.setdefault(variable, axis.domain)
    return DeclaredTypes(discrete, continuous, domains, state_names, cards, settings.weighting)


def _continuous_latents(
    model: Any, data: pd.DataFrame, latents: list[Hashable], types: DeclaredTypes
) -> tuple[Hashable, ...]:
    """Return the `latents` that are numbers: as declared, or else by their CPD or by fractions in a column."""
    if not latents:
        return ()
    with_states = {*types.discrete, *types.state_names, *types.cards}
    for name in latents:
        if name in types.continuous and name in with_states:
            raise ValueError(
                f"The latent {name!r} is declared continuous, and is also given states. Choose one."
            )
        if name in types.domains:
            raise ValueError(
                f"The latent {name!r} is given bounds, but a continuous latent is Gaussian given its parents. "
                "Name it in `continuous` instead, and let any fixed CPD take all its values."
            )
    columns = find_columns(data, latents, required=False)
    evident = {name for name, cells in columns.items() if cells.dtype.kind == "f" and (cells % 1 > 0).any()}
    evident = evident.union(getattr(model, "domains", ())) - with_states
    return tuple(name for name in latents if name in types.continuous or name in evident)


def _with_agreed_recordings(
    columns: Mapping[Hashable, Column], pooled: Mapping[Hashable, Column], fixed: CPDs
) -> dict[Hashable, Column]:
    """Return `columns` with the rounding of those that they are `pooled` with, and the atoms of `fixed` CPDs."""
    agreed = {}
    for name, column in columns.items():
        typed = pooled.get(name, column)
        atoms = set(typed.recording.atoms)
        if name not in fixed:
            # A parent keeps the values that a fixed child singles out.
            axes = (cpd.axes.get(name) for cpd in fixed.values() if isinstance(cpd, MoTBFCPD))
            atoms.update(atom for axis in axes if isinstance(axis, Basis) for atom in axis.recording.atoms)
        elif name not in pooled and column.states is None:
            # And a child may single out only those values that its fixed parent does.
            atoms = set(_atoms(fixed[name]))
        if typed is not column or atoms != set(column.recording.atoms):
            recording = replace(typed.recording, atoms=tuple(sorted(atoms)))
            column = replace(column, recording=recording, resolution=typed.resolution)
        agreed[name] = column
    return agreed


def _atoms(cpd: Any) -> tuple[float, ...]:
    if isinstance(cpd, RegressionCPD):
        return tuple(cpd.law.atoms.tolist())
    return cpd.axes[cpd.variable].recording.atoms if isinstance(cpd, MoTBFCPD) else ()  # type: ignore[union-attr]
