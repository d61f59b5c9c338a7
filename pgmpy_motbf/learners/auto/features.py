"""What the pilots regress on: changes of scale, and functions of the parents. Arrays have axes (feature, row)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...bases import Scale
from .sample import Inputs, Sample, moments, quantiles

TREND_REACH = 4.0
"""Standard deviations past the data for which a linear trend is followed."""

SCALE_ROWS = 2000
"""Rows on which scales are compared: more would hardly change the choice."""

# Nats by which a log, and any other scale, must beat the linear one; and the rows that can choose among the others.
_LOG_PENALTY, _SKEW_PENALTY, _SKEW_ROWS = 1.0, 3.0, 50
# The most products of one pair of parents: two with many states each have too few rows for theirs.
_MAX_INTERACTIONS = 64
# The numbers of half-waves that are tried along a parent, and the rows that each needs.
_HALF_WAVES, _ROWS_A_WAVE = (16, 32, 64, 128, 256), 4
# The nats that they must gain, in all and for each row: they also cost a table many cells.
_WAVE_PENALTY, _WAVE_PENALTY_A_ROW = 5.0, 0.02
# Residuals are clipped at this many standard deviations, so that no wild row passes for a wave.
_CLIP = 3.0
# The log of a column that varies by less than this part is as good as linear. It turns linear at the second part of
# the low values, so that zero stays finite.
_LEAST_VARIATION, _LOG_WIDTH = 0.02, 0.1
# A strong and a mild shifted log: its start past an end of the data, and its width, as parts of the way there.
_SHIFTED_LOGS = (0.1, 0.2), (0.5, 1.0)
# An end within so many standard deviations of the median has no room for them.
_NO_ROOM = 0.01
# Any linear scale of a parent will do, so this few rows give it.
_LINEAR_ROWS = 50
# About the mean of an arch, and the damping of a full wave, in interactions.
_ARCH_MEAN, _WAVE_DAMPING = 0.75, 2.5


def linear_scale(x: np.ndarray, weights: np.ndarray) -> Scale:
    """Return the scale on which a column has mean zero and, unless it is constant, variance one."""
    mean, sd = moments(x, weights)
    return Scale(mean, sd or abs(mean) or 1.0, linear=True)


def candidate_scales(x: np.ndarray, weights: np.ndarray) -> list[Scale]:
    """Return the linear scale, a log if the column is positive, and arcsinh scales for long tails and for skew."""
    x, weights = x[:SCALE_ROWS], weights[:SCALE_ROWS]
    (mean, sd), scales = moments(x, weights), [linear_scale(x, weights)]
    low, lower, median, upper, high = quantiles(x, weights, [0.01, 0.25, 0.5, 0.75, 0.99])
    if low > 0 and sd > _LEAST_VARIATION * mean:
        scales.append(Scale(0.0, _LOG_WIDTH * low))
    # Few rows cannot choose among many scales, but a wild value is plain even there.
    if upper > lower and (len(x) >= _SKEW_ROWS or sd > 3 * (upper - lower)):
        scales.append(Scale(median, upper - lower))
    if upper > lower and len(x) >= _SKEW_ROWS:
        for end in low, high:
            if abs(reach := end - median) > _NO_ROOM * sd:
                scales += [Scale(end + past * reach, width * abs(reach)) for past, width in _SHIFTED_LOGS]
    return scales


def log_scale(scales: Sequence[Scale]) -> Scale:
    """Return the log among `candidate_scales`, or else the linear one."""
    return scales[1] if len(scales) > 1 and scales[1].centre == 0 else scales[0]


def best_scale(
    scales: Sequence[Scale], x: np.ndarray, weights: np.ndarray, features: np.ndarray
) -> tuple[Scale, float]:
    """Return the scale on which `features` explain `x` best, and its profile log-likelihood, as Box and Cox do.

    The errors count as Laplace's, so that a few wild values do not decide it.
    """
    targets = np.array([scale(x) for scale in scales])
    targets -= (targets @ weights / weights.sum())[:, None]
    weighted = features * weights
    gram = weighted @ features.T + 1e-6 * np.eye(len(features))
    residuals = targets - np.linalg.solve(gram, weighted @ targets.T).T @ features
    spread = np.abs(residuals) @ weights / weights.sum() + 1e-6 * np.abs(targets).mean(axis=1) + 1e-300
    scores = np.array([weights @ scale.log_slope(x) for scale in scales]) - weights.sum() * np.log(spread)
    scores -= [0.0 if s.linear else _LOG_PENALTY if s.centre == 0 else _SKEW_PENALTY for s in scales]
    return scales[int(scores.argmax())], float(scores.max())


class Scales(NamedTuple):
    """The three scales on which a parent may act. `symmetric` is that on which its values are most like a bell."""

    linear: Scale
    log: Scale
    symmetric: Scale

    @classmethod
    def among(cls, candidates: Sequence[Scale], x: np.ndarray, weights: np.ndarray) -> "Scales":
        """Pick them from a column's `candidate_scales`."""
        x, weights = x[:SCALE_ROWS], weights[:SCALE_ROWS]
        symmetric = best_scale(candidates, x, weights, np.ones((1, len(x))))[0]
        return cls(candidates[0], log_scale(candidates), symmetric)


def straightest(sample: Sample, child: Sequence[Scale], parents: Sequence[Scales]) -> tuple[Scale, str]:
    """Return the scale of the child, and the field of the parents' `Scales`, that make the relation most linear."""
    part, found = sample.take(slice(SCALE_ROWS)), {}
    rows = len(part.x)
    states = np.concatenate([np.empty((0, rows)), *map(one_hot, part.inputs.codes, part.inputs.sizes)])
    for kind in Scales._fields:
        if (scales := tuple(getattr(parent, kind) for parent in parents)) not in found:
            trends = [scale(values) for scale, values in zip(scales, part.inputs.numbers)]
            # More indicators than a quarter of the rows would fit any scale well.
            features = np.array([np.ones(rows), *trends, *states[: rows // 4]])
            scale, score = best_scale(child, part.x, part.weights, features)
            found[scales] = score - _LOG_PENALTY * (kind != "linear"), scale, kind
    return max(found.values(), key=lambda entry: entry[0])[1:]


def one_hot(codes: np.ndarray, size: int) -> np.ndarray:
    """Return centred indicators: a single contrast for two values, and none for one."""
    return (codes == np.arange(int(size <= 2), size)[:, None]) - 1 / size


@dataclass(frozen=True)
class Standardised:
    """The continuous parents on given `scales`, with mean zero and variance one over a sample.

    Attributes
    ----------
    scales : sequence of Scale
    mean, sd : ndarray, (parent, 1)
        On the scales. A constant has an infinite `sd`.
    lowest, highest : ndarray, (parent, 1)
        The sample's extremes, standardised.
    """

    scales: Sequence[Scale]
    mean: np.ndarray
    sd: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, sample: Sample, scales: Sequence[Scale]) -> "Standardised":
        """Measure a sample's parents."""
        scaled = [scale(values) for scale, values in zip(scales, sample.inputs.numbers)]
        summary = [(*moments(t, sample.weights), t.min(), t.max()) for t in scaled]
        mean, sd, lowest, highest = np.reshape(summary, (-1, 4)).T[:, :, None]
        sd = np.where(highest > lowest, sd, np.inf)
        return cls(scales, mean, sd, (lowest - mean) / sd, (highest - mean) / sd)

    @classmethod
    def linear(cls, sample: Sample) -> "Standardised":
        """Leave each parent linear."""
        return cls.of(
            sample,
            [linear_scale(z[:_LINEAR_ROWS], sample.weights[:_LINEAR_ROWS]) for z in sample.inputs.numbers],
        )

    def __call__(self, inputs: Inputs, reach: float = 0.0) -> np.ndarray:
        """Return the values, held at `reach` standard deviations past the sample's range."""
        scaled = np.reshape([scale(z) for scale, z in zip(self.scales, inputs.numbers)], inputs.numbers.shape)
        return np.clip((scaled - self.mean) / self.sd, self.lowest - reach, self.highest + reach)

    def squeezed(self, inputs: Inputs) -> np.ndarray:
        """Return the values mapped smoothly to [0, 1], where those past three standard deviations take little room."""
        lowest, highest = np.tanh(self.lowest / 3), np.tanh(self.highest / 3)
        return (np.tanh(self(inputs) / 3) - lowest) / np.maximum(highest - lowest, 1e-9)


def parent_scales(sample: Sample) -> list[Scales]:
    """Return the scales of each continuous parent."""
    weights = sample.weights
    return [Scales.among(candidate_scales(z, weights), z, weights) for z in sample.inputs.numbers]


class Cosines(NamedTuple):
    """The first `size` cosines across a parent's data, from `low` to `high`: they can follow many cycles."""

    size: int
    low: float
    high: float

    def octaves(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the features, in groups that are each an octave finer than the last."""
        # On a table's grid the values are few, and often repeated.
        values, which = np.unique(values.clip(self.low, self.high), return_inverse=True)
        angle = np.pi * (values - self.low) / (self.high - self.low)
        cosines = np.cos(np.arange(1, self.size + 1)[:, None] * angle).take(which, axis=1)
        return np.split(cosines, 2 ** np.arange(3, int(np.log2(self.size))))


@dataclass(frozen=True)
class Design:
    """Groups of features, each to be shrunk as one: an intercept, linear trends, and each discrete parent's states.

    Attributes
    ----------
    trend : Standardised
        The scales on which the parents act linearly.
    curves : Standardised, optional
        If given, each parent also gets so many `sines` on these scales.
    sines : int
    interactions : bool
        Add products for each pair of parents. Without them the features are additive.
    reach : float
        How far past the data the trend goes on.
    cosines : mapping
        Finer waves, for the places of some continuous parents.
    """

    trend: Standardised
    curves: Standardised | None = None
    sines: int = 0
    interactions: bool = False
    reach: float = TREND_REACH
    cosines: Mapping[int, Cosines] = field(default_factory=dict)

    def _groups(self, inputs: Inputs) -> list[np.ndarray]:
        states = [one_hot(codes, size) for codes, size in zip(inputs.codes, inputs.sizes)]
        groups = [np.ones((1, inputs.rows)), self.trend(inputs, self.reach), *states]
        for at, cosines in self.cosines.items():
            groups += cosines.octaves(inputs.numbers[at])
        if self.curves is None:
            return groups
        squeezed = self.curves.squeezed(inputs)
        waves = [_sines(np.pi * u, self.sines) for u in squeezed]
        # One prior on sines over their squared frequency is that of a cubic smoothing spline.
        groups += [sines / np.arange(1, self.sines + 1)[:, None] ** 2 for sines in waves]
        if not self.interactions:
            return groups
        # A number interacts by its line, its arch (centred) and its first full wave (damped).
        coarse = [
            np.array([2 * u - 1, sines[0] - _ARCH_MEAN, sines[1] / _WAVE_DAMPING])
            for u, sines in zip(squeezed, waves)
        ]
        pairs = [
            *combinations(coarse, 2),
            *combinations(states, 2),
            *((a, b) for a in coarse for b in states),
        ]
        for first, second in pairs:
            if 0 < len(first) * len(second) <= _MAX_INTERACTIONS:
                groups.append((first[:, None] * second).reshape(-1, inputs.rows))
        return groups

    def grouped(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the group of each: 0 for the intercept, 1 for trends, then the discrete parents."""
        groups = self._groups(inputs)
        return np.concatenate(groups), np.repeat(np.arange(len(groups)), [len(group) for group in groups])

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return np.concatenate(self._groups(inputs))


def _sines(angle: np.ndarray, count: int) -> np.ndarray:
    """Return sin(k * angle) for k from 1, by the recurrence, which is much faster than the function."""
    sines, twice_cosine = np.zeros((count + 1, len(angle))), 2 * np.cos(angle)
    sines[1] = np.sin(angle)
    for k in range(2, count + 1):
        sines[k] = twice_cosine * sines[k - 1] - sines[k - 2]
    return sines[1:]


def wave_penalty(sample: Sample) -> float:
    """Return the nats by which a fit with `missed_waves` must beat the smooth one."""
    return _WAVE_PENALTY + _WAVE_PENALTY_A_ROW * sample.size


def missed_waves(sample: Sample, residuals: np.ndarray, most: int) -> dict[int, Cosines]:
    """Return, by their places, the cosines that continuous parents need to follow (output, row) `residuals`.

    The residuals are averaged in two bins a half-wave, and Mallows's Cp judges the means. There are `most` in all.
    """
    errors, weights = residuals.clip(-_CLIP, _CLIP), sample.weights
    errors = errors - np.average(errors, axis=1, weights=weights)[:, None]
    variance = np.average((errors**2).sum(axis=0), weights=weights)

    def gain(values: np.ndarray, count: int) -> float:
        bins = np.linspace(values.min(), values.max(), 2 * count + 1)[1:-1].searchsorted(values)
        rows = np.bincount(bins, weights)
        sums = np.array([np.bincount(bins, weights * output) for output in errors])[:, rows > 0]
        return float((sums**2 / rows[rows > 0]).sum() / (2 * variance + 1e-300) - sums.shape[1])

    found: dict[int, Cosines] = {}
    for at, values in enumerate(sample.inputs.numbers):
        room = min(most, sample.size / _ROWS_A_WAVE) - sum(cosines.size for cosines in found.values())
        gains = {count: gain(values, count) for count in _HALF_WAVES if count <= room}
        if gains and max(gains.values()) > wave_penalty(sample):
            found[at] = Cosines(max(gains, key=gains.__getitem__), values.min(), values.max())
    return found
