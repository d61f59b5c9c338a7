"""A discrete child of discrete parents: counts, smoothed toward overall frequencies or main effects."""

from math import prod

import numpy as np

from ..data import Family
from ..engine import Term
from ..limits import check_coefficients
from .softmax import Rows, fit_softmax, softmax

# Rows' worth of the overall frequencies that a combination of parents may be given; and of the main effects, which
# may be all that there is.
_STRENGTHS, _EFFECT_STRENGTHS = 0.5 * 2.0 ** np.arange(6), 0.5 * 4.0 ** np.arange(6)
# Main effects are tried if combinations of fewer rows than the first number hold the second part of all rows.
_FEW_ROWS, _SPARSE = 30, 0.1
# The precisions of the prior on an intercept and on an effect: enough to keep a separated logit finite.
_INTERCEPT_RIDGE, _EFFECT_RIDGE = 0.05, 0.5
# Coefficients times the counted cells up to which that fit takes under a second.
_MAX_WORK = 5e6


def _held_out(table: np.ndarray, prior: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Return the leave-one-out log-likelihood of a (state, combination) table under each strength of a prior."""
    state, column = np.nonzero(table)
    seen, totals = table[state, column], table.sum(axis=0)[column]
    left_out, rows = np.minimum(seen, 1.0), strengths[:, None]
    return np.log((seen - left_out + rows * prior[state, column]) / (totals - left_out + rows)) @ seen


def _main_effects(counts: np.ndarray) -> np.ndarray:
    """Return the (state, combination) probabilities of a softmax regression on the parents' states."""
    states, *codes = np.nonzero(counts)
    indicators = [code == np.arange(size)[:, None] for code, size in zip(codes, counts.shape[1:])]
    features = np.vstack([np.ones(len(states)), *indicators])
    ridges = np.append(_INTERCEPT_RIDGE, np.full(len(features) - 1, _EFFECT_RIDGE))
    rows = Rows(features, np.eye(len(counts))[:, states], counts[counts > 0], ridges)
    logits, *effects = np.split(
        fit_softmax(rows, np.zeros((len(counts), len(features)))).coefs,
        np.cumsum([1, *counts.shape[1:-1]]),
        axis=1,
    )
    for effect in effects:
        logits = (logits[:, :, None] + effect[:, None]).reshape(len(counts), -1)
    return softmax(logits)[0]


def smoothing(counts: np.ndarray) -> np.ndarray:
    """Return the pseudo-counts, for (state, *parents) `counts`, with which left-out rows are predicted best.

    They are a Dirichlet prior about the overall frequencies or, in a sparse table, about the parents' main effects.

    Examples
    --------
    >>> smoothing(np.array([[9.0, 0.0], [0.0, 9.0]])).tolist()
    [[0.25, 0.25], [0.25, 0.25]]
    """
    table = counts.reshape(len(counts), -1)
    if table.shape[1] == 1:
        return np.full(counts.shape, 0.5 / len(table))
    totals, effects = table.sum(axis=0), (len(table) - 1) * sum(size - 1 for size in counts.shape[1:])
    prior = np.broadcast_to(
        (table.sum(axis=1, keepdims=True) + 1 / len(table)) / (table.sum() + 1), table.shape
    )
    scores, strengths = _held_out(table, prior, _STRENGTHS), _STRENGTHS
    is_sparse = counts.ndim > 2 and totals[totals < _FEW_ROWS].sum() > _SPARSE * totals.sum()
    if is_sparse and 0 < effects * np.count_nonzero(table) < _MAX_WORK:
        # The regression has seen the row that is left out, which flatters it by about a nat for each effect.
        rival = _held_out(table, additive := _main_effects(counts), _EFFECT_STRENGTHS) - effects
        if rival.max() > scores.max():
            prior, scores, strengths = additive, rival, _EFFECT_STRENGTHS
    return (strengths[scores.argmax()] * prior).reshape(counts.shape)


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
