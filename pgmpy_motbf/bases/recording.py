"""How the values of a continuous variable are written down."""

from dataclasses import dataclass
from typing import Any

import numpy as np

# A value this close to a step, in units, is on it: 0.3 / 0.1 is not quite 3.
_SLACK = 1e-6
# An atom that has no step competes for the mode as if it were spread over this part of the standard deviation.
_ATOM_WIDTH = 0.1

ROUNDING_SD = 12**-0.5
"""The standard deviation that rounding to a unit of one can hide: that of a uniform."""


@dataclass(frozen=True)
class Recording:
    """The steps and repeated values of a continuous variable.

    A variable with a `unit` is its density's value rounded to the nearest step, so the probability of
    a step is the integral over the half unit on each side of it.

    Parameters
    ----------
    unit : float
        The distance between possible values, or 0 for a real number.
    origin : float
        One of the possible values.
    atoms : tuple of float
        Values, in order, that hold a probability of their own and not a density.
    cut : (bool, bool)
        Whether the true distribution goes on below, and above, the domain.

    Examples
    --------
    >>> counts = Recording(unit=1.0)
    >>> float(counts.round(2.6)), float(counts.boundary(2.0, inclusive=True))
    (3.0, 2.5)
    """

    unit: float = 0.0
    origin: float = 0.0
    atoms: tuple[float, ...] = ()
    cut: tuple[bool, bool] = (False, False)

    def atom_width(self, sd: float) -> float:
        """Return the width over which an atom's probability counts as a density."""
        return self.unit or _ATOM_WIDTH * sd or 1.0

    def round(self, x: np.ndarray) -> np.ndarray:
        """Return the value that is recorded for each `x`."""
        if not self.unit:
            return x
        count = np.round((x - self.origin) / self.unit)
        steps = self.origin + self.unit * count
        # Dropping the binary dust makes 3 * 0.1 equal to a typed 0.3.
        steps = np.round(steps, max(0, 9 - int(np.log10(self.unit)))) if self.unit % 1 else steps
        return np.where(np.isin(x, self.atoms), x, np.where(count == 0, self.origin, steps)) + 0.0

    def steps_within(self, lower: Any, upper: Any) -> tuple[Any, Any]:
        """Return the least and greatest values that can be recorded from `lower` to `upper`."""
        if not self.unit:
            return lower, upper
        half = self.unit / 2
        first, last = (
            self.boundary(lower, inclusive=False) + half,
            self.boundary(upper, inclusive=True) - half,
        )
        return np.clip(first, lower, None), np.clip(last, None, upper)

    def boundary(self, x: Any, inclusive: bool) -> Any:
        """Return the point below which values are recorded as under `x` (or equal, if `inclusive`)."""
        if not self.unit:
            return x
        steps = (x - self.origin) / self.unit
        last = np.floor(steps + _SLACK) if inclusive else np.ceil(steps - _SLACK) - 1
        return self.origin + self.unit * (last + 0.5)


REAL = Recording()
