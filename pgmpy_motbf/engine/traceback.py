"""Walking a finished plan backward, to draw states and nodes or to find the best ones."""

from collections.abc import Hashable
from math import prod

import numpy as np

from .contraction import Addition
from .plan import Labels
from .program import Program

# Weights that are compared at once, which bounds the memory.
_BLOCK_ENTRIES = 1_000_000

Indices = dict[int, np.ndarray]


def _entries(operand: np.ndarray | Addition, labels: Labels, index: Indices) -> np.ndarray:
    at = tuple(index[label] for label in labels)
    return np.where(at[0] + at[1] == at[2], 0.0, -np.inf) if isinstance(operand, Addition) else operand[at]


def _pick(logs: np.ndarray, cases: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """Return a column of (case, column) log weights for each of `cases`: a draw, or else the best."""
    if rng is None:
        return logs.argmax(axis=1)[cases]
    cumulative = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
    # Complex numbers sort by their real part first, so one search serves every case.
    stairs = np.arange(len(logs))[:, None] + 1j * (cumulative / cumulative[:, -1:])
    return stairs.ravel().searchsorted(cases + 1j * rng.random(len(cases)), "right") - cases * logs.shape[1]


def _undo(
    operands: list[tuple[np.ndarray | Addition, Labels]],
    out: Labels,
    sizes: list[int],
    known: Indices,
    count: int,
    rng: np.random.Generator | None,
) -> Indices:
    """Choose the labels that one step summed, given those of its result."""
    summed = [label for label in operands[0][1] if label not in out]
    if not summed:
        return {}
    # An addition fixes one of its indices, which then need not be searched.
    trio = next((labels for operand, labels in operands if isinstance(operand, Addition)), ())
    implied = max((label for label in trio if label in summed), key=sizes.__getitem__, default=None)
    free = [label for label in summed if label != implied]
    shape = [sizes[label] for label in free]

    def completed(index: Indices, columns: np.ndarray) -> Indices:
        index.update(zip(free, np.unravel_index(columns, shape)) if free else ())
        if implied is not None:
            a, b, c = trio
            value = index[a] + index[b] if implied == c else index[c] - index[b if implied == a else a]
            index[implied] = np.clip(value, 0, sizes[implied] - 1)
        return index

    firsts = cases = np.zeros(count, dtype=np.intp)
    if out and count > 1:
        flat = np.ravel_multi_index([known[label] for label in out], [sizes[label] for label in out])
        _, firsts, cases = np.unique(flat, return_index=True, return_inverse=True)
    else:
        firsts = firsts[:1]
    chosen, width = np.empty(count, dtype=np.intp), prod(shape)
    step = max(1, _BLOCK_ENTRIES // width)
    for start in range(0, len(firsts), step):
        block = firsts[start : start + step]
        index = completed({label: known[label][block, None] for label in out}, np.arange(width)[None])
        logs = sum(
            (_entries(operand, labels, index) for operand, labels in operands), np.zeros((len(block), width))
        )
        rows = np.flatnonzero((cases >= start) & (cases < start + step))
        chosen[rows] = _pick(logs, cases[rows] - start, rng)
    return completed({label: known[label] for label in out}, chosen)


def trace_back(
    program: Program, slots: list, count: int = 1, rng: np.random.Generator | None = None
) -> dict[Hashable, np.ndarray]:
    """Return `count` joint draws of the position of each variable in the job's `marginals` among its states or nodes.

    Parameters
    ----------
    program : Program
        One that keeps no variable.
    slots : list
        All its slots after a forward pass in logs, whose total must not be zero.
    count : int
    rng : Generator, optional
        Without one, and after a pass in `MAXIMAL`, the positions are those of the largest product.
    """
    layout, steps, labels = program.layout, program.plan.steps, program.plan.labels
    wanted = {step.out for step in steps}.union(layout.weight_slots.values())
    pending: dict[int, Indices] = {len(slots) - 1: {}}
    for left, right, out in reversed(steps):
        known = pending.pop(out)
        operands = [(slots[left], labels[left]), (slots[right], labels[right])]
        known.update(_undo(operands, labels[out], layout.sizes, known, count, rng))
        for slot in left, right:
            if slot in wanted:
                pending[slot] = {label: known[label] for label in labels[slot]}
    return {v: pending[layout.weight_slots[v]][layout.numbers[v]] for v in layout.job.marginals}
