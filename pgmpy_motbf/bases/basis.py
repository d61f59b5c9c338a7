"""What every basis of a continuous variable offers."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from .gauss import gauss_nodes
from .recording import Recording


def sparse_rows(index: np.ndarray, values: np.ndarray, size: int) -> csr_array:
    """Return the (point, function) matrix of `size` functions from their `Basis.local` indices and values."""
    starts = np.arange(len(index) + 1) * index.shape[1]
    return csr_array((values.ravel(), index.ravel(), starts), shape=(len(index), size))


class Basis(ABC):
    """Functions of one continuous variable that are smooth on each cell of a partition.

    A cell holds its lower edge, and the last one its upper edge too. Every function is zero outside
    the edges. Each atom of the recording adds one last function, which is one at the atom, where all
    others are zero; integrals count it with weight one.

    Attributes
    ----------
    edges : ndarray
        The increasing edges of the cells.
    degree : int
        The degree of the polynomials that equal the functions on a cell (to rounding, for exponentials).
    size : int
        The number of functions.
    nonnegative : bool
        Whether no function is ever negative.
    """

    nonnegative: bool
    rates: tuple[float, ...] = (0.0,)

    def __init__(self, edges: np.ndarray, degree: int, smooth_size: int, recording: Recording) -> None:
        if len(edges) < 2 or not np.isfinite(edges).all() or (edges[1:] <= edges[:-1]).any():
            raise ValueError(f"A partition needs two or more finite, increasing edges; got {edges}.")
        self.edges = edges
        self.lower, self.upper = float(edges[0]), float(edges[-1])
        self.degree = degree
        self.recording = recording
        self.smooth_size = smooth_size
        self.size = smooth_size + len(recording.atoms)

    @abstractmethod
    def smooth_local(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Like `local`, for points within the edges, and with no regard to atoms."""

    @property
    @abstractmethod
    def breaks(self) -> np.ndarray:
        """The edges at which a function may jump or bend sharply."""

    @property
    def jumps(self) -> np.ndarray:
        """The inner edges at which a function may jump."""
        return self.edges[1:-1]

    @property
    @abstractmethod
    def _identity(self) -> tuple:
        """What, beside the edges and the recording, tells two bases of one class apart."""

    @cached_property
    def _key(self) -> tuple:
        return self.edges.tobytes(), self.recording, *self._identity

    @cached_property
    def _hash(self) -> int:
        # Numbers hash alike in every process, so this survives pickling; bytes do not.
        return hash((self.lower, self.upper, self.size, float(self.edges.sum())))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and isinstance(other, Basis) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"[{self.lower:.6g}, {self.upper:.6g}]"

    @property
    def domain(self) -> tuple[float, float]:
        """The least and greatest value at which a function is not zero."""
        return min((self.lower, *self.recording.atoms)), max((self.upper, *self.recording.atoms))

    @cached_property
    def _atoms(self) -> np.ndarray:
        return np.array(self.recording.atoms)

    def holds(self, x: float) -> bool:
        """Whether a value is within the edges or on an atom."""
        return self.lower <= x <= self.upper or x in self.recording.atoms

    def local(self, x: np.ndarray, atoms: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and values, each (point, few), of the functions not zero at each point.

        With ``atoms=False`` a point that falls on an atom is treated like its neighbours.
        """
        inside = np.minimum(np.maximum(x, self.lower), self.upper)
        index, values = self.smooth_local(inside)
        values[inside != x] = 0.0
        if atoms and len(places := self._atoms):
            nearest = np.minimum(places.searchsorted(x), len(places) - 1)
            hit = np.flatnonzero(places[nearest] == x)
            values[hit] = 0.0
            values[hit, 0], index[hit, 0] = 1.0, self.smooth_size + nearest[hit]
        return index, values

    def design(self, x: np.ndarray, atoms: bool = True) -> np.ndarray:
        """Return every function at every point, with axes (point, function)."""
        index, values = self.local(np.asarray(x, dtype=float), atoms)
        matrix = np.zeros((len(index), self.size))
        matrix[np.arange(len(index))[:, None], index] = values
        return matrix

    def moments(self, power: int, centre: float = 0.0) -> np.ndarray:
        """Return the integral of ``(x - centre) ** power`` times each function."""
        nodes, weights = (part.ravel() for part in gauss_nodes(self.edges, (self.degree + power) // 2 + 1))
        index, values = self.smooth_local(nodes)
        terms = values * (weights * (nodes - centre) ** power)[:, None]
        smooth = np.bincount(index.ravel(), terms.ravel(), self.smooth_size)
        return np.concatenate([smooth, (np.array(self.recording.atoms) - centre) ** power])

    @cached_property
    def first_moments(self) -> tuple[float, np.ndarray]:
        """A point of the domain, and the first `moments` about it."""
        # The middle edge of a heavy tail may be so far out that it would take all the digits.
        centre = float(self.edges[np.abs(self.edges).argmin()])
        return centre, self.moments(1, centre)

    @cached_property
    def integrals(self) -> np.ndarray:
        """The integral of each function."""
        return self.moments(0)
