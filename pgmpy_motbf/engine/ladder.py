"""Where the exact rule is slow: short rules, level after level, until two agree within the tolerance."""

from collections.abc import Hashable
from itertools import count
from math import floor, log

import numpy as np

from ..bases import Basis, States, common_cells, rough_moments
from .compiler import Compiler, continuous_axes
from .jobs import Job, Outcome
from .program import Program
from .rules import Rule
from .running import run
from .short import ShortRule
from .terms import ROWS, Terms

# The error of level 0 on learned CPDs, and the factor by which each level cuts it.
_LEVEL_ERROR, _LEVEL_GAIN = 2e-3, 3
# The further levels that it takes to recover the density of a learned variable, and not only integrate it.
_RECOVERY = 2
# Converted CPDs have knots to spare: the tighter the tolerance, the more lie under each bell.
_TIGHT = 1e-3
# Nanoseconds of a level from which it pays to ask a coarse one where the mass is. Many rows spread it wider.
_WORTH_A_SURVEY, _WORTH_A_SURVEY_OF_ROWS = 1.2e7, 1e8


class Ladder:
    """The levels of short rules for the `costly` variables of one job."""

    def __init__(
        self, compiler: Compiler, terms: Terms, job: Job, costly: set[Hashable], tolerance: float
    ) -> None:
        self.compiler, self.terms, self.job, self.tolerance = compiler, terms, job, tolerance
        self.bases = {variable: own for variable, own in continuous_axes(terms).items() if variable in costly}
        self.focus: dict[Hashable, tuple[Basis, np.ndarray]] = {}
        if all(any(bases[0].recording.cut) for bases in self.bases.values()):
            self.recovered: tuple[Hashable, ...] = ()
            self.first = -2 if tolerance < _TIGHT else -1
        else:
            self.recovered = () if job.means_only else job.keep
            self.first = max(floor(log(_LEVEL_ERROR / tolerance, _LEVEL_GAIN)) - job.means_only, -1)

    def _rules(self, level: int) -> dict[Hashable, Rule]:
        compiler, rules = self.compiler, {}
        for variable, bases in self.bases.items():
            own = level + _RECOVERY * (variable in self.recovered)
            if self.focus:
                rules[variable] = compiler.charge(ShortRule(bases, own, self.focus[variable]), bases)
            else:
                rules[variable] = compiler.short_rule(bases, own)
        return rules

    def _program(self, level: int, like: Program | None = None, stake: float = np.inf) -> Program:
        return self.compiler.program(
            self.terms, self.job, self._rules(level), like=like.plan if like else None, stake=stake
        )

    def _survey(self, level: int) -> None:
        """Find roughly where each variable's mass is, so that later levels spend their nodes there."""
        job = Job(probed=tuple(self.bases))
        found = run(self.compiler, self.terms, self.compiler.program(self.terms, job, self._rules(level)))
        for variable, term in zip(self.bases, found.terms):
            self.focus[variable] = term.basis(variable), np.atleast_2d(term.coefs).max(axis=0)

    def climb(self, ceiling: float, weights: np.ndarray | None) -> Outcome | None:
        """Return the first outcome that agrees with the level below, or None if that takes `ceiling` nanoseconds."""
        compiler, terms = self.compiler, self.terms
        program, previous = self._program(self.first + 1), None
        worth = _WORTH_A_SURVEY_OF_ROWS if program.rows > 4 else _WORTH_A_SURVEY
        for level in count(self.first + 1):
            # The first level comes with the one below it, and is often followed by the one above.
            if program.plan.cost * (1.5 if previous else 2.5) > ceiling:
                break
            if not self.focus and program.plan.cost > worth and level >= 0:
                self._survey(min(level - 1, -1 if level < 3 else 0))
                program = self._program(level, program)
            compiler.affordable(program)
            previous = previous or run(compiler, terms, self._program(level - 1, program, stake=0), weights)
            outcome = run(compiler, terms, program, weights)
            excess = _distance(previous, outcome, self.job.means_only) / self.tolerance
            if excess <= 1:
                return outcome._replace(error=excess * self.tolerance)
            # The gap shrinks about as fast as the cost grows, so a wide one foretells a long climb.
            if program.plan.cost * excess**0.5 > ceiling:
                break
            program, previous = self._program(level + 1, program), outcome
        return None


def _distance(coarse: Outcome, fine: Outcome, means_only: bool) -> float:
    """Return the most that two outcomes differ in any row: in log total, total variation or means (in sd)."""
    with np.errstate(invalid="ignore"):
        apart = np.where(coarse.log_total == fine.log_total, 0.0, coarse.log_total - fine.log_total)
    gaps = [np.abs(apart).max()]
    for first, second in zip(coarse.terms, fine.terms):
        if means_only and not isinstance(first.axes[-1], States):
            (before, _), (after, sd) = (
                rough_moments(t.basis(t.variables[-1]), t.coefs) for t in (first, second)
            )
            # Moving a bell by d standard deviations moves 0.4 d of its mass.
            gaps.append(0.4 * np.max(np.abs(after - before) / (sd + 1e-150)))
            continue
        for variable, a, b in zip(first.variables, first.axes, second.axes):
            if a != b and not (isinstance(a, States) or isinstance(b, States)):
                cells = common_cells(a, b)
                first = first.mapped(variable, cells.conversion(a), cells)
                second = second.mapped(variable, cells.conversion(b), cells)
        difference = first.with_coefs(np.abs(first.coefs - second.coefs))
        gaps.append(difference.summed([v for v in first.variables if v is not ROWS]).coefs.max() / 2)
    return float(max(gaps))
