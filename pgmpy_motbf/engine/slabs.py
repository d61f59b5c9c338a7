"""Groups of steps that are run a slice at a time, so that their large arrays never leave the cache."""

from collections.abc import Collection, Sequence
from math import ceil
from typing import NamedTuple

from .plan import Plan, Step

# Entries of a slice: about a megabyte.
_SLICE_ENTRIES = 130_000


class Slab(NamedTuple):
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


def with_slabs(
    plan: Plan, entries: Sequence[float], lengths: Sequence[int], whole: Collection[int]
) -> Sequence[Step | Slab]:
    """Return the steps of a plan, with those that pass large arrays to one another joined into slabs.

    Parameters
    ----------
    plan : Plan
    entries : sequence of float
        The size of the array in each slot.
    lengths : sequence of int
        The size of each label.
    whole : collection of int
        Labels that cannot be sliced.
    """
    large = {step.out: step for step in plan.steps if entries[step.out] > 2 * _SLICE_ENTRIES}
    if not large:
        return plan.steps

    def along(last: Step, label: int) -> tuple[float, Slab]:
        """Return the slab that ends in `last`, and the entries that it saves going through memory."""
        steps, inputs = [last], []
        for step in steps:
            for slot in step.inputs:
                if slot in large and label in plan.labels[slot]:
                    steps.append(large[slot])
                else:
                    inputs.append(slot)
        inner = [entries[step.out] for step in steps[1:]]
        # What lacks the label is passed over again for each slice.
        repeated = sum(entries[slot] for slot in (*inputs, last.out) if label not in plan.labels[slot])
        count = min(ceil(max(inner) / _SLICE_ENTRIES), lengths[label], ceil(sum(inner) / (3 * repeated + 1)))
        saved = sum(inner) * (1 - count**-0.5) - count * repeated
        return saved, Slab(steps[::-1], inputs, last.out, label, lengths[label], count)

    grouped: list[Step | Slab] = []
    taken: set[Step] = set()
    for step in reversed(plan.steps):
        if step not in taken:
            labels = {label for slot in step.inputs if slot in large for label in plan.labels[slot]}
            saved, slab = max((along(step, label) for label in labels.difference(whole)), default=(0, None))
            grouped.append(slab if slab and saved > 0 else step)
            taken.update(slab.steps if slab and saved > 0 else ())
    return grouped[::-1]
