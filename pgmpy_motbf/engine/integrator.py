"""Integrating a product of terms, by the exact rule or within a tolerance."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..limits import MAX_MEMORY
from .arithmetic import LINEAR
from .compiler import Compiler, exact_order
from .layout import Job, Order
from .program import Outcome, Program
from .refinement import refine
from .terms import Term, Terms, continuous_axes, stacked, visible

# Nanoseconds of a plan that is not worth reducing at a tolerance of one. Who asks for less accuracy wants speed.
_CHEAP = 1e5
# A variable gets a reduced rule if one of its steps takes this share of that, or of the memory.
_COSTLY_TIME, _COSTLY_MEMORY = 1 / 16, 1 / 64
MAX_SEPARATE = 30
"""With more targets than this, or twice as many terms, one answer for all beats a question for each."""
# Nanoseconds that a query of its own takes, however small. Two passes are wide if one step outlasts them all.
_QUERY_COST = 5e5


class Integral(NamedTuple):
    """A normalised function of the kept variables, and the log of what it was divided by (for each row)."""

    term: Term
    log_total: np.ndarray


def posterior_job(
    variables: Sequence[Hashable], joint: bool, order: Order = "greedy", means_only: bool = False
) -> Job:
    """Return the job of a joint posterior, or of each variable's own. One variable needs only one pass."""
    if joint or len(variables) < 2:
        return Job(keep=tuple(variables), order=order, means_only=means_only)
    return Job(marginals=tuple(variables), order=order, means_only=means_only)


class Integrator:
    """Integrates products of terms, and remembers the rules and plans that it has made.

    Parameters
    ----------
    tolerance : float
        Where the exact rule is slow, fewer nodes are used if two reduced rules agree this closely, in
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
        self.tolerance, self.max_memory, self.compiler = tolerance, max_memory, Compiler(max_memory)
        self._cheap = _CHEAP / tolerance**0.5 if tolerance else np.inf

    def __reduce__(self) -> tuple:
        return type(self), (self.tolerance, self.max_memory)

    def solve(self, terms: Terms, job: Job, weights: np.ndarray | None = None) -> Outcome:
        """Do a job on a non-negative product: exactly if that is cheap, or if reduced rules would be no quicker."""
        compiler, exact = self.compiler, self._exact(terms, job)
        fits = compiler.fits(exact)
        if not self.tolerance or (exact.plan.cost <= self._cheap and fits):
            return compiler.run(terms, exact, weights)
        if costly := exact.costly_variables(
            min(_COSTLY_TIME * self._cheap, _COSTLY_MEMORY * self.max_memory)
        ):
            ceiling = exact.plan.cost - self._cheap / 2 if fits else np.inf
            if outcome := refine(compiler, terms, job, costly, self.tolerance, ceiling, weights):
                return outcome
        return compiler.run(terms, compiler.program(terms, job), weights)

    def integrate(self, terms: Terms, keep: Sequence[Hashable] = (), order: Order = "greedy") -> Integral:
        """Integrate a non-negative product over all variables but `keep` (and `ROWS`)."""
        outcome = self.solve(terms, Job(keep=tuple(keep), order=order))
        return Integral(outcome.terms[0], outcome.log_total)

    def expected_counts(
        self, terms: Terms, positions: Sequence[int], weights: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the expected counts of some terms' coefficients over weighted rows, and the log totals.

        A term with `ROWS` gets counts for each row. The chosen terms must not be signed.
        """
        outcome = self.solve(terms, Job(counts=tuple(positions)), weights)
        return outcome.counts, outcome.log_total

    def contract(self, terms: Terms, keep: Sequence[Hashable] = ()) -> Term:
        """Integrate any product, of any sign, by the exact rule, and do not normalise it."""
        program = self.compiler.affordable(
            self.compiler.program(terms, Job(keep=tuple(keep)), max_order=np.inf)
        )
        blocks = program.blocks(terms, self.max_memory)
        return stacked([program.result(program.value(terms, LINEAR, rows)) for rows in blocks])

    def cost(self, terms: Terms, job: Job) -> float:
        """Return about the nanoseconds that a job takes by the exact rule. Only shapes are read."""
        program = self._exact(terms, job)
        return program.plan.cost if self.compiler.fits(program) else np.inf

    def better_apart(self, terms: Terms, job: Job) -> bool:
        """Whether a job's marginals are so wide that each is better asked for alone, without the others' CPDs."""
        if not 1 < len(job.marginals) <= MAX_SEPARATE or len(terms) > 2 * MAX_SEPARATE:
            return False
        return max(self._exact(terms, job).plan.costs, default=0) > _QUERY_COST * len(job.marginals)

    def for_drawing(self, terms: Terms) -> tuple[Program, float]:
        """Return a program that holds every variable at nodes that integrate it and can run in logs.

        The log of the total comes with it.
        """
        compiler, bases = self.compiler, continuous_axes(terms)
        job = Job(marginals=tuple(bases), means_only=True)
        outcome = self.solve(terms, job)
        rules = {
            v: outcome.rules.get(v) or compiler.gauss_rule(axes, exact_order(axes, v, job))
            for v, axes in bases.items()
        }
        signed = frozenset(position for position, term in enumerate(terms) if term.signed)
        program = compiler.program(terms, Job(marginals=tuple(visible(terms))), rules, signed)
        return compiler.affordable(program, whole=True), float(outcome.log_total)

    def _exact(self, terms: Terms, job: Job) -> Program:
        """Return a program of the exact rule. A slow one is seldom run, so it is not worth a long search."""
        return self.compiler.program(terms, job, stake=2 * self._cheap)
