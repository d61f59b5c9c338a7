"""Running the steps of a plan: forward for its result, and backward for the messages into its leaves.

Steps that pass large arrays to one another are run a slice at a time, so that those never leave the cache.
"""

from collections.abc import Collection, Iterator, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from .arithmetic import Arithmetic
from .banded import Banded
from .contraction import contract
from .plan import Labels, Step

# Entries of a slice: about a megabyte.
_SLICE_ENTRIES = 130_000


class Sliced(NamedTuple):
    """Steps whose arrays, but for the last, are only ever made for one slice of a label.

    Attributes
    ----------
    steps : list of Step
    inputs : list of int
        The slots that they read and do not fill.
    out : int
    label, length : int
        The label that is sliced, and its size.
    count : int
        The number of slices.
    """

    steps: list[Step]
    inputs: list[int]
    out: int
    label: int
    length: int
    count: int  # type: ignore[assignment]


Steps = Sequence[Step | Sliced]


def forward(
    steps: Steps, labels: Sequence[Labels], slots: Any, arithmetic: Arithmetic, keep_all: bool = False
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
        assert isinstance(step, Sliced)
        whole = _Whole(step, labels[step.out], arithmetic)
        for part, inner in _slices(step, labels, slots):
            forward(step.steps, labels, inner, arithmetic)
            whole.put(part, inner[step.out])
        slots[step.out] = whole.values
        for slot in () if keep_all else step.inputs:
            slots[slot] = None


def backward(
    steps: Steps,
    labels: Sequence[Labels],
    slots: Any,
    seed: np.ndarray,
    leaves: Collection[int],
    arithmetic: Arithmetic,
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
        if isinstance(step, Sliced):
            wanted = needed.intersection(step.inputs)
            messages.update(_sliced_backward(step, labels, slots, message, wanted, arithmetic))
            continue
        left, right, out = step
        for slot, other in (left, right), (right, left):
            if slot in needed:
                messages[slot] = contract(
                    message, labels[out], slots[other], labels[other], labels[slot], arithmetic
                )
    return messages


def _sliced_backward(
    group: Sliced,
    labels: Sequence[Labels],
    slots: Any,
    seed: np.ndarray,
    wanted: set[int],
    arithmetic: Arithmetic,
) -> dict[int, np.ndarray]:
    """The arrays inside the group were not kept, so each slice of them is worked out again."""
    wholes = {slot: _Whole(group, labels[slot], arithmetic) for slot in wanted}
    for part, inner in _slices(group, labels, slots):
        forward(group.steps[:-1], labels, inner, arithmetic, keep_all=True)
        incoming = _cut(seed, labels[group.out], group.label, part)
        for slot, message in backward(group.steps, labels, inner, incoming, wanted, arithmetic).items():
            wholes[slot].put(part, message)
    return {slot: whole.values for slot, whole in wholes.items()}


def _cut(operand: Any, labels: Labels, label: int, part: slice) -> Any:
    if label not in labels:
        return operand
    at = labels.index(label)
    return operand.cut(at, part) if isinstance(operand, Banded) else operand[(slice(None),) * at + (part,)]


def _slices(group: Sliced, labels: Sequence[Labels], slots: Any) -> Iterator[tuple[slice, dict[int, Any]]]:
    """Yield each slice of a group's label, and the inputs there."""
    width = ceil(group.length / group.count)
    for start in range(0, group.length, width):
        part = slice(start, start + width)
        yield part, {slot: _cut(slots[slot], labels[slot], group.label, part) for slot in group.inputs}


class _Whole:
    """An array that is put together from a group's slices: side by side if it has their label, or else summed."""

    values: np.ndarray

    def __init__(self, group: Sliced, labels: Labels, arithmetic: Arithmetic) -> None:
        self.at = labels.index(group.label) if group.label in labels else None
        self.length, self.add = group.length, arithmetic.add

    def put(self, part: slice, piece: np.ndarray) -> None:
        if self.at is None:
            self.values = self.add(self.values, piece, out=self.values) if part.start else np.array(piece)
            return
        if not part.start:
            shape = (*piece.shape[: self.at], self.length, *piece.shape[self.at + 1 :])
            self.values = np.empty_like(piece, shape=shape)
        self.values[(slice(None),) * self.at + (part,)] = piece


def with_slices(
    steps: Sequence[Step],
    labels: Sequence[Labels],
    entries: Sequence[float],
    lengths: Sequence[int],
    whole: Collection[int],
) -> Steps:
    """Return the steps of a plan, with those that pass large arrays to one another joined into sliced groups.

    Parameters
    ----------
    steps : sequence of Step
    labels : sequence of Labels
        Those of the array in each slot.
    entries : sequence of float
        The size of the array in each slot.
    lengths : sequence of int
        The size of each label.
    whole : collection of int
        Labels that cannot be sliced.
    """
    large = {step.out: step for step in steps if entries[step.out] > 2 * _SLICE_ENTRIES}
    if not large:
        return steps

    def along(last: Step, label: int) -> tuple[float, Sliced]:
        """Return the group that ends in `last`, and the entries that it saves going through memory."""
        joined, inputs = [last], []
        for step in joined:
            for slot in step.inputs:
                if slot in large and label in labels[slot]:
                    joined.append(large[slot])
                else:
                    inputs.append(slot)
        inner = [entries[step.out] for step in joined[1:]]
        # What lacks the label is passed over again for each slice.
        repeated = sum(entries[slot] for slot in (*inputs, last.out) if label not in labels[slot])
        count = min(ceil(max(inner) / _SLICE_ENTRIES), lengths[label], ceil(sum(inner) / (3 * repeated + 1)))
        saved = sum(inner) * (1 - count**-0.5) - count * repeated
        return saved, Sliced(joined[::-1], inputs, last.out, label, lengths[label], count)

    grouped: list[Step | Sliced] = []
    taken: set[Step] = set()
    for step in reversed(steps):
        if step not in taken:
            options = {label for slot in step.inputs if slot in large for label in labels[slot]}
            saved, group = max((along(step, label) for label in options.difference(whole)), default=(0, None))
            grouped.append(group if group and saved > 0 else step)
            taken.update(group.steps if group and saved > 0 else ())
    return grouped[::-1]


class Footprint(NamedTuple):
    """Entries of arrays: the most that are `held` at once, and all that are `made`, whole or in slices."""

    held: int
    made: int


def footprint(steps: Steps, entries: Sequence[int], keep_all: bool) -> Footprint:
    """Return the footprint of `steps` on slots of these sizes. With `keep_all` no array is freed."""
    made, inner, widest = sum(entries), 0, entries[-1]
    for step in steps:
        if isinstance(step, Sliced):
            unstored = sum(entries[part.out] for part in step.steps[:-1])
            inner += unstored
            widest = max(widest, 4 * unstored // step.count + 2 * entries[step.out])
        else:
            # A step may copy both of its inputs to line up their axes.
            widest = max(widest, 2 * (entries[step.left] + entries[step.right]) + entries[step.out])
    return Footprint(widest + made - inner if keep_all else widest, made)
