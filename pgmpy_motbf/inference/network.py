"""A checked network as inference sees it: a law for each node, and which of them a question needs."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD

from ..bases import Axis, Basis, Reals, Splines, States
from ..cpds import (
    FunctionCPD,
    FunctionLaw,
    Kind,
    Law,
    Prior,
    RegressionLaw,
    TableLaw,
    function_law,
    gaussian_law,
)
from ..data.labels import listed
from ..engine import Integrator, Term, Terms, Total
from ..engine.buckets import elimination_turns
from ..factors import MoTBFCPD
from ..factors.algebra import from_discrete, with_states
from ..factors.checks import improper
from ..projection.regression import RegressionCPD
from ..projection.surrogates import Surrogates

LAW_TYPES = (LinearGaussianCPD, FunctionCPD, RegressionCPD)
"""The CPDs that are not tables."""
# pgmpy accepts a table whose columns sum to one this closely: its `atol`, and the `rtol` of `allclose`.
_TABLE_NORMALISED_WITHIN = 0.01 + 1e-5
# A function of states alone is also held as a table, up to this many entries.
_SMALL_TABLE = 10_000
# How far a table holds its last values for a parent that has no bound.
_FAR = 1e100
# Tables from which their product over one number has so high a degree that a sum of logs on a mesh is quicker.
_CROWD = 40
# Coefficients of answers past which all are forgotten, and as how many each node of a question counts.
_REMEMBERED, _NODE_SIZE = 2_000_000, 100


class Answers(dict):
    """Answers by their questions, up to a bounded size."""

    _size = 0

    def keep(self, question: Hashable, answer: Any) -> None:
        """Remember an answer."""
        added = _NODE_SIZE * len(question[0]) + sum(term.coefs.size for term in answer.posteriors)  # type: ignore[index]
        if (size := self._size + added) > _REMEMBERED:
            self.clear()
            size = added
        self._size, self[question] = size, answer


class Component(NamedTuple):
    """Unobserved variables that depend on one another, and the nodes whose CPDs mention them."""

    hidden: tuple[Hashable, ...]
    nodes: tuple[Hashable, ...]


@dataclass(eq=False, repr=False)
class Network:
    """The proper, mutually consistent CPDs of a graph, as `checked_network` makes them.

    Attributes
    ----------
    integrator : Integrator
    parents, children : dict
        A tuple for each node, with parents before their children.
    laws : dict
    axes : dict
        The states of each discrete node; for a continuous one, the basis of its table or else its bounds.
    terms : dict
        The terms of each CPD that is a table, with parents' states in the parents' own order.
    seen : dict
        For each number that a learned CPD was fitted to, its `Column.reach`.
    forced : collection
        The nodes that an intervention has set.
    exact : bool
        Whether sampling and reduced rules are forbidden.
    answers : Answers
        Those by quadrature, for when a question is asked again.
    """

    integrator: Integrator
    parents: dict[Hashable, tuple[Hashable, ...]]
    children: dict[Hashable, tuple[Hashable, ...]]
    laws: dict[Hashable, Law] = field(default_factory=dict)
    axes: dict[Hashable, Axis | Reals] = field(default_factory=dict)
    terms: dict[Hashable, Terms] = field(default_factory=dict)
    seen: dict[Hashable, Any] = field(default_factory=dict)
    forced: Collection[Hashable] = ()
    exact: bool = False
    answers: Answers = field(default_factory=Answers)

    def __post_init__(self) -> None:
        self.tolerance, self.order = self.integrator.tolerance, list(self.parents)
        self.rank = {node: rank for rank, node in enumerate(self.order)}
        self.prior, self.surrogates = Prior(self.laws, self.rank), Surrogates(self.laws, self.rank)

    @cached_property
    def lasting(self) -> set[Term | Total]:
        """The terms of all the tables. Work on them alone serves any evidence."""
        return set(self.terms_of(self.terms))

    @cached_property
    def turns(self) -> dict[Hashable, int] | None:
        """If every CPD is one table of states, each node's turn in an order of elimination for any question."""
        terms: list = self.terms_of(self.terms)
        discrete = len(terms) == len(self.terms) and all(
            isinstance(axis, States) for axis in self.axes.values()
        )
        return elimination_turns(terms) if discrete and not self.has_laws else None

    @property
    def has_laws(self) -> bool:
        """Whether some CPD is not a table."""
        return len(self.terms) < len(self.order)

    @cached_property
    def has_regressions(self) -> bool:
        """Whether some CPD is a learned regression."""
        return any(isinstance(law, RegressionLaw) for law in self.laws.values())

    @cached_property
    def has_cuts(self) -> bool:
        """Whether some table ends short of the distribution that it was made from."""
        return any(isinstance(axis, Basis) and any(axis.recording.cut) for axis in self.axes.values())

    def are_tables(self, nodes: Iterable[Hashable]) -> bool:
        """Whether the law of each of `nodes` is a table."""
        return all(map(self.terms.__contains__, nodes))

    def is_crowded(self, hidden: Sequence[Hashable], nodes: Sequence[Hashable]) -> bool:
        """Whether a lone unknown number has so many children that rows are better answered by quadrature."""
        if len(nodes) <= _CROWD:
            return False
        core = [v for v in hidden if self.children[v] or not isinstance(self.axes[v], States)]
        alone = len(core) == 1 and core[0] in nodes and isinstance(self.axes[core[0]], Basis)
        return alone and not self.exact

    def is_contracted(self, component: Component) -> bool:
        """Whether the rows of a component are answered by contracting its tables."""
        return self.are_tables(component.nodes) and not self.is_crowded(*component)

    def domain(self, node: Hashable) -> tuple[float, float]:
        """Return the least and greatest value of a continuous node, or where its prior all but ends."""
        axis = self.axes[node]
        return axis.domain if isinstance(axis, Basis) else self.prior.range(node)

    def within(self, max_memory: float = float("inf"), tolerance: float = 0.0) -> "Network":
        """Return the same network with a smaller budget or a looser tolerance, for work that should be cheap."""
        small = copy(self)
        small.answers = Answers()
        small.integrator = Integrator(
            max(tolerance, self.integrator.tolerance), min(max_memory, self.integrator.max_memory)
        )
        return small

    def axis(self, variable: Hashable) -> Axis | Reals:
        """Return the axis of a node that a user has named."""
        if not isinstance(variable, Hashable) or variable not in self.axes:
            raise ValueError(
                f"{variable!r} is not a node of the model. Its nodes are {listed(self.order, 20)}."
            )
        return self.axes[variable]

    def ancestral(self, nodes: Iterable[Hashable]) -> set[Hashable]:
        """Return `nodes` and their ancestors. The CPDs of all other nodes integrate to one."""
        found = set(nodes)
        waiting = list(found)
        while waiting:
            for parent in self.parents[waiting.pop()]:
                if parent not in found:
                    found.add(parent)
                    waiting.append(parent)
        return found

    def components(self, nodes: Collection[Hashable], observed: Collection[Hashable]) -> list[Component]:
        """Split the unobserved part of an ancestral set into components that are independent."""
        components, seen = [], set(observed)
        for start in sorted(nodes, key=self.rank.__getitem__):
            if start in seen:
                continue
            seen.add(start)
            hidden, families = [start], set()
            for variable in hidden:
                for node in (variable, *self.children[variable]):
                    if node in nodes and node not in families:
                        families.add(node)
                        new = [other for other in (node, *self.parents[node]) if other not in seen]
                        seen.update(new)
                        hidden += new
            components.append(Component(tuple(hidden), tuple(sorted(families, key=self.rank.__getitem__))))
        return components

    def terms_of(self, nodes: Iterable[Hashable]) -> list[Term | Total]:
        """Return the terms of the CPDs of `nodes`."""
        return [term for node in nodes for term in self.terms[node]]


def checked_network(graph: nx.DiGraph, cpds: Mapping[Hashable, Any], integrator: Integrator) -> Network:
    """Return the network of a graph with a CPD for each node, or refuse one that is improper or does not fit."""
    order = list(nx.topological_sort(graph))
    network = Network(
        integrator, {v: tuple(graph.pred[v]) for v in order}, {v: tuple(graph.succ[v]) for v in order}
    )
    for node in order:
        law = network.laws[node] = checked_law(network, node, cpds.get(node))
        network.axes[node] = law.axis
    for cpd in cpds.values():
        network.seen.update(getattr(cpd, "details", {}).get("seen", {}))
    return network


def checked_law(network: Network, node: Hashable, cpd: Any) -> Law:
    """Return the law of a node whose parents are in `network`, and give that its terms if it has any."""
    parents = network.parents[node]
    if not isinstance(cpd, LAW_TYPES):
        network.terms[node] = [
            on_parents_axes(network, node, term) for term in proper_terms(node, cpd, parents)
        ]
        return TableLaw(node, parents, network.terms[node], network.integrator)
    check_parents(node, cpd.variables[1:], parents)
    if isinstance(cpd, LinearGaussianCPD):
        return gaussian_law(cpd, network.axes)
    if isinstance(cpd, RegressionCPD):
        return cpd._law_given(network.axes)
    law = function_law(cpd, network.axes, network.prior)
    axes: list = [law.axis, *(network.axes[parent] for parent in law.parents)]
    if all(isinstance(axis, States) for axis in axes) and prod(axis.size for axis in axes) <= _SMALL_TABLE:
        network.terms[node] = [Term((node, *law.parents), tuple(axes), _table_of_states(law, axes))]
    return law


def on_parents_axes(network: Network, node: Hashable, term: Term | Total) -> Term | Total:
    """Return a term of a node's CPD on its parents' own states and domains, or refuse it."""
    for parent, axis in zip(term.variables[1:], term.axes[1:]):
        if isinstance(term, Total) or parent not in network.axes:
            continue
        true, problem = network.axes[parent], None
        if isinstance(true, States) and isinstance(axis, States):
            try:
                term = with_states(term, parent, true)
            except ValueError:
                problem = f"the states {axis}, but its states are {true}"
        elif isinstance(true, States):
            problem = "a domain, but it is discrete"
        elif isinstance(axis, States):
            problem = "states, but it is continuous"
        elif isinstance(true, Basis) and not set(axis.recording.atoms) <= set(true.recording.atoms):
            problem = f"the atoms {axis.recording.atoms}, but its own are {true.recording.atoms}"
        elif axis.domain[0] <= true.domain[0] and true.domain[1] <= axis.domain[1]:
            continue
        elif isinstance(axis, Splines):
            # A learned CPD acts past its last knots as at them, however far another's parent goes.
            lower, upper = np.clip(true.domain, -_FAR, _FAR)
            held = Splines(
                axis.knots, axis.degree, (min(axis.lower, lower), max(axis.upper, upper)), axis.recording
            )
            term = replace(
                term, axes=tuple(held if v == parent else a for v, a in zip(term.variables, term.axes))
            )
        elif not axis.domain[0] <= (ends := network.domain(parent))[0] <= ends[1] <= axis.domain[1]:
            problem = f"the domain {axis.domain}, which does not cover its own, {ends}"
        if problem:
            raise ValueError(f"The CPD of {node!r} gives its parent {parent!r} {problem}.")
    return term


def _table_of_states(law: FunctionLaw, axes: list[States]) -> np.ndarray:
    codes, *given = np.ix_(*(np.arange(axis.size) for axis in axes))
    values = dict(zip(law.parents, given))
    table = law.value(values) == codes if law.kind is Kind.FORMULA else law.probabilities(values)
    table = table.reshape(
        len(table), *[1] * (len(axes) - table.ndim), *table.shape[1 + (table.ndim > len(axes)) :]
    )
    return np.broadcast_to(table, [axis.size for axis in axes]).astype(float)


def proper_terms(node: Hashable, cpd: TabularCPD | MoTBFCPD | None, parents: Collection[Hashable]) -> Terms:
    """Return the terms of a node's CPD, or refuse it if it is not a distribution given `parents`."""
    if cpd is None:
        raise ValueError(f"No CPD associated with {node!r}. Call `fit` or `add_cpds` first.")
    check_parents(node, cpd.variables[1:], parents)
    if isinstance(cpd, MoTBFCPD):
        terms, fault = cpd.terms, cpd._fault()
    else:
        table = from_discrete(cpd)
        terms, fault = (table,), improper(table, _TABLE_NORMALISED_WITHIN)
    if fault:
        raise ValueError(f"The CPD of {node!r} {fault}.")
    return terms


def check_parents(node: Hashable, given: Collection[Hashable], parents: Collection[Hashable]) -> None:
    """Refuse a CPD whose parents are not the node's parents in the graph."""
    if set(given) != set(parents):
        raise ValueError(
            f"The CPD of {node!r} is given {list(given)}, but its parents in the graph are {list(parents)}. "
            "Change the edges or replace the CPD."
        )
