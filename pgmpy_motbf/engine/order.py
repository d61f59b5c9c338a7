"""Greedy elimination orders, with the heuristics that pgmpy names."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import inf, log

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
    neighbours: list[set[int]] = [{variable} for variable in range(len(sizes))]
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(scope)
    # Logs in whole millionths tie exactly, however often they are added and taken away.
    logs = [1] * len(sizes) if heuristic == "minneighbors" else [round(1e6 * log(size)) for size in sizes]
    # Each variable counts as its own neighbour, so its weight is the log size of its clique.
    weights = [sum(map(logs.__getitem__, near)) for near in neighbours]
    rank, by_fill = (ranks or {}).get, heuristic.endswith("fill")

    def fill_in(near: set[int]) -> float:
        if len(near) > _MAX_FILL_NEIGHBOURS:
            return inf
        pairs = [(a, b) for a, b in combinations(near, 2) if b not in neighbours[a]]
        return len(pairs) if heuristic == "minfill" else sum(sizes[a] * sizes[b] for a, b in pairs)

    def priority(variable: int) -> tuple[int, float, int, int]:
        return rank(variable, 0), by_fill and fill_in(neighbours[variable]), weights[variable], variable

    waiting = {variable: priority(variable) for variable in set(range(len(sizes))).difference(kept)}
    heap, order = sorted(waiting.values()), []
    while waiting:
        entry = heapq.heappop(heap)
        variable = entry[-1]
        if waiting.get(variable) is not entry:
            continue
        del waiting[variable]
        order.append(variable)
        clique = neighbours[variable]
        clique.remove(variable)
        for other in clique:
            near = neighbours[other]
            near.remove(variable)
            weights[other] -= logs[variable]
            if joined := clique - near:
                near |= joined
                weights[other] += sum(map(logs.__getitem__, joined))
        for other in clique:
            if other in waiting:
                waiting[other] = entry = priority(other)
                heapq.heappush(heap, entry)
    return order
