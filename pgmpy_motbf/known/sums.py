"""A formula that is a sum over its parents, or a product, added up on an even lattice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d
from scipy.signal import convolve
from scipy.special import ndtr

from ..bases import Splines
from ..engine import index_axis
from ..limits import MAX_FORMULA_TABLE
from .additive import LOG, Sum, joined
from .family import Tables
from .hats import (
    CHILD_BLUR,
    POINTS,
    blur,
    by_scores,
    cell_points,
    cumulative_gap,
    hats,
    outer_functions,
    prior_masses,
    shared,
    shared_prior,
)
from .measure import sparse_along
from .outcomes import Outcomes, common_step
from .priors import DRAWS, Accuracy
from .spacing import Spacing, finest

# A parent's cells at the usual resolution.
_CELLS = 400
# Entries in one step of adding up a lattice: what is spent without question, and the most.
_EASY_LATTICE, _MAX_STEP = 1_500_000, 60_000_000


class _Summand(NamedTuple):
    """One parent's part of the sum. A column is a function of the parent under a setting.

    Attributes
    ----------
    axis : Splines
    positions : ndarray, (point, column)
        The summand at points about each knot, in steps above its lowest.
    masses : ndarray, (column,)
    """

    axis: Splines
    positions: np.ndarray
    masses: np.ndarray

    def length(self, most: int) -> int:
        """Return how many points of the lattice it reaches."""
        return min(int(self.positions.max()) + 2, most)


class _Layout(NamedTuple):
    """A lattice of `size` points, and the summands on it.

    Attributes
    ----------
    under, lost : float
        The prior probability of sums below the lattice, and above it.
    middle, spread : float
        The median of the sums and about their standard deviation.
    scale : float
        The resolution, against the usual one.
    """

    summands: list[_Summand]
    start: float
    step: float
    size: int
    under: float
    lost: float
    middle: float
    spread: float
    scale: float


def _has_zeros(formula: Outcomes) -> bool:
    """Whether the sum has an atom, as costs that are often zero do. The lattice's first point is kept for it."""
    return formula.smooth and bool(formula.basis.recording.atoms)


def _atoms(formula: Outcomes) -> list[np.ndarray]:
    return [np.array(prior.basis.recording.atoms) for prior in formula.parents]


def _typical(formula: Outcomes, additive: Sum) -> tuple[np.ndarray, float]:
    """Return (draw, setting) sums other than the atom, and the number of summands that go into one."""
    totals, parents = additive.drawn[:DRAWS], formula.parents
    if not _has_zeros(formula):
        return totals, len(parents)
    atoms = _atoms(formula)
    totals = totals[~np.isclose(totals[:, 0], additive.total(atoms)[0], rtol=1e-12, atol=0)]
    if len(totals) <= 20:
        rungs = [prior.ladders[0][0][1:-1] for prior in parents]
        totals = np.concatenate([additive.summand(at, x) for at, x in enumerate(rungs)])
    return totals, max(sum((prior.draws[0] != atom).mean() for prior, atom in zip(parents, atoms)), 2.0)


def _lay_out(
    formula: Outcomes, additive: Sum, scale: float, thrifty: bool, cells: float = np.inf
) -> _Layout | None:
    """Return a lattice at up to `scale` times the usual resolution, or None if it cannot be had.

    Each parent gets at most `cells`. If it is `thrifty`, large tables keep the parents' usual resolution.
    """
    parents, settings, accuracy = formula.parents, len(formula.family.settings), formula.accuracy
    totals, active = _typical(formula, additive)
    low, high = np.quantile(totals, [0.16, 0.84], axis=0)
    spreads = np.where(high > low, (high - low) / 2, totals.std(axis=0))
    spread, middle = spreads[spreads > 0].min(initial=np.inf), float(np.median(totals))
    step, cells = 0.04 * spread / np.sqrt(active) / scale, min(_CELLS * scale, cells)
    axes = [hats(prior, by_scores(prior, cells, 0.3)) for prior in parents]
    points = [cell_points(axis, prior).ravel() for axis, prior in zip(axes, parents)]
    values = [additive.summand(at, x).reshape(POINTS, -1) for at, x in enumerate(points)]
    masses = [np.repeat(prior_masses(*pair), settings) / settings for pair in zip(axes, parents)]
    lowest = [own[0, -1] if _has_zeros(formula) else own.min() for own in values]
    start, values = sum(lowest), [own - low for own, low in zip(values, lowest)]
    under = sum((own < 0).mean(axis=0) @ mass for own, mass in zip(values, masses))
    if not formula.smooth:
        step = common_step(np.concatenate([own[0] for own in values]))
    if not (step and np.isfinite([step, *map(np.ptp, values)]).all()) or under > accuracy.tolerance / 4:
        return None
    positions = [np.maximum(own / step, 0.0) if formula.smooth else (own / step).round() for own in values]
    summands = [_Summand(*own) for own in zip(axes, positions, masses)]
    # Parents that go together reach further than independent ones would, and only the draws show it.
    drawn = totals.max() + 0.3 * (totals.max() - middle)
    size, lost = _extent(summands, (drawn - start) / step, accuracy)
    excess = size * max(own.length(size) for own in summands) / _MAX_STEP
    if excess > 1:
        coarser = scale / (1.05 * np.sqrt(excess))
        return _lay_out(formula, additive, coarser, thrifty) if formula.smooth and coarser > 0.05 else None
    entries = sum(own.length(size) * len(own.masses) for own in summands)
    if thrifty and entries > MAX_FORMULA_TABLE and cells > _CELLS:
        fewer = max(0.85 * cells * MAX_FORMULA_TABLE / entries, _CELLS)
        return _lay_out(formula, additive, scale, thrifty, fewer)
    if entries > 3 * MAX_FORMULA_TABLE:
        fewer = 2.5 * cells * MAX_FORMULA_TABLE / entries
        return _lay_out(formula, additive, scale, thrifty, fewer) if fewer > 50 else None
    return _Layout(summands, start, step, size, under, lost, middle, spread, scale)


def _extent(summands: Sequence[_Summand], drawn: float, accuracy: Accuracy) -> tuple[int, float]:
    """Return where to end the lattice, as far out as is cheap, and the prior probability that is lost."""
    tops = [own.positions.max() for own in summands]
    full = sum(int(top) + 1 for top in tops) + 1
    # On a coarser lattice, with a last point for all that is past the largest size.
    end, marginal, count = min(full, 50_000), np.ones(1), 2002
    coarse = end / 2000
    for own in summands:
        part = shared_prior(own.positions.mean(axis=0, keepdims=True) / coarse, own.masses, count)
        marginal = np.convolve(marginal, np.trim_zeros(part, "b"))
        marginal = np.append(marginal[: count - 1], marginal[count - 1 :].sum())
    beyond = marginal[::-1].cumsum()[::-1]
    # A lower tolerance has shorter steps, and must not reach less far for that.
    slight, easy = accuracy.tolerance / 50, _EASY_LATTICE * np.clip(1e-4 / accuracy.tolerance, 1, 10)
    for tail in [*np.geomspace(ndtr(-accuracy.reach), slight, 12), accuracy.tolerance / 4]:
        last = min(int((beyond > tail).sum()), len(beyond) - 1)
        size = int(max(last * coarse, min(drawn, end)) + 2)
        if size * min(size, max(tops)) <= (easy if tail < slight else _MAX_STEP):
            break
    return (size, max(float(beyond[last]), 1e-300)) if size < full else (full, 0.0)


def _prior_and_blur(layout: _Layout, zeros: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior at each point of the lattice, and the variance of the blur there, in squared steps.

    With `zeros` the prior is that of the other sums, as if they had the first point to themselves.
    """
    size = layout.size
    marginal, variances = np.ones(1), np.zeros(size)
    for summand in layout.summands:
        _, own, masses = summand
        # A knot's hat has twice the variance of the points about it.
        blurs = masses * (3 * own.var(axis=0) + ((own % 1) * (1 - own % 1)).mean(axis=0))
        # No summand is larger than the sum, so the wide cells of its tail blur only large sums.
        inside = own.max(axis=0) < size - 1
        variances += np.bincount(own.min(axis=0)[inside].astype(np.intp), blurs[inside], size).cumsum()
        marginal = convolve(marginal, shared_prior(own, masses, summand.length(size)))[:size]
    if zeros:
        marginal[0] -= np.prod([summand.masses[-1] for summand in layout.summands])
    return np.maximum(marginal, 0.0), variances


def _crowded(layout: _Layout) -> float:
    """Return the prior probability that all summands are at their atoms, but for two that are within a step.

    As each is then moved up to the second point, the error just above the sum's atom is about 1.5 times this.
    """
    counts = np.ones(1)
    for _, own, masses in layout.summands:
        counts = np.convolve(counts, [masses[-1], (own[:, :-1] < 2).mean(axis=0) @ masses[:-1] / 2])
    return counts[2]


def _drift(x: np.ndarray, masses: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return small moves that undo what a blur adds to the first three moments."""
    masses = masses / masses.sum()
    spread = np.sqrt(masses @ (x - masses @ x) ** 2)
    powers = np.clip((x - masses @ x) / spread, -6, 6) ** np.arange(3)[:, None]
    added = np.array([0, masses @ variances / 2, masses @ (variances * powers[1])]) / spread
    moves = -np.linalg.lstsq(powers * masses @ powers.T, added)[0] @ powers
    return np.clip(moves, -np.sqrt(variances) / 4, np.sqrt(variances) / 4)


def _child_axis(formula: Outcomes, additive: Sum, layout: _Layout, finer: Sequence[Spacing]) -> Splines:
    """Return hats for the variable that follow its prior and the lattice, and are no shorter than a step."""
    (lower, upper), sums = formula.basis.edges, layout.start + layout.step * np.arange(layout.size)
    # Far out, cells must still be short against the decay of the density.
    along = 0.05 * (layout.spread + np.abs(sums - layout.middle) / 8) / layout.scale
    spacings = [by_scores(formula.prior, 450 * layout.scale, 0.3), *finer]
    for intercept in additive.intercept:
        points = additive.link[1](sums + intercept)
        inside = (points > lower) & (points < upper)
        points, widths = points[inside], (along * points if additive.link is LOG else along)[inside]
        if inside.any():
            # Past the ends of the lattice, cells soon grow.
            first, last = widths[0] + (points[0] - lower) / 3, widths[-1] + (upper - points[-1]) / 3
            spacings.append(Spacing(np.r_[lower, points, upper], np.r_[first, widths, last]))
    points, widths = finest(spacings)
    steps = layout.step * (points if additive.link is LOG else 1.0)
    return hats(formula.prior, Spacing(points, np.maximum(widths, steps)))


def on_lattice(
    formula: Outcomes, additive: Sum, scale: float, finer: Sequence[Spacing], long: bool, thrifty: bool
) -> "OnLattice | None":
    """Return a sum at `scale` times the usual resolution, or None if a lattice cannot hold it."""
    settings = len(formula.family.settings)
    if _has_zeros(formula) and (settings > 1 or any(len(atoms) != 1 for atoms in _atoms(formula))):
        return None
    layout = _lay_out(formula, additive, scale, thrifty)
    if layout is None:
        return None
    child = _child_axis(formula, additive, layout, finer) if formula.smooth else formula.basis
    if child.size * layout.size * settings > MAX_FORMULA_TABLE:
        return None
    return OnLattice(formula, additive, layout, child, long)


class OnLattice:
    """A sum on a lattice. If it is `long`, of many terms or in a chain, its blur is compensated.

    Attributes
    ----------
    errors : ndarray, (function of the child,)
        How far as much blur again moves the prior probability up to each function, and what is cut off.
    """

    def __init__(self, formula: Outcomes, additive: Sum, layout: _Layout, child: Splines, long: bool) -> None:
        self.formula, self.layout, self.child = formula, layout, child
        start, step = layout.start, layout.step
        marginal, variances = _prior_and_blur(layout, _has_zeros(formula))
        sums, offsets = start + step * np.arange(layout.size), np.zeros(1)
        if formula.smooth:
            variances, offsets = variances + 1 / 12, (np.arange(POINTS) + 0.5) / POINTS - 0.5
        if formula.smooth and long:
            knots = additive.link[0](child.knots) - additive.intercept[0]
            spans = np.interp(sums, knots[1:], np.nan_to_num(np.diff(knots), posinf=0.0))
            sums += _drift(sums, marginal, variances[-1] * step**2 + CHILD_BLUR * spans**2)
        # The first point stands for half a step, as no sum is lower.
        places = start + np.abs(sums + step * offsets[:, None] - start)
        values = additive.link[1](places[..., None] + additive.intercept)
        self._positions = formula.positions(child, values, atoms=not formula.smooth)
        self._marginal, self._variance = marginal, variances[-1]
        flow = variances[1:] / 2 * np.diff(np.append(2 * marginal[0], marginal[1:]))
        blurred = marginal + np.diff(flow, prepend=0.0, append=0.0)
        self.errors = cumulative_gap(self._prior(marginal), self._prior(blurred), child)
        self.errors += layout.lost + layout.under
        if _has_zeros(formula):
            self.errors[:3] += 1.5 * _crowded(layout)

    def _prior(self, masses: np.ndarray) -> np.ndarray:
        """Return the child's (function, setting) probabilities, given those of the lattice."""
        by_setting = np.moveaxis(self._positions, -1, 0)
        return np.column_stack([shared_prior(own, masses, self.child.size) for own in by_setting])

    def tables(self) -> Tables:
        """Return the terms, with as much blur again as their shadow."""
        formula, layout, child, family = self.formula, self.layout, self.child, self.formula.family
        tables = [shared(own.positions, own.length(layout.size), POINTS) for own in layout.summands]
        table = shared(self._positions, child.size, len(self._positions))
        shadow = self._shadow(table)
        if _has_zeros(formula):
            # The first point is for the atoms alone, so the second takes the values just above them. To keep
            # the mean it takes as much from the third, and gives both back if it is the whole sum.
            for own in tables:
                own[2:3, :-1] /= 2
                own[1, :-1] += own[0, :-1] + own[2:3, :-1].sum(axis=0)
                own[0, :-1] = 0.0
            atom = child.smooth_size + formula.labels(formula.values(_atoms(formula))[0])
            for own in table, shadow:
                own[:, 1] = (own[:, 0] + 2 * own[:, 1] + own[:, 2]) / 4
                own[:, 0] = np.arange(child.size)[:, None] == atom
        axes = [own.axis for own in layout.summands]
        lattice = joined(family, axes, tables, layout.start, layout.step, layout.size)
        shadow[outer_functions(child)] *= 2
        last = family.tables(child, {lattice.name: index_axis(layout.size)}, table, shadow, smooth=False)
        return last._replace(links=lattice.terms)

    def _shadow(self, table: np.ndarray) -> np.ndarray:
        child, smooth, lost = self.child, self.formula.smooth, self.layout.lost
        shadow = sparse_along(table, 0, blur(child, CHILD_BLUR).T)
        if smooth:
            # A narrow Gaussian on a lattice has less than its variance, so a wider one is mixed in.
            wide = max(self._variance, 1.0)
            radius = int(4 * np.sqrt(wide) + 0.5)
            kernel = np.exp(-0.5 * np.arange(-radius, radius + 1) ** 2 / wide)
            kernel *= self._variance / wide / kernel.sum()
            kernel[radius] += 1 - self._variance / wide
            correlate1d(shadow, kernel, axis=1, output=shadow, mode="mirror")
        if lost:
            # What is lost could lie anywhere past the top of the lattice.
            top, past = slice(-max(self.layout.size // 50, 1), None), table[:, -1].cumsum(axis=0) > 0
            past[child.smooth_size :] &= not smooth
            weight = np.clip(lost / (self._marginal[top].sum() + 1e-300), 1.0, 1e6)
            shadow[:, top] += (weight * past / past.sum(axis=0))[:, None]
        return shadow
