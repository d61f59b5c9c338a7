"""Mixtures of Gaussian experts for a regression's residuals, grown by splitting while held-out rows gain."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtr

from ..softmax import softmax
from .features import Standardised, one_hot
from .pilot import LOG_ROOT_TWO_PI, Candidate, normal_masses
from .regression import MIN_SPREAD, Regression
from .sample import Inputs, Sample

GATE, MEAN, LOG_SD = range(3)
# Prior precision of the (gate, mean, log sd) coefficients of each kind of feature.
_INTERCEPT, _SLOPE, _BEND, _STATE = (0.05, 0.01, 0.2), (0.1, 1.0, 15.0), (0.5, 30.0, 300.0), (0.4, 3.0, 20.0)
# One-step estimates treat a row's expert as known, so they fall short of its true pull on a mixture.
_PULL = 1.5
# Nats a degree of freedom for what they also miss: that the rows chose where the experts were split.
_SEARCH_PRICE = 0.25
_MANY_ROWS = 2500
_COUNTS = (2, 3, 5, 8, 12, 18)
_MAX_STATE_FEATURES = 40


class Gating:
    """The features on which experts depend; with no `parents`, only an intercept."""

    def __init__(self, parents: Standardised | None, sizes: tuple[int, ...] = ()) -> None:
        self.parents = parents
        self.codes = [at for at in range(len(sizes)) if sum(sizes[: at + 1]) <= _MAX_STATE_FEATURES]
        self.slopes = 0 if parents is None else len(parents.scales)
        states = sum(len(one_hot(np.zeros(1), sizes[at])) for at in self.codes)
        self.precisions = np.array(
            [_INTERCEPT] + [_SLOPE] * self.slopes + [_BEND] * self.slopes + [_STATE] * states
        ).T

    def __call__(self, inputs: Inputs) -> np.ndarray:
        rows = [np.ones((1, inputs.rows))]
        if self.parents is not None:
            t = np.clip(self.parents(inputs), -4, 4)
            rows += [t, (t**2 - 1) / 2, *(one_hot(inputs.codes[at], inputs.sizes[at]) for at in self.codes)]
        return np.concatenate(rows)


class Experts:
    """A mixture whose log weights, means and log sds are linear in features: `coefs` is (3, expert, feature)."""

    def __init__(self, base: Regression, gating: Gating, coefs: np.ndarray) -> None:
        self.base, self.gating, self.coefs = base, gating, coefs

    def _components(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centre, spread = self.base.locate(inputs)
        logits, means, log_sds = self.coefs @ self.gating(inputs)
        return logits, centre + spread * means, spread * np.exp(_bounded(log_sds))

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        logits, means, sds = self._components(inputs)
        joint = logits - 0.5 * ((self.base.scale(x) - means) / sds) ** 2 - np.log(sds)
        return softmax(joint)[1] - softmax(logits)[1] + self.base.scale.log_slope(x) - LOG_ROOT_TWO_PI

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        logits, means, sds = self._components(inputs)
        return normal_masses(self.base.scale(edges), softmax(logits)[0], means, sds)


def _bounded(log_sds: np.ndarray) -> np.ndarray:
    return np.clip(log_sds, math.log(10 * MIN_SPREAD), 6.0)


class _Fitter:
    """Penalised EM in which each M-step is one Newton step for every expert's three blocks at once."""

    def __init__(
        self, base: Regression, gating: Gating, sample: Sample, support: tuple[float, float]
    ) -> None:
        self.base, self.gating, self.support = base, gating, support
        # Single precision halves the time, and its rounding is far below the noise of any fit.
        self.y, self.weights, self.features = (
            values.astype(np.float32)
            for values in (np.clip(base.residuals, -1e4, 1e4), sample.weights, gating(sample.inputs))
        )
        size = len(self.features)
        first, second = np.triu_indices(size)
        products = self.features[first] * self.features[second]
        live = np.flatnonzero(products.any(axis=1))
        # Products of features, once: every block's Gram matrix is then a row of one matrix product.
        self.products = products[live]
        self.pairs = np.zeros((size, size), dtype=np.intp)
        self.pairs[first[live], second[live]] = self.pairs[second[live], first[live]] = np.arange(
            1, len(live) + 1
        )
        self.upper = first[live], second[live]
        self.penalty = gating.precisions[:, None, :, None] * np.eye(size)

    def _values(self, coefs: np.ndarray) -> np.ndarray:
        """Return the (3, expert, row) logits, means and log sds."""
        flat = coefs.reshape(-1, len(self.features)).astype(np.float32)
        values = flat * self.features if len(self.features) == 1 else flat @ self.features
        return values.reshape(3, coefs.shape[1], -1)

    def _inverse(self, curvature: np.ndarray) -> np.ndarray:
        """Invert the penalised Gram matrices for (3, expert, row) weights."""
        blocks = curvature.shape[:2]
        sums = np.zeros((blocks[0] * blocks[1], len(self.products) + 1))
        sums[:, 1:] = curvature.reshape(len(sums), -1) @ self.products.T
        gram = sums[:, self.pairs].reshape(*blocks, *self.pairs.shape)
        # The factor covers single precision's rounding, which could leave a sharp expert's matrix indefinite.
        return np.linalg.inv(gram * (1 + 1e-5 * np.eye(len(self.pairs))) + self.penalty)

    def _scores(
        self, values: np.ndarray, given: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Return each row's weighted gradient and curvature for (3, expert, row) values, its shares, and the fit."""
        log_sds = _bounded(values[LOG_SD])
        precision = np.exp(-log_sds)
        errors = (self.y - values[MEAN]) * precision
        squares = errors * errors
        gates, log_norm = softmax(values[GATE])
        shares, log_joint = softmax(values[GATE] - 0.5 * squares - log_sds)
        shares = shares if given is None else given
        gradient, curvature = np.empty_like(values), np.empty_like(values)
        counted = shares * self.weights
        np.subtract(counted, gates * self.weights, out=gradient[GATE])
        curvature[GATE] = gates * (1 - gates) * self.weights + 0.5 * np.abs(gradient[GATE])
        scaled = counted * precision
        np.multiply(scaled, errors, out=gradient[MEAN])
        np.multiply(scaled, precision, out=curvature[MEAN])
        squares *= counted
        np.subtract(squares, counted, out=gradient[LOG_SD])
        np.add(squares, counted, out=curvature[LOG_SD])

        return gradient, curvature, shares, float((self.weights * (log_joint - log_norm)).sum(dtype=float))

    def fit(
        self, coefs: np.ndarray, start: np.ndarray | None, steps: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return coefficients, each row's shares and its held-out log density. Begin with shares `start`."""
        precisions, count = self.gating.precisions[:, None], coefs.shape[1]
        damping = np.array([1 - 1 / max(count, 2) ** 1.5, 1.0, 1.0])[:, None, None]
        last, stride, previous = -np.inf, 0.0 * coefs, coefs
        for turn in range(steps):
            guided = start is not None and turn < 2
            gradient, curvature, shares, fit = self._scores(self._values(coefs), start if guided else None)
            fit -= 0.5 * float((precisions * coefs**2).sum())
            if turn > 3 and fit < last and stride.any():
                coefs, stride = previous, 0.0 * stride
                continue
            inverse = self._inverse(curvature)
            if turn > 4 and fit - last < 0.02 + 2e-5 * len(self.y):
                break
            sums = gradient.reshape(-1, len(self.y)) @ self.features.T
            pull = sums.reshape(coefs.shape) - precisions * coefs
            # One row of prior spread keeps an expert from closing in on a few points.
            crowding = (0.3 / count) ** 2 * np.exp(-2 * _bounded(coefs[LOG_SD, :, 0]))
            pull[LOG_SD, :, 0] += np.minimum(crowding, shares @ self.weights)
            step = damping * (inverse @ pull[..., None])[..., 0]
            step /= np.maximum(1.0, np.abs(step).max(axis=2, keepdims=True) / [[[3.0]], [[30.0]], [[1.0]]])
            # Momentum, dropped whenever it overshoots, more than halves the steps that EM needs.
            stride = step + (0.6 * stride if turn > 2 else 0.0)
            last, previous, coefs = fit, coefs + step, coefs + stride
        values = self._values(coefs)
        gradient, curvature, shares, _ = self._scores(values)
        first, second = self.upper
        packed = self._inverse(curvature)[..., first, second] * np.where(first == second, 1, 2)
        variances = packed.astype(np.float32).reshape(-1, len(self.products)) @ self.products
        leverage = np.maximum(variances, 0.0).reshape(values.shape) * (_PULL if count > 1 else 1.0)
        values -= leverage * gradient / np.maximum(1 - leverage * curvature, 0.2)
        price = _SEARCH_PRICE * (count > 1) * np.minimum(leverage * curvature, 1).sum()
        return coefs, shares, self._log_density(values) - price / self.weights.sum()

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        log_sds = _bounded(values[LOG_SD])
        precision = np.exp(-log_sds)
        gates, log_norm = softmax(values[GATE])
        joint = softmax(values[GATE] - 0.5 * ((self.y - values[MEAN]) * precision) ** 2 - log_sds)[1]
        inside = np.ones(len(self.y))
        for bound, sign in zip(self.support, (1, -1)):
            if np.isfinite(bound):
                beyond = sign * (self.base.held_out(bound) - values[MEAN]) * precision
                near = np.flatnonzero((beyond > -3).any(axis=0))
                inside[near] -= (gates[:, near] * ndtr(beyond[:, near])).sum(axis=0)
        return joint - log_norm - LOG_ROOT_TWO_PI + self.base.log_slopes - np.log(np.maximum(inside, 0.05))

    def split(self, coefs: np.ndarray, shares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Cut the heaviest experts in two, until there are `count`, where their rows are least Gaussian."""
        _, means, log_sds = self._values(coefs)
        errors = (self.y - means) * np.exp(-_bounded(log_sds))
        parents = self.features[1 : 1 + self.gating.slopes]
        chosen = np.argsort(-(shares @ self.weights), kind="stable")[: count - len(shares)]
        shares, halves = shares.copy(), []
        for expert in chosen:
            weights, error = shares[expert] * self.weights + 1e-12, np.clip(errors[expert], -5, 5)
            weights /= weights.sum()
            shape = error * error - 1
            # How far the residuals are from a bell, in each way that a split could mend, in nats a row.
            skew, kurtosis = weights @ (error * (shape - 2)), weights @ (shape * (shape - 4) - 2)
            gains = [skew**2 / 12 + min(kurtosis, 0) ** 2 / 48, max(kurtosis, 0) ** 2 / 48]
            sides = [error - min(max(float(skew), -0.7), 0.7), np.abs(error) - 1.1]
            for t in parents:
                t = t - weights @ t
                t /= np.sqrt(weights @ t**2) + 1e-9
                bend = np.minimum(t * t, 6) - 1
                misfit = [
                    error * t * bend / 3,
                    error * bend / 1.4,
                    shape * bend / 2,
                    shape * t / 1.4,
                    error * shape * t / 3,
                ]
                gains.append(0.5 * float(((np.array(misfit) @ weights) ** 2).sum()))
                sides.append(t)
            upper = 1 / (1 + np.exp(-4 * np.clip(sides[int(np.argmax(gains))], -5, 5)))
            halves.append(shares[expert] * upper)
            shares[expert] -= halves[-1]
        coefs = coefs.copy()
        coefs[GATE, chosen, 0] -= np.log(2)
        return np.concatenate([coefs, coefs[:, chosen]], axis=1), np.concatenate([shares, halves])


def _growing(
    base: Regression, gating: Gating, sample: Sample, support: tuple[float, float], most: int
) -> Iterator[Candidate]:
    """Yield mixtures of one to `most` experts, until more of them no longer help."""
    fitter, large = _Fitter(base, gating, sample, support), len(sample.x) > _MANY_ROWS
    coefs, shares, held_out = fitter.fit(np.zeros((3, 1, len(fitter.features))), None, steps=5)
    doubt = 1.5 * (not base.scale.linear) + 2.0 * (base.spread_design is not None)
    doubt += 2.0 * (gating.parents is not None)
    doubt += 0.5 * any(not scale.linear for scale in base.design.trend.scales)
    yield Candidate(Experts(base, gating, coefs), held_out, doubt)
    best, misses = sample.weights @ held_out, 0
    for count in _COUNTS:
        if count > most or sample.size < 12 * count:
            return
        coefs, shares, held_out = fitter.fit(*fitter.split(coefs, shares, count), steps=14 if large else 20)
        yield Candidate(Experts(base, gating, coefs), held_out, doubt + 0.5 * count)
        score = sample.weights @ held_out
        misses += score < best + 1 + 3e-4 * count * sample.size
        if misses > (count <= (2 if large else 8)):
            return
        best = max(best, score)


def grow_experts(
    runs: Sequence[tuple[Regression, Gating, int]], sample: Sample, support: tuple[float, float]
) -> list[Candidate]:
    """Grow a mixture for each (regression, gating, most experts) side by side, and return every stage.

    With many rows, where time counts and averaging gains little, only the leader grows past five experts.
    """
    growing = [_growing(base, gating, sample, support, most) for base, gating, most in runs]
    candidates: list[Candidate] = []
    for count in (1, *_COUNTS):
        latest = [(run, found) for run in growing if (found := next(run, None)) is not None]
        candidates += [found for _, found in latest]
        if count >= 5 and len(sample.x) > _MANY_ROWS:
            latest = sorted(latest, key=lambda pair: sample.weights @ pair[1].held_out)[-1:]
        growing = [run for run, _ in latest]
    return candidates
