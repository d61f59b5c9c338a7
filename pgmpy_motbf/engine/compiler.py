"""Making programs and running them on all rows, within a budget of memory."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from ..bases import Basis, Cells, common_recording
from ..limits import MAX_SLICED, TooLargeError
from .arithmetic import LINEAR, LOGARITHMIC, Arithmetic
from .layout import REPEATS, Job, lay_out, planned_rows
from .plan import Plan
from .program import Outcome, Program, fold
from .rules import GaussRule, Rule, reduced_rule, shared_edges
from .search import find_plan
from .terms import ROWS, Terms, continuous_axes, stacked

MAX_ORDER, SERIES_ORDER = 48, 32
"""A variable that needs more nodes a cell than the first gets the second, on cells that are then cut finer."""

# About the bytes of rules and programs past which all are forgotten, and those that a leaf of a program takes.
_MAX_REMEMBERED, _LEAF_BYTES = 300_000_000, 4000
# A rule holds two matrices for each basis, each banded to about so many columns at most.
_MATRIX_COLUMNS = 200
# The share of the lesser of that and the budget which one program may keep of its first stage.
_FOLDED_SHARE = 1 / 32


def exact_order(bases: list[Basis], variable: Hashable, job: Job) -> int:
    """Return the nodes a cell that integrate a product of `bases`, or that recover it if it is asked for."""
    degree = sum([basis.degree for basis in bases])
    if variable not in job.keep and variable not in job.marginals:
        return degree // 2 + 1
    return (degree + 1) // 2 + 1 if job.means_only else degree + 1


class Compiler:
    """Makes rules and programs, remembers them, and refuses those that need more than `max_memory` bytes."""

    def __init__(self, max_memory: float) -> None:
        self.max_memory = max_memory
        self._rules: dict[Hashable, Rule] = {}
        self._programs: dict[Hashable, Program] = {}
        self._remembered = 0

    def _make_room(self, size: int) -> None:
        self._remembered += size
        if self._remembered > _MAX_REMEMBERED:
            self._rules, self._programs, self._remembered = {}, {}, size

    def rule(self, bases: list[Basis], kind: Hashable, make: Callable[[], Rule]) -> Rule:
        """Return the rule of some `kind` for `bases`, which is made only if it is not remembered."""
        key = frozenset(bases), kind
        if (rule := self._rules.get(key)) is None:
            rule = make()
            self._make_room(16 * rule.size * sum([min(basis.size, _MATRIX_COLUMNS) for basis in key[0]]))
            self._rules[key] = rule
        return rule

    def gauss_rule(self, bases: list[Basis], order: int, edges: np.ndarray | None = None) -> Rule:
        """Return the rule with `order` nodes on each cell: by default, of the partition that `bases` share."""

        def make() -> Rule:
            partition = shared_edges(bases) if edges is None else edges
            return GaussRule(Cells(partition, order, recording=common_recording(bases)))

        return self.rule(bases, (order, None if edges is None else edges.tobytes()), make)

    def reduced_rule(self, bases: list[Basis], level: int) -> Rule:
        """Return the reduced rule of this `level` for `bases`."""
        return self.rule(bases, level, lambda: reduced_rule(list(dict.fromkeys(bases)), level))

    def program(
        self,
        terms: Terms,
        job: Job,
        chosen: Mapping[Hashable, Rule] | None = None,
        at_nodes: frozenset[int] = frozenset(),
        like: Plan | None = None,
        stake: float = np.inf,
        max_order: float = MAX_ORDER,
    ) -> Program:
        """Return the program for a job, with the exact rule for each variable that has no `chosen` one.

        `at_nodes` is as in `lay_out`, and `like` and `stake` as in `find_plan`.
        """
        chosen, shapes = chosen or {}, tuple([(term.variables, term.axes) for term in terms])
        key = shapes, planned_rows(terms), job, tuple(chosen.items()), at_nodes, stake, max_order
        if program := self._programs.get(key):
            return program
        rules, noded = {}, {variable for position in at_nodes for variable in terms[position].variables}
        for variable, bases in continuous_axes(terms).items():
            if variable in chosen:
                rules[variable] = chosen[variable]
            elif len(bases) > 1 or variable in noded:
                order = exact_order(bases, variable, job)
                rules[variable] = self.gauss_rule(bases, order if order <= max_order else SERIES_ORDER)
        layout = lay_out(terms, job if rules else job._replace(varying=None), rules, at_nodes)
        plan = find_plan(layout, stake, like)
        plan = plan.without(layout.numbers[ROWS], REPEATS) if layout.repeats else plan
        folding = fold(layout, plan, room=_FOLDED_SHARE * min(self.max_memory, _MAX_REMEMBERED) / 8)
        self._make_room(_LEAF_BYTES * len(terms) + 8 * folding.entries)
        program = self._programs[key] = Program(layout, plan, folding)
        return program

    def fits(self, program: Program, whole: bool = False) -> bool:
        """Whether a program is within the budget: as it runs or, if `whole`, with all its arrays kept."""
        # No step needs more than five times the largest array, which settles most cases at once.
        if 8 * (1 + 5) * sum(program.plan.sizes) <= self.max_memory:
            return True
        held, made = program.footprint
        return 8 * (held + made * whole) <= self.max_memory and 8 * made <= MAX_SLICED * self.max_memory

    def affordable(self, program: Program, whole: bool = False) -> Program:
        """Return `program`, or refuse it unless it `fits`."""
        if self.fits(program, whole):
            return program
        held, made = program.footprint
        at_once, budget = 8e-9 * (held + made * whole), 1e-9 * self.max_memory
        size = f"{at_once:.3g} GB at once" if at_once > budget else f"{8e-9 * made:.3g} GB, slice by slice"
        names = program.layout.names(max(zip(program.plan.sizes, program.plan.labels))[1])
        raise TooLargeError(
            f"This needs {size}, for a table over {names}; the budget is {budget:.3g} GB, and {MAX_SLICED} times "
            "that in slices. Ask for fewer variables jointly (joint=False in a query), observe some of them, use "
            "ApproxInference, or raise the model's `tolerance` or `max_memory`."
        )

    def run(self, terms: Terms, program: Program, weights: np.ndarray | None = None) -> Outcome:
        """Return the outcome of a program's job, with `weights` on the rows' counts."""
        rules, job = program.rules, program.job
        if capped := [v for v, rule in rules.items() if rule.cells.order == SERIES_ORDER]:
            self.affordable(program)
            bases = continuous_axes(terms)
            if capped := [v for v in capped if exact_order(bases[v], v, job) > MAX_ORDER]:
                program = self.program(terms, job, self._converged(terms, dict(rules), capped))
        return self._run_safely(terms, program, weights)

    def _converged(
        self, terms: Terms, rules: dict[Hashable, Rule], capped: list[Hashable]
    ) -> dict[Hashable, Rule]:
        """Cut the cells of the `capped` variables until their series converge: a hub stays linear in its children."""
        job, bases = Job(marginals=tuple(capped)), continuous_axes(terms)
        while True:
            log_total, marginals, *_ = self._run_safely(terms, self.program(terms, job, rules), None)
            # Each term that is added to a sum of logs rounds it again, and no series converges past that.
            size = np.max(np.abs(log_total), where=np.isfinite(log_total), initial=len(terms))
            noise, finer = max(1e-11, 1e-15 * len(terms) * size), {}
            for variable, marginal in zip(capped, marginals):
                rule = rules[variable]
                assert isinstance(rule, GaussRule)
                edges = rule.refined_edges(np.atleast_2d(marginal.coefs), noise)
                if len(edges) > len(rule.cells.edges):
                    finer[variable] = self.gauss_rule(bases[variable], SERIES_ORDER, edges)
            if not finer:
                return rules
            rules = {**rules, **finer}

    def _run_safely(self, terms: Terms, program: Program, weights: np.ndarray | None) -> Outcome:
        """Run a program in plain numbers or, if they underflow or overflow, in logs."""
        with np.errstate(all="ignore"):
            outcome = self._run_blocks(terms, program, LINEAR, weights)
            outcome = outcome or self._run_blocks(terms, self._for_logs(terms, program), LOGARITHMIC, weights)
        assert outcome is not None
        return outcome

    def _run_blocks(
        self, terms: Terms, program: Program, arithmetic: Arithmetic, weights: np.ndarray | None
    ) -> Outcome | None:
        outcomes = []
        for rows in self.affordable(program).blocks(terms, self.max_memory):
            if (
                outcome := program.run(terms, arithmetic, rows, 1.0 if weights is None else weights[rows])
            ) is None:
                return None
            outcomes.append(outcome)
        if len(outcomes) == 1:
            return outcomes[0]
        log_totals, results, counts, rules, _ = zip(*outcomes)
        totals = [
            np.concatenate(parts) if ROWS in terms[position].variables else np.sum(parts, axis=0)
            for position, parts in zip(program.job.counts, zip(*counts))
        ]
        return Outcome(
            np.concatenate(log_totals), [stacked(parts) for parts in zip(*results)], totals, rules[0]
        )

    def _for_logs(self, terms: Terms, program: Program) -> Program:
        """Return a program on numbers that are never negative, as a signed term's are only at the nodes."""
        # A function of one variable goes there first as well, which is far quicker in plain numbers.
        single = () if program.job.counts else program.rules
        at_nodes = frozenset(
            position
            for position, term in enumerate(terms)
            if term.signed or (len(term.axes) == 1 and term.variables[0] in single)
        )
        return self.program(terms, program.job, program.rules, at_nodes) if at_nodes else program
