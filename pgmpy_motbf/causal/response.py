"""The doubly robust mean outcome at each value of a treatment, and each row's influence on it.

A row's pseudo-outcome is its outcome, less what its covariates add to the mean at its dose. These are regressed
on the dose, weighted by the inverse propensity. The result is consistent if either model is. On the indicators of
states this is the augmented inverse-probability-weighted estimator, with normalised weights. On splines it is a
weighted form of that of Kennedy, Ma, McHugh and Small (2017).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline

# Cubic splines, of up to this many pieces and no more than the cube root of the rows.
_DEGREE, _MOST_PIECES = 3, 12
# Cross-validation leaves a bias as large as the noise, which no interval would cover. A further piece removes it.
_EXTRA_PIECES = 1
# This fraction of the doses at each end gets a piece of its own, and no say in their number: it is too sparse to fit.
_TAIL = 0.025
# A model that was shrunk may be stretched this much; a steeper slope is the noise of one that is all but constant.
_STEEPEST = 2.0


class Regression(NamedTuple):
    """Weighted least squares. `solver`, (coefficient, row), turns the targets into the coefficients."""

    solver: np.ndarray
    residuals: np.ndarray
    leverages: np.ndarray


def _regress(design: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Regression:
    roots = np.sqrt(weights)
    solver = np.linalg.pinv(design * roots[:, None], rtol=1e-10) * roots
    leverages = np.minimum(np.einsum("rc,cr->r", design, solver), 1 - 1e-9)
    return Regression(solver, targets - design @ (solver @ targets), leverages)


def _splines(x: np.ndarray, doses: np.ndarray, atoms: Sequence[float], pieces: int) -> np.ndarray:
    """Return the (point, function) cubic splines with knots at quantiles of the `doses`, and a term for each atom."""
    levels = [0, *np.linspace(_TAIL, 1 - _TAIL, pieces + 1), 1]
    knots = np.unique(np.quantile(doses[~np.isin(doses, atoms)], levels))
    smooth = BSpline.design_matrix(x.clip(knots[0], knots[-1]), np.pad(knots, _DEGREE, "edge"), _DEGREE)
    return np.hstack([smooth.toarray() * ~np.isin(x, atoms)[:, None], x[:, None] == np.array(atoms)])


def _pieces(doses: np.ndarray, atoms: Sequence[float], targets: np.ndarray, weights: np.ndarray) -> int:
    """Return more pieces than leave-one-out cross-validation would."""
    inner = doses == doses.clip(*np.quantile(doses, [_TAIL, 1 - _TAIL]))

    def error(pieces: int) -> float:
        fit = _regress(_splines(doses, doses, atoms, pieces), targets, weights)
        return float(weights[inner] @ (fit.residuals / (1 - fit.leverages))[inner] ** 2)

    return min(range(1, min(_MOST_PIECES, round(len(doses) ** (1 / 3))) + 1), key=error) + _EXTRA_PIECES


def _interpolated(table: np.ndarray, grid: np.ndarray, doses: np.ndarray) -> np.ndarray:
    """Return each row of a (row, grid point) `table` at the dose that it got."""
    places = np.interp(doses, grid, np.arange(len(grid)))
    return (table * np.maximum(1 - np.abs(places[:, None] - np.arange(len(grid))), 0)).sum(axis=1)


def mean_responses(
    doses: np.ndarray,
    outcomes: np.ndarray,
    weights: np.ndarray,
    grid: np.ndarray,
    means: np.ndarray,
    values: np.ndarray,
    atoms: Sequence[float] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (value,) mean outcomes, and (value, row) influences whose squares sum to their variances.

    Parameters
    ----------
    doses, outcomes, weights : ndarray, (row,)
        An outcome that is not seen is NaN.
    grid : ndarray, (point,)
        Increasing doses, among which are the `values`; of states, all.
    means : ndarray, (row, point)
        The outcome model's mean.
    values : ndarray, (value,)
    atoms : sequence of float, or None
        The doses at which the response may jump; None if the doses are states.
    """
    added, seen = means - means.mean(axis=0), np.isfinite(outcomes)
    doses, weights = doses[seen], weights[seen]
    outcomes, adjustments = outcomes[seen], _interpolated(added[seen], grid, doses)
    if atoms is None:
        design, wanted = (1.0 * (x[:, None] == grid) for x in (doses, values))
    else:
        pieces = _pieces(doses, atoms, outcomes - adjustments, weights)
        design, wanted = (_splines(x, doses, atoms, pieces) for x in (doses, values))
    # The model counts as far as it predicts held-out rows, so that a poor one adds no noise. A right one has slope 1.
    centred = _regress(design, adjustments, weights).residuals
    slope = np.clip(weights @ (centred * outcomes) / max(weights @ centred**2, 1e-300), 0, _STEEPEST)
    targets = outcomes - slope * adjustments
    fit = _regress(design, targets, weights)
    smoother = wanted @ fit.solver
    influences = slope * added[:, np.searchsorted(grid, values)].T / len(seen)
    # A row pulls the fit toward itself, so its residual understates its noise (the HC2 correction).
    influences[:, seen] += smoother * fit.residuals / np.sqrt(1 - fit.leverages)
    return smoother @ targets, influences
