"""Matrices that are zero but for a band, as every basis is at sorted points."""

from collections.abc import Iterator
from functools import cached_property
from math import prod

import numpy as np

BAND_ROWS = 24
"""The rows of a block: enough for a fast matrix product, and few enough that most zeros are skipped."""

Block = tuple[slice, slice, np.ndarray]
"""Some rows, some columns, and the entries there."""


def _bands(rows: int, columns: int) -> Iterator[slice]:
    step = max(BAND_ROWS, 8 * rows // columns) if min(rows, columns) > 2 * BAND_ROWS else rows
    return (slice(start, min(start + step, rows)) for start in range(0, rows, max(step, 1)))


class Banded:
    """A matrix that is held, and applied, as a few dense blocks along its band.

    Parameters
    ----------
    shape : (int, int)
    blocks : list of Block
    tiled : bool
        Whether each row is in exactly one block.

    Examples
    --------
    >>> Banded.of(2 * np.eye(60)).along(np.ones((3, 60)), at=1).sum(axis=1)
    array([120., 120., 120.])
    """

    def __init__(self, shape: tuple[int, int], blocks: list[Block], tiled: bool = True) -> None:
        self.shape, self.blocks, self.tiled = shape, blocks, tiled

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Banded":
        """Build one from a dense matrix."""
        blocks = []
        for rows in _bands(*matrix.shape):
            used = np.flatnonzero(matrix[rows].any(axis=0))
            columns = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
            blocks.append((rows, columns, np.ascontiguousarray(matrix[rows, columns])))
        return cls(matrix.shape, blocks)

    @classmethod
    def from_local(cls, index: np.ndarray, values: np.ndarray, size: int) -> "Banded":
        """Build one of `size` columns from the distinct columns and the values, each (row, few), of its entries."""
        blocks = []
        for rows in _bands(len(index), size):
            columns = slice(int(index[rows].min()), int(index[rows].max()) + 1)
            block = np.zeros((rows.stop - rows.start, columns.stop - columns.start))
            block[np.arange(len(block))[:, None], index[rows] - columns.start] = values[rows]
            blocks.append((rows, columns, block))
        return cls((len(index), size), blocks)

    @cached_property
    def dense(self) -> np.ndarray:
        """The whole matrix."""
        if self.blocks and self.blocks[0][2].shape == self.shape:
            return self.blocks[0][2]
        matrix = np.zeros(self.shape)
        for rows, columns, block in self.blocks:
            matrix[rows, columns] = block
        return matrix

    @cached_property
    def transposed(self) -> "Banded":
        """The transpose."""
        blocks = [(columns, rows, block.T) for rows, columns, block in self.blocks]
        return Banded(self.shape[::-1], blocks, [len(block) for *_, block in blocks] == [self.shape[1]])

    def cut(self, at: int, part: slice) -> "Banded":
        """Return some adjacent rows or, if `at` is 1, columns."""
        if at:
            return self.transposed.cut(0, part).transposed
        (start, stop, _), blocks = part.indices(self.shape[0]), []
        for rows, columns, block in self.blocks:
            first, last = max(rows.start, start), min(rows.stop, stop)
            if first < last:
                kept = block[first - rows.start : last - rows.start]
                blocks.append((slice(first - start, last - start), columns, kept))
        return Banded((stop - start, self.shape[1]), blocks, self.tiled)

    def along(self, values: np.ndarray, at: int) -> np.ndarray:
        """Apply the (new, old) matrix to one axis of `values`."""
        # Working in the order in which the array lies in memory spares a copy of it.
        order = sorted(range(values.ndim), key=values.strides.__getitem__, reverse=True)
        values, at = values.transpose(order), order.index(at)
        shape, size = values.shape, self.shape[0]
        values = values.reshape(prod(shape[:at]), shape[at], -1)
        result = (np.empty if self.tiled else np.zeros)((len(values), size, values.shape[2]))
        for rows, columns, block in self.blocks:
            if values.shape[2] == 1:
                operands, out = (values[:, columns, 0], block.T), result[:, rows, 0]
            else:
                operands, out = (block, values[:, columns]), result[:, rows]
            if self.tiled:
                np.matmul(*operands, out=out)
            else:
                out += np.matmul(*operands)
        result = result.reshape(*shape[:at], size, *shape[at + 1 :])
        return result.transpose(sorted(range(len(order)), key=order.__getitem__))
