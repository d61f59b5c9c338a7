"""Bucket elimination on small discrete tables, for which making a plan would take longer than all the sums."""

import heapq
from collections.abc import Hashable, Mapping, Sequence
from math import prod

import numpy as np

from .order import elimination_order
from .program import SAFE_TOTAL
from .terms import Term, axes_by_variable

# Entries of a bucket's product past which a plan's matrix products are quicker than einsum's loops.
_MAX_ENTRIES = 30_000
# The tables and the variables of a bucket that einsum takes.
_MAX_OPERANDS = 30


def elimination_turns(terms: Sequence[Term]) -> dict[Hashable, int]:
    """Return each variable's turn in an order that serves any of the `terms`: leaving some out widens no bucket."""
    axes = axes_by_variable(terms)
    names, numbers = list(axes), dict(zip(axes, range(len(axes))))
    scopes = [[numbers[variable] for variable in term.variables] for term in terms]
    order = elimination_order(scopes, [each[0].size for each in axes.values()], kept=())
    return {names[number]: turn for turn, number in enumerate(order)}


def eliminate(
    terms: Sequence[Term], keep: Sequence[Hashable], turns: Mapping[Hashable, int]
) -> np.ndarray | None:
    """Sum a product of probability tables over all variables but `keep`, in the order of their `turns`.

    The result is None if a bucket is too large, or if the total is so small that digits may have been lost.

    Examples
    --------
    >>> from pgmpy_motbf.bases import States
    >>> coin = States("ht")
    >>> terms = [Term(("a",), (coin,), np.array([0.25, 0.75])), Term(("b", "a"), (coin, coin), np.eye(2))]
    >>> eliminate(terms, ["b"], elimination_turns(terms))
    array([0.25, 0.75])
    """
    last = len(turns)
    kept = {variable: last + at for at, variable in enumerate(keep)}
    buckets: dict[int, list[tuple[np.ndarray, list[int]]]] = {last: []}
    for term in terms:
        labels = [kept.get(variable) or turns[variable] for variable in term.variables]
        buckets.setdefault(min([last, *labels]), []).append((term.coefs, labels))
    waiting = sorted(buckets)
    while True:
        bucket, lengths = buckets[turn := heapq.heappop(waiting)], dict[int, int]()
        for table, labels in bucket:
            lengths.update(zip(labels, table.shape))
        if (
            not 0 < len(bucket) <= _MAX_OPERANDS
            or len(lengths) > _MAX_OPERANDS
            or prod(lengths.values()) > _MAX_ENTRIES
        ):
            return None
        labels = sorted(lengths)
        place, left = labels.index, labels if turn == last else labels[1:]
        operands = [part for table, labels in bucket for part in (table, list(map(place, labels)))]
        table = np.einsum(*operands, list(map(place, left)))
        if turn == last:
            return table if table.sum() > SAFE_TOTAL[0] else None
        if (following := min([last, *left])) not in buckets:
            heapq.heappush(waiting, following)
        buckets.setdefault(following, []).append((table, left))
