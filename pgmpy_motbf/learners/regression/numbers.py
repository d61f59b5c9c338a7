"""A continuous child: ``scale(x) = location + spread * noise``, stacked with mixtures of experts.

The location and the log of the spread are sparse regressions. The noise is a mixture of Gaussians.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...bases import Scale
from ...cpds.additive import Additive, Reading
from ...cpds.mixture import Experts, Mixture
from ...projection.clusters import Clusters, Coordinates, fit_clusters, seeded, sliced
from ..auto.extent import Extent
from ..auto.pilot import Candidate, mixed_logs, stack_with_costs
from ..auto.sample import moments
from .boosting import boost
from .dictionary import IDENTITY, Dictionary, Parents, Product, Shape, curve_ramps, trend_ramp
from .sparse import SparseFit

# Residuals count as from a t distribution of this many degrees, so that no wild row drags the fit.
_DEGREES = 8.0
# The Fisher information of a row about the log of that distribution's spread.
_INFORMATION = 2 * _DEGREES / (_DEGREES + 3)
# The least spread, as a share of the child's: the sums of squares have no more digits.
_LEAST_SPREAD = 1e-7
# The most leverage that a row has on its location and its log spread: the leave-one-out formula explodes near one.
_LOCATION_LEVERAGE, _SPREAD_LEVERAGE = 0.9, 0.5
# Rounds of adding terms, and what one must gain over chance. Weaker terms are left to boosting, which shrinks them.
_GROWING_ROUNDS, _TERM_THRESHOLD = 10, 1.3
# Hinges in the log spread along each number: a spread is known far less well than a mean.
_SPREAD_BENDS = 3
# From so many terms, this share of the fitted values at either end is there by error.
_MANY_TERMS, _STRAY_SHARE = 300, 0.004
# The ranges past the data for which a trend on a log scale is followed, and the noise at which that is a whole one.
_MARGIN, _EXACT_NOISE = 0.25, 0.01
# The nats a row that finer bends must gain.
_WAVE_GAIN = 0.02
# The rows and the readings on which mixtures are fitted, and the rows that each cluster needs.
_MIXTURE_ROWS, _MIXTURE_READINGS, _CLUSTER_ROWS = 4000, 10, 12
# The sizes that are tried, in turn while they gain: of the noise, and of experts for the residual and for the child.
_NOISE_SIZES, _RESIDUAL_EXPERTS, _CHILD_EXPERTS = (1, 2, 3, 5, 8), (3, 8), (2, 5, 10, 20)
# Steps of EM. Experts that are stopped early predict new rows better.
_NOISE_STEPS, _EXPERT_STEPS = 20, 5
# The nats that each component must gain, in all and for each row: it slows every query.
_COMPONENT_COST, _COMPONENT_COST_A_ROW = 0.04, 2e-4
# Wider noise, which lets a new row be wilder than any so far: its spread, and its weight times the rows.
_TAILS = ((4.0, 0.6), (50.0, 1e-3))
# On a log scale: the widest that it may be, unless that is less than so many times the usual spread.
_WIDEST_LOG, _WIDER = 1.2, 1.3
# The noise is first taken to be this part of the child's variance, so that the first fit is not shrunk to nothing.
_FIRST_VARIANCE = 0.1


class _Fit(NamedTuple):
    """A location, its `boosted` terms and a log spread; and each row's error and log spread under leave-one-out."""

    location: SparseFit
    boosted: dict[Product, np.ndarray]
    spread: SparseFit
    errors: np.ndarray
    log_spreads: np.ndarray

    @property
    def residuals(self) -> np.ndarray:
        return self.errors * np.exp(-self.log_spreads)


class _Clustering(NamedTuple):
    """Clusters of some `coordinates` and of a target in `units`: the residual if `relative`, and else the child."""

    coordinates: Coordinates
    clusters: Clusters
    units: Scale
    relative: bool

    def experts(self, weight: float, standard: Scale) -> Experts:
        """Return them as experts, for a child that was in `standard` units."""
        centre, width, _ = self.units
        if not self.relative:
            centre, width = standard.inverse(centre), standard.width * width
        return self.coordinates.experts(self.clusters, centre, width, weight, self.relative)


def fit_mixture(parents: Parents, extent: Extent) -> tuple[Mixture, float]:
    """Return the density of a child off its atoms, and the mean log density of held-out rows."""
    x, weights = parents.family.child.values, parents.family.weights
    scale, kind = parents.straightest()
    centre, unit = moments(scale(x), weights)
    standard = Scale(centre, unit or extent.sd * float(np.exp(scale.log_slope(x[0]))), linear=True)
    y = standard(scale(x))
    fit = _location_and_spread(parents, y, kind)
    if not parents.linear and (finer := parents.with_waves(fit.residuals)).waves:
        fine = _location_and_spread(finer, y, kind)
        fit = fine if np.average(fit.log_spreads - fine.log_spreads, weights=weights) > _WAVE_GAIN else fit
    candidates = list(_candidates(parents, y, fit))
    used, components = weights[:_MIXTURE_ROWS], np.array([len(c.pilot.clusters.sizes) for c in candidates])
    mix = stack_with_costs(
        candidates, used, components * (_COMPONENT_COST + _COMPONENT_COST_A_ROW * used.sum())
    )
    held_out = np.average(mixed_logs(candidates, mix), weights=used)
    held_out += np.average(scale.log_slope(x), weights=weights) - np.log(standard.width)
    tails = np.empty((3, 0)) if parents.linear else _tails(fit, scale, standard, weights.sum())
    noise, experts = _noise_and_experts(candidates, mix, tails, standard)
    support = max(extent.support[0], extent.domain[0]), min(extent.support[1], extent.domain[1])
    location, spread = _on_the_scale(fit, standard, len(parents.family.parents))
    limits = _limits(fit, y, scale, standard, support)
    return Mixture(scale, support, location, spread, limits, noise, experts), float(held_out)


def _t_weights(squares: np.ndarray) -> np.ndarray:
    """Return the weights of iteratively reweighted least squares, for squared standardised errors."""
    return (_DEGREES + 1) / (_DEGREES + squares)


def _floored(log_spreads: np.ndarray) -> np.ndarray:
    return np.maximum(log_spreads, np.log(_LEAST_SPREAD))


def _spread_scores(errors: np.ndarray, spread: SparseFit) -> np.ndarray:
    """Return the step of Fisher scoring that each row asks of its log spread."""
    squares = errors**2 * np.exp(-2 * _floored(spread.fitted))
    return (_t_weights(squares) * squares - 1) / _INFORMATION


def _first_fits(parents: Parents, y: np.ndarray, kind: str) -> tuple[SparseFit, SparseFit, np.ndarray]:
    """Return an additive location under one variance, a log spread that starts at that, and held-out errors."""
    weights = parents.family.weights
    location = SparseFit.start(parents.dictionary(kind), main_effects=True, precision=1.0)
    variance, robust = _FIRST_VARIANCE, np.ones(len(y))
    for turn in range(4):
        working = weights * robust / variance
        location.update(y - location.fitted, working, rounds=min(turn, 2))
        errors = location.held_out(y - location.fitted, working, _LOCATION_LEVERAGE)
        variance = max(float(np.average(robust * errors**2, weights=weights)), _LEAST_SPREAD**2)
        robust = robust if parents.linear else _t_weights(errors**2 / variance)
    ramps = parents.ramps("symmetric", _SPREAD_BENDS, 0)
    if parents.linear:
        ramps = [group for group in ramps if group.shape is Shape.LEVEL]
    elif np.ptp(location.fitted) > 0:
        # The spread may also follow the location, as one more input.
        last = len(parents.family.parents), location.fitted, IDENTITY
        ramps += [trend_ramp(*last), *curve_ramps(*last, _SPREAD_BENDS, 0)]
    spread = SparseFit.start(Dictionary.of(ramps, weights), main_effects=False, precision=3.0)
    spread.coefs[0], spread.precisions[0] = np.log(variance) / 2, 1e-6
    return location, spread, errors


def _location_and_spread(parents: Parents, y: np.ndarray, kind: str) -> _Fit:
    """Fit a standardised child by turns: the spread by Fisher scoring, and the location by weighted least squares."""
    weights, linear, (location, spread, errors) = (
        parents.family.weights,
        parents.linear,
        _first_fits(parents, y, kind),
    )
    information, growing = weights * _INFORMATION, True
    for turn in range(_GROWING_ROUNDS):
        for _ in range(2):
            spread.update(_spread_scores(errors, spread), information, rounds=1 + (turn < 2))
        precisions = np.exp(-2 * _floored(spread.fitted))
        working = weights * precisions * (1.0 if linear else _t_weights(errors**2 * precisions))
        location.update(y - location.fitted, working, rounds=1)
        growing = growing and location.grow(
            y - location.fitted, working, _TERM_THRESHOLD, by_state_only=linear
        )
        if growing:
            location.update(y - location.fitted, working, rounds=1)
        errors = location.held_out(y - location.fitted, working, _LOCATION_LEVERAGE)
        if growing:
            # New terms may have cut the errors by far more than steps of scoring could follow.
            spread.coefs[0] += np.log(np.mean(errors**2 * working) / weights.mean() + 1e-12) / 2
        elif turn:
            break
    precisions = np.exp(-2 * _floored(spread.fitted))

    def loss(changes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        squares = (errors - changes) ** 2 * precisions
        working = weights * precisions * _t_weights(squares)
        return (
            working * (errors - changes),
            working,
            -(_DEGREES + 1) / 2 * weights * np.log1p(squares / _DEGREES),
        )

    if boosted := None if linear else boost(location.dictionary, loss, 1, location.best_gain):
        errors = errors - boosted.held_out[0]
    for _ in range(2 if boosted else 1):
        spread.update(_spread_scores(errors, spread), information, rounds=1)
    scores = _spread_scores(errors, spread)
    log_spreads = spread.fitted + scores - spread.held_out(scores, information, _SPREAD_LEVERAGE)
    return _Fit(location, boosted.terms if boosted else {}, spread, errors, _floored(log_spreads))


def _candidates(parents: Parents, y: np.ndarray, fit: _Fit) -> Iterator[Candidate]:
    """Yield ever larger mixtures for the noise, then of experts for the noise, and then for the child itself."""
    family, rng = parents.family.take(rows := slice(_MIXTURE_ROWS)), np.random.default_rng(0)
    weights, inputs = family.weights, [parent.values for parent in family.parents]
    readings = [
        Reading(r.place, parents.scales[r.place].symmetric) if r.scale and r.place in parents.scales else r
        for r in fit.location.leading_readings(_MIXTURE_READINGS)
    ]
    alone, given = (Coordinates.of(chosen, inputs, len(weights)) for chosen in ((), readings))
    searches = [(alone, True, _NOISE_SIZES[: 1 if parents.linear else None])]
    if given.readings and not parents.linear:
        searches += [(given, True, _RESIDUAL_EXPERTS), (given, False, _CHILD_EXPERTS)]
    for coordinates, relative, sizes in searches:
        centre, unit = moments(target := (fit.residuals if relative else y)[rows], weights)
        units, last = Scale(centre, unit or 1.0, linear=True), -np.inf
        points = np.vstack([coordinates.points, units(target)])
        for size in sizes:
            if size == 1:
                clusters = fit_clusters(points, weights, np.ones((1, len(weights))), 0)
            elif size * _CLUSTER_ROWS >= min(weights.sum(), len(weights)):
                break
            elif coordinates is alone:
                clusters = fit_clusters(points, weights, sliced(points[0], size), _NOISE_STEPS)
            else:
                clusters = fit_clusters(points, weights, seeded(points, size, rng), _EXPERT_STEPS)
            # Leaving a row out does not undo its say in where the clusters are, which is worth about this.
            logs = clusters.held_out(points) - 2 * len(coordinates.points) / weights.sum()
            logs -= np.log(units.width) + relative * fit.log_spreads[rows]
            yield Candidate(_Clustering(coordinates, clusters, units, relative), logs)
            if size > 2 and weights @ logs < last + (coordinates is alone):
                break
            last = weights @ logs


def _tails(fit: _Fit, scale: Scale, standard: Scale, rows: float) -> np.ndarray:
    """Return the (3, component) weights, means and standard deviations of the noise that is kept for wild rows."""
    typical = np.exp(np.median(_floored(fit.spread.fitted)))
    # On a log scale, noise much wider than the child itself would dominate its mean and variance.
    widest = np.inf if scale.linear else max(_WIDER, min(2.0, _WIDEST_LOG / standard.width) / typical)
    return np.transpose([(weight / rows, 0.0, min(sd, widest)) for sd, weight in _TAILS])


def _noise_and_experts(
    candidates: list[Candidate], mix: np.ndarray, tails: np.ndarray, standard: Scale
) -> tuple[np.ndarray, tuple[Experts, ...]]:
    """Return the `Mixture.noise` and `Mixture.experts` of stacked candidates and some `tails`."""
    total, noise, experts = 1 + tails[0].sum(), [], []
    for clustering, weight in ((c.pilot, float(weight)) for c, weight in zip(candidates, mix) if weight):
        found, sizes = clustering.experts(weight / total, standard), clustering.clusters.sizes
        if clustering.coordinates.readings:
            experts.append(found)
        else:
            noise.append([weight * sizes / sizes.sum(), found.functions.coefs[len(sizes) :, 0], found.sds])
    weights, means, sds = np.concatenate([*noise, tails], axis=1)
    return np.array([weights / total, means, np.maximum(sds, 1e-3)]), tuple(experts)


def _on_the_scale(fit: _Fit, standard: Scale, last: int) -> tuple[Additive, Additive]:
    """Return the location and the log spread out of `standard` units. The spread's `last` input is the location."""
    location = fit.location.dictionary.additive(fit.location.terms(), fit.boosted)
    spread = fit.spread.dictionary.additive(fit.spread.terms())
    location_coefs, spread_coefs = location.coefs * standard.width, spread.coefs.copy()
    location_coefs[0, 0] += standard.centre
    spread_coefs[0, 0] += np.log(standard.width)
    readings = tuple(
        Reading(last, standard) if reading.place == last else reading for reading in spread.readings
    )
    return replace(location, coefs=location_coefs), replace(spread, readings=readings, coefs=spread_coefs)


def _limits(
    fit: _Fit, y: np.ndarray, scale: Scale, standard: Scale, support: tuple[float, float]
) -> np.ndarray:
    """Return the `Mixture.limits` of a fit to `y`, which is the child on a `scale` and then in `standard` units.

    A trend on a log scale is exponential, so it is followed only a little past the data, unless it is all but exact.
    With many coefficients, the farthest fitted values are there by error, and it stops short of them.
    """
    log_spreads = _floored(fit.spread.fitted)
    noise = np.exp(np.median(log_spreads))
    many = 0.0 if scale.linear else min(len(fit.location.coefs) / _MANY_TERMS, 1.0)
    ends = scale(np.array(support)) + np.array([-3, 3]) * noise * standard.width
    if not scale.linear:
        trusted = np.quantile(fit.location.fitted, [_STRAY_SHARE, 1 - _STRAY_SHARE])
        seen = scale.inverse(standard.inverse(many * trusted + (1 - many) * np.array([y.min(), y.max()])))
        ends = np.clip(
            scale(seen + np.ptp(seen) * max(_MARGIN * (1 - many), _EXACT_NOISE / noise) * np.array([-1, 1])),
            *ends,
        )
    widest = np.quantile(log_spreads, 1 - _STRAY_SHARE * many) + 1 - many
    return np.array([ends, np.log(standard.width) + np.array([log_spreads.min(), widest])])
