"""A graph under search, with the rules that its edges must keep."""

from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain

import networkx as nx
import numpy as np
from pgmpy.causal_discovery import ExpertKnowledge

from ..data.labels import listed


@dataclass(eq=False)
class Graph:
    """Edges between numbered columns.

    Attributes
    ----------
    dag : networkx.DiGraph
    allowed, required : ndarray of bool, (parent, child)
    most_parents : float
    is_narrow : callable
        Whether a set of edges keeps the bound on the width.
    """

    dag: nx.DiGraph
    allowed: np.ndarray
    required: np.ndarray
    most_parents: float
    is_narrow: Callable[[set], bool] | None = None

    @classmethod
    def of(cls, names: Sequence[Hashable], knowledge: ExpertKnowledge | None, most_parents: float) -> "Graph":
        """Return the graph of the edges that some knowledge requires."""
        if not isinstance(knowledge, ExpertKnowledge | None):
            raise TypeError(
                f"`expert_knowledge` must be pgmpy's ExpertKnowledge; got {type(knowledge).__name__}."
            )
        knowledge, places = (
            deepcopy(knowledge) or ExpertKnowledge(),
            {name: at for at, name in enumerate(names)},
        )
        named = chain(*knowledge.required_edges, *knowledge.forbidden_edges, *knowledge.search_space)
        if unknown := {*named, *knowledge.temporal_ordering} - places.keys():
            raise ValueError(
                f"`expert_knowledge` names {listed(unknown)}, which is no column: {listed(names, 12)}."
            )

        def matrix(edges: set) -> np.ndarray:
            found = np.zeros((len(names), len(names)), bool)
            for parent, child in edges:
                found[places[parent], places[child]] = True
            return found

        tiers = np.array([knowledge.temporal_ordering.get(name, np.nan) for name in names], float)
        allowed = ~(
            matrix(knowledge.forbidden_edges) | (tiers[:, None] > tiers) | np.eye(len(names), dtype=bool)
        )
        allowed &= matrix(knowledge.search_space) if knowledge.search_space else True
        required = matrix(knowledge.required_edges)
        if not nx.is_directed_acyclic_graph(nx.DiGraph(required)):
            raise ValueError("The `required_edges` of `expert_knowledge` make a cycle. Drop one of them.")
        # As in pgmpy, an edge that is both required and forbidden is left out.
        return cls(nx.DiGraph(required & allowed), allowed, required & allowed, most_parents)

    def parents(self, child: int) -> frozenset[int]:
        """Return a column's parents."""
        return frozenset(self.dag.predecessors(child))

    def candidates(self, child: int) -> list[int]:
        """Return the columns that could become a child's parents."""
        taken = self.parents(child) | nx.descendants(self.dag, child)
        room = self.dag.in_degree(child) < self.most_parents
        return [
            int(parent) for parent in np.flatnonzero(self.allowed[:, child] & room) if parent not in taken
        ]

    def add(self, parent: int, child: int) -> bool:
        """Add an edge if it keeps every rule, and tell whether it did."""
        if self.dag.has_edge(parent, child):
            return True
        legal = self.allowed[parent, child] and self.dag.in_degree(child) < self.most_parents
        legal = legal and not nx.has_path(self.dag, child, parent)
        if legal := legal and (not self.is_narrow or self.is_narrow({*self.dag.edges, (parent, child)})):
            self.dag.add_edge(parent, child)
        return bool(legal)

    def turn(self, parent: int, child: int) -> bool:
        """Turn an edge if that keeps every rule, and tell whether it did."""
        self.dag.remove_edge(parent, child)
        if not (turned := self.add(child, parent)):
            self.dag.add_edge(parent, child)
        return turned
