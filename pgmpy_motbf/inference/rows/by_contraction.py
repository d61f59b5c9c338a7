"""The log totals of one block of rows, and what is wanted of its posteriors."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...bases import Curves
from ...engine import ROW_AXIS, ROWS, Integrator, Points, Term, Total, condition, posterior_job, take_rows
from ...limits import TooLargeError
from .groups import Block

Found = tuple[np.ndarray, dict[Hashable, np.ndarray]]
"""The log total of each row of a block, and the summary of each wanted variable."""


class RowPosteriors(Protocol):
    """A number's posterior in each of some `rows`, held otherwise than as polynomials."""

    @property
    def rows(self) -> int: ...
    def mean(self) -> np.ndarray: ...
    def ppf(self, q: np.ndarray) -> np.ndarray: ...
    def isf(self, q: np.ndarray) -> np.ndarray: ...


def row_count(posterior: Term | RowPosteriors) -> int:
    """Return the number of rows of some posteriors."""
    return len(posterior.coefs) if isinstance(posterior, Term) else posterior.rows


class Summary(NamedTuple):
    """What is wanted of each posterior.

    Attributes
    ----------
    function : callable
        From a term over (`ROWS`, variable), or a `RowPosteriors`, to an array with a first axis of rows.
    means_only : bool
        Whether it reads only masses and means.
    rng : Generator, optional
        If it draws, its random numbers. Equal rows then get answers of their own, and a sampler gives joint draws.
    """

    function: Callable[[Any], np.ndarray]
    means_only: bool = False
    rng: np.random.Generator | None = None

    def spawned(self) -> "Summary":
        """Return the same with random numbers of its own, for a job that may run elsewhere."""
        return self._replace(rng=self.rng and self.rng.spawn(1)[0])


def quantile_functions(posterior: Term | RowPosteriors) -> Curves | RowPosteriors:
    """Return what has `ppf` and `isf` for each row of a continuous posterior."""
    if not isinstance(posterior, Term):
        return posterior
    return Curves.of(posterior.basis(posterior.variables[1]), posterior.coefs)


def _without_barren(block: Block, target: Hashable) -> Block:
    """Return the block without the CPDs that are neither observed nor above `target` or anything observed."""
    needed, terms = {target, ROWS, *block.points}, []
    for term in reversed(block.terms):
        if term.variables[-1 if isinstance(term, Total) else 0] in needed:
            needed.update(term.variables)
            terms.append(term)
    return block._replace(terms=terms[::-1])


def _single_rows(block: Block) -> Iterator[Block]:
    """Yield each row of a block as a block with no `ROWS` axis."""
    for at in range(len(block.rows)):
        terms = [take_rows(term, at) for term in block.terms]
        points = {variable: values[at] for variable, values in block.points.items()}
        yield block._replace(rows=block.rows[at : at + 1], terms=terms, points=points)


def joined(parts: list[Found]) -> Found:
    """Return what was found for the rows of all `parts`."""
    logs, found = zip(*parts)
    return np.concatenate(logs), {v: np.concatenate([part[v] for part in found]) for v in found[0]}


def _answer(integrator: Integrator, block: Block, wanted: list[Hashable], summary: Summary | None) -> Found:
    terms, log_scale = condition(block.terms, Points(block.points))
    log_total = np.zeros(len(block.rows)) + log_scale
    if not wanted or summary is None:
        return log_total + (integrator.integrate(terms).log_total if terms else 0.0), {}
    if integrator.better_apart(terms, job := posterior_job(wanted, False, means_only=summary.means_only)):
        apart = [_answer(integrator, _without_barren(block, v), [v], summary) for v in wanted]
        return apart[0][0], {v: found[v] for v, (_, found) in zip(wanted, apart)}
    try:
        log_rest, marginals, *_ = integrator.solve(terms, job)
    except TooLargeError:
        if not any(ROWS in term.variables for term in terms):
            raise
        # One row's posterior is narrower than all of theirs together, and its plan may fit.
        return joined([_answer(integrator, row, wanted, summary) for row in _single_rows(block)])
    log_total, found = log_total + log_rest, {}
    for variable, term in zip(wanted, marginals):
        axis = term.axes[-1]
        # An impossible row has no posterior; the caller discards this placeholder.
        coefs = np.where(np.isfinite(log_total)[:, None], term.coefs, 1 / axis.integrals.sum())
        found[variable] = summary.function(Term((ROWS, variable), (ROW_AXIS, axis), coefs))
    return log_total, found


def answer_block(
    integrator: Integrator, block: Block, wanted: set[Hashable], summary: Summary | None
) -> tuple[np.ndarray, Found | None]:
    """Return a block's rows, and what is found for them: None if its tables are too wide to contract."""
    try:
        return block.rows, _answer(
            integrator, block, [v for v in block.component.hidden if v in wanted], summary
        )
    except TooLargeError:
        return block.rows, None
