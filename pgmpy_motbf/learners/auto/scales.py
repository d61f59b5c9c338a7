"""Changes of scale under which skewed and heavy-tailed columns look simple."""

import numpy as np

from ...bases import Scale
from .sample import moments, quantiles


def linear_scale(x: np.ndarray, weights: np.ndarray) -> Scale:
    """Return the scale on which a column has mean zero and, unless it is constant, variance one."""
    mean, sd = moments(x, weights)
    return Scale(mean, sd or abs(mean) or 1.0, linear=True)


def candidate_scales(x: np.ndarray, weights: np.ndarray) -> list[Scale]:
    """Return the linear scale, then the log if the column is positive, then scales for skew and long tails."""
    mean, sd = moments(x, weights)
    scales = [linear_scale(x, weights)]
    low, lower, median, upper, high = quantiles(x, weights, [0.01, 0.25, 0.5, 0.75, 0.99])
    if low > 0 and sd > 0.02 * mean:
        scales.append(Scale(0.0, 0.1 * low))
    # Few rows cannot choose among many scales, but a wild value is plain even there.
    if upper > lower and (len(x) >= 50 or sd > 3 * (upper - lower)):
        scales.append(Scale(median, upper - lower))
    if upper > lower and len(x) >= 50:
        for end in low, high:
            reach = end - median
            if abs(reach) > 0.01 * sd:
                scales += [Scale(end + 0.1 * reach, 0.2 * abs(reach)), Scale(end + 0.5 * reach, abs(reach))]
    return scales


def log_scale(scales: list[Scale]) -> Scale:
    """Return the log among `candidate_scales`, or else the linear one."""
    return scales[1] if len(scales) > 1 and scales[1].centre == 0 else scales[0]


def best_scale(
    scales: list[Scale], x: np.ndarray, weights: np.ndarray, features: np.ndarray
) -> tuple[Scale, float]:
    """Return the scale on which (feature, row) `features` explain `x` best, and its score in nats.

    The score uses absolute residuals, so that a few wild values do not decide it.
    """
    targets = np.array([scale(x) for scale in scales])
    targets -= (targets @ weights / weights.sum())[:, None]
    weighted = features * weights
    gram = weighted @ features.T + 1e-6 * np.eye(len(features))
    residuals = targets - np.linalg.solve(gram, weighted @ targets.T).T @ features
    spread = np.abs(residuals) @ weights / weights.sum() + 1e-6 * np.abs(targets).mean(axis=1) + 1e-300
    scores = np.array([weights @ scale.log_slope(x) for scale in scales]) - weights.sum() * np.log(spread)
    # The plainer scale wins unless the data speak against it.
    scores -= [0.0 if scale.linear else 1.0 if scale.centre == 0 else 3.0 for scale in scales]
    return scales[int(scores.argmax())], float(scores.max())
