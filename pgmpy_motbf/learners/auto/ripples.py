"""Finding the parents along which a smooth fit misses a finer pattern, such as many cycles."""

import numpy as np

from .sample import Sample

# Half-waves along a parent, and the rows that each needs.
_COUNTS, _ROWS_A_WAVE = (16, 32, 64, 128, 256), 4
# The nats that finer waves must gain, in all and for each row: they also cost a table many cells.
_DOUBT, _DOUBT_A_ROW = 5.0, 0.02
# Residuals are clipped at this many standard deviations, so that no wild row passes for a pattern.
_CLIP = 3.0


def ripple_price(sample: Sample) -> float:
    """Return the nats by which a fit with finer waves must beat the smooth one."""
    return _DOUBT + _DOUBT_A_ROW * sample.size


def missed_ripples(sample: Sample, residuals: np.ndarray, most: int) -> dict[int, int]:
    """Return, by their places, the half-waves that continuous parents need to follow (output, row) `residuals`.

    Two bins stand for each half-wave, and Mallows's Cp judges their means. There are `most` half-waves in all.
    """
    errors, weights = residuals.clip(-_CLIP, _CLIP), sample.weights
    errors = errors - np.average(errors, axis=1, weights=weights)[:, None]
    variance = np.average((errors**2).sum(axis=0), weights=weights)

    def gain(values: np.ndarray, count: int) -> float:
        bins = np.linspace(values.min(), values.max(), 2 * count + 1)[1:-1].searchsorted(values)
        rows = np.bincount(bins, weights)
        sums = np.array([np.bincount(bins, weights * own) for own in errors])[:, rows > 0]
        return float((sums**2 / rows[rows > 0]).sum() / (2 * variance + 1e-300) - sums.shape[1])

    ripples: dict[int, int] = {}
    for at, values in enumerate(sample.inputs.numbers):
        room = min(most, sample.size / _ROWS_A_WAVE) - sum(ripples.values())
        gains = {count: gain(values, count) for count in _COUNTS if count <= room}
        if gains and max(gains.values()) > ripple_price(sample):
            ripples[at] = max(gains, key=gains.__getitem__)
    return ripples
