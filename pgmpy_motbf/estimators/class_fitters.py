"""The M-steps of families with discrete latents: from sufficient statistics where a few suffice, or else from rows.

A fitter's `step` refits its families to the posteriors, and returns their new log densities for the E-step.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..bases import ROUNDING_SD, States, sparse_rows
from ..cpds import LOG_ROOT_TWO_PI
from ..data import Column, Family, Table
from ..learners.auto.extent import Extent
from ..learners.auto.local import LocalPilot
from ..learners.auto.sample import Inputs, Sample, unrounded
from ..learners.frequencies import frequencies
from ..limits import check_coefficients
from .class_pilots import Freedom, class_pilot
from .problem import concatenated, unit_of

Latents = tuple[Hashable, ...]
ByLatents = dict[Latents, np.ndarray]
"""For the latent members of each family, an array with axes (their joint state, row of the table)."""
_Term = tuple[Hashable, float, float] | None
"""The name, centre and scale of a continuous column; or None for the constant one."""

# A density with more continuous parents than this stays Gaussian while classes are sought.
_MAX_SHAPED_PARENTS = 3
# Products of a family's columns that may be held for all rows: 160 MB.
_MAX_PRODUCTS = 20_000_000
# Stands for the log of zero, so that a row that one family rules out still has a likeliest class.
_LEAST_LOG = -1e8
# The least weight of a row in a class, since learners take only positive weights.
_LEAST_WEIGHT = 1e-12
# The least noise, as a share of the child's spread: a class that holds one repeated value has a finite density.
_LEAST_SPREAD = 1e-4
# Added to standardised variances, so that constant and collinear parents can be regressed on.
_RIDGE = 1e-10


@dataclass(frozen=True, eq=False)
class HiddenFamily:
    """A node and its parents, the `members`, on the rows of a `table`. Some are latents with these `states`."""

    members: list[Hashable]
    states: dict[Hashable, States]
    table: Table

    @property
    def latents(self) -> Latents:
        """The latent members."""
        return tuple(self.states)

    @property
    def size(self) -> int:
        """The number of their joint states."""
        return prod(states.size for states in self.states.values())

    @cached_property
    def present(self) -> np.ndarray:
        """Whether each row has a value for every other member."""
        return self.table.complete([name for name in self.members if name not in self.states])

    @cached_property
    def observed(self) -> Family:
        """The rows that are `present`, with each latent in its first state."""
        (node, *parents), count = self.members, len(self.table.weights)
        remedy = "Give it fewer hidden parents."
        check_coefficients(count * self.size * len(self.members), f"EM for {node!r}", remedy)
        blanks = {name: Column(name, np.zeros(count), states) for name, states in self.states.items()}
        return Table(self.table.columns | blanks, self.table.weights).family(node, parents)

    @property
    def coded(self) -> list[Column]:
        """The `observed` columns that have states or atoms, without the latents."""
        columns = (column for column in self.observed.columns if column.name not in self.states)
        return [column for column in columns if column.states or column.recording.atoms]

    def in_each_state(self, rows: Family) -> Family:
        """Return each of some `observed` rows once for each joint state."""
        codes = np.indices([states.size for states in self.states.values()], float).reshape(-1, self.size)
        values = {name: np.tile(states, len(rows.weights)) for name, states in zip(self.states, codes)}
        for column in (column for column in rows.columns if column.name not in values):
            # Stacking is twice as fast as `repeat`.
            values[column.name] = np.stack([column.values] * self.size, axis=1).ravel()
        child, *parents = (replace(column, values=values[column.name]) for column in rows.columns)
        return Family(child, tuple(parents), np.stack([rows.weights] * self.size, axis=1).ravel())

    @cached_property
    def copies(self) -> Family:
        """Each `observed` row once for each joint state."""
        return self.in_each_state(self.observed)

    def weights(self, posteriors: ByLatents) -> np.ndarray:
        """Return the weight of each of the `copies`."""
        posterior = posteriors[self.latents].T
        posterior = posterior if self.present.all() else posterior[self.present]
        return (posterior.ravel() + _LEAST_WEIGHT) * self.copies.weights

    def on_table(self, logs: np.ndarray) -> tuple[Latents, np.ndarray]:
        """Return the latents, and the `logs` of the copies as (joint state, row): zero in a row that is absent."""
        whole = np.zeros((self.size, len(self.present)))
        whole[:, self.present] = np.maximum(logs, _LEAST_LOG).reshape(-1, self.size).T
        return self.latents, whole


@dataclass(frozen=True)
class PilotFitter:
    """Fits a pilot of some `freedom` to the weighted copies of the rows of a `group` of tied families."""

    group: Sequence[HiddenFamily]
    extent: Extent | None
    freedom: Freedom

    @cached_property
    def _rows(self) -> tuple[Family, Sample]:
        """The copies to be fitted, and to be scored. A free density would settle on the steps of a rounded child."""
        family = concatenated([family.copies for family in self.group])
        child = family.child
        if self.extent and _is_shaped(family, self.freedom):
            child = replace(child, values=unrounded(child, self.extent.support))
        return replace(family, child=child), Sample.of(family)

    def fit(self, posteriors: ByLatents) -> LocalPilot:
        """Return the pilot for these `posteriors`."""
        family, weights = self._rows[0], np.concatenate([each.weights(posteriors) for each in self.group])
        places = [at for at, c in enumerate(family.discrete_parents) if c.name in self.group[0].latents]
        freedom = self.freedom if _is_shaped(family, self.freedom) else Freedom.GAUSSIAN
        return class_pilot(replace(family, weights=weights), places, self.extent, freedom)

    def step(self, posteriors: ByLatents) -> Iterator[tuple[Latents, np.ndarray]]:
        family, sample = self._rows
        logs = self.fit(posteriors).log_density(sample.x, sample.inputs, family.child.recording.atoms)
        ends = np.cumsum([len(each.copies.weights) for each in self.group])
        return (each.on_table(part) for each, part in zip(self.group, np.split(logs, ends)))


def _is_shaped(family: Family, freedom: Freedom) -> bool:
    few = len(family.continuous_parents) <= _MAX_SHAPED_PARENTS
    return freedom is not Freedom.GAUSSIAN and family.child.states is None and few


def with_one_variance(pilots: Mapping[Hashable, Any]) -> dict[Hashable, LocalPilot]:
    """Return Gaussian `pilots` with their variances pooled, in each combination of the discrete parents."""
    if not pilots:
        return {}
    gaussians = [pilot.density.pilots[0] for pilot in pilots.values()]
    sds = np.sqrt(np.average([g.sds**2 for g in gaussians], axis=0, weights=[g.rows for g in gaussians]))
    return {
        node: replace(pilot, density=replace(pilot.density, pilots=[replace(gaussian, sds=sds)]))
        for (node, pilot), gaussian in zip(pilots.items(), gaussians)
    }


@dataclass(frozen=True)
class _Statistics:
    """The products of some `pairs` of terms in each row, split by the combination of a `family`'s discrete columns.

    They serve every family that has the same latents, discrete columns and gaps, and are zero where it is absent.
    """

    family: HiddenFamily
    pairs: list[frozenset[_Term]]

    @cached_property
    def _combinations(self) -> tuple[np.ndarray, np.ndarray]:
        """One observed row with each combination that occurs, and which of those each observed row has."""
        count, columns = len(self.family.observed.weights), self.family.coded
        if not columns:
            return np.arange(min(count, 1)), np.zeros(count, np.intp)
        return np.unique(_configurations(columns)[0], return_index=True, return_inverse=True)[1:]

    @cached_property
    def _matrix(self) -> Any:
        """The (row, combination and pair) products; sparse if there are several combinations."""
        columns, present, (firsts, which) = self.family.table.columns, self.family.present, self._combinations
        values: dict[_Term, np.ndarray] = {None: present.astype(float)}
        for name, centre, scale in filter(None, frozenset().union(*self.pairs)):
            values[name, centre, scale] = np.where(present, (columns[name].values - centre) / scale, 0.0)
        products = np.array([values[pair[0]] * values[pair[-1]] for pair in map(list, self.pairs)]).T
        if len(firsts) == 1:
            return products
        starts, size = np.zeros((len(present), 1), np.intp), len(self.pairs)
        starts[present, 0] = which * size
        return sparse_rows(starts + np.arange(size), products, len(firsts) * size)

    def places(self, family: HiddenFamily) -> tuple[np.ndarray, int]:
        """Return the combination of all a family's codes at each (joint state, combination), and their number."""
        rows = family.in_each_state(family.observed.take(self._combinations[0]))
        places, count = _configurations(rows.columns)
        return places.reshape(-1, family.size).T.ravel(), count

    def expected(self, posteriors: ByLatents) -> np.ndarray:
        """Return the flat (joint state, combination, pair) sums over the rows."""
        return ((posteriors[self.family.latents] * self.family.table.weights) @ self._matrix).ravel()

    def logs(self, parameters: np.ndarray) -> tuple[Latents, np.ndarray]:
        """Return the latents, and the log densities for natural `parameters` that are laid out as the sums are."""
        logs = parameters.reshape(self.family.size, -1) @ self._matrix.T
        return self.family.latents, np.ascontiguousarray(logs)


def _configurations(columns: Sequence[Column]) -> tuple[np.ndarray, int]:
    """Return the combination of states and atoms in each row, and how many are possible."""
    return Inputs.of(columns, [column.values for column in columns], len(columns[0].values)).configurations


@dataclass(frozen=True)
class TableFitter:
    """Fits the smoothed frequencies of a `group` of tied, all-discrete families, whose child has so many `states`."""

    group: Sequence[HiddenFamily]
    states: int

    @cached_property
    def _parts(self) -> list[tuple[_Statistics, np.ndarray, int]]:
        counters = [_Statistics(family, [frozenset([None])]) for family in self.group]
        return [(counter, *counter.places(counter.family)) for counter in counters]

    def step(self, posteriors: ByLatents) -> Iterator[tuple[Latents, np.ndarray]]:
        counts = [np.bincount(places, each.expected(posteriors), size) for each, places, size in self._parts]
        logs = np.log(frequencies(reduce(np.add, counts).reshape(self.states, -1))).ravel()
        return (each.logs(logs[places]) for each, places, _ in self._parts)


class GaussianFitter(NamedTuple):
    """Fits all conditional Gaussians at once, as a stack of regressions: one for each combination of each group.

    A regression needs only the (term, term) sums of products of a one, its parents and its child; narrower ones
    are padded before the child. Its log density is linear in the same products.

    Attributes
    ----------
    parts : list of (statistics, sources, targets)
        The expected statistic at each of `sources` is added to the flat (regression, term, term) sums at `targets`.
    width : int
        The number of terms.
    groups, variances : ndarray of int, (regression,)
        Its group, and which variance it has: regressions may share one.
    sizes, scales, floors : ndarray, (regression,)
        Its terms before padding, its child's unit, and its least variance in that unit.
    """

    parts: list[tuple[_Statistics, np.ndarray, np.ndarray]]
    width: int
    groups: np.ndarray
    variances: np.ndarray
    sizes: np.ndarray
    scales: np.ndarray
    floors: np.ndarray

    def step(self, posteriors: ByLatents) -> Iterator[tuple[Latents, np.ndarray]]:
        sums = np.zeros((len(self.groups), self.width, self.width))
        for statistics, sources, targets in self.parts:
            np.add.at(sums.reshape(-1), targets, statistics.expected(posteriors)[sources])
        parameters = self._natural_parameters(sums).ravel()
        return (each.logs(np.bincount(sources, parameters[targets])) for each, sources, targets in self.parts)

    def _natural_parameters(self, sums: np.ndarray) -> np.ndarray:
        """Return the (regression, term, term) coefficients of the log densities, by weighted least squares.

        A regression with hardly more rows than terms gets up to one row's worth of its group's pooled covariance.
        """
        rows = sums[:, :1, :1] + _LEAST_WEIGHT
        means = sums[:, 1:, :1] / rows
        scatter = sums[:, 1:, 1:] - means * sums[:, :1, 1:]
        starts = self.groups.searchsorted(np.arange(self.groups[-1] + 1))
        pooled = (np.add.reduceat(scatter, starts) / np.add.reduceat(rows, starts))[self.groups]
        prior = np.exp(-np.square(rows / (self.sizes[:, None, None] + 1)))
        covariance, weights = (scatter + prior * pooled) / (rows + prior), (rows + prior).ravel()
        gram = covariance[:, :-1, :-1] + _RIDGE * np.eye(self.width - 2)
        slopes = np.linalg.solve(gram, covariance[:, :-1, -1:])[..., 0]
        # The residual is the child less its regression, and these are its coefficients in the terms.
        residual = np.concatenate([-slopes, np.ones((len(sums), 1))], axis=1)
        squares = weights * (residual * covariance[:, -1]).sum(axis=1) * self.scales**2
        variances = np.bincount(self.variances, squares) / np.bincount(self.variances, weights)
        variances = np.maximum(variances[self.variances] / self.scales**2, self.floors)
        residual = np.concatenate([-(residual[:, None] @ means)[:, 0], residual], axis=1)
        parameters = residual[:, :, None] * (residual / (-2 * variances[:, None]))[:, None]
        parameters[:, 0, 0] -= np.log(np.sqrt(variances) * self.scales) + LOG_ROOT_TWO_PI
        return parameters


def fitters_of(
    groups: Mapping[Hashable, Sequence[HiddenFamily]], freedom: Freedom, shared: Sequence[Hashable]
) -> tuple[list[TableFitter | GaussianFitter], list[Hashable]]:
    """Return fitters for the `groups` that have a few sufficient statistics, and the names of the others."""
    tables, gaussians, others = [], [], []
    for node, group in groups.items():
        child, numbers = group[0].observed.child, len(group[0].observed.continuous_parents)
        few = len(group) * len(group[0].present) * (numbers + 2) ** 2 <= _MAX_PRODUCTS
        if child.states and not numbers:
            tables.append(TableFitter(group, child.states.size))
        elif few and not (child.states or child.recording.atoms or _is_shaped(group[0].observed, freedom)):
            gaussians.append(group)
        else:
            others.append(node)
    return [*([_gaussian_fitter(gaussians, shared)] if gaussians else []), *tables], others


def _gaussian_fitter(groups: Sequence[Sequence[HiddenFamily]], shared: Sequence[Hashable]) -> GaussianFitter:
    """Lay out the regressions of some `groups`, of which the nodes in `shared` have one variance."""
    width = 2 + max(len(group[0].observed.continuous_parents) for group in groups)
    alike: dict[tuple, list[tuple[HiddenFamily, list[_Term], int]]] = {}
    regressions: list[tuple] = []
    variances: dict[tuple, int] = {}
    for at, group in enumerate(groups):
        # Tied columns are standardised together.
        pooled = concatenated([family.observed for family in group])
        units = [unit_of(column, pooled.weights) for column in (*pooled.continuous_parents, pooled.child)]
        for family in group:
            columns = *family.observed.continuous_parents, family.observed.child
            terms = [None, *((column.name, *unit) for column, unit in zip(columns, units))]
            key = family.latents, np.packbits(family.present).tobytes(), *(c.name for c in family.coded)
            alike.setdefault(key, []).append((family, terms, len(regressions)))
        scale, owner = units[-1][1], None if pooled.child.name in shared else at
        floor = max(pooled.child.resolution * ROUNDING_SD / scale, _LEAST_SPREAD) ** 2
        for combination in range(_configurations(pooled.take(slice(0)).columns)[1]):
            variance = variances.setdefault((owner, combination), len(variances))
            regressions.append((at, variance, len(units) + 1, scale, floor))
    parts = [_gathered(families, width) for families in alike.values()]
    return GaussianFitter(parts, width, *map(np.array, zip(*regressions)))


def _gathered(
    families: Sequence[tuple[HiddenFamily, list[_Term], int]], width: int
) -> tuple[_Statistics, np.ndarray, np.ndarray]:
    """Return one of `GaussianFitter.parts`, for alike families, each with its terms and its first regression."""
    pairs = dict.fromkeys(frozenset(pair) for _, terms, _ in families for pair in product(terms, terms))
    statistics, place_of = (
        _Statistics(families[0][0], list(pairs)),
        {pair: at for at, pair in enumerate(pairs)},
    )
    sources, targets = [], []
    for family, terms, first in families:
        places, slots = first + statistics.places(family)[0], np.append(np.arange(len(terms) - 1), width - 1)
        used = [place_of[frozenset(pair)] for pair in product(terms, terms)]
        sources.append(np.add.outer(np.arange(len(places)) * len(pairs), used))
        targets.append(np.add.outer(places * width**2, np.add.outer(slots * width, slots)))
    return statistics, np.concatenate(sources, axis=None), np.concatenate(targets, axis=None)
