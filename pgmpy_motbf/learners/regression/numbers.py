"""A continuous child: a sparse regression of its location and spread, and mixtures for what those leave."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from ...bases import Scale
from ...cpds.additive import Reading
from ...cpds.mixture import Mixture
from ...projection.clusters import Clusters, Coordinates, fit_clusters, seeded, sliced
from ..auto.extent import Extent
from ..auto.pilot import Candidate
from ..auto.sample import moments
from .boosting import boost
from .dictionary import Dictionary, Shape, curve_ramps, trend_ramp
from .parents import BELL, Parents, scales_of
from .sparse import SparseFit

# Residuals count as from a t distribution of this many degrees, so that no wild row drags the fit.
_DEGREES = 8.0
# The Fisher information of a row about the log of that distribution's spread.
_INFORMATION = 2 * _DEGREES / (_DEGREES + 3)
# The least spread, as a share of the child's own: the sums of squares have no more digits.
_LEAST_SPREAD = 1e-7
# Rounds of adding terms, and their price. Weaker terms are left to boosting, which shrinks them.
_GROWING_ROUNDS, _TERM_PRICE = 10, 1.3
# The terms from which this share of the fitted values, at either end, is in doubt.
_MANY_TERMS, _DOUBTED = 300, 0.004
# The ranges past the data for which a trend on a log scale is followed, and the noise at which that is a whole one.
_MARGIN, _EXACT_NOISE = 0.25, 0.01
# The nats a row that finer bends must gain.
_WAVE_GAIN = 0.02
# The rows and the readings on which mixtures are fitted, and the rows that each cluster needs.
_MIXTURE_ROWS, _MIXTURE_READINGS, _CLUSTER_ROWS = 4000, 10, 12
# The sizes that are tried, in turn while they gain: of the noise, and of experts for the residual and for the child.
_NOISE_SIZES, _EXPERT_SIZES = (1, 2, 3, 5, 8), {True: (3, 8), False: (2, 5, 10, 20)}
# Steps of EM. Experts that are stopped early predict new rows better.
_NOISE_STEPS, _EXPERT_STEPS = 20, 5
# Steps of EM on the shares of the candidates, and what each component must gain: in all, and for each row.
_STACKING_STEPS, _COMPONENT_NATS, _COMPONENT_NATS_A_ROW = 20, 0.04, 2e-4
# Wider noise, which lets a new row be wilder than any so far: its spread, and its share times the rows.
_TAILS = ((4.0, 0.6), (50.0, 1e-3))
# On a log scale: the widest that it may be, unless that is less than so many times the usual spread.
_WIDEST_LOG, _WIDER = 1.2, 1.3


class Residuals(NamedTuple):
    """A location and a spread, and each row's error and log spread under the fit to the other rows."""

    location: SparseFit
    boosted: dict
    spread: SparseFit
    errors: np.ndarray
    log_spreads: np.ndarray


def _trust(squares: np.ndarray) -> np.ndarray:
    return (_DEGREES + 1) / (_DEGREES + squares)


def _spread_scores(errors: np.ndarray, log_spreads: np.ndarray) -> np.ndarray:
    """Return the step of Fisher scoring that each row asks of its log spread."""
    squares = errors**2 * np.exp(-2 * np.maximum(log_spreads, np.log(_LEAST_SPREAD)))
    return (_trust(squares) * squares - 1) / _INFORMATION


def _location_and_spread(parents: Parents, y: np.ndarray, trend: int, simple: bool) -> Residuals:
    """Fit a standardised child by turns: the spread by Fisher scoring, and the location by weighted least squares."""
    weights = parents.family.weights
    location = SparseFit.start(parents.dictionary(trend, simple), main_effects=True, precision=1.0)
    variance, trust = 0.1, np.ones(len(y))
    for turn in range(4):
        working = weights * trust / variance
        location.update(y - location.fitted, working, rounds=min(turn, 2))
        errors = location.held_out(y - location.fitted, working, 0.9)
        variance = max(float(np.average(trust * errors**2, weights=weights)), _LEAST_SPREAD**2)
        trust = trust if simple else _trust(errors**2 / variance)
    ramps = parents.ramps(BELL, 0 if simple else 3, 0)
    if simple:
        ramps = [own for own in ramps if own.shape is Shape.LEVEL]
    elif np.ptp(location.fitted) > 0:
        own = len(parents.inputs), location.fitted, Scale(0.0, 1.0, linear=True)
        ramps += [trend_ramp(*own), *curve_ramps(*own, 3, 0)]
    spread = SparseFit.start(Dictionary.of(ramps, weights), main_effects=False, precision=3.0)
    spread.coefs[0], spread.precisions[0], growing = np.log(variance) / 2, 1e-6, True
    for turn in range(_GROWING_ROUNDS):
        for _ in range(2):
            spread.update(
                _spread_scores(errors, spread.fitted), weights * _INFORMATION, rounds=1 + (turn < 2)
            )
        precisions = np.exp(-2 * np.maximum(spread.fitted, np.log(_LEAST_SPREAD)))
        working = weights * precisions * (1.0 if simple else _trust(errors**2 * precisions))
        location.update(y - location.fitted, working, rounds=1)
        if growing := growing and location.grow(
            y - location.fitted, working, _TERM_PRICE, by_state_only=simple
        ):
            location.update(y - location.fitted, working, rounds=1)
        errors = location.held_out(y - location.fitted, working, 0.9)
        if turn and not growing:
            break
        if growing:
            # New terms may have cut the errors by far more than steps of scoring could follow.
            spread.coefs[0] += np.log(np.mean(errors**2 * working) / weights.mean() + 1e-12) / 2
    precisions = np.exp(-2 * np.maximum(spread.fitted, np.log(_LEAST_SPREAD)))

    def loss(changes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        squares = (errors - changes) ** 2 * precisions
        working = weights * precisions * _trust(squares)
        return (
            working * (errors - changes),
            working,
            -(_DEGREES + 1) / 2 * weights * np.log1p(squares / _DEGREES),
        )

    if boosted := not simple and boost(location.dictionary, loss, 1, location.promise):
        errors = errors - boosted.held_out[0]
        spread.update(_spread_scores(errors, spread.fitted), weights * _INFORMATION, rounds=1)
    spread.update(_spread_scores(errors, spread.fitted), weights * _INFORMATION, rounds=1)
    scores = _spread_scores(errors, spread.fitted)
    log_spreads = spread.fitted + scores - spread.held_out(scores, weights * _INFORMATION, 0.5)
    return Residuals(
        location,
        boosted.terms if boosted else {},
        spread,
        errors,
        np.maximum(log_spreads, np.log(_LEAST_SPREAD)),
    )


class _Part(NamedTuple):
    """Clusters of some `coordinates` and of a target, which was standardised by a `centre` and a `unit`."""

    coordinates: Coordinates
    clusters: Clusters
    centre: float
    unit: float
    relative: bool


def _candidates(parents: Parents, y: np.ndarray, fit: Residuals, simple: bool) -> Iterator[Candidate]:
    """Yield mixtures for the noise, then experts for the noise, and then experts for the child itself."""
    rows, rng = slice(_MIXTURE_ROWS), np.random.default_rng(0)
    weights, inputs = parents.family.weights[rows], [own[rows] for own in parents.inputs]
    residuals, log_spreads = (fit.errors * np.exp(-fit.log_spreads))[rows], fit.log_spreads[rows]
    readings = [
        Reading(own.place, parents.scales[own.place][BELL])
        if own.scale and own.place in parents.scales
        else own
        for own in fit.location.leading_readings(_MIXTURE_READINGS)
    ]
    alone, given = (Coordinates.of(own, inputs, len(weights)) for own in ((), readings))
    runs = [(alone, True, _NOISE_SIZES[: 1 if simple else None])]
    runs += [(given, *own) for own in _EXPERT_SIZES.items() if given.readings and not simple]
    best = np.full(len(weights), -np.inf)
    for coordinates, relative, sizes in runs:
        centre, unit = moments(target := residuals if relative else y[rows], weights)
        points, last = np.vstack([coordinates.points, (target - centre) / (unit := unit or 1.0)]), -np.inf
        for size in (
            size for size in sizes if size == 1 or size * _CLUSTER_ROWS < min(weights.sum(), len(weights))
        ):
            if size == 1:
                clusters = fit_clusters(points, weights, np.ones((1, len(weights))), 0)
            elif coordinates is alone:
                clusters = fit_clusters(points, weights, sliced(points[0], size), _NOISE_STEPS)
            else:
                clusters = fit_clusters(points, weights, seeded(points, size, rng), _EXPERT_STEPS)
            # Leaving a row out does not undo its say in where the clusters are, which is worth about this.
            logs = clusters.held_out(points) - 2 * len(coordinates.points) / weights.sum()
            logs += -np.log(unit) - log_spreads * relative
            part = _Part(coordinates, clusters, centre, unit, relative)
            yield Candidate(part, logs, doubt=0.0 if size == 1 else 2.0)
            score = weights @ logs
            helps = (
                weights @ (np.logaddexp(best + np.log(0.9), logs + np.log(0.1)) - np.maximum(best, -1e9)) > 0
            )
            best = max(best, logs, key=lambda own: weights @ own)
            if (
                score < last + 1
                if coordinates is alone and size > 2
                else coordinates is given and not helps and score < last
            ):
                break
            last = score


def _stacked(candidates: list[Candidate], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mix of candidates that best predicts held-out rows, and its log density at each.

    EM is stopped early, which spreads the weight over candidates that are about as good. Then those that do not pay
    for their components leave in turn, since each component slows every query.
    """
    logs = np.array([candidate.held_out for candidate in candidates])
    peak, size = logs.max(axis=0), weights.sum()
    densities = np.exp(np.maximum(logs - peak, -300.0))
    prices = np.array([len(cast(_Part, own.pilot).clusters.sizes) for own in candidates]) * (
        _COMPONENT_NATS + _COMPONENT_NATS_A_ROW * size
    )

    def improved(shares: np.ndarray, steps: int) -> np.ndarray:
        for _ in range(steps):
            shares = shares * (densities @ (weights / (shares @ densities))) / size
        return shares

    def score(shares: np.ndarray) -> float:
        return float(weights @ np.log(shares @ densities) - prices @ (shares > 0))

    shares = improved(np.ones(len(logs)), _STACKING_STEPS)
    while np.count_nonzero(shares) > 1:
        fewer = max(
            (improved(shares * (np.arange(len(logs)) != at), 2) for at in np.flatnonzero(shares)), key=score
        )
        if score(fewer) < score(shares):
            break
        shares = fewer
    return shares, np.log(shares @ densities) + peak


def fit_mixture(parents: Parents, extent: Extent, simple: bool) -> tuple[Mixture, float]:
    """Return the density of a child off its atoms, and the mean log density of held-out rows."""
    x, weights = parents.family.child.values, parents.family.weights
    scale, trend = parents.best_scales(scales_of(x, weights)[: 1 if simple else None])
    centre, unit = moments(scale(x), weights)
    unit = unit or extent.sd * float(np.exp(scale.log_slope(x[0])))
    y = (scale(x) - centre) / unit
    fit = _location_and_spread(parents, y, trend, simple)
    if not simple and (waves := parents.missed_waves(fit.errors * np.exp(-fit.log_spreads))):
        fine = _location_and_spread(finer := parents._replace(waves=waves), y, trend, simple)
        parents, fit = (
            (finer, fine)
            if weights @ (fit.log_spreads - fine.log_spreads) > _WAVE_GAIN * weights.sum()
            else (parents, fit)
        )
    candidates = list(_candidates(parents, y, fit, simple))
    shares, held_out = _stacked(candidates, weights[:_MIXTURE_ROWS])
    noise, experts = [np.empty((3, 0))], []
    for share, part in ((share, own.pilot) for share, own in zip(shares, candidates) if share):
        assert isinstance(part, _Part)
        origin = (
            (part.centre, part.unit) if part.relative else (centre + unit * part.centre, unit * part.unit)
        )
        own = part.coordinates.experts(part.clusters, *origin, float(share), part.relative)
        if part.coordinates.readings:
            experts.append(own)
        else:
            sizes = part.clusters.sizes
            noise.append(
                np.array([share * sizes / sizes.sum(), own.functions.coefs[len(sizes) :, 0], own.sds])
            )
    log_spreads = np.maximum(fit.spread.fitted, np.log(_LEAST_SPREAD))
    typical = float(np.exp(np.median(log_spreads)))
    if not simple:
        # On a log scale, noise much wider than the child's own would dominate its mean and variance.
        widest = np.inf if scale.linear else max(_WIDER, min(2.0, _WIDEST_LOG / unit) / typical)
        noise.append(np.transpose([(rows / weights.sum(), 0.0, min(sd, widest)) for sd, rows in _TAILS]))
    table = np.concatenate(noise, axis=1)
    table[2] = np.maximum(table[2], 1e-3)
    total = table[0].sum() + sum(own.share for own in experts)
    table[0] /= total
    support = max(extent.support[0], extent.domain[0]), min(extent.support[1], extent.domain[1])
    location, spread = (
        fit.location.dictionary.additive(fit.location.terms(), fit.boosted),
        fit.spread.dictionary.additive(fit.spread.terms()),
    )
    standard = Reading(len(parents.inputs), units := Scale(centre, unit, linear=True))
    readings = [standard if own.place == standard.place else own for own in spread.readings]
    mixture = Mixture(
        scale,
        support,
        replace(location, coefs=location.coefs * unit + centre * (np.arange(location.coefs.size) == 0)),
        replace(
            spread,
            readings=tuple(readings),
            coefs=spread.coefs + np.log(unit) * (np.arange(spread.coefs.size) == 0),
        ),
        _limits(fit, y, scale, units, support),
        table,
        tuple(replace(own, share=own.share / total) for own in experts),
    )
    mean = np.average(held_out, weights=weights[:_MIXTURE_ROWS]) - np.log(unit)
    return mixture, float(mean + np.average(scale.log_slope(x), weights=weights))


def _limits(
    fit: Residuals, y: np.ndarray, scale: Scale, standard: Scale, support: tuple[float, float]
) -> np.ndarray:
    """Return the `Mixture.limits` of a fit to `y`, which is the child on a `scale` and then in `standard` units.

    A trend on a log scale is exponential, so it is followed only a little past the data, unless it is all but exact.
    With many coefficients, the farthest fitted values are there by error, and it stops short of them.
    """
    log_spreads = np.maximum(fit.spread.fitted, np.log(_LEAST_SPREAD))
    noise, many = (
        np.exp(np.median(log_spreads)),
        min(len(fit.location.coefs) / _MANY_TERMS, 1.0) * (not scale.linear),
    )
    ends = scale(np.array(support)) + np.array([-3, 3]) * noise * standard.width
    if not scale.linear:
        trusted = np.quantile(fit.location.fitted, [_DOUBTED, 1 - _DOUBTED])
        seen = scale.inverse(standard.inverse(many * trusted + (1 - many) * np.array([y.min(), y.max()])))
        ends = np.clip(
            scale(seen + np.ptp(seen) * max(_MARGIN * (1 - many), _EXACT_NOISE / noise) * np.array([-1, 1])),
            *ends,
        )
    widest = np.quantile(log_spreads, 1 - _DOUBTED * many) + 1 - many
    return np.array([ends, np.log(standard.width) + np.array([log_spreads.min(), widest])])
