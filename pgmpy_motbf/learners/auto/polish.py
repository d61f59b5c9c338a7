"""Letting the rows correct a pilot's table: EM steps with the table as a Dirichlet prior."""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.sparse import csr_array

from ...bases import Splines, States
from ...data import Family
from ...engine import Points, Term, row_design

# Below this the pilots have seen all that the rows can tell.
MIN_ROWS = 1500
# But they have not seen what sets a parent's heaps apart from the values beside them.
_MIN_HEAPED_ROWS = 100
_TRIAL_ROWS, _BLOCK_ENTRIES = 40_000, 4_000_000
_STRENGTHS = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0)
# Rows' worth of doubt that a function of the child is over- or under-used under every parent alike.
_TILT_PRIOR, _TILT_STEPS = 15.0, 3
# Rows for the steps before the last, which takes them all.
_EARLY_ROWS = 100_000


class _Rows:
    """Some rows of a family, against the functions of a table."""

    def __init__(self, table: Term, family: Family) -> None:
        self.table, self.family = table, family
        self.step = _BLOCK_ENTRIES // 4 ** sum(not isinstance(axis, States) for axis in table.axes)
        self.kept = list(self._blocks()) if len(family.weights) <= 3 * self.step else None

    def _blocks(self) -> Iterator[tuple[csr_array, np.ndarray]]:
        for start in range(0, len(self.family.weights), self.step):
            part = self.family.take(slice(start, start + self.step))
            yield row_design(self.table, Points({c.name: c.values for c in part.columns}))[0], part.weights

    def _coefs(self, weights: np.ndarray) -> np.ndarray:
        return (weights / self.table.axes[0].integrals[:, None]).ravel()

    def score(self, weights: np.ndarray) -> float:
        coefs = self._coefs(weights)
        return sum(counts @ np.log(design @ coefs) for design, counts in self.kept or self._blocks())

    def expected(self, weights: np.ndarray) -> np.ndarray:
        """Return the expected count of each (function of the child, column): the E-step."""
        coefs = self._coefs(weights)
        pull = sum(design.T @ (counts / (design @ coefs)) for design, counts in self.kept or self._blocks())
        return (coefs * pull).reshape(weights.shape)


def _tilted(rows: _Rows, prior: np.ndarray) -> np.ndarray:
    """Rescale each function of the child under all parents at once, to catch values that are heaped."""
    weights = prior
    for _ in range(_TILT_STEPS):
        counts = rows.expected(weights)
        tilt = (counts.sum(axis=1) + _TILT_PRIOR) / (prior @ counts.sum(axis=0) + _TILT_PRIOR)
        weights = prior * tilt[:, None]
        weights /= weights.sum(axis=0)
    return weights


def _maximised(counts: np.ndarray, prior: np.ndarray, strength: float) -> np.ndarray:
    return (counts + strength * prior) / (counts.sum(axis=0) + strength)


def polished(table: Term, family: Family) -> Term:
    """Return a table of probabilities moved toward the rows, as far as rows held out from the move gain."""
    count = len(family.weights)
    heaps = any(
        isinstance(axis, Splines) and axis.recording != parent.recording
        for axis, parent in zip(table.axes[1:], family.parents)
    )
    if count < (_MIN_HEAPED_ROWS if heaps else MIN_ROWS):
        return table
    prior = table.coefs.reshape(len(table.coefs), -1)
    # The last rows are those least likely to have shaped the pilot.
    tried = min(count, _TRIAL_ROWS)
    cut = count - tried // 4
    train = _Rows(table, family.take(slice(count - tried, cut)))
    test = _Rows(table, family.take(slice(cut, None)))
    best, start = test.score(prior), _tilted(train, prior)
    tilt = test.score(start) > best + 1
    start = start if tilt else prior
    best, strength, counts = test.score(start) + 1, None, train.expected(start)
    for candidate in _STRENGTHS:
        score = test.score(_maximised(counts, start, candidate))
        if score < best - 1:
            break
        if score > best:
            best, strength = score, candidate
    if count > _TRIAL_ROWS:
        # The trial cannot show what the further rows hold, such as the rows of a rare state.
        strength = strength or _STRENGTHS[0]
    if not tilt and strength is None:
        return table
    rows = _Rows(table, family.take(slice(_EARLY_ROWS)))
    weights = prior = _tilted(rows, prior) if tilt else prior
    if strength:
        for own in rows, rows if count <= _EARLY_ROWS else _Rows(table, family):
            weights = _maximised(own.expected(weights), prior, 1.3 * strength)
    return table.with_coefs(weights.reshape(table.coefs.shape))


def fine_knots(values: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Return equally likely cells fine enough for a column's heaps and spikes, or None if it is smooth."""
    order = np.argsort(values[:_TRIAL_ROWS])
    values, weights = values[order], weights[order]

    def quantiles(cells: int) -> np.ndarray:
        return values[np.linspace(0, len(values) - 1, cells + 1).astype(np.intp)]

    if len(values) < MIN_ROWS or (np.diff(quantiles(16)) <= 0).any():
        return None
    # On this scale a smooth density is nearly flat, so only real detail rewards more cells.
    flat, best, found = PchipInterpolator(quantiles(16), np.arange(17.0)), -np.inf, None
    places, inner = flat(values), slice(len(values) // 8, -len(values) // 8)
    for cells in 24 * 2 ** np.arange(int(np.log2(len(values) / 24 / 40)) + 1):
        knots = quantiles(int(cells))
        if (np.diff(flat(knots)) <= 0).any():
            break
        basis = Splines(flat(knots))
        index, local = basis.local(places)
        counts = np.bincount(index.ravel(), (local * weights[:, None]).ravel(), basis.size)
        others = counts[index] - local * weights[:, None] + 0.1
        score = weights[inner] @ np.log((others * local / basis.integrals[index]).sum(axis=1))[inner]
        if score > best + 0.004 * weights.sum():
            best, found = score, knots if cells > 24 else None
    return found
