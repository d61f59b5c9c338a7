"""What can be said of the tails of a distribution whose domain cuts them off."""

import warnings
from dataclasses import dataclass

import numpy as np

from ..bases import Curves, UnresolvedWarning
from ..engine import Term

SMALL, TAIL_ERROR = 0.02, 0.02
"""A probability under the first comes with a warning if its relative error may pass the second."""


@dataclass(frozen=True, eq=False)
class Posterior(Term):
    """A posterior that was made from laws, and so is accurate only so far.

    Attributes
    ----------
    tail_errors : ndarray, (below or above, edge), optional
        For one variable, the relative error of the probability beyond each edge of its basis.
    """

    tail_errors: np.ndarray | None = None


def warn_unresolved(what: str, probability: float, error: float) -> None:
    """Tell the user that the probability of `what` has this relative error."""
    size = f"may be off by {error:.0%}" if error < 1 else "is small, but may be wholly wrong"
    warnings.warn(
        f"The probability of {what} is given as {probability:.3g}, and {size}. Ask `get_state_probability` "
        "about that event, or give it as evidence: the answer then aims at it.",
        UnresolvedWarning,
        stacklevel=4,
    )


def check_tail(term: Term, curves: Curves, x: np.ndarray, upper: bool) -> None:
    """Warn if the small probability above (or else up to) some `x` is not right in relative terms."""
    (variable,), x = term.variables, x[np.isfinite(x)]
    basis, found = term.basis(variable), (Curves.sf if upper else Curves.cdf)(curves, x)
    errors = np.where(basis.recording.cut[upper] & (found == 0), np.inf, 0.0)
    if isinstance(term, Posterior) and term.tail_errors is not None:
        errors += (found > 0) * np.interp(x, basis.edges, np.minimum(term.tail_errors[int(upper)], 1e6))
    if errors.max(initial=0.0) > TAIL_ERROR:
        at = np.where(errors > TAIL_ERROR, found, -1.0).argmax()
        warn_unresolved(f"{variable!r} {'>' if upper else '<='} {x[at]:.6g}", found[at], errors[at])
