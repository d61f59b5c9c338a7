"""Any polynomial, times exponentials, on each cell: the basis in which the algebra is closed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike
from scipy.special import ive

from .basis import Basis
from .gauss import gauss_legendre, gauss_nodes, legendre_transform
from .recording import REAL, Recording
from .states import States

# The largest |rate| * width of a cell: its exponential spans e^64, and its series about 55 degrees.
MAX_GROWTH = 64.0

# More cells than this come of a rate in the wrong units, and would only fill the memory.
_MAX_PARTS = 1e5


def _exponential_degree(growth: float) -> int:
    """Return the degree at which a series for ``exp(growth * t)`` on [0, 1] reaches rounding."""
    return int(np.argmax(ive(np.arange(1, 80 + 2 * int(growth)), growth / 2) < 1e-17))


def _anchors(edges: np.ndarray, rates: Sequence[float]) -> np.ndarray:
    return np.where(np.array(rates) > 0, edges[1:, None], edges[:-1, None])


class Cells(Basis):
    """Functions ``L(x) * exp(rate * (x - anchor))``, each on one cell.

    ``L`` is one at one Gauss node of the cell and zero at the others, so the coefficients of a
    polynomial are its values at `nodes`, which stays well-conditioned at any degree and in any units.
    The anchor is the end of the cell at which the exponential is largest, so nothing overflows.
    Functions are ordered by (cell, rate, node).

    Parameters
    ----------
    edges : array_like
    order : int
        Nodes in a cell: one more than the degree of the polynomials.
    rates : sequence of float
    recording : Recording

    Examples
    --------
    >>> basis = Cells([0, 1, 2], order=3)
    >>> round(float(basis.design([1.5])[0] @ basis.nodes.ravel() ** 2), 12)
    2.25
    """

    def __init__(
        self, edges: ArrayLike, order: int, rates: Sequence[float] = (0.0,), recording: Recording = REAL
    ) -> None:
        edges = np.asarray(edges, dtype=float)
        self.order, self.rates = order, tuple(map(float, rates))
        self.shape = (len(edges) - 1, len(self.rates), order)
        self.nonnegative = order == 1
        super().__init__(edges, order - 1, (len(edges) - 1) * len(self.rates) * order, recording)
        if any(self.rates):
            growth = max(map(abs, self.rates)) * np.diff(edges).max()
            if growth > MAX_GROWTH * (1 + 1e-9):
                raise ValueError(f"An exponential grows by e^{growth:.3g} over one cell; use Cells.spanning.")
            self.degree += _exponential_degree(growth)

    @classmethod
    def spanning(
        cls, edges: ArrayLike, order: int, rates: Sequence[float] = (0.0,), recording: Recording = REAL
    ) -> "Cells":
        """Build a basis whose cells are cut further wherever an exponential would grow too much."""
        edges = np.asarray(edges, dtype=float)
        parts = np.ceil(np.diff(edges) * max(map(abs, rates)) / MAX_GROWTH)
        if parts.max() > 1:
            if parts.sum() > _MAX_PARTS:
                raise ValueError(f"A rate of {max(map(abs, rates)):g} is too steep for a domain this wide.")
            cuts = [np.linspace(a, b, int(n) + 1) for a, b, n in zip(edges[:-1], edges[1:], parts)]
            edges = np.unique(np.concatenate(cuts))
        return cls(edges, order, rates, recording)

    @property
    def _identity(self) -> tuple:
        return self.order, self.rates

    @cached_property
    def nodes(self) -> np.ndarray:
        """The Gauss nodes, with axes (cell, node)."""
        return gauss_nodes(self.edges, self.order)[0]

    @cached_property
    def anchors(self) -> np.ndarray:
        """Where each exponential is one, with axes (cell, rate)."""
        return _anchors(self.edges, self.rates)

    @property
    def breaks(self) -> np.ndarray:
        return self.edges

    def moments(self, power: int, centre: float = 0.0) -> np.ndarray:
        if self.rates != (0.0,) or power > self.order:
            return super().moments(power, centre)
        # A cell's own nodes integrate that much exactly.
        return self.integrals * (np.append(self.nodes, self.recording.atoms) - centre) ** power

    @cached_property
    def integrals(self) -> np.ndarray:
        if self.rates != (0.0,):
            # Measured from each cell's own start, so that a column far from zero keeps its digits.
            nodes, weights = gauss_legendre(self.degree // 2 + 1)
            widths, rates = np.diff(self.edges)[:, None, None], np.array(self.rates)[:, None]
            growth = np.exp(rates * widths * (nodes + np.where(rates > 0, -1, 1)) / 2) * weights * widths / 2
            smooth = growth @ legendre.legvander(nodes, self.order - 1) @ legendre_transform(self.order)
            return np.append(smooth, np.ones(len(self.recording.atoms)))
        return np.append(gauss_nodes(self.edges, self.order)[1], np.ones(len(self.recording.atoms)))

    def _lagrange(self, offset: np.ndarray, cell: np.ndarray) -> np.ndarray:
        t = 2 * offset / (self.edges[cell + 1] - self.edges[cell]) - 1
        return legendre.legvander(t, self.order - 1) @ legendre_transform(self.order)

    def smooth_local(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cell = self.edges[1:-1].searchsorted(x, "right")
        values = self._lagrange(x - self.edges[cell], cell)
        width = len(self.rates) * self.order
        if self.rates != (0.0,):
            growth = np.exp(np.array(self.rates) * (x[:, None] - self.anchors[cell]))
            values = (growth[:, :, None] * values[:, None, :]).reshape(len(x), width)
        return cell[:, None] * width + np.arange(width), values

    def parts(self, source: Basis) -> np.ndarray:
        """Write the functions of `source` on these cells, which must refine its own.

        Returns
        -------
        ndarray, with axes (cell, rate of source, node, function of source)
            The polynomial that multiplies each of the source's exponentials, anchored on these cells.
        """
        cells, _, order = self.shape
        if not isinstance(source, Cells):
            return source.design(self.nodes.ravel(), atoms=False).reshape(cells, 1, order, source.size)
        cell = np.flatnonzero((self.edges[:-1] >= source.lower) & (self.edges[1:] <= source.upper))
        home = source.edges[1:-1].searchsorted(self.edges[cell], "right")
        # Distances from an edge keep the digits that nodes far from zero have lost.
        within = np.outer(np.diff(self.edges)[cell] / 2, gauss_legendre(order)[0] + 1)
        values = source._lagrange((self.edges[cell] - source.edges[home])[:, None] + within, home[:, None])
        scales = np.exp(source.rates * (_anchors(self.edges, source.rates)[cell] - source.anchors[home]))
        parts = np.zeros((cells, len(source.rates), order, source.size))
        for rate, scale in enumerate(scales.T):
            columns = (home[:, None] * len(source.rates) + rate) * source.order + np.arange(source.order)
            parts[cell[:, None], rate, :, columns] = scale[:, None, None] * values.swapaxes(1, 2)
        return parts

    def conversion(self, source: Basis) -> np.ndarray:
        """Return the (function, function of source) matrix that rewrites coefficients in this basis."""
        matrix = np.zeros((*self.shape, source.size))
        matrix[:, [self.rates.index(rate) for rate in source.rates]] = self.parts(source)
        return np.concatenate(
            [matrix.reshape(-1, source.size), source.design(np.array(self.recording.atoms))]
        )


def flat_axis(like: States | Basis) -> States | Cells:
    """Return the smallest axis that holds a constant on the states, or the domain, of another."""
    return like if isinstance(like, States) else Cells([like.lower, like.upper], 1, recording=like.recording)


def common_recording(bases: Iterable[Basis]) -> Recording:
    """Return the recording that has the unit and the atoms of any of `bases`."""
    bases = list(bases)
    recordings = {basis.recording for basis in bases}
    if len(recordings) == 1:
        return recordings.pop()
    atoms = sorted({atom for recording in recordings for atom in recording.atoms})
    # A product is cut off only where the domain that ends it is.
    lower, upper = max(basis.lower for basis in bases), min(basis.upper for basis in bases)
    cut = (
        any(basis.recording.cut[0] for basis in bases if basis.lower == lower),
        any(basis.recording.cut[1] for basis in bases if basis.upper == upper),
    )
    return replace(max(recordings, key=lambda recording: recording.unit), atoms=tuple(atoms), cut=cut)


def polynomial_order(basis: Basis) -> int:
    """Return one more than the degree of the polynomial parts of `basis`."""
    return basis.order if isinstance(basis, Cells) else basis.degree + 1


def common_cells(*bases: Basis) -> Cells:
    """Return the smallest `Cells` that holds every sum of functions from `bases`."""
    edges = np.unique(np.concatenate([basis.edges for basis in bases]))
    rates = sorted({rate for basis in bases for rate in basis.rates})
    return Cells.spanning(edges, max(map(polynomial_order, bases)), rates, common_recording(bases))


def _rate_sum(a: float, b: float) -> float:
    """Add rates so that those differing only by rounding, as 0.1 + 0.2 and 0.3 do, are one rate."""
    fraction = float(Fraction(a + b).limit_denominator(10_000))
    return fraction if abs(a + b - fraction) <= 1e-15 * (abs(a) + abs(b)) else float(f"{a + b:.15g}")


def product_cells(first: Basis, second: Basis) -> tuple[Cells, np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the basis of products of two bases' functions, and the matrices that compute them.

    Coefficients ``a`` and ``b`` multiply to ``merge @ ((left @ a) * (right @ b))``. For polynomials
    there is nothing to merge, and `merge` is None.
    """
    edges = np.union1d(first.edges, second.edges)
    shared = edges[(edges >= max(first.lower, second.lower)) & (edges <= min(first.upper, second.upper))]
    sums = np.array([[_rate_sum(a, b) for b in second.rates] for a in first.rates])
    rates = np.unique(sums)
    order = polynomial_order(first) + polynomial_order(second) - 1
    edges = shared if len(shared) > 1 else edges
    cells = Cells.spanning(edges, order, rates.tolist(), common_recording([first, second]))
    if first.rates == second.rates == (0.0,):
        return cells, cells.conversion(first), cells.conversion(second), None
    pairs = (len(cells.edges) - 1, *sums.shape, order)
    atoms = np.array(cells.recording.atoms)
    left, right = (
        np.concatenate(
            [np.broadcast_to(parts, (*pairs, basis.size)).reshape(-1, basis.size), basis.design(atoms)]
        )
        for basis, parts in ((first, cells.parts(first)[:, :, None]), (second, cells.parts(second)[:, None]))
    )
    # Opposite rates are anchored at opposite ends, so their product falls short of one at its own anchor.
    opposed = (np.abs(first.rates)[:, None] + np.abs(second.rates) - np.abs(sums)) / 2
    cell, a, b, node = np.indices(pairs).reshape(4, -1)
    merge = np.zeros((cells.size, len(left)))
    target = np.ravel_multi_index((cell, rates.searchsorted(sums[a, b]), node), cells.shape)
    merge[target, np.arange(len(cell))] = np.exp(-opposed[a, b] * np.diff(cells.edges)[cell])
    merge[cells.smooth_size :, len(cell) :] = np.eye(len(atoms))
    return cells, left, right, merge
