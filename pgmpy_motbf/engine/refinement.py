"""Adaptive quadrature where the exact rule is slow: reduced rules, level after level, until two agree."""

from collections.abc import Collection, Hashable
from itertools import count
from math import floor, log

import numpy as np

from ..bases import States, common_cells, rough_moments
from .compiler import Compiler
from .layout import Job
from .program import Outcome, Program
from .terms import ROWS, Terms, continuous_axes

# The error of level 0 on learned CPDs, and the factor by which each level cuts it.
_LEVEL_ERROR, _LEVEL_GAIN = 2e-3, 3
# The further levels that it takes to recover the density of a learned variable, and not only integrate it.
_RECOVERY = 2
# Converted CPDs have knots to spare: the tighter the tolerance, the more lie under each bell.
_TIGHT = 1e-3
# What a level is expected to cost, over its own plan: the next often follows, and the first needs the one below.
_WITH_NEXT, _WITH_BOTH = 1.5, 2.5
# Moving a bell by one standard deviation moves this share of its mass.
_MOVED_MASS = 0.4


def refine(
    compiler: Compiler,
    terms: Terms,
    job: Job,
    costly: Collection[Hashable],
    tolerance: float,
    ceiling: float,
    weights: np.ndarray | None,
) -> Outcome | None:
    """Return the first outcome that is within `tolerance` of the level below it.

    The `costly` variables get reduced rules, and the others exact ones. The result is None if agreement would take
    `ceiling` nanoseconds.
    """
    bases = {variable: axes for variable, axes in continuous_axes(terms).items() if variable in costly}
    if all(any(axes[0].recording.cut) for axes in bases.values()):
        recovered, first = (), -1 if tolerance < _TIGHT else 0
    else:
        recovered = () if job.means_only else job.keep  # type: ignore[assignment]
        first = max(floor(log(_LEVEL_ERROR / tolerance, _LEVEL_GAIN)) + 1 - job.means_only, 0)

    def program_at(level: int, like: Program | None = None, stake: float = np.inf) -> Program:
        rules = {
            v: compiler.reduced_rule(axes, level + _RECOVERY * (v in recovered)) for v, axes in bases.items()
        }
        return compiler.program(terms, job, rules, like=like.plan if like else None, stake=stake)

    program, previous = program_at(first), None
    for level in count(first):
        if program.plan.cost * (_WITH_NEXT if previous else _WITH_BOTH) > ceiling:
            break
        compiler.affordable(program)
        previous = previous or compiler.run(terms, program_at(level - 1, program, stake=0), weights)
        outcome = compiler.run(terms, program, weights)
        if (error := _distance(previous, outcome, job.means_only)) <= tolerance:
            return outcome._replace(error=error)
        # The gap shrinks about as fast as the cost grows, so a wide one foretells many more levels.
        if program.plan.cost * (error / tolerance) ** 0.5 > ceiling:
            break
        program, previous = program_at(level + 1, program), outcome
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
            gaps.append(_MOVED_MASS * np.max(np.abs(after - before) / (sd + 1e-150)))
            continue
        for variable, a, b in zip(first.variables, first.axes, second.axes):
            if a != b and not (isinstance(a, States) or isinstance(b, States)):
                cells = common_cells(a, b)
                first = first.mapped(variable, cells.conversion(a), cells)
                second = second.mapped(variable, cells.conversion(b), cells)
        difference = first.with_coefs(np.abs(first.coefs - second.coefs))
        gaps.append(difference.summed([v for v in first.variables if v is not ROWS]).coefs.max() / 2)
    return float(max(gaps))
