"""Choosing how to integrate: which rule for each variable, in which arithmetic, within what memory."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ..bases import Basis, Cells, States, common_cells, common_recording
from ..limits import MAX_MEMORY, TooLargeError
from .contract import LINEAR, LOGARITHMIC, forward
from .program import Job, Order, Outcome, Program
from .rules import GaussRule, Rule, ShortRule, shared_edges
from .terms import ROWS, Hidden, Term, Terms, axes_by_variable

T = TypeVar("T")

# A variable that needs more nodes a cell than this gets `_SERIES_ORDER` on cells that are cut until the
# series converges, which keeps a hub linear in its children.
_MAX_ORDER, _SERIES_ORDER = 48, 32
_MAX_REMEMBERED = 512
# From this tolerance on, speed matters more than the last digits.
_LOOSE = 1e-3
# Nanoseconds that it takes to plan a survey and the rules that follow from it.
_SURVEY_COST = 2e7
# A survey of many rows costs more, and finds their mass more widely spread.
_BATCH_SURVEY = 10
# With more variables than this, or twice as many terms, two passes beat a query for each however wide they are.
_MAX_SEPARATE = 30
# Nanoseconds that a query of its own takes, however small. Two passes are wide if one step outlasts them all.
_QUERY_COST = 5e5


class Integral(NamedTuple):
    """A normalised function of the kept variables, and the log of what it was divided by (for each row)."""

    term: Term
    log_total: np.ndarray


class Marginals(NamedTuple):
    """The normalised marginal of each variable, and the log of the total (for each row)."""

    terms: dict[Hashable, Term]
    log_total: np.ndarray


class Integrator:
    """Integrates products of terms, and remembers the rules and plans that it has made.

    Parameters
    ----------
    tolerance : float
        Where the exact rule is slow, fewer nodes are used if two shorter rules agree this closely, in
        total variation and in the relative size of the total. Zero demands the exact rule.
    max_memory : float
        Bytes past which a job is refused, before they are allocated.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> ramp = Term(("x",), (Splines([0, 1], degree=1),), np.array([0.0, 1.0]))
    >>> round(float(np.exp(Integrator().integrate([ramp, ramp]).log_total)), 12)
    0.333333333333
    """

    def __init__(self, tolerance: float = 0.0, max_memory: float = MAX_MEMORY) -> None:
        self.tolerance, self.max_memory = tolerance, max_memory
        # Nanoseconds for which a step is not worth shortening. Who asks for less accuracy wants speed.
        self._cheap = 4e4 / np.sqrt(tolerance) if tolerance else np.inf
        # The tighter the tolerance, the more knots lie under each bell of a converted CPD.
        self._first_level, self._likely_level = (-2, 1) if tolerance < _LOOSE else (-1, 0)
        self._rules: dict[Hashable, Rule] = {}
        self._programs: dict[Hashable, Program] = {}

    def __reduce__(self) -> tuple:
        return type(self), (self.tolerance, self.max_memory)

    def integrate(
        self, terms: Terms, keep: Sequence[Hashable] = (), order: Order = "greedy", means_only: bool = False
    ) -> Integral:
        """Integrate a non-negative product over all variables but `keep` (and `ROWS`); see `marginals`."""
        outcome = self._solve(terms, Job(keep=tuple(keep), order=order, means_only=means_only))
        return Integral(outcome.terms[0], outcome.log_total)

    def marginals(
        self, terms: Terms, variables: Sequence[Hashable], order: Order = "greedy", means_only: bool = False
    ) -> Marginals:
        """Return the marginals of `variables` under a non-negative product, in two passes.

        With `means_only`, a continuous one is right in its mass and mean and may be rough otherwise.
        """
        job = Job(probed=tuple(variables), order=order, means_only=means_only, as_functions=True)
        outcome = self._solve(terms, job)
        return Marginals(dict(zip(variables, outcome.terms)), outcome.log_total)

    def better_apart(
        self, terms: Terms, variables: Sequence[Hashable], order: Order = "greedy", means_only: bool = False
    ) -> bool:
        """Whether `marginals` is so wide that each variable is better asked for alone, without the others' CPDs."""
        if not 1 < len(variables) <= _MAX_SEPARATE or len(terms) > 2 * _MAX_SEPARATE:
            return False
        job = Job(probed=tuple(variables), order=order, means_only=means_only, as_functions=True)
        return max(self.program(terms, job).plan.costs, default=0) > _QUERY_COST * len(variables)

    def shares(
        self, terms: Terms, positions: Sequence[int], weights: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the expected counts of some terms' coefficients over weighted rows, and the log totals.

        A term with `ROWS` gets counts for each row. The chosen terms must not be signed.
        """
        outcome = self._solve(terms, Job(shared=tuple(positions)), weights)
        return outcome.shares, outcome.log_total

    def settled(self, terms: Terms) -> tuple[Program, float]:
        """Return a program that holds every variable at nodes that integrate it and can run in logs.

        The log of the total comes with it.
        """
        job = Job(probed=tuple(_continuous_axes(terms)), means_only=True)
        outcome = self._solve(terms, job)
        signed = frozenset(position for position, term in enumerate(terms) if term.signed)
        shown = tuple(v for v in axes_by_variable(terms) if not isinstance(v, Hidden))
        program = self.program(terms, Job(probed=shown), outcome.rules, signed)
        return self.affordable(program), float(outcome.log_total)

    def contract(self, terms: Terms, keep: Sequence[Hashable] = ()) -> Term:
        """Integrate any product, of any sign, by the exact rule, and do not normalise it."""
        job = Job(keep=tuple(keep))
        program = self.affordable(self.program(terms, job, max_order=np.inf))
        parts = [
            program.result(forward(program.plan, program.load(terms, rows, LINEAR), LINEAR))
            for rows in program.blocks(terms)
        ]
        return _stack(parts)

    def program(
        self,
        terms: Terms,
        job: Job,
        chosen: Mapping[Hashable, Rule] | None = None,
        at_nodes: frozenset[int] = frozenset(),
        order: Sequence[int] | None = None,
        max_order: float = _MAX_ORDER,
    ) -> Program:
        """Return the program for a job, with the exact rule for each variable that has no `chosen` one."""
        chosen = chosen or {}

        def make() -> Program:
            rules = {}
            probed = () if job.as_functions else set(job.probed)
            lifted = {variable for position in at_nodes for variable in terms[position].variables}
            for variable, bases in _continuous_axes(terms).items():
                if variable in chosen:
                    rules[variable] = chosen[variable]
                elif len(bases) > 1 or variable in probed or variable in lifted:
                    needed = _exact_order(bases, variable, job)
                    rules[variable] = self._gauss(bases, needed if needed <= max_order else _SERIES_ORDER)
            return Program(terms, job, rules, at_nodes, order)

        shapes = tuple([(term.variables, term.axes) for term in terms])
        return _remembered(self._programs, (shapes, job, tuple(chosen.items()), at_nodes, max_order), make)

    def _gauss(self, bases: list[Basis], order: int) -> Rule:
        def make() -> Rule:
            return GaussRule(Cells(shared_edges(bases), order, recording=common_recording(bases)))

        return _remembered(self._rules, (frozenset(bases), order), make)

    def _short(self, bases: list[Basis], level: int) -> Rule:
        distinct = frozenset(bases)
        return _remembered(self._rules, (distinct, "short", level), lambda: ShortRule(list(distinct), level))

    def _bytes(self, program: Program) -> int:
        return 8 * sum(program.footprint)

    def affordable(self, program: Program) -> Program:
        """Return `program`, or refuse it if it needs more than `max_memory`."""
        if self._bytes(program) > self.max_memory:
            widest = max(zip(program.plan.sizes, program.plan.labels))[1]
            numbers = {program.shapes.owners[label] for label in widest}
            names = [v for v, number in program.numbers.items() if number in numbers and v is not ROWS]
            names = list(dict.fromkeys(name.owner if isinstance(name, Hidden) else name for name in names))
            raise TooLargeError(
                f"This needs {self._bytes(program) / 1e9:.3g} GB at once, for a table over {names}; the budget is "
                f"{self.max_memory / 1e9:.3g} GB. Ask for fewer variables jointly (joint=False), observe some of "
                "them, use ApproxInference, or raise the model's `tolerance` or `max_memory`."
            )
        return program

    def _solve(self, terms: Terms, job: Job, weights: np.ndarray | None = None) -> Outcome:
        # At a loose tolerance a slow exact plan is hardly ever run, so it is not worth a search.
        hasty = self.tolerance >= _LOOSE and job.order == "greedy"
        exact = self.program(terms, job._replace(order="minweight") if hasty else job)
        cheap = min(self._cheap, self.max_memory / 8) if self.tolerance else np.inf
        if max(exact.plan.costs, default=0) <= cheap:
            return self._run(terms, exact, {}, weights)
        bases, slow = _continuous_axes(terms), exact.costly_variables(cheap / 8)
        costly, focus = [variable for variable in bases if variable in slow], None
        exact_fits = self._bytes(exact) <= self.max_memory
        level, previous, order = self._first_level, None, None

        def rules(level: int) -> dict[Hashable, Rule]:
            if focus is None:
                return {variable: self._short(bases[variable], level) for variable in costly}
            return {variable: ShortRule(bases[variable], level, focus[variable]) for variable in costly}

        while costly:
            short = rules(level)
            program = self.program(terms, job, short, order=order)
            order, cost = program.order, sum(program.plan.costs)
            if cost * (3 if exact_fits else 1) > sum(exact.plan.costs):
                break
            if previous is None:
                # Refuse now, and not after the coarse levels, if the first that is likely to do cannot fit.
                # Converted CPDs, whose tails are cut, have knots to spare.
                converted = all(any(bases[variable][0].recording.cut) for variable in costly)
                likely = level + 1 if converted else self._likely_level
                self.affordable(self.program(terms, job, rules(likely), order=order))
            elif focus is None and cost > max(cheap, _SURVEY_COST) * (_BATCH_SURVEY if exact.batched else 1):
                # Finer levels are dear, so a coarse one is first asked where the mass is.
                coarse = rules(min(level - 1, 0))
                survey = self._run(
                    terms, self.program(terms, Job(probed=tuple(costly)), coarse), coarse, None
                )
                focus = {
                    v: (term.basis(v), np.atleast_2d(term.coefs).max(axis=0))
                    for v, term in zip(costly, survey.terms)
                }
                continue
            outcome = self._run(terms, program, short, weights)
            if previous is not None:
                excess = _distance(previous, outcome, job.means_only) / self.tolerance
                if excess <= 1:
                    return outcome
                # The gap shrinks about as fast as the cost grows, so a wide one foretells a long climb.
                if cost * excess**0.5 > sum(exact.plan.costs) and exact_fits:
                    break
            level, previous = level + 1, outcome
        return self._run(terms, exact, {}, weights)

    def _run(
        self, terms: Terms, program: Program, chosen: Mapping[Hashable, Rule], weights: np.ndarray | None
    ) -> Outcome:
        """Run a program, after refining the cells of any variable whose degree is too high for it."""
        job = program.job
        self.affordable(program)
        capped = [
            v for v, rule in program.rules.items() if v not in chosen and rule.cells.order == _SERIES_ORDER
        ]
        if capped:
            bases = _continuous_axes(terms)
            rules = {v: program.rules[v] for v in capped if _exact_order(bases[v], v, job) > _MAX_ORDER}
            if rules:
                chosen = {**chosen, **self._converged(terms, rules, chosen)}
                program = self.program(terms, job, chosen, order=program.order)
        return self._run_blocks(terms, program, chosen, weights)

    def _converged(
        self, terms: Terms, rules: dict[Hashable, Rule], chosen: Mapping[Hashable, Rule]
    ) -> dict[Hashable, Rule]:
        job = Job(probed=tuple(rules))
        while True:
            both = {**chosen, **rules}
            log_total, marginals, *_ = self._run_blocks(terms, self.program(terms, job, both), both, None)
            # Each term that is added to a sum of logs rounds it again, and no series converges past that.
            size = np.max(np.abs(log_total), where=np.isfinite(log_total), initial=len(terms))
            noise = max(1e-11, 1e-15 * len(terms) * size)
            finer = {}
            for (variable, rule), marginal in zip(rules.items(), marginals):
                assert isinstance(rule, GaussRule)
                edges = rule.refined_edges(np.atleast_2d(marginal.coefs), noise)
                if len(edges) > len(rule.cells.edges):
                    finer[variable] = GaussRule(Cells(edges, _SERIES_ORDER, recording=rule.cells.recording))
            if not finer:
                return rules
            rules = {**rules, **finer}

    def _run_blocks(
        self, terms: Terms, program: Program, chosen: Mapping[Hashable, Rule], weights: np.ndarray | None
    ) -> Outcome:
        with np.errstate(all="ignore"):
            outcomes = []
            for rows in self.affordable(program).blocks(terms):
                outcome = program.run(terms, rows, LINEAR, 1.0 if weights is None else weights[rows])
                if outcome is None:
                    break
                outcomes.append(outcome)
            else:
                return _joined(outcomes, terms, program.job)
            # Logs need numbers that are never negative, as a signed term's are only at the nodes.
            # A function of one variable goes there first as well, which is far quicker in plain numbers.
            signed = frozenset(
                position
                for position, term in enumerate(terms)
                if term.signed
                or (len(term.axes) == 1 and term.variables[0] in program.rules and not program.job.shared)
            )
            if signed:
                program = self.affordable(
                    self.program(terms, program.job, {**program.rules, **chosen}, signed)
                )
            logs = [
                program.run(terms, rows, LOGARITHMIC, 1.0 if weights is None else weights[rows])
                for rows in program.blocks(terms)
            ]
            return _joined([outcome for outcome in logs if outcome is not None], terms, program.job)


def _remembered(memory: dict[Hashable, T], key: Hashable, make: Callable[[], T]) -> T:
    found = memory.get(key)
    if found is None:
        if len(memory) >= _MAX_REMEMBERED:
            memory.clear()
        found = memory[key] = make()
    return found


def _continuous_axes(terms: Terms) -> dict[Hashable, list[Basis]]:
    return {v: axes for v, axes in axes_by_variable(terms).items() if not isinstance(axes[0], States)}  # type: ignore[misc]


def _exact_order(bases: list[Basis], variable: Hashable, job: Job) -> int:
    """Return the nodes a cell that integrate a product of `bases`, or that recover it if it is asked for."""
    degree = sum([basis.degree for basis in bases])
    if job.means_only and (variable in job.probed or variable in job.keep):
        return (degree + 1) // 2 + 1
    return degree + 1 if variable in job.keep or variable in job.probed else degree // 2 + 1


def _stack(parts: Sequence[Term]) -> Term:
    return (
        parts[0] if len(parts) == 1 else parts[0].with_coefs(np.concatenate([part.coefs for part in parts]))
    )


def _joined(outcomes: list[Outcome], terms: Terms, job: Job) -> Outcome:
    if len(outcomes) == 1:
        return outcomes[0]
    log_totals, results, shares, rules = zip(*outcomes)
    return Outcome(
        np.concatenate(log_totals),
        [_stack(parts) for parts in zip(*results)],
        [
            np.concatenate(parts) if ROWS in terms[position].variables else np.sum(parts, axis=0)
            for position, parts in zip(job.shared, zip(*shares))
        ],
        rules[0],
    )


def _mean_and_sd(term: Term) -> tuple[np.ndarray, np.ndarray]:
    basis = term.basis(term.variables[-1])
    centre, moments = basis.first_moments
    mean = term.coefs @ moments
    return centre + mean, np.sqrt(np.maximum(term.coefs @ basis.moments(2, centre) - mean**2, 1e-300))


def _distance(coarse: Outcome, fine: Outcome, means_only: bool) -> float:
    """Return the most that two outcomes differ in any row: in log total, total variation or means (in sd)."""
    with np.errstate(invalid="ignore"):
        gaps = [
            np.where(coarse.log_total == fine.log_total, 0.0, np.abs(coarse.log_total - fine.log_total)).max()
        ]
    for first, second in zip(coarse.terms, fine.terms):
        if means_only and not isinstance(first.axes[-1], States):
            (before, _), (after, sd) = _mean_and_sd(first), _mean_and_sd(second)
            # Moving a bell by d standard deviations moves 0.4 d of its mass.
            gaps.append(0.4 * np.max(np.abs(after - before) / sd))
            continue
        for variable, a, b in zip(first.variables, first.axes, second.axes):
            if a != b and not (isinstance(a, States) or isinstance(b, States)):
                cells = common_cells(a, b)
                first = first.mapped(variable, cells.conversion(a), cells)
                second = second.mapped(variable, cells.conversion(b), cells)
        difference = first.with_coefs(np.abs(first.coefs - second.coefs))
        gaps.append(difference.summed([v for v in first.variables if v is not ROWS]).coefs.max() / 2)
    return float(max(gaps))
