"""A graph with CPDs: the checks on each edit, its copy, and the checked network that follows from it."""

from collections.abc import Callable, Container, Hashable, Iterable
from contextlib import suppress
from copy import copy, deepcopy
from graphlib import CycleError, TopologicalSorter
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy import logger
from pgmpy.base import DAG
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.utils import compat_fns
from scipy.sparse import issparse

from ..bases import Reals, States
from ..cpds import FunctionCPD
from ..engine import Integrator
from ..factors import MoTBFCPD
from ..inference.network import LAW_TYPES, Answers, Network, checked_network

CPD_TYPES = (TabularCPD, MoTBFCPD, *LAW_TYPES)


def require_node(graph: nx.DiGraph, node: Hashable) -> Hashable:
    """Return `node`, or refuse it if the graph lacks it."""
    if node not in graph:
        raise ValueError(f"{node!r} is not a node of the model. Add it, or an edge to it, first.")
    return node


def copied_nodes(graph: nx.DiGraph) -> list[tuple[Hashable, dict]]:
    """Return each node with an independent copy of its attributes, which hold its roles."""
    return [(node, deepcopy(attributes) if attributes else {}) for node, attributes in graph.nodes.items()]


def read_graph(graph: Any) -> tuple[list[tuple[Hashable, dict]], Iterable[tuple]]:
    """Return the nodes and edges of a graph that is given in any of the ways that pgmpy's ``DAG`` takes."""
    is_matrix = (
        isinstance(graph, np.ndarray) and graph.dtype.kind in "biuf" and graph.shape == (len(graph),) * 2
    )
    # Not any mapping: networkx's view of a graph's edges is one too.
    if is_matrix or isinstance(graph, dict | pd.DataFrame) or issparse(graph):
        try:
            graph = nx.DiGraph(graph)
        except (nx.NetworkXError, TypeError) as error:
            raise ValueError(
                f"The graph cannot be read: {error} Give (parent, child) pairs, a dict from each parent to a "
                "list of children, or a square table with a row for each parent and a column for each child."
            ) from None
    if not isinstance(graph, nx.Graph):
        return [], () if graph is None else graph
    if not graph.is_directed() or getattr(graph, "undirected_edges", None):
        raise ValueError("The graph has undirected edges; orient them first, as with PDAG.to_dag().")
    return copied_nodes(graph), graph.edges


def checked_edges(graph: nx.DiGraph, ebunch: Iterable[tuple], weights: Iterable | None) -> list[tuple]:
    """Return new edges as (parent, child, weight), unless one is malformed or they would close a cycle."""
    edges = list(ebunch)
    for edge in edges:
        if isinstance(edge, str) or len(edge) not in (2, 3):
            raise ValueError(f"An edge is a (parent, child) pair; got {edge!r}.")
    weights = [edge[2] if len(edge) == 3 else None for edge in edges] if weights is None else list(weights)
    if len(weights) != len(edges):
        raise ValueError(f"There are {len(edges)} edges but {len(weights)} weights.")
    _refuse_cycle(graph, [(edge[0], edge[1]) for edge in edges])
    return [(edge[0], edge[1], weight) for edge, weight in zip(edges, weights)]


def _refuse_cycle(graph: nx.DiGraph, edges: list[tuple]) -> None:
    if len(edges) == 1:
        # Sorting the whole graph for each edge that is added would take quadratic time.
        u, v = edges[0]
        if not (u == v or (u in graph and v in graph and nx.has_path(graph, v, u))):
            return
    sorter: TopologicalSorter = TopologicalSorter()
    for edge in (*graph.edges, *edges):
        sorter.add(*edge)
    try:
        sorter.prepare()
    except CycleError as error:
        loop = " -> ".join(map(repr, reversed(error.args[1])))
        raise ValueError(
            f"Cycles are not allowed: these edges form the loop {loop}. Drop or reverse one."
        ) from None


def cpds_by_node(graph: nx.DiGraph, cpds: Iterable[Any], present: Container[Hashable]) -> dict[Hashable, Any]:
    """Check new CPDs, and return them by their nodes. As in pgmpy, each that replaces another is logged."""
    new: dict[Hashable, Any] = {}
    for cpd in cpds:
        if not isinstance(cpd, CPD_TYPES):
            kinds = ", ".join(kind.__name__ for kind in CPD_TYPES)
            raise TypeError(f"A CPD is one of {kinds}; got {type(cpd).__name__}.")
        for variable in cpd.variables:
            require_node(graph, variable)
        if cpd.variable in present or cpd.variable in new:
            logger.warning(f"Replacing existing CPD for {cpd.variable}")
        new[cpd.variable] = cpd
    return new


def copied_cpd(cpd: Any) -> Any:
    """Return an independent CPD. ``TabularCPD.copy`` checks the table again, which takes most of its time."""
    if type(cpd) is not TabularCPD:
        return cpd.copy()
    twin = copy(cpd)
    vars(twin).update(vars(DiscreteFactor.copy(cpd)))
    return twin


class CPDList(list):
    """A model's CPDs. As in pgmpy, editing the list edits the model; a copy of it is a plain list."""

    def __init__(self, model: DAG) -> None:
        super().__init__(cpd for node, cpd in model._cpds.items() if node in model)
        self.model = model

    def __reduce__(self) -> Any:
        return list, (list(self),)


def _written_through(edit: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: CPDList, *args: Any, **kwargs: Any) -> Any:
        cpds = list(self.model.cpds)
        result = edit(cpds, *args, **kwargs)
        self.model.cpds = cpds
        list.__init__(self, self.model.cpds)
        return self if result is cpds else result

    return method


for _name in "append extend insert remove pop clear sort reverse __setitem__ __delitem__ __iadd__".split():  # noqa: SIM905
    setattr(CPDList, _name, _written_through(getattr(list, _name)))


def _fingerprint(cpd: Any) -> Any:
    """Return what changes when a CPD is edited in place. Terms and laws are values, and compare by identity."""
    if isinstance(cpd, TabularCPD):
        return (
            compat_fns.tobytes(cpd.values),
            cpd.values.shape,
            *cpd.variables,
            *map(tuple, cpd.state_names.values()),
        )
    if isinstance(cpd, MoTBFCPD):
        return cpd.terms
    if isinstance(cpd, LinearGaussianCPD):
        return np.asarray(cpd.beta).tobytes(), np.asarray(cpd.std).tobytes(), *cpd.evidence
    if isinstance(cpd, FunctionCPD):
        return type(cpd), cpd.fn, cpd.variables, *map(tuple, cpd.state_names.values())
    return cpd.law


def cached_network(model: DAG, exact: bool) -> Network:
    """Return the model as inference takes it. It is built, and thereby checked, only if the model has changed."""
    # networkx empties this cache whenever a node or an edge changes.
    cache = model.__networkx_cache__
    state = model.tolerance, model.max_memory, [*map(_fingerprint, model._cpds.values())]
    if cache.get("motbf_state") != state:
        network = checked_network(model, model._cpds, Integrator(model.tolerance, model.max_memory))
        strict = copy(network)
        strict.integrator, strict.exact, strict.answers = Integrator(0.0, model.max_memory), True, Answers()
        cache.update(motbf_state=state, motbf_networks=(network, strict))
    return cache["motbf_networks"][exact]


def partial_network(model: DAG) -> Network:
    """Return the checked network of those nodes that have a CPD, as all their ancestors do."""
    if model._cpds.keys() >= model.nodes.keys():
        with suppress(ValueError):
            return model._network()
    cpds: dict[Hashable, Any] = {}
    for node in nx.topological_sort(model):
        if (
            node in model._cpds
            and set(model._cpds[node].variables[1:]) == set(model.pred[node]) <= cpds.keys()
        ):
            cpds[node] = model._cpds[node]
    graph = nx.DiGraph(list(model.in_edges(cpds)))
    graph.add_nodes_from(cpds)
    return checked_network(graph, cpds, Integrator(model.tolerance, model.max_memory))


def known_axes(model: DAG) -> dict[Hashable, Any]:
    """Return the states or bounds of each node whose CPD gives them, whether or not the model is complete."""
    cpds, axes = model.cpds, dict[Hashable, Any]()
    # What a function returns is known only once it has been called on its parents.
    of_laws = partial_network(model).axes if any(isinstance(cpd, LAW_TYPES) for cpd in cpds) else {}
    for cpd in cpds:
        if isinstance(cpd, MoTBFCPD):
            axes[cpd.variable] = cpd.axes[cpd.variable]
        elif isinstance(cpd, TabularCPD):
            axes[cpd.variable] = States(cpd.state_names.get(cpd.variable, list(range(cpd.variable_card))))
        elif cpd.variable in of_laws:
            axes[cpd.variable] = of_laws[cpd.variable]
    return axes


def known_domains(model: DAG) -> dict[Hashable, tuple[float, float]]:
    """Return the ends of each continuous axis of `known_axes`; for a law, where its prior all but ends."""
    axes = {node: axis for node, axis in known_axes(model).items() if not isinstance(axis, States)}
    network = partial_network(model) if any(isinstance(axis, Reals) for axis in axes.values()) else None
    return {
        v: network.domain(v) if network and isinstance(axis, Reals) else axis.domain
        for v, axis in axes.items()
    }
