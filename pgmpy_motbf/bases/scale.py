"""A change of scale under which a skewed or heavy-tailed variable looks Gaussian."""

from typing import Any, NamedTuple

import numpy as np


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
