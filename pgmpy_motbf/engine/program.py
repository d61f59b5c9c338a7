"""A plan bound to quadrature rules: what turns terms of given shapes into numbers."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from ..bases import Axis, Basis, States
from .banded import Banded
from .contract import LINEAR, LOGARITHMIC, Addition, Linear, backward, forward
from .order import HEURISTICS, elimination_order
from .plan import Labels, Plan, Shapes, make_plan
from .rules import Rule
from .terms import ROW_AXIS, ROWS, Hidden, Term, Terms, Total, along

Order = str | tuple[Hashable, ...]

# With every leaf near one, a total within these bounds has lost nothing to underflow or overflow.
_SAFE_TOTAL = 1e-100, 1e100
# Another order is tried while the best plan takes more nanoseconds than this for each leaf and trial so far.
_SEARCH_COST, _MAX_TRIALS, _HOPELESS = 1e6, 24, 1e18
# Entries of an array from which it pays to skip the zeros of a matrix that is applied to it.
_WORTH_BANDING = 20_000
_WORTH_BUNDLING = 12
# Entries held for one block of rows: enough to spread the cost of a step, few enough to stay in cache.
_BLOCK_ENTRIES = 2_000_000


class Job(NamedTuple):
    """What is asked of a product of terms.

    Attributes
    ----------
    keep : tuple
        Variables that are left in the result.
    probed : tuple
        Variables whose normalised marginals are wanted; `keep` must then be empty.
    shared : tuple of int
        Positions of the terms whose coefficients' shares of the total are wanted; likewise.
    order : str or tuple
        A heuristic, "greedy" for the best of them, or variables in order.
    means_only : bool
        Whether the results need only have the right masses and means, which takes half the nodes.
    as_functions : bool
        Whether a probed variable that is in one term only may stay on its coefficients, and so have no nodes.
    """

    keep: tuple[Hashable, ...] = ()
    probed: tuple[Hashable, ...] = ()
    shared: tuple[int, ...] = ()
    order: Order = "greedy"
    means_only: bool = False
    as_functions: bool = False


class Outcome(NamedTuple):
    """The results of a job, each with a first axis of rows if the terms have one.

    Attributes
    ----------
    log_total : ndarray
        The log of the integral over every variable.
    terms : list of Term
        The normalised function of the kept variables, or the marginal of each probed one.
    shares : list of ndarray
        For each shared term, the part of the total that each coefficient carries, times the row's weight.
    rules : mapping
        The rules that gave these results.
    """

    log_total: np.ndarray
    terms: list[Term]
    shares: list[np.ndarray]
    rules: Mapping[Hashable, Rule]


def _at_nodes(term: Term, coefs: np.ndarray, lifts: tuple[tuple[int, Rule], ...]) -> np.ndarray:
    """Carry some axes to their nodes. A whole term remembers a few results, as many queries share them."""
    remembered = term.at_nodes if coefs is term.coefs else {}
    found = remembered.get(lifts)
    if found is None:
        found = coefs
        for at, rule in lifts:
            found = along(found, at, rule.matrix(term.axes[at]))  # type: ignore[arg-type]
        if len(remembered) >= 4:
            remembered.clear()
        if found.size <= coefs.size:
            remembered[lifts] = found
    return found


def _bundles(terms: Terms, job: Job, rules: Mapping[Hashable, Rule]) -> dict[int, list[int]]:
    """Find many terms of one variable on one basis, as observed children leave, which need only one leaf.

    Their positions are returned under that of the first.
    """
    alike: dict[tuple, list[int]] = {}
    if len(terms) >= _WORTH_BUNDLING and not job.shared:
        for position, term in enumerate(terms):
            if len(term.variables) == 1 and term.variables[0] in rules:
                alike.setdefault((term.variables, term.axes), []).append(position)
    return {positions[0]: positions for positions in alike.values() if len(positions) >= _WORTH_BUNDLING}


class Program:
    """The contraction that does one job on any terms with these variables and axes.

    Parameters
    ----------
    terms : sequence of Term and Total
    job : Job
    rules : mapping
        A rule for each continuous variable that is probed or is in several terms.
    at_nodes : collection of int
        Positions of the terms that start at the nodes, and not on their coefficients.
    order : sequence of int, optional
        The `order` of another program for the same terms and job.
    """

    def __init__(
        self,
        terms: Terms,
        job: Job,
        rules: Mapping[Hashable, Rule],
        at_nodes: frozenset[int] = frozenset(),
        order: Sequence[int] | None = None,
    ) -> None:
        self._bundles = _bundles(terms, job, rules)
        self.job, self.rules, self.at_nodes = job, rules, at_nodes.union(self._bundles)
        bundled = {position for _, *others in self._bundles.values() for position in others}
        self.axes: dict[Hashable, Axis] = {}
        holders: dict[Hashable, int] = {}
        for term in terms:
            for variable, axis in zip(term.variables, term.axes):
                self.axes.setdefault(variable, axis)
                holders[variable] = holders.get(variable, 0) + 1
        self.batched = ROWS in self.axes
        self.kept = (ROWS, *job.keep) if self.batched else job.keep
        self.numbers = {variable: number for number, variable in enumerate(self.axes)}
        self._sizes = [rules[v].size if v in rules else axis.size for v, axis in self.axes.items()]
        self._leaves: list[Labels] = []
        self._constants: dict[int, np.ndarray | Addition] = {}
        self.term_slots: dict[int, int] = {}
        for term in terms:
            if isinstance(term, Total):
                self._chain_additions(term)
        variable_sizes = list(self._sizes)
        self._owners = list(range(len(variable_sizes)))
        self._bases: dict[int, Basis] = {}
        weighed = set(job.probed)
        # An axis starts at the nodes if it must, or if they are fewer than its coefficients.
        self._lifted: dict[int, tuple[tuple[int, Rule], ...]] = {}
        for position, term in enumerate(terms):
            if isinstance(term, Term) and position not in bundled:
                weighed.update(self._add_term(position, term))
        weighed.update(variable for variable, number in holders.items() if number == 1)
        weighed.difference_update(self.kept)
        self.weight_slots = {v: self._add_weights(v) for v in self.axes if v in weighed}
        self.shapes = Shapes(
            self._leaves,
            self._sizes,
            self._owners,
            frozenset([self.numbers[variable] for variable in self.kept]),
            frozenset([self.numbers[v] for v in rules if v not in weighed and v not in self.kept]),
            frozenset([slot for slot, value in self._constants.items() if isinstance(value, Addition)]),
        )
        self.order, self.plan = (
            self._search(variable_sizes) if order is None else (order, make_plan(self.shapes, order))
        )

    def _chain_additions(self, total: Total) -> None:
        running, *inputs, output = (self.numbers[variable] for variable in total.variables)
        for remaining, addend in zip(count(len(inputs) - 1, -1), inputs):
            shape = (
                self._sizes[running],
                self._sizes[addend],
                min(self._sizes[running] + self._sizes[addend] - 1, self._sizes[output]),
            )
            result = len(self._sizes) if remaining else output
            if remaining:
                self._sizes.append(shape[2])
            self._constants[len(self._leaves)] = Addition(shape)
            self._leaves.append((running, addend, result))
            running = result

    def _add_term(self, position: int, term: Term) -> list[Hashable]:
        """Add the leaf of a term, and return those of its variables that start at their nodes."""
        labels, lifted, free = [], [], position not in self.job.shared
        for at, (variable, axis) in enumerate(zip(term.variables, term.axes)):
            label, rule = self.numbers[variable], self.rules.get(variable)
            if rule is not None and (position in self.at_nodes or (rule.size <= axis.size and free)):
                lifted.append((at, rule))
            elif rule is not None:
                assert not isinstance(axis, States)
                self._owners.append(label)
                label = len(self._sizes)
                self._sizes.append(axis.size)
                self._bases[label] = axis
            labels.append(label)
        self.term_slots[position] = len(self._leaves)
        self._leaves.append(tuple(labels))
        if lifted:
            self._lifted[position] = tuple(lifted)
        return [term.variables[at] for at, _ in lifted]

    def _add_weights(self, variable: Hashable) -> int:
        """Add the leaf that sums a variable out. The message into it is the variable's marginal."""
        slot, labels = len(self._leaves), (self.numbers[variable],)
        self._constants[slot] = self._weights(variable)
        self._leaves.append(
            (self.numbers[ROWS], *labels) if self.batched and variable in self.job.probed else labels
        )
        return slot

    def _weights(self, variable: Hashable) -> np.ndarray:
        return self.rules[variable].weights if variable in self.rules else self.axes[variable].integrals

    def _search(self, sizes: list[int]) -> tuple[Sequence[int], Plan]:
        scopes = [[self._owners[label] for label in labels] for labels in self._leaves]
        wanted = self.job.order
        ranks = None
        if not isinstance(wanted, str):
            ranks = {self.numbers[v]: rank for rank, v in enumerate(wanted) if v in self.numbers}
        if wanted != "greedy":
            heuristic = wanted if isinstance(wanted, str) else "minweight"
            order = elimination_order(scopes, sizes, self.shapes.kept, heuristic, ranks)
            return order, make_plan(self.shapes, order)
        tried: dict[tuple[int, ...], Plan] = {}
        if self.shapes.additions:
            # In a graph with loops, a sum's indices widen every clique unless they go first.
            named = {number: 1 for v, number in self.numbers.items() if not isinstance(v, Hidden)}
            first = tuple(elimination_order(scopes, sizes, self.shapes.kept, ranks=named))
            tried[first] = make_plan(self.shapes, first)
        rng, best = None, min((sum(plan.costs) for plan in tried.values()), default=np.inf)
        for turn in range(_MAX_TRIALS):
            if turn >= len(HEURISTICS):
                # A heuristic sees nodes where a plan may keep coefficients, so other orders can be far cheaper.
                rng = rng or np.random.default_rng(0)
                guess = np.exp(np.log(sizes) * rng.uniform(-0.3, 1.5, len(sizes))).tolist()
            heuristic = HEURISTICS[turn] if turn < len(HEURISTICS) else "minweight"
            found = tuple(
                elimination_order(scopes, sizes if rng is None else guess, self.shapes.kept, heuristic)
            )
            if found not in tried:
                tried[found] = make_plan(self.shapes, found)
                best = min(best, sum(tried[found].costs))
            if best < _SEARCH_COST * len(scopes) * (turn + 1) or (
                best > _HOPELESS and turn >= len(HEURISTICS)
            ):
                break
        return min(tried.items(), key=lambda pair: sum(pair[1].costs))

    def costly_variables(self, cost: float) -> set[Hashable]:
        """Return the variables that are at their nodes in a step that takes more than `cost`."""
        labels = self.plan.labels
        used = {
            label
            for step, own in zip(self.plan.steps, self.plan.costs)
            if own > cost
            for slot in step
            for label in labels[slot]
        }
        return {variable for variable in self.rules if self.numbers[variable] in used}

    @cached_property
    def footprint(self) -> tuple[int, int]:
        """The entries held at once: those that no row adds to, and those for each row."""
        plan, rows = self.plan, self.numbers.get(ROWS)
        fixed = [0 if rows in labels else size for labels, size in zip(plan.labels, plan.sizes)]
        per_row = [
            size // ROW_AXIS.size if rows in labels else 0 for labels, size in zip(plan.labels, plan.sizes)
        ]

        # Lifts of equal bases share one matrix.
        matrices = {
            (lift.variable, self._bases[lift.label], lift.weighted, lift.other) for lift in plan.lifts
        }
        if len(matrices) < len(plan.lifts):
            for lift in plan.lifts:
                key = lift.variable, self._bases[lift.label], lift.weighted, lift.other
                fixed[lift.slot] *= key in matrices
                matrices.discard(key)

        def held(sizes: list[int]) -> int:
            # A step may copy both of its inputs to line up their axes.
            step = max(
                (2 * (sizes[a] + sizes[b]) + sizes[out] for a, b, out in plan.steps), default=sizes[-1]
            )
            return step + sum(sizes) if self.job.probed or self.job.shared else step

        return held(fixed), held(per_row)

    def load(self, terms: Terms, rows: slice, arithmetic: Linear) -> list:
        """Return the plan's slots with the leaves and matrices filled in, for some of the rows."""
        slots: list = [None] * len(self.plan.labels)
        row_count = 1
        for position, slot in self.term_slots.items():
            term = terms[position]
            assert isinstance(term, Term)
            coefs = term.coefs
            if position in self._bundles:
                slots[slot] = self._product(terms, position, arithmetic)
                continue
            if self.batched and ROWS in term.variables:
                coefs = coefs[rows]
                row_count = len(coefs)
            if position in self._lifted:
                coefs = _at_nodes(term, coefs, self._lifted[position])
            slots[slot] = arithmetic.encode(coefs)
        for slot, value in self._constants.items():
            if not isinstance(value, Addition):
                value = arithmetic.encode(value)
                if len(self._leaves[slot]) == 2:
                    value = np.broadcast_to(value, (row_count, len(value)))
            slots[slot] = value
        encoded: dict[int, np.ndarray] = {}
        for slot, matrix in self._matrices:
            if id(matrix) not in encoded:
                encoded[id(matrix)] = arithmetic.encode(matrix)
            slots[slot] = encoded[id(matrix)]
        for slot, banded in self._banded.items() if arithmetic is LINEAR else ():
            slots[slot] = banded
        return slots

    def _product(self, terms: Terms, first: int, arithmetic: Linear) -> np.ndarray:
        """Return the product of a bundle of terms at their variable's nodes."""
        alike = [term for at in self._bundles[first] if isinstance(term := terms[at], Term)]
        (variable,) = alike[0].variables
        matrix = self.rules[variable].matrix(alike[0].basis(variable))
        blocks = np.array_split(
            [term.coefs for term in alike], 1 + len(alike) * len(matrix) // _BLOCK_ENTRIES
        )
        return arithmetic.multiply.reduce(
            [arithmetic.multiply.reduce(arithmetic.encode(block @ matrix.T)) for block in blocks]
        )

    @cached_property
    def _matrices(self) -> list[tuple[int, np.ndarray]]:
        names, bases = list(self.axes), self._bases
        return [
            (
                slot,
                self.rules[names[variable]].matrix(
                    bases[label], weighted, None if other is None else bases[other]
                ),
            )
            for slot, variable, label, weighted, other in self.plan.lifts
        ]

    @cached_property
    def _banded(self) -> dict[int, Banded]:
        """The matrices that are applied to large arrays."""
        large = {right for left, right, _ in self.plan.steps if self.plan.sizes[left] > _WORTH_BANDING}
        return {slot: Banded(matrix) for slot, matrix in self._matrices if slot in large}

    def result(self, values: np.ndarray) -> Term:
        """Return the last slot's plain numbers as a term over the kept variables."""
        labels = self.plan.labels[-1]
        place = {self._owners[label]: at for at, label in enumerate(labels)}
        places = [place[self.numbers[variable]] for variable in self.kept]
        values = values.transpose(places)
        axes: list[Axis] = []
        for at, (variable, label) in enumerate(zip(self.kept, (labels[place] for place in places))):
            if variable in self.rules and label not in self._bases:
                values = self.rules[variable].recover(values, at)
                axes.append(self.rules[variable].cells)
            else:
                axes.append(self._bases.get(label) or self.axes[variable])
        return Term(self.kept, tuple(axes), values)

    def blocks(self, terms: Terms) -> list[slice]:
        """Cut the rows into blocks that are each run at once."""
        if not self.batched:
            return [slice(None)]
        rows = next(len(term.coefs) for term in terms if isinstance(term, Term) and ROWS in term.variables)
        step = max(1, _BLOCK_ENTRIES // max(self.footprint[1], 1))
        return [slice(start, start + step) for start in range(0, rows, step)]

    def run(
        self, terms: Terms, rows: slice, arithmetic: Linear, weights: np.ndarray | float = 1.0
    ) -> Outcome | None:
        """Do the job on a block of rows. Return None if plain numbers underflowed or overflowed."""
        job, in_logs = self.job, arithmetic is LOGARITHMIC
        slots = self.load(terms, rows, arithmetic)
        values = forward(self.plan, slots, arithmetic, keep_all=bool(job.probed or job.shared))
        shift: np.ndarray | float = 0.0
        if in_logs:
            own = tuple(
                at for at, label in enumerate(self.plan.labels[-1]) if label != self.numbers.get(ROWS)
            )
            peak = np.nan_to_num(values.max(axis=own, keepdims=True), neginf=0.0)
            values, shift = np.exp(values - peak), peak.squeeze(own)
        result = self.result(np.asarray(values))
        total = result.summed(job.keep).coefs
        if arithmetic is LINEAR and not (total.min() > _SAFE_TOTAL[0] and total.max() < _SAFE_TOTAL[1]):
            return None
        log_total = np.log(total) + shift
        divisor = np.where(total > 0, total, np.inf)
        if not (job.probed or job.shared):
            coefs = result.coefs / divisor.reshape(divisor.shape + (1,) * len(job.keep))
            return Outcome(log_total, [result.with_coefs(coefs)], [], self.rules)
        seed = np.asarray(arithmetic.encode(weights / divisor) - shift)
        wanted = [self.weight_slots[v] for v in job.probed] + [self.term_slots[at] for at in job.shared]
        messages = backward(self.plan, slots, seed, wanted, arithmetic)
        plain = np.exp if in_logs else np.asarray
        marginals = [self._marginal(v, plain(messages[self.weight_slots[v]])) for v in job.probed]
        shares = [
            plain(arithmetic.multiply(slots[slot], messages[slot])) for slot in wanted[len(job.probed) :]
        ]
        return Outcome(log_total, marginals, shares, self.rules)

    def _marginal(self, variable: Hashable, values: np.ndarray) -> Term:
        axis = self.axes[variable]
        if variable in self.rules:
            values, axis = self.rules[variable].recover(values, values.ndim - 1), self.rules[variable].cells
        return (
            Term((ROWS, variable), (ROW_AXIS, axis), values)
            if self.batched
            else Term((variable,), (axis,), values)
        )
