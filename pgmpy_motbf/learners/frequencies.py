"""A discrete child of discrete parents: counts, smoothed toward the child's overall frequencies."""

from math import prod

import numpy as np

from ..data import Family
from ..engine import Term
from ..limits import check_coefficients

# Rows' worth of the overall frequencies that a combination of parents may be given.
_STRENGTHS = 0.5 * 2.0 ** np.arange(6)


def smoothing(counts: np.ndarray) -> np.ndarray:
    """Return the pseudo-counts, for (state, ...) `counts`, with which left-out rows are predicted best.

    They are a Dirichlet prior about the overall frequencies, whose strength is chosen by leave-one-out.

    Examples
    --------
    >>> smoothing(np.array([[9.0, 0.0], [0.0, 9.0]])).tolist()
    [[0.25, 0.25], [0.25, 0.25]]
    """
    table = counts.reshape(len(counts), -1)
    overall = (table.sum(axis=1) + 1 / len(table)) / (table.sum() + 1)
    if table.shape[1] == 1:
        return np.full(counts.shape, 0.5 / len(table))
    state, column = np.nonzero(table)
    seen, totals = table[state, column], table.sum(axis=0)[column]
    left_out, strengths = np.minimum(seen, 1.0), _STRENGTHS[:, None]
    scores = np.log((seen - left_out + strengths * overall[state]) / (totals - left_out + strengths)) @ seen
    return np.broadcast_to(_STRENGTHS[scores.argmax()] * overall[:, None], table.shape).reshape(counts.shape)


def frequencies(counts: np.ndarray) -> np.ndarray:
    """Return smoothed probabilities for (state, ...) `counts`."""
    smoothed = counts + smoothing(counts)
    return smoothed / smoothed.sum(axis=0)


def count_table(family: Family) -> Term:
    """Return the weight of each combination of states in an all-discrete family."""
    axes = tuple(column.states for column in family.columns if column.states is not None)
    shape = [axis.size for axis in axes]
    check_coefficients(
        prod(shape), f"The table of {family.child.name!r}", "Give it fewer parents, or merge states."
    )
    flat = np.ravel_multi_index(tuple(column.codes for column in family.columns), shape)
    counts = np.bincount(flat, family.weights, prod(shape)).reshape(shape)
    return Term(tuple(column.name for column in family.columns), axes, counts)


def frequency_table(family: Family) -> Term:
    """Return the smoothed CPD of an all-discrete family."""
    counts = count_table(family)
    return counts.with_coefs(frequencies(counts.coefs))
