"""A checked network as the engine sees it: terms for each node, and which of them a question needs."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import networkx as nx
from pgmpy.factors.discrete import TabularCPD

from ..bases import Axis, Splines, States
from ..engine import Integrator, Term, Terms, Total
from ..factors import MoTBFCPD
from ..factors.algebra import from_discrete, with_states
from ..factors.cpd import Shadow, improper

# pgmpy accepts a table whose columns sum to one this closely.
_TABLE_NORMALISED_WITHIN = 0.01


class Component(NamedTuple):
    """Unobserved variables that depend on one another, and the nodes whose CPDs mention them."""

    hidden: tuple[Hashable, ...]
    nodes: tuple[Hashable, ...]


class Network:
    """The proper, mutually consistent CPDs of a graph. Building one is what checks a model.

    Parameters
    ----------
    graph : networkx.DiGraph
    cpds : mapping from node to TabularCPD or MoTBFCPD
    integrator : Integrator

    Attributes
    ----------
    order : list
        The nodes, parents first.
    axes : dict
        The states of each discrete node, and the basis of each continuous one in its own CPD.
    terms : dict
        The terms of each node's CPD, with parents' states in the parents' own order.
    shadows : dict
        The shadow of each CPD that has one, by the last of its `terms`.
    """

    def __init__(
        self, graph: nx.DiGraph, cpds: Mapping[Hashable, TabularCPD | MoTBFCPD], integrator: Integrator
    ) -> None:
        self.integrator, self.tolerance = integrator, integrator.tolerance
        self.order = list(nx.topological_sort(graph))
        self.rank = {node: rank for rank, node in enumerate(self.order)}
        self.parents = {node: tuple(graph.predecessors(node)) for node in self.order}
        self.children = {node: tuple(graph.successors(node)) for node in self.order}
        self.axes: dict[Hashable, Axis] = {}
        self.terms: dict[Hashable, Terms] = {}
        self.shadows: dict[Term | Total, Shadow] = {}
        for node in self.order:
            cpd = cpds.get(node)
            self.terms[node] = [self._agreed(node, t) for t in proper_terms(node, cpd, self.parents[node])]
            self.axes[node] = self.terms[node][-1].axes[0]
            if isinstance(cpd, MoTBFCPD) and cpd.shadow:
                terms = [self._agreed(node, term) for term in cpd.shadow.terms]
                self.shadows[self.terms[node][-1]] = cpd.shadow._replace(terms=terms)

    def _agreed(self, node: Hashable, term: Term | Total) -> Term | Total:
        for parent, axis in zip(term.variables[1:], term.axes[1:]):
            if isinstance(term, Total) or parent not in self.axes:
                continue
            own, problem = self.axes[parent], None
            if isinstance(own, States) and isinstance(axis, States):
                try:
                    term = with_states(term, parent, own)
                except ValueError:
                    problem = f"the states {axis}, but its states are {own}"
            elif isinstance(own, States) or isinstance(axis, States):
                problem = (
                    "a domain, but it is discrete"
                    if isinstance(own, States)
                    else "states, but it is continuous"
                )
            elif not set(axis.recording.atoms) <= set(own.recording.atoms):
                problem = f"the atoms {axis.recording.atoms}, but its own are {own.recording.atoms}"
            elif axis.domain[0] <= own.domain[0] and own.domain[1] <= axis.domain[1]:
                continue
            elif isinstance(axis, Splines):
                # A learned CPD acts past its last knots as at them, however far another's parent goes.
                held = Splines(
                    axis.knots,
                    axis.degree,
                    (min(axis.lower, own.domain[0]), max(axis.upper, own.domain[1])),
                    axis.recording,
                )
                term = replace(
                    term, axes=tuple(held if v == parent else a for v, a in zip(term.variables, term.axes))
                )
            else:
                problem = f"the domain {axis.domain}, which does not cover its own, {own.domain}"
            if problem:
                raise ValueError(f"The CPD of {node!r} gives its parent {parent!r} {problem}.")
        return term

    @cached_property
    def roots(self) -> dict[Hashable, int]:
        """For each node, a bit for each root that it descends from: related nodes share one."""
        bits: dict[Hashable, int] = {}
        for rank, node in enumerate(self.order):
            bits[node] = reduce(or_, [bits[parent] for parent in self.parents[node]], 0) or 1 << rank
        return bits

    def within(self, max_memory: float = float("inf"), tolerance: float = 0.0) -> "Network":
        """Return the same network with a smaller budget or a looser tolerance, for work that should be cheap."""
        small = copy(self)
        small.integrator = Integrator(
            max(tolerance, self.integrator.tolerance), min(max_memory, self.integrator.max_memory)
        )
        return small

    def axis(self, variable: Hashable) -> Axis:
        """Return the axis of a node that a user has named."""
        if not isinstance(variable, Hashable) or variable not in self.axes:
            shown = ", ".join(map(repr, self.order[:20])) + (", ..." if len(self.order) > 20 else "")
            raise ValueError(f"{variable!r} is not a node of the model. Its nodes are {shown}.")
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


def proper_terms(node: Hashable, cpd: TabularCPD | MoTBFCPD | None, parents: Collection[Hashable]) -> Terms:
    """Return the terms of a node's CPD, or refuse it if it is not a distribution given `parents`."""
    if cpd is None:
        raise ValueError(f"No CPD associated with {node!r}. Call `fit` or `add_cpds` first.")
    check_parents(node, cpd.variables[1:], parents)
    if isinstance(cpd, MoTBFCPD):
        terms, fault = cpd.terms, cpd.fault()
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
