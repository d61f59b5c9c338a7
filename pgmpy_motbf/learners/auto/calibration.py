"""Holding a finished table to its own rows.

Pilots are chosen by likelihood, which hardly notices a smeared heap, a shrunk effect or a drifting mean. So the
table is compared with the rows: it is raked to their marginal, and tilted exponentially to their main effects.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.sparse import csr_array

from ...bases import Splines
from ...data import Column, Family
from ...engine import Points, Term, row_design
from ...projection import greville_points
from ..newton import ascend
from ..softmax import softmax
from .features import Design, Standardised
from .sample import Sample, grid_inputs

# Kolmogorov's distance that chance passes one time in twenty, times the root of the rows; and one too small to
# matter however many rows there are.
_KOLMOGOROV, _NEGLIGIBLE_DISTANCE = 1.36, 0.015
# A value is a heap if it has this many rows, this share of all rows and this many standard errors more than the
# table gives it.
_HEAP_ROWS, _HEAP_SHARE, _HEAP_ERRORS = 10, 0.01, 4.5
# The rows and the share that make a value an atom once a table has failed, and the most values that become so.
_ATOM_ROWS, _ATOM_SHARE, MOST_HEAPS = 5, 0.0025, 40
# Rows' worth of belief in a B-spline's mass, given up only as far as the rows demand. The last still leaves the
# tails as they are.
_PRIOR_ROWS = (30.0, 10.0, 3.0, 1.0, 0.1)
# Steps of EM, which are few so that the counts stay smooth; and of raking, which converges long before.
_EM_STEPS, _RAKING_STEPS = 5, 50
CLIP = 5.0
"""Standard deviations at which a residual is clipped, so that no wild row can drag the others."""
TILT_ROWS = 10.0
"""Rows' worth of belief that an effect needs no tilt: small samples keep some of their pilot's caution."""
# The same for the log-odds of an atom; and the squared standard errors of misfit that are left alone.
_ATOM_PRECISION, _ENOUGH = 1.0, 0.02
# The factor by which a tilt may change a probability. Where a relation has no noise, its residuals are the
# table's own error, and no tilt would ever remove them.
_MOST_TILT = 10.0
# With fewer rows than this a tilt would mostly follow their noise.
_LEAST_ROWS = 40
# The rows that are compared, and the features times columns that are tilted: what keeps arrays near 50 MB.
_MOST_ROWS, _MOST_ENTRIES = 50_000, 5_000_000


class Rows(NamedTuple):
    """A family's rows, against the columns of its table: one for each product of the parents' functions.

    Attributes
    ----------
    child : Column
        As it was recorded.
    weights : ndarray, (row,)
    design : csr_array, (row, column)
        The share of each column in each row's conditional.
    """

    child: Column
    weights: np.ndarray
    design: csr_array

    @classmethod
    def of(cls, table: Term, family: Family) -> "Rows":
        """Place a family's rows among the columns of its table."""
        points = Points({parent.name: parent.values for parent in family.parents})
        design = (
            row_design(table, points)[0] if family.parents else csr_array(np.ones((len(family.weights), 1)))
        )
        return cls(family.child, family.weights, design)


def with_atoms(axis: Splines, atoms: Sequence[float]) -> Splines:
    """Return the same B-splines with other atoms."""
    return Splines(
        axis.knots, axis.degree, (axis.lower, axis.upper), replace(axis.recording, atoms=tuple(atoms))
    )


def calibrated(table: Term, family: Family) -> Term:
    """Return a `table` of probabilities over the columns of `family`, made to agree with its rows."""
    (axis, *others), part = table.axes, family.take(slice(_MOST_ROWS))
    rows = Rows.of(table, part)
    probabilities = table.coefs.reshape(axis.size, -1)
    if not isinstance(axis, Splines):
        return table.with_coefs(_with_frequencies(probabilities, rows).reshape(table.coefs.shape))
    axis, probabilities = _with_marginal(axis, probabilities, rows)
    effects = Design(Standardised.linear(Sample.of(part)))
    grid = grid_inputs(part.parents, [greville_points(other) for other in others])
    affordable = len(effects(grid.take(slice(1)))) * grid.rows <= _MOST_ENTRIES
    # A tilt toward part of the rows would undo what refinement learned from them all.
    if affordable and family.weights.sum() >= _LEAST_ROWS and len(family.weights) <= _MOST_ROWS:
        probabilities = _with_main_effects(axis, probabilities, rows, effects(grid))
    return Term(table.variables, (axis, *others), probabilities.reshape(-1, *table.coefs.shape[1:]))


def _with_frequencies(table: np.ndarray, rows: Rows) -> np.ndarray:
    """Return a (state, column) table, raked to the rows' counts if some state is a standard error off."""
    counts, usage = np.bincount(rows.child.codes, rows.weights, len(table)), rows.weights @ rows.design
    expected = table @ usage
    if ((counts - expected) ** 2 <= np.maximum(expected * (1 - expected / counts.sum()), 1.0)).all():
        return table
    wanted = expected * (counts + _PRIOR_ROWS[-1]) / (expected + _PRIOR_ROWS[-1])
    return _raked(table, usage, wanted)


def _with_marginal(axis: Splines, table: np.ndarray, rows: Rows) -> tuple[Splines, np.ndarray]:
    """Return the child's axis and a (function, column) table of probabilities whose marginal agrees with the rows.

    They are the given ones unless sampling cannot explain the difference. Then frequent values become atoms,
    as likely under each column as the density is there, and the table is raked to the rows' counts.
    """
    values, which = np.unique(rows.child.values, return_inverse=True)
    counts, usage = np.bincount(which, rows.weights), rows.weights @ rows.design
    if _agrees(axis, table @ usage, values, counts, rows.child.resolution):
        return axis, table
    frequent = np.argsort(-counts, kind="stable")[:MOST_HEAPS]
    heaps = values[frequent[counts[frequent] >= max(_ATOM_ROWS, _ATOM_SHARE * counts.sum())]]
    atoms = np.union1d(axis.recording.atoms, heaps)
    on_atoms = (axis.design(atoms) / axis.integrals) @ table
    new = ~np.isin(atoms, axis.recording.atoms)
    on_atoms[new] *= (counts[values.searchsorted(atoms[new])] / (on_atoms[new] @ usage))[:, None]
    table = np.concatenate([table[: axis.smooth_size], on_atoms])
    axis = with_atoms(axis, atoms.tolist())
    # New atoms take over the density's mass, which only the weakest prior lets go of.
    for prior in _PRIOR_ROWS[-1:] if new.any() else _PRIOR_ROWS:
        wanted = _counts(axis, table @ usage, values, counts, prior)
        if _agrees(axis, wanted, values, counts, rows.child.resolution):
            break
    return axis, _raked(table, usage, wanted)


def _agrees(
    axis: Splines, expected: np.ndarray, values: np.ndarray, counts: np.ndarray, resolution: float
) -> bool:
    """Tell whether the `counts` of increasing `values` could be a sample, given each function's `expected` count."""
    size, unit, atoms = counts.sum(), axis.recording.unit, np.array(axis.recording.atoms)
    smooth, on_atoms = np.split(expected / axis.integrals, [axis.smooth_size])
    integral = BSpline.construct_fast(axis.padded, smooth, axis.degree).antiderivative()
    on_atoms = np.append(0.0, on_atoms.cumsum())

    def around(width: float) -> np.ndarray:
        """Return the (2, value) expected count below each value's step of this width, and up to its end."""
        ends = np.clip(values + np.array([[-0.5], [0.5]]) * width, *axis.knots[[0, -1]])
        return integral(ends) + on_atoms[[atoms.searchsorted(values), atoms.searchsorted(values, "right")]]

    distance = np.abs(around(unit) - [counts.cumsum() - counts, counts.cumsum()]).max() / size
    steps = np.diff(around(unit or resolution), axis=0)[0].clip(min=0)
    near = distance <= max(_KOLMOGOROV / size**0.5, _NEGLIGIBLE_DISTANCE)
    return near and not heaped(counts, steps, size).any()


def heaped(counts: np.ndarray, expected: np.ndarray | float, size: float) -> np.ndarray:
    """Tell which values have far more of `size` rows than are `expected`."""
    return counts - expected > np.maximum(max(_HEAP_ROWS, _HEAP_SHARE * size), _HEAP_ERRORS * expected**0.5)


def _counts(
    axis: Splines, expected: np.ndarray, values: np.ndarray, counts: np.ndarray, prior: float
) -> np.ndarray:
    """Return how many rows each function accounts for, by EM with a gamma `prior` on its ratio to `expected`."""
    index, local = axis.local(values)
    densities, found = local / axis.integrals[index], expected
    for _ in range(_EM_STEPS):
        responsibilities = densities * found[index]
        responsibilities *= (counts / responsibilities.sum(axis=1))[:, None]
        found = np.bincount(index.ravel(), responsibilities.ravel(), axis.size)
        found = expected * (found + prior) / (expected + prior)
    return found * (counts.sum() / found.sum())


def _raked(table: np.ndarray, usage: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return a (function, column) table after iterative proportional fitting to each function's `wanted` count.

    `usage` is the rows in each column. Columns still sum to one, and all odds ratios stay as they were.
    """
    scales = np.ones(len(table))
    for _ in range(_RAKING_STEPS):
        scales = wanted / (table @ (usage / (scales @ table)))
    return table * scales[:, None] / (scales @ table)


def _with_main_effects(axis: Splines, table: np.ndarray, rows: Rows, features: np.ndarray) -> np.ndarray:
    """Return a (function, column) table whose residuals are uncorrelated with (feature, column) `features`.

    These are the normal equations of least squares. The least change that meets them is an exponential tilt of
    each column, ``table * exp(residual * (slopes @ features))``, by maximum likelihood. Atoms keep their counts.
    """
    by_function, by_row = _residuals(axis, table, rows)
    on_atoms = [rows.weights @ (rows.child.values == atom) for atom in axis.recording.atoms]
    observed = np.append(features @ ((rows.weights * by_row) @ rows.design), on_atoms)
    family = _Tilts(table, by_function, features, rows.weights @ rows.design, observed)
    tilted = ascend(partial(_Tilt, family), np.zeros(len(observed)), enough=_ENOUGH, steps=8).table
    tilted = tilted.clip(table / _MOST_TILT, table * _MOST_TILT)
    return tilted / tilted.sum(axis=0)


def _residuals(axis: Splines, table: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the clipped residual of each (function, column) and of each row, in typical standard deviations."""
    origin, moments = axis.first_moments
    # The rows say nothing of what lies past them, so a tilt must not reach for it.
    centres = (moments / axis.integrals).clip(
        rows.child.values.min() - origin, rows.child.values.max() - origin
    )
    means = centres @ table
    by_function, by_row = centres[:, None] - means, rows.child.values - origin - rows.design @ means
    # A function's width counts, as a sharp column may have only one function.
    widths = np.append(axis.integrals[: axis.smooth_size], np.zeros(len(axis.recording.atoms)))
    variances = np.einsum("ij,ij,ij->j", by_function, by_function, table) + widths**2 / 3 @ table
    unit = np.sqrt(np.average(rows.design @ variances, weights=rows.weights))
    limits = CLIP * np.sqrt(variances)
    at_rows = rows.design @ limits
    return by_function.clip(-limits, limits) / unit, by_row.clip(-at_rows, at_rows) / unit


class _Tilts(NamedTuple):
    """The exponential family through a table, with a coefficient for each feature and then for each atom.

    Attributes
    ----------
    table, residuals : ndarray, (function, column)
    features : ndarray, (feature, column)
    usage : ndarray, (column,)
        The rows in each column.
    observed : ndarray, (coefficient,)
        The rows' sum of each feature times the residual, and then their count on each atom.
    """

    table: np.ndarray
    residuals: np.ndarray
    features: np.ndarray
    usage: np.ndarray
    observed: np.ndarray


class _Tilt:
    """One table of that family, and the penalised log-likelihood that it gains."""

    def __init__(self, tilts: _Tilts, coefs: np.ndarray) -> None:
        self.tilts, self.coefs, self.table, self.objective = tilts, coefs, tilts.table, 0.0
        slopes, log_odds = np.split(coefs, [len(tilts.features)])
        self.atoms = slice(len(tilts.table) - len(log_odds), None)
        self.precisions = np.repeat([TILT_ROWS, _ATOM_PRECISION], [len(slopes), len(log_odds)])
        if coefs.any():
            logs = np.log(tilts.table) + tilts.residuals * (slopes @ tilts.features)
            logs[self.atoms] += log_odds[:, None]
            self.table, log_norm = softmax(logs)
            self.objective = float(
                coefs @ tilts.observed - tilts.usage @ log_norm - self.precisions @ coefs**2 / 2
            )

    def newton_step(self) -> tuple[np.ndarray, float]:
        _, residuals, features, usage, observed = self.tilts
        weighted, on_atoms = self.table * residuals, self.table[self.atoms]
        means = weighted.sum(axis=0)
        variances = np.einsum("ij,ij->j", weighted, residuals) - means**2
        crossed = (features * usage) @ (weighted[self.atoms] - on_atoms * means).T
        hessian = np.block(
            [
                [(features * (usage * variances)) @ features.T, crossed],
                [crossed.T, np.diag(on_atoms @ usage) - (on_atoms * usage) @ on_atoms.T],
            ]
        )
        gradient = (
            observed - np.append(features @ (usage * means), on_atoms @ usage) - self.precisions * self.coefs
        )
        step = np.linalg.solve(hessian + np.diag(self.precisions), gradient)
        return step, float(gradient @ step)
