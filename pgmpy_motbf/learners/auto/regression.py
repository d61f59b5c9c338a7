"""The location and spread of a continuous child: ridge regression, each group shrunk as its evidence says."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .features import Design, Standardised
from .ripples import missed_ripples, ripple_price
from .sample import Inputs, Sample, moments
from .scales import Scale, linear_scale

# Degrees of freedom that a group must earn before it is kept, so that noise is not fitted.
_DOUBT = 0.3
_OFF = 1e14
# Fine waves in one regression: what keeps it near a second.
_MAX_RIPPLES = 256
# The most rows' worth of belief that a main effect is zero: an edge that the user drew is not selected away.
_EFFECT_ROWS = 2.0
# A spread below this share of the child's own is finer than any table that could hold it.
MIN_SPREAD = 1e-4


class Ridge(NamedTuple):
    """Coefficients, their posterior covariance, and the prior precision of each."""

    coefs: np.ndarray
    covariance: np.ndarray
    precisions: np.ndarray

    def variances(self, features: np.ndarray) -> np.ndarray:
        """Return the variance of the fitted value at each row."""
        return np.einsum("ij,ij->j", self.covariance @ features, features)


def reweigh(fit: Ridge, groups: np.ndarray, sure: int) -> np.ndarray:
    """Return MacKay's update of each group's precision; the first `sure` groups are not doubted."""
    used = np.bincount(groups, np.maximum(1 - fit.precisions * fit.covariance.diagonal(), 0.0))
    used = used + _DOUBT * (np.arange(len(used)) >= sure)
    precisions = np.clip((used + 1e-9) / (np.bincount(groups, fit.coefs**2) + 1e-30), 1e-3, _OFF)
    precisions[0] = fit.precisions[0]
    return precisions[groups]


def ridge(gram: np.ndarray, moment: np.ndarray, precisions: np.ndarray) -> Ridge:
    """Solve the normal equations under a zero-mean prior."""
    covariance = np.linalg.inv(gram + np.diag(precisions))
    return Ridge(covariance @ moment, covariance, precisions)


def stacked(groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return all features, (feature, row), and the group of each."""
    return np.concatenate(groups), np.repeat(np.arange(len(groups)), [len(group) for group in groups])


def unproven_variance(rows: float, coefficients: float) -> float:
    """Return the standard variance kept in doubt: a line through as few rows as coefficients fits by necessity."""
    return np.exp(-(max(rows - coefficients, 0.0) ** 2))


class _Spread:
    """The log of the residuals' standard deviation, linear in features, for a t distribution of 12 degrees."""

    # The Fisher information of a row about it.
    INFORMATION = 1.6

    def __init__(self, design: Design, sample: Sample) -> None:
        self.features, self.groups = stacked(design.groups(sample.inputs))
        self.weights, self.precisions = sample.weights, np.where(self.groups == 0, 1e-6, 10.0)
        self.gram = self.INFORMATION * (self.features * self.weights) @ self.features.T
        self.fitted: np.ndarray | None = None

    def update(self, errors: np.ndarray) -> np.ndarray:
        """Take two scoring steps, and return each row's log sd from the fit to the other rows."""
        weights, least = self.INFORMATION * self.weights, np.log(MIN_SPREAD)
        typical = max(1.2 * self.weights @ np.abs(errors) / self.weights.sum(), MIN_SPREAD)
        fitted = np.full(len(errors), np.log(typical)) if self.fitted is None else self.fitted
        for _ in range(2):
            squares = errors**2 * np.exp(-2 * fitted)
            target = fitted + np.minimum(13 * squares / (12 + squares) - 1, 6.0) / self.INFORMATION
            fit = ridge(self.gram, self.features @ (weights * target), self.precisions)
            self.precisions = reweigh(fit, self.groups, sure=1)
            fitted = np.maximum(fit.coefs @ self.features, least)
        self.coefs, self.fitted, self.range = fit.coefs, fitted, (fitted.min(), fitted.max() + 1)
        pull = np.minimum(weights * fit.variances(self.features), 0.5)
        return np.maximum(fitted - pull / (1 - pull) * (target - fitted), least)


class Regression:
    """The mean and standard deviation of a child, on a `scale`, as functions of its parents.

    Parameters
    ----------
    sample : Sample
    scale : Scale
    design : Design
        The features of the mean.
    spread_design : Design, optional
        Those of the log of the standard deviation. With them, far residuals also count for less.
    select : bool
        Let main effects, like all other terms, be shrunk to nothing.

    Attributes
    ----------
    residuals : ndarray, (row,)
        Each row's standardised residual from the fit to the other rows.
    log_slopes : ndarray, (row,)
        The log of the residual's derivative with respect to the child.
    degrees : float
        The effective number of coefficients in the mean.
    score : float
        The Gaussian log-likelihood of held-out rows, but for a constant.
    """

    def __init__(
        self,
        sample: Sample,
        scale: Scale,
        design: Design,
        spread_design: Design | None = None,
        select: bool = False,
    ) -> None:
        self.scale, self.design, self.spread_design = scale, design, spread_design
        weights, y = sample.weights, scale(sample.x)
        self.centre, sd = moments(y, weights)
        self.unit = sd or 1.0
        y = (y - self.centre) / self.unit
        features, groups = stacked(design.groups(sample.inputs))
        precisions = np.where(groups == 0, 1e-6, 1.0)
        main = (groups < 2 + len(sample.inputs.sizes)) & (not select)
        rough = ridge((features * weights) @ features.T, features @ (weights * y), precisions).coefs
        log_sd = np.full(len(y), np.log(max(moments(y - rough @ features, weights)[1], MIN_SPREAD)))
        spread, trust = spread_design and _Spread(spread_design, sample), np.ones(len(y))
        unproven = unproven_variance(weights.sum(), (groups < 2).sum()) * (sd > 0)
        for _ in range(4 if spread else 2):
            working = weights * trust * np.exp(-2 * log_sd)
            weighted = features * working
            gram, moment = weighted @ features.T, weighted @ y
            most = np.where(main, _EFFECT_ROWS * working.sum() / weights.sum(), _OFF)
            for _ in range(3):
                self.mean_fit = ridge(gram, moment, precisions)
                precisions = np.minimum(reweigh(self.mean_fit, groups, sure=2), most)
            leverage = np.minimum(self.mean_fit.variances(features) * working, 0.9)
            errors = (y - self.mean_fit.coefs @ features) / (1 - leverage)
            if spread:
                log_sd = spread.update(errors)
                trust = 13 / (12 + errors**2 * np.exp(-2 * log_sd))
                self.spread_coefs, self.log_sd_range = spread.coefs, spread.range
            else:
                variance = weights @ errors**2 / weights.sum() + unproven
                self.log_sd = float(np.log(max(np.sqrt(variance), MIN_SPREAD)))
                log_sd = np.full(len(y), self.log_sd)
        self.residuals = errors * np.exp(-log_sd)
        self.log_slopes = scale.log_slope(sample.x) - log_sd - np.log(self.unit)
        self.degrees = float(leverage.sum())
        self.score = float(weights @ (self.log_slopes - 0.5 * self.residuals**2))
        self.held_out_means = self.centre + self.unit * (y - errors)
        self._held_out_sds = self.unit * np.exp(log_sd)

    def held_out(self, x: float) -> np.ndarray:
        """Return the residual that each training row would have if its child were `x`."""
        return (self.scale(np.array([x])) - self.held_out_means) / self._held_out_sds

    def locate(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation on the scale, each (row,)."""
        mean = self.centre + self.unit * (self.mean_fit.coefs @ self.design(inputs))
        if self.spread_design is None:
            return mean, np.full(inputs.rows, self.unit * np.exp(self.log_sd))
        log_sd = np.clip(self.spread_coefs @ self.spread_design(inputs), *self.log_sd_range)
        return mean, self.unit * np.exp(log_sd)


def curved_regression(
    sample: Sample, scale: Scale, design: Design, spread_design: Design | None = None
) -> Regression:
    """Return the regression on `design`, with finer waves along any parent whose pattern that misses."""
    smooth = Regression(sample, scale, design, spread_design)
    ripples = missed_ripples(sample, smooth.residuals[None], _MAX_RIPPLES)
    if not ripples:
        return smooth
    fine = Regression(sample, scale, replace(design, ripples=ripples), spread_design)
    return fine if fine.score > smooth.score + ripple_price(sample) else smooth


def plain_regression(sample: Sample, select: bool = False) -> Regression:
    """Return the linear regression on all parents, in their own units and with one variance."""
    return Regression(
        sample, linear_scale(sample.x, sample.weights), Design(Standardised.linear(sample)), select=select
    )
