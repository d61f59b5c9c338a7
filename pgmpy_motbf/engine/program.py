"""A plan bound to quadrature rules: what turns terms of given shapes into numbers."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..bases import Axis
from .arithmetic import LINEAR, LOGARITHMIC, Arithmetic
from .banded import Banded
from .contraction import Addition
from .layout import Layout
from .passes import Footprint, Steps, backward, footprint, forward, with_slices
from .plan import Plan, Step
from .rules import Rule
from .terms import ROW_AXIS, ROWS, Term, Terms, row_count

# With every leaf near one, a total within these bounds has lost nothing to underflow or overflow.
SAFE_TOTAL = 1e-100, 1e100
# Entries of an array from which it pays to skip the zeros of a matrix that is applied to it.
_WORTH_BANDING = 20_000
# Entries held for one block of rows: enough to spread the cost of a step, few enough to stay in cache.
_BLOCK_ENTRIES = 2_000_000
# The most that a block holds in order to spread the cost of steps that no row takes part in.
_LARGE_BLOCK = 30_000_000
# Terms of a bundle that are carried to the nodes at once.
_BUNDLE_ROWS = 64
ONE_ROW = slice(0, 1)


class Outcome(NamedTuple):
    """The results of a job, each with a first axis of rows if the terms have one.

    Attributes
    ----------
    log_total : ndarray
        The log of the integral over every variable.
    terms : list of Term
        The normalised function of the kept variables, or each marginal that was asked for.
    counts : list of ndarray
        For each term that was asked for, the part of the total that each coefficient carries, times the row's weight.
    rules : mapping
        The rules that gave these results.
    error : float
        How far the results differ from those of a coarser rule; zero for the exact one.
    """

    log_total: np.ndarray
    terms: list[Term]
    counts: list[np.ndarray]
    rules: Mapping[Hashable, Rule]
    error: float = 0.0


class Folding(NamedTuple):
    """A plan in two stages: that which the evidence does not reach, and the rest.

    Attributes
    ----------
    fixed, varying : list of int
        The positions of the terms of each stage.
    fixed_steps, steps : list of Step
    entries : int
        Of the arrays that the first stage leaves.
    """

    fixed: list[int]
    varying: list[int]
    fixed_steps: list[Step]
    steps: list[Step]
    entries: int


def fold(layout: Layout, plan: Plan, room: float) -> Folding:
    """Find the steps that are the same for all evidence, as far as their results fit in `room` entries."""
    job, rows = layout.job, layout.numbers.get(ROWS)
    if job.counts or (job.varying is None and not layout.rows):
        return Folding([], list(layout.term_slots), [], plan.steps, 0)
    fixed, varying, fixed_steps, steps, entries = list[int](), list[int](), list[Step](), list[Step](), 0
    late = {layout.weight_slots[variable] for variable in job.marginals}
    for position, slot in layout.term_slots.items():
        size = plan.sizes[slot] * (position in layout.moves)
        if rows in layout.leaves[slot] or position in layout.bundles or entries + size > room:
            varying.append(position)
            late.add(slot)
        else:
            fixed.append(position)
            entries += size
    for step in plan.steps:
        if step.left in late or step.right in late or entries + plan.sizes[step.out] > room:
            steps.append(step)
            late.add(step.out)
        else:
            fixed_steps.append(step)
            entries += plan.sizes[step.out]
    return Folding(fixed, varying, fixed_steps, steps, entries)


class Program:
    """The contraction that does one job on any terms with these variables and axes.

    It remembers the first stage of its last run, and skips that stage if it is given the same fixed terms again.
    """

    def __init__(self, layout: Layout, plan: Plan, folding: Folding) -> None:
        self.layout, self.plan, self.folding = layout, plan, folding
        self.job, self.rules = layout.job, layout.rules
        self._last: tuple[Any, list] = None, []

    def costly_variables(self, cost: float) -> set[Hashable]:
        """Return the variables that are at their nodes in a step that takes more than `cost`."""
        steps = [step for step, step_cost in zip(self.plan.steps, self.plan.costs) if step_cost > cost]
        used = {label for step in steps for slot in step for label in self.plan.labels[slot]}
        return {variable for variable in self.rules if self.layout.numbers[variable] in used}

    def _entries(self, rows: int) -> list[int]:
        """Return the size of the array in each slot, for a block of so many rows."""
        plan, planned, label = self.plan, self.layout.rows, self.layout.numbers.get(ROWS)
        if not planned:
            return plan.sizes
        return [
            size // planned * rows if label in labels else size
            for labels, size in zip(plan.labels, plan.sizes)
        ]

    def _steps(self, rows: int) -> Steps:
        """Return the steps of the second stage for a block of so many rows, grouped to need little memory."""
        layout, lengths = self.layout, list(self.layout.sizes)
        if layout.rows:
            lengths[layout.numbers[ROWS]] = rows
        whole = {
            label
            for slot, leaf in layout.constants.items()
            if type(leaf) is Addition
            for label in layout.leaves[slot]
        }
        return with_slices(self.folding.steps, self.plan.labels, self._entries(rows), lengths, whole)

    @cached_property
    def _one_row(self) -> Steps:
        return self._steps(1)

    @cached_property
    def footprint(self) -> Footprint:
        """The entries that a run on one row needs."""
        entries, seen = list(self._entries(1)), set()
        for slot, variable, label, *kind in self.plan.matrices:
            # Equal bases share one matrix.
            key = variable, self.layout.bases[label], *kind
            entries[slot] *= key not in seen
            seen.add(key)
        return footprint(self._one_row, entries, keep_all=self.job.two_passes)

    def blocks(self, terms: Terms, max_memory: float) -> list[slice]:
        """Cut the rows into blocks that are each run at once."""
        if not self.layout.rows or (rows := row_count(terms)) < 2:
            return [ONE_ROW]
        least, step = self._block_sizes
        step, most = min(step, rows), min(max_memory / 8, _LARGE_BLOCK)
        while (
            step > least
            and footprint(self._steps(step), self._entries(step), self.job.two_passes).held > most
        ):
            step = max(step // 2, least)
        return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]

    @cached_property
    def _block_sizes(self) -> tuple[int, int]:
        """The rows that stay in cache, and at least as many as outweigh fourfold the work that each block repeats."""
        fixed = self._entries(0)
        added = [one - none for one, none in zip(self._entries(1), fixed)]
        cached = max(1, _BLOCK_ENTRIES // max(footprint(self.plan.steps, added, self.job.two_passes).held, 1))
        return cached, max(cached, 4 * sum(fixed) // max(sum(added), 1))

    def _put_terms(
        self, slots: list, positions: list[int], terms: Sequence, arithmetic: Arithmetic, rows: slice
    ) -> None:
        layout = self.layout
        for position in positions:
            term, slot = terms[position], layout.term_slots[position]
            if position in layout.bundles:
                logs = _log_product(
                    [terms[at] for at in layout.bundles[position]], self.rules[term.variables[0]]
                )
                slots[slot] = np.exp(logs) if arithmetic is LINEAR else logs
                continue
            values = term.coefs[rows] if layout.rows and ROWS in term.variables else term.coefs
            for at, rule, weighted, other in layout.moves.get(position, ()):
                values = rule.design(term.axes[at], weighted, other).along(values, at)
            slots[slot] = arithmetic.encode(values)

    def _first_stage(self, terms: Terms, arithmetic: Arithmetic) -> list:
        """Return the plan's slots with all that is the same for any evidence filled in."""
        layout, plan = self.layout, self.plan
        slots: list = [None] * len(plan.labels)
        self._put_terms(slots, self.folding.fixed, terms, arithmetic, ONE_ROW)
        for slot, value in layout.constants.items():
            slots[slot] = value if isinstance(value, Addition) else arithmetic.encode(value)
        if plan.matrices:
            names, sizes, dense = list(layout.axes), plan.sizes, dict[Banded, np.ndarray]()
            large = {
                right for left, right, _ in plan.steps if sizes[left] + sizes[right] // 8 > _WORTH_BANDING
            }
            for slot, variable, label, weighted, other in plan.matrices:
                matrix = self.rules[names[variable]].design(
                    layout.bases[label], weighted, layout.bases.get(other)
                )
                if slot in large and arithmetic is LINEAR:
                    slots[slot] = matrix
                else:
                    slots[slot] = dense[matrix] = (
                        dense[matrix] if matrix in dense else arithmetic.encode(matrix.dense)
                    )
        forward(self.folding.fixed_steps, plan.labels, slots, arithmetic, keep_all=True)
        return slots

    def load(self, terms: Terms, arithmetic: Arithmetic, rows: slice = ONE_ROW) -> list:
        """Return the plan's slots with the first stage done and all leaves filled in, for some of the rows."""
        key, (last_key, slots) = (arithmetic, [terms[at] for at in self.folding.fixed]), self._last
        if key != last_key:
            slots = self._first_stage(terms, arithmetic)
            # Sums in logs are the rare case, and their copies of the tables are not worth keeping.
            if arithmetic is not LOGARITHMIC:
                self._last = key, slots
        slots = list(slots)
        self._put_terms(slots, self.folding.varying, terms, arithmetic, rows)
        for variable in self.job.marginals if self.layout.rows else ():
            slot = self.layout.weight_slots[variable]
            slots[slot] = np.broadcast_to(slots[slot], (rows.stop - rows.start, len(slots[slot])))
        return slots

    def value(self, terms: Terms, arithmetic: Arithmetic, rows: slice = ONE_ROW) -> np.ndarray:
        """Return the last slot's array for a block of rows."""
        slots = self.load(terms, arithmetic, rows)
        forward(self._steps(rows.stop - rows.start), self.plan.labels, slots, arithmetic)
        return slots[-1]

    def fill(self, slots: list, arithmetic: Arithmetic) -> np.ndarray:
        """Work out and keep every array of the plan from loaded `slots`, and return the last."""
        forward(self.folding.steps, self.plan.labels, slots, arithmetic, keep_all=True)
        return slots[-1]

    def messages(self, slots: list, arithmetic: Arithmetic) -> dict[Hashable, np.ndarray]:
        """Return each of the job's marginals at its nodes, not normalised, from `slots` that are filled."""
        wanted, seed = {v: self.layout.weight_slots[v] for v in self.job.marginals}, np.array(arithmetic.one)
        found = backward(self.folding.steps, self.plan.labels, slots, seed, wanted.values(), arithmetic)
        return {variable: found[slot] for variable, slot in wanted.items()}

    @cached_property
    def _result_form(self) -> tuple[list[int], tuple[Axis, ...], list[tuple[int, Rule]]]:
        """Where each kept variable is in the last slot, its axis, and the rule of each that is at its nodes."""
        layout, labels = self.layout, self.plan.labels[-1]
        owners = [layout.owners[label] for label in labels]
        places, axes, at_nodes = [owners.index(layout.numbers[v]) for v in layout.kept], list[Axis](), []
        for at, (variable, place) in enumerate(zip(layout.kept, places)):
            if variable in self.rules and labels[place] not in layout.bases:
                at_nodes.append((at, self.rules[variable]))
                axes.append(self.rules[variable].cells)
            else:
                axes.append(layout.bases.get(labels[place]) or layout.axes[variable])
        return places, tuple(axes), at_nodes

    def result(self, values: np.ndarray) -> Term:
        """Return the last slot's plain numbers as a term over the kept variables."""
        places, axes, at_nodes = self._result_form
        values = values.transpose(places)
        for at, rule in at_nodes:
            values = rule.recover(values, at)
        return Term(self.layout.kept, axes, values)

    def run(
        self, terms: Terms, arithmetic: Arithmetic, rows: slice, weights: np.ndarray | float
    ) -> Outcome | None:
        """Do the job on a block of rows. Return None if plain numbers underflowed or overflowed."""
        job, layout, labels, in_logs = self.job, self.layout, self.plan.labels, arithmetic is LOGARITHMIC
        slots = self.load(terms, arithmetic, rows)
        steps = self._one_row if rows == ONE_ROW else self._steps(rows.stop - rows.start)
        forward(steps, labels, slots, arithmetic, keep_all=job.two_passes)
        values = slots[-1]
        shift: np.ndarray | float = 0.0
        if in_logs:
            within_row = tuple(at for at, label in enumerate(labels[-1]) if label != layout.numbers.get(ROWS))
            peak = np.nan_to_num(values.max(axis=within_row, keepdims=True), neginf=0.0)
            values, shift = np.exp(values - peak), peak.squeeze(within_row)
        result = self.result(np.asarray(values))
        total = result.coefs
        for axis in reversed(result.axes[bool(layout.rows) :]):
            total = total @ axis.integrals
        least, most = (total.min(), total.max()) if layout.rows else (total, total)
        if not (in_logs or (least > SAFE_TOTAL[0] and most < SAFE_TOTAL[1])):
            return None
        log_total = np.log(total) + shift
        divisor = np.where(total > 0, total, np.inf) if in_logs else total
        if not job.two_passes:
            return Outcome(
                log_total, [result.with_coefs(np.asarray(result.coefs.T / divisor).T)], [], self.rules
            )
        seed = np.asarray(arithmetic.encode(weights / divisor) - shift)
        summing = [layout.weight_slots[variable] for variable in job.marginals]
        counted = [layout.term_slots[position] for position in job.counts]
        messages = backward(steps, labels, slots, seed, summing + counted, arithmetic)
        plain = np.exp if in_logs else np.asarray
        marginals = [self._marginal(v, plain(messages[slot])) for v, slot in zip(job.marginals, summing)]
        counts = [plain(arithmetic.multiply(slots[slot], messages[slot])) for slot in counted]
        return Outcome(log_total, marginals, counts, self.rules)

    def _marginal(self, variable: Hashable, values: np.ndarray) -> Term:
        axis, rule = self.layout.axes[variable], self.rules.get(variable)
        if rule is not None:
            values, axis = rule.recover(values, values.ndim - 1), rule.cells
        if self.layout.rows:
            return Term((ROWS, variable), (ROW_AXIS, axis), values)
        return Term((variable,), (axis,), values)


def _log_product(alike: Sequence[Term], rule: Rule) -> np.ndarray:
    """Return the log of the product of many terms of one variable on one basis, at the nodes."""
    matrix, coefs = (
        rule.design(alike[0].basis(alike[0].variables[0])),
        np.array([term.coefs for term in alike]),
    )
    blocks = np.array_split(coefs, 1 + len(alike) // _BUNDLE_ROWS)
    return np.sum([LOGARITHMIC.encode(matrix.along(block, 1)).sum(axis=0) for block in blocks], axis=0)
