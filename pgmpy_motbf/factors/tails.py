"""What can be said of the tails of a distribution whose domain cuts them off."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..bases import RARE, Curves
from ..engine import Term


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
