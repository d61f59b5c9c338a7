"""Families with hidden members, and their M-step: on copies of each row, or on sums where those suffice."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from ..bases import sparse_rows
from ..data import Column, Family, Table
from ..learners.auto.classes import Frequencies, MixedChances
from ..learners.auto.clusters import Freedom, class_pilot
from ..learners.auto.continuous import Mixture
from ..learners.auto.extent import Extent
from ..learners.auto.gaussian import ConditionalGaussian, LinearForm
from ..learners.auto.local import LocalPilot
from ..learners.auto.sample import Inputs, Sample, unrounded
from ..learners.frequencies import frequencies
from ..limits import check_coefficients
from .problem import Problem, concatenated

ByNode = dict[Hashable, np.ndarray]
"""For each node, an array with axes (joint state of its family's hidden members, row of the table)."""

# Products of columns that are held for all rows; past this they are worked out at each step.
_MAX_PRODUCTS = 20_000_000
# Stands for the log of zero, so that a row that one family rules out still has a likeliest class.
_LEAST_LOG = -1e8


class HiddenFamily:
    """A node's family on the `rows` where its observed members are present.

    Attributes
    ----------
    hidden : tuple
        The hidden members, which have `shape` joint states.
    codes : dict
        The state of each of them in each joint state.
    observed : Family
        The rows, with each hidden member in its first state.
    """

    def __init__(self, problem: Problem, table: Table, node: Hashable) -> None:
        members, self.count = problem.members(node), len(table.weights)
        self.hidden = tuple(name for name in members if name in problem.hidden)
        self.shape = tuple(problem.hidden[name].size for name in self.hidden)
        present = np.isfinite(
            sum((table.columns[v].values for v in members if v not in self.hidden), table.weights)
        )
        self.rows: slice | np.ndarray = slice(None) if present.all() else np.flatnonzero(present)
        weights = table.weights[self.rows]
        check_coefficients(
            len(weights) * prod(self.shape) * len(members),
            f"EM for {node!r}",
            "Give it fewer hidden parents.",
        )
        self.codes = dict(zip(self.hidden, np.indices(self.shape, dtype=float).reshape(len(self.shape), -1)))
        child, *parents = (
            Column(name, np.zeros(len(weights)), problem.hidden[name])
            if name in self.hidden
            else replace(table.columns[name].take(self.rows), intervals=None)
            for name in members
        )
        self.observed = Family(child, tuple(parents), weights)

    @cached_property
    def copies(self) -> Family:
        """Each row, once for each joint state."""
        size = len(self.observed.weights)
        family = self.observed.take(np.repeat(np.arange(size), prod(self.shape)))
        child, *parents = (
            replace(column, values=np.tile(self.codes[column.name], size))
            if column.name in self.codes
            else column
            for column in family.columns
        )
        return Family(child, tuple(parents), family.weights)

    def weights(self, shares: np.ndarray) -> np.ndarray:
        """Return the (joint state, own row) weights for the (joint state, row) `shares` of the whole table."""
        return (shares[:, self.rows] + 1e-12) * self.observed.weights

    def weighted(self, shares: np.ndarray) -> Family:
        """Return the `copies`, each with its share of the row's weight."""
        return replace(self.copies, weights=self.weights(shares).T.ravel())

    def on_table(self, logs: np.ndarray) -> np.ndarray:
        """Return (joint state, own row) logs for all rows of the table: zero where a member is absent."""
        if isinstance(self.rows, slice):
            return logs
        whole = np.zeros((len(logs), self.count))
        whole[:, self.rows] = logs
        return whole

    def from_copies(self, logs: np.ndarray) -> np.ndarray:
        """Like `on_table`, for the logs of the `copies`."""
        return self.on_table(
            np.ascontiguousarray(np.maximum(logs, _LEAST_LOG).reshape(-1, prod(self.shape)).T)
        )


class CopyFitter:
    """Fits any pilot to the weighted copies of the rows of some tied families."""

    def __init__(
        self, parts: Mapping[Hashable, HiddenFamily], extent: Extent | None, freedom: Freedom
    ) -> None:
        self.parts, self.extent, self.freedom = parts, extent, freedom
        self.family = concatenated([part.copies for part in parts.values()])
        self.sample, child = Sample.of(self.family), self.family.child
        if freedom is not Freedom.GAUSSIAN and extent is not None:
            self.family = replace(self.family, child=replace(child, values=unrounded(child, extent.support)))

    def fit(self, shares: ByNode) -> LocalPilot:
        """Return the pilot for the posteriors of the hidden members."""
        weights = np.concatenate([part.weights(shares[node]).T.ravel() for node, part in self.parts.items()])
        hidden = next(iter(self.parts.values())).hidden
        places = [at for at, parent in enumerate(self.family.discrete_parents) if parent.name in hidden]
        return class_pilot(replace(self.family, weights=weights), places, self.extent, self.freedom)

    def logs(self, pilot: LocalPilot) -> ByNode:
        """Return the log density of each row in each joint state."""
        logs = pilot.log_density(self.sample.x, self.sample.inputs, self.family.child.recording.atoms)
        ends = np.cumsum([len(part.copies.weights) for part in self.parts.values()])
        return {
            node: part.from_copies(own) for (node, part), own in zip(self.parts.items(), np.split(logs, ends))
        }


class SumFitter:
    """Like `CopyFitter` for a table of states or a conditional Gaussian, whose logs are linear in a few statistics.

    Each half of a step is then one matrix product. Fitters with the same `form` can take each other's pilots.
    """

    def __init__(self, parts: Mapping[Hashable, HiddenFamily], form: LinearForm | None = None) -> None:
        self.parts, first = parts, next(iter(parts.values()))
        family = concatenated([part.observed for part in parts.values()])
        sample, child = Sample.of(family), family.child
        self.parents = tuple(parent.take(slice(0)) for parent in family.parents)
        self.form = None if child.states else form or LinearForm(sample, child.resolution)
        columns = np.ones((1, len(sample.x))) if self.form is None else self.form.columns(sample)
        self.width, products = len(columns), (columns[:, None] * columns).reshape(len(columns) ** 2, -1).T
        # A discrete child is one more code, and a combination of codes is its observed part plus its hidden part.
        coded = family.columns if child.states else family.parents
        combination, self.count = Inputs.of(coded, [c.values for c in coded], len(sample.x)).configurations
        distinct, which = np.unique(combination, return_inverse=True)
        self.places = _hidden_offsets(first, coded)[:, None] + distinct
        index = which[:, None] * products.shape[1] + np.arange(products.shape[1])
        size = distinct.size * self.width**2
        self.statistics = products if len(distinct) == 1 else sparse_rows(index, products, size)
        self.states = child.states
        self.ends = np.cumsum([0, *(len(part.observed.weights) for part in parts.values())])

    @staticmethod
    def serves(parts: Sequence[HiddenFamily]) -> bool:
        """Whether tied families are of such a kind, and their statistics few."""
        family, rows = parts[0].observed, sum(len(part.observed.weights) for part in parts)
        numbers = len(family.continuous_parents)
        if family.child.states:
            return not numbers
        return not family.child.recording.atoms and rows * (numbers + 2) ** 2 <= _MAX_PRODUCTS

    def fit(self, shares: ByNode) -> LocalPilot:
        """Return the pilot for the posteriors of the hidden members."""
        own = [part.weights(shares[node]) for node, part in self.parts.items()]
        weights = own[0] if len(own) == 1 else np.concatenate(own, axis=1)
        sums = np.zeros((self.count, self.width, self.width))
        sums[self.places] = (weights @ self.statistics).reshape(*self.places.shape, self.width, self.width)
        if self.form is not None:
            return LocalPilot(self.parents, None, Mixture([self.form.fit(sums)], np.ones(1)))
        assert self.states is not None
        table = Frequencies(frequencies(sums.reshape(self.states.size, -1)))
        return LocalPilot(self.parents, MixedChances([table], np.ones(1)), None)

    def logs(self, pilot: LocalPilot) -> ByNode:
        """Return the log density of each row in each joint state."""
        fitted = (pilot.density or pilot.chances).pilots[0]  # type: ignore[union-attr]
        assert isinstance(fitted, ConditionalGaussian | Frequencies)
        parameters = fitted.natural_parameters()[self.places].reshape(len(self.places), -1)
        logs = np.ascontiguousarray(parameters @ self.statistics.T)
        spans = zip(self.parts.items(), self.ends, self.ends[1:])
        return {node: part.on_table(logs[:, start:stop]) for (node, part), start, stop in spans}


def _hidden_offsets(part: HiddenFamily, columns: Sequence[Column]) -> np.ndarray:
    """Return what each joint state of the hidden members adds to the combination of some columns' codes."""
    count = prod(part.shape)
    # Infinity is on no atom, and so has the code zero.
    values = [part.codes.get(c.name, np.full(count, 0.0 if c.states else np.inf)) for c in columns]
    return Inputs.of(columns, values, count).configurations[0]
