"""A filter that takes one row at a time, and asking what comes after a series."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data import as_frame, frame
from ..engine import Term
from ..factors.factor import name_list
from .answers import ahead, belief_frame, check_coverage, factor_at, marginals
from .drawing import with_formulas
from .passes import Pass, as_finite, closed_form, disagreement, finite_pass, refined
from .plan import plan_of
from .series import Series, check_steps, laid_out, later_index, read_series
from .slices import Slices

# Rows that are gone through again on finer meshes, if a new one shows that those in use were too coarse.
_REPLAYED = 32


def names_of(
    slices: Slices, variables: Iterable[Hashable] | None, default: Iterable[Hashable]
) -> list[Hashable]:
    """Return the names that a user has asked about; or else the `default` ones, or all if there are none."""
    if variables is None:
        chosen = set(default)
        return [name for name in slices.names if name in chosen or not chosen]
    if not (names := name_list(variables)):
        raise ValueError("`variables` is empty. Name at least one, or leave it out.")
    for name in names:
        slices.axis(name)
    return names


def blank_series(slices: Slices, steps: int, inputs: Any, index: pd.Index) -> Series:
    """Return a series of which only the `inputs`, if there are any, are known."""
    if inputs is None:
        return laid_out(pd.DataFrame(index=index), {}, slices.names, None)
    inputs = as_frame(inputs)
    if len(inputs) != steps or not any(label in slices.names for label in inputs.columns):
        raise ValueError(
            f"`inputs` needs a row for each of the {steps} steps, and columns among {list(slices.names)[:20]}; it "
            f"has {len(inputs)} rows of {list(inputs.columns)[:20]}."
        )
    return replace(read_series(slices, inputs, complete=False), index=index)


def _last_term(found: Any, place: int) -> Term:
    return found.term(len(found.steps) - 1)


class _Step(NamedTuple):
    """A row as a series of one step, and the passes that end with it on the coarser and on the finer meshes."""

    series: Series
    coarse: Pass
    fine: Pass


class OnlineFilter:
    """Filters a series as it arrives, in constant time and memory. `DynamicHybridNetwork.online` makes one.

    It keeps the CPDs that the model had then.

    Attributes
    ----------
    log_likelihood : float
        That of all rows so far.
    steps : int
        How many there have been.
    """

    def __init__(self, slices: Slices) -> None:
        self._slices, self.log_likelihood, self.steps = slices, 0.0, 0
        self._recent: deque[_Step] = deque(maxlen=_REPLAYED + 1)
        self._level = 0

    def _advance(self, series: Series, last: _Step | None) -> _Step:
        """Take a step on two levels of meshes or, if they disagree, the recent steps again on finer ones."""
        slices, befores = self._slices, (last.coarse.last, last.fine.last) if last else (None, None)
        if run := closed_form(slices, series, befores[1]):
            return _Step(series, run, run)
        plan = plan_of(slices, series)
        coarse, fine = (
            finite_pass(slices, plan, as_finite(slices, series, before), self._level + finer)
            for finer, before in enumerate(befores)
        )
        if disagreement(slices, coarse, fine) <= 1:
            return _Step(series, coarse, fine)
        rows = [*(step.series for step in self._recent), series]
        anchor, rows = (self._recent[0].fine.last, rows[1:]) if self.steps > _REPLAYED else (None, rows)
        values = {
            v: np.append(rows[0].values[v][0], [row.values[v][1] for row in rows]) for v in slices.names
        }
        index = pd.RangeIndex(self.steps + 1 - len(rows), self.steps + 1)
        joined = Series(values, np.concatenate([row.starts for row in rows]), index)
        coarse, fine = refined(
            slices, plan_of(slices, joined), as_finite(slices, joined, anchor), self._level
        )
        if fine.increments[-1] > -np.inf:
            self._level = coarse.level or 0
        return _Step(series, coarse if coarse.increments[-1] > -np.inf else fine, fine)

    def update(self, row: Mapping[Hashable, Any] | pd.Series) -> pd.Series:
        """Take the next row, and return the filtered beliefs about all names, as `filter` labels them.

        A name that is absent, None or NaN is unknown. If the row is refused, the filter is as it was.
        """
        if not isinstance(row, Mapping | pd.Series):
            raise TypeError(f"A row is a dict or a pandas Series, by name; got {type(row).__name__}.")
        slices, last = self._slices, self._recent[-1] if self._recent else None
        if len(row) and not any(name in slices.names for name in row.keys()):  # noqa: SIM118
            raise ValueError(
                f"The row has none of the model's names, {list(slices.names)[:20]}; got {dict(row)}."
            )
        cells = frame({name: [np.nan if cell is None else cell] for name, cell in row.items()}, [self.steps])
        series = with_formulas(slices, read_series(slices, cells, complete=False).after(last and last.series))
        step = self._advance(series, last)
        replace(step.fine, increments=step.fine.increments[-1:]).require(series)
        beliefs = belief_frame(slices, series, self._now(step, slices.names), slices.names, None)
        self._recent.append(step)
        self.log_likelihood, self.steps = (
            self.log_likelihood + float(step.fine.increments[-1]),
            self.steps + 1,
        )
        return beliefs.iloc[0]

    @staticmethod
    def _now(step: _Step, names: Iterable[Hashable]) -> list:
        """Return the beliefs about the last step of a pass, as those of a series of that one step."""
        last, found = len(step.fine.increments) - 1, []
        for own in marginals(step.fine, list(names), smooth=False):
            if own.steps[-1] == last:
                term = own.term and partial(_last_term, own)
                found.append(own._replace(steps=np.zeros(1, int), summary=own.summary[:, -1:], term=term))
        return found

    def _future(self, steps: int, inputs: Any) -> tuple[Series, Any]:
        last = self._recent[-1] if self._recent else None
        future = blank_series(self._slices, steps, inputs, later_index(pd.RangeIndex(self.steps), steps))
        return with_formulas(self._slices, future.after(last and last.series)), last and last.fine.last

    def forecast(
        self,
        steps: int,
        inputs: pd.DataFrame | None = None,
        variables: Iterable[Hashable] | None = None,
        coverage: float | None = None,
    ) -> pd.DataFrame:
        """Return the beliefs about the next `steps`, as `DynamicHybridNetwork.forecast` does."""
        check_coverage(coverage)
        names, (future, before) = (
            names_of(self._slices, variables, ()),
            self._future(check_steps(steps, "steps"), inputs),
        )
        return belief_frame(self._slices, future, ahead(self._slices, future, before, names), names, coverage)

    def belief(self, variable: Hashable, steps: int = 0, inputs: pd.DataFrame | None = None) -> Any:
        """Return the distribution of a name at the last row, or so many `steps` after it, as a factor."""
        slices, names = self._slices, names_of(self._slices, [variable], ())
        if steps != 0:
            future, before = self._future(check_steps(steps, "steps"), inputs)
            return factor_at(slices, future, ahead(slices, future, before, names), variable, steps - 1)
        if not self._recent:
            raise ValueError("The filter has had no row yet. Call `update`, or ask for steps=1.")
        return factor_at(slices, self._recent[-1].series, self._now(self._recent[-1], names), variable, 0)
