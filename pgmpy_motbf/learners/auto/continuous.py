"""The pilot of a continuous child: many quick candidates, stacked by their leave-one-out densities."""

from dataclasses import dataclass

import numpy as np

from ..softmax import softmax
from .additive import Regression, fit_additive, fit_curved
from .edges import LogPolynomial, edge_candidates
from .experts import COUNTS, Gating, Search, grow_experts
from .features import (
    SCALE_ROWS,
    Design,
    Standardised,
    best_scale,
    candidate_scales,
    linear_scale,
    parent_scales,
    straightest,
)
from .pilot import Candidate, Density, cautious_stack, mixed_logs
from .sample import Inputs, Sample

# The probability that is kept for wild values when the data are plainly Gaussian. More would outweigh the
# Gaussian's tail two standard deviations past the data, and turn posterior means back.
_GAUSSIAN_OUTLIERS = 1e-10
# Minus the log prior probability of another scale for the child, or for the parents, of curves, and of gates.
_CHILD_SCALE, _PARENT_SCALE, _CURVES, _GATES = 1.5, 0.5, 2.0, 2.0
# The rows that can show a curve, and those that can tell a curve from a change of scale.
_CURVE_ROWS, _RETEST_ROWS = 20, 200
# The rows' worth of weight, and the most weight, that a smooth pilot gets for new rows past a guessed edge.
_ROWS_PAST_EDGE, _MOST_PAST_EDGE = 3, 0.03
# Sines for each fourth root of the rows, as a smoothing spline's degrees of freedom grow; and the fewest and most.
_SINES_A_ROOT, _SINES = 1.6, (3, 16)
# A handful of rows leaves the spread itself uncertain, which gives a prediction long tails. They fade from the first
# number of rows on, and faster from the second.
_HANDFUL, _SURE_ROWS = 3.5, 100
# Wild values come in as this power of the weight that the Gaussian has lost, over the rows and the second number more.
_DEPARTURE_POWER, _PRIOR_ROWS = 6, 10


@dataclass(frozen=True)
class Mixture:
    """Some `pilots`, mixed with `weights`.

    Attributes
    ----------
    outliers : float
        The probability to keep for values that no pilot expects.
    jumps : tuple of float
        Where the density starts or ends abruptly.
    held_out : float or None
        The mean leave-one-out log density of a row, if it was estimated.
    """

    pilots: list[Density]
    weights: np.ndarray
    outliers: float = _GAUSSIAN_OUTLIERS
    jumps: tuple[float, ...] = ()
    held_out: float | None = None

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        logs = np.array([pilot.logpdf(x, inputs) for pilot in self.pilots])
        return softmax(logs + np.log(self.weights)[:, None])[1]

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        total = np.zeros((inputs.rows, len(edges) - 1)).T
        for pilot, weight in zip(self.pilots, self.weights):
            masses = pilot.masses(edges, inputs)
            masses *= weight / masses.sum(axis=0)
            total += masses
        return np.ascontiguousarray(total)


def _search(regression: Regression, gating: Gating, most: int) -> Search:
    penalty = _CHILD_SCALE * (not regression.scale.linear) + _CURVES * bool(regression.spread_design)
    penalty += _PARENT_SCALE * any(not scale.linear for scale in regression.design.trend.scales)
    return Search(regression, gating, most, penalty + _GATES * bool(gating.parents))


def _searches(sample: Sample, one_peak: bool) -> list[Search]:
    """Fit up to three regressions, and say how many experts to try on each. The first is the linear Gaussian."""
    scales = parent_scales(sample)
    scale, kind = straightest(sample, candidate_scales(sample.x, sample.weights), scales)
    trend = Standardised.of(sample, [getattr(parent, kind) for parent in scales])
    linear = fit_additive(sample, linear_scale(sample.x, sample.weights), Design(Standardised.linear(sample)))
    rescaled = [] if scale.linear and kind == "linear" else [fit_additive(sample, scale, Design(trend))]
    if one_peak or not (scales or sample.inputs.sizes):
        return [_search(line, Gating(), 1 if one_peak else COUNTS[-1]) for line in (linear, *rescaled)]
    searches = [_search(linear, Gating(), 2), *(_search(line, Gating(), 1) for line in rescaled)]
    if sample.size < _CURVE_ROWS:
        return searches
    sines = int(np.clip(_SINES_A_ROOT * sample.size**0.25, *_SINES))
    curves = Standardised.of(sample, [parent.symmetric for parent in scales])
    mean, spread = (
        Design(trend, curves, sines, interactions=True),
        Design(curves, curves, sines // 2 + 1, reach=0.0),
    )
    if not scale.linear and sample.size >= _RETEST_ROWS:
        # A scale that merely straightens a bend would distort the noise about a curve that follows it.
        part = sample.take(slice(SCALE_ROWS))
        scale = best_scale([linear.scale, scale], part.x, part.weights, mean(part.inputs))[0]
    curved, gates = fit_curved(sample, scale, mean, spread), Gating(curves, sample.inputs.sizes)
    gated = [_search(regression, gates, COUNTS[-1]) for regression in (curved, [linear, *rescaled][-1])]
    return [*searches, _search(curved, Gating(), 3), *gated]


def _outliers(gaussian_weight: float, size: float) -> float:
    """Return the probability of a wild value: up to two rows' worth, as the data depart from a Gaussian."""
    uncertain_spread = (_HANDFUL / max(size, _HANDFUL)) ** 4 / (1 + (size / _SURE_ROWS) ** 4)
    return (
        _GAUSSIAN_OUTLIERS
        + 2 * (1 - gaussian_weight) ** _DEPARTURE_POWER / (size + _PRIOR_ROWS)
        + uncertain_spread
    )


def _stacked(candidates: list[Candidate], sample: Sample, jumps: tuple[float, ...]) -> Mixture:
    mix = cautious_stack(candidates, sample.weights)
    held_out = float(np.average(mixed_logs(candidates, mix), weights=sample.weights))
    outliers, truncated = (
        _outliers(mix[0], sample.size),
        np.array([type(c.pilot) is LogPolynomial for c in candidates]),
    )
    if jumps := jumps if mix[truncated].any() else ():
        scores = np.where(
            truncated, -np.inf, [sample.weights @ candidate.held_out for candidate in candidates]
        )
        wanted = min(_ROWS_PAST_EDGE / sample.size, _MOST_PAST_EDGE)
        mix[scores.argmax()] += max(wanted - mix[~truncated].sum(), 0.0)
    pilots = [candidate.pilot for candidate, weight in zip(candidates, mix) if weight]
    return Mixture(pilots, mix[mix > 0] / mix.sum(), outliers, jumps, held_out)


def fit_density(
    sample: Sample, support: tuple[float, float], one_peak: bool = False, guess_edges: bool = True
) -> Mixture:
    """Fit candidates for a child within `support` and a few parents, and stack them.

    With `one_peak` they are only linear regressions on a fitting scale. Without `guess_edges` none ends abruptly.
    """
    candidates = grow_experts(_searches(sample, one_peak), sample, support)
    jumps, truncated = edge_candidates(sample, support) if guess_edges else ((), [])
    return _stacked([*candidates, *truncated], sample, jumps)
