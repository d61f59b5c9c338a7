"""One step of a plan: the product of two labelled arrays, summed over some labels."""

from functools import lru_cache
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .arithmetic import LINEAR, Arithmetic
from .banded import Banded
from .plan import Labels

# Up to this product of two arrays' sizes, einsum's plain loops take less time than lining up a matrix product.
_SMALL_PRODUCT = 100_000


class Addition(NamedTuple):
    """Stands for the array that is one where its third index is the sum of the first two."""

    shape: tuple[int, int, int]


def _written_out(addition: Addition, arithmetic: Arithmetic) -> np.ndarray:
    a, b, c = np.ogrid[tuple(slice(size) for size in addition.shape)]
    return np.where(a + b == c, arithmetic.one, arithmetic.zero)


def _shifted(
    values: np.ndarray, labels: Labels, shared: int, size: dict[int, int], out: Labels, arithmetic: Arithmetic
) -> np.ndarray:
    """Sum out the one index that `values` shares with an addition: a view of its shifts, with no copy."""
    row, column = (label for label in size if label != shared)
    at, is_sum = labels.index(shared), shared == list(size)[2]
    before = 0 if is_sum else size[row] - 1
    padding = [(0, 0)] * values.ndim
    padding[at] = before, max(size[row] + size[column] - 1 - before - size[shared], 0)
    windows = sliding_window_view(np.pad(values, padding, constant_values=arithmetic.zero), size[column], at)
    rows = slice(size[row]) if is_sum else slice(size[row] - 1, None, -1)
    left = [*labels[:at], row, *labels[at + 1 :], column]
    return windows[(slice(None),) * at + (rows,)].transpose([left.index(label) for label in out])


def _add(
    values: np.ndarray, labels: Labels, addition: Addition, trio: Labels, out: Labels, arithmetic: Arithmetic
) -> np.ndarray:
    """Contract with an addition by indexing: two of its indices span a grid and fix the third."""
    size = dict(zip(trio, addition.shape))
    shared = [label for label in trio if label in labels]
    if len(shared) == 1:
        return _shifted(values, labels, shared[0], size, out, arithmetic)
    row, column, fixed = sorted(trio, key=lambda label: (label not in out, size[label]))
    index = {row: np.arange(size[row])[:, None], column: np.arange(size[column])}
    a, b, c = trio
    implied = index[a] + index[b] if fixed == c else index[c] - index[b if fixed == a else a]
    index[fixed] = np.clip(implied, 0, size[fixed] - 1)
    rest = [label for label in labels if label not in trio]
    grid = values.transpose([labels.index(label) for label in shared + rest])[
        tuple(index[label] for label in shared)
    ]
    grid[index[fixed] != implied] = arithmetic.zero
    summed = tuple(at for at, label in enumerate((row, column)) if label not in out)
    left = [label for label in (row, column) if label in out] + rest
    result = arithmetic.total(grid, summed) if summed else grid
    return result.transpose([left.index(label) for label in out])


def _by_band(values: np.ndarray, labels: Labels, matrix: Banded, pair: Labels, out: Labels) -> np.ndarray:
    (new, old), matrix = (pair, matrix) if pair[1] in labels else (pair[::-1], matrix.transposed)
    moved = [new if label == old else label for label in labels]
    return matrix.along(values, labels.index(old)).transpose([moved.index(label) for label in out])


def contract(
    left: Any, first: Labels, right: Any, second: Labels, out: Labels, arithmetic: Arithmetic
) -> np.ndarray:
    """Multiply two labelled operands and sum over the labels, which both must have, that are not in `out`.

    An operand is an array or an `Addition`; the second may be `Banded`.

    Examples
    --------
    >>> from pgmpy_motbf.engine.arithmetic import LINEAR
    >>> contract(np.array([1.0, 2.0]), (0,), Addition((2, 2, 3)), (0, 1, 2), (1, 2), LINEAR)
    array([[1., 2., 0.],
           [0., 1., 2.]])
    """
    if type(right) is Banded:
        return _by_band(left, first, right, second, out)
    if type(left) is Addition:
        left, first, right, second = right, second, left, first
    if type(right) is Addition:
        left = _written_out(left, arithmetic) if type(left) is Addition else left
        if not all(label in out for label in second):
            return _add(left, first, right, second, out, arithmetic)
        right = _written_out(right, arithmetic)
    if first == second == out:
        return np.asarray(arithmetic.multiply(left, right))
    if arithmetic is LINEAR:
        subscripts, thin = _einsum_form(first, second, out)
        if subscripts and (thin or left.size * right.size <= _SMALL_PRODUCT):
            return np.asarray(np.einsum(subscripts, left, right))
    return _arrays(left, right, _matrix_form(first, second, out), arithmetic)


@lru_cache(maxsize=4096)
def _einsum_form(first: Labels, second: Labels, out: Labels) -> tuple[str, bool]:
    """Return einsum's subscripts, if it has enough letters, and whether the step is many products with a vector."""
    letters = dict(zip({*first, *second}, ascii_letters))
    if len(letters) == len(ascii_letters):
        return "", False
    few, many = (first, second) if len(first) < len(second) else (second, first)
    thin = len(letters) == len(many) > len(out) and not set(out).isdisjoint(few)
    letter = letters.__getitem__
    return "".join([*map(letter, first), ",", *map(letter, second), "->", *map(letter, out)]), thin


class _MatrixForm(NamedTuple):
    """A contraction as a stack of matrix products: the axes (stack, row, summed) times (stack, summed, column).

    Attributes
    ----------
    left, right, out : list of int
        The transpositions that put the operands in that form, and the result in the order that is asked for.
    stacked, rows, summed : int
        How many axes there are of each kind.
    """

    left: list[int]
    right: list[int]
    out: list[int]
    stacked: int
    rows: int
    summed: int


@lru_cache(maxsize=4096)
def _matrix_form(first: Labels, second: Labels, out: Labels) -> _MatrixForm:
    stacked, summed, rows = list[int](), list[int](), list[int]()
    for label in first:
        (rows if label not in second else stacked if label in out else summed).append(label)
    columns = [label for label in second if label not in first]
    return _MatrixForm(
        list(map(first.index, stacked + rows + summed)),
        list(map(second.index, stacked + summed + columns)),
        list(map((stacked + rows + columns).index, out)),
        len(stacked),
        len(rows),
        len(summed),
    )


def _arrays(left: np.ndarray, right: np.ndarray, form: _MatrixForm, arithmetic: Arithmetic) -> np.ndarray:
    left_order, right_order, out_order, stacked, rows, summed = form
    left, right = left.transpose(left_order), right.transpose(right_order)
    lead, tail = left.shape[: stacked + rows], right.shape[stacked + summed :]
    if summed:
        count, inner = prod(lead[:stacked]), prod(left.shape[len(lead) :])
        result = arithmetic.matmul(left.reshape(count, -1, inner), right.reshape(count, inner, -1))
        return result.reshape(lead + tail).transpose(out_order)
    spread = right.reshape(right.shape[:stacked] + (1,) * rows + tail)
    return np.asarray(arithmetic.multiply(left.reshape(lead + (1,) * len(tail)), spread)).transpose(out_order)
