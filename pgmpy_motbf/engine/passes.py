"""Running the steps of a plan: forward for its result, and backward for the messages into its leaves."""

from collections.abc import Collection, Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np

from .arithmetic import Linear
from .banded import Banded
from .contract import contract
from .plan import Labels, Step
from .slabs import Slab

Steps = Sequence[Step | Slab]


def forward(
    steps: Steps, labels: Sequence[Labels], slots: Any, arithmetic: Linear, keep_all: bool = False
) -> None:
    """Fill the empty `slots` step by step. Used ones are freed unless `keep_all`."""
    for step in steps:
        if type(step) is Step:
            left, right, out = step
            slots[out] = contract(
                slots[left], labels[left], slots[right], labels[right], labels[out], arithmetic
            )
            if not keep_all:
                slots[left] = slots[right] = None
            continue
        assert isinstance(step, Slab)
        whole = _Whole(step, labels[step.out], arithmetic)
        for part, own in _slices(step, labels, slots):
            forward(step.steps, labels, own, arithmetic)
            whole.put(part, own[step.out])
        slots[step.out] = whole.values
        for slot in () if keep_all else step.inputs:
            slots[slot] = None


def backward(
    steps: Steps,
    labels: Sequence[Labels],
    slots: Any,
    seed: np.ndarray,
    leaves: Collection[int],
    arithmetic: Linear,
) -> dict[int, np.ndarray]:
    """Return, for each of `leaves`, the contraction of `seed` with every other leaf: its incoming message."""
    needed = set(leaves)
    for step in steps:
        if not needed.isdisjoint(step.inputs):
            needed.add(step.out)
    messages = {steps[-1].out if steps else 0: seed}
    for step in reversed(steps):
        if step.out not in needed:
            continue
        message = messages.pop(step.out)
        if isinstance(step, Slab):
            wanted = needed.intersection(step.inputs)
            messages.update(_slab_backward(step, labels, slots, message, wanted, arithmetic))
            continue
        left, right, out = step
        for slot, other in (left, right), (right, left):
            if slot in needed:
                messages[slot] = contract(
                    message, labels[out], slots[other], labels[other], labels[slot], arithmetic
                )
    return messages


def _slab_backward(
    slab: Slab, labels: Sequence[Labels], slots: Any, seed: np.ndarray, wanted: set[int], arithmetic: Linear
) -> dict[int, np.ndarray]:
    """The arrays inside a slab were not kept, so each slice of them is worked out again."""
    wholes = {slot: _Whole(slab, labels[slot], arithmetic) for slot in wanted}
    for part, own in _slices(slab, labels, slots):
        forward(slab.steps[:-1], labels, own, arithmetic, keep_all=True)
        incoming = _cut(seed, labels[slab.out], slab.label, part)
        for slot, message in backward(slab.steps, labels, own, incoming, wanted, arithmetic).items():
            wholes[slot].put(part, message)
    return {slot: whole.values for slot, whole in wholes.items()}


def _cut(operand: Any, labels: Labels, label: int, part: slice) -> Any:
    if label not in labels:
        return operand
    at = labels.index(label)
    return operand.cut(at, part) if isinstance(operand, Banded) else operand[(slice(None),) * at + (part,)]


def _slices(slab: Slab, labels: Sequence[Labels], slots: Any) -> Iterator[tuple[slice, dict[int, Any]]]:
    """Yield each slice of a slab's label, and the inputs there."""
    width = ceil(slab.length / slab.count)
    for start in range(0, slab.length, width):
        part = slice(start, start + width)
        yield part, {slot: _cut(slots[slot], labels[slot], slab.label, part) for slot in slab.inputs}


class _Whole:
    """An array that is put together from a slab's slices: side by side if it has their label, or else summed."""

    values: np.ndarray

    def __init__(self, slab: Slab, labels: Labels, arithmetic: Linear) -> None:
        self.at = labels.index(slab.label) if slab.label in labels else None
        self.length, self.add = slab.length, arithmetic.add

    def put(self, part: slice, piece: np.ndarray) -> None:
        if self.at is None:
            self.values = self.add(self.values, piece, out=self.values) if part.start else np.array(piece)
            return
        if not part.start:
            shape = (*piece.shape[: self.at], self.length, *piece.shape[self.at + 1 :])
            self.values = np.empty_like(piece, shape=shape)
        self.values[(slice(None),) * self.at + (part,)] = piece
