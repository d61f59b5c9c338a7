"""Drawing nodes from their CPDs, parents first."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np

from ..bases import Cells, Splines, States
from ..engine import Term, Terms
from ..factors.sampling import draw_child
from .network import Network

Draws = dict[Hashable, np.ndarray]
"""For each variable, an array of numbers or of positions of states."""

# Rows drawn at once: their working arrays stay in cache.
_BLOCK_ROWS = 32_768


def check_count(n_samples: object, least: int = 0) -> None:
    """Refuse a number of samples that is not a whole number from `least` up."""
    if not isinstance(n_samples, Integral) or int(n_samples) < least:
        raise ValueError(f"`n_samples` must be a whole number, {least} or more; got {n_samples!r}.")


def _unrounded(terms: Terms) -> Terms:
    """Drop a CPD's recording unit: queries give children the value before rounding, so samples must too."""
    *links, last = terms
    own = last.axes[0]
    if isinstance(own, States) or not own.recording.unit:
        return terms
    assert isinstance(last, Term) and isinstance(own, Splines | Cells)
    recording = replace(own.recording, unit=0.0)
    real = (
        Splines(own.knots, own.degree, (own.lower, own.upper), recording)
        if isinstance(own, Splines)
        else Cells(own.edges, own.order, own.rates, recording)
    )
    return [*links, Term(last.variables, (real, *last.axes[1:]), last.coefs)]


def draw_forward(
    network: Network, nodes: Iterable[Hashable], known: Draws, count: int, rng: np.random.Generator
) -> Draws:
    """Return `known` with `count` draws, not yet rounded, of those `nodes` that it lacks."""
    drawn = dict(known)
    for node in sorted(set(nodes).difference(known), key=network.rank.__getitem__):
        terms = _unrounded(network.terms[node])
        drawn[node] = np.empty(count, dtype=np.intp if isinstance(network.axes[node], States) else float)
        for start in range(0, count, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            parents = {parent: drawn[parent][rows] for parent in network.parents[node]}
            drawn[node][rows] = draw_child(terms, parents, min(_BLOCK_ROWS, count - start), rng)
    return drawn
