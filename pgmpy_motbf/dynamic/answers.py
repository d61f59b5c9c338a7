"""Beliefs as users get them: columns of a frame, or one factor. And the beliefs about steps to come."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..bases import States
from ..engine import Term
from ..inference.question import as_factor
from ..limits import TooLargeError
from ..projection.normals import normal_term
from .drawing import draw_slice, sobol_scores
from .finite import Finite
from .passes import Belief, Pass, as_finite, closed_form, refined, slice_draws
from .plan import plan_of
from .posteriors import Marginals, moments, of_draws
from .series import Series, labelled, places
from .slices import Slices


def marginals(run: Pass, names: Collection[Hashable], smooth: bool) -> Iterator[Marginals]:
    """Yield the filtered or smoothed beliefs about some names, at the steps where they are unknown."""
    for chunk in run.chunks(smooth):
        with np.errstate(all="ignore"):
            found = list(chunk.marginals(names))
        yield from found


def _sampled(
    slices: Slices, future: Series, before: Belief | None, names: Collection[Hashable]
) -> Iterator[Marginals]:
    """Yield the beliefs about steps to come from quasi-random paths, which take any number of unknowns."""
    scores = partial(sobol_scores, len(slices.names), np.random.default_rng(0))
    draws = None if future.starts[0] else slice_draws(future, 0, before or Finite(), scores())
    for step in range(len(future)):
        known = {name: values[step + 1] for name, values in future.values.items()}
        draws = draw_slice(slices, draws, known, scores())
        for name in (name for name in names if np.isnan(known[name])):
            axis, own = slices.axis(name), draws[name]
            if isinstance(axis, States):
                shares = np.bincount(own.astype(np.intp), minlength=axis.size) / len(own)
                yield Marginals(name, np.array([step]), shares[:, None])
            else:
                summary = moments(np.array(1 / len(own)), own[:, None])
                yield Marginals(name, np.array([step]), summary, partial(of_draws, name, axis, own))


def ahead(
    slices: Slices, future: Series, before: Belief | None, names: Collection[Hashable]
) -> Iterator[Marginals]:
    """Return the beliefs about the steps of a `future`, which may have some known inputs."""
    # Paths that are only run forward cannot learn from a known value that depends on unknown ones.
    can_sample = not any(
        (~np.isnan(future.values[name][1:]) & future.unknown[parent][at:][: len(future)]).any()
        for name in slices.names
        for parent, at in slices.family((name, 1))[1:]
        if parent in future.unknown
    )
    with suppress(*[TooLargeError] * can_sample):
        if not (run := closed_form(slices, future, before)):
            plan = plan_of(slices, future)
            if can_sample and any(len(slices.numbers(pattern.axes)) > 1 for pattern in plan.patterns):
                return _sampled(slices, future, before, names)
            run = refined(slices, plan, as_finite(slices, future, before))[1]
        return marginals(run.require(future), names, smooth=not can_sample)
    return _sampled(slices, future, before, names)


def _factor(slices: Slices, found: Marginals, place: int) -> Any:
    axis, summary = slices.axis(found.name), found.summary[:, place]
    if isinstance(axis, States):
        return as_factor(Term((found.name,), (axis,), summary))
    return as_factor(
        found.term(place) if found.term else normal_term(found.name, summary[0], summary[1], axis.recording)
    )


def _known(slices: Slices, series: Series, name: Hashable) -> np.ndarray:
    """Return the summary of each step's own value."""
    axis, values = slices.axis(name), series.values[name][1:]
    return (
        1.0 * (values == np.arange(axis.size)[:, None])
        if isinstance(axis, States)
        else np.array([values, 0 * values])
    )


def factor_at(slices: Slices, series: Series, found: Iterable[Marginals], name: Hashable, step: int) -> Any:
    """Return the belief about a name at one step."""
    for own in found:
        for place in np.flatnonzero(own.steps == step):
            return _factor(slices, own, int(place))
    return _factor(slices, Marginals(name, np.arange(len(series)), _known(slices, series, name)), step)


def check_coverage(coverage: float | None) -> None:
    """Refuse a coverage that is no probability."""
    if coverage is not None and not 0 < coverage < 1:
        raise ValueError(f"`coverage` is a probability between 0 and 1, such as 0.9; got {coverage!r}.")


def _intervals(slices: Slices, found: Marginals, coverage: float) -> np.ndarray:
    if found.term is None:
        mean, sd = found.summary
        return slices.axis(found.name).recording.round(
            mean + sd * ndtri((1 + coverage) / 2) * np.array([[-1], [1]])
        )
    return np.transpose(
        [_factor(slices, found, place).interval(coverage) for place in range(len(found.steps))]
    )


def belief_frame(
    slices: Slices,
    series: Series,
    found: Iterable[Marginals],
    names: Sequence[Hashable],
    coverage: float | None,
) -> pd.DataFrame:
    """Return columns of beliefs: those that are `found`, and the known values at all other steps."""
    labels, blocks, rows_of = list[str](), [], {}
    for name in names:
        axis, known = slices.axis(name), _known(slices, series, name)
        suffixes = (
            axis.names if isinstance(axis, States) else ("mean", "std", *("lower", "upper") * bool(coverage))
        )
        blocks.append(known if len(known) == len(suffixes) else known[[0, 1, 0, 0]])
        rows_of[name] = len(labels)
        labels += [f"{name}_{suffix}" for suffix in suffixes]
    table = np.concatenate(blocks)
    for own in found:
        rows = list(own.summary)
        if coverage and not isinstance(slices.axis(own.name), States):
            rows += list(_intervals(slices, own, coverage))
        for row, values in enumerate(rows, rows_of[own.name]):
            table[row, places(own.steps)] = values
    return pd.DataFrame(series.in_rows(table.T), series.index, labelled(labels), copy=False)
