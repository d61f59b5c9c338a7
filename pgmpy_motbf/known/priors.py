"""Where each variable lies before any evidence, as draws that keep the dependence between variables."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri

from ..bases import Axis, Basis, Splines, States
from ..engine import Terms
from ..factors.sampling import draw_child
from ..limits import TooLargeError
from .cpds import FunctionCPD

DRAWS = 4096
MAX_SETTINGS = 4096
"""Joint states of the discrete parents of a function, which is called once for each."""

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

    @cached_property
    def ladders(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Values, apart from atoms, and their normal scores: among the plain draws, and among the heated."""
        basis, heat, reach = self.basis, self.accuracy.heat, self.accuracy.reach
        rungs = np.linspace(-3.25, 3.25, 27)
        inner = [row[(row > basis.lower) & (row < basis.upper)] for row in self.draws]
        inner = [row[~np.isin(row, basis.recording.atoms)] for row in inner]
        plain, hot = (
            np.quantile(row if len(row) > 20 else [basis.lower, basis.upper], ndtr(rungs)) for row in inner
        )
        far = heat * rungs
        beyond = (np.abs(far) > 3.5) & (np.abs(far) < reach - 0.2)
        low, high = beyond & (far < 0) & (hot < plain[0]), beyond & (far > 0) & (hot > plain[-1])
        return [
            (
                np.concatenate([[basis.lower], hot[low], plain, hot[high], [basis.upper]]),
                np.concatenate([[-reach], far[low], rungs, far[high], [reach]]),
            ),
            (np.concatenate([[basis.lower], hot, [basis.upper]]), np.concatenate([[-3.5], rungs, [3.5]])),
        ]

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


def reached(draws: np.ndarray) -> tuple[float, float]:
    """Return how far down and up the plain draws, and all but a few of the heated ones, go."""
    hot = np.sort(draws[1])
    return min(draws[0].min(), hot[_RANK]), max(draws[0].max(), hot[-1 - _RANK])


def extrapolated(draws: np.ndarray, reach: float) -> np.ndarray:
    """Return where normal tails would end. Heat moves a sum of skewed terms away from its light tail."""
    low, middle, high = np.quantile(draws[0], ndtr([-2.5, 0, 2.5]))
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


class Family:
    """A user's function, and the priors of its parents.

    Tables over a family have axes (value, *continuous parents, setting), where a setting is a joint state
    of the discrete parents.
    """

    def __init__(self, cpd: FunctionCPD, priors: Mapping[Hashable, Prior], accuracy: Accuracy) -> None:
        self.cpd, self.variable, self.accuracy = cpd, cpd.variable, accuracy
        self.states = {v: axis for v in cpd.parents if isinstance(axis := priors[v].axis, States)}
        self.continuous = {v: priors[v] for v in cpd.parents if v not in self.states}
        self.shape = tuple(axis.size for axis in self.states.values())
        if prod(self.shape) > MAX_SETTINGS:
            raise TooLargeError(
                f"The discrete parents of {self.variable!r} have {prod(self.shape)} joint states; the "
                f"limit is {MAX_SETTINGS}. Combine them in steps, through nodes in between."
            )
        self.settings = list(product(*(axis.names for axis in self.states.values())))
        self.drawn = [prior.draws.ravel() for prior in self.continuous.values()]
        self.drawn_settings = np.zeros(2 * DRAWS, dtype=np.intp)
        for parent, axis in self.states.items():
            self.drawn_settings = self.drawn_settings * axis.size + priors[parent].draws.ravel()

    def results(self, points: Sequence[np.ndarray]) -> Iterator[Any]:
        """Yield what the function returns under each setting, at (point,) values of the parents."""
        for setting in self.settings:
            # Copies, since a function may change its arguments.
            given: dict[Hashable, Any] = dict.fromkeys(self.cpd.parents)
            given.update({v: x.copy() for v, x in zip(self.continuous, points)})
            given.update(zip(self.states, setting))
            try:
                result = self.cpd(given)
            except Exception as error:
                raise ValueError(
                    f"The function of {self.variable!r} failed with {type(error).__name__}: {error}. It "
                    f"gets a dict of {self.cpd.parents}: one state for each discrete parent, and an array "
                    "for each continuous one (so use np.where and np.maximum, not `if` and `max`)."
                ) from error
            yield result

    def place(self, points: Sequence[np.ndarray], point: int, setting: int) -> str:
        """Describe one point and setting, for a message."""
        where: dict[Hashable, Any] = {v: float(f"{x[point]:.6g}") for v, x in zip(self.continuous, points)}
        where.update(zip(self.states, self.settings[setting]))
        return f" at {where}" if where else ""

    def too_large(self, limit: str, remedy: str) -> TooLargeError:
        """Return the refusal of a table that would pass a limit."""
        return TooLargeError(
            f"The CPD of {self.variable!r} cannot be brought within a tolerance of "
            f"{self.accuracy.tolerance:g} under the limit of {limit}. Raise the model's `tolerance`, "
            f"{remedy}."
        )


def mesh(points: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return every combination of the points, as one flat array for each axis."""
    return [part.ravel() for part in np.meshgrid(*points, indexing="ij")]
