"""A formula that is a sum over its parents, or a product, added up on an even lattice."""

from collections.abc import Hashable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import convolve
from scipy.special import ndtr

from ..bases import Axis, Splines
from ..engine import Hidden, Term, Total, index_axis
from .additive import LOG, Sum
from .hats import POINTS, blur, cell_points, hats, prior_masses, share
from .lattice import joined
from .measure import sparse_along
from .outcomes import Outcomes
from .priors import DRAWS, Accuracy, Family
from .spacing import Spacing

MAX_TABLE = 30_000_000
"""Coefficients in one table of a formula, and entries in one step of adding up its lattice."""

_EASY_LATTICE = 1_500_000


class Attempt(NamedTuple):
    """A formula on some knots.

    Attributes
    ----------
    links : list
        The terms that come before the variable's own.
    axes : dict
        The axis of the variable, then those of its continuous parents or hidden indices.
    table, shadow : ndarray, (*axes, setting)
        The probability of each of the variable's functions, and the same with as much blur again.
    errors : ndarray, (function,)
        How far that second blur moves the prior probability up to each function.
    """

    links: list[Term | Total]
    axes: dict[Hashable, Axis]
    table: np.ndarray
    shadow: np.ndarray
    errors: np.ndarray


def cumulative_gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how much two (value, setting) distributions differ in the probability up to each value."""
    return np.abs((first - second).cumsum(axis=0)).max(axis=1)


def on_lattice(
    formula: Outcomes, additive: Sum, scale: float, finer: Sequence[Spacing], long: bool
) -> Attempt | None:
    """Return a sum at `scale` times the usual resolution, or None if a lattice cannot hold it.

    A `long` sum, of many terms or in a chain, has its blur compensated.
    """
    family, parents, settings = formula.family, formula.parents, len(formula.family.settings)
    axes = [hats(prior, 400 * scale, 0.3) for prior in parents]
    values = [
        additive.summand(at, cell_points(axis, prior).ravel()).reshape(POINTS, -1)
        for at, (axis, prior) in enumerate(zip(axes, parents))
    ]
    totals = additive.total(family.drawn)[:DRAWS]
    low, high = np.quantile(totals, [0.16, 0.84], axis=0)
    spreads = np.where(high > low, (high - low) / 2, totals.std(axis=0))
    spread = spreads[spreads > 0].min(initial=np.inf)
    step = 0.04 * spread / np.sqrt(len(parents)) / scale if formula.smooth else 1.0
    flagged = formula.smooth and bool(formula.basis.recording.atoms)
    if (
        not np.isfinite([step, *map(np.ptp, values)]).all()
        or (not formula.smooth and any((own % 1).any() for own in values))
        or (flagged and any(len(prior.basis.recording.atoms) != 1 for prior in parents))
    ):
        return None
    start = sum(own.min() for own in values)
    positions = [(own - own.min()) / step for own in values]
    masses = [np.repeat(prior_masses(*pair), settings) / settings for pair in zip(axes, parents)]
    size, lost = _extent(positions, masses, (totals.max() - start) / step, family.accuracy)
    if size * min(size, max(own.max() for own in positions)) > MAX_TABLE:
        return None
    tables, marginal, variance = _summands(positions, masses, size, settings if flagged else 0)
    shaped = [table.reshape(len(table), -1, settings) for table in tables]
    lattice = joined(family, axes, shaped, start, step, size)
    sums, child = lattice.sums, formula.basis
    if formula.smooth:
        variance += 1 / 12
        # Far out, the variable's cells must still be short against the decay of its density.
        widths = 0.05 * (spread + np.abs(sums - np.median(totals)) / 8) / scale
        wanted = [_carried(additive, intercept, sums, widths, child) for intercept in additive.intercept]
        child = formula.own_axis(
            450 * scale, 0.3, [*finer, *wanted], lambda y: step * (y if additive.link is LOG else y**0)
        )
        if long:
            knots = additive.link[0](child.knots) - additive.intercept[0]
            cells = np.interp(sums, knots[1:], np.nan_to_num(np.diff(knots), posinf=0.0))
            sums = sums + _drift(sums, marginal, variance * step**2 + cells**2 / 3)
    if child.size * len(sums) * settings > MAX_TABLE:
        return None
    table: np.ndarray = np.zeros((child.size, len(sums) * settings))
    offsets = (np.arange(POINTS) + 0.5) / POINTS - 0.5 if formula.smooth else np.zeros(1)
    for offset in offsets:
        found = additive.link[1]((sums + offset * step)[:, None] + additive.intercept)
        formula.add(table, child, found.ravel(), 1 / len(offsets), atoms=not formula.smooth)
    table = table.reshape(child.size, len(sums), settings)
    shadow = sparse_along(table, 0, blur(child, 1 / 3).T)
    if formula.smooth:
        # A narrow Gaussian on a lattice has less than its variance, so a wider one is mixed in.
        wide = max(variance, 1.0)
        shadow += variance / wide * (gaussian_filter1d(shadow, np.sqrt(wide), axis=1, mode="mirror") - shadow)
    errors = cumulative_gap(*(np.tensordot(own, marginal, (1, 0)) for own in (table, shadow))) + lost
    if lost:
        # What is lost could lie anywhere past the top of the lattice.
        top, past = slice(-max(len(sums) // 50, 1), None), table[:, -1].cumsum(axis=0) > 0
        past[child.smooth_size :] &= not formula.smooth
        weight = np.clip(lost / (marginal[top].sum() + 1e-300), 1.0, 1e6)
        shadow[:, top] += (weight * past / past.sum(axis=0))[:, None]
    links = lattice.terms
    given: dict[Hashable, Axis] = {family.variable: child, lattice.name: index_axis(len(sums))}
    if flagged:
        links = [*links, *_flags(family, axes, len(links))]
        given[links[-1].variables[0]] = index_axis(2)
        together = formula.values([np.array(prior.basis.recording.atoms) for prior in parents])[0]
        exact = np.zeros_like(table)
        exact[child.smooth_size + formula.labels(together), :, np.arange(settings)] = 1.0
        table, shadow = (np.stack([exact, own], axis=2) for own in (table, shadow))
    return Attempt(links, given, table, shadow, errors)


def _carried(
    additive: Sum, intercept: float, sums: np.ndarray, widths: np.ndarray, child: Splines
) -> Spacing:
    """Return widths along the lattice as a spacing of the variable, which soon grows past its ends."""
    points = additive.link[1](sums + intercept)
    widths = widths * (points if additive.link is LOG else 1.0)
    inside, span = (points > child.lower) & (points < child.upper), child.upper - child.lower
    points, widths = points[inside], widths[inside]
    ends = [span, span]
    if inside.any():
        ends = [widths[0] + (points[0] - child.lower) / 3, widths[-1] + (child.upper - points[-1]) / 3]
    return Spacing(np.array([child.lower, *points, child.upper]), np.array([ends[0], *widths, ends[1]]))


def _summands(
    positions: Sequence[np.ndarray], masses: Sequence[np.ndarray], size: int, atom_columns: int
) -> tuple[list[np.ndarray], np.ndarray, float]:
    """Return each parent's (point, column) table, the prior of their sum, and the variance of its blur.

    The prior leaves out the case that all parents are at their atoms, which are the last `atom_columns`.
    """
    tables, marginal, at_atoms, variance = [], np.ones(1), np.full(1, float(atom_columns > 0)), 0.0
    for own, mass in zip(positions, masses):
        points = np.arange(min(int(own.max()) + 2, size))
        table = np.zeros((len(points), own.shape[1]))
        for values in own:
            share(table, points, values, 1 / POINTS)
        # A knot's hat has twice the variance of the points about it.
        inside = own.max(axis=0) < size - 1
        variance += (mass * inside) @ (3 * own.var(axis=0) + ((own % 1) * (1 - own % 1)).mean(axis=0))
        marginal = convolve(marginal, table @ mass)[:size]
        if atom_columns:
            at_atoms = convolve(at_atoms, table[:, -atom_columns:] @ mass[-atom_columns:])[:size]
        tables.append(table)
    return tables, np.maximum(marginal - at_atoms, 0.0), variance


def _extent(
    positions: Sequence[np.ndarray], masses: Sequence[np.ndarray], drawn: float, accuracy: Accuracy
) -> tuple[int, float]:
    """Return where to end the lattice, as far out as is cheap, and the prior probability that is lost."""
    full, widest = sum(int(own.max()) + 1 for own in positions) + 1, max(own.max() for own in positions)
    # On a coarser lattice, with a last point for all that is past the largest size.
    end = min(full, 50_000)
    coarse, points, marginal = end / 2000, np.arange(2002), np.ones(1)
    for own, mass in zip(positions, masses):
        table = np.zeros((len(points), own.shape[1]))
        share(table, points, own.mean(axis=0) / coarse, 1.0)
        marginal = np.convolve(marginal, table @ mass)
        marginal = np.append(marginal[: len(points) - 1], marginal[len(points) - 1 :].sum())
    beyond = marginal[::-1].cumsum()[::-1]
    for tail in np.geomspace(ndtr(-accuracy.reach), accuracy.tolerance / 50, 12):
        last = min(int((beyond > tail).sum()), len(beyond) - 1)
        size = int(max(last * coarse, min(drawn, end)) + 2)
        if size * min(size, widest) <= _EASY_LATTICE:
            break
    return (size, max(float(beyond[last]), 1e-300)) if size < full else (full, 0.0)


def _drift(x: np.ndarray, masses: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return small moves that undo what a blur adds to the first three moments."""
    masses = masses / masses.sum()
    spread = np.sqrt(masses @ (x - masses @ x) ** 2)
    powers = np.clip((x - masses @ x) / spread, -6, 6) ** np.arange(3)[:, None]
    added = np.array([0, masses @ variances / 2, masses @ (variances * powers[1])]) / spread
    moves = -np.linalg.lstsq(powers * masses @ powers.T, added)[0] @ powers
    return np.clip(moves, -np.sqrt(variances) / 4, np.sqrt(variances) / 4)


def _flags(family: Family, axes: Sequence[Splines], first: int) -> list[Term]:
    """Return a chain of hidden flags whose last is zero exactly when every parent is at its atom."""
    names, flag = (Hidden(family.variable, number) for number in count(first)), index_axis(2)
    terms: list[Term] = []
    for parent, axis in zip(family.continuous, axes):
        off = np.arange(axis.size) < axis.smooth_size
        table = np.array([[~off, np.zeros_like(off)], [off, np.ones_like(off)]], dtype=float)
        if terms:
            terms.append(Term((next(names), terms[-1].variables[0], parent), (flag, flag, axis), table))
        else:
            terms.append(Term((next(names), parent), (flag, axis), table[:, 0]))
    return terms
