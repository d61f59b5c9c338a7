"""Quadrature rules: the nodes at which the terms that share a continuous variable meet."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from ..bases import (
    Basis,
    Cells,
    gauss_nodes,
    legendre_transform,
    sparse_rows,
)
from .banded import Banded

# From here on, a basis at the nodes is worth holding as a sparse matrix.
_MANY_NODES = 600


def shared_edges(bases: Sequence[Basis]) -> np.ndarray:
    """Return the edges of all `bases` where their domains overlap: elsewhere a product is zero."""
    first = bases[0].edges
    if all(basis.edges is first for basis in bases):
        return first
    edges = np.unique(np.concatenate([basis.edges for basis in set(bases)]))
    lower, upper = max(basis.lower for basis in bases), min(basis.upper for basis in bases)
    return edges[(edges >= lower) & (edges <= upper)] if lower < upper else edges[[0, -1]]


class Rule:
    """Nodes and weights for one variable, its atoms last, and the matrices that carry coefficients there.

    Attributes
    ----------
    cells : Cells
        The basis in which `recover` writes a function known at the nodes.
    """

    def __init__(self, nodes: np.ndarray, weights: np.ndarray, cells: Cells) -> None:
        self.cells = cells
        self.atoms = np.array(cells.recording.atoms)
        self.nodes = np.append(nodes, self.atoms)
        self.weights = np.append(weights, np.ones(len(self.atoms)))
        self.size = len(self.nodes)
        self._matrices: dict[tuple, Banded] = {}

    def lift(self, basis: Basis, weighted: bool = False, other: Basis | None = None) -> Banded:
        """Return `basis` at the nodes, (node, function), or its integrals against `other`'s functions."""
        key = basis, weighted, other
        if key not in self._matrices:
            self._matrices[key] = self._lift(*key)
        return self._matrices[key]

    def _lift(self, basis: Basis, weighted: bool, other: Basis | None) -> Banded:
        if other is not None and self.size > _MANY_NODES:
            return Banded.of(((self._sparse(other).T * self.weights) @ self._sparse(basis)).toarray())
        if other is not None:
            return Banded.of((self.lift(other).dense.T * self.weights) @ self.lift(basis).dense)
        if weighted:
            plain = self.lift(basis)
            return Banded(
                plain.shape, [(r, c, self.weights[r, None] * block) for r, c, block in plain.blocks]
            )
        return Banded.from_local(*self._local(basis), basis.size)

    def _local(self, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
        index, values = basis.local(self.nodes, atoms=False)
        if len(self.atoms):
            index[-len(self.atoms) :], values[-len(self.atoms) :] = basis.local(self.atoms)
        return index, values

    def _sparse(self, basis: Basis) -> csr_array:
        return sparse_rows(*self._local(basis), basis.size)

    def recover(self, values: np.ndarray, at: int) -> np.ndarray:
        """Turn values at the nodes, along axis `at`, into coefficients on `cells`."""
        return values


class GaussRule(Rule):
    """`order` Gauss nodes a cell: integrates degree ``2 * order - 1`` and recovers ``order - 1``, exactly.

    Examples
    --------
    >>> rule = GaussRule(Cells([0, 1, 2], order=2))
    >>> round(float(rule.weights @ rule.nodes**3), 12)
    4.0
    """

    def __init__(self, cells: Cells) -> None:
        super().__init__(*gauss_nodes(cells.edges, cells.order), cells)

    def refined_edges(self, density: np.ndarray, noise: float) -> np.ndarray:
        """Cut in four each cell on which a (row, node) density has mass but its series is above `noise`."""
        edges, order = self.cells.edges, self.cells.order
        widths = np.diff(edges)
        values = density[:, : self.cells.smooth_size].reshape(len(density), -1, order)
        series = values @ legendre_transform(order).T
        # Far from zero the nodes themselves are rounded, and no series converges past that.
        rounding = np.maximum(noise, 1e-14 * np.abs(edges[1:]) / widths)
        mean = series[..., 0]
        rough = (np.abs(series[..., -3:]).max(axis=-1) > rounding * mean) & (mean * widths > 1e-30)
        cut = rough.any(axis=0)
        return np.union1d(edges, edges[:-1][cut, None] + widths[cut, None] * [0.25, 0.5, 0.75])
