"""Plans: which pairs of arrays to contract, worked out from shapes alone.

A plan is a binary join tree. Run forward it is variable elimination; run backward as well it is
Shenoy-Shafer propagation.

Arrays carry integer labels. Label ``v`` is variable ``v`` at its states or quadrature nodes; each
coefficient axis has a label of its own, past the variables'. A continuous variable stays on its
coefficient axis until two arrays share it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

Labels = tuple[int, ...]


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
        plan.costs.append(work / 10 + plan.sizes[left] + plan.sizes[right] + 2 * plan.sizes[out])
        return out

    def _move(self, slot: int, variable: int, old: int, new: int) -> int:
        """Carry one axis from coefficients to nodes, from nodes to coefficients, or between two bases."""
        weighted = variable in self.unweighted
        self.unweighted.discard(variable)
        label, other = (new, None) if old == variable else (old, None if new == variable else new)
        matrix = self._slot((variable if other is None else other, label))
        self.plan.lifts.append(Lift(matrix, variable, label, weighted, other))
        return self._step(slot, matrix, tuple([new if own == old else own for own in self.plan.labels[slot]]))

    def merge(self, left: int, right: int) -> int:
        """Multiply two arrays, and eliminate the variables that no other array has."""
        plan, sizes = self.plan, self.shapes.sizes
        of_left, of_right = self._leave(left), self._leave(right)
        closed = set()
        for variable, a in of_left.items():
            b = of_right.get(variable)
            if b is None:
                continue
            closing = not self.holders[variable] and variable not in self.shapes.kept
            meeting = variable
            if closing and a != b:
                # The larger array stays as it is, and the smaller one comes to its axis.
                meeting = a if plan.sizes[left] // sizes[a] >= plan.sizes[right] // sizes[b] else b
            if a != meeting:
                left = self._move(left, variable, a, meeting)
            if b != meeting:
                right = self._move(right, variable, b, meeting)
            if closing:
                closed.add(meeting)
        first, second = plan.labels[left], plan.labels[right]
        labels = [label for label in first if label in second and label not in closed]
        labels += [label for label in first if label not in second]
        labels += [label for label in second if label not in first]
        return self._enter(self._step(left, right, tuple(labels)))

    def merge_all(self, slots: Iterable[int]) -> None:
        first, *others = sorted(slots, key=lambda slot: (self.plan.sizes[slot], slot))
        for other in others:
            first = self.merge(first, other)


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
