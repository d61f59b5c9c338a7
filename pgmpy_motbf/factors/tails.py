"""What can be said of the tails of a distribution whose domain cuts them off."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..bases import Basis, gauss_nodes
from ..engine import Term
from .curves import Curves

RARE = 1e-3
"""Probabilities under this are checked in relative terms."""


class UnresolvedWarning(UserWarning):
    """A probability is smaller than the model resolves, so only its being small can be relied on."""


@dataclass(frozen=True, eq=False)
class Posterior(Term):
    """A posterior in a network of converted CPDs.

    Attributes
    ----------
    shadow : callable
        Returns the same posterior from the CPDs' shadows.
    allowed : float
        The relative difference between the two that is put up with.
    """

    shadow: Callable[[], Term]
    allowed: float

    def __reduce__(self) -> tuple:
        # The shadow holds the whole network.
        return Term, (self.variables, self.axes, self.coefs)


def warn_unresolved(what: str, probability: float) -> None:
    """Tell the user that the probability of `what` has no reliable digits."""
    warnings.warn(
        f"The probability of {what} is below what the model resolves: it is small, but need not be "
        f"{probability:.3g}. A lower `tolerance` reaches further into the tails.",
        UnresolvedWarning,
        stacklevel=4,
    )


def check_tail(term: Term, curves: Curves, x: np.ndarray, upper: bool) -> None:
    """Warn if the probability above (or else up to) some `x` is small and not right in relative terms."""
    (variable,), tail = term.variables, Curves.sf if upper else Curves.cdf
    cut = term.basis(variable).recording.cut[upper]
    if not (cut or isinstance(term, Posterior)):
        return
    x = x[np.isfinite(x)]
    found = tail(curves, x)
    doubtful = cut & (found == 0)
    if isinstance(term, Posterior) and (found < RARE).any():
        shadow = term.shadow()
        other = tail(Curves.of(shadow.basis(variable), shadow.coefs), x)
        doubtful |= (found < RARE) & (np.abs(other - found) > term.allowed * found)
    if doubtful.any():
        at = np.flatnonzero(doubtful)[found[doubtful].argmax()]
        warn_unresolved(f"{variable!r} {'>' if upper else '<='} {x[at]:.6g}", found[at])


@lru_cache(maxsize=256)
def _far_moments(basis: Basis, power: int) -> np.ndarray | None:
    """Return (end, part, function) integrals toward each cut end, or None if the cells there are not wide.

    The parts are the moment from a quarter to half of the way, that from a sixteenth to an eighth, and the
    mass past a sixteenth.
    """
    widths, centre = np.diff(basis.edges), basis.edges[len(basis.edges) // 2]
    ends = [end for end in (0, -1) if basis.recording.cut[end] and widths[end] > 30 * widths.min()]
    if not ends:
        return None
    nodes, weights = (part.ravel() for part in gauss_nodes(basis.edges, basis.degree // 2 + 4))
    index, values = basis.smooth_local(nodes)
    parts = []
    for end in ends:
        way = (nodes - centre) / (basis.edges[end] - centre or np.inf)
        moment = np.abs(nodes - centre) ** power
        for own in (
            moment * (way > 1 / 4) * (way < 1 / 2),
            moment * (way > 1 / 16) * (way < 1 / 8),
            way > 1 / 16,
        ):
            parts.append(np.bincount(index.ravel(), (values * (weights * own)[:, None]).ravel(), basis.size))
    return np.reshape(parts, (len(ends), 3, -1))


def check_moment(basis: Basis, coefs: np.ndarray, power: int) -> None:
    """Refuse a moment of normalised (..., function) densities that still grows where a tail is cut."""
    far = _far_moments(basis, power) if any(basis.recording.cut) else None
    if far is None:
        return
    outer, inner, mass = np.moveaxis(np.tensordot(coefs, far, (-1, -1)), -1, 0)
    bulk = np.diff(basis.edges).min() ** power
    if ((outer > 0.6 * inner) & (mass < RARE) & (outer > 1e-12 * bulk)).any():
        raise ValueError(
            f"The {('mean', 'variance')[power - 1]} is infinite or undefined, or else rests on tails "
            f"beyond the domain {basis}. Use quantiles (`ppf`) instead."
        )
