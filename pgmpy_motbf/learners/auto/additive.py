"""Additive models of a number's mean and log standard deviation, by ridge regression with MacKay's evidence rule."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...bases import Scale
from .features import Design, missed_waves, wave_penalty
from .sample import Inputs, Sample, moments

MIN_SPREAD = 1e-4
"""A standard deviation below this share of the child's is finer than any table that could hold it."""

# Degrees of freedom that a group must earn before it is kept, so that noise is not fitted.
_UNEARNED = 0.3
# The precision of an intercept, and the range of any other: at its top a group is switched off.
_FLAT, _PRECISIONS = 1e-6, (1e-3, 1e14)
# The most rows' worth of belief that a main effect is zero: an edge that the user drew is not selected away.
_EFFECT_ROWS = 2.0
# Where the spread varies, residuals count as from a t distribution of this many degrees, so no wild row drags the fit.
_DEGREES = 12
# The Fisher information of a row about the log of that distribution's spread.
_INFORMATION = 2 * _DEGREES / (_DEGREES + 3)
# The most leverage that a row has on its mean and on its log spread: the leave-one-out formula explodes near one.
_MEAN_LEVERAGE, _SPREAD_LEVERAGE = 0.9, 0.5
# Cosines in one regression: what keeps it near a second.
_MAX_COSINES = 256
# A normal's standard deviation is about so many times its mean absolute error.
_SD_AN_ERROR = 1.2
# The first precision on the effects in a log spread: they start small, until the rows earn them.
_SPREAD_PRECISION = 10.0


class Ridge(NamedTuple):
    """Coefficients, their posterior covariance, and the prior precision of each."""

    coefs: np.ndarray
    covariance: np.ndarray
    precisions: np.ndarray

    def variances(self, features: np.ndarray) -> np.ndarray:
        """Return the variance of the fitted value at each row."""
        return np.einsum("ij,ij->j", self.covariance @ features, features)

    def next_precisions(self, groups: np.ndarray, sure: int) -> np.ndarray:
        """Return MacKay's update: a group's degrees of freedom over its sum of squared coefficients.

        Groups from `sure` on are charged `_UNEARNED` more degrees, which drives idle ones to zero.
        """
        degrees = np.bincount(groups, np.maximum(1 - self.precisions * self.covariance.diagonal(), 0.0))
        degrees = degrees + _UNEARNED * (np.arange(len(degrees)) >= sure)
        precisions = np.clip((degrees + 1e-9) / (np.bincount(groups, self.coefs**2) + 1e-30), *_PRECISIONS)
        precisions[0] = self.precisions[0]
        return precisions[groups]


def ridge(gram: np.ndarray, moment: np.ndarray, precisions: np.ndarray) -> Ridge:
    """Solve the normal equations under a zero-mean prior."""
    covariance = np.linalg.inv(gram + np.diag(precisions))
    return Ridge(covariance @ moment, covariance, precisions)


def unproven_variance(rows: float, coefficients: float) -> float:
    """Return what to add to a standardised residual variance: a line through so few rows may fit by necessity."""
    return np.exp(-(max(rows - coefficients, 0.0) ** 2))


@dataclass
class _Spread:
    """A regression of the log spread on (feature, row) `features`, and its (row,) `fitted` values so far."""

    features: np.ndarray
    groups: np.ndarray
    precisions: np.ndarray
    coefs: np.ndarray | None = None
    fitted: np.ndarray | None = None

    def update(self, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Take two steps of Fisher scoring, and return each row's log spread from the fit to the other rows."""
        information, least = _INFORMATION * weights, np.log(MIN_SPREAD)
        gram = (self.features * information) @ self.features.T
        typical = max(_SD_AN_ERROR * weights @ np.abs(errors) / weights.sum(), MIN_SPREAD)
        fitted = np.full(len(errors), np.log(typical)) if self.fitted is None else self.fitted
        for _ in range(2):
            squares = errors**2 * np.exp(-2 * fitted)
            scores = np.minimum((_DEGREES + 1) * squares / (_DEGREES + squares) - 1, _DEGREES / 2)
            target = fitted + scores / _INFORMATION
            fit = ridge(gram, self.features @ (information * target), self.precisions)
            self.precisions = fit.next_precisions(self.groups, sure=1)
            fitted = np.maximum(fit.coefs @ self.features, least)
        self.coefs, self.fitted = fit.coefs, fitted
        leverage = np.minimum(information * fit.variances(self.features), _SPREAD_LEVERAGE)
        return np.maximum(fitted - leverage / (1 - leverage) * (target - fitted), least)


@dataclass(frozen=True)
class Regression:
    """``scale(x) = mean + sd * residual``, where the mean and the log of the sd are linear in features of the parents.

    Attributes
    ----------
    scale : Scale
    design, coefs
        The mean's features and their coefficients.
    spread_design, spread_coefs
        The same for the log sd, or None if that is constant.
    log_sds : (float, float)
        The least and the greatest log sd.
    held_out_means, held_out_sds : ndarray, (row,)
        At each row of the sample, from the fit to the other rows.
    """

    scale: Scale
    design: Design
    coefs: np.ndarray
    spread_design: Design | None
    spread_coefs: np.ndarray | None
    log_sds: tuple[float, float]
    held_out_means: np.ndarray
    held_out_sds: np.ndarray

    def residuals(self, x: np.ndarray | float) -> np.ndarray:
        """Return the leave-one-out standardised residuals of the sample's rows, if their child were `x`."""
        return (self.scale(x) - self.held_out_means) / self.held_out_sds

    def log_jacobians(self, x: np.ndarray) -> np.ndarray:
        """Return the log of the derivative of the `residuals`."""
        return self.scale.log_slope(x) - np.log(self.held_out_sds)

    def locate(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation on the scale, each (row,)."""
        log_sd = (
            self.spread_coefs @ self.spread_design(inputs) if self.spread_design else np.zeros(inputs.rows)
        )
        return self.coefs @ self.design(inputs), np.exp(log_sd.clip(*self.log_sds))


def fit_additive(
    sample: Sample, scale: Scale, design: Design, spread_design: Design | None = None
) -> Regression:
    """Fit the mean by weighted ridge regression, in turns with the spread."""
    weights, (centre, sd) = sample.weights, moments(y := scale(sample.x), sample.weights)
    y = (y - centre) / (unit := sd or 1.0)
    features, groups = design.grouped(sample.inputs)
    precisions, main = np.where(groups == 0, _FLAT, 1.0), groups < 2 + len(sample.inputs.sizes)
    rough = ridge((features * weights) @ features.T, features @ (weights * y), precisions).coefs
    log_sd = np.full(len(y), np.log(max(moments(y - rough @ features, weights)[1], MIN_SPREAD)))
    spread, robust_weights = None, weights
    if spread_design:
        spread_features, spread_groups = spread_design.grouped(sample.inputs)
        spread = _Spread(
            spread_features, spread_groups, np.where(spread_groups == 0, _FLAT, _SPREAD_PRECISION)
        )
    unproven = unproven_variance(weights.sum(), (groups < 2).sum()) * (sd > 0)
    for _ in range(4 if spread else 2):
        working = robust_weights * np.exp(-2 * log_sd)
        weighted = features * working
        gram, moment = weighted @ features.T, weighted @ y
        most = np.where(main, _EFFECT_ROWS * working.sum() / weights.sum(), np.inf)
        for _ in range(3):
            fit = ridge(gram, moment, precisions)
            precisions = np.minimum(fit.next_precisions(groups, sure=2), most)
        errors = (y - fit.coefs @ features) / (
            1 - np.minimum(fit.variances(features) * working, _MEAN_LEVERAGE)
        )
        if spread:
            log_sd = spread.update(errors, weights)
            robust_weights = weights * (_DEGREES + 1) / (_DEGREES + errors**2 * np.exp(-2 * log_sd))
        else:
            log_sd[:] = np.log(max(np.sqrt(weights @ errors**2 / weights.sum() + unproven), MIN_SPREAD))
    coefs, spread_coefs, limits = unit * fit.coefs + centre * (groups == 0), None, log_sd[[0, 0]]
    if spread and spread.fitted is not None:
        spread_coefs = spread.coefs + np.log(unit) * (spread.groups == 0)
        # Between and past the rows the spread may widen a little, but never narrow.
        limits = np.array([spread.fitted.min(), spread.fitted.max() + 1])
    means, sds = centre + unit * (y - errors), unit * np.exp(log_sd)
    return Regression(
        scale, design, coefs, spread_design, spread_coefs, tuple(limits + np.log(unit)), means, sds
    )


def fit_curved(sample: Sample, scale: Scale, design: Design, spread_design: Design) -> Regression:
    """Like `fit_additive`, with cosines along any parent whose pattern is too fine for `design`."""
    smooth = fit_additive(sample, scale, design, spread_design)
    cosines = missed_waves(sample, smooth.residuals(sample.x)[None], _MAX_COSINES)
    if not cosines:
        return smooth
    fine = fit_additive(sample, scale, replace(design, cosines=cosines), spread_design)
    before, after = (fit.log_jacobians(sample.x) - fit.residuals(sample.x) ** 2 / 2 for fit in (smooth, fine))
    return fine if sample.weights @ (after - before) > wave_penalty(sample) else smooth
