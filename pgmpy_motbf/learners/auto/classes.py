"""The pilot of a discrete child: softmax regressions, on the parents and on local bumps, mixed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.spatial.distance import cdist

from ..frequencies import frequencies
from ..softmax import Rows, fit_softmax, softmax
from .features import Design, Standardised
from .pilot import Candidate, Chances, stack
from .regression import stacked
from .ripples import missed_ripples, ripple_price
from .sample import Inputs, Sample

Features = Callable[[Inputs], np.ndarray]

# Coefficients in one Newton step, and rows times their square: what keeps a fit near a second.
_MAX_COEFFICIENTS, _MAX_WORK = 700, 2e9
# The strongest ridge on a main effect. For two even classes it is seven rows' worth of belief in no effect.
_EFFECT_RIDGE = 30 / 9


@dataclass(frozen=True)
class Softmax:
    """Probabilities whose logits are (state, feature) `coefs` times `features`."""

    features: Features
    coefs: np.ndarray

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return softmax(self.coefs @ self.features(inputs))[0]


@dataclass(frozen=True)
class MixedChances:
    """A weighted mix of pilots, and the log-likelihood of held-out rows under it."""

    pilots: list[Chances]
    shares: np.ndarray
    score: float = 0.0

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return np.sum(
            [share * pilot.probabilities(inputs) for pilot, share in zip(self.pilots, self.shares)], axis=0
        )


@dataclass(frozen=True)
class Frequencies:
    """The smoothed (state, combination of discrete parents) frequencies."""

    table: np.ndarray

    @classmethod
    def of(cls, sample: Sample, states: int) -> "Frequencies":
        """Count them in a sample."""
        combination, count = sample.inputs.configurations
        counts = np.bincount(sample.x.astype(np.intp) * count + combination, sample.weights, states * count)
        return cls(frequencies(counts.reshape(states, count)))

    def natural_parameters(self) -> np.ndarray:
        """Return the log of each entry, in a row."""
        return np.log(self.table).ravel()

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return self.table[:, inputs.configurations[0]]


def _best_on_path(
    sample: Sample,
    states: int,
    features: Features,
    fixed: np.ndarray,
    shrunk: np.ndarray,
    most: np.ndarray | float = np.inf,
) -> Candidate:
    """Fit with prior precisions `fixed` plus ever less of `shrunk`, but at `most` these; return the best fit.

    The path ends when held-out rows no longer gain.
    """
    values, truth = features(sample.inputs), 1.0 * (sample.x == np.arange(states)[:, None])
    coefs, last, path = np.zeros((states, len(values))), -np.inf, []
    for strength in 30.0 / 3.0 ** np.arange(10):
        fit = fit_softmax(
            Rows(values, truth, sample.weights, np.minimum(fixed + strength * shrunk, most)), coefs
        )
        path.append(Candidate(Softmax(features, fit.coefs), fit.held_out()))
        score = sample.weights @ path[-1].held_out
        if score < last + (0.1 if strength < 3 else -0.5):
            break
        coefs, last = fit.coefs, score
    return max(path, key=lambda candidate: sample.weights @ candidate.held_out)


def best_softmax(sample: Sample, states: int, design: Design, select: bool = False) -> Candidate:
    """Return the softmax regression on `design` with the ridge that best predicts held-out rows.

    Only with `select` may that ridge shrink main effects to next to nothing.
    """
    groups = stacked(design.groups(sample.inputs.take(slice(1))))[1]
    # An indicator has a quarter of a standardised number's variance.
    most = np.select(
        [groups == 1, groups < 2 + len(sample.inputs.sizes)], [_EFFECT_RIDGE, _EFFECT_RIDGE / 4], np.inf
    )
    return _best_on_path(
        sample, states, design, np.where(groups == 0, 0.05, 0.0), groups > 0, np.inf if select else most
    )


class _Bumps:
    """Linear features, and Gaussian bumps spread over the rows, scaled to act as a Gaussian process."""

    def __init__(self, sample: Sample, curves: Standardised, count: int, width: float) -> None:
        self.linear, self.curves, self.width = Design(curves, reach=0.0), curves, width
        points = self._points(sample.inputs.take(slice(1000)))
        chosen: list[np.intp] = []
        distance = np.sqrt((points**2).sum(axis=0))
        # Each new centre is the row farthest from the others, sparing the wildest rows.
        nearest = np.where(distance <= np.quantile(distance, 0.98), 1e9 - distance, 0.0)
        while len(chosen) < count and nearest.max() > 0.1:
            chosen.append(nearest.argmax())
            nearest = np.minimum(nearest, ((points - points[:, chosen[-1:]]) ** 2).sum(axis=0))
        self.centres = points[:, chosen]
        values, vectors = np.linalg.eigh(self._kernel(self.centres))
        self.whiten = (vectors / np.sqrt(np.maximum(values, 1e-6))).T

    def _points(self, inputs: Inputs) -> np.ndarray:
        features = self.linear(inputs)[1:]
        features[: len(inputs.numbers)] /= self.width
        return features

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        squares = cdist(self.centres.T, points.T, "sqeuclidean")
        return np.exp(-0.5 * np.minimum(squares, 100.0))

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return np.concatenate([self.linear(inputs), 3 * self.whiten @ self._kernel(self._points(inputs))])


def _rippled(sample: Sample, states: int, smooth: list[Candidate]) -> list[Candidate]:
    """Return a regression on fine waves, if it follows what the best of the `smooth` candidates misses."""
    best = max(smooth, key=lambda candidate: sample.weights @ candidate.held_out)
    errors = (sample.x == np.arange(states)[:, None]) - cast(Chances, best.pilot).probabilities(sample.inputs)
    ripples = missed_ripples(sample, errors, _MAX_COEFFICIENTS // (2 * (states - 1)))
    if not ripples:
        return []
    fine = best_softmax(sample, states, Design(Standardised.linear(sample), reach=0.0, ripples=ripples))
    gain = sample.weights @ (fine.held_out - best.held_out)
    return [fine._replace(doubt=2.0)] if gain > ripple_price(sample) else []


def fit_chances(sample: Sample, states: int, simple: bool = False) -> MixedChances:
    """Fit candidates for a discrete child with a few parents, and mix them; if `simple`, only the linear one."""
    if not len(sample.inputs.numbers) or states == 1:
        pilot = Frequencies.of(sample, states)
        own = pilot.probabilities(sample.inputs)[sample.x.astype(np.intp), np.arange(len(sample.x))]
        return MixedChances([pilot], np.ones(1), float(sample.weights @ np.log(own)) - pilot.table.size)
    candidates = [best_softmax(sample, states, Design(Standardised.linear(sample)), select=simple)]
    room = min(_MAX_COEFFICIENTS, (_MAX_WORK / len(sample.x)) ** 0.5) // (states - 1)
    useful = 25 * len(sample.inputs.numbers) + 8 * len(sample.inputs.sizes)
    count = int(min(room, 8 + 2 * sample.size**0.5, useful, 70))
    if not simple and count >= 4 and sample.size >= 30:
        curves, best = Standardised.symmetric(sample), sample.weights @ candidates[0].held_out
        for width in 1.6, 0.7, 0.3:
            bumps = _Bumps(sample, curves, count, width)
            one = sample.inputs.take(slice(1))
            shrunk = np.arange(len(bumps(one))) >= len(bumps.linear(one))
            candidates.append(
                _best_on_path(sample, states, bumps, np.where(shrunk, 0.0, 0.1), shrunk)._replace(doubt=2.0)
            )
            score = sample.weights @ candidates[-1].held_out
            if score < best + 1 and width < 1:
                break
            best = max(best, score)
        candidates += _rippled(sample, states, candidates)
    shares, held_out = stack(candidates, sample.weights)
    pilots: list = [candidate.pilot for candidate, share in zip(candidates, shares) if share]
    return MixedChances(pilots, shares[shares > 0], float(sample.weights @ held_out))
