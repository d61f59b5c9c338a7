"""Drawing nodes from their CPDs, parents first."""

from collections.abc import Hashable, Iterable
from numbers import Integral

import numpy as np

from ..bases import States
from ..cpds import invalid_law
from .network import Network

Draws = dict[Hashable, np.ndarray]
"""For each variable, an array of numbers or of positions of states."""

# Rows drawn at once: their working arrays stay in cache.
_BLOCK_ROWS = 32_768


def check_count(n_samples: object, least: int = 0) -> None:
    """Refuse a number of samples that is not a whole number from `least` up."""
    if not isinstance(n_samples, Integral) or int(n_samples) < least:
        raise ValueError(f"`n_samples` must be a whole number, {least} or more; got {n_samples!r}.")


def draw_forward(
    network: Network, nodes: Iterable[Hashable], known: Draws, count: int, rng: np.random.Generator
) -> Draws:
    """Return `known` with `count` draws, not yet rounded, of those `nodes` that it lacks."""
    drawn = dict(known)
    for node in sorted(set(nodes).difference(known), key=network.rank.__getitem__):
        law = network.laws[node]
        drawn[node] = np.empty(count, dtype=np.intp if isinstance(network.axes[node], States) else float)
        for start in range(0, count, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            parents = {parent: drawn[parent][rows] for parent in network.parents[node]}
            with np.errstate(all="ignore"):
                drawn[node][rows] = law.draw(parents, min(_BLOCK_ROWS, count - start), rng)
        if (
            node not in network.terms
            and (drawn[node] < 0 if isinstance(law.axis, States) else np.isnan(drawn[node])).any()
        ):
            raise invalid_law(law, " at some draws of its parents")
    return drawn
