"""Means and spreads of densities on a basis, and telling when a cut tail leaves them undefined."""

import warnings
from typing import Any

import numpy as np

from .basis import Basis
from .steps import recorded_moments

RARE = 1e-3
"""Probabilities under this are checked in relative terms."""

# A moment that diverges gets as much from each decade of probability as from the last, so about a fifth or more
# of it lies past this share of the decades. One with half that share is wrong by a few percent.
_FAR_DECADES, _MAX_FAR_SHARE, _WARNED_SHARE = 0.78, 0.1, 0.005
# The least probability that counts as the end of a tail, and the most that counts as far.
_DEEPEST, _LEAST_DEPTH = 1e-42, 1e-5
# Cells of a heavy tail grow by far more than this.
_HEAVY = 30


class UnresolvedWarning(UserWarning):
    """A small probability, or a moment of heavy tails, is less accurate than the rest of an answer."""


def means(basis: Basis, coefs: np.ndarray) -> np.ndarray:
    """Return the means of normalised (..., function) densities, as their values are recorded."""
    check_moment(basis, coefs, 1)
    centre, moments = basis.first_moments
    return centre + coefs @ (recorded_moments(basis, 1, centre) if basis.recording.unit else moments)


def rough_moments(basis: Basis, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations within the domain, whatever lies beyond it."""
    centre, moments = basis.first_moments
    mean = coefs @ moments
    return centre + mean, np.sqrt(np.maximum(coefs @ basis.moments(2, centre) - mean**2, 0.0))


def far_tail(last: Any) -> Any:
    """Return the probability of the last decades of a tail that is cut where the `last` is left."""
    return np.minimum(np.maximum(last, _DEEPEST) ** _FAR_DECADES, _LEAST_DEPTH)


def far_share(basis: Basis, coefs: np.ndarray, power: int) -> np.ndarray:
    """Return the share of an absolute moment that lies in the last decades of probability before a cut."""
    masses = np.abs(coefs * basis.integrals)[..., : basis.smooth_size]
    moments = basis.first_moments[1]
    distances = np.abs(moments / basis.integrals - (coefs @ moments)[..., None])
    parts = np.abs(coefs * basis.integrals) * (distances / distances.max()) ** power
    far = np.zeros(masses.shape, dtype=bool)
    for step, cut in zip((1, -1), basis.recording.cut):
        tails = masses[..., ::step].cumsum(axis=-1)
        last = np.where(tails > 0, tails, 1.0).min(axis=-1, keepdims=True)
        far |= (cut & (tails < far_tail(last)))[..., ::step]
    # Where nearly all the mass is on one step, a tail is measured against that step's own spread.
    least = max((basis.recording.unit / 4 / distances.max()) ** power, 1e-300)
    return (parts[..., : basis.smooth_size] * far).sum(axis=-1) / np.maximum(parts.sum(axis=-1), least)


def cut_share(basis: Basis, coefs: np.ndarray, power: int) -> float:
    """Return the largest `far_share` of some (..., function) densities: about what their cut tails take away."""
    if not any(basis.recording.cut) or (widths := np.diff(basis.edges)).max() < _HEAVY * widths.min():
        return 0.0
    return float(far_share(basis, coefs, power).max())


def has_moment(basis: Basis, coefs: np.ndarray, power: int) -> bool:
    """Whether a moment of normalised (..., function) densities has stopped growing where the tails are cut."""
    return cut_share(basis, coefs, power) < _MAX_FAR_SHARE


def check_moment(basis: Basis, coefs: np.ndarray, power: int) -> None:
    """Refuse a moment that normalised (..., function) densities do not have, and warn of one that is in doubt."""
    check_far_share(cut_share(basis, coefs, power), ("mean", "variance")[power - 1], basis, power)


def check_far_share(share: float, name: str, basis: Basis, power: int = 1) -> None:
    """Refuse an expectation of which so large a `share` lies in far tails that it may have no end, or warn of it."""
    if share >= _MAX_FAR_SHARE:
        raise ValueError(
            f"The {name} is infinite or undefined, or else rests on tails beyond the domain {basis}. Use quantiles "
            "(`ppf`) instead."
        )
    if share > _WARNED_SHARE * power:
        message = f"The {name} rests on very far tails, and may be short by {2 * share:.0%}. Quantiles (`ppf`) do not."
        warnings.warn(message, UnresolvedWarning, stacklevel=7)
