"""Plans: which pairs of arrays to contract, worked out from shapes alone.

A plan is a binary join tree. Run forward it is variable elimination; run backward as well it is
Shenoy-Shafer propagation.

Arrays carry integer labels. Label ``v`` is variable ``v`` at its states or quadrature nodes; each
coefficient axis has a label of its own, past the variables'. A continuous variable stays on its
coefficient axis until two arrays share it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain
from math import prod
from typing import NamedTuple

from .banded import BAND_ROWS

Labels = tuple[int, ...]

FLOPS = 16
"""Multiplications in a matrix product that take as long as copying an entry, which is about a nanosecond."""

# The columns that a block of a banded matrix has beyond its share: the width of the band.
_BAND_WIDTH = 8


class Matrix(NamedTuple):
    """A design matrix that the plan needs: from the coefficients of `label` to `other`, the nodes or another basis."""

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
    matrices: list[Matrix] = field(default_factory=list)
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

    def without(self, label: int, length: int) -> "Plan":
        """Return the plan for one entry of a `label` that is never summed."""
        cuts = [length if label in labels else 1 for labels in self.labels]
        return replace(
            self,
            labels=[tuple([other for other in labels if other != label]) for labels in self.labels],
            sizes=[size // cut for size, cut in zip(self.sizes, cuts)],
            costs=[cost / cuts[step.out] for step, cost in zip(self.steps, self.costs)],
        )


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
        Continuous variables whose quadrature weights are in no leaf, and must come with a design matrix.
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
    """Writes a plan merge by merge.

    Attributes
    ----------
    live : dict
        For each leaf and each merged array, the label of each of its variables.
    holders : Counter
        How many of the arrays that are still to be merged have each variable. The result counts too.
    """

    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.lengths, self.unweighted = shapes, shapes.sizes, set(shapes.unweighted)
        self.live = {
            slot: {shapes.owners[label]: label for label in leaf} for slot, leaf in enumerate(shapes.leaves)
        }
        self.holders = Counter(chain(shapes.kept, *self.live.values()))
        stored = (leaf[:2] if slot in shapes.additions else leaf for slot, leaf in enumerate(shapes.leaves))
        self.plan = Plan(list(shapes.leaves), list(map(self._entries, stored)))
        self.has_coefficients = shapes.owners != list(range(len(shapes.owners)))

    def _entries(self, labels: Iterable[int]) -> int:
        return prod(map(self.lengths.__getitem__, labels))

    def _step(self, left: int, right: int, labels: Labels, entries: int, products: float) -> int:
        """Add a step, which reads two arrays, works out some `products` and writes its `entries`."""
        plan, sizes = self.plan, self.plan.sizes
        plan.steps.append(Step(left, right, len(sizes)))
        plan.costs.append(products / FLOPS + sizes[left] + sizes[right] + 2 * entries)
        plan.labels.append(labels)
        sizes.append(entries)
        return len(sizes) - 1

    def _move(self, slot: int, variable: int, old: int, new: int) -> int:
        """Carry one axis from coefficients to nodes, from nodes to coefficients, or between two bases."""
        plan, before, after = self.plan, self.lengths[old], self.lengths[new]
        label, other = (new, old) if old == variable else (old, new)
        matrix = len(plan.sizes)
        plan.labels.append((other, label))
        plan.sizes.append(before * after)
        plan.matrices.append(Matrix(matrix, variable, label, variable in self.unweighted, other))
        self.unweighted.discard(variable)
        labels, entries = plan.labels[slot], plan.sizes[slot] // before * after
        at, columns = labels.index(old), min(before, BAND_ROWS * before // after + _BAND_WIDTH)
        return self._step(slot, matrix, (*labels[:at], new, *labels[at + 1 :]), entries, entries * columns)

    def _lined_up(self, slot: int, meeting: dict[int, int]) -> int:
        """Move the axes of an array to where it meets another, those that shrink it first."""
        labels = self.live[slot]
        moves = [(v, labels[v], new) for v, new in meeting.items() if labels[v] != new]
        for move in sorted(moves, key=lambda move: self.lengths[move[2]] / self.lengths[move[1]]):
            slot = self._move(slot, *move)
        return slot

    def _summed_on(
        self, left: int, right: int, closing: list[int], meeting: dict[int, int]
    ) -> dict[int, int]:
        """Choose where to sum each variable that is on its way out. It needs no nodes: either axis will do."""
        lengths, sides = self.lengths, []
        for slot in left, right:
            labels, entries = self.live[slot], self.plan.sizes[slot]
            for variable, label in meeting.items():
                entries = entries // lengths[labels[variable]] * lengths[label]
            sides.append((entries > self.plan.sizes[slot], entries, labels))
        (_, few, small), (moves, many, large) = sorted(sides, key=lambda side: side[1])
        chosen = {}
        for variable in closing:
            ratio = lengths[large[variable]] / lengths[small[variable]]
            # The larger array is left as it is, unless it has to move anyway or the other would nearly outgrow it.
            shrink = ratio > 1 and (moves or few * ratio > many / 4)
            chosen[variable] = (small if shrink else large)[variable]
        return chosen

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
        plan, holders, live, additions = self.plan, self.holders, self.live, self.shapes.additions
        of_left, of_right, start = live[left], live[right], len(plan.costs)
        meeting, closing = {}, []
        for variable in of_left:
            if variable in of_right:
                holders[variable] -= 1
                if holders[variable] == 1:
                    closing.append(variable)
                else:
                    meeting[variable] = variable
        after, first, second, summed = {**meeting, **of_left, **of_right, **meeting}, left, right, 1
        if self.has_coefficients:
            meeting.update(self._summed_on(left, right, closing, meeting))
            first, second = self._lined_up(left, meeting), self._lined_up(right, meeting)
        for variable in closing:
            summed *= self.lengths[meeting.get(variable, variable)]
            del after[variable]
        labels = tuple(after.values())
        if left in additions or right in additions:
            entries, summed = self._with_addition(first, second, labels), 2 * FLOPS
        else:
            entries = self._entries(labels)
        out = self._step(first, second, labels, entries, entries * summed)
        live[out] = after
        plan.merges.append(Merge(left, right, out, sum(plan.costs[start:])))
        return out


def plan_elimination(shapes: Shapes, order: Sequence[int]) -> Plan:
    """Plan bucket elimination of the variables in `order`, and the product of what is left.

    Examples
    --------
    >>> none = frozenset()
    >>> plan = plan_elimination(Shapes([(0,), (0, 1)], [2, 3], [0, 1], frozenset([1]), none, none), order=[0])
    >>> plan.steps, plan.labels[-1]
    ([Step(left=0, right=1, out=2)], (1,))
    """
    planner, last = _Planner(shapes), len(order)
    turn = {**dict.fromkeys(shapes.kept, last), **dict(zip(order, range(last)))}.__getitem__
    buckets: list[list[int]] = [[] for _ in range(last + 1)]
    for slot, variables in planner.live.items():
        buckets[min(map(turn, variables), default=last)].append(slot)
    for bucket in filter(None, buckets):
        merged = reduce(planner.merge, sorted(bucket, key=planner.plan.sizes.__getitem__))
        if bucket is not buckets[last]:
            buckets[min(map(turn, planner.live[merged]), default=last)].append(merged)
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
