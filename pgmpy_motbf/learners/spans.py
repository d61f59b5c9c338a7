"""The bounded interval on which the paper's methods model a continuous variable."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..bases import Recording
from ..data import Column, Family, continuous_columns

_LEAST_MARGIN = 0.02


@dataclass(frozen=True)
class Span:
    """The interval that holds a variable's density; its atoms may lie outside.

    Attributes
    ----------
    step : float
        The unit to which the values were rounded, as a share of the width; or 0.
    """

    lower: float
    upper: float
    recording: Recording
    step: float

    @property
    def width(self) -> float:
        """The length of the interval."""
        return self.upper - self.lower

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Map the interval to [0, 1]."""
        return np.clip((x - self.lower) / self.width, 0.0, 1.0)

    def affordable(self, size: int) -> int:
        """Return `size`, or the number of rounding steps if that is less: the data show nothing finer."""
        return max(1, min(size, round(1 / self.step))) if self.step else size


Spans = Mapping[Hashable, Span]


def find_spans(families: Iterable[Family]) -> Spans:
    """Return the span of each continuous variable, over all the families that hold it."""
    return {column.name: _span(column, weights.sum()) for column, weights in continuous_columns(families)}


def _span(column: Column, rows: float) -> Span:
    """Return the declared domain where it is finite, and else the range of the values with a margin."""
    recording, resolution, domain, values = column.recording, column.resolution, column.domain, column.values
    smooth = values[column.smooth]
    least, most = (smooth.min(), smooth.max()) if len(smooth) else (values.min(), values.max())
    # A uniform sample falls short of each end by about its range over its size.
    margin = (most - least) * max(_LEAST_MARGIN, 1 / (rows + 1))
    if not recording.unit:
        margin = max(margin, resolution / 2) or 5e-4 * (abs(least) or 1.0)
    floor = 0.0 if domain[0] == -np.inf and values.min() >= 0 and domain[1] > 0 else domain[0]
    lower, upper = np.where(np.isfinite(domain), domain, [max(least - margin, floor), most + margin])
    if recording.unit:
        lower, upper = recording.boundary(lower, inclusive=False), recording.boundary(upper, inclusive=True)
        # Density on an atom's own step would be recorded as the atom.
        ends = recording.round(np.array([lower + recording.unit / 2, upper - recording.unit / 2]))
        taken = np.isin(ends, recording.atoms) * recording.unit
        if len(smooth):
            lower, upper = lower + taken[0], upper - taken[1]
        lower, upper = max(lower, floor), min(upper, domain[1])
    elif lower >= upper:
        lower -= 2 * margin
    return Span(float(lower), float(upper), recording, float(resolution / (upper - lower)))
