"""The leaves of a contraction: a label for each axis of each term, and the weights and additions between them."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from ..bases import Axis, Basis
from .contract import Addition
from .jobs import Job
from .plan import Labels, Shapes
from .rules import Rule
from .terms import ROWS, Hidden, Term, Terms, Total, row_count

Move = tuple[int, Rule, bool, Basis | None]
"""The place of an axis of a term, and the `Rule.lift` that is applied to it before the plan starts."""

_WORTH_BUNDLING, _WORTH_SPLITTING = 12, 3


def planned_rows(terms: Terms) -> int:
    """Return the rows that a plan assumes, in a few steps so that one plan serves many tables; 0 for no rows."""
    rows = row_count(terms)
    return rows and next((size for size in (1, 4, 16, 64) if rows < 2 * size), 256)


class Layout:
    """Terms as labelled arrays. The parameters are those of `Program`.

    Attributes
    ----------
    rules : dict
        Those of the variables that need nodes.
    numbers : dict
        The label of each variable at its states or nodes.
    bases : dict
        The basis of each label that stands for coefficients.
    term_slots, weight_slots : dict
        The leaf of each term, by position, and of each variable that has its weights in a leaf.
    lifted : dict
        The moves of each term that starts at some nodes, or on the basis of another.
    bundles : dict
        The positions of many terms of one variable on one basis, as observed children leave, which share the
        leaf of the first.
    split : Rule or None
        That of a target whose two terms stay on their own coefficients, and meet only in the result.
    constants : dict
        The leaves that are no term.
    """

    def __init__(
        self, terms: Terms, job: Job, rules: Mapping[Hashable, Rule], at_nodes: frozenset[int]
    ) -> None:
        self.job, self.rows = job, planned_rows(terms)
        holders: dict[Hashable, list[int]] = {}
        self.axes: dict[Hashable, Axis] = {}
        for position, term in enumerate(terms):
            for variable, axis in zip(term.variables, term.axes):
                holders.setdefault(variable, []).append(position)
                self.axes[variable] = axis
        self.kept = (ROWS, *job.keep) if self.rows else job.keep
        self.rules, self.lifted = dict(rules), dict[int, list[Move]]()
        self.bundles = _bundles(terms, rules) if len(terms) >= _WORTH_BUNDLING and not job.shared else {}
        at_nodes, asked = at_nodes.union(self.bundles), {*job.keep, *job.probed}
        for variable in rules:
            if (
                len(holders[variable]) == 2
                and variable not in asked
                and at_nodes.isdisjoint(holders[variable])
            ):
                self._pair(variable, terms, holders[variable])
        self.split: Rule | None = None
        if (
            len(job.keep) == 1
            and len(pair := holders.get(job.keep[0], [])) == 2
            and at_nodes.isdisjoint(pair)
        ):
            terms = self._split(job.keep[0], terms, pair)
        self.numbers = {variable: number for number, variable in enumerate(self.axes)}
        self.sizes = [
            self.rows if v is ROWS else self.rules.get(v, axis).size for v, axis in self.axes.items()
        ]
        self.leaves: list[Labels] = []
        self.constants: dict[int, np.ndarray | Addition] = {}
        for term in terms:
            if isinstance(term, Total):
                self._chain_additions(term)
        additions = frozenset(self.constants)
        self.owners = list(range(len(self.sizes)))
        self.bases: dict[int, Basis] = {}
        self.term_slots: dict[int, int] = {}
        weighed = {v for v, own in holders.items() if len(own) == 1}.union(job.probed)
        weighed.update([v for position in at_nodes for v in terms[position].variables if v in rules])
        weighed.difference_update(self.kept)
        self._unweighted = self.rules.keys() - weighed.union(self.kept)
        bundled = {position for _, *others in self.bundles.values() for position in others}
        for position, term in enumerate(terms):
            if isinstance(term, Term) and position not in bundled:
                self._add_term(position, term, position in at_nodes)
        self.weight_slots = {v: self._add_weights(v) for v in self.axes if v in weighed}
        kept, unweighted = (
            frozenset(map(self.numbers.__getitem__, own)) for own in (self.kept, self._unweighted)
        )
        self.shapes = Shapes(self.leaves, self.sizes, self.owners, kept, unweighted, additions)

    def _pair(self, variable: Hashable, terms: Sequence, positions: list[int]) -> None:
        """Integrate one of a variable's two terms against the other's basis, after which it is a plain index."""
        options = []
        for own, other in positions, positions[::-1]:
            entries, basis = terms[own].coefs.size, terms[other].axis(variable)
            left = entries // terms[own].axis(variable).size * basis.size + terms[other].coefs.size
            options += [] if own in self.job.shared else [(left, entries, own, basis)]
        if options:
            *_, own, basis = min(options)
            self.axes[variable], at = basis, terms[own].variables.index(variable)
            self.lifted.setdefault(own, []).append((at, self.rules.pop(variable), True, basis))

    def _split(self, target: Hashable, terms: Sequence, positions: list[int]) -> Terms:
        """Give a target's second term a twin of it, and keep both, if that takes few more entries than its nodes."""
        first, second = (terms[position].axis(target) for position in positions)
        if target not in self.rules or first.size * second.size > _WORTH_SPLITTING * self.rules[target].size:
            return terms
        twin, term = Hidden(target, -1), terms[positions[1]]
        self.split, self.kept = self.rules.pop(target), (*self.kept, twin)
        self.axes.update({target: first, twin: second})
        renamed = Term(tuple(twin if v == target else v for v in term.variables), term.axes, term.coefs)
        return [*terms[: positions[1]], renamed, *terms[positions[1] + 1 :]]

    def _chain_additions(self, total: Total) -> None:
        running, *addends, output = (self.numbers[variable] for variable in total.variables)
        sizes = self.sizes
        for addend in addends:
            size = min(sizes[running] + sizes[addend] - 1, sizes[output])
            result = output if addend == addends[-1] else len(sizes)
            if result != output:
                sizes.append(size)
            self.constants[len(self.leaves)] = Addition((sizes[running], sizes[addend], size))
            self.leaves.append((running, addend, result))
            running = result

    def _add_term(self, position: int, term: Term, at_nodes: bool) -> None:
        """Add the leaf of a term. An axis starts at the nodes if it must, or if they are fewer."""
        labels = []
        for at, (variable, axis) in enumerate(zip(term.variables, term.axes)):
            label, rule = self.numbers[variable], self.rules.get(variable)
            if rule is not None and (
                at_nodes or (rule.size <= axis.size and position not in self.job.shared)
            ):
                self.lifted.setdefault(position, []).append((at, rule, variable in self._unweighted, None))
                self._unweighted.discard(variable)
            elif rule is not None:
                self.owners.append(label)
                label = len(self.sizes)
                self.sizes.append(axis.size)
                self.bases[label] = axis  # type: ignore[assignment]
            labels.append(label)
        self.term_slots[position] = len(self.leaves)
        self.leaves.append(tuple(labels))

    def _add_weights(self, variable: Hashable) -> int:
        """Add the leaf that sums a variable out. The message into it is the variable's marginal."""
        slot, rule = len(self.leaves), self.rules.get(variable)
        self.constants[slot] = self.axes[variable].integrals if rule is None else rule.weights
        rows = (self.numbers[ROWS],) if self.rows and variable in self.job.probed else ()
        self.leaves.append((*rows, self.numbers[variable]))
        return slot

    def names(self, labels: Labels) -> list[Hashable]:
        """Return the nodes that some labels belong to."""
        numbers = {self.owners[label] for label in labels}
        found = (v for v, number in self.numbers.items() if number in numbers and v is not ROWS)
        return list(dict.fromkeys(v.owner if isinstance(v, Hidden) else v for v in found))


def _bundles(terms: Terms, rules: Mapping[Hashable, Rule]) -> dict[int, list[int]]:
    alike: dict[tuple, list[int]] = {}
    for position, term in enumerate(terms):
        if len(term.variables) == 1 and term.variables[0] in rules:
            alike.setdefault((term.variables, term.axes), []).append(position)
    return {positions[0]: positions for positions in alike.values() if len(positions) >= _WORTH_BUNDLING}
