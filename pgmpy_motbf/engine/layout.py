"""What is asked of a product of terms, and the labelled arrays, or leaves, from which a plan works it out."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..bases import Axis, Basis
from .contraction import Addition
from .plan import Labels, Shapes
from .rules import Rule
from .terms import ROW_AXIS, ROWS, Hidden, Term, Terms, Total, row_count

Order = str | tuple[Hashable, ...]
"""The name of an elimination heuristic, "greedy" for the best of them, or the variables in order."""

Move = tuple[int, Rule, bool, Basis | None]
"""The place of an axis of a term, and the `Rule.design` that is applied to it before the plan starts."""

REPEATS = 16
"""The times that a question is taken to be asked, with other values. A first answer then costs up to half more."""

# Terms of one variable on one basis, as observed children leave, from which they are multiplied as one stack.
_WORTH_BUNDLING = 12
# The rows that a plan may assume. There are few choices, so that one plan serves many tables.
_PLANNED_ROWS = 1, 4, 16, 64, 256


class Job(NamedTuple):
    """What is asked of a product of terms.

    Attributes
    ----------
    keep : tuple
        Variables that are left in the result.
    marginals : tuple
        Variables whose marginals are wanted; `keep` must then be empty.
    counts : tuple of int
        Positions of the terms whose coefficients' expected counts are wanted; likewise.
    order : Order
    means_only : bool
        Whether the results need only have the right masses and means, which takes half the nodes.
    varying : tuple of int, optional
        Positions of the terms that hold the evidence. The plan puts as much work as it can into the product of the
        others, which is kept for the next question. By default that is done only for the terms with no `ROWS`.
    """

    keep: tuple[Hashable, ...] = ()
    marginals: tuple[Hashable, ...] = ()
    counts: tuple[int, ...] = ()
    order: Order = "greedy"
    means_only: bool = False
    varying: tuple[int, ...] | None = None

    @property
    def two_passes(self) -> bool:
        """Whether the plan is run backward too."""
        return bool(self.marginals or self.counts)


def planned_rows(terms: Terms) -> int:
    """Return the rows that a plan assumes; 0 if the terms have none."""
    rows = row_count(terms)
    return rows and next((size for size in _PLANNED_ROWS if rows < 2 * size), _PLANNED_ROWS[-1])


@dataclass(eq=False)
class Layout:
    """Terms as labelled arrays, which `lay_out` fills in.

    Attributes
    ----------
    job : Job
    rules : dict
        Those of the variables that need nodes.
    rows : int
        The `planned_rows`.
    repeats : bool
        Whether the leaves that vary have the label of `ROWS` only for the planner's sake, with `REPEATS` entries.
    axes, numbers : dict
        An axis of each variable, and its label at its states or nodes.
    sizes, owners : list of int
        The length and the variable of each label.
    bases : dict
        The basis of each label that stands for coefficients.
    leaves : list of Labels
    term_slots, weight_slots : dict
        The leaf of each term, by position, and of each variable that has its weights in a leaf.
    constants : dict
        The leaves that are no term.
    moves : dict
        Those of each term that starts at some nodes, or on the basis of another.
    bundles : dict
        The positions of many terms of one variable on one basis, which share the leaf of the first.
    unweighted : set
        The variables whose quadrature weights the plan must bring in with a design matrix.
    """

    job: Job
    rules: dict[Hashable, Rule]
    rows: int
    repeats: bool
    axes: dict[Hashable, Axis] = field(default_factory=dict)
    numbers: dict[Hashable, int] = field(default_factory=dict)
    sizes: list[int] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)
    bases: dict[int, Basis] = field(default_factory=dict)
    leaves: list[Labels] = field(default_factory=list)
    term_slots: dict[int, int] = field(default_factory=dict)
    weight_slots: dict[Hashable, int] = field(default_factory=dict)
    constants: dict[int, np.ndarray | Addition] = field(default_factory=dict)
    moves: dict[int, list[Move]] = field(default_factory=dict)
    bundles: dict[int, list[int]] = field(default_factory=dict)
    unweighted: set[Hashable] = field(default_factory=set)

    @property
    def kept(self) -> tuple[Hashable, ...]:
        """The variables of the result."""
        return (ROWS, *self.job.keep) if self.rows else self.job.keep

    @property
    def shapes(self) -> Shapes:
        """All that the planner needs to know."""
        number = self.numbers.__getitem__
        kept = frozenset(map(number, (*self.kept, ROWS) if self.repeats else self.kept))
        additions = frozenset([slot for slot, value in self.constants.items() if type(value) is Addition])
        return Shapes(
            self.leaves, self.sizes, self.owners, kept, frozenset(map(number, self.unweighted)), additions
        )

    def names(self, labels: Labels) -> list[Hashable]:
        """Return the nodes that some labels belong to."""
        numbers = {self.owners[label] for label in labels}
        found = (v for v, number in self.numbers.items() if number in numbers and v is not ROWS)
        return list(dict.fromkeys(v.owner if isinstance(v, Hidden) else v for v in found))


def lay_out(terms: Terms, job: Job, rules: Mapping[Hashable, Rule], at_nodes: frozenset[int]) -> Layout:
    """Return the leaves of a job.

    Parameters
    ----------
    terms : sequence of Term and Total
    job : Job
    rules : mapping
        A rule for each continuous variable that is in several terms, or that is to be held at nodes.
    at_nodes : frozenset of int
        Positions of the terms that start at the nodes, and not on their coefficients.
    """
    rows = planned_rows(terms)
    layout = Layout(job, dict(rules), rows, repeats=bool(rules and job.varying and not rows))
    holders: dict[Hashable, list[int]] = {}
    for position, term in enumerate(terms):
        layout.axes.update(zip(term.variables, term.axes))
        for variable in term.variables:
            holders.setdefault(variable, []).append(position)
    if rules and len(terms) >= _WORTH_BUNDLING and not job.counts:
        layout.bundles = _bundles(terms, rules)
    at_nodes, asked = at_nodes.union(layout.bundles), {*job.keep, *job.marginals}
    for variable in rules:
        if len(holders[variable]) == 2 and variable not in asked and at_nodes.isdisjoint(holders[variable]):
            _integrate_pair(layout, variable, terms, holders[variable])
    _label_variables(layout)
    for term in terms:
        if isinstance(term, Total):
            _add_additions(layout, term)
    layout.owners = list(range(len(layout.sizes)))
    # A variable is summed out by a leaf of its weights if no design matrix can bring them in.
    weighed = {v for v, positions in holders.items() if len(positions) == 1}.union(job.marginals)
    weighed.update([v for position in at_nodes for v in terms[position].variables if v in rules])
    weighed.difference_update(layout.kept)
    layout.unweighted = layout.rules.keys() - weighed.union(layout.kept)
    bundled = {position for _, *others in layout.bundles.values() for position in others}
    varying = set(job.varying or ()) if layout.repeats else set()
    for position, term in enumerate(terms):
        if isinstance(term, Term) and position not in bundled:
            _add_term(layout, position, term, position in at_nodes, position in varying)
    for variable in filter(weighed.__contains__, layout.axes):
        _add_weights(layout, variable)
    return layout


def _bundles(terms: Terms, rules: Mapping[Hashable, Rule]) -> dict[int, list[int]]:
    alike: dict[tuple, list[int]] = {}
    for position, term in enumerate(terms):
        if len(term.variables) == 1 and term.variables[0] in rules:
            alike.setdefault((term.variables, term.axes), []).append(position)
    return {positions[0]: positions for positions in alike.values() if len(positions) >= _WORTH_BUNDLING}


def _integrate_pair(layout: Layout, variable: Hashable, terms: Sequence, positions: list[int]) -> None:
    """Integrate one of a variable's two terms against the other's basis, after which it is a plain index."""
    options = []
    for moved, other in positions, positions[::-1]:
        entries, basis = terms[moved].coefs.size, terms[other].axis(variable)
        left = entries // terms[moved].axis(variable).size * basis.size + terms[other].coefs.size
        options += [] if moved in layout.job.counts else [(left, entries, moved, basis)]
    if options:
        *_, moved, basis = min(options)
        layout.axes[variable], at = basis, terms[moved].variables.index(variable)
        layout.moves.setdefault(moved, []).append((at, layout.rules.pop(variable), True, basis))


def _label_variables(layout: Layout) -> None:
    axes, rules = layout.axes, layout.rules
    if layout.repeats:
        axes[ROWS] = ROW_AXIS
    layout.numbers = dict(zip(axes, range(len(axes))))
    layout.sizes = [rules.get(variable, axis).size for variable, axis in axes.items()]
    if ROWS in axes:
        layout.sizes[layout.numbers[ROWS]] = layout.rows or REPEATS


def _add_additions(layout: Layout, total: Total) -> None:
    """Add a sum of many indices as a chain of sums of two, with a new label for each partial sum."""
    running, *addends, output = (layout.numbers[variable] for variable in total.variables)
    sizes = layout.sizes
    for addend in addends:
        size = min(sizes[running] + sizes[addend] - 1, sizes[output])
        result = output if addend == addends[-1] else len(sizes)
        if result != output:
            sizes.append(size)
        layout.constants[len(layout.leaves)] = Addition((sizes[running], sizes[addend], size))
        layout.leaves.append((running, addend, result))
        running = result


def _add_term(layout: Layout, position: int, term: Term, at_nodes: bool, repeats: bool) -> None:
    """Add the leaf of a term. An axis starts at the nodes if it must, or if they are fewer."""
    labels = list(map(layout.numbers.__getitem__, term.variables))
    for at, variable in enumerate(term.variables if layout.rules else ()):
        if (rule := layout.rules.get(variable)) is None:
            continue
        basis = term.basis(variable)
        if at_nodes or (rule.size <= basis.size and position not in layout.job.counts):
            layout.moves.setdefault(position, []).append((at, rule, variable in layout.unweighted, None))
            layout.unweighted.discard(variable)
        else:
            layout.owners.append(labels[at])
            labels[at] = len(layout.sizes)
            layout.sizes.append(basis.size)
            layout.bases[labels[at]] = basis
    layout.term_slots[position] = len(layout.leaves)
    layout.leaves.append((layout.numbers[ROWS], *labels) if repeats else tuple(labels))


def _add_weights(layout: Layout, variable: Hashable) -> None:
    """Add the leaf that sums a variable out. The message into it is the variable's marginal."""
    slot, rule = len(layout.leaves), layout.rules.get(variable)
    layout.weight_slots[variable] = slot
    layout.constants[slot] = layout.axes[variable].integrals if rule is None else rule.weights
    by_row = ROWS in layout.axes and variable in layout.job.marginals
    layout.leaves.append(
        (layout.numbers[ROWS], layout.numbers[variable]) if by_row else (layout.numbers[variable],)
    )
