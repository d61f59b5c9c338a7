"""The default method: choose counts, a table or a regression for each family, and fit them all."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from ..data import Family
from ..factors import MoTBFCPD
from ..limits import MAX_REGRESSION_SIZE, TooLargeError
from ..projection.regression import RegressionCPD
from .auto.extent import Extents, find_extents
from .auto.gaussian import ConditionalGaussian
from .auto.knots import LARGE_TABLE
from .auto.local import LocalPilot
from .auto.sample import independent_rows
from .auto.table import TablePlan, plan_table, write_tables
from .frequencies import frequency_table
from .regression import fit_regression

# The most continuous parents of a table; and the discrete ones past which it must have a row for each combination.
_MAX_CONTINUOUS_PARENTS, _MAX_COUNTED_PARENTS = 3, 4
# About the fewest B-splines with which a continuous variable can follow its data and their tails.
_MIN_FUNCTIONS = 14
# The nats a row that are given up for the form that is quicker to query.
_MARGIN = 0.05
# Rows on which a regression shows whether it would beat a blurred table.
_TRIAL_ROWS = 3000


def fit_families(
    families: Sequence[Family],
    gaussian: bool = False,
    n_jobs: int = 1,
    pilots: Mapping[Hashable, LocalPilot] | None = None,
    tables: bool = False,
) -> list[Any]:
    """Return the CPD of each family.

    Parameters
    ----------
    families : sequence of Family
    gaussian : bool
        Fit only linear Gaussians and linear softmax regressions.
    n_jobs : int
        Families that are fitted at once, as in joblib.
    pilots : mapping, optional
        Pilots that are already fitted, by the name of the child.
    tables : bool
        Keep a table wherever one fits, even if a regression would be sharper.
    """
    extents, pilots = find_extents(families, natural_bounds=not gaussian), pilots or {}
    for name, pilot in pilots.items():
        # A variance that is shared with another column may be far wider than this one's data.
        if gaussian and pilot.density and isinstance(line := pilot.density.pilots[0], ConditionalGaussian):
            extents[name] = extents[name].widened(line.sds.max())
    fitted = [family for family in families if not _is_counted(family)]
    for family in fitted:
        _check_size(family)
    sampled = not all(map(_fits_one_table, fitted))
    fit = partial(_fit_family, gaussian=gaussian, tables=tables, sampled=sampled)
    jobs = [
        (
            family,
            {c.name: extents[c.name] for c in family.columns if not c.states},
            pilots.get(family.child.name),
        )
        for family in fitted
    ]
    with Parallel(n_jobs) as parallel:
        found = dict(zip(fitted, _starmap(parallel, fit, jobs)))
        plans = {family: plan for family, plan in found.items() if isinstance(plan, TablePlan)}
        found.update(zip(plans, write_tables(list(plans.values()), extents, partial(_starmap, parallel))))
    return [
        found.get(family) or MoTBFCPD(family.child.name, [frequency_table(family)]) for family in families
    ]


def _fit_family(
    family: Family, extents: Extents, pilot: LocalPilot | None, *, gaussian: bool, tables: bool, sampled: bool
) -> TablePlan | RegressionCPD:
    """Return the plan of a family's table, or its regression. Queries are `sampled` if another is a regression."""
    family = family if gaussian else independent_rows(family)
    regression = partial(fit_regression, extents=extents, gaussian=gaussian)
    table = partial(plan_table, family, extents, gaussian, pilot)
    if not _fits_one_table(family):
        return regression(family)
    if tables or family.child.states or not family.continuous_parents:
        return table()
    return _table_or_regression(family, table, regression, sampled and not (gaussian or pilot))


def _table_or_regression(
    family: Family,
    table: Callable[[], TablePlan],
    regression: Callable[[Family], RegressionCPD],
    sampled: bool,
) -> TablePlan | RegressionCPD:
    """Fit a number with continuous parents in the form that predicts better, or that is quicker if they are close.

    A table keeps queries exact, so it has a rival only if it blurs its pilot. But where queries are `sampled` anyway,
    a regression is always tried, and is preferred to a table over several continuous parents.
    """
    if sampled:
        rival, several = regression(family), len(family.continuous_parents) > 1
        if several and rival.law.mixture and rival.law.mixture.is_plain:
            return rival
        plan = table()
        return rival if _gain(rival, plan) > (-_MARGIN if several else _MARGIN) else plan
    plan = table()
    if not plan.loss:
        return plan
    if np.isfinite(plan.loss) and len(family.weights) >= 2 * _TRIAL_ROWS:
        trial = regression(family.take(slice(_TRIAL_ROWS)))
        return regression(family) if _gain(trial, plan) > _MARGIN else plan
    rival = regression(family)
    return rival if _gain(rival, plan) > _MARGIN else plan


def _gain(regression: RegressionCPD, plan: TablePlan) -> float:
    """Return the nats a held-out row by which a regression beats a table. A pilot with no score counts as level."""
    held_out = plan.pilot.density.held_out if plan.pilot.density else None
    return plan.loss + (0.0 if held_out is None else regression.details["held_out"] - held_out)


def _fits_one_table(family: Family) -> bool:
    sizes = [_MIN_FUNCTIONS if column.states is None else column.states.size for column in family.columns]
    few = len(family.continuous_parents) <= _MAX_CONTINUOUS_PARENTS and prod(sizes) <= LARGE_TABLE
    return (few and not _mostly_empty(family)) or len(family.parents) < 2


def _mostly_empty(family: Family) -> bool:
    """Tell whether many discrete parents have more combinations than there are rows."""
    sizes = [parent.states.size for parent in family.parents if parent.states is not None]
    return len(sizes) > _MAX_COUNTED_PARENTS and prod(sizes) > family.weights.sum()


def _is_counted(family: Family) -> bool:
    return all(column.states is not None for column in family.columns) and _fits_one_table(family)


def _check_size(family: Family) -> None:
    inputs = sum(1 if parent.states is None else parent.states.size for parent in family.parents)
    outputs = 1 if family.child.states is None else family.child.states.size - 1
    if outputs * inputs**2 > MAX_REGRESSION_SIZE:
        raise TooLargeError(
            f"{family.child.name!r} has {inputs:,} inputs (continuous parents, and states of discrete ones); its "
            f"limit is {int((MAX_REGRESSION_SIZE / outputs) ** 0.5):,}. Give it fewer parents, or merge states."
        )


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> Any:
    """Return a context with BLAS on one thread: the matrices are small, and sums then do not depend on the machine."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _on_one_thread(function: Callable[..., Any], *args: Any) -> Any:
    with one_thread():
        return function(*args)


def _starmap(parallel: Parallel, function: Callable[..., Any], jobs: Iterable[tuple]) -> list[Any]:
    return parallel(delayed(_on_one_thread)(function, *job) for job in jobs)
