"""Plans: which pairs of arrays to contract, worked out from shapes alone.

A plan is a binary join tree. Run forward it is variable elimination; run backward as well it is
Shenoy-Shafer propagation.

Arrays carry integer labels. Label ``v`` is variable ``v`` at its states or quadrature nodes; each
coefficient axis has a label of its own, past the variables'. A continuous variable stays on its
coefficient axis until two arrays share it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from math import prod
from typing import NamedTuple

from .banded import BAND_ROWS

Labels = tuple[int, ...]

# Multiplications a nanosecond in a matrix product; copying an entry takes about one nanosecond.
_FLOPS = 10
# Entries up to which weighing one merge against another takes longer than doing either.
_SMALL = 3000
# The product of the two largest arrays' entries from which the order of merging them is worth a search.
_WORTH_PAIRING = 3e7


class Lift(NamedTuple):
    """A matrix that the plan needs: a coefficient axis at the nodes, or integrated against `other`."""

    slot: int
    variable: int
    label: int
    weighted: bool
    other: int | None


class Step(NamedTuple):
    """Contract the arrays in two slots into a third."""

    left: int
    right: int
    out: int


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
    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.plan = shapes, Plan()
        self.unweighted = set(shapes.unweighted)
        self.holders: dict[int, set[int]] = {}
        self.live: dict[int, dict[int, int]] = {}
        for labels in shapes.leaves:
            self._enter(self._slot(labels))
        for slot in shapes.additions:
            self.plan.sizes[slot] //= shapes.sizes[shapes.leaves[slot][2]]

    def _slot(self, labels: Labels) -> int:
        sizes = self.shapes.sizes
        self.plan.labels.append(labels)
        self.plan.sizes.append(prod([sizes[label] for label in labels]))
        return len(self.plan.labels) - 1

    def _enter(self, slot: int) -> int:
        owners = self.shapes.owners
        self.live[slot] = {owners[label]: label for label in self.plan.labels[slot]}
        for variable in self.live[slot]:
            self.holders.setdefault(variable, set()).add(slot)
        return slot

    def _leave(self, slot: int) -> dict[int, int]:
        for variable in self.live[slot]:
            self.holders[variable].remove(slot)
        return self.live.pop(slot)

    def _step(self, left: int, right: int, labels: Labels) -> int:
        plan, sizes = self.plan, self.shapes.sizes
        out = self._slot(labels)
        work = plan.sizes[out] * prod([sizes[label] for label in plan.labels[left] if label not in labels])
        if left in self.shapes.additions or right in self.shapes.additions:
            added, other = (left, right) if left in self.shapes.additions else (right, left)
            spanned = [label for label in plan.labels[added] if label in labels]
            if len(spanned) < 3 and other not in self.shapes.additions:
                spanned += sorted(set(plan.labels[added]) - set(spanned), key=sizes.__getitem__)[
                    : 2 - len(spanned)
                ]
            rest = [label for label in plan.labels[other] if label not in plan.labels[added]]
            plan.sizes[out] = prod([sizes[label] for label in {*spanned, *rest}])
            work = 20 * plan.sizes[out]
        plan.steps.append(Step(left, right, out))
        plan.costs.append(work / _FLOPS + plan.sizes[left] + plan.sizes[right] + 2 * plan.sizes[out])
        return out

    def _move(self, slot: int, variable: int, old: int, new: int) -> int:
        """Carry one axis from coefficients to nodes, from nodes to coefficients, or between two bases."""
        weighted = variable in self.unweighted
        self.unweighted.discard(variable)
        label, other = (new, None) if old == variable else (old, None if new == variable else new)
        matrix = self._slot((variable if other is None else other, label))
        self.plan.lifts.append(Lift(matrix, variable, label, weighted, other))
        out = self._step(slot, matrix, tuple([new if own == old else own for own in self.plan.labels[slot]]))
        before, after = self.shapes.sizes[old], self.shapes.sizes[new]
        self.plan.costs[-1] -= (
            self.plan.sizes[slot] / before * (before * after - _lift_work(before, after)) / _FLOPS
        )
        return out

    def _outline(self, left: int, right: int) -> tuple[dict[int, int], list[int]]:
        """Return where two arrays meet on each shared variable, and which variables that eliminates."""
        of_left, of_right, sizes = self.live[left], self.live[right], self.shapes.sizes
        meeting = {variable: variable for variable in of_left if variable in of_right}
        closing = [v for v in meeting if len(self.holders[v]) == 2 and v not in self.shapes.kept]
        # A variable on its way out needs no nodes: one array can come to the other's axis.
        larger = of_left if self.plan.sizes[left] >= self.plan.sizes[right] else of_right
        meeting.update({variable: larger[variable] for variable in closing})
        if closing and max(self.plan.sizes[left], self.plan.sizes[right]) > _SMALL:
            shorter = {**meeting, **{v: min(of_left[v], of_right[v], key=sizes.__getitem__) for v in closing}}
            if shorter != meeting:
                meeting = min(meeting, shorter, key=lambda way: self._merge_cost(left, right, way, closing))
        return meeting, closing

    def _merge_cost(self, left: int, right: int, meeting: dict[int, int], closing: list[int]) -> float:
        sizes, cost = self.shapes.sizes, 0.0
        for slot in left, right:
            size = self.plan.sizes[slot]
            for old, new in self._moves(slot, meeting).values():
                cost += size * _lift_work(sizes[old], sizes[new]) / sizes[old] / _FLOPS + size
                size = size // sizes[old] * sizes[new]
                cost += 2 * size
            cost += size
        labels = {**self.live[left], **self.live[right], **meeting}
        work = prod([sizes[label] for label in labels.values()])
        return cost + work / _FLOPS + 3 * work / prod([sizes[labels[variable]] for variable in closing])

    def _moves(self, slot: int, meeting: dict[int, int]) -> dict[int, tuple[int, int]]:
        """Return the (old, new) label of each axis that must move, those that shrink the array first."""
        sizes, own = self.shapes.sizes, self.live[slot]
        moves = {variable: (own[variable], new) for variable, new in meeting.items() if own[variable] != new}
        if len(moves) < 2:
            return moves
        return dict(sorted(moves.items(), key=lambda move: sizes[move[1][1]] / sizes[move[1][0]]))

    def merge(self, left: int, right: int) -> int:
        """Multiply two arrays, and eliminate the variables that no other array has."""
        meeting, closing = self._outline(left, right)
        moved = []
        for slot in left, right:
            moves = self._moves(slot, meeting)
            self._leave(slot)
            for variable, (old, new) in moves.items():
                slot = self._move(slot, variable, old, new)
            moved.append(slot)
        first, second = self.plan.labels[moved[0]], self.plan.labels[moved[1]]
        closed = [meeting[variable] for variable in closing]
        labels = [label for label in first if label in second and label not in closed]
        labels += [label for label in first if label not in second]
        labels += [label for label in second if label not in first]
        return self._enter(self._step(moved[0], moved[1], tuple(labels)))

    def merge_all(self, slots: Iterable[int]) -> None:
        """Merge arrays into one: from the smallest up, or by the cheapest pair where few large ones are left."""
        sizes = self.plan.sizes
        waiting = sorted(slots, key=lambda slot: (-sizes[slot], -slot))
        while len(waiting) > 1:
            if (
                2 < len(waiting) <= 5
                and sizes[waiting[0]] * sizes[waiting[1]] > _WORTH_PAIRING
                and self.shapes.additions.isdisjoint(waiting)
            ):
                pair = min(
                    combinations(waiting, 2),
                    key=lambda two: self._merge_cost(two[0], two[1], *self._outline(*two)),
                )
                waiting = [slot for slot in waiting if slot not in pair] + list(pair)
            waiting.append(self.merge(waiting.pop(), waiting.pop()))


def _lift_work(old: int, new: int) -> int:
    """Return the multiplications for one fibre by a banded matrix, applied in blocks of rows."""
    return new * min(old, BAND_ROWS * old // new + 8)


def make_plan(shapes: Shapes, order: Sequence[int]) -> Plan:
    """Plan the elimination of the variables in `order`, and the product of what is left.

    Examples
    --------
    >>> none = frozenset()
    >>> plan = make_plan(Shapes([(0,), (0, 1)], [2, 3], [0, 1], frozenset([1]), none, none), order=[0])
    >>> plan.steps, plan.labels[-1]
    ([Step(left=0, right=1, out=2)], (1,))
    """
    planner = _Planner(shapes)
    for variable in order:
        if planner.holders[variable]:
            planner.merge_all(planner.holders[variable])
    planner.merge_all(planner.live)
    return planner.plan
