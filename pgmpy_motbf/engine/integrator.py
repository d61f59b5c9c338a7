"""Integrating a product of terms, by the exact rule or within a tolerance."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..limits import MAX_MEMORY
from .arithmetic import LINEAR
from .compiler import Compiler, continuous_axes
from .jobs import Job, Order, Outcome
from .ladder import Ladder
from .program import Program
from .running import run, stacked
from .terms import Hidden, Term, Terms, axes_by_variable

# Nanoseconds of a plan that is not worth shortening at a tolerance of one. Who asks for less accuracy wants speed.
_CHEAP = 1e5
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
        self.tolerance, self.max_memory, self.compiler = tolerance, max_memory, Compiler(max_memory)
        self._cheap = _CHEAP / tolerance**0.5 if tolerance else np.inf

    def __reduce__(self) -> tuple:
        return type(self), (self.tolerance, self.max_memory)

    def integrate(self, terms: Terms, keep: Sequence[Hashable] = (), order: Order = "greedy") -> Integral:
        """Integrate a non-negative product over all variables but `keep` (and `ROWS`)."""
        outcome = self._solve(terms, Job(keep=tuple(keep), order=order))
        return Integral(outcome.terms[0], outcome.log_total)

    def marginals(
        self, terms: Terms, variables: Sequence[Hashable], order: Order = "greedy", means_only: bool = False
    ) -> Marginals:
        """Return the marginals of `variables` under a non-negative product, in two passes at most.

        With `means_only`, a continuous one is right in its mass and mean and may be rough otherwise.
        """
        outcome = self._solve(terms, _marginals_job(variables, order, means_only))
        return Marginals(dict(zip(variables, outcome.terms)), outcome.log_total)

    def posteriors(
        self, terms: Terms, variables: Sequence[Hashable], joint: bool, order: Order = "greedy"
    ) -> Outcome:
        """Return the whole outcome of `integrate` or, unless `joint`, of `marginals`."""
        return self._solve(terms, _posteriors_job(variables, joint, order))

    def cost(self, terms: Terms, variables: Sequence[Hashable], joint: bool) -> float:
        """Return about the nanoseconds that `posteriors` takes by the exact rule. Only shapes are read."""
        program = self._exact(terms, _posteriors_job(variables, joint, "greedy"))
        return program.plan.cost if self.compiler.fits(program) else np.inf

    def better_apart(
        self, terms: Terms, variables: Sequence[Hashable], order: Order = "greedy", means_only: bool = False
    ) -> bool:
        """Whether `marginals` is so wide that each variable is better asked for alone, without the others' CPDs."""
        if not 1 < len(variables) <= _MAX_SEPARATE or len(terms) > 2 * _MAX_SEPARATE:
            return False
        job = _marginals_job(variables, order, means_only)
        return max(self._exact(terms, job).plan.costs, default=0) > _QUERY_COST * len(variables)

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
        job = Job(probed=tuple(continuous_axes(terms)), means_only=True)
        outcome = self._solve(terms, job)
        signed = frozenset(position for position, term in enumerate(terms) if term.signed)
        shown = tuple(v for v in axes_by_variable(terms) if not isinstance(v, Hidden))
        program = self.compiler.program(terms, Job(probed=shown), outcome.rules, signed)
        return self.compiler.affordable(program, whole=True), float(outcome.log_total)

    def contract(self, terms: Terms, keep: Sequence[Hashable] = ()) -> Term:
        """Integrate any product, of any sign, by the exact rule, and do not normalise it."""
        program = self.compiler.affordable(
            self.compiler.program(terms, Job(keep=tuple(keep)), max_order=np.inf)
        )
        return stacked(
            [
                program.result(program.value(terms, LINEAR, rows))
                for rows in program.blocks(terms, self.max_memory)
            ]
        )

    def _exact(self, terms: Terms, job: Job) -> Program:
        """Return a program of the exact rule. A slow one is seldom run, so it is not worth a long search."""
        return self.compiler.program(terms, job, stake=2 * self._cheap)

    def _solve(self, terms: Terms, job: Job, weights: np.ndarray | None = None) -> Outcome:
        compiler, exact = self.compiler, self._exact(terms, job)
        fits = compiler.fits(exact)
        if not self.tolerance or (exact.plan.cost <= self._cheap and fits):
            return run(compiler, terms, exact, weights)
        if costly := exact.costly_variables(min(self._cheap / 16, self.max_memory / 64)):
            ladder = Ladder(compiler, terms, job, costly, self.tolerance)
            if outcome := ladder.climb(exact.plan.cost - self._cheap / 2 if fits else np.inf, weights):
                return outcome
        return run(compiler, terms, compiler.program(terms, job), weights)


def _marginals_job(variables: Sequence[Hashable], order: Order, means_only: bool) -> Job:
    if len(variables) == 1:
        return Job(keep=tuple(variables), order=order, means_only=means_only)
    return Job(probed=tuple(variables), order=order, means_only=means_only, as_functions=True)


def _posteriors_job(variables: Sequence[Hashable], joint: bool, order: Order) -> Job:
    return (
        Job(keep=tuple(variables), order=order)
        if joint or not variables
        else _marginals_job(variables, order, False)
    )
