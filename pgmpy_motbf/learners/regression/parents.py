"""How a regression reads its parents: the scale of each number, and the ramps that each parent offers."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from ...bases import Scale
from ...data import Column, Family
from ..auto.ripples import missed_ripples
from ..auto.sample import Sample
from ..auto.scales import best_scale, candidate_scales, log_scale
from .dictionary import Dictionary, Ramps, Shape, curve_ramps, level_ramps, trend_ramp

LINEAR, LOG, BELL = range(3)
"""The three scales of a number."""
# The rows on which scales are compared.
_SCALE_ROWS = 2000
# The width of a log, as a share of the least value. A product is then a sum to eight digits.
_LOG_WIDTH = 1e-4
# Half-waves in one regression: what keeps it near a second.
_MOST_WAVES = 128
# States that are ordered also have a trend, in their positions.
_CODES = Scale(0.0, 1.0, linear=True)


def scales_of(values: np.ndarray, weights: np.ndarray) -> list[Scale]:
    """Return the candidate scales of a number, with an exact log if it is positive."""
    found, least = candidate_scales(values[:_SCALE_ROWS], weights[:_SCALE_ROWS]), float(values.min())
    return [
        Scale(0.0, _LOG_WIDTH * least) if own == log_scale(found) != found[0] and least > 0 else own
        for own in found
    ]


def is_ordinal(column: Column) -> bool:
    """Whether a column has three or more states that are increasing numbers, such as ratings."""
    names = column.states.names if column.states else ()
    numbers = len(names) > 2 and all(isinstance(name, Real) for name in names)
    return numbers and list(names) == sorted(names) and np.ptp(column.values) > 0  # type: ignore[type-var]


class Parents(NamedTuple):
    """A family's parents, and for the place of each number three scales: linear, log, and the most like a bell.

    `waves` has, for the places of some numbers, the half-waves that a pattern along them makes.
    """

    family: Family
    scales: dict[int, tuple[Scale, Scale, Scale]]
    waves: Mapping[int, int]

    @classmethod
    def of(cls, family: Family, simple: bool) -> "Parents":
        """Find the scales; if `simple`, all are linear."""
        scales, weights = {}, family.weights[:_SCALE_ROWS]
        for place, parent in enumerate(family.parents):
            if parent.states is None and np.ptp(parent.values) > 0:
                own = scales_of(parent.values, family.weights)[: 1 if simple else None]
                bell = best_scale(own, parent.values[:_SCALE_ROWS], weights, np.ones((1, len(weights))))[0]
                scales[place] = own[0], log_scale(own), bell
        return cls(family, scales, {})

    @property
    def inputs(self) -> list[np.ndarray]:
        """The values, by place."""
        return [parent.values for parent in self.family.parents]

    def missed_waves(self, residuals: np.ndarray) -> dict[int, int]:
        """Return the `waves` that some standardised residuals call for."""
        places = [at for at, parent in enumerate(self.family.parents) if parent.states is None]
        found = missed_ripples(Sample.of(self.family), residuals[None], _MOST_WAVES)
        return {places[number]: count for number, count in found.items()}

    def levels(self, place: int) -> list[Ramps]:
        """Return the indicators of a parent's states or atoms. Of two states, one says it all."""
        parent = self.family.parents[place]
        if parent.states is None:
            return level_ramps(place, parent.values, parent.recording.atoms)
        found = level_ramps(place, parent.values, np.unique(parent.values).tolist())
        return found[len(found) == 2 :]

    def best_scales(self, choices: Sequence[Scale]) -> tuple[Scale, int]:
        """Return the scale of the child, and the kind of the parents', that make the relation most nearly linear."""
        rows, inputs = slice(_SCALE_ROWS), self.inputs
        x, weights, found = self.family.child.values[rows], self.family.weights[rows], {}
        levels = [own.read[rows] for place in range(len(inputs)) for own in self.levels(place)][: len(x) // 4]
        for kind in (LINEAR, LOG, BELL):
            if (scales := tuple(own[kind] for own in self.scales.values())) not in found:
                trends = [scale(inputs[place][rows]) for place, scale in zip(self.scales, scales)]
                scale, score = best_scale(
                    list(choices), x, weights, np.array([np.ones(len(x)), *trends, *levels])
                )
                # Another scale than the parents' own must gain a nat.
                found[scales] = score - (kind != LINEAR), scale, kind
        return max(found.values(), key=lambda own: own[0])[1:]

    def ramps(self, trend: int, bends: int, steps: int) -> list[Ramps]:
        """Return each parent's ramps in turn, with trends on the scale of that kind. With no `bends`, only those."""
        found: list[Ramps] = []
        for place, values in enumerate(self.inputs):
            found += self.levels(place)
            if is_ordinal(self.family.parents[place]):
                found.append(trend_ramp(place, values, _CODES))
            if own := self.scales.get(place):
                found.append(trend_ramp(place, values, own[trend]))
                found += [
                    trend_ramp(place, values, other, Shape.OTHER_TREND)
                    for other in {own[LINEAR if own[BELL] == own[trend] else BELL]} - {own[trend]}
                ]
                found += (
                    curve_ramps(place, values, own[BELL], max(bends, 2 * self.waves.get(place, 0)), steps)
                    if bends
                    else []
                )
        return found

    def dictionary(self, trend: int, simple: bool) -> Dictionary:
        """Return the ramps of a mean or a logit: finer ones for more rows, as the best rates of smoothing have it."""
        rows = self.family.weights.sum()
        bends, steps = int(np.clip(rows**0.27, 3, 12)), int(np.clip(rows**0.4, 3, 32))
        return Dictionary.of(self.ramps(trend, bends * (not simple), steps), self.family.weights)
