"""Weighted draws as polynomials, with their point masses, their far tails and their errors.

The distribution function of the draws is read at edges that are even in normal scores. Between them its normal
score is a monotone cubic on a scale that is logarithmic in the tails, and the density is the derivative of that.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri

from ..bases import Basis, Cells, Reals, Recording, States, Stretch, gauss_nodes, has_moment, rough_moments
from ..cpds.families import HUGE
from ..cpds.quantiles import MAX_SCORE
from ..engine import Term
from ..factors.tails import Posterior
from ..limits import check_coefficients
from .mesh import Mesh, atoms_basis, never_negative
from .normals import without_rounding_error

REPLICATES = 16
"""Independent sets of draws, whose spread gives the error. Draw i belongs to set i modulo this."""

COVERAGE = 2.5
"""The standard errors in a reported error, which make it a bound about 39 times in 40."""

# The normal scores of the first edges, and the nodes in a cell.
_LEVELS, _ORDER = np.arange(-8.75, 8.8, 0.25), 5
# A value that is drawn this often has a probability of its own. Cells hold at least the second number of draws.
_REPEATS, _CELL_DRAWS = 5, 12
# More distinct whole numbers than this are held as a density, rounded.
_MAX_ATOMS = 5000
# A cell is cut where the draws leave its curve by this many standard errors of its mass.
_MISFIT = 1.6
# A gap in which this many draws would be expected is given a cell of its own.
_EMPTY = 50
# Tails are refined, and their errors count, down to the first probability; atoms down to the second.
_AIMED_TAIL, _AIMED_ATOM = 3e-6, 1e-3
# Quantile functions stop where floating point does, which leaves an atom of at most this mass and no true end.
_FAINT = 1e-14
# Values within so many floating-point numbers of each other repeat by rounding alone, unless they are this common.
_ROUNDING, _COMMON = 64, 0.01
# The last draws pile up at a bound if they span less than this part of the spread.
_PILED = 2e-3
# The curve is checked at so many draws, and beside gaps that are this part of a cell; and is refitted so many times.
_CHECKED_DRAWS, _WIDE_GAP, _REFITS = 4096, 0.1, 10
# A polynomial follows a density for so far on the stretch, or in squared normal scores; a cell has so many at most.
_MAX_STRETCH, _MAX_SQUARED_SCORE, _MAX_PARTS = 0.6, 5, 40
# The coefficients that a joint table aims at, and the fewest functions of each number in it.
_JOINT_ENTRIES, _LEAST_FUNCTIONS = 4_000_000, 8
# The states of one variable whose ends may cut the cells of a joint table.
_MAX_THRESHOLDS = 16
# A joint whose boxes make some sum of its variables half as wide again has lost what the draws show of their link.
_BLURRED = 2 / 3
# With so many functions or fewer, a joint needs narrow cells more than slopes within them.
_FLAT_FUNCTIONS = 24


class Draws(NamedTuple):
    """Values of one variable, their weights, which sum to one, and the replicate of each."""

    values: np.ndarray
    weights: np.ndarray
    replicates: np.ndarray

    def take(self, rows: np.ndarray) -> "Draws":
        """Return some of the draws."""
        return Draws(*(column[rows] for column in self))


class Estimate(NamedTuple):
    """A posterior from draws.

    Attributes
    ----------
    term : Term
    noise : float
        The largest standard error: of the mean in units of the spread, of the distribution function, and
        relative for the standard deviation and for each state.
    bias : float
        How far the term is from the draws, in the same units.
    tail_noise : float
        The largest relative standard error of the probability of an atom or a tail, down to one in a thousand.
    far_noise : float
        The same, down to a few in a million.
    """

    term: Term
    noise: float
    bias: float = 0.0
    tail_noise: float = 0.0
    far_noise: float = 0.0


def standard_errors(sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the standard errors of weighted means, from (replicate, ...) sums and the weight of each replicate."""
    deviations = sums - np.multiply.outer(totals, sums.sum(axis=0))
    return np.sqrt(np.square(deviations).sum(axis=0) * REPLICATES / (REPLICATES - 1))


def _binned(draws: Draws, bins: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(draws.replicates * size + bins, draws.weights, REPLICATES * size).reshape(
        REPLICATES, size
    )


def _relative_errors(sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
    means = np.maximum(sums.sum(axis=0), 1e-300)
    return standard_errors(sums / means, totals)


def _atoms(x: np.ndarray, axis: Basis | Reals, countable: bool) -> np.ndarray:
    """Return which of some sorted values have a probability of their own."""
    starts = np.flatnonzero(np.append(True, x[1:] != x[:-1]))
    counts = np.diff(np.append(starts, len(x)))
    if isinstance(axis, Basis):
        # A table has only its own atoms, unless an observed formula pins it to some roots.
        pinned, on_atom = counts[counts >= _REPEATS].sum() == len(x), np.isin(x, axis.recording.atoms)
        return on_atom | pinned | (np.count_nonzero(~on_atom[starts]) < 2)
    apart = np.diff(x[starts]) > _ROUNDING * np.spacing(np.abs(x[starts[1:]]))
    repeated = (counts >= _REPEATS) & (
        (np.append(apart, True) & np.append(True, apart)) | (counts > _COMMON * len(x))
    )
    rest = x[starts[~repeated]]
    if (countable or (len(rest) < len(x) / 4 and not (rest % 1).any())) and len(starts) <= _MAX_ATOMS:
        return np.ones(len(x), dtype=bool)
    if repeated.sum() > _MAX_ATOMS:
        repeated &= counts > _COMMON * len(x)
    return np.repeat(repeated | (len(rest) < 2), counts)


def _stretch(x: np.ndarray, below: np.ndarray) -> Stretch:
    """Return the scale for sorted values. An end at which the farthest draws pile up is a bound."""
    low, centre, high = x[np.minimum(below.searchsorted([0.25, 0.5, 0.75]), len(x) - 1)]
    scale, few = high - low or x[-1] - x[0], min(_CELL_DRAWS, len(x) // 2)
    piled = (
        x[few] - x[0] < _PILED * min(scale, centre - x[0]),
        x[-1] - x[-1 - few] < _PILED * min(scale, x[-1] - centre),
    )
    margins = np.maximum([x[1] - x[0], x[-1] - x[-2]], 4 * np.spacing(np.abs(x[[0, -1]])))
    lower, upper = np.where(piled, x[[0, -1]] + [-1, 1] * margins, [-np.inf, np.inf])
    return Stretch(
        max(lower, 0.0) if piled[0] and x[0] > 0 else lower,
        min(upper, 0.0) if piled[1] and x[-1] < 0 else upper,
        centre,
        scale,
    )


def _normal_scores(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, Stretch, float]:
    """Return points and the normal scores of the weight below them, for sorted values whose weights sum to one.

    Their scale comes too, and the most weight by which a curve through them misses the draws.
    """
    below, above = weights.cumsum() - weights / 2, (weights[::-1].cumsum() - weights[::-1] / 2)[::-1]
    stretch = _stretch(x, below)

    def scores(rows: np.ndarray) -> np.ndarray:
        found = np.where(below[rows] < 0.5, ndtri(below[rows]), -ndtri(above[rows]))
        return np.maximum.accumulate(np.clip(found, -MAX_SCORE - 1, MAX_SCORE + 1))

    def apart(rows: np.ndarray) -> np.ndarray:
        key = stretch(x[rows := np.unique(rows)])
        return rows[np.append(True, key[1:] > np.maximum.accumulate(key)[:-1]) & np.isfinite(key)]

    tails = ndtr(-np.abs(_LEVELS))
    rows = np.where(_LEVELS < 0, below.searchsorted(tails), len(x) - 1 - above[::-1].searchsorted(tails))
    rows = np.clip(rows, 0, len(x) - 1)
    rows = apart(np.r_[rows[0], rows[np.unique(rows // _CELL_DRAWS, return_index=True)[1]][1:-1], rows[-1]])
    if len(rows) < 2:
        return x[[0, -1]], np.array([-1.0, 1.0]), stretch, 0.0
    gaps = np.diff(x[rows[0] : rows[-1] + 1]) / np.diff(x[rows]).repeat(np.diff(rows))
    widest = rows[0] + np.flatnonzero(gaps > _WIDE_GAP)
    checks = np.unique(np.r_[rows[0] : rows[-1] : 1 + len(x) // _CHECKED_DRAWS, widest, widest + 1])
    empty = widest[(np.diff(rows).repeat(np.diff(rows)) * gaps)[widest - rows[0]] > _EMPTY]
    rows = apart(np.r_[rows, empty, empty + 1])
    t, wanted, squares = stretch(x[checks]), scores(checks), np.square(weights)
    for _ in range(_REFITS):
        cells = np.minimum(rows.searchsorted(checks, "right"), len(rows) - 1) - 1
        side = np.where(wanted < 0, 1.0, -1.0)
        misfits = np.abs(
            ndtr(side * PchipInterpolator(stretch(x[rows]), scores(rows))(t)) - ndtr(side * wanted)
        )
        missed = float(misfits.max())
        misfits /= _MISFIT * np.sqrt(np.add.reduceat(squares[: rows[-1]], rows[:-1]))[cells] + 1e-300
        worst = np.lexsort((misfits, cells))[np.append(np.diff(cells) > 0, True)]
        finer = apart(np.append(rows, checks[worst[misfits[worst] > 1]]))
        if len(finer) <= len(rows):
            break
        rows = finer
    return x[rows], scores(rows), stretch, missed


def _density(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return edges, the (cell, node) density of sorted values, whether each tail goes on, and the misfit."""
    points, scores, stretch, misfit = _normal_scores(x, weights)
    t = stretch(points)
    curve = PchipInterpolator(t, scores)
    parts = np.maximum(np.diff(t) / _MAX_STRETCH, np.abs(np.diff(scores**2)) / _MAX_SQUARED_SCORE)
    parts = np.clip(np.ceil(parts), 1, _MAX_PARTS).astype(int)
    edges = np.unique(Mesh(points, np.empty(0), stretch).cut(parts))
    nodes, widths = gauss_nodes(edges, _ORDER)
    at_nodes, at_edges = stretch(nodes), curve(stretch(edges))
    slopes = np.maximum(curve(at_nodes, 1), 0.0) * stretch.slope(nodes)
    values = np.exp(-0.5 * curve(at_nodes) ** 2) * slopes + 1e-300
    at_edges[[0, -1]] = -np.inf, np.inf
    masses = np.maximum(np.where(at_edges[1:] < 0, np.diff(ndtr(at_edges)), -np.diff(ndtr(-at_edges))), 0.0)
    for cells, bound in zip((edges[:-1] < points[1], edges[1:] > points[-2]), stretch[:2]):
        if np.isfinite(bound):
            # The last few draws before a bound show a level, and no shape.
            masses[cells] = masses[cells].sum() * (widths[cells] / widths[cells].sum()).sum(axis=1)
            values[cells] = 1.0
    values *= (masses / (values * widths).sum(axis=1))[:, None]
    return edges, never_negative(values), np.isinf(stretch[:2]), misfit


def _moment_errors(draws: Draws, totals: np.ndarray, basis: Basis, coefs: np.ndarray) -> tuple[float, float]:
    """Return the noise and the bias of the mean and the standard deviation, where they exist."""
    (mean, sd), noises, biases = rough_moments(basis, coefs), [0.0], [0.0]
    inside = np.clip(draws.values, *basis.domain)
    distances = inside - draws.weights @ inside
    # A cost that is nearly always zero has a mean far below its sd. A Gaussian's sd is 1.25 mean deviations.
    spread = min(1.25 * draws.weights @ np.abs(distances), sd)
    for power, scale in (1, spread), (2, sd):
        if spread > 1e-13 * abs(mean) and has_moment(basis, coefs, power):
            sums = np.bincount(draws.replicates, draws.weights * (distances / scale) ** power, REPLICATES)
            noises.append(float(standard_errors(sums, totals)) / power)
            biases.append(
                abs(draws.weights @ inside - mean) / scale if power == 1 else abs(sums.sum() ** 0.5 - 1)
            )
    return max(noises), float(max(biases))


def _polynomials(
    axis: Basis | Reals, rest: Draws, atoms: np.ndarray, on_atoms: np.ndarray
) -> tuple[Basis, np.ndarray, float]:
    """Return a basis, its coefficients and their misfit, from the masses of atoms and the `rest` of the draws."""
    recording = Recording(axis.recording.unit, axis.recording.origin, tuple(atoms.tolist()))
    if not (mass := rest.weights.sum()) > 0:
        below, above = on_atoms[[0, -1]] < _AIMED_TAIL
        cut = bool(below and atoms[0] > axis.lower), bool(above and atoms[-1] < axis.upper)
        return atoms_basis(replace(recording, unit=0.0, cut=cut)), np.append(0.0, on_atoms), 0.0
    lowest, highest = without_rounding_error(rest.values[[0, -1]])
    if not (rest.values % 1).any() and isinstance(axis, Reals) and highest < 2**50:
        # A count of very many values is a density, rounded. Steps of the golden ratio spread them evenly.
        shifts = (np.arange(len(rest.values)) * 0.6180339887) % 1 - 0.5
        rest, recording = rest._replace(values=rest.values + shifts), replace(recording, unit=1.0)
        rest = rest.take(np.argsort(rest.values))
    edges, values, goes_on, misfit = _density(rest.values, rest.weights / mass)
    # A tail goes on past the draws unless an atom is the last of them.
    ends = atoms[[0, -1]] if len(atoms) else np.full(2, np.nan)
    is_end = (ends * [-1, 1] >= [-lowest, highest]) & np.isin(ends, atoms[on_atoms > _FAINT])
    below, above = goes_on & ~is_end & [edges[0] > axis.lower, edges[-1] < axis.upper]
    cells = Cells(edges, _ORDER, recording=replace(recording, cut=(bool(below), bool(above))))
    return cells, np.append(mass * values, on_atoms), misfit * mass


def estimate(variable: Hashable, axis: States | Basis | Reals, draws: Draws, countable: bool) -> Estimate:
    """Return the distribution of one variable. It is `countable` if it is sure to have no density."""
    totals = np.bincount(draws.replicates, draws.weights, REPLICATES)
    if isinstance(axis, States):
        sums = _binned(draws, draws.values, axis.size)
        term = Term((variable,), (axis,), sums.sum(axis=0) / sums.sum())
        return Estimate(term, float(_relative_errors(sums, totals).max()))
    # Two draws can round to the same end of their range, where a formula such as log(a - b) has no value.
    order, overflows = np.argsort(draws.values), np.abs(draws.values) >= HUGE
    draws = draws.take(order[~overflows[order]] if 0 < draws.weights @ overflows < _FAINT else order)
    is_atom = _atoms(draws.values, axis, countable)
    atoms, places = np.unique(without_rounding_error(draws.values[is_atom]), return_inverse=True)
    of_atoms = _binned(draws.take(is_atom), places, len(atoms))
    on_atoms = np.bincount(places, draws.weights[is_atom], len(atoms))
    basis, coefs, misfit = _polynomials(axis, draws.take(~is_atom) if len(atoms) else draws, atoms, on_atoms)

    # Each replicate's probability below and above each edge gives the errors. An atom's draws may differ by rounding.
    points = np.union1d(basis.edges, atoms)
    ends = draws.values.searchsorted(np.maximum.accumulate(points + 16 * np.spacing(np.abs(points))), "right")
    bins = np.repeat(np.arange(len(points) + 1), np.diff(ends, prepend=0, append=len(draws.values)))
    sums = _binned(draws, bins, len(points) + 1)
    tails = np.array([sums.cumsum(axis=1)[:, :-1], sums[:, ::-1].cumsum(axis=1)[:, -2::-1]])
    relative = np.array([_relative_errors(side, totals) for side in tails])
    noise, bias = _moment_errors(draws, totals, basis, coefs)
    near, far = (relative[tails.sum(axis=1) > least].max(initial=0.0) for least in (_AIMED_ATOM, _AIMED_TAIL))
    near = max(near, 2 * _relative_errors(of_atoms[:, on_atoms > _AIMED_ATOM], totals).max(initial=0.0))
    return Estimate(
        Posterior((variable,), (basis,), coefs, 2 * relative[:, points.searchsorted(basis.edges)]),
        max(noise, float(standard_errors(tails[0], totals).max())),
        max(bias, misfit / 2),
        float(near),
        float(max(near, far)),
    )


def joint_estimate(
    marginals: Mapping[Hashable, Estimate], values: Mapping[Hashable, np.ndarray], weights: np.ndarray
) -> Estimate:
    """Return a joint distribution with these marginals, in which the variables are independent within each box."""
    terms = [marginal.term for marginal in marginals.values()]
    numbers = [at for at, term in enumerate(terms) if isinstance(term.axes[0], Cells)]
    fixed = prod(term.coefs.size for at, term in enumerate(terms) if at not in numbers)
    room = (_JOINT_ENTRIES / fixed) ** (1 / max(len(numbers), 1))
    check_coefficients(
        fixed * float(_LEAST_FUNCTIONS) ** len(numbers),
        f"The joint table of {list(marginals)}",
        "Ask for fewer, or pass joint=False.",
    )
    classes = [values[term.variables[0]] for term in terms if isinstance(term.axes[0], States)]
    axes, maps, flat = [], [], np.zeros(len(weights), dtype=np.intp)
    for term in terms:
        axis, x = term.axes[0], values[term.variables[0]]
        if isinstance(axis, Cells):
            axis, spread = _shortened(
                *_cut_at(axis, term.coefs, _ends(x, classes)), max(int(room), _LEAST_FUNCTIONS)
            )
            index = axis.local(np.clip(x, *axis.domain))[0][:, 0]
            boxes = np.where(
                index < axis.smooth_size, index // axis.order, index - axis.smooth_size + len(axis.edges) - 1
            )
        else:
            spread = np.eye(axis.size)
            atoms = np.array(() if isinstance(axis, States) else axis.recording.atoms)
            boxes = x if isinstance(axis, States) else 1 + ((atoms[1:] + atoms[:-1]) / 2).searchsorted(x)
        axes.append(axis)
        maps.append(spread)
        flat = flat * spread.shape[1] + boxes
    shape = [spread.shape[1] for spread in maps]
    joint = Term(tuple(marginals), tuple(axes), np.bincount(flat, weights, prod(shape)).reshape(shape))
    for variable, axis, spread in zip(marginals, axes, maps):
        joint = joint.mapped(variable, spread, axis)
    noise = max(marginal.noise for marginal in marginals.values())
    bias = max(_covariance_gap(joint, values, weights), *(marginal.bias for marginal in marginals.values()))
    return Estimate(Posterior(joint.variables, joint.axes, joint.coefs), noise, bias)


def _ends(x: np.ndarray, classes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the least and greatest draw in each state of some variables, any of which may be a threshold."""
    groups = (x[codes == code] for codes in classes for code in np.unique(codes)[:_MAX_THRESHOLDS])
    return np.array([(group.min(), group.max()) for group in groups]).ravel()


def _cut_at(cells: Cells, coefs: np.ndarray, points: np.ndarray) -> tuple[Cells, np.ndarray]:
    """Return the same density on cells that also end at `points`."""
    finer = Cells(
        np.union1d(cells.edges, np.clip(points, *cells.domain)), cells.order, recording=cells.recording
    )
    return finer, np.append(
        cells.design(finer.nodes.ravel(), atoms=False) @ coefs, coefs[cells.smooth_size :]
    )


def _shortened(cells: Cells, coefs: np.ndarray, most: int) -> tuple[Cells, np.ndarray]:
    """Return about `most` functions for a density, and the (function, cell or atom) density within each box."""
    count = len(cells.edges) - 1
    order = 3 if 3 * count <= most else 2 if most > _FLAT_FUNCTIONS else 1
    masses = (coefs * cells.integrals)[: cells.smooth_size].reshape(count, -1).sum(axis=1)
    edges = cells.edges
    if order * count > most:
        # Equidistribution: the squared error of a box goes as its mass times its width squared.
        measure = np.append(0.0, np.cbrt(masses * np.diff(edges) ** 2).cumsum())
        levels = np.linspace(1e-6, 1 - 1e-6, most // order + 1) * measure[-1]
        edges = np.unique(edges[np.minimum(measure.searchsorted(levels), count)])
    short = Cells(edges, order, recording=cells.recording)
    fine, weights = cells.nodes.ravel(), (coefs * cells.integrals)[: cells.smooth_size]
    values = (weights @ short.design(fine, atoms=False) / short.integrals)[: short.smooth_size].reshape(
        -1, order
    )
    values = never_negative(values + 1e-300) if order > 1 else values + 1e-300
    values /= (values * short.integrals[: short.smooth_size].reshape(-1, order)).sum(axis=1, keepdims=True)
    boxes = np.append(
        np.repeat(np.arange(len(values)), order), len(values) + np.arange(len(cells.recording.atoms))
    )
    spread = np.zeros((short.size, boxes[-1] + 1))
    spread[np.arange(short.size), boxes] = np.append(values, np.ones(len(cells.recording.atoms)))
    return short, spread


def _covariance_gap(joint: Term, values: Mapping[Hashable, np.ndarray], weights: np.ndarray) -> float:
    """Return how far the covariances of a term are from those of the draws, in standard deviations."""
    numbers = [v for v, axis in zip(joint.variables, joint.axes) if isinstance(axis, Cells)]
    marginals = {v: joint.summed([other for other in joint.variables if other != v]) for v in numbers}
    numbers = [v for v in numbers if has_moment(joint.basis(v), marginals[v].coefs, 2)]
    values = {v: np.clip(values[v], *joint.basis(v).domain) for v in numbers}
    centres = {v: weights @ values[v] for v in numbers}
    deviations, own = np.array([values[v] - centres[v] for v in numbers]), np.empty((len(numbers),) * 2)
    for (i, first), (j, second) in combinations_with_replacement(enumerate(numbers), 2):
        term = joint
        for v, power in ({first: 2} if first == second else {first: 1, second: 1}).items():
            term = term.weighted(v, term.basis(v).moments(power, centres[v]))
        own[i, j] = own[j, i] = term.summed(term.variables).coefs
    if not numbers:
        return 0.0
    drawn = deviations * weights @ deviations.T
    scales = np.outer(*[np.sqrt(np.maximum(drawn, own).diagonal())] * 2)
    # The least ratio of the draws' standard deviation to the term's, in any direction.
    sharpest = np.sqrt(np.linalg.eigvals(np.linalg.pinv(own / scales) @ (drawn / scales)).real.min().clip(0))
    return float(max(np.abs((own - drawn) / scales).max() / 2, (1 - sharpest) * (sharpest < _BLURRED)))
