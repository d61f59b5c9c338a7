"""The part of a continuous variable that is shown: where its mass is, and the cells in which it is drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from ..bases import Basis, Curves, Splines, gauss_nodes

Span = tuple[float, float]

# More steps than this would be bars too thin to see, and are drawn as a curve.
MAX_STEPS = 60
# About three pixels each, on a figure of the default size.
_CELLS = 200
# An axis reaches the outer of these quantiles if it can, and always the inner.
_QUANTILES = np.array([0.001, 0.02, 0.98, 0.999])
# A height below this fraction of the Axes is less than a pixel.
FAINT = 0.002
# A span of more than this fraction of its domain is widened to it, so that the bounds are seen.
_MOST_OF_DOMAIN = 0.7
# More bins than these cannot be told apart, and one of fewer rows shows only noise.
MAX_BINS, BIN_ROWS = 10, 30


def _bulk(quantiles: np.ndarray) -> Span:
    """Return the outer `_QUANTILES`, but cut a long tail short, as it would leave the bulk no room."""
    lowest, low, high, highest = quantiles
    reach = (high - low) / 2 or np.inf
    return float(max(lowest, low - reach)), float(min(highest, high + reach))


def _heights(basis: Basis, coefs: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return a function at `x`, with no regard to atoms."""
    index, values = basis.local(x, atoms=False)
    return (coefs[index] * values).sum(axis=1)


def joined(*spans: Span) -> Span:
    """Return the least span that covers all."""
    return min(lower for lower, _ in spans), max(upper for _, upper in spans)


def padded(basis: Basis, span: Span) -> Span:
    """Return `span` with a margin of 3%, or some other if it is one point, as far as the domain goes."""
    (lower, upper), (least, greatest) = span, basis.domain
    margin = 0.03 * (upper - lower) or basis.recording.unit or min(abs(upper) / 10 or 1, greatest - least)
    # Below zero, a CPD of a positive parent shows only how it extrapolates.
    least = max(least, 0.0) if lower >= 0 else least
    return min(lower, max(lower - margin, least)), max(upper, min(upper + margin, greatest))


def data_span(values: np.ndarray) -> Span:
    """Return the range of some values, without far outliers."""
    return _bulk(np.quantile(values, [0.0, *_QUANTILES[1:3], 1.0], method="nearest"))


def equal_count_bins(x: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each of a few bins of about equal count, which never part equal values."""
    count = int(np.clip(len(x) // BIN_ROWS, 1, MAX_BINS))
    places = (rankdata(x) - 0.5) * count // len(x)
    return [np.flatnonzero(places == place) for place in np.unique(places)]


def mass_span(basis: Basis, coefs: np.ndarray) -> Span:
    """Return where a function has its mass; the whole domain if that is not much wider, or it is no density.

    Examples
    --------
    >>> spike = Splines([-100, 0, 1, 2, 100], degree=1)
    >>> np.round(mass_span(spike, np.array([0.0, 0.0, 1.0, 0.0, 0.0])), 2)
    array([0.04, 1.96])
    """
    total, atoms = coefs @ basis.integrals, np.array(basis.recording.atoms)
    nodes = np.linspace(basis.edges[:-1], basis.edges[1:], basis.degree + 4, axis=1).ravel()
    heights = _heights(basis, coefs, nodes)
    if not total > 0 or heights.min() < -1e-6 * np.abs(heights).max():
        return basis.domain
    point_masses = coefs[basis.smooth_size :] / total
    spans = [(atom, atom) for atom in atoms[point_masses > FAINT]]
    if point_masses.sum() < 1 - FAINT or not spans:
        smooth = np.where(np.arange(basis.size) < basis.smooth_size, coefs, 0.0)
        quantiles = Curves.of(basis, smooth).ppf(_QUANTILES)
        # A tail too low to tell from the axis is left out: the span ends at the first node in it.
        seen = np.flatnonzero(heights >= FAINT * heights.max())
        first, last = np.r_[-np.inf, nodes, np.inf][[seen[0], seen[-1] + 2]]
        quantiles[[0, 3]] = np.clip([first, last], quantiles[[0, 2]], quantiles[[1, 3]])
        spans.append(_bulk(quantiles))
    lower, upper = joined(*spans)
    return basis.domain if upper - lower > _MOST_OF_DOMAIN * np.ptp(basis.domain) else (lower, upper)


def knot_span(basis: Basis) -> Span:
    """Guess where a parent has its mass from its basis alone: between its middle three fifths of knots."""
    if not isinstance(basis, Splines):
        return basis.domain
    has_tails = any(basis.recording.cut) or (basis.knots[0], basis.knots[-1]) != (basis.lower, basis.upper)
    ends = [*np.quantile(basis.knots, [0.2, 0.8]), *basis.recording.atoms]
    return (min(ends), max(ends)) if has_tails else basis.domain


@dataclass(frozen=True)
class Window:
    """A span of a continuous variable, as a row of cells: one for each step, or many narrow ones."""

    basis: Basis
    lower: float
    upper: float

    @cached_property
    def stepped(self) -> bool:
        """Whether the variable takes so few values here that each is drawn."""
        return bool(self.upper - self.lower <= MAX_STEPS * self.basis.recording.unit)

    @cached_property
    def edges(self) -> np.ndarray:
        """The edges of the cells."""
        recording = self.basis.recording
        if not self.stepped:
            return np.linspace(self.lower, self.upper, _CELLS + 1)
        unit = recording.unit
        first, last = recording.round(np.array([self.lower + 1e-3 * unit, self.upper - 1e-3 * unit]))
        return first + unit * (np.arange(max(round((last - first) / unit), 0) + 2) - 0.5)

    @cached_property
    def points(self) -> np.ndarray:
        """The middle of each cell."""
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        return self.basis.recording.round(middles) if self.stepped else middles

    @property
    def limits(self) -> Span:
        """The outer edges."""
        return float(self.edges[0]), float(self.edges[-1])

    @cached_property
    def atoms(self) -> dict[int, float]:
        """The atoms that no cell stands for, and that are drawn apart, by the index of their basis function."""
        recording = self.basis.recording
        return {
            at: atom
            for at, atom in enumerate(recording.atoms, self.basis.smooth_size)
            if self.lower <= atom <= self.upper and not (self.stepped and atom in self.points)
        }

    def values(self) -> np.ndarray:
        """Return the (cell, function) matrix that fixes the variable, as a parent, in each cell."""
        return self.basis.design(self.points, atoms=self.stepped)

    def densities(self) -> np.ndarray:
        """Return the (cell, function) matrix of mean densities: probabilities over widths."""
        basis, cuts = self.basis, np.union1d(self.edges, np.clip(self.basis.edges, *self.limits))
        nodes, weights = gauss_nodes(cuts, basis.degree // 2 + 1)
        index, values = basis.local(nodes.ravel(), atoms=False)
        cells = np.repeat(self.edges[1:-1].searchsorted(cuts[:-1], "right"), nodes.shape[1])
        masses = np.zeros((len(self.points), basis.size))
        np.add.at(masses, (cells[:, None], index), values * weights.reshape(-1, 1))
        if self.stepped:
            masses[:, basis.smooth_size :] = self.points[:, None] == np.array(basis.recording.atoms)
        return masses / np.diff(self.edges)[:, None]

    def outline(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return points that trace a function over its whole domain, jumps and all, and its values there."""
        basis = self.basis
        within = np.linspace(basis.edges[:-1], basis.edges[1:], 12).ravel()
        sides = np.nextafter(basis.breaks[:, None], [-np.inf, np.inf]).ravel()
        x = np.unique(np.concatenate([np.linspace(self.lower, self.upper, 2 * _CELLS), within, sides]))
        return x, _heights(basis, coefs, x)
