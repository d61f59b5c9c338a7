"""Matrices that are zero but for a band, as every basis is at sorted points."""

from functools import cached_property
from math import prod

import numpy as np

BAND_ROWS = 24


class Banded:
    """A matrix that is applied in blocks of rows, each with only the columns that it uses.

    Examples
    --------
    >>> Banded(2 * np.eye(60)).along(np.ones((3, 60)), at=1).sum(axis=1)
    array([120., 120., 120.])
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix

    @cached_property
    def transposed(self) -> "Banded":
        """The transpose."""
        return Banded(self.matrix.T)

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, np.ndarray]]:
        matrix, blocks = self.matrix, []
        step = BAND_ROWS if min(matrix.shape) > 2 * BAND_ROWS else len(matrix)
        for start in range(0, len(matrix), step):
            rows = slice(start, start + step)
            used = np.abs(matrix[rows]).sum(axis=0) > 0
            columns = slice(int(used.argmax()), len(used) - int(used[::-1].argmax()))
            blocks.append((rows, columns, np.ascontiguousarray(matrix[rows, columns])))
        return blocks

    def along(self, values: np.ndarray, at: int) -> np.ndarray:
        """Apply the (new, old) matrix to one axis of `values`."""
        # Working in the order in which the array lies in memory spares a copy of it.
        order = sorted(range(values.ndim), key=lambda axis: -values.strides[axis])
        values, at = values.transpose(order), order.index(at)
        shape, size = values.shape, len(self.matrix)
        values = values.reshape(prod(shape[:at]), shape[at], -1)
        result = np.empty((len(values), size, values.shape[2]))
        for rows, columns, block in self._blocks:
            if values.shape[2] == 1:
                np.matmul(values[:, columns, 0], block.T, out=result[:, rows, 0])
            else:
                np.matmul(block, values[:, columns], out=result[:, rows])
        return result.reshape(*shape[:at], size, *shape[at + 1 :]).transpose(np.argsort(order))
