"""The programs of Pérez-Bernabé, Salmerón and Langseth (2015), on rows scaled to the unit cube."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from math import prod

import numpy as np
from scipy.linalg import block_diag, null_space

from ...data import Column, Family
from ..spans import BLOCK_ROWS, SMOOTH, Fit, Span, Spans, level_count, levels, quantiles
from .series import Shape, Sizes, series
from .solver import Program, row_products

MAX_POINTS = 2500
"""With more rows than this, an objective is taken on about as many points."""

# The linear constraints that prove a function positive, over all its variables.
_MAX_BOUNDS = 40_000
# A symmetric density gains nothing from an odd degree, so one bad step does not end the search; and
# while programs are small, nor do three.
_PATIENCE, _SMALL_PATIENCE, _SMALL = 2, 4, 30


@dataclass(frozen=True, eq=False)
class Rows:
    """Weighted points in the unit cube.

    Attributes
    ----------
    points : ndarray, (variable, row)
    weights : ndarray, (row,)
    spans : sequence of Span
        What each variable was scaled from.
    """

    points: np.ndarray
    weights: np.ndarray
    spans: Sequence[Span]

    def take(self, rows: np.ndarray | slice, variables: slice = slice(None)) -> "Rows":
        """Return some of the rows, and of the variables."""
        return Rows(self.points[variables, rows], self.weights[rows], self.spans[variables])

    @cached_property
    def total(self) -> float:
        """The number of rows, by weight."""
        return float(self.weights.sum())

    @property
    def floor(self) -> float:
        """The share of a fit that is spread evenly, half a row, so that no value is impossible."""
        return max(0.5 / (self.total + 1), 1e-5)


def _weight_below(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each of the (variable, row) points, the weight of those that exceed it in no variable."""
    if len(points) > 1:
        return np.einsum(
            "ij,j", reduce(np.logical_and, (values[:, None] >= values for values in points)), weights
        )
    _, ranks = np.unique(points[0], return_inverse=True)
    return np.bincount(ranks, weights).cumsum()[ranks]


def empirical_cdf(rows: Rows) -> Rows:
    """Return points with their weights, and the empirical CDF there as one more variable.

    The points are the rows or, if those are many, a grid with equal counts between its lines.
    """
    count = len(rows.points)
    # A rounded value stands for all those up to half a step above it.
    halves = np.array([span.step / 2 for span in rows.spans])[:, None]
    if len(rows.weights) <= MAX_POINTS:
        points, weights = rows.points, rows.weights
        below = _weight_below(points, weights)
    else:
        size = int(np.ceil(MAX_POINTS ** (1 / count)))
        lines = [quantiles(values, rows.weights, (np.arange(size) + 0.5) / size) for values in rows.points]
        cells = np.ravel_multi_index(list(map(np.searchsorted, lines, rows.points)), [size + 1] * count)
        below = np.bincount(cells, rows.weights, (size + 1) ** count).reshape([size + 1] * count)
        for at in range(count):
            below = below.cumsum(axis=at).take(range(size), axis=at)
        points = np.reshape(np.meshgrid(*lines, indexing="ij"), (count, -1))
        weights = np.ones(size**count)
    return Rows(np.vstack([np.minimum(points + halves, 1), below.ravel() / rows.total]), weights, rows.spans)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The rows of a child and its continuous parents.

    Attributes
    ----------
    rows : Rows
        The child, if it is continuous, and then the parents.
    levels : ndarray of int, (row,)
        The child's state or atom, or `SMOOTH`.
    count : int
        How many states or atoms the child has.
    continuous : bool
    """

    rows: Rows
    levels: np.ndarray
    count: int
    continuous: bool

    @property
    def parents(self) -> np.ndarray:
        """The parents' values, with axes (parent, row)."""
        return self.rows.points[int(self.continuous) :]

    def take(self, rows: np.ndarray | slice, parents: bool = True) -> "Outcomes":
        """Return some of the rows, with or without the parents."""
        taken = self.rows.take(rows, slice(None if parents else int(self.continuous)))
        return Outcomes(taken, self.levels[rows], self.count, self.continuous)

    def probabilities(self) -> np.ndarray:
        """Return the smoothed probability of the density, or zero if there is none, and then of each level."""
        counts = np.bincount(self.levels + 1, self.rows.weights, self.count + 1).astype(float)
        counts[int(not self.continuous) :] += 1 / (self.count + self.continuous)
        return counts / counts.sum()

    def design(self, basis: str, size: int) -> np.ndarray:
        """Return the (row, function) design of the child: its levels, then `size` functions."""
        flags = self.levels[:, None] == np.arange(self.count)
        if not size:
            return flags.astype(float)
        smooth = series(basis, size).design(self.rows.points[0]) * (self.levels == SMOOTH)[:, None]
        return np.hstack([flags, smooth])


def scaled_rows(columns: Sequence[Column], weights: np.ndarray, spans: Spans) -> Rows:
    """Return continuous columns scaled to the unit cube."""
    points = np.reshape([spans[c.name].scaled(c.values) for c in columns], (len(columns), len(weights)))
    return Rows(points, weights, [spans[column.name] for column in columns])


def outcomes_of(family: Family, parents: Sequence[Column], spans: Spans) -> Outcomes:
    """Return the family's child with some of its continuous `parents`."""
    child = family.child
    continuous = child.states is None
    rows = scaled_rows([child] * continuous + list(parents), family.weights, spans)
    return Outcomes(rows, levels(child), level_count(child), continuous)


def evaluate(coefs: np.ndarray, basis: str, points: np.ndarray) -> np.ndarray:
    """Return a series at (variable, row) points, with axes (row, leading axes of `coefs` left over...)."""
    kept = coefs.shape[: coefs.ndim - len(points)]
    values = np.empty((points.shape[1], prod(kept)))
    for start in range(0, len(values), BLOCK_ROWS):
        block = points[:, start : start + BLOCK_ROWS]
        designs = [
            series(basis, size).design(values) for size, values in zip(coefs.shape[len(kept) :], block)
        ]
        design = row_products([np.ones((block.shape[1], 1)), *designs])
        values[start : start + BLOCK_ROWS] = design @ coefs.reshape(prod(kept), -1).T
    return values.reshape(-1, *kept)


@cache
def _bounds(basis: str, shape: Shape) -> list[np.ndarray]:
    each = _MAX_BOUNDS ** (1 / len(shape))
    return [series(basis, size).bounds(int(np.clip(each - size, 2, 10 * size))) for size in shape]


def _best(
    program_of: Callable[[Shape], Program],
    scored: Callable[[np.ndarray], Fit],
    shapes: list[Shape],
    rows: Rows,
    final: bool,
) -> Fit:
    """Return the solution of highest BIC, posing programs of ever larger shapes until they stop paying."""
    tried, scores = [], []
    for shape in shapes[:1] + [sizes for sizes in shapes[1:] if prod(sizes) <= rows.total]:
        program = program_of(shape)
        fit = scored(program.solve(final=False))
        tried.append((program, fit))
        scores.append(fit.bic(rows.total))
        if len(scores) - np.argmax(scores) > (_SMALL_PATIENCE if prod(shape) < _SMALL else _PATIENCE):
            break
    program, fit = tried[np.argmax(scores)]
    return scored(program.solve(final=True)) if final else fit


def fit_density(rows: Rows, sizes: Sizes) -> Fit:
    """Equations 2 and 3: return the density whose CDF is nearest the empirical one.

    The CDF is written as the integral of the density from the lowest corner, so it is zero on every lower
    face; and only the first function has an integral, so fixing its coefficient makes the CDF end at one.
    """
    if not rows.points.size:
        return Fit(np.ones([1] * len(rows.points)), 0.0, 0)
    cdf, basis = empirical_cdf(rows), sizes.basis

    def program_of(shape: Shape) -> Program:
        design = row_products(
            [series(basis, size).integrated(values) for size, values in zip(shape, cdf.points)]
        )
        identity = np.eye(prod(shape))
        uniform, directions = identity[0].reshape(shape), identity[:, 1:]
        bounds = _bounds(basis, shape)
        return Program(design, cdf.points[-1], cdf.weights, uniform, directions, bounds, rows.floor)

    def scored(coefs: np.ndarray) -> Fit:
        return Fit(coefs, rows.weights @ np.log(evaluate(coefs, basis, rows.points)), coefs.size - 1)

    return _best(program_of, scored, sizes.shapes(rows.spans), rows, sizes.final)


def fit_marginal(outcomes: Outcomes, sizes: Sizes) -> Fit:
    """Return the probabilities of a parentless child's levels, followed by its density from Equation 2."""
    probabilities = outcomes.probabilities()
    log_likelihood = outcomes.rows.weights @ np.log(probabilities[outcomes.levels + 1])
    if not outcomes.continuous:
        return Fit(probabilities[1:], log_likelihood, outcomes.count - 1)
    density = fit_density(outcomes.rows.take(outcomes.levels == SMOOTH), sizes)
    coefs = np.concatenate([probabilities[1:], probabilities[0] * density.coefs])
    return Fit(coefs, log_likelihood + density.log_likelihood, outcomes.count + density.parameters)


def _ratios(outcomes: Outcomes, at: Outcomes, joint: Fit | None, sizes: Sizes) -> np.ndarray:
    """Equation 4: return the learned joint over its own marginal, with axes (row of `at`, 1 + level).

    The first column is the density at the row's own value, from the `joint` density of a continuous child
    and its parents. The others are the levels' probabilities.
    """
    probabilities, first = outcomes.probabilities(), int(outcomes.continuous)
    joints = np.zeros((len(at.levels), 1 + outcomes.count))
    for level in range(outcomes.count):
        at_level = outcomes.rows.take(outcomes.levels == level, slice(first, None))
        joints[:, 1 + level] = evaluate(fit_density(at_level, sizes).coefs, sizes.basis, at.parents)
    marginal = joints @ probabilities
    if joint:
        joints[:, 0] = evaluate(joint.coefs, sizes.basis, at.rows.points)
        marginal += probabilities[0] * evaluate(joint.coefs[0], sizes.basis, at.parents)
    return joints * probabilities / marginal[:, None]


def fit_conditional(outcomes: Outcomes, sizes: Sizes, proper: bool = True) -> Fit:
    """Equation 5: return the function nearest the ratio of Equation 4, with axes (child, *parents).

    A `proper` one integrates to one for every value of the parents; another does so only on average.
    """
    if not len(outcomes.parents):
        return fit_marginal(outcomes, sizes)
    basis, count, rows = sizes.basis, outcomes.count, outcomes.rows
    joint = fit_density(rows.take(outcomes.levels == SMOOTH), sizes) if outcomes.continuous else None
    shapes = sizes.shapes(rows.spans, count, outcomes.continuous)
    # A plain density has the joint's degree. Levels each have a joint of their own, so BIC chooses anew.
    if joint and not count:
        shapes = [joint.coefs.shape]
    at = outcomes.take(slice(None, None, 1 + len(rows.weights) // (2 * MAX_POINTS)))
    ratios, smooth = _ratios(outcomes, at, joint, sizes), at.levels == SMOOTH
    targets = np.concatenate([ratios[smooth, 0], ratios[:, 1:].T.ravel()])
    weights = np.concatenate([at.rows.weights[smooth], np.tile(at.rows.weights, count)])

    def integrals(functions: int) -> np.ndarray:
        """Return the integral of each function of the child: its levels and its constant have one."""
        return (np.arange(functions) <= count).astype(float)

    def program_of(shape: Shape) -> Program:
        size, *others = shape if outcomes.continuous else (0, *shape)
        parents = row_products([series(basis, n).design(values) for n, values in zip(others, at.parents)])
        design = np.kron(np.eye(count, count + size), parents)
        if smooth.any():
            design = np.vstack([row_products([at.design(basis, size)[smooth], parents[smooth]]), design])
        masses, identity = integrals(count + size), np.eye(prod(others))
        uniform = np.outer(masses / masses.sum(), identity[0]).reshape(-1, *others)
        directions = np.kron(null_space(masses[None]) if proper else np.eye(count + size), identity)
        bounds = _bounds(basis, shape)
        bounds = [block_diag(np.eye(count), bounds[0]), *bounds[1:]] if size else [np.eye(count), *bounds]
        return Program(design, targets, weights, uniform, directions, bounds, rows.floor)

    def scored(coefs: np.ndarray) -> Fit:
        given = evaluate(coefs, basis, outcomes.parents)
        scale = 1.0 if proper else rows.total / (rows.weights @ given @ integrals(len(coefs)))
        values = scale * (given * outcomes.design(basis, len(coefs) - count)).sum(axis=1)
        return Fit(scale * coefs, rows.weights @ np.log(values), coefs.size - proper * coefs[0].size)

    best = _best(program_of, scored, shapes, rows, sizes.final)
    if sizes.degree is not None or not outcomes.continuous:
        return best
    # One degree for all variables may cost more than few rows can pay, which would leave the child flat.
    alone = fit_marginal(outcomes.take(slice(None), parents=False), sizes)
    alone = replace(alone, coefs=alone.coefs.reshape(-1, *[1] * len(outcomes.parents)))
    return max(best, alone, key=lambda fit: fit.log_likelihood)
