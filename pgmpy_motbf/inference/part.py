"""A part of a network with the evidence on it, which is what a route is asked; and what a route gives back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..bases import Reals
from ..cpds import Kind
from ..engine import Points, Term, restrict, take_rows
from ..projection.draws import COVERAGE
from .network import Network


class TooCostlyError(Exception):
    """A route would take longer than is allowed, or cannot hold the answer."""


class Diagnostics(NamedTuple):
    """How an answer was found, and how far it can be trusted. A field that the method lacks is None.

    Attributes
    ----------
    method : str
        "contraction" of tables, a "closed_form", "quadrature" of laws, or "sampling"; or else one of the methods
        of `ApproxInference`, "independent" for draws from the exact posterior, or "samples" for the user's own.
    error : float
        An estimated bound: in probability, in units of the spread for a mean, and relative for a standard
        deviation, a small probability of a state or that of the evidence.
    converged : bool
        False if the answer came with a warning.
    standard_error : float
        Of a sampled answer, in the same units.
    effective_sample_size : float
        How many independent draws would be as informative.
    r_hat : float
        The largest split R-hat of any variable, across Gibbs chains.
    iterations : int
        Gibbs sweeps, or rounds of messages.
    """

    method: str
    error: float | None
    converged: bool = True
    standard_error: float | None = None
    effective_sample_size: float | None = None
    r_hat: float | None = None
    iterations: int | None = None


def of_draws(method: str, effective: float, converged: bool = True) -> Diagnostics:
    """Return the diagnostics of an answer from so many effective draws."""
    noise = float(effective**-0.5)
    return Diagnostics(method, COVERAGE * noise, bool(converged), noise, float(effective))


# From the route that is most exact to the least.
_ROUTES = ("contraction", "closed_form", "quadrature", "sampling")


def worst(reports: Sequence[Diagnostics]) -> Diagnostics:
    """Return the diagnostics of an answer that was put together from several."""
    if len(reports) < 2:
        return reports[0] if reports else Diagnostics("contraction", 0.0)
    roughest = max(
        reports, key=lambda report: (not report.converged, _ROUTES.index(report.method), report.error)
    )
    return roughest._replace(error=max(report.error or 0.0 for report in reports))


class Answer(NamedTuple):
    """The posteriors of a part's targets, and the log of the probability of its evidence.

    Attributes
    ----------
    posteriors : list
        One joint `Term`, or one for each target. With rows, a term has `ROWS` first or is a `NormalMixture`.
    log_total : float or ndarray, (row,)
        Where it is minus infinity, the posteriors mean nothing.
    diagnostics : Diagnostics
    """

    posteriors: list[Any]
    log_total: Any
    diagnostics: Diagnostics


@dataclass(eq=False)
class Part:
    """Some nodes of a network, which with the evidence are all that bears on the `targets`.

    Attributes
    ----------
    network : Network
    nodes : sequence
        Parents first. Their parents are among them or in `points`, but for any hub of a table's rows.
    targets : sequence
    points : mapping
        The known numbers and positions of states: plain numbers, or arrays with one for each of `rows`.
    intervals : mapping
        The interval in which each of some nodes with no table lies.
    likelihoods : sequence of Term
        Functions of single nodes, or of the rows and a hub.
    rows : int
        Zero for a single question.
    """

    network: Network
    nodes: Sequence[Hashable]
    targets: Sequence[Hashable]
    points: Mapping[Hashable, Any]
    intervals: Mapping[Hashable, pd.Interval]
    likelihoods: Sequence[Term]
    rows: int = 0

    @cached_property
    def unknown(self) -> list[Hashable]:
        """The nodes whose value is not known."""
        return [node for node in self.nodes if node not in self.points]

    @cached_property
    def weighted(self) -> set[Hashable]:
        """The unknown nodes that have an interval or a likelihood."""
        return {*self.intervals, *(term.variables[-1] for term in self.likelihoods)}

    @cached_property
    def partly_seen(self) -> set[Hashable]:
        """The childless numbers that are NaN, and so say nothing, in some rows."""
        return {v for v in self.nodes if self.rows and v in self.points and np.isnan(self.points[v]).any()}

    @cached_property
    def children(self) -> dict[Hashable, list[Hashable]]:
        """The children, within the part, of each unknown node."""
        among = set(self.nodes)
        return {
            node: [child for child in self.network.children[node] if child in among] for node in self.unknown
        }

    @property
    def has_hub(self) -> bool:
        """Whether a parent is unknown and has no law here."""
        among = {*self.nodes, *self.points}
        return bool(self.rows) and not all(
            among.issuperset(self.network.parents[node]) for node in self.nodes
        )

    @property
    def has_evidence(self) -> bool:
        """Whether anything is known of the part's own nodes."""
        return len(self.unknown) < len(self.nodes) or bool(self.weighted)

    @property
    def is_crowded(self) -> bool:
        """Whether it has rows, in which a lone unknown number has very many children."""
        return bool(self.rows) and self.network.is_crowded(self.unknown, self.nodes)

    @cached_property
    def is_tabular(self) -> bool:
        """Whether it is answered by contracting tables."""
        return self.network.are_tables(self.nodes) and not self.is_crowded

    def take(self, rows: int | slice) -> "Part":
        """Return a part with rows on some of them, or one row as a single question."""
        points = {variable: column[rows] for variable, column in self.points.items()}
        likelihoods = [take_rows(term, rows) for term in self.likelihoods]
        if isinstance(rows, slice):
            return replace(self, points=points, likelihoods=likelihoods, rows=len(range(self.rows)[rows]))
        points = {variable: value.item() for variable, value in points.items() if not np.isnan(value)}
        nodes = [v for v in self.nodes if v in points or v not in self.points]
        return replace(self, nodes=nodes, points=points, likelihoods=likelihoods, rows=0)

    def is_censored_leaf(self, node: Hashable) -> bool:
        """Whether a node matters only by the probability of its interval, which its own law gives."""
        if node not in self.intervals:
            return False
        wanted = node in self.targets or any(node == term.variables[0] for term in self.likelihoods)
        drawn = self.network.laws[node].kind is not Kind.FORMULA
        return drawn and not wanted and not self.children[node]

    def ends(self, node: Hashable) -> tuple[float, float]:
        """Return the numbers, before rounding, between which a node's interval and its bounds hold it."""
        axis, interval = self.network.axes[node], self.intervals[node]
        assert isinstance(axis, Reals)
        lower = axis.recording.boundary(float(interval.left), not interval.closed_left)
        return float(lower), float(axis.recording.boundary(float(interval.right), interval.closed_right))

    def log_likelihood(self, node: Hashable, x: np.ndarray, interval: bool = True) -> Any:
        """Return the log of a node's likelihoods at `x`, and of the indicator of its `interval`."""
        logs: Any = 0.0
        for term in self.likelihoods:
            if term.variables[0] == node:
                (values,) = restrict([term], Points({node: np.nan_to_num(np.ravel(x))}))
                logs = logs + np.log(np.maximum(values.coefs, 0.0)).reshape(np.shape(x))  # type: ignore[union-attr]
        if interval and (span := self.intervals.get(node)) is not None:
            above = np.greater_equal(x, span.left) if span.closed_left else np.greater(x, span.left)
            logs = logs + np.where(
                above & (x <= span.right if span.closed_right else x < span.right), 0.0, -np.inf
            )
        return logs
