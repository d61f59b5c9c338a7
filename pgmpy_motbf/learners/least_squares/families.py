"""Least squares on whole families: one program for each combination of states, in one table."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ...bases import Axis, States
from ...data import Column, Family
from ...engine import Term, along
from ...factors import MoTBFCPD, MoTBFFactor
from ...limits import TooLargeError
from ..spans import SMOOTH, Spans, as_cpd, check_size, least_shape, level_count, report, strata
from .equations import fit_conditional, fit_density, fit_marginal, outcomes_of, scaled_rows
from .series import Sizes, series

Place = tuple[int | slice, ...]


def blend(coefs: np.ndarray, pooled: np.ndarray, rows: float) -> np.ndarray:
    """Return coefficients fitted to `rows` rows, mixed with one row's worth of those fitted to all."""
    shape = np.maximum(coefs.shape, pooled.shape)
    coefs, pooled = (np.pad(part, [(0, gap) for gap in shape - part.shape]) for part in (coefs, pooled))
    return (rows * coefs + pooled) / (rows + 1)


def axis_and_map(
    column: Column, size: int, spans: Spans, basis: str, density: bool
) -> tuple[Axis, np.ndarray]:
    """Return a column's axis, and the matrix from `size` coefficients, levels first, to those on that axis."""
    count = level_count(column)
    if column.states is not None:
        return column.states, np.eye(count)
    span = spans[column.name]
    axis, smooth = series(basis, size - count).on(span)
    if density:
        smooth = smooth / span.width
    matrix = np.zeros((size, size))
    matrix[: size - count, count:] = smooth
    matrix[size - count :, :count] = np.eye(count)
    return axis, matrix


def _term(columns: Sequence[Column], coefs: np.ndarray, spans: Spans, basis: str, densities: int) -> Term:
    """Return the term that is a density of the first `densities` columns."""
    axes = []
    for at, column in enumerate(columns):
        axis, matrix = axis_and_map(column, coefs.shape[at], spans, basis, at < densities)
        coefs = coefs if isinstance(axis, States) else along(coefs, at, matrix)
        axes.append(axis)
    return Term(tuple(column.name for column in columns), tuple(axes), coefs)


def _place(columns: Sequence[Column], key: Sequence[int], shape: Sequence[int]) -> Place:
    """Return where a stratum's coefficients go: at its levels, or after all levels where it is smooth."""
    sizes = iter(shape)
    return tuple(
        slice(level_count(column), level_count(column) + next(sizes)) if level == SMOOTH else level
        for column, level in zip(columns, key)
    )


def _table(
    columns: Sequence[Column], default: np.ndarray, blocks: list[tuple[Place, np.ndarray]]
) -> np.ndarray:
    """Return `default`, grown to hold the blocks and overwritten with them."""
    ends = [[at.stop if isinstance(at, slice) else 0 for at in place] for place, _ in blocks]
    shape = np.max([default.shape, *ends], axis=0).tolist()
    check_size(columns, shape)
    table = np.zeros(shape)
    table[tuple(map(slice, default.shape))] = default
    for place, block in blocks:
        table[place] = block
    return table


def _check(columns: Sequence[Column], sizes: Sizes, spans: Spans, child_levels: int) -> None:
    """Refuse an oversized problem before any of it is solved, and name its variables."""
    check_size(columns, least_shape(columns))
    continuous = [spans[column.name] for column in columns if column.states is None]
    try:
        if continuous:
            sizes.shapes(continuous, child_levels, columns[0].states is None or not child_levels)
    except TooLargeError as error:
        raise TooLargeError(f"Cannot fit {[column.name for column in columns]}. {error}") from None


def _degree(columns: Sequence[Column], coefs: np.ndarray) -> int:
    return int(np.subtract(coefs.shape, least_shape(columns)).max())


def fit_family(
    family: Family, spans: Spans, basis: str = "polynomial", degree: int | None = None, normalize: Any = True
) -> MoTBFCPD:
    """Fit a CPD in one piece: by Equation 2 if no parent is continuous, and else by Equations 3 to 5."""
    sizes, parents, proper = Sizes(basis, degree), family.parents, normalize not in (False, "partial")
    _check(family.columns, sizes, spans, level_count(family.child))
    outcomes, shape = outcomes_of(family, [], spans), least_shape(parents)
    # Each combination of states leans a little on the child's own distribution, and an unseen one has it.
    several = prod(shape) > 1
    pooled = fit_marginal(outcomes, sizes if several else Sizes(basis, 0)).coefs
    blocks, parameters = [], 0
    for key, rows in strata(parents, len(family.weights)):
        stratum = family.take(rows)
        smooth = [parent for parent, level in zip(stratum.parents, key) if level == SMOOTH]
        fit = fit_conditional(outcomes_of(stratum, smooth, spans), sizes, proper)
        coefs = fit.coefs
        if several:
            coefs = blend(coefs, pooled.reshape(-1, *[1] * len(smooth)), stratum.weights.sum())
        blocks.append(((slice(len(coefs)), *_place(parents, key, coefs.shape[1:])), coefs))
        parameters += fit.parameters
    default = np.multiply.outer(pooled, np.ones(shape))
    table = _table(family.columns, default, blocks)
    term = _term(family.columns, table, spans, basis, densities=1)
    return as_cpd(family, term, parameters, method="least_squares", degree=_degree(family.columns, table))


def fit_joint(
    family: Family, spans: Spans, basis: str = "polynomial", degree: int | None = None
) -> MoTBFFactor:
    """Fit the joint distribution of all a family's columns in one piece, by Equation 3."""
    sizes, columns, total = Sizes(basis, degree), family.columns, family.weights.sum()
    _check(columns, sizes, spans, 0)
    shape = least_shape(columns)
    # One row's worth is shared among all combinations of states, seen or not.
    default = np.full(shape, 1 / prod(shape) / (total + 1))
    blocks, parameters = [], prod(shape) - 1
    for key, rows in strata(columns, len(family.weights)):
        stratum = family.take(rows)
        smooth = [column for column, level in zip(stratum.columns, key) if level == SMOOTH]
        fit = fit_density(scaled_rows(smooth, stratum.weights, spans), sizes)
        probability = stratum.weights.sum() / (total + 1) + default.flat[0]
        blocks.append((_place(columns, key, fit.coefs.shape), probability * fit.coefs))
        parameters += fit.parameters
    table = _table(columns, default, blocks)
    term = _term(columns, table, spans, basis, densities=len(columns))
    details = report(family, term, parameters, method="least_squares", degree=_degree(columns, table))
    joint = MoTBFFactor([term])
    joint.details = details
    return joint
