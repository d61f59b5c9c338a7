"""The programs of Pérez-Bernabé, Salmerón and Langseth (2015), on variables scaled to [0, 1]."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod

import numpy as np
from scipy.linalg import block_diag, null_space

from ..strata import BLOCK_ROWS, SMOOTH, Fit
from .rows import MAX_POINTS, Outcomes, Rows, empirical_cdf
from .series import series
from .sizes import Shape, Sizes
from .solver import Program, row_products

_MAX_BOUNDS = 40_000
# A symmetric density gains nothing from an odd degree, so one bad step does not end the search; and
# while programs are small, nor do three.
_PATIENCE, _SMALL_PATIENCE, _SMALL = 2, 4, 30


def evaluate(coefs: np.ndarray, basis: str, points: np.ndarray) -> np.ndarray:
    """Return a series at (variable, row) points, with axes (row, leading axes of `coefs` left over...)."""
    kept = coefs.shape[: coefs.ndim - len(points)]
    values = np.empty((points.shape[1], prod(kept)))
    for start in range(0, len(values), BLOCK_ROWS):
        block = points[:, start : start + BLOCK_ROWS]
        designs = [series(basis, size).design(own) for size, own in zip(coefs.shape[len(kept) :], block)]
        design = row_products([np.ones((block.shape[1], 1)), *designs])
        values[start : start + BLOCK_ROWS] = design @ coefs.reshape(prod(kept), -1).T
    return values.reshape(-1, *kept)


@cache
def _bounds(basis: str, shape: Shape) -> list[np.ndarray]:
    each = _MAX_BOUNDS ** (1 / len(shape))
    return [series(basis, size).bounds(int(np.clip(each - size, 2, 10 * size))) for size in shape]


def _best(
    pose: Callable[[Shape], Program],
    rate: Callable[[np.ndarray], Fit],
    shapes: list[Shape],
    rows: Rows,
    final: bool,
) -> Fit:
    """Return the solution of highest BIC, posing programs of ever larger shapes until they stop paying."""
    tried, scores = [], []
    for shape in shapes[:1] + [own for own in shapes[1:] if prod(own) <= rows.total]:
        program = pose(shape)
        fit = rate(program.solve(final=False))
        tried.append((program, fit))
        scores.append(fit.bic(rows.total))
        if len(scores) - np.argmax(scores) > (_SMALL_PATIENCE if prod(shape) < _SMALL else _PATIENCE):
            break
    program, fit = tried[np.argmax(scores)]
    return rate(program.solve(final=True)) if final else fit


def fit_density(rows: Rows, sizes: Sizes) -> Fit:
    """Equations 2 and 3: return the density whose CDF is nearest the empirical one.

    The CDF is written as the integral of the density from the lowest corner, so it is zero on every lower
    face; and only the first function has an integral, so fixing its coefficient makes the CDF end at one.
    """
    if not rows.points.size:
        return Fit(np.ones([1] * len(rows.points)), 0.0, 0)
    cdf, basis = empirical_cdf(rows), sizes.basis

    def pose(shape: Shape) -> Program:
        design = row_products([series(basis, size).integrated(own) for size, own in zip(shape, cdf.points)])
        identity = np.eye(prod(shape))
        uniform, directions = identity[0].reshape(shape), identity[:, 1:]
        bounds = _bounds(basis, shape)
        return Program(design, cdf.points[-1], cdf.weights, uniform, directions, bounds, rows.floor)

    def rate(coefs: np.ndarray) -> Fit:
        return Fit(coefs, rows.weights @ np.log(evaluate(coefs, basis, rows.points)), coefs.size - 1)

    return _best(pose, rate, sizes.shapes(rows.spans), rows, sizes.final)


def fit_marginal(outcomes: Outcomes, sizes: Sizes) -> Fit:
    """Return the probabilities of a parentless child's levels, followed by its density from Equation 2."""
    shares = outcomes.shares()
    log_likelihood = outcomes.rows.weights @ np.log(shares[outcomes.levels + 1])
    if not outcomes.continuous:
        return Fit(shares[1:], log_likelihood, outcomes.count - 1)
    density = fit_density(outcomes.rows.take(outcomes.levels == SMOOTH), sizes)
    coefs = np.concatenate([shares[1:], shares[0] * density.coefs])
    return Fit(coefs, log_likelihood + density.log_likelihood, outcomes.count + density.parameters)


def _ratios(outcomes: Outcomes, at: Outcomes, joint: Fit | None, sizes: Sizes) -> np.ndarray:
    """Equation 4: return the learned joint over its own marginal, with axes (row of `at`, 1 + level).

    The first column is the density at the row's own value, from the `joint` density of a continuous child
    and its parents. The others are the levels' probabilities.
    """
    shares, first = outcomes.shares(), int(outcomes.continuous)
    joints = np.zeros((len(at.levels), 1 + outcomes.count))
    for level in range(outcomes.count):
        own = outcomes.rows.take(outcomes.levels == level, slice(first, None))
        joints[:, 1 + level] = evaluate(fit_density(own, sizes).coefs, sizes.basis, at.parents)
    marginal = joints @ shares
    if joint:
        joints[:, 0] = evaluate(joint.coefs, sizes.basis, at.rows.points)
        marginal += shares[0] * evaluate(joint.coefs[0], sizes.basis, at.parents)
    return joints * shares / marginal[:, None]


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

    def pose(shape: Shape) -> Program:
        size, *others = shape if outcomes.continuous else (0, *shape)
        parents = row_products([series(basis, n).design(own) for n, own in zip(others, at.parents)])
        design = np.kron(np.eye(count, count + size), parents)
        if smooth.any():
            design = np.vstack([row_products([at.design(basis, size)[smooth], parents[smooth]]), design])
        masses, identity = integrals(count + size), np.eye(prod(others))
        uniform = np.outer(masses / masses.sum(), identity[0]).reshape(-1, *others)
        directions = np.kron(null_space(masses[None]) if proper else np.eye(count + size), identity)
        bounds = _bounds(basis, shape)
        bounds = [block_diag(np.eye(count), bounds[0]), *bounds[1:]] if size else [np.eye(count), *bounds]
        return Program(design, targets, weights, uniform, directions, bounds, rows.floor)

    def rate(coefs: np.ndarray) -> Fit:
        given = evaluate(coefs, basis, outcomes.parents)
        scale = 1.0 if proper else rows.total / (rows.weights @ given @ integrals(len(coefs)))
        values = scale * (given * outcomes.design(basis, len(coefs) - count)).sum(axis=1)
        return Fit(scale * coefs, rows.weights @ np.log(values), coefs.size - proper * coefs[0].size)

    best = _best(pose, rate, shapes, rows, sizes.final)
    if sizes.degree is not None or not outcomes.continuous:
        return best
    # One degree for all variables may cost more than few rows can pay, which would leave the child flat.
    alone = fit_marginal(outcomes.take(slice(None), parents=False), sizes)
    alone = replace(alone, coefs=alone.coefs.reshape(-1, *[1] * len(outcomes.parents)))
    return max(best, alone, key=lambda own: own.log_likelihood)
