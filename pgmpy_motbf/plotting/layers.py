"""A layered layout of a directed acyclic graph, after Sugiyama, in which no edge runs under a box.

Nodes are numbers here. An edge that skips layers runs down a lane in each, which it shares with the other
edges from its parent.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise, starmap
from math import ceil, sqrt
from statistics import fmean
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy.optimize import isotonic_regression

# Inches between boxes side by side, between layers, and between lanes.
_BESIDE, _BETWEEN, _LANE = 0.22, 0.5, 0.1
# Passes over the layers in ordering them; placing them is cheaper, and takes three times as many.
_SWEEPS = 12
# A graph of more layers than this, and more than so many times as tall as wide, is folded into columns.
_DEEP, _NARROW = 8, 2.0


class Lane(NamedTuple):
    """Where the edges from `parent` pass through a layer."""

    parent: int
    layer: int


Slot = int | Lane


class Layout(NamedTuple):
    """Places in inches, with y pointing up.

    Attributes
    ----------
    centres : ndarray, (node, 2)
    routes : dict
        For each edge, the (point, 2) control points of a chain of cubic Bezier curves from box to box.
    """

    centres: np.ndarray
    routes: dict[tuple[int, int], np.ndarray]


def _depths(graph: nx.DiGraph) -> dict[int, int]:
    """Put each node in a layer below its parents that has room, and as near to its children as pays."""
    # Layers of about the square root of the count keep the picture near square.
    room, order = max(5, ceil(1.15 * sqrt(len(graph)))), list(nx.lexicographical_topological_sort(graph))
    depths: dict[int, int] = {}
    taken: Counter[int] = Counter()
    for node in order:
        depth = 1 + max((depths[parent] for parent in graph.predecessors(node)), default=-1)
        while taken[depth] >= room:
            depth += 1
        depths[node] = depth
        taken[depth] += 1
    for node in reversed(order):
        if graph.out_degree(node) > graph.in_degree(node):
            lower = range(depths[node] + 1, min(depths[child] for child in graph.successors(node)))
            taken[depths[node]] -= 1
            depths[node] = max((depth for depth in lower if taken[depth] < room), default=depths[node])
            taken[depths[node]] += 1
    used = sorted(set(depths.values()))
    return {node: used.index(depth) for node, depth in depths.items()}


def _places(layers: list[list[Slot]]) -> dict[Slot, float]:
    return {slot: at - len(layer) / 2 for layer in layers for at, slot in enumerate(layer)}


def _crossings(links: nx.DiGraph, layers: list[list[Slot]]) -> int:
    at = _places(layers)
    pairs = (pair for layer in layers for pair in combinations(links.out_edges(layer), 2))
    return sum((at[a] - at[c]) * (at[b] - at[d]) < 0 for (a, b), (c, d) in pairs)


def _lanes_inside(layer: list[Slot]) -> list[Slot]:
    """Put a layer's lanes in its middle, which halves the edges of a star that wraps."""
    boxes: list[Slot] = [slot for slot in layer if not isinstance(slot, Lane)]
    return boxes[: len(boxes) // 2] + [slot for slot in layer if slot not in boxes] + boxes[len(boxes) // 2 :]


def _untangled(links: nx.DiGraph, layers: list[list[Slot]]) -> list[list[Slot]]:
    """Sort each layer by the barycentre of its neighbours, down and up in turn; keep the order of fewest crossings."""
    orders = [list(map(_lanes_inside, layers)), layers]
    for sweep in range(_SWEEPS):
        layers, upward = list(layers), sweep % 2
        for depth in range(len(layers))[:: -1 if upward else 1]:
            at = _places(layers[max(depth - 1, 0) : depth + 2])
            near = links.succ if upward else links.pred
            barycentres = {slot: fmean(at[other] for other in near[slot] or [slot]) for slot in layers[depth]}
            layers[depth] = sorted(layers[depth], key=barycentres.__getitem__)
        orders.append(layers)
    return min(orders, key=lambda order: _crossings(links, order))


def _across(links: nx.DiGraph, layers: list[list[Slot]], widths: np.ndarray) -> dict[Slot, float]:
    """Return each slot's x: near the mean of its neighbours, by isotonic regression, which keeps slots apart."""
    slots = [slot for layer in layers for slot in layer]
    # A slot with no neighbour is its only one, and stays put.
    adjacency = nx.to_scipy_sparse_array(
        nx.Graph([*links.edges, *((v, v) for v in nx.isolates(links))]), slots
    )
    sizes = np.array([_LANE if isinstance(slot, Lane) else widths[slot] + _BESIDE for slot in slots])
    rows = list(starmap(slice, pairwise(np.cumsum([0, *map(len, layers)]))))
    packed = np.concatenate([sizes[row].cumsum() for row in rows]) - sizes / 2
    used = np.repeat([sizes[row].sum() for row in rows], list(map(len, layers)))
    spare = 1.1 * used.max() - used
    x = packed + spare / 2
    steps = [(row, adjacency[row], adjacency[row].sum(axis=1)) for row in rows]
    for sweep in range(3 * _SWEEPS):
        for row, neighbours, totals in steps[:: -1 if sweep % 2 else 1]:
            shifts = isotonic_regression(neighbours @ x / totals - packed[row], weights=totals).x
            x[row] = packed[row] + np.clip(shifts, 0, spare[row])
    return dict(zip(slots, x - (x - packed).min()))


class _Rows(NamedTuple):
    """Where each layer lies. A deep graph winds down one column of this `width` and up the next.

    Each column has the same rows, with these `heights`.
    """

    width: float
    heights: np.ndarray

    @classmethod
    def folded(cls, heights: Sequence[float], width: float) -> "_Rows":
        """Return the rows for layers of these heights, in as many columns as make the picture about square."""
        shape = (sum(heights) + _BETWEEN * len(heights)) / width
        columns = max(round(sqrt(shape)), 2) if len(heights) > _DEEP and shape > _NARROW else 1
        rows = cls(width + _BESIDE, np.zeros(ceil(len(heights) / columns)))
        np.maximum.at(rows.heights, [rows.row(depth) for depth in range(len(heights))], heights)
        return rows

    def forward(self, depth: int) -> np.ndarray:
        """Return the direction in which edges run through a layer."""
        return np.array([0.0, 1.0 if depth // len(self.heights) % 2 else -1.0])

    def row(self, depth: int) -> int:
        """Return the row of a layer, from the top."""
        column, row = divmod(depth, len(self.heights))
        return len(self.heights) - 1 - row if column % 2 else row

    def centre(self, depth: int, x: float) -> np.ndarray:
        """Return the middle of a layer at `x`. A rising column is mirrored, so that turns do not cross."""
        column, row = depth // len(self.heights), self.row(depth)
        across = self.width - x if column % 2 else x
        return np.array(
            [column * self.width + across, self.heights[row] / 2 - (self.heights[: row + 1] + _BETWEEN).sum()]
        )

    def through(self, depth: int, x: float) -> tuple[np.ndarray, np.ndarray]:
        """Return where an edge at `x` enters and leaves a layer."""
        half = self.forward(depth) * self.heights[self.row(depth)] / 2
        return self.centre(depth, x) - half, self.centre(depth, x) + half


def _route(rows: _Rows, first: int, xs: Sequence[float], heights: np.ndarray) -> np.ndarray:
    """Return a route from layer `first` that is straight in layers and bends between them."""
    last = first + len(xs) - 1
    points = [rows.centre(first, xs[0]) + rows.forward(first) * heights[0] / 2]
    for depth, (x, next_x) in enumerate(pairwise(xs), first):
        start, stop = rows.through(depth, x)[1], rows.through(depth + 1, next_x)[0]
        turning = rows.row(depth) == rows.row(depth + 1)
        reach = _BETWEEN * (0.7 + abs(stop[0] - start[0]) / 5 if turning else 0.5)
        leaving, entering = rows.forward(depth), rows.forward(depth + 1)
        if depth + 1 == last:
            # The last bend ends short of the layer, to leave a straight stretch for the arrowhead.
            stop = stop - entering * _BETWEEN * 0.2
        points += [points[-1], start, start, start + reach * leaving, stop - reach * entering, stop]
    end = rows.centre(last, xs[-1]) - rows.forward(last) * heights[1] / 2
    return np.array([*points, points[-1], end, end])


def arrange(graph: nx.DiGraph, sizes: np.ndarray) -> Layout:
    """Lay out a graph of the nodes 0, 1, ... whose boxes have the (node, 2) `sizes`.

    Examples
    --------
    >>> centres = arrange(nx.DiGraph([(0, 1), (0, 2)]), np.ones((3, 2))).centres
    >>> (centres - centres[0]).round(2).tolist()
    [[0.0, 0.0], [-0.61, -1.5], [0.61, -1.5]]
    """
    depths = _depths(graph)
    paths: dict[tuple[int, int], list[Slot]] = {
        (u, v): [u, *(Lane(u, depth) for depth in range(depths[u] + 1, depths[v])), v] for u, v in graph.edges
    }
    links = nx.DiGraph()
    links.add_nodes_from(graph)
    links.add_edges_from(link for path in paths.values() for link in pairwise(path))
    layers: list[list[Slot]] = [[] for _ in range(max(depths.values()) + 1)]
    for slot in nx.dfs_preorder_nodes(links.to_undirected()):
        layers[slot.layer if isinstance(slot, Lane) else depths[slot]].append(slot)
    x = _across(links, _untangled(links, layers), sizes[:, 0])

    heights = [max(sizes[slot, 1] for slot in layer if not isinstance(slot, Lane)) for layer in layers]
    width = max(at + (_LANE if isinstance(slot, Lane) else sizes[slot, 0]) / 2 for slot, at in x.items())
    rows = _Rows.folded(heights, width)
    routes = {}
    for (u, v), path in paths.items():
        # Arrows into one box end side by side, in the order in which they come.
        arriving = sorted(links.predecessors(v), key=x.__getitem__)
        port = ((arriving.index(path[-2]) + 0.5) / len(arriving) - 0.5) * 0.7 * sizes[v, 0]
        xs = [*(x[slot] for slot in path[:-1]), x[v] + port]
        routes[u, v] = _route(rows, depths[u], xs, sizes[[u, v], 1])
    return Layout(np.array([rows.centre(depths[node], x[node]) for node in range(len(graph))]), routes)
