"""Making programs: the exact rule for each variable, a memory of what has been made, and the budget."""

from collections.abc import Hashable, Mapping

import numpy as np

from ..bases import Basis, Cells, States, common_recording
from ..limits import MAX_SLICED, TooLargeError
from .jobs import Job
from .layout import planned_rows
from .plan import Plan
from .program import Program
from .rules import GaussRule, Rule, shared_edges
from .short import ShortRule
from .terms import Terms, axes_by_variable

MAX_ORDER, SERIES_ORDER = 48, 32
"""A variable that needs more nodes a cell than the first gets the second, on cells that are then cut finer."""

# About the bytes of rules and programs past which all are forgotten, and those that a leaf of a program takes.
_MAX_REMEMBERED, _LEAF_BYTES = 300_000_000, 4000


def continuous_axes(terms: Terms) -> dict[Hashable, list[Basis]]:
    """Return the bases that each continuous variable has in `terms`."""
    return {v: axes for v, axes in axes_by_variable(terms).items() if not isinstance(axes[0], States)}  # type: ignore[misc]


def exact_order(bases: list[Basis], variable: Hashable, job: Job) -> int:
    """Return the nodes a cell that integrate a product of `bases`, or that recover it if it is asked for."""
    degree = sum([basis.degree for basis in bases])
    if variable not in job.keep and variable not in job.probed:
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

    def charge(self, rule: Rule, bases: list[Basis]) -> Rule:
        """Count the matrices that `rule` will hold for `bases` among what is remembered, and return it."""
        self._make_room(16 * rule.size * sum([min(basis.size, 200) for basis in set(bases)]))
        return rule

    def gauss_rule(self, bases: list[Basis], order: int) -> Rule:
        """Return the rule with `order` nodes on each cell of `bases`."""
        key = frozenset(bases), order
        if (rule := self._rules.get(key)) is None:
            rule = self.charge(
                GaussRule(Cells(shared_edges(bases), order, recording=common_recording(bases))), bases
            )
            self._rules[key] = rule
        return rule

    def short_rule(self, bases: list[Basis], level: int) -> Rule:
        """Return the short rule of this `level` for `bases`."""
        key = frozenset(bases), "short", level
        if (rule := self._rules.get(key)) is None:
            rule = self.charge(ShortRule(list(dict.fromkeys(bases)), level), bases)
            self._rules[key] = rule
        return rule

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
        """Return the `Program` for a job, with the exact rule for each variable that has no `chosen` one."""
        chosen, shapes = chosen or {}, tuple([(term.variables, term.axes) for term in terms])
        key = shapes, planned_rows(terms), job, tuple(chosen.items()), at_nodes, stake, max_order
        if (program := self._programs.get(key)) is not None:
            return program
        rules, noded = {}, {variable for position in at_nodes for variable in terms[position].variables}
        noded.update(() if job.as_functions else job.probed)
        for variable, bases in continuous_axes(terms).items():
            if variable in chosen:
                rules[variable] = chosen[variable]
            elif len(bases) > 1 or variable in noded:
                order = exact_order(bases, variable, job)
                rules[variable] = self.gauss_rule(bases, order if order <= max_order else SERIES_ORDER)
        self._make_room(_LEAF_BYTES * len(terms))
        program = self._programs[key] = Program(terms, job, rules, at_nodes, like, stake)
        return program

    def fits(self, program: Program, whole: bool = False) -> bool:
        """Whether a program is within the budget: as it runs or, if `whole`, with all its arrays kept."""
        # No step needs more than five times the largest array, which settles most cases at once.
        if 48 * sum(program.plan.sizes) <= self.max_memory:
            return True
        held, made = program.footprint
        return 8 * (held + made * whole) <= self.max_memory and 8 * made <= MAX_SLICED * self.max_memory

    def affordable(self, program: Program, whole: bool = False) -> Program:
        """Return `program`, or refuse it unless it `fits`."""
        if self.fits(program, whole):
            return program
        held, made = program.footprint
        at_once, budget = 8e-9 * (held + made * whole), 1e-9 * self.max_memory
        need = f"{at_once:.3g} GB at once" if at_once > budget else f"{8e-9 * made:.3g} GB, slice by slice"
        names = program.names(max(zip(program.plan.sizes, program.plan.labels))[1])
        raise TooLargeError(
            f"This needs {need}, for a table over {names}; the budget is {budget:.3g} GB, and {MAX_SLICED} times "
            "that in slices. Ask for fewer variables jointly (joint=False in a query), observe some of them, use "
            "ApproxInference, or raise the model's `tolerance` or `max_memory`."
        )
