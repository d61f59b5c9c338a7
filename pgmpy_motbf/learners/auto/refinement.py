"""MAP-EM refinement: the rows correct a pilot's table, which is their Dirichlet prior.

A table W[i, j] is a mixture of the child's functions i for each column j of the parents' functions. With expected
counts N[i, j], a step gives W = (N + s * prior) / (sum_i N + s). Held-out rows choose the strength s.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.sparse import csr_array

from ...bases import Splines, States
from ...data import Family
from ...engine import Points, Term, row_design

# Below this the pilots have seen all that the rows can tell, except what sets a parent's heaps apart.
_MIN_ROWS, _MIN_HEAPED_ROWS = 1500, 100
# Rows on which the strength is chosen, and rows for the steps before the last, which takes them all.
_TRIAL_ROWS, _EARLY_ROWS = 40_000, 100_000
# Entries of the design matrix that are worked out at once: about 50 MB.
_BLOCK_ENTRIES = 4_000_000
# The strengths that are tried, in rows a column. The trial takes one step and the fit two, so that gets 30% more.
_STRENGTHS, _SECOND_STEP = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0), 1.3
# Rows' worth of belief that a function of the child needs no rescaling, and the steps that find the factors.
_RESCALING_PRIOR, _RESCALING_STEPS = 15.0, 3
# Equally likely cells that show only a column's smooth shape; the rows that a finer one needs; and their gain a row.
_SMOOTH_CELLS, _ROWS_A_CELL, _FINER_GAIN = 24, 40, 0.004
# The cells of a rough cdf; and the rows added to each count, so that no held-out row has density zero.
_ROUGH_CELLS, _PRIOR_COUNT = 16, 0.1


@dataclass
class _Rows:
    """Some rows of a family, against the functions of a table."""

    table: Term
    family: Family

    @property
    def _block_rows(self) -> int:
        return _BLOCK_ENTRIES // 4 ** sum(not isinstance(axis, States) for axis in self.table.axes)

    def _blocks(self) -> Iterator[tuple[csr_array, np.ndarray]]:
        for start in range(0, len(self.family.weights), self._block_rows):
            part = self.family.take(slice(start, start + self._block_rows))
            yield row_design(self.table, Points({c.name: c.values for c in part.columns}))[0], part.weights

    @cached_property
    def _kept(self) -> list[tuple[csr_array, np.ndarray]]:
        """The blocks, if they are few enough to hold."""
        return list(self._blocks()) if len(self.family.weights) <= 3 * self._block_rows else []

    def _coefs(self, table: np.ndarray) -> np.ndarray:
        return (table / self.table.axes[0].integrals[:, None]).ravel()

    def log_likelihood(self, table: np.ndarray) -> float:
        coefs = self._coefs(table)
        return sum(weights @ np.log(design @ coefs) for design, weights in self._kept or self._blocks())

    def counts(self, table: np.ndarray) -> np.ndarray:
        """Return the expected count of each (function of the child, column): the E-step."""
        coefs = self._coefs(table)
        gradient = sum(
            design.T @ (weights / (design @ coefs)) for design, weights in self._kept or self._blocks()
        )
        return (coefs * gradient).reshape(table.shape)


def _rescaled(rows: _Rows, prior: np.ndarray) -> np.ndarray:
    """Rescale each function of the child under all parents at once, to catch values that are heaped."""
    table = prior
    for _ in range(_RESCALING_STEPS):
        counts = rows.counts(table)
        factors = (counts.sum(axis=1) + _RESCALING_PRIOR) / (prior @ counts.sum(axis=0) + _RESCALING_PRIOR)
        table = prior * factors[:, None]
        table /= table.sum(axis=0)
    return table


def _m_step(counts: np.ndarray, prior: np.ndarray, strength: float) -> np.ndarray:
    return (counts + strength * prior) / (counts.sum(axis=0) + strength)


def _trial(table: Term, family: Family, prior: np.ndarray) -> tuple[bool, float | None]:
    """Return whether to rescale, and the strength of the prior if any step gains a nat on held-out rows."""
    # The last rows are those least likely to have shaped the pilot. A quarter of those tried are held out.
    part = family.take(slice(-_TRIAL_ROWS, None))
    cut = len(part.weights) - len(part.weights) // 4
    train, test = _Rows(table, part.take(slice(cut))), _Rows(table, part.take(slice(cut, None)))
    rescaled = _rescaled(train, prior)
    before, after = test.log_likelihood(prior), test.log_likelihood(rescaled)
    start, best = (rescaled, after + 1) if after > before + 1 else (prior, before + 1)
    # The trial cannot show what further rows hold, such as the rows of a rare state.
    chosen, counts = _STRENGTHS[0] if len(family.weights) > _TRIAL_ROWS else None, train.counts(start)
    for strength in _STRENGTHS:
        score = test.log_likelihood(_m_step(counts, start, strength))
        if score < best - 1:
            break
        if score > best:
            best, chosen = score, strength
    return start is rescaled, chosen


def refined(table: Term, family: Family) -> Term:
    """Return a table of probabilities moved toward the rows, as far as rows held out from the move gain."""
    axes = zip(table.axes[1:], family.parents)
    heaps = any(isinstance(axis, Splines) and axis.recording != parent.recording for axis, parent in axes)
    if len(family.weights) < (_MIN_HEAPED_ROWS if heaps else _MIN_ROWS):
        return table
    prior, early = table.coefs.reshape(len(table.coefs), -1), _Rows(table, family.take(slice(_EARLY_ROWS)))
    rescale, strength = _trial(table, family, prior)
    found = prior = _rescaled(early, prior) if rescale else prior
    if strength:
        for rows in early, early if len(family.weights) <= _EARLY_ROWS else _Rows(table, family):
            found = _m_step(rows.counts(found), prior, _SECOND_STEP * strength)
    return table.with_coefs(found.reshape(table.coefs.shape))


def fine_knots(family: Family) -> np.ndarray | None:
    """Return equally likely cells that are fine enough for a child's heaps and spikes, or None if it is smooth.

    The cells are doubled while a B-spline histogram gains, by leave-one-out, on the central three quarters of the rows.
    """
    rows = np.flatnonzero(family.child.smooth)[:_TRIAL_ROWS]
    rows = rows[np.argsort(family.child.values[rows])]
    values, weights = family.child.values[rows], family.weights[rows]

    def quantiles(cells: int) -> np.ndarray:
        return values[np.linspace(0, len(values) - 1, cells + 1).astype(np.intp)]

    if len(values) < _MIN_ROWS or (np.diff(quantiles(_ROUGH_CELLS)) <= 0).any():
        return None
    # On the scale of a rough cdf a smooth density is nearly flat, so only real detail rewards more cells.
    flat, best, found = (
        PchipInterpolator(quantiles(_ROUGH_CELLS), np.arange(_ROUGH_CELLS + 1.0)),
        -np.inf,
        None,
    )
    places, inner = flat(values), slice(len(values) // 8, -len(values) // 8)
    for cells in _SMOOTH_CELLS * 2 ** np.arange(int(np.log2(len(values) / _SMOOTH_CELLS / _ROWS_A_CELL)) + 1):
        knots = quantiles(int(cells))
        if (np.diff(flat(knots)) <= 0).any():
            break
        basis = Splines(flat(knots))
        index, local = basis.local(places)
        counts = np.bincount(index.ravel(), (local * weights[:, None]).ravel(), basis.size)
        others = counts[index] - local * weights[:, None] + _PRIOR_COUNT
        score = weights[inner] @ np.log((others * local / basis.integrals[index]).sum(axis=1))[inner]
        if score > best + _FINER_GAIN * weights.sum():
            best, found = score, knots if cells > _SMOOTH_CELLS else None
    return found
