"""Running a plan, on plain numbers or on their logs."""

from collections.abc import Collection
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .banded import Banded
from .plan import Labels, Plan

# Below this a shifted sum of products may have lost terms that matter, and is redone term by term.
_UNDERFLOWED = 1e-280


class Addition(NamedTuple):
    """Stands for the array that is one where its third index is the sum of the first two."""

    shape: tuple[int, int, int]


Operand = np.ndarray | Addition | Banded


class Linear:
    """Arithmetic on plain numbers."""

    zero, one = 0.0, 1.0
    multiply: np.ufunc = np.multiply

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Turn plain numbers into this arithmetic's."""
        return values

    def total(self, values: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
        """Sum over some axes."""
        return values.sum(axis=axis)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Multiply stacks of matrices."""
        if left.shape[1] == right.shape[2] == 1:
            return np.einsum("ij,ij->i", left[:, 0], right[:, :, 0])
        return left @ right


def _peak(logs: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    peak = logs.max(axis=axis, keepdims=True)
    return np.where(peak > -np.inf, peak, 0.0)


class Logarithmic(Linear):
    """Arithmetic on logs, entry by entry, so that no product is too long."""

    zero, one = -np.inf, 0.0
    multiply = np.add

    def encode(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, 0.0))

    def total(self, values: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
        peak = _peak(values, axis)
        return np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        left_peak, right_peak = _peak(left, 2), _peak(right, 1)
        shifted = np.exp(left - left_peak) @ np.exp(right - right_peak)
        result = np.log(shifted) + left_peak + right_peak
        lost = shifted < _UNDERFLOWED
        if lost.any():
            lost &= np.isfinite(left).astype(np.float32) @ np.isfinite(right).astype(np.float32) > 0
            entries = np.argwhere(lost)
            for part in np.array_split(entries, 1 + len(entries) * left.shape[2] // 1_000_000):
                stack, row, column = part.T
                result[stack, row, column] = self.total(left[stack, row] + right[stack, :, column], (1,))
        return result


LINEAR, LOGARITHMIC = Linear(), Logarithmic()


def _written_out(addition: Addition, arithmetic: Linear) -> np.ndarray:
    a, b, c = np.ogrid[tuple(slice(size) for size in addition.shape)]
    return np.where(a + b == c, arithmetic.one, arithmetic.zero)


def _shifted(
    values: np.ndarray, labels: Labels, own: int, size: dict[int, int], out: Labels, arithmetic: Linear
) -> np.ndarray:
    """Sum out the one index that `values` shares with an addition: a view of its shifts, with no copy."""
    row, column = (label for label in size if label != own)
    at, is_sum = labels.index(own), own == list(size)[2]
    before = 0 if is_sum else size[row] - 1
    padding = [(0, 0)] * values.ndim
    padding[at] = before, max(size[row] + size[column] - 1 - before - size[own], 0)
    windows = sliding_window_view(np.pad(values, padding, constant_values=arithmetic.zero), size[column], at)
    rows = slice(size[row]) if is_sum else slice(size[row] - 1, None, -1)
    left = [*labels[:at], row, *labels[at + 1 :], column]
    return windows[(slice(None),) * at + (rows,)].transpose([left.index(label) for label in out])


def _add(
    values: np.ndarray, labels: Labels, addition: Addition, trio: Labels, out: Labels, arithmetic: Linear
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
    own = [label for label in labels if label in trio]
    rest = [label for label in labels if label not in trio]
    grid = values.transpose([labels.index(label) for label in own + rest])[
        tuple(index[label] for label in own)
    ]
    grid[index[fixed] != implied] = arithmetic.zero
    summed = tuple(at for at, label in enumerate((row, column)) if label not in out)
    left = [label for label in (row, column) if label in out] + rest
    return (arithmetic.total(grid, summed) if summed else grid).transpose(
        [left.index(label) for label in out]
    )


def contract(
    left: Operand, first: Labels, right: Operand, second: Labels, out: Labels, arithmetic: Linear
) -> np.ndarray:
    """Multiply two labelled arrays and sum over the labels, which both must have, that are not in `out`.

    Examples
    --------
    >>> contract(np.array([1.0, 2.0]), (0,), Addition((2, 2, 3)), (0, 1, 2), (1, 2), LINEAR)
    array([[1., 2., 0.],
           [0., 1., 2.]])
    """
    if isinstance(right, Banded):
        assert isinstance(left, np.ndarray)
        (new, old), matrix = (second, right) if second[1] in first else (second[::-1], right.transposed)
        moved = [new if label == old else label for label in first]
        return matrix.along(left, first.index(old)).transpose([moved.index(label) for label in out])
    if isinstance(left, Addition):
        left, first, right, second = right, second, left, first
    if isinstance(left, Addition):
        left = _written_out(left, arithmetic)
    assert isinstance(left, np.ndarray) and not isinstance(right, Banded)
    if isinstance(right, Addition):
        if not all(label in out for label in second):
            return _add(left, first, right, second, out, arithmetic)
        right = _written_out(right, arithmetic)
    if arithmetic is LINEAR and len(first) == 1 and len(second) <= 2 and first[0] in second:
        # A message passed along a chain, for which lining up axes would take longer than the sums.
        if len(second) == 2 and len(out) == 1:
            return left @ right if second[0] == first[0] else right @ left
        if first == second == out:
            return left * right
    stacked: list[int] = []
    summed: list[int] = []
    rows: list[int] = []
    for label in first:
        (rows if label not in second else stacked if label in out else summed).append(label)
    columns = [label for label in second if label not in first]
    left = left.transpose([first.index(label) for label in stacked + rows + summed])
    right = right.transpose([second.index(label) for label in stacked + summed + columns])
    lead, tail = left.shape[: len(stacked) + len(rows)], right.shape[len(stacked) + len(summed) :]
    if summed:
        count, inner = prod(lead[: len(stacked)]), prod(left.shape[len(lead) :])
        result = arithmetic.matmul(left.reshape(count, -1, inner), right.reshape(count, inner, -1))
        result = result.reshape(lead + tail)
    else:
        spread = right.reshape(right.shape[: len(stacked)] + (1,) * len(rows) + tail)
        result = np.asarray(arithmetic.multiply(left.reshape(lead + (1,) * len(tail)), spread))
    labels = stacked + rows + columns
    return result.transpose([labels.index(label) for label in out])


def forward(plan: Plan, slots: list, arithmetic: Linear, keep_all: bool = False) -> np.ndarray:
    """Fill the empty `slots` step by step, and return the last. Used ones are freed unless `keep_all`."""
    labels = plan.labels
    for left, right, out in plan.steps:
        slots[out] = contract(slots[left], labels[left], slots[right], labels[right], labels[out], arithmetic)
        if not keep_all:
            slots[left] = slots[right] = None
    return slots[-1]


def backward(
    plan: Plan, slots: list, seed: np.ndarray, leaves: Collection[int], arithmetic: Linear
) -> dict[int, np.ndarray]:
    """Return, for each of `leaves`, the contraction of `seed` with every other leaf: its incoming message."""
    labels = plan.labels
    needed = set(leaves)
    for left, right, out in plan.steps:
        if left in needed or right in needed:
            needed.add(out)
    messages = {len(slots) - 1: seed}
    for left, right, out in reversed(plan.steps):
        if out in needed:
            message = messages.pop(out)
            for slot, other in (left, right), (right, left):
                if slot in needed:
                    messages[slot] = contract(
                        message, labels[out], slots[other], labels[other], labels[slot], arithmetic
                    )
    return messages
