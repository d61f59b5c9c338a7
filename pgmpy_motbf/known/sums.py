"""A formula that is a sum over its parents, or a product, added up on an even lattice."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import convolve
from scipy.special import ndtr

from ..bases import Axis, Splines
from ..engine import Term, Total, index_axis
from .additive import LOG, Sum
from .hats import POINTS, blur, cell_points, hats, prior_masses, share
from .lattice import joined
from .measure import sparse_along
from .outcomes import Outcomes, common_step
from .priors import DRAWS, Accuracy
from .spacing import Spacing

MAX_TABLE = 30_000_000
"""Coefficients in one table of a formula."""

# Entries in one step of adding up a lattice: what is spent without question, and the most.
_EASY_LATTICE, _MAX_STEP = 1_500_000, 60_000_000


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
    formula: Outcomes,
    additive: Sum,
    scale: float,
    finer: Sequence[Spacing],
    long: bool,
    cells: float = np.inf,
) -> Attempt | None:
    """Return a sum at `scale` times the usual resolution, or None if a lattice cannot hold it.

    A `long` sum, of many terms or in a chain, has its blur compensated. Parents get at most `cells`.
    """
    family, parents, settings = formula.family, formula.parents, len(formula.family.settings)
    axes = [hats(prior, min(400 * scale, cells), 0.3) for prior in parents]
    values = [
        additive.summand(at, cell_points(axis, prior).ravel()).reshape(POINTS, -1)
        for at, (axis, prior) in enumerate(zip(axes, parents))
    ]
    totals = additive.total(family.drawn)[:DRAWS]
    masses = [np.repeat(prior_masses(*pair), settings) / settings for pair in zip(axes, parents)]
    lowest, active = [own.min() for own in values], float(len(parents))
    # A sum of costs that are often zero has an atom, for which the first point of the lattice is kept.
    zeros = formula.smooth and bool(formula.basis.recording.atoms)
    if zeros:
        if settings > 1 or any(len(prior.basis.recording.atoms) != 1 for prior in parents):
            return None
        lowest, active = [own[0, -1] for own in values], max(sum(1 - mass[-1] for mass in masses), 2.0)
        totals = totals[~np.isclose(totals[:, 0], sum(lowest), rtol=1e-12, atol=0)]
        totals = totals if len(totals) > 20 else np.concatenate([own[0] for own in values])[:, None]
    under = sum((own < low).mean(axis=0) @ mass for own, low, mass in zip(values, lowest, masses))
    low, high = np.quantile(totals, [0.16, 0.84], axis=0)
    spreads = np.where(high > low, (high - low) / 2, totals.std(axis=0))
    spread, start = spreads[spreads > 0].min(initial=np.inf), sum(lowest)
    step = 0.04 * spread / np.sqrt(active) / scale
    if not formula.smooth:
        step = common_step(np.concatenate([own[0] - low for own, low in zip(values, lowest)]))
    if (
        not (step and np.isfinite([step, *map(np.ptp, values)]).all())
        or under > family.accuracy.tolerance / 4
    ):
        return None
    positions = [np.maximum(own - low, 0.0) / step for own, low in zip(values, lowest)]
    positions = positions if formula.smooth else [own.round() for own in positions]
    # Parents that go together reach further than independent ones would, and only the draws show it.
    drawn = totals.max() + 0.3 * (totals.max() - np.median(totals))
    size, lost = _extent(positions, masses, (drawn - start) / step, family.accuracy)
    excess = size * min(size, max(own.max() for own in positions)) / _MAX_STEP
    if excess > 1:
        coarser = scale / (1.05 * np.sqrt(excess))
        return (
            on_lattice(formula, additive, coarser, finer, long) if formula.smooth and coarser > 0.05 else None
        )
    entries = sum(min(size, own.max()) * own.shape[1] for own in positions)
    if entries > 3 * MAX_TABLE:
        fewer = min(400 * scale, cells) * 2.5 * MAX_TABLE / entries
        return on_lattice(formula, additive, scale, finer, long, fewer) if fewer > 50 else None
    tables, marginal, variances = _summands(positions, masses, size, zeros)
    shaped = [table.reshape(len(table), -1, settings) for table in tables]
    lattice = joined(family, axes, shaped, start, step, size)
    sums, child = lattice.sums, formula.basis
    if formula.smooth:
        variances += 1 / 12
        # Far out, the variable's cells must still be short against the decay of its density.
        widths = 0.05 * (spread + np.abs(sums - np.median(totals)) / 8) / scale
        wanted = [_carried(additive, intercept, sums, widths, child) for intercept in additive.intercept]
        child = formula.own_axis(
            450 * scale, 0.3, [*finer, *wanted], lambda y: step * (y if additive.link is LOG else y**0)
        )
        if long:
            knots = additive.link[0](child.knots) - additive.intercept[0]
            spans = np.interp(sums, knots[1:], np.nan_to_num(np.diff(knots), posinf=0.0))
            sums = sums + _drift(sums, marginal, variances[-1] * step**2 + spans**2 / 3)
    if child.size * len(sums) * settings > MAX_TABLE:
        return None
    table: np.ndarray = np.zeros((child.size, len(sums) * settings))
    offsets = (np.arange(POINTS) + 0.5) / POINTS - 0.5 if formula.smooth else np.zeros(1)
    for offset in offsets:
        # The first point stands for half a step, as no sum is lower.
        places = start + np.abs(sums + offset * step - start)
        found = additive.link[1](places[:, None] + additive.intercept)
        formula.add(table, child, found.ravel(), 1 / len(offsets), atoms=not formula.smooth)
    table = table.reshape(child.size, len(sums), settings)
    shadow = sparse_along(table, 0, blur(child, 1 / 3).T)
    flow = variances[1 : len(marginal)] / 2 * np.diff(np.append(2 * marginal[0], marginal[1:]))
    blurred = marginal + np.diff(flow, prepend=0.0, append=0.0)
    errors = (
        cumulative_gap(np.tensordot(table, marginal, (1, 0)), np.tensordot(shadow, blurred, (1, 0))) + lost
    )
    if formula.smooth:
        # A narrow Gaussian on a lattice has less than its variance, so a wider one is mixed in.
        wide = max(variances[-1], 1.0)
        shadow += (
            variances[-1] / wide * (gaussian_filter1d(shadow, np.sqrt(wide), axis=1, mode="mirror") - shadow)
        )
    if lost:
        # What is lost could lie anywhere past the top of the lattice.
        top, past = slice(-max(len(sums) // 50, 1), None), table[:, -1].cumsum(axis=0) > 0
        past[child.smooth_size :] &= not formula.smooth
        weight = np.clip(lost / (marginal[top].sum() + 1e-300), 1.0, 1e6)
        shadow[:, top] += (weight * past / past.sum(axis=0))[:, None]
    if zeros:
        together = formula.values([np.array(prior.basis.recording.atoms) for prior in parents])[0]
        for own in table, shadow:
            own[:, 1] = (own[:, 0] + 2 * own[:, 1]) / 3
            own[:, 0] = np.arange(child.size)[:, None] == child.smooth_size + formula.labels(together)
    given = {family.variable: child, lattice.name: index_axis(len(sums))}
    return Attempt(lattice.terms, given, table, shadow, errors + under)  # type: ignore[arg-type]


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
    positions: Sequence[np.ndarray], masses: Sequence[np.ndarray], size: int, zeros: bool
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return each parent's (point, column) table, and the prior and variance of blur at each sum.

    With `zeros`, the first point is for each parent's atom alone, and the second also takes the values just
    above it. The prior is then that of the other sums, as if they had the first point to themselves.
    """
    tables, marginal, at_atoms, variances = [], np.ones(1), float(zeros), np.zeros(size)
    for own, mass in zip(positions, masses):
        points = np.arange(min(int(own.max()) + 2, size))
        table = np.zeros((len(points), own.shape[1]))
        for values in own:
            share(table, points, values, 1 / POINTS)
        # A knot's hat has twice the variance of the points about it.
        blurs = mass * (3 * own.var(axis=0) + ((own % 1) * (1 - own % 1)).mean(axis=0))
        # No summand is larger than the sum, so the wide cells of its tail blur only large sums.
        inside = own.max(axis=0) < size - 1
        variances += np.bincount(own.min(axis=0)[inside].astype(np.intp), blurs[inside], size).cumsum()
        marginal = convolve(marginal, table @ mass)[:size]
        if zeros:
            at_atoms *= mass[-1]
            table[1, :-1] += table[0, :-1]
            table[0, :-1] = 0.0
        tables.append(table)
    marginal[0] -= at_atoms
    return tables, np.maximum(marginal, 0.0), variances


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
    slight = accuracy.tolerance / 50
    for tail in [*np.geomspace(ndtr(-accuracy.reach), slight, 12), accuracy.tolerance / 4]:
        last = min(int((beyond > tail).sum()), len(beyond) - 1)
        size = int(max(last * coarse, min(drawn, end)) + 2)
        if size * min(size, widest) <= (_EASY_LATTICE if tail < slight else _MAX_STEP):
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
