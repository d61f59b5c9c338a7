"""Mixtures of Gaussian experts for a regression's residuals, grown by splitting while held-out rows gain.

The residual r has the density ``sum_k softmax(a @ f)[k] * normal(r; b[k] @ f, exp(c[k] @ f))``, for features f of the
parents. Coefficients (a, b, c) have axes (3, expert, feature), and their values at the rows (3, expert, row).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from ...cpds import LOG_ROOT_TWO_PI
from ..softmax import softmax
from .additive import MIN_SPREAD, Regression
from .features import Standardised, one_hot
from .pilot import MANY_ROWS, Candidate, normal_masses
from .sample import Inputs, Sample

GATE, MEAN, LOG_SD = range(3)
# Prior precision of the (gate, mean, log sd) coefficients of each kind of feature. Gates are the freest, since the
# regression has already followed the mean and the spread.
_INTERCEPT, _SLOPE, _BEND, _STATE = (0.05, 0.01, 0.2), (0.1, 1.0, 15.0), (0.5, 30.0, 300.0), (0.4, 3.0, 20.0)
# The states of discrete parents that gates may follow: a step costs their square.
_MAX_STATE_FEATURES = 40
# The numbers of experts that are tried, and the rows that each needs.
COUNTS, _ROWS_AN_EXPERT = (1, 2, 3, 5, 8, 12, 18), 12
# Steps of EM: for one expert, for several, and for several on many rows.
_FIRST_STEPS, _STEPS, _STEPS_ON_MANY = 5, 20, 14
# EM stops when a step gains less than these nats, in all and for each row.
_ENOUGH, _ENOUGH_A_ROW = 0.02, 1.5e-4
# The longest step in (gate, mean, log sd), and the momentum, which more than halves the steps that EM needs.
_LONGEST_STEP, _MOMENTUM = np.array([3.0, 30.0, 1.0])[:, None, None], 0.6
# One row's worth of this spread, over the number of experts, keeps an expert from closing in on a few points.
_PRIOR_SPREAD = 0.3
# A Newton step treats a row's expert as known, so it falls short of the row's true leverage by about this factor.
_LEVERAGE_FACTOR = 1.5
# Nats a degree of freedom for what it also misses: that the rows chose where the experts were split.
_SEARCH_PENALTY = 0.25
# Bounds that keep single precision finite: on an expert's log sd, and on a residual.
_LOG_SDS, _MAX_RESIDUAL = (math.log(10 * MIN_SPREAD), 6.0), 1e4
# Parents, and an expert's errors, count as no further out than so many standard deviations: one row must not decide.
_PARENT_REACH, _ERROR_REACH = 4, 5
# One Newton step is trusted up to this leverage; and a truncated mixture keeps at least the second part of its mass.
_MAX_LEVERAGE, _LEAST_INSIDE = 0.8, 0.05
# A cut between left and right errors follows the skew so far. One between small and large errors lies at the second.
_MAX_OFFSET, _LARGE_ERROR = 0.7, 1.1
# The cap on a parent's square in the score tests, and about their standard deviations if the expert fits.
_MAX_SQUARE, _TEST_SDS = 6, [3, 1.4, 2, 1.4, 3]
# The log odds of a split for each standard deviation from its cut: soft, so that EM can still move it.
_SPLIT_SLOPE = 4
# More experts must gain a nat, and this much for each expert and row.
_GAIN_A_ROW = 3e-4
# One miss is forgiven while fits are cheap: up to so many experts, or the second number on many rows. There only the
# leading search grows past the third.
_CHEAP, _CHEAP_ON_MANY, _RACED = 8, 2, 5


@dataclass(frozen=True)
class Gating:
    """The features on which experts depend: each number and its square, and states. With no `parents`, a constant."""

    parents: Standardised | None = None
    sizes: tuple[int, ...] = ()

    @property
    def _coded(self) -> list[int]:
        return [
            size for at, size in enumerate(self.sizes) if sum(self.sizes[: at + 1]) <= _MAX_STATE_FEATURES
        ]

    @property
    def numbers(self) -> int:
        """The number of continuous parents."""
        return len(self.parents.scales) if self.parents else 0

    @property
    def precisions(self) -> np.ndarray:
        """The (3, 1, feature) precisions of the prior."""
        numbers, states = self.numbers, sum(len(one_hot(np.zeros(1), size)) for size in self._coded)
        return np.array([_INTERCEPT, *[_SLOPE] * numbers, *[_BEND] * numbers, *[_STATE] * states]).T[:, None]

    def __call__(self, inputs: Inputs) -> np.ndarray:
        rows = [np.ones((1, inputs.rows))]
        if self.parents:
            t = np.clip(self.parents(inputs), -_PARENT_REACH, _PARENT_REACH)
            rows += [t, (t**2 - 1) / 2, *map(one_hot, inputs.codes, self._coded)]
        return np.concatenate(rows)


def _bounded(log_sds: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(log_sds, _LOG_SDS[0]), _LOG_SDS[1])


@dataclass(frozen=True)
class Experts:
    """A mixture of experts for the residuals of a `regression`."""

    regression: Regression
    gating: Gating
    coefs: np.ndarray

    def _components(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centre, spread = self.regression.locate(inputs)
        logits, means, log_sds = self.coefs @ self.gating(inputs)
        return logits, centre + spread * means, spread * np.exp(_bounded(log_sds))

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        (logits, means, sds), scale = self._components(inputs), self.regression.scale
        joint = logits - 0.5 * ((scale(x) - means) / sds) ** 2 - np.log(sds)
        return softmax(joint)[1] - softmax(logits)[1] + scale.log_slope(x) - LOG_ROOT_TWO_PI

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        logits, means, sds = self._components(inputs)
        return normal_masses(self.regression.scale(edges), softmax(logits)[0], means, sds)


class _EStep(NamedTuple):
    """The weighted first and second derivatives in each value, (expert, row) responsibilities, and the fit."""

    gradient: np.ndarray
    curvature: np.ndarray
    responsibilities: np.ndarray
    log_likelihood: float


@dataclass(frozen=True)
class _Rows:
    """What EM works on, in single precision: that halves the time, and its rounding is far below any fit's noise.

    Attributes
    ----------
    residuals, weights : ndarray, (row,)
    features, numbers : ndarray, (feature, row)
        All features, and those that are the continuous parents.
    products : ndarray, (pair, row)
        Of each pair of features, so that all Gram matrices come from one matrix product.
    pairs : ndarray of int, (feature, feature)
        The place of each product.
    precisions : ndarray, (3, 1, feature)
    """

    residuals: np.ndarray
    weights: np.ndarray
    features: np.ndarray
    numbers: np.ndarray
    products: np.ndarray
    pairs: np.ndarray
    precisions: np.ndarray

    @classmethod
    def of(cls, regression: Regression, gating: Gating, sample: Sample) -> "_Rows":
        residuals = regression.residuals(sample.x).clip(-_MAX_RESIDUAL, _MAX_RESIDUAL).astype(np.float32)
        weights, features = sample.weights.astype(np.float32), gating(sample.inputs).astype(np.float32)
        (first, second), pairs = np.triu_indices(len(features)), np.empty((len(features),) * 2, np.intp)
        pairs[first, second] = pairs[second, first] = np.arange(len(first))
        numbers, products = features[1 : 1 + gating.numbers], features[first] * features[second]
        return cls(residuals, weights, features, numbers, products, pairs, gating.precisions)

    def values(self, coefs: np.ndarray) -> np.ndarray:
        """Return the logits, means and log sds. With only an intercept, one column serves for all rows."""
        flat = coefs.reshape(-1, len(self.features)).astype(np.float32)
        return (flat @ self.features if len(self.features) > 1 else flat).reshape(3, coefs.shape[1], -1)

    def e_step(self, values: np.ndarray, given: np.ndarray | None = None) -> _EStep:
        """Differentiate the expected complete log-likelihood, under its own responsibilities or those `given`."""
        log_sds = _bounded(values[LOG_SD])
        precision = np.exp(-log_sds)
        errors = (self.residuals - values[MEAN]) * precision
        squares = errors * errors
        gates, log_norm = softmax(values[GATE])
        responsibilities, log_joint = softmax(values[GATE] - log_sds - 0.5 * squares)
        responsibilities = responsibilities if given is None else given
        gradient, curvature = np.empty((2, 3, *errors.shape), np.float32)
        counted, expected = responsibilities * self.weights, gates * self.weights
        np.subtract(counted, expected, out=gradient[GATE])
        # The second part keeps a step short where a gate is sure and wrong.
        np.add(expected * (1 - gates), 0.5 * np.abs(gradient[GATE]), out=curvature[GATE])
        scaled = counted * precision
        np.multiply(scaled, errors, out=gradient[MEAN])
        np.multiply(scaled, precision, out=curvature[MEAN])
        squares *= counted
        np.subtract(squares, counted, out=gradient[LOG_SD])
        np.add(squares, counted, out=curvature[LOG_SD])
        fit = float((self.weights * (log_joint - log_norm)).sum(dtype=float))
        return _EStep(gradient, curvature, responsibilities, fit)

    def hessians(self, curvature: np.ndarray) -> np.ndarray:
        """Return the (3, expert, feature, feature) penalised Gram matrices."""
        sums = (curvature.reshape(-1, len(self.weights)) @ self.products.T).astype(float)
        sums, diagonal = sums.reshape(3, curvature.shape[1], -1), self.pairs.diagonal()
        # The factor covers single precision's rounding, which could leave a sharp expert's matrix indefinite.
        sums[..., diagonal] = sums[..., diagonal] * (1 + 1e-5) + self.precisions
        return sums[..., self.pairs]


def _fit(rows: _Rows, coefs: np.ndarray, start: np.ndarray | None, steps: int) -> np.ndarray:
    """Run penalised EM, whose M-step is one Newton step in each block. It begins with responsibilities `start`."""
    count = coefs.shape[1]
    # Each gate steps as if the others stood still, which overshoots most when they are few.
    damping = np.array([1 - 1 / max(count, 2) ** 1.5, 1.0, 1.0])[:, None, None]
    last, stride, plain = -np.inf, 0.0 * coefs, coefs
    for turn in range(steps):
        found = rows.e_step(rows.values(coefs), start if turn < 2 else None)
        objective = found.log_likelihood - 0.5 * float((rows.precisions * coefs**2).sum())
        if turn > 3 and objective < last and stride.any():
            # The momentum has overshot.
            coefs, stride = plain, 0.0 * stride
            continue
        if turn > 3 and objective - last < _ENOUGH + _ENOUGH_A_ROW * len(rows.weights):
            break
        sums = found.gradient.reshape(3 * count, -1) @ rows.features.T
        gradient = sums.reshape(coefs.shape) - rows.precisions * coefs
        widening = (_PRIOR_SPREAD / count) ** 2 * np.exp(-2 * _bounded(coefs[LOG_SD, :, 0]))
        gradient[LOG_SD, :, 0] += np.minimum(widening, found.responsibilities @ rows.weights)
        step = damping * np.linalg.solve(rows.hessians(found.curvature), gradient[..., None])[..., 0]
        step /= np.maximum(1.0, np.abs(step).max(axis=2, keepdims=True) / _LONGEST_STEP)
        stride = step + _MOMENTUM * stride if turn > 2 else step
        last, plain, coefs = objective, coefs + step, coefs + stride
    return coefs


def _held_out(
    rows: _Rows, coefs: np.ndarray, found: _EStep, bounds: Sequence[tuple[int, np.ndarray]]
) -> np.ndarray:
    """Return the log density of each residual one Newton step away from its row: approximate leave-one-out.

    The mixture is truncated to its `bounds`: each a sign, +1 for a lower one, and the (row,) residuals there.
    """
    several, (first, second) = coefs.shape[1] > 1, np.triu_indices(len(rows.features))
    covariances = np.linalg.inv(rows.hessians(found.curvature))[..., first, second] * np.where(
        first == second, 1, 2
    )
    variances = covariances.astype(np.float32).reshape(-1, len(first)) @ rows.products
    variances = np.maximum(variances, 0.0).reshape(found.gradient.shape) * (
        _LEVERAGE_FACTOR if several else 1.0
    )
    leverage = variances * found.curvature
    logits, means, log_sds = rows.values(coefs) - variances * found.gradient / (
        1 - np.minimum(leverage, _MAX_LEVERAGE)
    )
    precision = np.exp(-(log_sds := _bounded(log_sds)))
    gates, log_norm = softmax(logits)
    logs = softmax(logits - 0.5 * ((rows.residuals - means) * precision) ** 2 - log_sds)[1] - log_norm
    inside = np.ones(len(logs))
    for sign, bound in bounds:
        beyond = sign * (bound - means) * precision
        near = np.flatnonzero(beyond > -4)
        inside -= np.bincount(near % len(logs), gates.ravel()[near] * ndtr(beyond.ravel()[near]), len(logs))
    penalty = _SEARCH_PENALTY * several * np.minimum(leverage, 1).sum() / rows.weights.sum()
    return logs - LOG_ROOT_TWO_PI - np.log(np.maximum(inside, _LEAST_INSIDE)) - penalty


def _best_cut(errors: np.ndarray, weights: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return how far each row lies to one side of the cut that would mend most of one expert's misfit.

    The cut is between left and right errors, between small and large ones, or across one of the parents' `numbers`.
    Each is judged by score tests on the Hermite polynomials that it could follow, in nats a row.
    """
    weights, excess = weights / weights.sum(), errors * errors - 1
    skew, kurtosis = weights @ (errors * (excess - 2)), weights @ (excess * (excess - 4) - 2)
    gains = [skew**2 / 12 + min(kurtosis, 0) ** 2 / 48, max(kurtosis, 0) ** 2 / 48]
    sides = [errors - min(max(float(skew), -_MAX_OFFSET), _MAX_OFFSET), np.abs(errors) - _LARGE_ERROR]
    for t in numbers:
        t = t - weights @ t
        t /= np.sqrt(weights @ t**2) + 1e-9
        bend = np.minimum(t * t, _MAX_SQUARE) - 1
        # A wave or a bend in the mean, a bend or a slope in the variance, and a slope in the skew; each over its sd.
        tests = np.array([errors * t * bend, errors * bend, excess * bend, excess * t, errors * excess * t])
        gains.append(0.5 * float(((tests @ weights / _TEST_SDS) ** 2).sum()))
        sides.append(t)
    return sides[int(np.argmax(gains))]


def _split(
    rows: _Rows, coefs: np.ndarray, responsibilities: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cut the heaviest experts softly in two until there are `count`; return the coefficients and responsibilities."""
    chosen = np.argsort(-(responsibilities @ rows.weights), kind="stable")[: count - len(responsibilities)]
    _, means, log_sds = rows.values(coefs[:, chosen])
    errors = np.clip((rows.residuals - means) * np.exp(-_bounded(log_sds)), -_ERROR_REACH, _ERROR_REACH)
    sides = [
        _best_cut(*expert, rows.numbers)
        for expert in zip(errors, responsibilities[chosen] * rows.weights + 1e-12)
    ]
    halves = responsibilities[chosen] * expit(_SPLIT_SLOPE * np.clip(sides, -_ERROR_REACH, _ERROR_REACH))
    coefs, responsibilities = coefs.copy(), responsibilities.copy()
    coefs[GATE, chosen, 0] -= np.log(2)
    responsibilities[chosen] -= halves
    return np.concatenate([coefs, coefs[:, chosen]], axis=1), np.concatenate([responsibilities, halves])


class Search(NamedTuple):
    """Mixtures of up to `most` experts for a `regression`. One expert has this `penalty`, as in `Candidate`."""

    regression: Regression
    gating: Gating
    most: int
    penalty: float


def _growing(search: Search, sample: Sample, support: tuple[float, float]) -> Iterator[Candidate]:
    """Yield mixtures of ever more experts, until more of them no longer help."""
    (regression, gating, most, penalty), many = search, len(sample.x) > MANY_ROWS
    rows, log_jacobians = _Rows.of(regression, gating, sample), regression.log_jacobians(sample.x)
    bounds = [(sign, regression.residuals(end)) for sign, end in zip((1, -1), support) if np.isfinite(end)]
    coefs, start, best, misses = np.zeros((3, 1, len(rows.features))), None, -np.inf, 0
    for count, following in zip(COUNTS, (*COUNTS[1:], np.inf)):
        coefs = _fit(rows, coefs, start, _FIRST_STEPS if count == 1 else _STEPS_ON_MANY if many else _STEPS)
        found = rows.e_step(rows.values(coefs))
        logs = _held_out(rows, coefs, found, bounds) + log_jacobians
        yield Candidate(Experts(regression, gating, coefs), logs, penalty + (count > 1) * count / 2)
        score = sample.weights @ logs
        misses += score < best + 1 + _GAIN_A_ROW * count * sample.size
        forgiven = count <= (_CHEAP_ON_MANY if many else _CHEAP)
        if misses > forgiven or following > min(most, sample.size / _ROWS_AN_EXPERT):
            return
        best, (coefs, start) = max(best, score), _split(rows, coefs, found.responsibilities, int(following))


def grow_experts(searches: Sequence[Search], sample: Sample, support: tuple[float, float]) -> list[Candidate]:
    """Run the searches side by side, and return every stage."""
    growing = [_growing(search, sample, support) for search in searches]
    candidates: list[Candidate] = []
    for count in COUNTS:
        latest = [(run, found) for run in growing if (found := next(run, None)) is not None]
        candidates += [found for _, found in latest]
        if count >= _RACED and len(sample.x) > MANY_ROWS:
            latest = sorted(latest, key=lambda pair: sample.weights @ pair[1].held_out)[-1:]
        growing = [run for run, _ in latest]
    return candidates
