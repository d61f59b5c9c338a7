"""Greedy elimination orders, with the heuristics that pgmpy names."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import log

HEURISTICS = ("minweight", "minneighbors", "minfill", "weightedminfill")

# Counting fill-in is quadratic in the neighbours; a hub with more than this is left until later anyway.
_MAX_FILL_NEIGHBOURS = 40


def elimination_order(
    scopes: Iterable[Sequence[int]],
    sizes: Sequence[int],
    kept: Iterable[int],
    heuristic: str = "minweight",
    ranks: Mapping[int, int] | None = None,
) -> list[int]:
    """Return an order in which to eliminate all variables but `kept`.

    Parameters
    ----------
    scopes : iterable of sequences of int
        The variables of each term, numbered from zero.
    sizes : sequence of int
        The states or nodes of each variable.
    kept : iterable of int
    heuristic : one of `HEURISTICS`
    ranks : mapping, optional
        A variable of lower rank goes first, whatever it costs. The default rank is zero.

    Examples
    --------
    >>> elimination_order([(0, 1), (1, 2), (2, 3)], [2, 2, 2, 2], kept=[0])
    [3, 2, 1]
    """
    neighbours: list[set[int]] = [set() for _ in sizes]
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(scope)
    logs = [1.0] * len(sizes) if heuristic == "minneighbors" else [log(size) for size in sizes]
    # Each variable counts as its own neighbour, so its weight is the log size of its clique.
    weights = [sum([logs[other] for other in near]) for near in neighbours]
    ranks = ranks or {}
    by_fill = heuristic.endswith("fill")

    def priority(variable: int) -> tuple[int, float, float, int]:
        fill, near = 0.0, neighbours[variable]
        if by_fill and len(near) > _MAX_FILL_NEIGHBOURS:
            fill = float("inf")
        elif by_fill:
            pairs = [(a, b) for a, b in combinations(near, 2) if b not in neighbours[a]]
            fill = len(pairs) if heuristic == "minfill" else sum(sizes[a] * sizes[b] for a, b in pairs)
        return ranks.get(variable, 0), fill, round(weights[variable], 6), variable

    waiting = {variable: priority(variable) for variable in set(range(len(sizes))).difference(kept)}
    heap = sorted(waiting.values())
    order = []
    while waiting:
        entry = heapq.heappop(heap)
        variable = entry[-1]
        if waiting.get(variable) != entry:
            continue
        del waiting[variable]
        order.append(variable)
        clique = neighbours[variable] - {variable}
        for other in clique:
            joined = clique - neighbours[other]
            neighbours[other].discard(variable)
            neighbours[other] |= joined
            weights[other] += sum([logs[new] for new in joined]) - logs[variable]
        for other in clique:
            if other in waiting:
                waiting[other] = priority(other)
                heapq.heappush(heap, waiting[other])
    return order
