"""Functions of the parents on which the pilots regress. Arrays have axes (feature, row)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from .sample import Inputs, Sample, moments
from .scales import Scale, best_scale, candidate_scales, linear_scale

# Standard deviations past the data for which a linear trend is followed.
TREND_REACH = 4.0
_MAX_INTERACTIONS = 64


def one_hot(codes: np.ndarray, size: int) -> np.ndarray:
    """Return centred indicators: a single contrast for two values, and none for one."""
    return (codes == np.arange(int(size <= 2), size)[:, None]) - 1 / size


class Standardised:
    """The continuous parents on given scales, with mean zero and variance one over a sample."""

    def __init__(self, sample: Sample, scales: Sequence[Scale]) -> None:
        self.scales, self.ranges = scales, [(own.min(), own.max()) for own in sample.inputs.numbers]
        scaled = [scale(values) for scale, values in zip(scales, sample.inputs.numbers)]
        rows = [(*moments(own, sample.weights), own.min(), own.max()) for own in scaled]
        summary = np.reshape(rows, (-1, 4))
        self.mean, sd, lowest, highest = summary.T[:, :, None]
        self.sd = np.where(highest > lowest, sd, np.inf)
        self.lowest, self.highest = (lowest - self.mean) / self.sd, (highest - self.mean) / self.sd

    @classmethod
    def linear(cls, sample: Sample) -> "Standardised":
        """Leave each parent in its own units."""
        return cls(sample, [linear_scale(z[:50], sample.weights[:50]) for z in sample.inputs.numbers])

    @classmethod
    def symmetric(cls, sample: Sample) -> "Standardised":
        """Put each parent on the scale on which it is most like a bell."""
        part = sample.take(slice(2000))
        ones = np.ones((1, len(part.x)))
        return cls(
            sample,
            [
                best_scale(candidate_scales(z, part.weights), z, part.weights, ones)[0]
                for z in part.inputs.numbers
            ],
        )

    def __call__(self, inputs: Inputs, reach: float = 0.0) -> np.ndarray:
        """Return the values, held at `reach` standard deviations past the sample's range."""
        scaled = np.reshape(
            [scale(own) for scale, own in zip(self.scales, inputs.numbers)], inputs.numbers.shape
        )
        return np.clip((scaled - self.mean) / self.sd, self.lowest - reach, self.highest + reach)

    def unit(self, inputs: Inputs) -> np.ndarray:
        """Return the values squeezed smoothly into [0, 1], where outliers take little room."""
        lowest, highest = np.tanh(self.lowest / 3), np.tanh(self.highest / 3)
        return (np.tanh(self(inputs) / 3) - lowest) / np.maximum(highest - lowest, 1e-9)


@dataclass(frozen=True)
class Design:
    """Groups of features, each group to be shrunk as one: an intercept, a linear trend, and main effects.

    Parameters
    ----------
    trend : Standardised
        The scales on which the parents act linearly.
    curves : Standardised, optional
        If given, each parent also gets `waves` smooth terms on these scales.
    waves : int
    interactions : bool
        Add terms for pairs of parents. Without them the features are additive.
    reach : float
        How far past the data the trend goes on.
    ripples : mapping, optional
        For the places of some parents, a number of finer waves. Each octave of them is a group.
    """

    trend: Standardised
    curves: Standardised | None = None
    waves: int = 0
    interactions: bool = False
    reach: float = TREND_REACH
    ripples: Mapping[int, int] = field(default_factory=dict)

    def groups(self, inputs: Inputs) -> list[np.ndarray]:
        """Return the features group by group; the first two are the intercept and the trend."""
        states = [one_hot(codes, size) for codes, size in zip(inputs.codes, inputs.sizes)]
        groups = [np.ones((1, inputs.rows)), self.trend(inputs, self.reach), *states]
        for at, count in self.ripples.items():
            low, high = self.trend.ranges[at]
            angle = np.pi * (inputs.numbers[at].clip(low, high) - low) / (high - low)
            cosines = np.cos(np.arange(1, count + 1)[:, None] * angle)
            groups += np.split(cosines, 2 ** np.arange(3, int(np.log2(count))))
        if self.curves is None:
            return groups
        unit = self.curves.unit(inputs)
        # Sines over the squared frequency are the prior of a smoothing spline.
        order = np.arange(1, self.waves + 1)[:, None]
        sines = [_sines(np.pi * own, self.waves) for own in unit]
        groups += [own / order**2 for own in sines]
        if not self.interactions:
            return groups
        low = [
            np.vstack([2 * own - 1, (wave[:2] - [[0.75], [0.0]]) / [[1.0], [2.5]]])
            for own, wave in zip(unit, sines)
        ]
        pairs = [*combinations(low, 2), *combinations(states, 2), *((a, b) for a in low for b in states)]
        for first, second in pairs:
            if 0 < len(first) * len(second) <= _MAX_INTERACTIONS:
                groups.append((first[:, None] * second).reshape(-1, inputs.rows))
        return groups

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return np.concatenate(self.groups(inputs))


def _sines(angle: np.ndarray, count: int) -> np.ndarray:
    """Return sin(k * angle) for k from 1, by the recurrence, which is much faster than the function."""
    sines, twice_cosine = np.zeros((count + 1, len(angle))), 2 * np.cos(angle)
    sines[1] = np.sin(angle)
    for k in range(2, count + 1):
        sines[k] = twice_cosine * sines[k - 1] - sines[k - 2]
    return sines[1:]
