"""A graph under search, the rules that its edges must keep, and hill climbing."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import inf, prod

import networkx as nx
import numpy as np
from pgmpy.causal_discovery import ExpertKnowledge

from ..data.labels import listed
from ..engine.order import elimination_order

# The nats that a move must gain: pgmpy's default.
_LEAST_GAIN = 1e-4
# With gaps, gains are measured on different rows and can go round in circles. So a pair changes only so often.
_MOST_CHANGES = 6

Gain = Callable[[int, int, frozenset[int]], float]
"""What a child gains from a parent, given a set of others."""


def largest_clique(sizes: Sequence[int], edges: Iterable[tuple[int, int]]) -> int:
    """Return the entries of the largest table that the engine's greedy elimination of all nodes makes.

    Examples
    --------
    >>> largest_clique([2, 3, 5], [(0, 1), (1, 2)]), largest_clique([2, 3, 5], [(0, 1), (2, 1)])
    (15, 30)
    """
    scopes, largest = [{node} for node in range(len(sizes))], 1
    for parent, child in edges:
        scopes[child].add(parent)
    for node in elimination_order([tuple(scope) for scope in scopes], list(sizes), kept=()):
        clique = set().union(*(scope for scope in scopes if node in scope))
        scopes = [scope for scope in scopes if node not in scope] + [clique - {node}]
        largest = max(largest, prod(sizes[member] for member in clique))
    return largest


@dataclass(eq=False)
class Graph:
    """A `dag` over numbered columns, with (parent, child) masks of the edges that are `allowed` and `required`.

    If `is_narrow` is given, it says whether a set of edges keeps the bound on the width.
    """

    dag: nx.DiGraph
    allowed: np.ndarray
    required: np.ndarray
    most_parents: float
    is_narrow: Callable[[set], bool] | None = None

    @classmethod
    def of(cls, names: Sequence[Hashable], knowledge: ExpertKnowledge | None, most_parents: float) -> "Graph":
        """Return the graph of the edges that some knowledge requires."""
        knowledge = ExpertKnowledge() if knowledge is None else knowledge
        if not isinstance(knowledge, ExpertKnowledge):
            raise TypeError(
                f"`expert_knowledge` must be pgmpy's ExpertKnowledge; got {type(knowledge).__name__}."
            )
        sets = knowledge.required_edges, knowledge.forbidden_edges, knowledge.search_space
        if unknown := {*chain(*chain(*sets)), *knowledge.temporal_ordering}.difference(names):
            raise ValueError(
                f"`expert_knowledge` names {listed(unknown)}, which is no column: {listed(names, 12)}."
            )
        required, forbidden, searched = np.array(
            [[[(u, v) in s for v in names] for u in names] for s in sets]
        )
        if not nx.is_directed_acyclic_graph(nx.DiGraph(required)):
            raise ValueError("The `required_edges` of `expert_knowledge` make a cycle. Drop one of them.")
        tiers = np.array([knowledge.temporal_ordering.get(name, np.nan) for name in names], float)
        allowed = ~(forbidden | (tiers[:, None] > tiers) | np.eye(len(names), dtype=bool))
        allowed &= searched | (not searched.any())
        # As in pgmpy, an edge that is both required and forbidden is left out.
        return cls(nx.DiGraph(required & allowed), allowed, required & allowed, most_parents)

    def parents(self, child: int) -> frozenset[int]:
        """Return a column's parents."""
        return frozenset(self.dag.predecessors(child))

    def may_add(self, parent: int, child: int) -> bool:
        """Whether an edge is new and keeps the rules that are quick to check."""
        is_new = not (self.dag.has_edge(parent, child) or self.dag.has_edge(child, parent))
        return is_new and self.allowed[parent, child] and len(self.dag.pred[child]) < self.most_parents

    def add(self, parent: int, child: int) -> bool:
        """Add an edge if it keeps every rule, and tell whether it did."""
        legal = self.may_add(parent, child) and not nx.has_path(self.dag, child, parent)
        if legal := legal and (not self.is_narrow or self.is_narrow({*self.dag.edges, (parent, child)})):
            self.dag.add_edge(parent, child)
        return legal

    def drop(self, parent: int, child: int) -> bool:
        """Remove an edge, which keeps every rule unless it is required."""
        self.dag.remove_edge(parent, child)
        return True

    def reverse(self, parent: int, child: int) -> bool:
        """Reverse an edge if that keeps every rule, and tell whether it did."""
        self.drop(parent, child)
        if not (done := self.add(child, parent)):
            self.dag.add_edge(parent, child)
        return done


def hill_climb(
    graph: Graph, gain: Gain, offered: Sequence[Iterable[int]], dropping: float = inf, reversing: float = inf
) -> Iterator[None]:
    """Make the best legal move while one gains, and yield after each.

    Each child may gain the parents that it is `offered`. An edge is dropped only from a family of up to `dropping`
    parents, and reversed only between two of up to `reversing`.
    """

    def moves(child: int) -> Iterator[tuple[float, str, int, int]]:
        parents = graph.parents(child)
        for parent in (parent for parent in offered[child] if graph.may_add(parent, child)):
            yield gain(child, parent, parents), "add", parent, child
        for parent in (p for p in parents if len(parents) <= dropping and not graph.required[p, child]):
            loss, others = gain(child, parent, parents - {parent}), graph.parents(parent)
            yield -loss, "drop", parent, child
            if max(len(parents), len(others) + 1) <= reversing and graph.allowed[child, parent]:
                yield gain(parent, child, others) - loss, "reverse", parent, child

    changes = Counter[frozenset]()
    while True:
        gaining = [move for child in graph.dag for move in moves(child) if move[0] > _LEAST_GAIN]
        # Rounding lets ties fall alike on every machine.
        for _, kind, *edge in sorted(gaining, key=lambda move: (-round(move[0], 5), move[1:])):
            if changes[frozenset(edge)] < _MOST_CHANGES and getattr(graph, kind)(*edge):
                changes[frozenset(edge)] += 1
                yield
                break
        else:
            return
