"""A plan bound to quadrature rules: what turns terms of given shapes into numbers."""

from collections.abc import Hashable, Mapping
from functools import cached_property

import numpy as np

from ..bases import Axis
from .arithmetic import LINEAR, LOGARITHMIC, Linear
from .banded import Banded
from .contract import Addition
from .footprint import Footprint, footprint
from .jobs import Job, Outcome
from .layout import Layout
from .lifting import lifted, log_product
from .passes import Steps, backward, forward
from .plan import Plan, plan_merges
from .regroup import regrouped
from .rules import Rule
from .search import find_plan
from .slabs import with_slabs
from .terms import ROW_AXIS, ROWS, Term, Terms, row_count

# With every leaf near one, a total within these bounds has lost nothing to underflow or overflow.
_SAFE_TOTAL = 1e-100, 1e100
# Entries of an array from which it pays to skip the zeros of a matrix that is applied to it.
_WORTH_BANDING = 20_000
# Entries held for one block of rows: enough to spread the cost of a step, few enough to stay in cache.
_BLOCK_ENTRIES = 2_000_000
# The most that a block holds in order to spread the cost of steps that no row takes part in.
_LARGE_BLOCK = 30_000_000
ONE_ROW = slice(0, 1)


class Program(Layout):
    """The contraction that does one job on any terms with these variables and axes.

    Parameters
    ----------
    terms : sequence of Term and Total
    job : Job
    rules : mapping
        A rule for each continuous variable that is probed or is in several terms.
    at_nodes : frozenset of int
        Positions of the terms that start at the nodes, and not on their coefficients.
    like : Plan, optional
        That of the same terms and job under other rules, whose join tree is the place to start.
    stake : float
        The most nanoseconds that a search for a better plan is taken to save.
    """

    def __init__(
        self,
        terms: Terms,
        job: Job,
        rules: Mapping[Hashable, Rule],
        at_nodes: frozenset[int] = frozenset(),
        like: Plan | None = None,
        stake: float = np.inf,
    ) -> None:
        super().__init__(terms, job, rules, at_nodes)
        if like is None or not like.merges or job.order != "greedy":
            self.plan = find_plan(self, stake)
        else:
            self.plan = regrouped(
                plan_merges(self.shapes, like.tree, like.merges[-1].out), self.shapes, stake
            )

    def costly_variables(self, cost: float) -> set[Hashable]:
        """Return the variables that are at their nodes in a step that takes more than `cost`."""
        steps = [step for step, own in zip(self.plan.steps, self.plan.costs) if own > cost]
        used = {label for step in steps for slot in step for label in self.plan.labels[slot]}
        return {variable for variable in self.rules if self.numbers[variable] in used}

    def _entries(self, rows: int) -> list:
        """Return the size of the array in each slot, for a block of so many rows."""
        plan, own = self.plan, self.numbers.get(ROWS)
        if not self.rows:
            return plan.sizes
        return [
            size // self.rows * rows if own in labels else size
            for labels, size in zip(plan.labels, plan.sizes)
        ]

    def _steps(self, rows: int) -> Steps:
        """Return the plan's steps for a block of so many rows, grouped so that they need little memory."""
        lengths = list(self.sizes)
        if self.rows:
            lengths[self.numbers[ROWS]] = rows
        whole = {label for slot in self.shapes.additions for label in self.leaves[slot]}
        return with_slabs(self.plan, self._entries(rows), lengths, whole)

    @cached_property
    def _one_row(self) -> Steps:
        return self._steps(1)

    @cached_property
    def footprint(self) -> Footprint:
        """The entries that a run on one row needs."""
        entries = list(self._entries(1))
        # Lifts of equal bases share one matrix.
        matrices = set()
        for slot, variable, label, *kind in self.plan.lifts:
            key = variable, self.bases[label], *kind
            entries[slot] *= key not in matrices
            matrices.add(key)
        return footprint(self._one_row, entries, keep_all=self.job.two_passes)

    def blocks(self, terms: Terms, max_memory: float) -> list[slice]:
        """Cut the rows into blocks that are each run at once."""
        rows = row_count(terms)
        if rows < 2:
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
        """The rows that stay in cache, and at least as many as outweigh the work that each block repeats."""
        fixed = self._entries(0)
        added = [one - none for one, none in zip(self._entries(1), fixed)]
        cached = max(1, _BLOCK_ENTRIES // max(footprint(self.plan.steps, added, self.job.two_passes).held, 1))
        return cached, max(cached, 4 * sum(fixed) // max(sum(added), 1))

    def load(self, terms: Terms, arithmetic: Linear, rows: slice = ONE_ROW) -> list:
        """Return the plan's slots with the leaves and matrices filled in, for some of the rows."""
        slots: list = [None] * len(self.plan.labels)
        for position, slot in self.term_slots.items():
            term = terms[position]
            assert isinstance(term, Term)
            if position in self.bundles:
                logs = log_product(
                    [terms[at] for at in self.bundles[position]], self.rules[term.variables[0]]
                )
                slots[slot] = np.exp(logs) if arithmetic is LINEAR else logs
                continue
            coefs = term.coefs[rows] if self.rows and ROWS in term.variables else term.coefs
            if position in self.lifted:
                coefs = lifted(term, coefs, self.lifted[position])
            slots[slot] = arithmetic.encode(coefs)
        for slot, value in self.constants.items():
            if not isinstance(value, Addition):
                value = arithmetic.encode(value)
                if len(self.leaves[slot]) == 2:
                    value = np.broadcast_to(value, (rows.stop - rows.start, len(value)))
            slots[slot] = value
        encoded: dict[Banded, np.ndarray] = {}
        for slot, lift, large in self._lifts:
            if large and arithmetic is LINEAR:
                slots[slot] = lift
            elif (matrix := encoded.get(lift)) is not None:
                slots[slot] = matrix
            else:
                slots[slot] = encoded[lift] = arithmetic.encode(lift.dense)
        return slots

    @cached_property
    def _lifts(self) -> list[tuple[int, Banded, bool]]:
        """The slot and the matrix of each lift, and whether it is worth skipping its zeros."""
        names, bases, sizes = list(self.axes), self.bases, self.plan.sizes
        large = {
            right for left, right, _ in self.plan.steps if sizes[left] + sizes[right] // 8 > _WORTH_BANDING
        }
        return [
            (slot, self.rules[names[variable]].lift(bases[label], weighted, bases.get(other)), slot in large)
            for slot, variable, label, weighted, other in self.plan.lifts
        ]

    def value(self, terms: Terms, arithmetic: Linear, rows: slice = ONE_ROW) -> np.ndarray:
        """Return the last slot's array for a block of rows."""
        slots = self.load(terms, arithmetic, rows)
        forward(self._steps(rows.stop - rows.start), self.plan.labels, slots, arithmetic)
        return slots[-1]

    def fill(self, slots: list, arithmetic: Linear) -> np.ndarray:
        """Work out and keep every array of the plan from loaded `slots`, and return the last."""
        forward(self.plan.steps, self.plan.labels, slots, arithmetic, keep_all=True)
        return slots[-1]

    def messages(self, slots: list, arithmetic: Linear) -> dict[Hashable, np.ndarray]:
        """Return each probed variable's marginal at its nodes, not normalised, from `slots` that are filled."""
        plan, wanted = self.plan, {v: self.weight_slots[v] for v in self.job.probed}
        found = backward(
            plan.steps, plan.labels, slots, np.array(arithmetic.one), wanted.values(), arithmetic
        )
        return {variable: found[slot] for variable, slot in wanted.items()}

    def result(self, values: np.ndarray) -> Term:
        """Return the last slot's plain numbers as a term over the kept variables."""
        labels = self.plan.labels[-1]
        place = {self.owners[label]: at for at, label in enumerate(labels)}
        places = [place[self.numbers[variable]] for variable in self.kept]
        values = values.transpose(places)
        axes: list[Axis] = []
        for at, (variable, label) in enumerate(zip(self.kept, (labels[place] for place in places))):
            if variable in self.rules and label not in self.bases:
                values = self.rules[variable].recover(values, at)
                axes.append(self.rules[variable].cells)
            else:
                axes.append(self.bases.get(label) or self.axes[variable])
        term = Term(self.kept, tuple(axes), values)
        return term if self.split is None else _rejoined(term, self.split)

    def run(
        self, terms: Terms, arithmetic: Linear, rows: slice, weights: np.ndarray | float
    ) -> Outcome | None:
        """Do the job on a block of rows. Return None if plain numbers underflowed or overflowed."""
        job, labels, in_logs = self.job, self.plan.labels, arithmetic is LOGARITHMIC
        slots = self.load(terms, arithmetic, rows)
        steps = self._one_row if rows == ONE_ROW else self._steps(rows.stop - rows.start)
        forward(steps, labels, slots, arithmetic, keep_all=job.two_passes)
        values = slots[-1]
        shift: np.ndarray | float = 0.0
        if in_logs:
            own = tuple(at for at, label in enumerate(labels[-1]) if label != self.numbers.get(ROWS))
            peak = np.nan_to_num(values.max(axis=own, keepdims=True), neginf=0.0)
            values, shift = np.exp(values - peak), peak.squeeze(own)
        result = self.result(np.asarray(values))
        total = result.summed(job.keep).coefs
        if not (in_logs or (total.min() > _SAFE_TOTAL[0] and total.max() < _SAFE_TOTAL[1])):
            return None
        log_total = np.log(total) + shift
        divisor = np.where(total > 0, total, np.inf) if in_logs else total
        if not job.two_passes:
            coefs = result.coefs / divisor.reshape(divisor.shape + (1,) * len(job.keep))
            return Outcome(log_total, [result.with_coefs(coefs)], [], self.rules)
        seed = np.asarray(arithmetic.encode(weights / divisor) - shift)
        probed = [self.weight_slots[variable] for variable in job.probed]
        shared = [self.term_slots[position] for position in job.shared]
        messages = backward(steps, labels, slots, seed, probed + shared, arithmetic)
        plain = np.exp if in_logs else np.asarray
        marginals = [self._marginal(v, plain(messages[slot])) for v, slot in zip(job.probed, probed)]
        shares = [plain(arithmetic.multiply(slots[slot], messages[slot])) for slot in shared]
        return Outcome(log_total, marginals, shares, self.rules)

    def _marginal(self, variable: Hashable, values: np.ndarray) -> Term:
        axis, rule = self.axes[variable], self.rules.get(variable)
        if rule is not None:
            values, axis = rule.recover(values, values.ndim - 1), rule.cells
        if self.rows:
            return Term((ROWS, variable), (ROW_AXIS, axis), values)
        return Term((variable,), (axis,), values)


def _rejoined(term: Term, rule: Rule) -> Term:
    """Return a term where its last variable, a twin, equals the one before."""
    first, second = (rule.lift(term.basis(variable)) for variable in term.variables[-2:])
    at = term.coefs.ndim - 2
    values = rule.recover(np.vecdot(first.along(term.coefs, at), second.dense), at)
    return Term(term.variables[:-1], (*term.axes[:-2], rule.cells), values)
