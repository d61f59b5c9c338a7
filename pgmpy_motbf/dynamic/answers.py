"""Beliefs as users get them, in a frame or as one factor: about a series, the steps after it, or a row at a time."""

import warnings
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..bases import UnresolvedWarning
from ..data import frame
from ..data.coding import index_of
from ..data.labels import listed
from ..engine import Term
from ..factors.factor import name_list
from ..inference.question import as_factor
from ..limits import TooLargeError
from ..projection.normals import normal_term
from .blocks import plan_of
from .finite import agree, finite_pass, refined_pass
from .kalman import kalman_pass
from .marginals import of_draws
from .passes import Marginals, Pass
from .sampling import draw_step, sobol_scores, with_formulas
from .series import Series, as_index, later_index, read_inputs, read_series
from .slices import Slices

# Rows that an online filter goes through again on finer meshes, if a new one shows that those in use were too coarse.
_REPLAYED = 32


def forward(slices: Slices, series: Series) -> Pass:
    """Filter a series: in closed form if it is linear-Gaussian, and else over finite states."""
    return kalman_pass(slices, series) or refined_pass(plan_of(slices, series))[1]


def chosen_names(slices: Slices, variables: Any, default: Iterable[Hashable] = ()) -> list[Hashable]:
    """Return the names that a user has asked about; or else the `default` ones, or all if there are none."""
    if variables is None:
        chosen = set(default)
        return [name for name in slices.names if name in chosen or not chosen]
    if not (names := name_list(variables)):
        raise ValueError("`variables` is empty. Name at least one, or leave it out.")
    for name in names:
        slices.axis(name)
    return names


def check_coverage(coverage: float | None) -> None:
    """Refuse a coverage that is no probability."""
    if coverage is not None and not 0 < coverage < 1:
        raise ValueError(f"`coverage` is a probability between 0 and 1, such as 0.9; got {coverage!r}.")


@lru_cache(maxsize=64, typed=True)
def cached_index(*labels: Hashable) -> pd.Index:
    """Return an index, to be copied. pandas takes longer to make one than a short series takes to filter."""
    return index_of(labels)


class Beliefs(NamedTuple):
    """The beliefs about some `names` through a series: those that are `found`, and elsewhere its known values."""

    slices: Slices
    series: Series
    names: Sequence[Hashable]
    found: Iterable[Marginals]

    def _known(self, name: Hashable) -> np.ndarray:
        """Return the summary of each step's cell."""
        values = self.series.values[name][1:]
        if name in self.slices.discrete:
            return values == np.arange(self.slices.axis(name).size)[:, None]
        return np.array([values, 0 * values])

    def _factor(self, found: Marginals, place: int) -> Any:
        name, axis, summary = found.name, self.slices.axis(found.name), 1.0 * found.summary[:, place]
        if name in self.slices.discrete:
            return as_factor(Term((name,), (axis,), summary))
        if found.density:
            return as_factor(found.density(place))
        return as_factor(normal_term(name, summary[0], summary[1], axis.recording))

    def _intervals(self, found: Marginals, coverage: float) -> np.ndarray:
        if found.density:
            return np.transpose([self._factor(found, k).interval(coverage) for k in range(len(found.steps))])
        mean, half = found.summary[0], found.summary[1] * ndtri((1 + coverage) / 2)
        return self.slices.axis(found.name).recording.round(np.array([mean - half, mean + half]))

    def factor(self, step: int) -> Any:
        """Return the belief about the only name at one step."""
        for found in self.found:
            for place in np.flatnonzero(found.steps == step):
                return self._factor(found, int(place))
        known = Marginals(self.names[0], np.arange(len(self.series)), self._known(self.names[0]))
        return self._factor(known, step)

    def frame(self, coverage: float | None = None) -> pd.DataFrame:
        """Return a row for each step, with central intervals of any `coverage`."""
        labels, parts, first_row = list[str](), [], {}
        for name in self.names:
            known, first_row[name] = self._known(name), len(labels)
            suffixes = self.slices.axis(name).names if name in self.slices.discrete else ["mean", "std"]
            if coverage and name not in self.slices.discrete:
                known, suffixes = known[[0, 1, 0, 0]], [*suffixes, "lower", "upper"]
            labels += [f"{name}_{suffix}" for suffix in suffixes]
            parts.append(known)
        table = np.concatenate(parts, dtype=float)
        for found in self.found:
            rows = list(found.summary)
            if found.density and np.isinf(rows[1]).any():
                message = f"{found.name!r} has an infinite variance, and perhaps no mean. Use its `coverage=` interval."
                warnings.warn(message, UnresolvedWarning, stacklevel=3)
            if coverage and found.name not in self.slices.discrete:
                rows += list(self._intervals(found, coverage))
            for row, values in enumerate(rows, first_row[found.name]):
                table[row, as_index(found.steps)] = values
        columns = cached_index(*labels).copy()
        return pd.DataFrame(self.series.in_rows(table.T), self.series.index, columns, copy=False)


def _sampled(slices: Slices, future: Series, before: Any, names: Sequence[Hashable]) -> Iterator[Marginals]:
    """Yield the beliefs about steps to come from quasi-random paths, which take any number of unknowns."""
    scores = partial(sobol_scores, len(slices.names), np.random.default_rng(0))
    draws = before and before.draws(scores())
    for step in range(len(future)):
        draws = draw_step(slices, future, step, draws, scores())
        unknown = [name for name in names if np.isnan(future.values[name][step + 1])]
        yield from (of_draws(slices, name, step, draws[name]) for name in unknown)


def forecast(
    slices: Slices, past: Pass | None, index: pd.Index, inputs: Any, names: Sequence[Hashable]
) -> Beliefs:
    """Return the beliefs about the steps of an `index`, which follow the `past` and may have some known `inputs`."""
    future = with_formulas(slices, read_inputs(slices, inputs, index).after(past.series if past else None))
    beliefs, before = partial(Beliefs, slices, future, names), past.last if past else None
    # Paths that are only run forward cannot learn from a known value that depends on unknown ones.
    has_evidence = any(
        (~np.isnan(future.values[name][1:]) & future.unknown[parent][at:][: len(future)]).any()
        for name in slices.names
        for parent, at in slices.parents((name, 1))
        if parent in future.unknown
    )
    try:
        if not (run := kalman_pass(slices, future, before)):
            plan = plan_of(slices, future)
            if not has_evidence and any(slices.numbers(pattern.axes)[1:] for pattern in plan.patterns):
                return beliefs(_sampled(slices, future, before, names))
            run = refined_pass(plan, before)[1]
    except TooLargeError:
        if has_evidence:
            raise
        return beliefs(_sampled(slices, future, before, names))
    return beliefs(run.marginals(names, smooth=has_evidence))


class _Row(NamedTuple):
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
        self._slices, self.log_likelihood, self.steps, self._level = slices, 0.0, 0, 0
        self._recent: deque[_Row] = deque(maxlen=_REPLAYED + 1)

    def _advance(self, series: Series) -> _Row:
        """Take a step on two levels of meshes or, if they disagree, the recent steps again on finer ones."""
        slices, recent = self._slices, self._recent
        befores = (recent[-1].coarse.last, recent[-1].fine.last) if recent else (None, None)
        if run := kalman_pass(slices, series, befores[1]):
            return _Row(series, run, run)
        plan = plan_of(slices, series)
        levels = enumerate(befores, self._level)
        coarse, fine = (
            finite_pass(plan, last, level, getattr(last, "meshes", None)) for level, last in levels
        )
        if agree(slices, coarse, fine):
            return _Row(series, coarse, fine)
        rows = [*(row.series for row in recent), series]
        before, rows = (recent[0].fine.last, rows[1:]) if self.steps > _REPLAYED else (None, rows)
        values = {v: np.append(rows[0].values[v][0], [r.values[v][1] for r in rows]) for v in slices.names}
        index = pd.RangeIndex(self.steps + 1 - len(rows), self.steps + 1)
        joined = Series(values, np.concatenate([row.starts for row in rows]), index)
        coarse, fine = refined_pass(plan_of(slices, joined), before, self._level)
        if fine.is_possible:
            self._level = coarse.level or 0
        return _Row(series, coarse if coarse.is_possible else fine, fine)

    def _beliefs(self, run: Pass, names: Sequence[Hashable]) -> Beliefs:
        return Beliefs(self._slices, run.series, names, run.marginals(names, smooth=False))

    def update(self, row: Mapping[Hashable, Any] | pd.Series) -> pd.Series:
        """Take the next row, and return the filtered beliefs about all names, as `filter` labels them.

        A name that is absent, None or NaN is unknown. If the row is refused, the filter is as it was.
        """
        slices, names = self._slices, self._slices.names
        if not isinstance(row, Mapping | pd.Series):
            raise TypeError(f"A row is a dict or a pandas Series, by name; got {type(row).__name__}.")
        if len(row) and not any(name in names for name in dict(row)):
            raise ValueError(f"The row has none of the model's names, {listed(names, 20)}; got {dict(row)}.")
        cells = frame({name: [np.nan if cell is None else cell] for name, cell in row.items()}, [self.steps])
        last = self._recent[-1].series if self.steps else None
        series = read_series(slices, cells, complete=False).after(last)
        new = self._advance(with_formulas(slices, series))
        beliefs = self._beliefs(new.fine, names).frame().iloc[-1]
        self._recent.append(new)
        self.log_likelihood += float(new.fine.log_likelihoods[-1])
        self.steps += 1
        return beliefs

    def _forecast(self, steps: int, inputs: Any, variables: Any) -> Beliefs:
        past = self._recent[-1].fine if self.steps else None
        index = later_index(pd.RangeIndex(self.steps), steps)
        return forecast(self._slices, past, index, inputs, chosen_names(self._slices, variables))

    def forecast(
        self,
        steps: int,
        inputs: pd.DataFrame | None = None,
        variables: Iterable[Hashable] | None = None,
        coverage: float | None = None,
    ) -> pd.DataFrame:
        """Return the beliefs about the next `steps`, as `DynamicHybridNetwork.forecast` does."""
        check_coverage(coverage)
        return self._forecast(steps, inputs, variables).frame(coverage)

    def belief(self, variable: Hashable, steps: int = 0, inputs: pd.DataFrame | None = None) -> Any:
        """Return the distribution of a name at the last row, or so many `steps` after it, as a factor."""
        if steps != 0:
            return self._forecast(steps, inputs, [variable]).factor(steps - 1)
        if not self.steps:
            raise ValueError("The filter has had no row yet. Call `update`, or ask for steps=1.")
        run = self._recent[-1].fine
        return self._beliefs(run, chosen_names(self._slices, [variable])).factor(len(run.series) - 1)
