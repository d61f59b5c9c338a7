"""Drawing a term's first variable, given the others."""

from collections.abc import Hashable, Mapping

import numpy as np

from ..bases import Curves, Splines, States
from ..engine import Points, Term, Terms, Total, restrict

# Entries of the conditionals of a block of draws, which bounds the memory.
_BLOCK_ENTRIES = 2_000_000


def choose(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one column for each row of non-negative (row, column) weights."""
    cumulative = weights.cumsum(axis=1)
    return (cumulative[:, :-1] <= rng.random((len(weights), 1)) * cumulative[:, -1:]).sum(axis=1)


def _draw_from_table(
    term: Term, given: Mapping[Hashable, np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw from a term that is a table over B-splines: pick the parents' functions, then the child's."""
    child, column = term.axes[0], np.zeros(count, dtype=np.intp)
    for variable, axis in zip(term.variables[1:], term.axes[1:]):
        index, values = axis.local(given[variable])
        chosen = index[:, 0] if index.shape[1] == 1 else index[np.arange(count), choose(values, rng)]
        column = column * axis.size + chosen
    cumulative = (term.coefs.reshape(child.size, -1).T * child.integrals).cumsum(axis=1)
    # Raising column k by k lets one sorted search serve them all.
    stairs = (cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]).ravel()
    chosen = np.minimum(
        stairs.searchsorted(column + rng.random(count), "right") - column * child.size, child.size - 1
    )
    return child.recording.round(child.draw(chosen, rng)) if isinstance(child, Splines) else chosen


def draw_rows(term: Term, rng: np.random.Generator) -> np.ndarray:
    """Draw one value for each row of a term over (`ROWS`, one variable). States come as positions."""
    axis = term.axes[1]
    if isinstance(axis, States):
        return choose(np.maximum(term.coefs, 0.0), rng)
    return Curves.of(axis, term.coefs).ppf(rng.random(len(term.coefs)))


def draw_first(
    term: Term,
    given: Mapping[Hashable, np.ndarray],
    count: int,
    rng: np.random.Generator,
    normalised: bool = False,
) -> np.ndarray:
    """Draw `count` values of a term's first variable, given `count` values of each other one.

    `normalised` says that the term integrates to one for all values of the others, which is much faster.
    """
    child = term.axes[0]
    tabular = not term.signed and all(isinstance(axis, States | Splines) for axis in term.axes)
    if tabular and (normalised or len(term.axes) == 1):
        return _draw_from_table(term, given, count, rng)
    if len(term.axes) == 1:
        if isinstance(child, States):
            return _draw_from_table(term.with_coefs(np.maximum(term.coefs, 0.0)), given, count, rng)
        return Curves.of(child, term.coefs).ppf(rng.random(count))
    step = max(1, _BLOCK_ENTRIES // (4 * child.size))
    parts = []
    for start in range(0, count, step):
        (rows,) = restrict([term], Points({v: given[v][start : start + step] for v in term.variables[1:]}))
        assert isinstance(rows, Term)
        parts.append(draw_rows(rows, rng))
    return np.concatenate(parts) if parts else np.empty(0)


def draw_child(
    terms: Terms, parents: Mapping[Hashable, np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the variable of a CPD given its parents, through each of its hidden indices in turn."""
    known = dict(parents)
    for term in terms:
        if isinstance(term, Total):
            drawn = np.sum([known[name] for name in term.variables[:-1]], axis=0)
            drawn = known[term.variables[-1]] = np.minimum(drawn, term.axes[-1].size - 1)
        else:
            drawn = known[term.variables[0]] = draw_first(term, known, count, rng, normalised=True)
    return drawn
