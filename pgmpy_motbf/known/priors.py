"""Where each variable lies before any evidence, as draws that keep the dependence between variables."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri

from ..bases import Axis, Basis, Splines, States
from ..engine import Terms
from ..factors.sampling import draw_child

DRAWS = 4096
NO_DRAWS = np.empty((2, 0))

_SCORES = ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
# The fourth highest of the draws is a steady sign of how far they reach.
_RANK = 3


class Accuracy(NamedTuple):
    """What follows from a tolerance, and from the power of it that a tail holds where it is cut."""

    tolerance: float
    depth: int = 4

    @property
    def reach(self) -> float:
        """The normal score at which tails are cut."""
        return float(-ndtri(min(self.tolerance**self.depth, 1e-5)))

    @property
    def heat(self) -> float:
        """The factor on all noise that makes draws go as far as `reach`."""
        return self.reach / _SCORES[-1 - _RANK]

    def scores(self, rng: np.random.Generator) -> np.ndarray:
        """Return stratified normal scores with axes (plain or heated, draw)."""
        return np.clip(np.outer([1, self.heat], rng.permutation(_SCORES)), -self.reach, self.reach)


class Prior:
    """The states or domain of a variable, and draws of it.

    Parameters
    ----------
    axis : States or Basis
    draws : ndarray, (plain or heated, draw)
        Plain draws follow the model. Heated ones have all their noise inflated, and so explore the tails.
    accuracy : Accuracy
    smooth : bool
        False for a number that takes only the values of its atoms.
    """

    def __init__(self, axis: Axis, draws: np.ndarray, accuracy: Accuracy, smooth: bool = True) -> None:
        self.axis, self.draws, self.accuracy, self.smooth = axis, draws, accuracy, smooth

    @property
    def basis(self) -> Basis:
        """The axis of a continuous variable."""
        assert isinstance(self.axis, Basis)
        return self.axis

    def _inner_quantiles(self, draws: np.ndarray, shares: np.ndarray) -> np.ndarray:
        basis = self.basis
        inner = draws[(draws > basis.lower) & (draws < basis.upper) & ~np.isin(draws, basis.recording.atoms)]
        return quantiles(inner if len(inner) > 20 else np.array([basis.lower, basis.upper]), shares)

    @cached_property
    def ladders(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Values, apart from atoms, and their normal scores: among the plain draws, and among the heated."""
        basis, heat, reach = self.basis, self.accuracy.heat, self.accuracy.reach
        rungs = np.linspace(-3.25, 3.25, 27)
        plain, hot = (self._inner_quantiles(row, ndtr(rungs)) for row in self.draws)
        far = heat * rungs
        beyond = (np.abs(far) > 3.5) & (np.abs(far) < reach - 0.2)
        low, high = beyond & (far < 0) & (hot < plain[0]), beyond & (far > 0) & (hot > plain[-1])
        values = np.r_[basis.lower, hot[low], plain, hot[high], basis.upper]
        scores = np.r_[-reach, far[low], rungs, far[high], reach]
        return [(values, scores), (np.r_[basis.lower, hot, basis.upper], np.r_[-3.5, rungs, 3.5])]

    @cached_property
    def _score_curves(self) -> list[PchipInterpolator]:
        """The `ladders` without kinks, which would pass for jumps in the density."""
        distinct = [(*np.unique(values, return_index=True), scores) for values, scores in self.ladders]
        return [PchipInterpolator(values, scores[first]) for values, first, scores in distinct]

    def masses(self, edges: np.ndarray) -> np.ndarray:
        """Return rough probabilities of the bins and then the atoms, with axes (plain or heated, bin)."""
        atoms = (self.draws[:, :, None] == np.array(self.basis.recording.atoms)).mean(axis=1)
        inside = np.clip(edges, self.basis.lower, self.basis.upper)
        bins = np.maximum(np.diff([ndtr(curve(inside)) for curve in self._score_curves]), 0.0)
        rest = np.maximum(1 - atoms.sum(axis=1, keepdims=True), 1 / DRAWS) * self.smooth
        return np.concatenate([bins * rest, atoms], axis=1)

    def landmarks(self) -> np.ndarray:
        """Return a few points that are spread as the variable is, with the ends of its domain."""
        values, scores = self.ladders[0]
        return np.unique([values[0], *np.interp(np.arange(-6, 6.1, 1.5), scores, values), values[-1]])

    def splines(self, knots: np.ndarray, degree: int = 3) -> Splines:
        """Return splines over the domain, with its recording. Atoms alone need no knots."""
        basis = self.basis
        if not self.smooth:
            return Splines([basis.lower, basis.upper], 0, recording=basis.recording)
        return Splines(knots, degree, recording=basis.recording)


def quantiles(draws: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return ``np.quantile(draws, shares)``, in a fifth of the time."""
    return np.interp(shares * (len(draws) - 1), np.arange(len(draws)), np.sort(draws))


def pooled(values: np.ndarray) -> np.ndarray:
    """Return (plain or heated, draw) values from (draw, setting) ones, with as many from every setting."""
    rows = np.arange(2 * DRAWS)
    return values[rows, rows % values.shape[1]].reshape(2, DRAWS)


def reached(draws: np.ndarray) -> tuple[float, float]:
    """Return how far down and up the plain draws, and all but a few of the heated ones, go."""
    hot = np.sort(draws[1])
    return min(draws[0].min(), hot[_RANK]), max(draws[0].max(), hot[-1 - _RANK])


def extrapolated(draws: np.ndarray, reach: float) -> np.ndarray:
    """Return where normal tails would end. Heat moves a sum of skewed terms away from its light tail."""
    low, middle, high = quantiles(draws[0], ndtr([-2.5, 0, 2.5]))
    return middle + (np.array([low, high]) - middle) * (reach - 1) / 2.5


def table_prior(
    terms: Terms, parents: Mapping[Hashable, Prior], accuracy: Accuracy, rng: np.random.Generator
) -> Prior:
    """Return the prior of a node whose CPD is already a table. Its heat is a share of uniform draws."""
    given = {name: prior.draws.ravel() for name, prior in parents.items()}
    for term in terms:
        for parent, axis in zip(term.variables, term.axes):
            # A domain that is too narrow is refused later, by name.
            if parent in given and isinstance(axis, Basis):
                given[parent] = np.clip(given[parent], *axis.domain)
    draws, axis = draw_child(terms, given, 2 * DRAWS, rng).reshape(2, DRAWS), terms[-1].axes[0]
    stirred = np.flatnonzero(rng.random(DRAWS) < 0.1)
    smooth = isinstance(axis, States) or bool(terms[-1].coefs[: axis.smooth_size].any())  # type: ignore[union-attr]
    if isinstance(axis, States):
        draws[1, stirred] = rng.integers(axis.size, size=len(stirred))
    elif not smooth:
        draws[1, stirred] = rng.choice(axis.recording.atoms, len(stirred))
    else:
        draws[1, stirred] = rng.uniform(axis.lower, axis.upper, len(stirred))
    return Prior(axis, draws, accuracy, smooth)
