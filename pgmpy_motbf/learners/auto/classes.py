"""The pilot of a discrete child: softmax regressions, on the parents and on Gaussian bumps, stacked."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..frequencies import frequencies
from ..softmax import Rows, fit_softmax, softmax
from .features import Design, Standardised, missed_waves, parent_scales, wave_penalty
from .pilot import Candidate, Classifier, cautious_stack
from .sample import Inputs, Sample

Features = Callable[[Inputs], np.ndarray]

# Coefficients in one Newton step, and rows times their square: what keeps a fit near a second.
_MAX_COEFFICIENTS, _MAX_WORK = 700, 2e9
# The ridges that are tried in turn. The first ones are so alike that only a clear loss ends the path there.
_RIDGES, _STRONG_RIDGE = 30.0 / 3.0 ** np.arange(10), 3.0
# The nats that a step along the path must gain, and the clear loss.
_LEAST_GAIN, _CLEAR_LOSS = 0.1, 0.5
# The strongest ridge on a main effect. For two even classes it is seven rows' worth of belief in no effect.
_EFFECT_RIDGE = 30 / 9
# The ridge on an intercept, and on a line beside bumps: they only keep a separated logit finite.
_INTERCEPT_RIDGE, _LINE_RIDGE = 0.05, 0.1
# The widths of bumps, in the parents' standard deviations; and the rows that can show one.
_WIDTHS, _BUMP_ROWS = (1.6, 0.7, 0.3), 30
# The bumps that a continuous and a discrete parent can use, and the most in all.
_BUMPS_A_NUMBER, _BUMPS_A_CODE, _MAX_BUMPS = 25, 8, 70
# Minus the log prior probability of bumps or cosines, against the linear regression.
_CURVE_PENALTY = 2.0
# Centres are chosen among so many rows, but for the wildest, and lie at least this squared width apart.
_CENTRE_ROWS, _TAME, _APART = 1000, 0.98, 0.1
# The prior standard deviation of a logit from the bumps, at a ridge of one.
_LOGIT_SD = 3


@dataclass(frozen=True)
class Softmax:
    """Probabilities whose logits are (state, feature) `coefs` times `features`."""

    features: Features
    coefs: np.ndarray

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return softmax(self.coefs @ self.features(inputs))[0]


@dataclass(frozen=True)
class MixedClassifier:
    """Some `pilots` of a discrete child, mixed with `weights`."""

    pilots: list[Classifier]
    weights: np.ndarray

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return np.tensordot(self.weights, [pilot.probabilities(inputs) for pilot in self.pilots], 1)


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

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return self.table[:, inputs.configurations[0]]


def _best_ridge(
    sample: Sample, states: int, features: Features, precisions: Callable[[float], np.ndarray]
) -> Candidate:
    """Fit with the (feature,) `precisions` of ever weaker ridges while held-out rows gain; return the best fit."""
    values, truth = features(sample.inputs), 1.0 * (sample.x == np.arange(states)[:, None])
    coefs, last, path = np.zeros((states, len(values))), -np.inf, []
    for ridge in _RIDGES:
        fit = fit_softmax(Rows(values, truth, sample.weights, precisions(ridge)), coefs)
        path.append(Candidate(Softmax(features, fit.coefs), fit.held_out()))
        score = sample.weights @ path[-1].held_out
        if score < last + (_LEAST_GAIN if ridge < _STRONG_RIDGE else -_CLEAR_LOSS):
            break
        coefs, last = fit.coefs, score
    return max(path, key=lambda candidate: sample.weights @ candidate.held_out)


def _on_design(sample: Sample, states: int, design: Design, keep_effects: bool = True) -> Candidate:
    """Return the softmax regression on `design`. With `keep_effects` its main effects are shrunk only a little."""
    groups = design.grouped(sample.inputs.take(slice(1)))[1]
    most = np.full(len(groups), np.inf)
    if keep_effects:
        # An indicator has a quarter of a standardised number's variance.
        most[groups < 2 + len(sample.inputs.sizes)], most[groups == 1] = _EFFECT_RIDGE / 4, _EFFECT_RIDGE
    return _best_ridge(
        sample, states, design, lambda ridge: np.where(groups == 0, _INTERCEPT_RIDGE, np.minimum(ridge, most))
    )


def _points(linear: np.ndarray, numbers: int, width: float) -> np.ndarray:
    """Return linear features without their intercept, and with the first `numbers` of them in units of `width`."""
    return np.concatenate([linear[1 : 1 + numbers] / width, linear[1 + numbers :]])


def _kernel(centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.minimum(cdist(centres.T, points.T, "sqeuclidean"), 100.0))


@dataclass(frozen=True)
class _Bumps:
    """Linear features, and Gaussian bumps at (coordinate, bump) `centres`: Nystrom's form of a Gaussian process."""

    linear: Design
    width: float
    centres: np.ndarray
    whitener: np.ndarray

    @classmethod
    def of(cls, sample: Sample, linear: Design, count: int, width: float) -> "_Bumps":
        """Take as each new centre the row that is farthest from the others."""
        points = _points(linear(sample.inputs.take(slice(_CENTRE_ROWS))), len(sample.inputs.numbers), width)
        distance, chosen = np.sqrt((points**2).sum(axis=0)), list[np.intp]()
        nearest = np.where(distance <= np.quantile(distance, _TAME), 1e9 - distance, 0.0)
        while len(chosen) < count and nearest.max() > _APART:
            chosen.append(nearest.argmax())
            nearest = np.minimum(nearest, ((points - points[:, chosen[-1:]]) ** 2).sum(axis=0))
        values, vectors = np.linalg.eigh(_kernel(points[:, chosen], points[:, chosen]))
        return cls(
            linear, width, points[:, chosen], _LOGIT_SD * (vectors / np.sqrt(np.maximum(values, 1e-6))).T
        )

    def precisions(self, ridge: float) -> np.ndarray:
        return np.repeat([_LINE_RIDGE, ridge], [1 + len(self.centres), len(self.whitener)])

    def __call__(self, inputs: Inputs) -> np.ndarray:
        linear = self.linear(inputs)
        bumps = _kernel(self.centres, _points(linear, len(inputs.numbers), self.width))
        return np.concatenate([linear, self.whitener @ bumps])


def _curved(sample: Sample, states: int, best: Candidate) -> list[Candidate]:
    """Return regressions on ever narrower bumps while they beat the `best` so far, and on any cosines that it needs."""
    inputs, weights, found = sample.inputs, sample.weights, []
    room = min(_MAX_COEFFICIENTS, (_MAX_WORK / len(sample.x)) ** 0.5) // (states - 1)
    useful = _BUMPS_A_NUMBER * len(inputs.numbers) + _BUMPS_A_CODE * len(inputs.sizes)
    count = int(min(room, 8 + 2 * sample.size**0.5, useful, _MAX_BUMPS))
    if count < 4 or sample.size < _BUMP_ROWS:
        return []
    linear = Design(
        Standardised.of(sample, [scales.symmetric for scales in parent_scales(sample)]), reach=0.0
    )
    for width in _WIDTHS:
        bumps = _Bumps.of(sample, linear, count, width)
        found.append(_best_ridge(sample, states, bumps, bumps.precisions))
        gain = weights @ (found[-1].held_out - best.held_out)
        best = found[-1] if gain > 0 else best
        if gain < 1 and width < _WIDTHS[0]:
            break
    errors = (sample.x == np.arange(states)[:, None]) - best.pilot.probabilities(inputs)
    if cosines := missed_waves(sample, errors, _MAX_COEFFICIENTS // (2 * (states - 1))):
        fine = _on_design(sample, states, Design(Standardised.linear(sample), reach=0.0, cosines=cosines))
        found += [fine] if weights @ (fine.held_out - best.held_out) > wave_penalty(sample) else []
    return [candidate._replace(penalty=_CURVE_PENALTY) for candidate in found]


def fit_classifier(sample: Sample, states: int, linear: bool = False) -> MixedClassifier:
    """Fit candidates for a discrete child with a few parents, and stack them; if `linear`, only the first."""
    if not len(sample.inputs.numbers) or states == 1:
        return MixedClassifier([Frequencies.of(sample, states)], np.ones(1))
    first = _on_design(sample, states, Design(Standardised.linear(sample)), keep_effects=not linear)
    candidates = [first] if linear else [first, *_curved(sample, states, first)]
    mix = cautious_stack(candidates, sample.weights)
    return MixedClassifier(
        [candidate.pilot for candidate, weight in zip(candidates, mix) if weight], mix[mix > 0]
    )
