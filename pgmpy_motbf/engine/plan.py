"""Plans: which pairs of arrays to contract, worked out from shapes alone.

A plan is a binary join tree. Run forward it is variable elimination; run backward as well it is
Shenoy-Shafer propagation.

Arrays carry integer labels. Label ``v`` is variable ``v`` at its states or quadrature nodes; each
coefficient axis has a label of its own, past the variables'. A continuous variable stays on its
coefficient axis until two arrays share it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

from .banded import BAND_ROWS

Labels = tuple[int, ...]

FLOPS = 16
"""Multiplications in a matrix product that take as long as copying an entry, which is about a nanosecond."""


class Lift(NamedTuple):
    """A matrix that the plan needs: from the coefficients of `label` to `other`, the nodes or another basis."""

    slot: int
    variable: int
    label: int
    weighted: bool
    other: int


class Step(NamedTuple):
    """Contract the arrays in two slots into a third."""

    left: int
    right: int
    out: int

    @property
    def inputs(self) -> tuple[int, ...]:
        """The slots that are read."""
        return self[:2]


class Merge(NamedTuple):
    """A node of the join tree: the steps that line up two arrays and multiply them, and what they cost."""

    left: int
    right: int
    out: int
    cost: float


@dataclass
class Plan:
    """The steps of a contraction, and what they cost.

    Attributes
    ----------
    labels : list of Labels
        The labels of the array in each slot. The leaves come first; the result is last.
    sizes : list of int
        The entries of the array in each slot.
    costs : list of float
        Roughly the nanoseconds of each step.
    """

    labels: list[Labels] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    lifts: list[Lift] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)

    @cached_property
    def cost(self) -> float:
        """The nanoseconds of all the steps."""
        return sum(self.costs)

    @property
    def tree(self) -> dict[int, tuple[int, int]]:
        """The two parts of each array in the join tree."""
        return {merge.out: (merge.left, merge.right) for merge in self.merges}


class Shapes(NamedTuple):
    """What a plan is made from.

    Attributes
    ----------
    leaves : sequence of Labels
    sizes : sequence of int
        The length of each label.
    owners : sequence of int
        The variable of each label.
    kept : frozenset of int
        Variables that are not eliminated. Each of the others must be in two leaves or more.
    unweighted : frozenset of int
        Continuous variables whose quadrature weights are in no leaf, and must come with a lift.
    additions : frozenset of int
        The leaves that stand for ``a + b = c`` and are never stored.
    """

    leaves: Sequence[Labels]
    sizes: Sequence[int]
    owners: Sequence[int]
    kept: frozenset[int]
    unweighted: frozenset[int]
    additions: frozenset[int]


class _Planner:
    """Writes a plan merge by merge. For each array still to be merged, `live` has the label of each variable."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.plan, self.lengths = shapes, Plan(), shapes.sizes
        self.unweighted = set(shapes.unweighted)
        self.holders: dict[int, set[int]] = {}
        self.live: dict[int, dict[int, int]] = {}
        for slot, labels in enumerate(shapes.leaves):
            self.live[slot] = {shapes.owners[label]: label for label in labels}
            for variable in self.live[slot]:
                self.holders.setdefault(variable, set()).add(slot)
            self._slot(labels, self._entries(labels[:2] if slot in shapes.additions else labels))

    def _entries(self, labels: Iterable[int]) -> int:
        return prod(map(self.lengths.__getitem__, labels))

    def _slot(self, labels: Labels, entries: int) -> int:
        self.plan.labels.append(labels)
        self.plan.sizes.append(entries)
        return len(self.plan.sizes) - 1

    def _step(self, left: int, right: int, labels: Labels, entries: int, work: float) -> int:
        plan, out = self.plan, self._slot(labels, entries)
        plan.steps.append(Step(left, right, out))
        plan.costs.append(work / FLOPS + plan.sizes[left] + plan.sizes[right] + 2 * entries)
        return out

    def _move(self, slot: int, variable: int, old: int, new: int) -> int:
        """Carry one axis from coefficients to nodes, from nodes to coefficients, or between two bases."""
        plan, before, after = self.plan, self.lengths[old], self.lengths[new]
        label, other = (new, old) if old == variable else (old, new)
        matrix = self._slot((other, label), before * after)
        plan.lifts.append(Lift(matrix, variable, label, variable in self.unweighted, other))
        self.unweighted.discard(variable)
        labels, entries = plan.labels[slot], plan.sizes[slot] // before * after
        at = labels.index(old)
        # The matrix is banded, and is applied in blocks of rows.
        work = entries * min(before, BAND_ROWS * before // after + 8)
        return self._step(slot, matrix, (*labels[:at], new, *labels[at + 1 :]), entries, work)

    def _lined_up(self, slot: int, own: dict[int, int], meeting: dict[int, int]) -> int:
        """Move the axes of an array to where it meets another, those that shrink it first."""
        moves = [(variable, own[variable], new) for variable, new in meeting.items() if own[variable] != new]
        if len(moves) > 1:
            moves.sort(key=lambda move: self.lengths[move[2]] / self.lengths[move[1]])
        for move in moves:
            slot = self._move(slot, *move)
        return slot

    def _summed_on(self, left: int, right: int, closing: list[int], meeting: dict[int, int]) -> None:
        """Choose where to sum each variable that is on its way out. It needs no nodes: either axis will do."""
        lengths, lifted = self.lengths, []
        for slot in left, right:
            own, entries = self.live[slot], self.plan.sizes[slot]
            for variable, label in meeting.items():
                entries = entries // lengths[own[variable]] * lengths[label]
            lifted.append((entries > self.plan.sizes[slot], entries, own))
        (_, few, small), (moves, many, large) = sorted(lifted, key=lambda side: side[1])
        for variable in closing:
            ratio = lengths[large[variable]] / lengths[small[variable]]
            # The larger array is left as it is, unless it has to move anyway or the other would outgrow it.
            shrink = ratio > 1 and (moves or few * ratio > many / 4)
            meeting[variable] = (small if shrink else large)[variable]

    def _with_addition(self, left: int, right: int, labels: Labels) -> int:
        """Return the entries that are spanned in contracting with an addition, which fixes one of its indices."""
        additions, plan = self.shapes.additions, self.plan
        added, other = (left, right) if left in additions else (right, left)
        trio = plan.labels[added]
        spanned = [label for label in trio if label in labels]
        if len(spanned) < 3 and other not in additions:
            spanned += sorted(set(trio) - set(spanned), key=self.lengths.__getitem__)[: 2 - len(spanned)]
        return self._entries({*spanned, *(label for label in plan.labels[other] if label not in trio)})

    def merge(self, left: int, right: int) -> int:
        """Multiply two arrays, and eliminate the variables that no other array has."""
        plan, holders, shapes = self.plan, self.holders, self.shapes
        of_left, of_right, start = self.live[left], self.live[right], len(plan.costs)
        meeting, closing = {}, []
        for variable in of_left:
            if variable not in of_right:
                continue
            if len(holders[variable]) == 2 and variable not in shapes.kept:
                closing.append(variable)
            else:
                meeting[variable] = variable
        after = {**meeting, **of_left, **of_right, **meeting}
        if any(of_left[variable] != of_right[variable] for variable in closing):
            self._summed_on(left, right, closing, meeting)
        first, second = self._lined_up(left, of_left, meeting), self._lined_up(right, of_right, meeting)
        summed = self._entries([meeting.get(variable, variable) for variable in closing])
        for variable in closing:
            del after[variable], holders[variable]
        labels = tuple(after.values())
        if left in shapes.additions or right in shapes.additions:
            entries, summed = self._with_addition(first, second, labels), 2 * FLOPS
        else:
            entries = self._entries(labels)
        out = self._step(first, second, labels, entries, entries * summed)
        for variable in after:
            own = holders[variable]
            own.discard(left)
            own.discard(right)
            own.add(out)
        del self.live[left], self.live[right]
        self.live[out] = after
        plan.merges.append(Merge(left, right, out, sum(plan.costs[start:])))
        return out

    def merge_all(self, slots: Iterable[int]) -> None:
        """Merge arrays into one, from the smallest up."""
        waiting = sorted(sorted(slots), key=self.plan.sizes.__getitem__)
        merged = waiting[0]
        for slot in waiting[1:]:
            merged = self.merge(merged, slot)


def plan_elimination(shapes: Shapes, order: Sequence[int]) -> Plan:
    """Plan the elimination of the variables in `order`, and the product of what is left.

    Examples
    --------
    >>> none = frozenset()
    >>> plan = plan_elimination(Shapes([(0,), (0, 1)], [2, 3], [0, 1], frozenset([1]), none, none), order=[0])
    >>> plan.steps, plan.labels[-1]
    ([Step(left=0, right=1, out=2)], (1,))
    """
    planner = _Planner(shapes)
    for variable in order:
        if variable in planner.holders:
            planner.merge_all(planner.holders[variable])
    planner.merge_all(planner.live)
    return planner.plan


def plan_merges(shapes: Shapes, tree: Mapping[int, tuple[int, int]], root: int) -> Plan:
    """Plan the merges of a tree that gives the two parts of each array but the leaves."""
    downward = [root]
    for array in downward:
        downward += [part for part in tree[array] if part in tree]
    planner, slots = _Planner(shapes), dict[int, int]()
    for array in reversed(downward):
        slots[array] = planner.merge(*(slots.get(part, part) for part in tree[array]))
    return planner.plan
