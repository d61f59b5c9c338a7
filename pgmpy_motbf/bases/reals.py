"""A continuous variable that has no table: its bounds, and changes of scale under which its tails are short."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from .recording import REAL, Recording


class Reals(NamedTuple):
    """The axis of a continuous variable whose law is not a table.

    Attributes
    ----------
    lower, upper : float
        Values that it cannot pass, whatever its parents are; infinite where none is known.
    recording : Recording
    """

    lower: float = -np.inf
    upper: float = np.inf
    recording: Recording = REAL

    def __repr__(self) -> str:
        return f"[{self.lower:.6g}, {self.upper:.6g}]"

    @property
    def domain(self) -> tuple[float, float]:
        """The bounds."""
        return self.lower, self.upper

    def holds(self, x: float) -> bool:
        """Whether a value is within the bounds."""
        return self.lower <= x <= self.upper


class Stretch(NamedTuple):
    """An increasing map that is logarithmic toward each bound, and far from the `centre` if there is none.

    Power laws and poles are smooth on this scale.

    Examples
    --------
    >>> Stretch(0.0, np.inf, 1.0, 1.0).inverse(np.log([0.5, 8.0])).round(9)
    array([0.5, 8. ])
    """

    lower: float
    upper: float
    centre: float
    scale: float

    def __call__(self, x: Any) -> Any:
        below, above = np.isfinite([self.lower, self.upper])
        if not (below or above):
            return np.arcsinh((x - self.centre) / self.scale)
        return (np.log(x - self.lower) if below else 0.0) - (np.log(self.upper - x) if above else 0.0)

    def inverse(self, t: Any) -> np.ndarray:
        """Return the values that map to `t`."""
        below, above = np.isfinite([self.lower, self.upper])
        if below and above:
            inside = (self.upper - self.lower) * expit(-np.abs(t))
            return np.where(t < 0, self.lower + inside, self.upper - inside)
        if below or above:
            return self.lower + np.exp(t) if below else self.upper - np.exp(-t)
        return self.centre + self.scale * np.sinh(t)

    def slope(self, x: np.ndarray) -> np.ndarray:
        """Return the derivative of the map."""
        if np.isinf([self.lower, self.upper]).all():
            return 1 / np.hypot(x - self.centre, self.scale)
        return 1 / (x - self.lower) + 1 / (self.upper - x)


class Scale(NamedTuple):
    """The map ``arcsinh((x - centre) / width)``, which is like a log far from its centre; or a linear map.

    Examples
    --------
    >>> round(float(np.diff(Scale(0.0, 1e-3)(np.array([1.0, np.e])))[0]), 5)
    1.0
    """

    centre: float
    width: float
    linear: bool = False

    def __call__(self, x: Any) -> Any:
        t = (x - self.centre) / self.width
        return t if self.linear else np.arcsinh(t)

    def inverse(self, t: Any) -> Any:
        """Return the values that map to `t`."""
        return self.centre + self.width * (t if self.linear else np.sinh(np.clip(t, -600.0, 600.0)))

    def log_slope(self, x: Any) -> Any:
        """Return the log of the map's derivative."""
        if self.linear:
            return np.full(np.shape(x), -np.log(self.width))
        return -0.5 * np.log1p(np.square((x - self.centre) / self.width)) - np.log(self.width)
