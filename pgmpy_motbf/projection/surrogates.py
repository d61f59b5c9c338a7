"""Surrogates: for each number a law that is a mixture of Gaussians, which a Gaussian look-ahead can tilt."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..bases import Scale, Splines, States
from ..cpds import Law, RegressionLaw, Values
from ..cpds.additive import Additive, Reading
from ..cpds.mixture import Mixture
from ..cpds.prior import AncestralDraws
from .clusters import Coordinates, fit_clusters, seeded, sliced

# The model's draws to which a surrogate is fitted, its experts, and their steps of EM.
_DRAWS, _EXPERTS, _STEPS = 1500, 6, 10
# Defensive components, which cover whatever the experts miss: weights, means and spreads in the number's own.
_WIDE = np.array([[0.03, 0.003], [0.0, 0.0], [1.5, 8.0]])
# The most states of a parent that a surrogate tells apart.
_STATES = 8
# The least spread of an expert, in the number's own; and how many times the draws' range stands for no bound.
_NARROWEST, _UNBOUNDED = 1e-3, 1e6
# The probability that is added to each atom, since one that is rare in all may be likely given some parents.
_ATOM_PRIOR = 0.05
# Components lighter than this are a law's tails, which would swamp the variance of its bulk.
_RARE = 0.01


class Surrogate(NamedTuple):
    """A `law` that is a number's own or is close to it, and the number's `spread` on that law's scale."""

    law: RegressionLaw
    spread: float

    @property
    def mixture(self) -> Mixture:
        """The law off its atoms."""
        assert self.law.mixture
        return self.law.mixture

    def moments(self, given: Values, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance on the scale, less the rare components, at `count` points."""
        weights, means, sds, _ = self.mixture.components(self.law.read(given, count))
        weights *= (weights / (weights + _RARE)) ** 2
        weights /= weights.sum(axis=0)
        mean = (weights * means).sum(axis=0)
        return mean, (weights * ((means - mean) ** 2 + sds**2)).sum(axis=0)

    def unscaled(self, t: np.ndarray) -> np.ndarray:
        """Return the numbers that lie at `t` on the scale, within the support."""
        return self.mixture.scale.inverse(t).clip(*self.mixture.support)


class _Simulation(AncestralDraws):
    def _draw(self, law: Law, rng: np.random.Generator) -> np.ndarray:
        return law.draw(self, _DRAWS, rng)


class Surrogates(dict):
    """The `Surrogate` of each number among some `laws`, made when it is first asked for. `ranks` seed the draws."""

    def __init__(self, laws: Mapping[Hashable, Law], ranks: Mapping[Hashable, int]) -> None:
        self._laws, self._ranks, self._draws = laws, ranks, _Simulation(laws, ranks)

    def __reduce__(self) -> tuple:
        return type(self), (self._laws, self._ranks)

    def __missing__(self, node: Hashable) -> Surrogate:
        law, x = self._laws[node], self._draws[node]
        if not isinstance(law, RegressionLaw):
            law = _fitted(law, self._laws, self._draws)
        assert law.mixture
        smooth = x[~np.isin(x, law.atoms)]
        ends = np.quantile(smooth, [0.16, 0.84]) if len(smooth) > 1 else np.array(law.mixture.support)
        self[node] = Surrogate(law, float(np.diff(law.mixture.scale(ends))[0]) / 2 or 1.0)
        return self[node]


def _fitted(law: Law, laws: Mapping[Hashable, Law], draws: Values) -> RegressionLaw:
    """Return a mixture of experts that is fitted to `draws` of a law and its parents."""
    assert not isinstance(law.axis, States)
    x, atoms, readings = draws[law.variable], law.axis.recording.atoms, list[Reading]()
    counts = np.array([(~np.isin(x, atoms)).sum(), *((x == atom).sum() for atom in atoms)])
    smooth = np.flatnonzero(~np.isin(x, atoms)) if counts[0] > 2 * _EXPERTS else np.arange(len(x))
    inputs, scale = [draws[parent][smooth] for parent in law.parents], _scale(x[smooth])
    for place, (parent, values) in enumerate(zip(law.parents, inputs)):
        if isinstance(laws[parent].axis, States):
            commonest = np.argsort(-np.bincount(values))[1:_STATES]
            readings += [Reading(place, None, float(state)) for state in commonest]
        else:
            readings.append(Reading(place, _scale(values)))
    coordinates, t = Coordinates.of(readings, inputs, len(smooth)), scale(x[smooth])
    centre, unit = float(t.mean()), float(t.std()) or 1.0
    points = np.vstack([coordinates.points, (t - centre) / unit])
    start = seeded(points, _EXPERTS, np.random.default_rng(0)) if readings else sliced(points[0], _EXPERTS)
    clusters = fit_clusters(points, np.ones(len(t)), start, _STEPS)
    experts = coordinates.experts(clusters, centre, unit, 1 - _WIDE[0].sum(), False)
    experts = replace(experts, sds=np.maximum(experts.sds, _NARROWEST * unit))
    reach = _UNBOUNDED * (np.abs(x - np.median(x)).max() + 1)
    support = max(law.axis.lower, x.min() - reach), min(law.axis.upper, x.max() + reach)
    limits = np.array([scale(np.array(support)), [-np.inf, np.inf]])
    location, log_spread = Additive.constant(centre), Additive.constant(np.log(unit))
    mixture = Mixture(scale, support, location, log_spread, limits, _WIDE, (experts,))
    logits = Additive.constant(np.log(counts + _ATOM_PRIOR * len(x))) if atoms else None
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
