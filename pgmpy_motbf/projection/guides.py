"""A mixture of Gaussians that stands for each number's law where draws are steered toward the evidence."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..bases import Scale, Splines, States
from ..cpds import Law, RegressionLaw
from ..cpds.additive import Additive, Reading
from ..cpds.mixture import Mixture
from .clusters import Coordinates, fit_clusters, seeded, sliced

# The model's own draws to which a guide is fitted, its experts, and their steps of EM.
_DRAWS, _EXPERTS, _STEPS = 1500, 6, 10
# The share of a guide that covers whatever its experts miss, and its spread in the variable's own.
_WIDE = np.array([[0.03, 0.003], [0.0, 0.0], [1.5, 8.0]])
# The most states of a parent that a guide tells apart.
_STATES = 8


class Guide(NamedTuple):
    """A `law` that is a number's own or is close to it, and the number's `spread` on that law's scale."""

    law: RegressionLaw
    spread: float

    @property
    def mixture(self) -> Mixture:
        """The law off its atoms."""
        assert self.law.mixture
        return self.law.mixture


class Guides(dict):
    """The `Guide` of each number among some `laws`, made when it is first asked for. `ranks` seed the draws."""

    def __init__(self, laws: Mapping[Hashable, Law], ranks: Mapping[Hashable, int]) -> None:
        self._laws, self._ranks, self._draws = laws, ranks, dict[Hashable, np.ndarray]()

    def __reduce__(self) -> tuple:
        return type(self), (self._laws, self._ranks)

    def _drawn(self, node: Hashable) -> np.ndarray:
        waiting = [node]
        while waiting:
            law = self._laws[waiting[-1]]
            if absent := [parent for parent in law.parents if parent not in self._draws]:
                waiting += absent
            elif waiting.pop() not in self._draws:
                rng = np.random.default_rng(self._ranks[law.variable])
                self._draws[law.variable] = law.draw(self._draws, _DRAWS, rng)
        return self._draws[node]

    def __missing__(self, node: Hashable) -> Guide:
        law, x = self._laws[node], self._drawn(node)
        guide = law if isinstance(law, RegressionLaw) else self._fitted(law, x)
        smooth = x[~np.isin(x, guide.atoms)]
        assert guide.mixture
        ends = guide.mixture.scale(
            np.quantile(smooth, [0.16, 0.84]) if len(smooth) > 1 else np.array(guide.mixture.support)
        )
        self[node] = Guide(guide, float(np.diff(ends)[0]) / 2 or 1.0)
        return self[node]

    def _fitted(self, law: Law, x: np.ndarray) -> RegressionLaw:
        """Return experts that are fitted to draws `x` of a law."""
        assert not isinstance(law.axis, States)
        atoms, readings = law.axis.recording.atoms, list[Reading]()
        counts = np.array([(~np.isin(x, atoms)).sum(), *((x == atom).sum() for atom in atoms)])
        smooth = np.flatnonzero(~np.isin(x, atoms)) if counts[0] > 2 * _EXPERTS else np.arange(len(x))
        inputs, scale = [self._drawn(parent)[smooth] for parent in law.parents], _scale(x[smooth])
        for place, (parent, values) in enumerate(zip(law.parents, inputs)):
            if isinstance(self._laws[parent].axis, States):
                readings += [
                    Reading(place, None, float(own)) for own in np.argsort(-np.bincount(values))[1:_STATES]
                ]
            else:
                readings.append(Reading(place, _scale(values)))
        coordinates, t = Coordinates.of(readings, inputs, len(smooth)), scale(x[smooth])
        centre, unit = float(t.mean()), float(t.std()) or 1.0
        points = np.vstack([coordinates.points, (t - centre) / unit])
        shares = (
            seeded(points, _EXPERTS, np.random.default_rng(0)) if readings else sliced(points[0], _EXPERTS)
        )
        experts = coordinates.experts(
            fit_clusters(points, np.ones(len(t)), shares, _STEPS), centre, unit, 1 - _WIDE[0].sum(), False
        )
        reach = np.abs(x - np.median(x)).max() * 1e6 + 1e6
        support = max(law.axis.lower, x.min() - reach), min(law.axis.upper, x.max() + reach)
        mixture = Mixture(
            scale,
            support,
            Additive.constant(centre),
            Additive.constant(np.log(unit)),
            np.array([scale(np.array(support)), [-np.inf, np.inf]]),
            _WIDE,
            (replace(experts, sds=np.maximum(experts.sds, 1e-3 * unit)),),
        )
        # An atom that is rare in all may be likely given some parents.
        logits = Additive.constant(np.log(counts + 0.05 * len(x))) if atoms else None
        return RegressionLaw(
            law.variable, law.parents, Splines(support, 0, recording=law.axis.recording), logits, mixture
        )


def _scale(x: np.ndarray) -> Scale:
    """Return a log if the draws are positive and less skewed on it, and else the variable's own scale."""

    def skew(t: np.ndarray) -> float:
        return abs(float(np.mean((t - t.mean()) ** 3))) / (float(t.std()) ** 3 + 1e-300)

    if x.min() > 0 and skew(np.log(x)) < skew(x):
        return Scale(0.0, float(np.quantile(x, 0.01)) / 10)
    return Scale(float(x.mean()), float(x.std()) or 1.0, linear=True)
