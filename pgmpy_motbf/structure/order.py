"""A search over orders of the columns, in which each takes its parents from those before it.

Each column in turn moves to its best place (Andrews and others 2023). That crosses the plateaus on which hill
climbing stops, where many edges must turn together.
"""

from collections.abc import Sequence

import networkx as nx
import numpy as np
from tqdm.auto import tqdm

from .graph import Graph
from .regressions import Fit, Regressions

# Passes over the columns, at first and from a good order; the nats that a move must gain, and a pass for each column.
_PASSES, _LATER_PASSES, _LEAST_GAIN, _PASS_GAIN = 5, 1, 1e-3, 0.1
# A column goes no further once its move has lost the price of this many coefficients.
_DEEPEST = 12

Fits = dict[int, list[Fit]]


def _refitted(
    regressions: Regressions, child: int, fits: list[Fit], other: int, allowed: np.ndarray
) -> list[Fit]:
    """Return a child's fits once the `other` column has become allowed, or is so no longer."""
    leading = [fits[at] for at in regressions.leading(child, fits)]
    if allowed[other]:
        behind = [(leading[0].score - fit.score) * regressions.numbers[child] for fit in fits]
        changes = any(fit.gains[other] > gap / 2 for fit, gap in zip(fits, behind))
    else:
        changes = any(regressions.owners[feature] == other for fit in leading for feature in fit.features)
    return regressions.refitted(child, fits, allowed) if changes else fits


def _best_move(
    regressions: Regressions,
    order: list[int],
    fits: Fits,
    column: int,
    allowed: np.ndarray,
    required: np.ndarray,
) -> tuple[float, int, Fits]:
    """Return the gain of a column's best move, its new place, and the fits that change."""
    start, ranks = order.index(column), np.argsort(order)
    best: tuple[float, int, Fits] = _LEAST_GAIN, start, {}
    for places in range(start - 1, -1, -1), range(start + 1, len(order)):
        changed, gain, earlier = {column: fits[column]}, 0.0, ranks < start
        for place in places:
            other, forward = order[place], place > start
            if required[other, column] or required[column, other]:
                break
            earlier[other], before_other = forward, ranks < place
            before_other[column] = not forward
            for child, parent, mask in (column, other, earlier), (other, column, before_other):
                old = changed.get(child, fits[child])
                if (new := _refitted(regressions, child, old, parent, mask & allowed[:, child])) is not old:
                    changed[child], gain = (
                        new,
                        gain + regressions.score(child, new) - regressions.score(child, old),
                    )
            if gain < -_DEEPEST * regressions.prices[column, column]:
                break
            if gain > best[0]:
                best = gain + _LEAST_GAIN, place, dict(changed)
    return best


def best_order(
    regressions: Regressions, graph: Graph, progress: tqdm, start: Sequence[int] | None = None
) -> tuple[list[int], list[list[int]]]:
    """Return the best order that is found under the rules of a graph, and each column's parents in it."""
    allowed, required = graph.allowed, graph.required
    order = list(start or nx.lexicographical_topological_sort(nx.DiGraph(required)))
    fits = {v: regressions.given(v, [p for p in order[:at] if allowed[p, v]]) for at, v in enumerate(order)}
    for _ in range(_LATER_PASSES if start else _PASSES):
        total = 0.0
        for column in list(order):
            gain, place, changed = _best_move(regressions, order, fits, column, allowed, required)
            order.remove(column)
            order.insert(place, column)
            fits.update(changed)
            total += gain
            progress.update()
        if total < _PASS_GAIN * len(order):
            break
    return order, [regressions.parents(child, fits[child]) for child in range(len(order))]
