"""A graph with CPDs: pgmpy's ``DAG``, made to keep its CPDs and to stay acyclic."""

from collections.abc import Callable, Container, Hashable, Iterable
from copy import deepcopy
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy import logger
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD
from scipy.sparse import issparse

from ..factors import MoTBFCPD
from ..inference.network import LAW_TYPES
from ..limits import MAX_MEMORY

CPD_TYPES = (TabularCPD, MoTBFCPD, *LAW_TYPES)


def _written_through(edit: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "_CPDList", *args: Any, **kwargs: Any) -> Any:
        cpds = list(self.model.cpds)
        result = edit(cpds, *args, **kwargs)
        self.model.cpds = cpds
        list.__init__(self, self.model.cpds)
        return self if result is cpds else result

    return method


class _CPDList(list):
    """A model's CPDs. As in pgmpy, editing the list edits the model; a copy of it is a plain list."""

    def __init__(self, model: "GraphWithCPDs") -> None:
        super().__init__(cpd for node, cpd in model._cpds.items() if node in model)
        self.model = model

    def __reduce__(self) -> Any:
        return list, (list(self),)


for _name in "append extend insert remove pop clear sort reverse __setitem__ __delitem__ __iadd__".split():  # noqa: SIM905
    setattr(_CPDList, _name, _written_through(getattr(list, _name)))


class GraphWithCPDs(DAG):
    """The graph, CPDs and settings of a `HybridBayesianNetwork`."""

    def __init__(
        self,
        ebunch: Any = None,
        latents: Iterable[Hashable] | None = None,
        exposures: Iterable[Hashable] | None = None,
        outcomes: Iterable[Hashable] | None = None,
        roles: dict[str, Iterable] | None = None,
        tolerance: float = 1e-4,
        max_memory: float = MAX_MEMORY,
    ) -> None:
        if not 0 < tolerance < 1:
            raise ValueError(
                f"`tolerance` is an error in probability, above 0 and below 1; got {tolerance!r}."
            )
        if not max_memory > 0:
            raise ValueError(f"`max_memory` is a positive number of bytes; got {max_memory!r}.")
        self._cpds: dict[Hashable, Any] = {}
        self.tolerance, self.max_memory = tolerance, max_memory
        super().__init__()
        if _is_adjacency(ebunch):
            try:
                ebunch = nx.DiGraph(ebunch)
            except (nx.NetworkXError, TypeError) as error:
                raise ValueError(
                    f"The graph cannot be read: {error} Give (parent, child) pairs, a dict from each parent to a "
                    "list of children, or a square table with a row for each parent and a column for each child."
                ) from None
        if isinstance(ebunch, nx.Graph):
            if not ebunch.is_directed() or getattr(ebunch, "undirected_edges", None):
                raise ValueError("The graph has undirected edges; orient them first, as with PDAG.to_dag().")
            self.add_nodes_from(deepcopy(list(ebunch.nodes(data=True))))
            ebunch = ebunch.edges
        self.add_edges_from(() if ebunch is None else ebunch)
        named = {"latents": latents, "exposures": exposures, "outcomes": outcomes, **(roles or {})}
        for role, variables in named.items():
            self.with_role(role, () if variables is None else variables, inplace=True)

    def add_edge(
        self, u: Hashable, v: Hashable, weight: float | None = None, *, w: float | None = None
    ) -> None:
        """Add an edge from `u` to `v`, unless it would close a cycle. pgmpy calls its weight by both names."""
        self.add_edges_from([(u, v, w if weight is None else weight)])

    def add_edges_from(self, ebunch: Iterable[tuple], weights: Iterable[float] | None = None) -> None:
        """Add all of the edges or, if they would close a cycle, none."""
        edges = list(ebunch)
        for edge in edges:
            if isinstance(edge, str) or len(edge) not in (2, 3):
                raise ValueError(f"An edge is a (parent, child) pair; got {edge!r}.")
        own = [edge[2] if len(edge) == 3 else None for edge in edges]
        edge_weights = own if weights is None else list(weights)
        if len(edge_weights) != len(edges):
            raise ValueError(f"There are {len(edges)} edges but {len(edge_weights)} weights.")
        pairs = [(edge[0], edge[1]) for edge in edges]
        if len(pairs) != 1 or _closes_cycle(self, *pairs[0]):
            trial = nx.DiGraph([*self.edges, *pairs])
            if not nx.is_directed_acyclic_graph(trial):
                cycle = [u for u, _ in nx.find_cycle(trial)]
                path = " -> ".join(map(repr, [*cycle, cycle[0]]))
                raise ValueError(
                    f"Cycles are not allowed: these edges form the loop {path}. Drop or reverse one."
                )
        for (u, v), weight in zip(pairs, edge_weights):
            super().add_edge(u, v, weight=weight)

    def remove_node(self, node: Hashable) -> None:
        """Remove a node with its CPD.

        A child's ``TabularCPD`` is averaged over the node's states, as in pgmpy. Any other child loses its CPD,
        which is then to be fitted or added.
        """
        self._cpds.pop(self._require(node), None)
        for child in self.successors(node):
            cpd = self._cpds.get(child)
            if isinstance(cpd, TabularCPD):
                self._cpds[child] = cpd.marginalize({node} & set(cpd.variables), inplace=False)
            else:
                self._cpds.pop(child, None)
        super().remove_node(node)

    def remove_nodes_from(self, nodes: Iterable[Hashable]) -> None:
        """Remove each of `nodes`, as `remove_node` does."""
        for node in [self._require(node) for node in dict.fromkeys(nodes)]:
            self.remove_node(node)

    def _require(self, node: Hashable) -> Hashable:
        if node not in self:
            raise ValueError(f"{node!r} is not a node of the model. Add it, or an edge to it, first.")
        return node

    @property
    def cpds(self) -> list[Any]:
        """The CPDs, as a list through which they can also be added, replaced and removed."""
        return _CPDList(self)

    @cpds.setter
    def cpds(self, cpds: Iterable[Any]) -> None:
        self._cpds = self._by_node(cpds, ())

    def add_cpds(self, *cpds: Any) -> None:
        """Add CPDs, replacing any that their nodes have. If one is refused, none is added."""
        self._cpds.update(self._by_node(cpds, self._cpds))

    def _by_node(self, cpds: Iterable[Any], present: Container[Hashable]) -> dict[Hashable, Any]:
        """Return new CPDs by their nodes, once they are checked. Each that replaces another is logged."""
        new: dict[Hashable, Any] = {}
        for cpd in cpds:
            if not isinstance(cpd, CPD_TYPES):
                kinds = ", ".join(kind.__name__ for kind in CPD_TYPES)
                raise TypeError(f"A CPD is one of {kinds}; got {type(cpd).__name__}.")
            for variable in cpd.variables:
                self._require(variable)
            if cpd.variable in present or cpd.variable in new:
                logger.warning(f"Replacing existing CPD for {cpd.variable}")
            new[cpd.variable] = cpd
        return new

    def get_cpds(self, node: Hashable | None = None) -> Any:
        """Return the CPD of `node` (None if it has none yet), or a list of all CPDs."""
        return self.cpds if node is None else self._cpds.get(self._require(node))

    def remove_cpds(self, *cpds: Any) -> None:
        """Remove CPDs, given as themselves or by their nodes."""
        nodes = [cpd.variable if isinstance(cpd, CPD_TYPES) else cpd for cpd in cpds]
        for node in nodes:
            if node not in self._cpds:
                raise ValueError(f"The model has no CPD for {node!r}.")
        self._cpds = {node: cpd for node, cpd in self._cpds.items() if node not in nodes}

    def copy(self) -> Any:
        """Return an independent model with the same graph, roles, settings and CPDs."""
        twin = type(self)(self, tolerance=self.tolerance, max_memory=self.max_memory)
        nx.set_edge_attributes(twin, dict(self.edges.items()))
        twin._cpds = {cpd.variable: cpd.copy() for cpd in self.cpds}
        return twin

    def __eq__(self, other: object) -> bool:
        """Whether the graphs, roles and CPDs are the same."""
        return (
            isinstance(other, GraphWithCPDs)
            and super().__eq__(other)
            and {node: type(cpd) for node, cpd in self._cpds.items()}
            == {n: type(c) for n, c in other._cpds.items()}
            and all(cpd == other._cpds[node] for node, cpd in self._cpds.items())
        )

    __hash__ = DAG.__hash__


def _is_adjacency(graph: Any) -> bool:
    """Whether a graph is given by each node's children, and not as edges."""
    if isinstance(graph, np.ndarray):
        return graph.dtype.kind in "biuf" and graph.shape == (len(graph), len(graph))
    # networkx's view of a graph's edges is a mapping too.
    return isinstance(graph, dict | pd.DataFrame) or issparse(graph)


def _closes_cycle(graph: nx.DiGraph, u: Hashable, v: Hashable) -> bool:
    return u == v or (u in graph and v in graph and nx.has_path(graph, v, u))
