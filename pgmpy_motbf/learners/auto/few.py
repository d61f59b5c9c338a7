"""Families with many parents, of which a few matter most: a table over those, tilted by a sum over the others."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np

from ...bases import Axis, Splines
from ...data import Column, Family
from ...engine import Hidden, Term, Total, index_axis
from ...projection import index_terms
from ..softmax import softmax
from .calibration import TILT_ROWS, Rows, residuals
from .features import Design, Standardised
from .knots import need_of
from .local import PILOT_ROWS
from .sample import Inputs, Sample
from .sketch import PROBE_ROWS, DenseSketch, Extents, density_table
from .wide import Sums

# Copies of the table, each tilted by another amount, between which the sum interpolates.
_TILTS = 5
# The variance that the grid adds to the sum, as a share of its own.
_TILT_NOISE = 0.15
# The columns on which a tilt's effect is measured, and the steepest tilt: three standard deviations of a Gaussian.
_COLUMNS, _STEEPEST = 200, 3.0


class FewSketch:
    """One table over the parents at the places `few`, in which each other parent keeps a main effect."""

    def __init__(self, family: Family, few: Sequence[int], extents: Extents) -> None:
        self.few, self.extents = few, extents
        table, others = self._split(family.take(slice(PILOT_ROWS)))
        self.dense = DenseSketch(table, extents, simple=False, copies=_TILTS)
        self.jumps, self.score, self.needs = self.dense.jumps, self.dense.score, dict(self.dense.needs)
        for parent in others.take(slice(PROBE_ROWS)).continuous_parents:
            # B-splines follow a straight line on the coarsest cells.
            self.needs[parent.name] = need_of(parent.values, 0.0 * parent.values, extents[parent.name], 4)

    def _split(self, family: Family) -> tuple[Family, Family]:
        few = tuple(family.parents[at] for at in self.few)
        others = tuple(parent for parent in family.parents if parent not in few)
        return replace(family, parents=few), replace(family, parents=others)

    def terms(
        self, family: Family, axes: Mapping[Hashable, Axis], names: Iterator[Hidden]
    ) -> list[Term | Total]:
        table = self.dense.probabilities(self._split(family)[0], axes)
        few, others = self._split(family.take(slice(PILOT_ROWS)))
        sample, weights = Sample.of(others), table.coefs.reshape(len(table.coefs), -1)
        design, rows = Design(Standardised.linear(sample)), Rows.of(table, few)
        features = design(sample.inputs)[1:]
        centre = np.average(features, axis=1, weights=rows.weights)[:, None]
        features -= centre
        by_function, by_row = _residuals(table.axes[0], weights, rows, features)
        # One Newton step from no tilt, which for a Gaussian child is least squares on the table's residuals.
        variances = rows.design @ np.einsum("ij,ij,ij->j", by_function, by_function, weights)
        hessian = (features * (rows.weights * variances)) @ features.T + TILT_ROWS * np.eye(len(features))
        coefs = np.linalg.solve(hessian, features @ (rows.weights * by_row))

        def tilt(inputs: Inputs) -> np.ndarray:
            return coefs[None] @ (design(inputs)[1:] - centre)

        (fitted,) = tilt(sample.inputs)
        sums = Sums(tilt, others, self.extents, _TILT_NOISE * fitted.var() + 1e-12)
        index, copy = index_terms(sums.summands(axes)[0][0], sums.step, names), next(names)
        reach = fitted.std() + sums.step
        amounts = np.linspace(fitted.min() - reach, fitted.max() + reach, _TILTS)
        shares = Splines(amounts, 1).design(index.grid.clip(amounts[0], amounts[-1])).T
        shifts = amounts * np.average(variances, weights=rows.weights)
        tilted = _tilted(
            weights, by_function, _slopes(weights, by_function, rows.weights @ rows.design, shifts)
        )
        (child, *parents), (own, *used) = table.variables, table.axes
        return [
            *index.terms,
            Term((copy, index.name), (index_axis(_TILTS), index_axis(len(index.grid))), shares),
            density_table(
                (child, copy, *parents),
                (own, index_axis(_TILTS), *used),
                tilted.reshape(len(tilted), _TILTS, *table.coefs.shape[1:]),
            ),
        ]


def _tilted(table: np.ndarray, errors: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return a (function, slope, column) table, from a (function, column) one times ``exp(slope * errors)``."""
    return softmax(np.log(table)[:, None] + errors[:, None] * slopes[:, None])[0]


def _slopes(table: np.ndarray, errors: np.ndarray, usage: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the slopes that move the mean of `errors` by `shifts`, which only for a Gaussian are the same."""
    typical = usage.cumsum().searchsorted(usage.sum() * (np.arange(_COLUMNS) + 0.5) / _COLUMNS)
    table, errors, slopes = table[:, typical], errors[:, typical], np.linspace(-_STEEPEST, _STEEPEST, 61)
    means = np.einsum("isj,ij->s", _tilted(table, errors, slopes) - table[:, None], errors) / _COLUMNS
    return np.interp(shifts, means, slopes)


def _residuals(
    axis: Axis, table: np.ndarray, rows: Rows, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the residual of each (function, column) and of each row.

    States get the numbers along which `features` best explain what the table misses, as in correspondence analysis.
    """
    if isinstance(axis, Splines):
        return residuals(axis, table, rows)
    missed = (rows.child.codes[:, None] == np.arange(axis.size)) - rows.design @ table.T
    numbers = np.linalg.svd((features * rows.weights) @ missed, full_matrices=False)[2][0]
    numbers = (numbers - numbers.mean()) / (numbers.std() or 1.0)
    return numbers[:, None] - numbers @ table, missed @ numbers


def telling_parents(family: Family, most: int) -> list[int]:
    """Return the places of up to `most` parents that, in coarse bins, together tell most about the child."""
    family = family.take(slice(PILOT_ROWS))
    weights, size = family.weights, family.weights.sum()
    bins = int(np.clip(size**0.2, 2, 6))

    def binned(column: Column) -> tuple[np.ndarray, int]:
        if column.states is not None:
            return column.codes, column.states.size
        return np.quantile(column.values, np.arange(1, bins) / bins).searchsorted(column.values), bins

    (child, states), *parents = map(binned, family.columns)

    def score(chosen: Sequence[int]) -> float:
        shape = [states, *(parents[at][1] for at in chosen)]
        if prod(shape) > 20_000:
            return -np.inf
        flat = np.ravel_multi_index((child, *(parents[at][0] for at in chosen)), shape)
        counts = np.bincount(flat, weights, prod(shape)).reshape(states, -1)
        return float(
            (counts * np.log((counts + 0.5) / (counts.sum(axis=0) + states / 2))).sum() - 0.7 * counts.size
        )

    indices = range(len(parents))
    best: tuple[int, ...] = max([(at,) for at in indices] + list(combinations(indices, 2)), key=score)
    while len(best) < most:
        grown = max([best, *((*best, at) for at in indices if at not in best)], key=score)
        if grown == best:
            break
        best = grown
    return sorted(best)
