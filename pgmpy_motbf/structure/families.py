"""The BIC of one child given its parents, on rows with no empty cell."""

from collections.abc import Sequence
from math import prod

import numpy as np
from scipy.special import ndtr, ndtri, xlogy

from ..learners.censored import NORMAL, Bounded, CensoredRegression, Covariates
from ..learners.softmax import Rows, fit_softmax
from .design import Design
from .variables import Scale, Variable

# The residuals' density is estimated on a grid in their arcsinh, which is wide in the tails.
_STEP = 0.04
_KERNELS = [np.exp(-0.5 * (np.arange(-24, 25) * _STEP / width) ** 2) for width in (0.06, 0.2)]
_SHAPE_PARAMETERS = 2
_RIDGE = 0.04
# Keeps the normal score of a wild value finite.
_TAIL = 1e-9


def family_bic(child: Variable, parents: Sequence[Variable], price: float) -> float:
    """Return the log-likelihood of the best of a few models, less `price` nats for each parameter."""
    rows = len(child.observed)
    if child.bounds is not None:
        return _censored_bic(child.bounds, Design(parents, rows, price))
    if child.scales:
        design = Design(parents, rows, price)
        return max(_density_bic(scale, design, trend) for scale, trend in zip(child.scales, design.trends))
    assert child.codes is not None
    if child.states < 2 or not any(parent.scales for parent in parents):
        return _table_bic(child.codes, child.states, parents, price)
    gain = _softmax_gain(child.lumped, Design(parents, rows, price))
    return _table_bic(child.codes, child.states, (), price) + gain


def _table_bic(codes: np.ndarray, states: int, parents: Sequence[Variable], price: float) -> float:
    """Return the usual BIC of a table of counts."""
    groups = np.zeros(len(codes), dtype=np.intp)
    for parent in parents:
        if parent.codes is not None:
            groups = groups * parent.states + parent.codes
            if groups.max() > len(codes):
                groups = np.unique(groups, return_inverse=True)[1]
    joint, margin = np.unique(groups * states + codes, return_counts=True)[1], np.bincount(groups)
    # A constant tells nothing and is told nothing, but its edges must not be free.
    idle = sum(states < 2 or parent.states < 2 for parent in parents)
    size = (states - 1) * prod(float(max(parent.states, 1)) for parent in parents) + idle
    return float(xlogy(joint, joint).sum() - xlogy(margin, margin).sum() - price * size)


def _density_bic(scale: Scale, design: Design, trend: Sequence[int]) -> float:
    """Return the BIC of ``scale = mean(parents) + spread(parents) * noise``, with noise of any shape."""
    centred = scale.values - scale.values.mean()
    chosen, (fitted,), penalty = design.select(centred[None], trend)
    residuals = centred - fitted
    best = _noise_bic(residuals, design.price)
    sizes = np.abs(residuals)
    # The floor keeps a few rows that are fitted exactly from claiming a spread of zero.
    logs = np.log(sizes + 0.1 * sizes.mean() + 1e-100)
    spreading, (log_spread,), cost = design.select((logs - logs.mean())[None])
    if spreading:
        # The floor flattens the logs, by about this much. Their sum is zero, so there is no Jacobian.
        spread = np.exp(np.clip(1.25 * log_spread, -30, 30))
        best = max(best, _noise_bic(residuals / spread, design.price) - cost - np.log(spread).sum())
    # Hurvich and Tsai's correction, without which small samples favour many features.
    size = len(chosen) + 2
    penalty += size * (size + 1) / max(design.rows - size - 1, 1)
    return float(best + scale.log_slopes.sum() - penalty - design.price * (2 + scale.parameters))


def _censored_bic(bounds: np.ndarray, design: Design) -> float:
    """Return the BIC of a Tobit regression of (2, row) `bounds` on normal scores, less a constant Jacobian."""
    # Least squares on each row's middle score is close to the score test of each feature.
    middles = ndtri(ndtr(bounds).mean(axis=0).clip(_TAIL, 1 - _TAIL))
    chosen, _, penalty = design.select((middles - middles.mean())[None], design.trends[1])
    features = design.centred(chosen)
    x = Covariates.linear(features / features.std(axis=1, keepdims=True))
    fit = CensoredRegression.fit(Bounded(bounds[0], bounds[1], np.ones(design.rows)), x, NORMAL, origin=None)
    return fit.score - penalty - 2 * design.price


def _noise_bic(residuals: np.ndarray, price: float) -> float:
    """Return the better of a Gaussian's log-likelihood and a kernel density's, leaving each row out."""
    rows, variance = len(residuals), residuals @ residuals / len(residuals) + 1e-12
    gaussian = -0.5 * rows * (np.log(2 * np.pi * variance) + 1)
    unit = np.abs(residuals).mean() + 1e-6
    ratios = residuals / unit
    places = np.arcsinh(ratios) / _STEP
    places -= np.floor(places.min())
    cells = places.astype(np.intp)
    # Sharing a row between two cells keeps the score smooth in the residuals.
    upper = np.bincount(cells, places - cells)
    counts = np.r_[np.bincount(cells) - upper, 0.0] + np.r_[0.0, upper]
    fits = []
    for kernel in _KERNELS:
        others = np.maximum(np.convolve(counts, kernel)[24:-24] - 1, 0.0)
        fits.append(counts @ np.log(others / (kernel.sum() * _STEP * rows) + 0.1 / rows))
    jacobian = -rows * np.log(unit) - 0.5 * np.log1p(ratios * ratios).sum()
    return max(gaussian, max(fits) + jacobian - price * _SHAPE_PARAMETERS)


def _softmax_gain(codes: np.ndarray, design: Design) -> float:
    """Return what a softmax regression gains in BIC over the frequencies of the states."""
    counts = np.bincount(codes)
    truth = (codes == np.flatnonzero(counts)[:, None]).astype(float)
    shares = counts[counts > 0] / design.rows
    if len(shares) < 2:
        return -design.price * len(design.trends[0])
    centred = truth[1:] - shares[1:, None]
    whitened = np.linalg.solve(np.linalg.cholesky(centred @ centred.T), centred)
    # Least squares on the indicators is the score test of each feature. It mistakes a steep logistic
    # curve for a wavy one, so the trend alone competes too.
    chosen, _, penalty = design.select(whitened, design.trends[0])
    linear = [feature for feature in chosen if feature in design.trends[0]]
    rivals = {tuple(chosen): penalty, tuple(linear): design.price * len(centred) * len(design.trends[0])}
    fits = [_softmax_fit(truth, design.centred(used)) - cost for used, cost in rivals.items()]
    return float(max(fits) - design.rows * (shares @ np.log(shares)))


def _softmax_fit(truth: np.ndarray, features: np.ndarray) -> float:
    """Return the log-likelihood of (state, row) indicators under a softmax."""
    ones = np.ones(truth.shape[1])
    features = np.vstack([ones, features / features.std(axis=1, keepdims=True)])
    start, logs = np.zeros((len(truth), len(features))), np.log(truth.sum(axis=1))
    start[:, 0] = logs - logs.mean()
    return fit_softmax(
        Rows(features, truth, ones, np.r_[1e-8, np.full(len(features) - 1, _RIDGE)]), start
    ).objective
