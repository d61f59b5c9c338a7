"""A score for pgmpy's structure searches."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.structure_score import BaseStructureScore

from ..data import Table, as_frame, read_table
from ..data.labels import listed
from ..data.rows import count_places
from .families import family_bic
from .variables import Variable

# Weights are turned into repeated rows, but into no more than this or the length of the table.
_MAX_REPEATED_ROWS = 50_000
# A family with fewer whole rows than this gains nothing; and from 8 rows on, BIC's penalty is at least AIC's.
_MIN_WHOLE_ROWS, _MIN_PENALISED_ROWS = 5, 8
# Places that the numbers' rounding allows for each distinct row, past which rows do not repeat by chance.
_SPARSE = 30
# Every order of this many nodes is tried; in a larger set the best explained node goes last.
_MAX_ORDERED_NODES = 5

Nodes = frozenset[int]


def _unweighted(table: Table, length: int) -> Table:
    """Return rows that are repeated as their weights say. Copies, as in a resample, count by Kish's effective size."""
    numbers, weights = [column for column in table.columns.values() if column.states is None], table.weights
    copies = weights[np.any([column.smooth for column in numbers], axis=0)] if numbers else weights[:0]
    if copies.max(initial=0) > 1 and count_places(numbers, weights) > _SPARSE * len(copies):
        weights = weights * min(1.0, float(copies.sum() / (copies @ copies)))
    ends = np.cumsum(weights)
    count = max(min(round(ends[-1]), max(length, _MAX_REPEATED_ROWS)), 1)
    rows = ends.searchsorted((np.arange(count) + 0.5) * (ends[-1] / count))
    return replace(table.take(rows), weights=np.ones(count))


def variables_of(table: Table, names: Sequence[Hashable]) -> list[Variable]:
    """Prepare the columns of an unweighted table."""
    rng = np.random.default_rng(0)
    return [Variable.of(table.columns[name], rng.random(len(table.weights))) for name in names]


@dataclass(eq=False)
class FamilyScores:
    """The BIC of any family of the columns of an unweighted `table`, which are numbered as their `names` are."""

    table: Table
    names: list[Hashable]
    _fits: dict[tuple[int, Nodes, Nodes], float] = field(default_factory=dict)
    _joints: dict[Nodes, float] = field(default_factory=dict)

    @cached_property
    def columns(self) -> list[Variable]:
        """Each column, prepared."""
        return variables_of(self.table, self.names)

    @cached_property
    def gappy(self) -> Nodes:
        """The columns in which some cell has no value."""
        return frozenset(at for at, column in enumerate(self.columns) if not column.observed.all())

    @property
    def penalty(self) -> float:
        """The nats that a parameter costs."""
        return 0.5 * np.log(max(len(self.table.weights), _MIN_PENALISED_ROWS))

    def _fit(self, child: int, parents: Nodes, needed: Nodes) -> float:
        """Return the BIC on the rows in which `needed` have values, scaled up to all rows."""
        if (key := (child, parents, needed)) not in self._fits:
            family = [self.columns[at] for at in (child, *sorted(parents))]
            if needed:
                known = [family[0].informative, *(self.columns[at].observed for at in needed - {child})]
                rows = np.flatnonzero(np.all(known, axis=0))
                family = [column.take(rows) for column in family]
            if (count := len(family[0].observed)) < _MIN_WHOLE_ROWS and needed:
                return -self.penalty * len(parents)
            bic = family_bic(family[0], family[1:], self.penalty)
            self._fits[key] = bic * len(self.table.weights) / count
        return self._fits[key]

    def gain(self, child: int, parent: int, others: Nodes) -> float:
        """Return what `parent` adds to `others`, on the rows that tell of them all.

        Where a parent is not censored is a selection, which may depend on the child. So a censored parent gains
        no more than its censored likelihood gains from the child.
        """
        needed, pairs = self.gappy & (others | {child, parent}), [(child, parent)]
        pairs += [(parent, child)] * (self.columns[parent].bounds is not None)
        return min(self._fit(v, others | {u}, needed) - self._fit(v, others, needed) for v, u in pairs)

    def directed(self, child: int, parents: Nodes) -> float:
        """Return the BIC of a family; with gaps, as a sum of gains that each compare the same rows.

        Fits to different rows differ by far more than a parameter costs, so they are never compared.
        """
        if not (needed := self.gappy & (parents | {child})) or not parents:
            return self._fit(child, parents, needed)
        gain, weakest = min((self.gain(child, parent, parents - {parent}), parent) for parent in parents)
        return self.directed(child, parents - {weakest}) + gain

    def joint(self, nodes: Nodes) -> float:
        """Return the score of the best complete graph on `nodes`.

        Any function of a set makes equivalent graphs tie, if a family scores its value less that of its parents.
        """
        if nodes not in self._joints:
            given_rest = {last: self.directed(last, nodes - {last}) for last in sorted(nodes)}
            lasts = list(given_rest)
            if len(nodes) > _MAX_ORDERED_NODES:
                lasts = [max(lasts, key=lambda last: given_rest[last] - self.directed(last, frozenset()))]
            self._joints[nodes] = max((self.joint(nodes - {v}) + given_rest[v] for v in lasts), default=0.0)
        return self._joints[nodes]


class HybridBIC(BaseStructureScore):
    """The BIC of a network of discrete and continuous nodes, for pgmpy's ``HillClimbSearch`` and ``GES``.

    A continuous child is scored by a regression whose mean and spread are smooth in its parents, with noise
    of any shape; a discrete one by a table or, if a parent is continuous, a softmax regression. A child with
    censored cells is scored by the censored likelihood.

    Parameters
    ----------
    data : DataFrame
        It may have empty cells. pgmpy's searches refuse those but read only the names of the columns, so
        give them ``data.notna()``.
    state_names, discrete, continuous, domains : optional
        The types of columns, as in `HybridEstimator`.
    sample_weight : array-like, (row,), optional
        How many times each row counts.
    weighting : {"counts", "survey"}, optional
        As in `HybridEstimator`.
    equivalent : bool
        Give Markov equivalent graphs the same score, which is slower and cannot tell X -> Y from Y -> X.
        ``GES`` always uses this form, since with the other it may never stop.

    Attributes
    ----------
    cardinalities : dict
        The number of states of each column, or None if it is continuous.

    Examples
    --------
    >>> from pgmpy.causal_discovery import HillClimbSearch
    >>> x, noise, z = np.random.default_rng(0).normal(size=(3, 500))
    >>> data = pd.DataFrame({"x": x, "y": x**2 + noise / 2, "z": z})
    >>> search = HillClimbSearch(scoring_method=HybridBIC(data), return_type="dag", show_progress=False)
    >>> list(search.fit(data).causal_graph_.edges)
    [('x', 'y')]
    """

    _tags = {  # noqa: RUF012
        "name": "bic-hybrid",
        "supported_datatype": "mixed",
        "default_for": None,
        "is_parameteric": False,
    }

    def __init__(
        self,
        data: pd.DataFrame,
        state_names: Mapping[Any, Any] | None = None,
        *,
        discrete: Iterable[Hashable] | None = None,
        continuous: Iterable[Hashable] | None = None,
        domains: Mapping[Any, Any] | None = None,
        sample_weight: Any = None,
        weighting: str | None = None,
        equivalent: bool = False,
    ) -> None:
        # The base class would type the columns by their dtypes, and its cache cannot be pickled.
        self.data, self.state_names, self.sample_weight = as_frame(data), state_names, sample_weight
        self.discrete, self.continuous = discrete, continuous
        self.domains, self.weighting, self.equivalent = domains, weighting, equivalent
        self.variables = list(self.data.columns)
        table = read_table(
            self.data,
            self.variables,
            sample_weight=sample_weight,
            weighting=weighting,
            discrete=() if discrete is None else discrete,
            continuous=() if continuous is None else continuous,
            domains=domains,
            state_names=state_names,
        )
        # Columns are numbered by name, so that nothing depends on their order in the table.
        self._places = {name: at for at, name in enumerate(sorted(self.variables, key=repr))}
        self._scores = FamilyScores(_unweighted(table, len(self.data)), list(self._places))
        self.cardinalities = {v: getattr(table.columns[v].states, "size", None) for v in self._places}

    def local_score(self, variable: Hashable, parents: Iterable[Hashable]) -> float:
        """Return the score of `variable` given `parents`, in nats; higher is better."""
        try:
            child, others = self._places[variable], frozenset(self._places[name] for name in parents)
        except KeyError as error:
            raise ValueError(
                f"{error.args[0]!r} is no column of the scored table, which has {listed(self.variables, 12)}."
            ) from None
        if child in others:
            raise ValueError(f"{variable!r} cannot be its own parent.")
        if self.equivalent:
            return self._scores.joint(others | {child}) - self._scores.joint(others)
        return self._scores.directed(child, others)
