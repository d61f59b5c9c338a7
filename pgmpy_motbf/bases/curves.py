"""Distribution functions of one continuous variable, for one density or one for each row."""

from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial import legendre

from .basis import Basis, sparse_rows
from .cells import Cells
from .gauss import gauss_nodes, legendre_transform
from .recording import REAL, Recording

# Steps of a root's search. Halving alone reaches rounding in half as many.
_MAX_STEPS = 100


class Curves:
    """Normalised densities on one partition, held as a Legendre series on each cell.

    Arguments of the methods have axes (point,): any number of points for one density, or else one a row.

    Parameters
    ----------
    edges : ndarray, (cell + 1,)
    series : ndarray, (row, cell, degree)
    atoms : ndarray, (row, cell + 1)
        The probability of each edge itself, which is zero but for the recording's atoms.
    recording : Recording

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> ramp = Curves.of(Splines([0, 1], degree=1), np.array([0.0, 2.0]))
    >>> ramp.ppf(np.array([0.25])).round(12)
    array([0.5])
    """

    def __init__(
        self, edges: np.ndarray, series: np.ndarray, atoms: np.ndarray, recording: Recording
    ) -> None:
        self.edges, self.series, self.atoms, self.recording = edges, series, atoms, recording
        self.widths = np.diff(edges)
        # Edges and cells take turns: part 2i is edge i, and part 2i + 1 is cell i.
        self.masses = np.empty((len(series), 2 * len(edges) - 1))
        self.masses[:, ::2], self.masses[:, 1::2] = atoms, np.maximum(series[..., 0], 0.0) * self.widths
        self.before = np.concatenate([np.zeros((len(series), 1)), self.masses.cumsum(axis=1)], axis=1)

    @classmethod
    def of(cls, basis: Basis, coefs: np.ndarray) -> "Curves":
        """Build densities from coefficients with axes (function,) or (row, function)."""
        coefs = np.atleast_2d(coefs)
        totals = coefs @ basis.integrals
        if not (totals > 0).all():
            raise ValueError("This function has no positive integral, so it is not a distribution.")
        coefs = coefs / totals[:, None]
        places, order = basis.recording.atoms, basis.degree + 1
        edges = np.union1d(basis.edges, places)
        if isinstance(basis, Cells) and basis.rates == (0.0,) and len(edges) == len(basis.edges):
            values = coefs[:, : basis.smooth_size]
        else:
            index, local = basis.local(gauss_nodes(edges, order)[0].ravel(), atoms=False)
            values = (sparse_rows(index, local, basis.size) @ coefs.T).T
        atoms = np.zeros((len(coefs), len(edges)))
        atoms[:, edges.searchsorted(places)] = coefs[:, basis.smooth_size :]
        return cls(
            edges, values.reshape(len(coefs), -1, order) @ legendre_transform(order).T, atoms, basis.recording
        )

    @staticmethod
    def quantiles_of(basis: Basis, coefs: np.ndarray, tails: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Return the values, not rounded, that cut off `tails`: from the top where `upper`, else from the bottom.

        The (row, function) coefficients have one row, or one for each value. Only the cell that holds a value
        gets a series, which for many rows is far quicker than `of`.
        """
        each = _basis_densities(basis)
        masses = np.maximum(coefs @ (each.masses * basis.integrals[:, None]), 0.0)
        rows = np.arange(len(tails)) if len(coefs) > 1 else np.zeros(len(tails), dtype=np.intp)
        x = np.empty(len(tails))
        for top in False, True:
            side = np.flatnonzero(upper == top)
            ordered = masses[rows[side] if len(coefs) > 1 else [0]][:, :: -1 if top else 1]
            through, at = ordered.cumsum(axis=1), np.arange(len(side)) * (len(coefs) > 1)
            wanted = np.maximum(tails[side] * through[at, -1], 5e-324)
            passed = (through[:, :-1] < wanted[:, None]).sum(axis=1)
            share = np.clip(
                1 - (through[at, passed] - wanted) / np.maximum(ordered[at, passed], 5e-324), 0, 1
            )
            part, share = (masses.shape[1] - 1 - passed, 1 - share) if top else (passed, share)
            cells = np.minimum(part // 2, len(each.widths) - 1)
            live, _ = basis.local(each.edges[cells] + each.widths[cells] / 2, atoms=False)
            weights = coefs[rows[side][:, None], live] * basis.integrals[live]
            slope = np.einsum("rf,rfd->dr", weights, each.series[live, cells[:, None]]) / 2
            t = _solve(legendre.legint(slope, lbnd=-1), slope, 2 * share * slope[0], 2 * share - 1)
            x[side] = each.edges[part // 2] + (part % 2) * each.widths[cells] * (t + 1) / 2
        return x

    @cached_property
    def _mirror(self) -> "Curves":
        """The distributions of minus the variable, whose lower tails are our upper ones."""
        signs = (-1.0) ** np.arange(self.series.shape[2])
        return Curves(-self.edges[::-1], self.series[:, ::-1] * signs, self.atoms[:, ::-1], self.recording)

    def _rows(self, points: np.ndarray) -> np.ndarray:
        return np.arange(len(points)) if len(self.series) > 1 else np.zeros(len(points), dtype=np.intp)

    def _on_cells(self, rows: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (degree, point) series in t of the mass from a cell's start, and of its derivative."""
        slope = self.series[rows, cells].T * self.widths[cells] / 2
        return legendre.legint(slope, lbnd=-1), slope

    def _below(self, x: np.ndarray, inclusive: bool) -> np.ndarray:
        rows = self._rows(x)
        cells = self.edges[1:-1].searchsorted(x, "right")
        t = np.clip(2 * (x - self.edges[cells]) / self.widths[cells] - 1, -1, 1)
        part = legendre.legval(t, self._on_cells(rows, cells)[0], tensor=False)
        inside = self.before[rows, 2 * cells + 1] + np.clip(part, 0, self.masses[rows, 2 * cells + 1])
        edge = self.edges.searchsorted(np.clip(x, self.edges[0], self.edges[-1]))
        at_edge = self.before[rows, 2 * edge + (x >= self.edges[edge] if inclusive else x > self.edges[edge])]
        between = (x > self.edges[0]) & (x < self.edges[edge])
        return np.where(between, inside, at_edge) / self.before[rows, -1]

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        rows = self._rows(q)
        target = np.maximum(q * self.before[rows, -1], 5e-324)
        if len(self.series) == 1:
            part = self.before[0, 1:-1].searchsorted(target)
        else:
            part = (self.before[:, 1:-1] < target[:, None]).sum(axis=1)
        x = self.edges[part // 2]
        inside = np.flatnonzero(part % 2)
        rows, part = rows[inside], part[inside]
        cells, mass = part // 2, self.masses[rows, part]
        wanted = np.minimum(target[inside] - self.before[rows, part], mass)
        t = _solve(*self._on_cells(rows, cells), wanted, 2 * wanted / mass - 1)
        x[inside] = np.minimum(x[inside] + self.widths[cells] * (t + 1) / 2, self.edges[cells + 1])
        return x

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability of a value up to and including `x`."""
        return self._below(self.recording.boundary(x, inclusive=True), inclusive=True)

    def sf(self, x: np.ndarray) -> np.ndarray:
        """Return the probability of a value above `x`, summed from the top so that it keeps its digits."""
        return self._mirror._below(-self.recording.boundary(x, inclusive=True), inclusive=False)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        """Return the least value whose `cdf` reaches `q`."""
        x = self._quantile(q)
        if (q == 1).any():
            x = np.where(q < 1, x, self.isf(np.zeros(len(q))))
        return self.recording.round(x)

    def isf(self, q: np.ndarray) -> np.ndarray:
        """Return the value above which lies a probability of `q`."""
        return self.recording.round(0.0 - self._mirror._quantile(q))

    def mode(self) -> float:
        """Return where the first density is highest.

        A variable in steps gets its most probable one. Otherwise an atom competes as its probability spread over
        a tenth of the sd.
        """
        if self.recording.unit:
            return self._likeliest_step()
        series, points, heights = self.series[0], [], []
        ceilings = np.abs(series).sum(axis=1)
        for cell in np.flatnonzero(ceilings >= series[:, 0].max()):
            slope = legendre.legtrim(legendre.legder(series[cell]), 1e-13 * ceilings[cell])
            t = np.concatenate([[0.0, -1.0, 1.0], np.clip(legendre.legroots(slope).real, -1, 1)])
            points.append(self.edges[cell] + self.widths[cell] * (t + 1) / 2)
            heights.append(legendre.legval(t, series[cell]))
        if self.atoms[0].any():
            places = np.interp(np.arange(self.masses.shape[1]) / 2, np.arange(len(self.edges)), self.edges)
            sd = np.sqrt(self.masses[0] @ (places - self.masses[0] @ places) ** 2)
            points.append(self.edges)
            heights.append(self.atoms[0] / self.recording.atom_width(sd))
        return float(np.concatenate(points)[np.concatenate(heights).argmax()])

    def _likeliest_step(self) -> float:
        unit, atoms = self.recording.unit, self.edges[self.atoms[0] > 0]
        # Every step that holds a thousandth of the mass is among these, or else the peak is near one.
        peak = Curves(self.edges, self.series, 0 * self.atoms, REAL).mode()
        near = np.append(self.ppf(np.linspace(0, 1, 1001)[1:-1]), peak + unit * np.arange(-1, 2))
        steps = np.union1d(self.recording.round(near), atoms)
        masses = self.cdf(steps) - self.cdf(steps - unit)
        return float(steps[masses.argmax()])


@lru_cache(maxsize=128)
def _basis_densities(basis: Basis) -> Curves:
    """Return each function of a basis as a density."""
    return Curves.of(basis, np.eye(basis.size))


def _solve(mass: np.ndarray, slope: np.ndarray, wanted: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Find where increasing (degree, point) series on [-1, 1] reach `wanted`: Newton's method in a bracket."""
    low, high = np.full(len(t), -1.0), np.ones(len(t))
    active = np.flatnonzero(wanted > 1e-300)
    for _ in range(_MAX_STEPS):
        if not len(active):
            break
        now = t[active]
        excess = legendre.legval(now, mass[:, active], tensor=False) - wanted[active]
        below = low[active] = np.where(excess < 0, now, low[active])
        above = high[active] = np.where(excess > 0, now, high[active])
        with np.errstate(all="ignore"):
            step = now - excess / legendre.legval(now, slope[:, active], tensor=False)
        t[active] = np.where((step >= below) & (step <= above), step, (below + above) / 2)
        active = active[np.abs(t[active] - now) > 1e-14]
    return t
