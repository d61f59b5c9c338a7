"""The empirical distribution of censored values."""

import numpy as np

# The most self-consistency steps, and the change in a probability that no plot would show.
_MAX_STEPS, _UNSEEN = 1000, 1e-7


def turnbull(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return values and the rows that each stands for, by Turnbull's estimate from (row,) bounds.

    With right censoring alone it is Kaplan and Meier's. Rows that lie past every value are in none of the weights.

    Examples
    --------
    >>> values, weights = turnbull(np.array([1.0, 1.5, 2.0, 3.0]), np.array([1.0, np.inf, 2.0, np.inf]))
    >>> values.tolist(), weights.round(3).tolist()
    ([1.0, 2.0], [1.0, 1.5])
    """
    # Intervals are open on the left. All the mass lies in the innermost ones: a start, and next an end.
    lower = np.where(lower < upper, np.nextafter(lower, np.inf), lower)
    ends = np.concatenate([lower, upper])
    order = np.argsort(ends, kind="stable")
    innermost = np.flatnonzero((order[:-1] < len(lower)) & (order[1:] >= len(lower)))
    starts, stops = ends[order[innermost]], ends[order[innermost + 1]]
    first, last = starts.searchsorted(lower), stops.searchsorted(upper, "right")
    masses = np.full(len(starts), 1 / len(starts))
    for _ in range(_MAX_STEPS):
        below = np.r_[0.0, masses.cumsum()]
        pulls = 1 / (below[last] - below[first]) / len(lower)
        steps = np.bincount(first, pulls, len(below)) - np.bincount(last, pulls, len(below))
        previous, masses = masses, masses * steps.cumsum()[:-1]
        if np.abs(masses - previous).max() < _UNSEEN:
            break
    bounded = (starts > np.finfo(float).min) & np.isfinite(stops)
    return (starts[bounded] + stops[bounded]) / 2, masses[bounded] * len(lower)
