"""Rough values for empty cells, from a Gaussian copula of all the columns: for a search that has no graph yet."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from ..data import Table
from ..inference.rows.completion import filled

# Steps of stochastic EM, and the rows on which all but the last are taken.
_STEPS, _FITTED_ROWS = 12, 3000
# Rows' worth of belief that columns are independent, which settles pairs that are never seen together.
_PRIOR_ROWS = 1.0
# Entries of the blocks of a precision matrix that are held at once.
_ENTRIES = 4_000_000


def _draw_gaps(scores: np.ndarray, gaps: np.ndarray, rng: np.random.Generator) -> None:
    """Fit a Gaussian to the first (row, column) `scores`, and draw their `gaps` again given the rest of each row."""
    mean, counts = scores[:_FITTED_ROWS].mean(axis=0), gaps.sum(axis=1)
    centred = scores[:_FITTED_ROWS] - mean
    scatter = centred.T @ centred + _PRIOR_ROWS * np.eye(len(mean))
    precision = np.linalg.inv(scatter) * (len(centred) + _PRIOR_ROWS)
    # With precision P, the gaps g given the rest r have mean -inv(P_gg) P_gr r and covariance inv(P_gg).
    products = np.where(gaps, 0.0, scores - mean) @ precision
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, 1 + len(alike) * count**2 // _ENTRIES):
            places = np.nonzero(gaps[rows])[1].reshape(len(rows), count)
            blocks = precision[places[:, :, None], places[:, None]]
            noise = np.linalg.cholesky(blocks) @ rng.standard_normal((len(rows), count, 1))
            sides = noise - np.take_along_axis(products[rows], places, 1)[:, :, None]
            scores[rows[:, None], places] = mean[places] + np.linalg.solve(blocks, sides)[:, :, 0]


def copula_draws(table: Table) -> Table:
    """Return `table` with each cell that has no value given one of its column's, by the ranks of the rest of its row.

    Examples
    --------
    >>> from pgmpy_motbf.data import Column
    >>> x = np.arange(1000.0)
    >>> table = Table({"x": Column("x", x), "y": Column("y", np.where(x % 5, -x, np.nan))}, np.ones(1000))
    >>> round(float(np.corrcoef(x, copula_draws(table).columns["y"].values)[0, 1]), 2)
    -1.0
    """
    columns = {name: column for name, column in table.columns.items() if not np.isnan(column.values).all()}
    values, rng = np.transpose([column.values for column in columns.values()]), np.random.default_rng(0)
    gaps = np.isnan(values)
    scores = ndtri((rankdata(values, axis=0, nan_policy="omit") - 0.5) / (~gaps).sum(axis=0))
    scores[gaps] = rng.standard_normal(gaps.sum())
    for step in range(_STEPS):
        rows = slice(_FITTED_ROWS if step < _STEPS - 1 else None)
        _draw_gaps(scores[rows], gaps[rows], rng)
    for (name, column), normals, empty in zip(list(columns.items()), scores.T, gaps.T):
        seen = np.sort(column.values[~empty])
        ranks = (ndtr(normals[empty]) * len(seen)).astype(np.intp).clip(max=len(seen) - 1)
        columns[name] = filled(column, empty, seen[ranks])
    return replace(table, columns={**table.columns, **columns})
