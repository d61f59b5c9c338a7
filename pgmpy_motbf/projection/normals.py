"""Gaussians, and mixtures of them, as polynomials."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri

from ..bases import REAL, Cells, Recording, gauss_nodes
from ..cpds import LOG_ROOT_TWO_PI
from ..factors.tails import Posterior
from .mesh import ORDER, atoms_basis, finest, never_negative

NORMAL_ERROR = 1e-7
"""The most mass that these polynomials misplace."""

# Edges in standard deviations, on which tails keep four digits as far as 1e-30.
_HALF = np.r_[0.8:4.1:0.8, 4.5:12.1:0.5]
_SCORES = np.r_[-_HALF[::-1], 0.0, _HALF]
_DENSITIES = np.exp(-0.5 * gauss_nodes(_SCORES, ORDER)[0].ravel() ** 2 - LOG_ROOT_TWO_PI)
_TAIL_ERRORS = ndtr(_SCORES[0]) / ndtr([_SCORES, -_SCORES])
# A component this light, or this narrow for its place, cannot be told from nothing, or from a point.
_LIGHTEST, _NARROWEST = 1e-30, 2e-15
# Standard deviations past which a tail underflows.
_BRACKET = 40
# A joint table reaches this many standard deviations, in cells this many conditional ones wide.
_JOINT_REACH, _JOINT_STEP, _JOINT_ORDER = 6.0, 2.0, 7
JOINT_ERROR = 7e-5
"""The most mass that a joint table misplaces: about 1.6e-5 for each variable, of which four can fit."""


class RowPosteriors(ABC):
    """The posterior of a number in each of some rows."""

    @abstractmethod
    def ppf(self, q: np.ndarray) -> np.ndarray:
        """Return a quantile of each row."""

    def isf(self, q: np.ndarray) -> np.ndarray:
        """Return the value of each row above which lies a probability of `q`."""
        return self.ppf(1 - q)


@dataclass(eq=False)
class NormalMixture(RowPosteriors):
    """Mixtures of Gaussians, with axes (row, component). A component of no spread is a point mass."""

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    recording: Recording = REAL

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.means)

    def mean(self) -> np.ndarray:
        """Return the mean of each row."""
        return (self.weights * self.means).sum(axis=1)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        if self.means.shape[1] == 1:
            return self.recording.round(
                self.means[:, 0] + self.sds[:, 0] * ndtri(q).clip(-_BRACKET, _BRACKET)
            )
        sds = np.maximum(self.sds, 1e-300)

        def excess(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            below = self.weights[rows] * ndtr((x[:, None] - self.means[rows]) / sds[rows])
            return below.sum(axis=1) - q[rows]

        reach = _BRACKET * sds + np.spacing(np.abs(self.means))
        bracket = (self.means - reach).min(axis=1), (self.means + reach).max(axis=1)
        with np.errstate(all="ignore"):
            return self.recording.round(find_root(excess, bracket, args=(np.arange(len(q)),)).x)


def normal_term(variable: Hashable, mean: float, sd: float, recording: Recording) -> Posterior:
    """Return one Gaussian.

    Examples
    --------
    >>> term = normal_term("x", 5.0, 2.0, REAL)
    >>> round(float(term.coefs @ term.axes[0].moments(2, 5.0)), 9)
    4.0
    """
    if not sd > _NARROWEST * abs(mean):
        lone = NormalMixture(np.ones((1, 1)), np.full((1, 1), mean), np.full((1, 1), sd), recording)
        return mixture_term(variable, lone)
    cells = Cells(
        mean + sd * _SCORES, ORDER, recording=Recording(recording.unit, recording.origin, (), (True, True))
    )
    return Posterior((variable,), (cells,), _DENSITIES / sd, _TAIL_ERRORS)


def mixture_term(variable: Hashable, mixture: NormalMixture) -> Posterior:
    """Return the first row of a mixture."""
    held = mixture.weights[0] > _LIGHTEST
    (means, sds), places = np.unique(
        [mixture.means[0, held], mixture.sds[0, held]], axis=1, return_inverse=True
    )
    weights = np.bincount(places.ravel(), mixture.weights[0, held])
    points = ~(sds > _NARROWEST * np.abs(means))
    atoms, places = np.unique(without_rounding_error(means[points]), return_inverse=True)
    on_atoms = np.bincount(places, weights[points], len(atoms))
    recording = replace(mixture.recording, atoms=tuple(atoms.tolist()))
    if points.all():
        return Posterior((variable,), (atoms_basis(recording),), np.append(0.0, on_atoms))
    means, sds, weights = means[~points], sds[~points], weights[~points]
    cells = Cells(
        finest(means[:, None] + sds[:, None] * _SCORES), ORDER, recording=replace(recording, cut=(True, True))
    )
    values = np.zeros(cells.smooth_size)
    for mean, sd, weight in zip(means, sds, weights):
        near = slice(*ORDER * cells.edges[:-1].searchsorted(mean + sd * _SCORES[[0, -1]] - 1e-6 * sd))
        values[near] += (
            weight / sd * np.exp(-0.5 * ((cells.nodes.ravel()[near] - mean) / sd) ** 2 - LOG_ROOT_TWO_PI)
        )
    values = never_negative(values.reshape(-1, ORDER))
    masses = np.append(
        0.0, (values.ravel() * cells.integrals[: cells.smooth_size]).reshape(-1, ORDER).sum(axis=1).cumsum()
    )
    tails = np.array([masses, masses[-1] - masses])
    errors = _LIGHTEST / np.maximum(tails, [[_LIGHTEST], [1e-16]])
    return Posterior((variable,), (cells,), np.append(values, on_atoms), errors)


def without_rounding_error(values: np.ndarray) -> np.ndarray:
    """Round to 13 digits the values that differ from such a number only by rounding, as 0.1 + 0.2 does from 0.3."""
    distinct, places = np.unique(values, return_inverse=True)
    short = np.array([float(f"{value:.13g}") for value in distinct])
    # A value that is not near a short one is left as it is.
    return np.where(np.abs(short - distinct) <= 16 * np.spacing(np.abs(distinct)), short, distinct)[
        places
    ].reshape(np.shape(values))


def joint_normal_term(
    variables: Sequence[Hashable],
    means: np.ndarray,
    covariance: np.ndarray,
    recordings: Sequence[Recording],
    most: float,
) -> Posterior | None:
    """Return a Gaussian of several variables, or None if that takes more than `most` coefficients."""
    sds = np.sqrt(np.diag(covariance))
    if (
        not (sds > _NARROWEST * np.abs(means)).all()
        or np.linalg.eigvalsh(correlation := covariance / np.outer(sds, sds))[0] < 1e-9
    ):
        return None
    precision = np.linalg.inv(correlation)
    counts = np.ceil(2 * _JOINT_REACH * np.sqrt(np.diag(precision)) / _JOINT_STEP)
    if np.prod(counts * _JOINT_ORDER) > most:
        return None
    edges = [np.linspace(-_JOINT_REACH, _JOINT_REACH, int(count) + 1) for count in counts]
    scores = np.ix_(*(gauss_nodes(standard, _JOINT_ORDER)[0].ravel() for standard in edges))
    logs = 0.5 * np.linalg.slogdet(precision)[1] - np.log(sds).sum() - len(sds) * LOG_ROOT_TWO_PI
    for at, standard in enumerate(scores):
        logs = logs - standard * (
            0.5 * precision[at, at] * standard + sum(precision[at, k] * scores[k] for k in range(at))
        )
    axes = [
        Cells(mean + sd * standard, _JOINT_ORDER, recording=replace(recording, cut=(True, True)))
        for mean, sd, standard, recording in zip(means, sds, edges, recordings)
    ]
    return Posterior(tuple(variables), tuple(axes), np.exp(np.maximum(logs, -700.0)))
