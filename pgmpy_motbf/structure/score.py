"""A score for pgmpy's structure searches."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.structure_score import BaseStructureScore

from ..data import Table, as_frame, read_table
from ..data.labels import listed
from ..data.rows import count_places
from ..estimators.copula import roughly_filled
from .families import family_bic
from .regressions import Regressions
from .variables import Variable

# Weights are turned into repeated rows, but into no more than this or the length of the table.
_MAX_REPEATED_ROWS = 50_000
_MAX_QUICK_ROWS, _MIN_SHARED_ROWS = 20_000, 5
# Places that the numbers' rounding allows for each distinct row, past which rows do not repeat by chance.
_SPARSE = 30
_NEVER = 1e9
# Every order of this many nodes is tried; in a larger set the best explained node goes last.
_MAX_ORDERED_NODES = 5

Nodes = frozenset[int]


def _worth_of_copies(table: Table) -> float:
    """Return the share of its weight that a table is worth if its rows are copies, as in a resample, by Kish's rule."""
    numbers = [column for column in table.columns.values() if column.states is None]
    weights = (
        table.weights[np.any([column.smooth for column in numbers], axis=0)] if numbers else table.weights[:0]
    )
    if (
        not len(weights)
        or weights.max() <= 1
        or count_places(numbers, table.weights) <= _SPARSE * len(weights)
    ):
        return 1.0
    return min(1.0, float(weights.sum() / (weights @ weights)))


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
        data = as_frame(data)
        self.data, self.state_names, self.sample_weight = data, state_names, sample_weight
        self.discrete, self.continuous = discrete, continuous
        self.domains, self.weighting, self.equivalent = domains, weighting, equivalent
        self.variables = list(data.columns)
        table = read_table(
            data,
            self.variables,
            sample_weight=sample_weight,
            weighting=weighting,
            discrete=() if discrete is None else discrete,
            continuous=() if continuous is None else continuous,
            domains=domains,
            state_names=state_names,
        )
        weights = table.weights * _worth_of_copies(table)
        ends = np.cumsum(weights)
        self._rows = max(min(round(ends[-1]), max(len(data), _MAX_REPEATED_ROWS)), 1)
        rows = ends.searchsorted((np.arange(self._rows) + 0.5) * (ends[-1] / self._rows))
        self._table = replace(table.take(rows), weights=np.ones(self._rows))
        # Columns are numbered by name, so that nothing depends on their order in the table.
        self._places = {name: at for at, name in enumerate(sorted(self.variables, key=repr))}
        states = {name: table.columns[name].states for name in self._places}
        self.cardinalities = {name: None if own is None else own.size for name, own in states.items()}
        self._columns = self._variables(self._table)
        self._gappy = frozenset(at for at, column in enumerate(self._columns) if not column.observed.all())
        self._price = 0.5 * np.log(max(self._rows, 8))
        self._fits: dict[tuple[int, Nodes, Nodes], float] = {}
        self._joints: dict[Nodes, float] = {frozenset(): 0.0}

    def _variables(self, table: Table) -> list[Variable]:
        random = np.random.default_rng(0)
        return [Variable.of(table.columns[name], random.random(len(table.weights))) for name in self._places]

    @property
    def names(self) -> list[Hashable]:
        """The columns, in the order in which `numbered` counts them."""
        return list(self._places)

    @property
    def censored(self) -> list[int]:
        """The numbers of the columns with censored cells."""
        return [at for at, column in enumerate(self._columns) if column.bounds is not None]

    def regressions(self, most_parents: float) -> Regressions:
        """Return the quick form of this score, on rows whose gaps are filled roughly."""
        table, columns = self._table.take(slice(_MAX_QUICK_ROWS)), self._columns
        seen = np.array([column.informative[:_MAX_QUICK_ROWS] for column in columns], float)
        if self._gappy or self._rows > _MAX_QUICK_ROWS:
            columns = self._variables(roughly_filled(table))
        # Filled cells repeat the chance of the rows that are there, so they make a gain look larger.
        shares = np.maximum(seen @ seen.T, 1.0) / seen.shape[1]
        prices = self._price * (1 / shares + 1 - shares)
        # Whether a cell is censored may depend on anything, so only the full score can judge such a column.
        prices[self.censored], prices[:, self.censored] = _NEVER, _NEVER
        return Regressions.of(columns, prices, most_parents)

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
            return self._joint(others | {child}) - self._joint(others)
        return self.numbered(child, others)

    def numbered(self, child: int, parents: Nodes) -> float:
        """Return the BIC of a family; with gaps, as a sum of gains that each compare the same rows.

        Fits to different rows differ by far more than a parameter costs, so they are never compared.
        """
        needed = self._gappy & (parents | {child})
        if not needed or not parents:
            return self._fit(child, parents, needed)
        gain, weakest = min((self._gain(child, parent, parents - {parent}), parent) for parent in parents)
        return self.numbered(child, parents - {weakest}) + gain

    def _gain(self, child: int, parent: int, others: Nodes) -> float:
        """Return what `parent` adds to `others`, on the rows that tell of them all.

        Where a parent is not censored is a selection, which may depend on the child. So a censored parent gains
        no more than its own censored likelihood gains from the child.
        """
        needed, pairs = self._gappy & (others | {child, parent}), [(child, parent)]
        pairs += [(parent, child)] * (self._columns[parent].bounds is not None)
        return min(
            self._fit(head, others | {tail}, needed) - self._fit(head, others, needed) for head, tail in pairs
        )

    def _fit(self, child: int, parents: Nodes, needed: Nodes) -> float:
        """Return the BIC on the rows in which `needed` have values, scaled up to all rows."""
        key = (child, parents, needed)
        if key not in self._fits:
            columns, count = [self._columns[at] for at in (child, *sorted(parents))], self._rows
            if needed:
                known = [columns[0].informative, *(self._columns[at].observed for at in needed - {child})]
                rows = np.flatnonzero(np.all(known, axis=0))
                columns, count = [column.take(rows) for column in columns], len(rows)
            if needed and count < _MIN_SHARED_ROWS:
                self._fits[key] = -self._price * len(parents)
            else:
                self._fits[key] = family_bic(columns[0], columns[1:], self._price) * self._rows / count
        return self._fits[key]

    def _joint(self, nodes: Nodes) -> float:
        """Return the score of the best complete graph on `nodes`.

        Any function of a set makes equivalent graphs tie, if a family scores its own less its parents'.
        """
        if nodes not in self._joints:
            given_rest = {last: self.numbered(last, nodes - {last}) for last in sorted(nodes)}
            candidates = list(given_rest)
            if len(nodes) > _MAX_ORDERED_NODES:
                candidates = [max(candidates, key=lambda n: given_rest[n] - self.numbered(n, frozenset()))]
            self._joints[nodes] = max(self._joint(nodes - {last}) + given_rest[last] for last in candidates)
        return self._joints[nodes]
