"""How large a table an exact query of a graph needs."""

from collections.abc import Hashable, Iterable, Mapping
from math import prod
from typing import Any

from ..engine.order import elimination_order

POINTS = 64
"""The states that a continuous node counts as: about the points at which it is integrated."""


def allowed_entries(max_width: int) -> int:
    """Return the size of a table over ``max_width + 1`` continuous nodes and a few discrete ones."""
    return 8 * POINTS ** (max_width + 1)


def largest_clique(sizes: Mapping[Any, int], edges: Iterable[tuple[Hashable, Hashable]]) -> int:
    """Return the entries of the largest table that the engine's greedy elimination of all nodes makes.

    Examples
    --------
    >>> largest_clique({"a": 2, "b": 3, "c": 5}, [("a", "b"), ("b", "c")])
    15
    >>> largest_clique({"a": 2, "b": 3, "c": 5}, [("a", "b"), ("c", "b")])
    30
    """
    places, counts = {node: at for at, node in enumerate(sizes)}, list(sizes.values())
    scopes = [{at} for at in places.values()]
    for parent, child in edges:
        scopes[places[child]].add(places[parent])
    largest = 1
    for node in elimination_order([tuple(scope) for scope in scopes], counts, kept=()):
        clique = set().union(*(scope for scope in scopes if node in scope))
        scopes = [scope for scope in scopes if node not in scope] + [clique - {node}]
        largest = max(largest, prod(counts[at] for at in clique))
    return largest
