"""The BIC of one child given its parents, on rows with no empty cell. A parameter costs `penalty` nats."""

from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, xlogy

from ..learners.censored import NORMAL, Bounded, CensoredRegression, Covariates
from ..learners.softmax import Rows, fit_softmax
from .variables import MAX_STATES, Scale, Variable

# Products of two parents' features that are tried; pairs past this act only through their sum.
_MAX_PRODUCTS = 160
# A feature, or a residual, with less than this part of its variance left is rounding error.
_NEGLIGIBLE = 1e-10
# The residuals' density is estimated on a grid of this step in their arcsinh, which is wide in the tails. A narrow and
# a wide Gaussian kernel reach so many steps. The estimate counts as so many parameters, and is at least so many rows.
_STEP, _KERNEL_STEPS, _KERNEL_PARAMETERS, _KERNEL_FLOOR = 0.04, 24, 2, 0.1
_KERNELS = np.exp(-0.5 * (np.arange(-_KERNEL_STEPS, _KERNEL_STEPS + 1) * _STEP / np.c_[[0.06, 0.2]]) ** 2)
# This part of their mean is added to absolute residuals, so that a few exact fits cannot claim a spread of zero. That
# flattens their logs, by about the second number.
_SPREAD_FLOOR, _FLATTENING = 0.1, 1.25
# The precision of a softmax's standardised slopes: a prior sd of 5 keeps separated classes finite.
_RIDGE = 0.04
# Keeps the normal score of a wild value finite.
_TAIL = 1e-9


class Design(NamedTuple):
    """The (feature, row) `features` of some parents and their products, their `means` and centred Gram matrix.

    Attributes
    ----------
    trends : list of list of int
        For each scale of the child, the features that are always used.
    multiplicity : ndarray, (feature,)
        What the best of a block of features gains by chance: about the log of their number.
    """

    features: np.ndarray
    means: np.ndarray
    gram: np.ndarray
    trends: list[list[int]]
    multiplicity: np.ndarray
    penalty: float

    @classmethod
    def of(cls, parents: Sequence[Variable], rows: int, penalty: float) -> "Design":
        """Return the design of some parents."""
        blocks, trends, room = list[np.ndarray](), list[list[int]]([[], [], []]), _MAX_PRODUCTS
        for parent in parents:
            start = sum(map(len, blocks))
            blocks.append(parent.features)
            for scale, trend in enumerate(trends):
                trend += [start + scale] if parent.scales else range(start, start + len(parent.features))
        for first, second in combinations(parents, 2):
            if (room := room - len(first.factors) * len(second.factors)) >= 0:
                blocks.append((first.factors[:, None] * second.factors).reshape(-1, rows))
        features = np.concatenate([np.empty((0, rows)), *blocks])
        sizes = np.array([len(block) for block in blocks], int)
        # Centring the Gram matrix, and only the chosen features, spares two passes over them all.
        means = features @ np.full(rows, 1 / rows)
        gram = features @ features.T - rows * np.outer(means, means)
        return cls(features, means, gram, trends, np.log(sizes.repeat(sizes)), penalty)

    def centred(self, chosen: Sequence[int]) -> np.ndarray:
        """Return some of the features, less their means."""
        return self.features[list(chosen)] - self.means[list(chosen), None]

    def select(self, targets: np.ndarray, forced: Sequence[int] = ()) -> tuple[list[int], np.ndarray, float]:
        """Forward selection: add features to `forced`, best first, while they pay for themselves in least squares.

        The (target, row) `targets` are centred and, if there are several, uncorrelated and of equal variance. Return
        the chosen features, the (target, row) fitted values, and the total penalty.
        """
        (width, rows), size = targets.shape, len(self.gram)
        cross, left = self.features @ targets.T, self.gram.diagonal().copy()
        floor, total = _NEGLIGIBLE * (left + rows * (self.means**2 + _NEGLIGIBLE)), float((targets**2).sum())
        # Rows of the Cholesky factor of the Gram matrix, and the targets' coordinates along them.
        factor, steps, chosen = np.empty((size, size)), np.empty((size, width)), list[int]()
        waiting, squares, penalty = list(forced), total, self.penalty * width * len(forced)
        while size and len(chosen) < rows / 3 and squares > _NEGLIGIBLE * total:
            if waiting:
                best = waiting.pop(0)
                if left[best] <= floor[best]:
                    continue
            else:
                partial_r2 = (cross**2).sum(axis=1) / np.where(left > floor, left, np.inf) / squares
                gains = -0.5 * (rows - len(chosen) - 2) * width * np.log1p(-np.minimum(partial_r2, 1 - 1e-12))
                best = int((gains - self.multiplicity).argmax())
                if gains[best] <= (cost := self.penalty * width + self.multiplicity[best]):
                    break
                penalty += cost
            at, norm = len(chosen), left[best] ** 0.5
            factor[at] = (self.gram[best] - factor[:at, best] @ factor[:at]) / norm
            steps[at] = cross[best] / norm
            cross -= factor[at, :, None] * steps[at]
            left -= factor[at] ** 2
            squares -= steps[at] @ steps[at]
            chosen.append(best)
        coefs = np.linalg.solve(factor[: len(chosen), chosen], steps[: len(chosen)])
        return chosen, coefs.T.dot(self.centred(chosen)), penalty


def family_bic(child: Variable, parents: Sequence[Variable], penalty: float) -> float:
    """Return the log-likelihood of the best of a few models, less a `penalty` for each parameter."""
    if child.bounds is None and not child.scales and (child.states < 2 or not any(p.scales for p in parents)):
        return _table_bic(child, parents, penalty)
    design = Design.of(parents, len(child.observed), penalty)
    if child.bounds is not None:
        return _censored_bic(child.bounds, design)
    if child.scales:
        return max(_density_bic(scale, design, trend) for scale, trend in zip(child.scales, design.trends))
    return _table_bic(child, (), penalty) + _softmax_gain(child.codes.clip(max=MAX_STATES - 1), design)


def _table_bic(child: Variable, parents: Sequence[Variable], penalty: float) -> float:
    """Return the usual BIC of a table of counts."""
    groups = np.zeros(len(child.codes), dtype=np.intp)
    for parent in (parent for parent in parents if parent.codes is not None):
        groups = groups * parent.states + parent.codes
        if groups.max() > len(groups):
            groups = np.unique(groups, return_inverse=True)[1]
    joint, margin = np.unique(groups * child.states + child.codes, return_counts=True)[1], np.bincount(groups)
    # A constant tells nothing and is told nothing, but its edges must not be free.
    idle = sum(child.states < 2 or parent.states < 2 for parent in parents)
    size = (child.states - 1) * prod(float(max(parent.states, 1)) for parent in parents) + idle
    return float(xlogy(joint, joint).sum() - xlogy(margin, margin).sum() - penalty * size)


def _density_bic(scale: Scale, design: Design, trend: Sequence[int]) -> float:
    """Return the BIC of ``scale = mean(parents) + spread(parents) * noise``, with noise of any shape."""
    centred = scale.values - scale.values.mean()
    chosen, (fitted,), penalty = design.select(centred[None], trend)
    best, sizes = _noise_bic(residuals := centred - fitted, design.penalty), np.abs(residuals)
    logs = np.log(sizes + (_SPREAD_FLOOR * sizes.mean() + 1e-100))
    spreading, (log_spread,), cost = design.select((logs - logs.mean())[None])
    if spreading:
        log_spread = np.clip(_FLATTENING * log_spread, -30, 30)
        best = max(best, _noise_bic(residuals / np.exp(log_spread), design.penalty) - cost - log_spread.sum())
    # Hurvich and Tsai's correction, without which small samples favour many features.
    size = len(chosen) + 2
    penalty += size * (size + 1) / max(len(centred) - size - 1, 1)
    return float(best + scale.log_slopes.sum() - penalty - design.penalty * (2 + scale.parameters))


def _noise_bic(residuals: np.ndarray, penalty: float) -> float:
    """Return the better of a Gaussian's log-likelihood and a kernel density's, leaving each row out."""
    rows, variance = len(residuals), residuals @ residuals / len(residuals) + 1e-12
    gaussian = -0.5 * rows * (np.log(2 * np.pi * variance) + 1)
    ratios = residuals / (unit := np.abs(residuals).mean() + 1e-6)
    places = np.arcsinh(ratios) / _STEP
    places -= np.floor(places.min())
    # Linear binning keeps the score smooth in the residuals.
    upper = np.bincount(cells := places.astype(np.intp), places - cells)
    counts = np.append(np.bincount(cells) - upper, 0.0) + np.append(0.0, upper)
    others = np.array([np.convolve(counts, kernel)[_KERNEL_STEPS:-_KERNEL_STEPS] - 1 for kernel in _KERNELS])
    widths = _KERNELS.sum(axis=1, keepdims=True) * _STEP
    densities = (np.maximum(others, 0.0) / widths + _KERNEL_FLOOR) / rows
    jacobian = -rows * np.log(unit) - 0.5 * np.log1p(ratios * ratios).sum()
    return max(gaussian, (np.log(densities) @ counts).max() + jacobian - penalty * _KERNEL_PARAMETERS)


def _censored_bic(bounds: np.ndarray, design: Design) -> float:
    """Return the BIC of a Tobit regression of (2, row) `bounds` on normal scores, less a constant Jacobian."""
    # Least squares on each row's middle score is close to the score test of each feature.
    middles = ndtri(ndtr(bounds).mean(axis=0).clip(_TAIL, 1 - _TAIL))
    chosen, _, penalty = design.select((middles - middles.mean())[None], design.trends[1])
    features = design.centred(chosen)
    x = Covariates.linear(features / features.std(axis=1, keepdims=True))
    fit = CensoredRegression.fit(Bounded(bounds[0], bounds[1], np.ones(len(middles))), x, NORMAL, origin=None)
    return fit.score - penalty - 2 * design.penalty


def _softmax_gain(codes: np.ndarray, design: Design) -> float:
    """Return what a softmax regression gains in BIC over the frequencies of the states."""
    indicators, trend = 1.0 * (codes == np.flatnonzero(np.bincount(codes))[:, None]), design.trends[0]
    if len(frequencies := indicators.mean(axis=1)) < 2:
        return -design.penalty * len(trend)
    centred, logs, ones = indicators[1:] - frequencies[1:, None], np.log(frequencies), np.ones(len(codes))

    def log_likelihood(used: Sequence[int]) -> float:
        features = design.centred(used)
        features = np.vstack([ones, features / features.std(axis=1, keepdims=True)])
        start = np.c_[logs - logs.mean(), np.zeros((len(logs), len(used)))]
        ridges = [1e-8, *[_RIDGE] * len(used)]
        return fit_softmax(Rows(features, indicators, ones, np.array(ridges)), start).objective

    # Least squares on the whitened indicators is the score test of each feature. It mistakes a steep logistic curve
    # for a wavy one, so the trend alone competes too.
    whitened = np.linalg.inv(np.linalg.cholesky(centred @ centred.T)) @ centred
    chosen, _, penalty = design.select(whitened, trend)
    linear = tuple(feature for feature in chosen if feature in trend)
    rivals = {tuple(chosen): penalty, linear: design.penalty * len(centred) * len(trend)}
    best = max(log_likelihood(used) - cost for used, cost in rivals.items())
    return float(best - len(codes) * (frequencies @ logs))
