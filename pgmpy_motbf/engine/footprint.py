"""The memory that the steps of a plan need, known before any of it is allocated."""

from collections.abc import Sequence
from typing import NamedTuple

from .passes import Steps
from .slabs import Slab


class Footprint(NamedTuple):
    """Entries of arrays: the most that are `held` at once, and all that are `made`, whole or in slices."""

    held: int
    made: int


def footprint(steps: Steps, entries: Sequence[int], keep_all: bool) -> Footprint:
    """Return the footprint of `steps` on slots of these sizes. With `keep_all` no array is freed."""
    made, inner, widest = sum(entries), 0, entries[-1]
    for step in steps:
        if isinstance(step, Slab):
            own = sum(entries[part.out] for part in step.steps[:-1])
            inner += own
            widest = max(widest, 4 * own // step.count + 2 * entries[step.out])
        else:
            # A step may copy both of its inputs to line up their axes.
            widest = max(widest, 2 * (entries[step.left] + entries[step.right]) + entries[step.out])
    return Footprint(widest + made - inner if keep_all else widest, made)
