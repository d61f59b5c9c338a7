"""B-splines: few functions, never negative, summing to one."""

from bisect import bisect_right
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from .basis import Basis
from .recording import REAL, Recording

# From so many knots and points, sorting the points takes less time than it saves.
_MANY_KNOTS, _MANY_POINTS = 64, 256


class Splines(Basis):
    """The B-splines of one degree on a partition.

    Parameters
    ----------
    knots : array_like
        The edges, in order. Each repeat of an inner knot gives up one continuous derivative there, so
        ``degree + 1`` copies allow a jump. With two knots the functions are Bernstein polynomials.
    degree : int
    bounds : (float, float), optional
        A wider domain, across which the functions hold the values they have at the outer knots.
    recording : Recording

    Examples
    --------
    >>> Splines([0, 1, 2], degree=1).design([0.25])
    array([[0.75, 0.25, 0.  ]])
    """

    nonnegative = True

    def __init__(
        self,
        knots: ArrayLike,
        degree: int = 3,
        bounds: tuple[float, float] | None = None,
        recording: Recording = REAL,
    ) -> None:
        self.knots = knots = np.asarray(knots, dtype=float)
        first, last = knots[0], knots[-1]
        self.padded = np.concatenate([[first] * degree, knots, [last] * degree])
        count = len(knots) + degree - 1
        if not (self.padded[degree + 1 :] > self.padded[:count]).all() or (np.diff(knots) < 0).any():
            raise ValueError(f"Knots must be in order, and repeated at most degree + 1 times; got {knots}.")
        super().__init__(np.unique(np.concatenate([knots, bounds or ()])), degree, count, recording)

    @property
    def _identity(self) -> tuple:
        return self.knots.tobytes(), self.degree

    @cached_property
    def _cyclic(self) -> tuple[BSpline, np.ndarray]:
        """A spline whose r-th value is the one live function with index r modulo (degree + 1).

        It yields all live functions in one call. The table gives their indices on each knot span.
        """
        order = self.degree + 1
        coefs = np.eye(order)[np.arange(self.smooth_size) % order]
        span = np.arange(len(self.knots) - 1)[:, None]
        live = span + (np.arange(order) - span) % order
        return BSpline.construct_fast(self.padded, coefs, self.degree), live

    def smooth_local(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spline, live = self._cyclic
        x = np.minimum(np.maximum(x, self.knots[0]), self.knots[-1])
        if len(self.knots) < _MANY_KNOTS or len(x) < _MANY_POINTS:
            return live[self.knots[1:-1].searchsorted(x, "right")], spline(x)
        # SciPy walks from each point's span to the next point's, so order keeps long partitions quick.
        span = self.knots[1:-1].searchsorted(x, "right")
        order = np.argsort(span.astype(np.min_scalar_type(len(self.knots))), kind="stable")
        values = np.empty((len(x), self.degree + 1))
        values[order] = spline(x[order])
        return live[span], values

    @cached_property
    def _knot_list(self) -> list[float]:
        return self.padded.tolist()

    def at(self, x: float) -> tuple[int, np.ndarray] | None:
        """Return the first function that is not zero at one point, and the values of those that are not.

        This is de Boor's recurrence on plain floats, which for one point is ten times as fast as `local`. Past the
        outer knots, and on an atom, the result is None.
        """
        knots, values = self._knot_list, [1.0]
        if not knots[0] <= x <= knots[-1] or x in self.recording.atoms:
            return None
        span = bisect_right(knots, x, 0, self.smooth_size)
        for degree in range(1, self.degree + 1):
            carried = 0.0
            for k in range(degree):
                left, right = knots[span + k - degree], knots[span + k]
                share = values[k] / (right - left)
                values[k], carried = carried + (right - x) * share, (x - left) * share
            values.append(carried)
        return span - 1 - self.degree, np.array(values)

    @cached_property
    def breaks(self) -> np.ndarray:
        knots = self.knots
        repeated = knots[1:][knots[1:] == knots[:-1]] if self.degree > 1 else knots
        return np.unique(np.concatenate([repeated, [self.lower, knots[0], knots[-1], self.upper]]))

    @cached_property
    def jumps(self) -> np.ndarray:
        knots, repeats = np.unique(self.knots[1:-1], return_counts=True)
        return knots[repeats > self.degree]

    @cached_property
    def supports(self) -> np.ndarray:
        """The knots of each function, with axes (function, degree + 2)."""
        return sliding_window_view(self.padded, self.degree + 2)

    @cached_property
    def greville(self) -> np.ndarray:
        """The point that each function stands for: coefficients equal to these give the function x."""
        inner = self.supports[:, 1:-1] if self.degree else self.supports
        return inner[:, 0] + (inner - inner[:, :1]).mean(axis=1)

    @cached_property
    def integrals(self) -> np.ndarray:
        smooth = (self.supports[:, -1] - self.supports[:, 0]) / (self.degree + 1)
        smooth[0] += self.knots[0] - self.lower
        smooth[-1] += self.upper - self.knots[-1]
        return np.concatenate([smooth, np.ones(len(self.recording.atoms))])

    def draw(self, functions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one value from each of the given functions, taken as a density.

        A B-spline is the density of a uniformly random convex mix of its knots (Curry and Schoenberg).
        """
        smooth = np.minimum(functions, self.smooth_size - 1)
        knots = self.supports[smooth]
        weights = rng.standard_exponential(knots.shape)
        x = knots[:, 0] + np.einsum("ij,ij->i", knots - knots[:, :1], weights) / weights.sum(axis=1)
        for end, start, stop in (
            (0, self.lower, self.knots[0]),
            (self.smooth_size - 1, self.knots[-1], self.upper),
        ):
            rows = np.flatnonzero(functions == end)
            held = rows[rng.random(len(rows)) * self.integrals[end] < stop - start]
            x[held] = rng.uniform(start, stop, len(held))
        on_atom = functions >= self.smooth_size
        x[on_atom] = np.array(self.recording.atoms)[functions[on_atom] - self.smooth_size]
        return x
