"""Means and spreads of densities on a basis, and telling when a cut tail leaves them undefined."""

import numpy as np

from .basis import Basis

RARE = 1e-3
"""Probabilities under this are checked in relative terms."""

# A moment that diverges gets as much from each decade of probability as from the last, so about a fifth or more
# of it lies past this share of the decades. One with half that share is wrong by a few percent.
_FAR_DECADES, _MAX_FAR_SHARE = 0.78, 0.1
# The least probability that counts as the end of a tail, and the most that counts as far.
_DEEPEST, _LEAST_DEPTH = 1e-19, 1e-5
# Cells of a heavy tail grow by far more than this.
_HEAVY = 30


def means(basis: Basis, coefs: np.ndarray) -> np.ndarray:
    """Return the means of normalised (..., function) densities."""
    check_moment(basis, coefs, 1)
    centre, moments = basis.first_moments
    return centre + coefs @ moments


def rough_moments(basis: Basis, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations within the domain, whatever lies beyond it."""
    centre, moments = basis.first_moments
    mean = coefs @ moments
    return centre + mean, np.sqrt(np.maximum(coefs @ basis.moments(2, centre) - mean**2, 0.0))


def far_share(basis: Basis, coefs: np.ndarray, power: int) -> np.ndarray:
    """Return the share of an absolute moment that lies in the last decades of probability before a cut."""
    masses = np.abs(coefs * basis.integrals)[..., : basis.smooth_size]
    distances = np.abs(basis.first_moments[1] / basis.integrals)
    parts = np.abs(coefs * basis.integrals) * (distances / distances.max()) ** power
    far = np.zeros(masses.shape, dtype=bool)
    for step, cut in zip((1, -1), basis.recording.cut):
        tails = masses[..., ::step].cumsum(axis=-1)
        last = np.where(tails > 0, tails, 1.0).min(axis=-1, keepdims=True)
        far |= (
            cut & (tails < np.minimum(np.maximum(last, _DEEPEST) ** _FAR_DECADES, _LEAST_DEPTH))[..., ::step]
        )
    return (parts[..., : basis.smooth_size] * far).sum(axis=-1) / np.maximum(parts.sum(axis=-1), 1e-300)


def has_moment(basis: Basis, coefs: np.ndarray, power: int) -> bool:
    """Whether a moment of normalised (..., function) densities has stopped growing where the tails are cut."""
    widths = np.diff(basis.edges)
    if not any(basis.recording.cut) or widths.max() < _HEAVY * widths.min():
        return True
    return bool((far_share(basis, coefs, power) < _MAX_FAR_SHARE).all())


def check_moment(basis: Basis, coefs: np.ndarray, power: int) -> None:
    """Refuse a moment that normalised (..., function) densities do not have."""
    if not has_moment(basis, coefs, power):
        raise ValueError(
            f"The {('mean', 'variance')[power - 1]} is infinite or undefined, or else rests on tails "
            f"beyond the domain {basis}. Use quantiles (`ppf`) instead."
        )
