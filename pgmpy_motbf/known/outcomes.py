"""What a formula can come to: its states, or its range and its atoms."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd

from ..bases import Axis, Recording, Splines, States
from ..limits import MAX_STATES
from .cpds import DeterministicCPD
from .family import Family, mesh
from .hats import positions_on
from .priors import DRAWS, Prior, extrapolated, pooled, reached


def _tidy(values: np.ndarray) -> np.ndarray:
    """Drop the binary dust that keeps 0.1 + 0.2 from being 0.3."""
    distinct, where = np.unique(values, return_inverse=True)
    return np.array([float(f"{value:.13g}") for value in distinct])[where].reshape(values.shape)


def common_step(values: np.ndarray) -> float:
    """Return the largest step, of up to three decimals, of which all values are multiples; else zero.

    Examples
    --------
    >>> common_step(np.array([0.0, 1500.0, 2500.0]))
    500.0
    """
    thousandths = 1000 * values
    if np.abs(thousandths).max() > 1e15 or not np.allclose(thousandths, thousandths.round(), 1e-12, 1e-6):
        return 0.0
    return float(np.gcd.reduce(thousandths.round().astype(np.int64)) / 1000)


def _codes(variable: Hashable, states: States, given: np.ndarray) -> np.ndarray:
    """Return the positions of states that are given by name, or else by position."""
    if given.dtype == bool and states.names == (False, True):
        return given
    where, distinct = pd.factorize(given, use_na_sentinel=False)
    codes = [
        int(value) if states.find(value) < 0 and value in range(states.size) else states.code(value, variable)
        for value in distinct.tolist()
    ]
    return np.array(codes, dtype=np.intp)[where]


def exact_values(
    cpd: DeterministicCPD, axes: Mapping[Hashable, Axis], drawn: Mapping[Hashable, np.ndarray]
) -> np.ndarray:
    """Return a formula's own numbers, or positions of states, for drawn rows of its parents."""
    own, rows = axes[cpd.variable], np.arange(len(drawn[cpd.variable]))
    states = {parent: axis for parent in cpd.parents if isinstance(axis := axes[parent], States)}
    groups = pd.Series(rows).groupby([drawn[parent] for parent in states] or rows * 0).indices.values()
    values = drawn[cpd.variable].copy()
    for group in groups:
        given = {parent: drawn[parent][group] for parent in cpd.parents}
        given.update({parent: axis.names[given[parent][0]] for parent, axis in states.items()})
        found = np.ravel(cpd(given))
        values[group] = _codes(cpd.variable, own, found) if isinstance(own, States) else found
    return values


class Outcomes:
    """A `DeterministicCPD`, evaluated and explored."""

    def __init__(self, family: Family) -> None:
        self.family, self.accuracy = family, family.accuracy
        self.parents = list(family.continuous.values())
        names = family.cpd.state_names.get(family.variable)
        if names is None and all(np.asarray(value).dtype == bool for value in family.results(family.drawn)):
            names = [False, True]
        self.states = None if names is None else States(names)
        self._drawn = np.broadcast_to(self.values(family.drawn), (2 * DRAWS, len(family.settings)))

    def values(self, points: Sequence[np.ndarray]) -> np.ndarray:
        """Return the numbers, or the positions of states, with axes (point, setting)."""
        family, columns = self.family, []
        count = len(points[0]) if points else 1
        for setting, result in enumerate(family.results(points)):
            given = np.asarray(result, dtype=object if isinstance(result, str) else None)
            if given.shape not in ((), (count,)):
                raise ValueError(
                    f"The function of {family.variable!r} gave values of shape {given.shape} for {count} "
                    "values of its parents. It must work on arrays, entry by entry."
                )
            if self.states is not None:
                given = _codes(family.variable, self.states, given.ravel())
            elif given.dtype.kind not in "biuf":
                raise ValueError(
                    f"The function of {family.variable!r} gave {given.flat[0]!r}, which is not a number. "
                    "For a discrete node give `state_names`; for a distribution use DistributionCPD."
                )
            elif not np.isfinite(given).all():
                place = family.place(points, int(np.argmin(np.isfinite(given))), setting)
                raise ValueError(
                    f"The function of {family.variable!r} is not finite{place}. It must be so all over its "
                    "parents' domains, far tails included: clip it there."
                )
            columns.append(np.broadcast_to(given, count))
        return np.stack(columns, axis=-1, dtype=float if self.states is None else np.intp)

    def draw(self, settings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the (plain or heated, draw) values of the variable, given the settings that were drawn."""
        draws = self._drawn[np.arange(2 * DRAWS), settings].reshape(2, DRAWS)
        return draws if self.smooth else _tidy(draws)

    @cached_property
    def _flat(self) -> tuple[np.ndarray, bool]:
        """The values that stay as they are when the parents move a little, and whether any others exist."""
        points = self.family.drawn
        listed = [
            np.append(prior.basis.recording.atoms, prior.landmarks()[1:-1] if prior.smooth else [])
            for prior in self.parents
        ]
        if points and prod(map(len, listed)) <= 1e6:
            points = [np.append(x, more) for x, more in zip(points, mesh(listed))]
        moved = []
        for at, (x, prior) in enumerate(zip(points, self.parents)):
            basis, (ladder, scores) = prior.basis, prior.ladders[0]
            low, high = np.interp([-1, 1], scores, ladder)
            nudge = 1e-5 * np.sqrt(at + 2) * np.maximum(high - low, np.abs(x - low))
            other = np.clip(np.where(x + nudge < basis.upper, x + nudge, x - nudge), *basis.domain)
            moved.append(np.where(np.isin(x, basis.recording.atoms), x, other))
        values = self.values(points)
        flat = values == self.values(moved)
        return np.unique(values[flat]), bool((~flat).mean() > 2e-4)

    @property
    def smooth(self) -> bool:
        """False for a number that takes only the values of its atoms."""
        return self.states is not None or self._flat[1]

    def _extreme(self, sign: int, inner: bool) -> float:
        """Search, parent by parent, for the greatest of sign * value; `inner` keeps off cut tails."""
        best = np.argmax((sign * self._drawn[:DRAWS]).max(axis=1))
        point = [x[best] for x in self.family.drawn]
        lines = [_line(prior, inner) for prior in self.parents]
        value = (sign * self._drawn[best]).max()
        for at, line in 2 * list(enumerate(lines)):
            line = np.append(point[at], line)
            points = [line if other == at else np.full(len(line), x) for other, x in enumerate(point)]
            found = (sign * self.values(points)).max(axis=1)
            point[at], value = line[found.argmax()], found.max()
        return sign * float(value)

    def _range(self) -> list[float]:
        """Return how far down and up a number goes, but for its farthest tails."""
        by_setting = self._drawn.T.reshape(-1, 2, DRAWS)
        ends: list = [(reached(draws), extrapolated(draws, self.accuracy.reach)) for draws in by_setting]
        least = min(self._extreme(-1, False), self._drawn.min())
        most = max(self._extreme(1, False), self._drawn.max())
        lower, upper = max(np.min(ends), least), min(np.max(ends), most)
        if len(self.parents) < 2 and most - least < 100 * (upper - lower):
            lower, upper = least, most
        return [0.0 if abs(end) < 1e-28 * np.ptp(self._drawn[:DRAWS]) else end for end in (lower, upper)]

    @cached_property
    def axis(self) -> Axis:
        """The states, or the domain and atoms."""
        if self.states is not None:
            return self.states
        atoms = self._flat[0] if self.smooth else np.unique(_tidy(self._flat[0]))
        lower, upper = self._range()
        if not self.smooth and len(self.parents) > 2 and (step := common_step(atoms - atoms[0])):
            # The draws of many parents miss some of the values.
            first, last = np.ceil((lower - atoms[0]) / step), np.floor((upper - atoms[0]) / step)
            if last - first < 10 * MAX_STATES:
                atoms = np.union1d(atoms, _tidy(atoms[0] + step * np.arange(first, last + 1)))
        if len(atoms) > MAX_STATES:
            raise ValueError(
                f"{self.family.variable!r} takes {len(atoms)} values with positive probability; the limit is "
                f"{MAX_STATES}. Round it more coarsely, or not at all."
            )
        if not self.smooth:
            lower, upper = atoms[0], atoms[-1]
        gaps = np.abs([lower - self._extreme(-1, True), upper - self._extreme(1, True)])
        below, above = (gaps > 1e-9 * (upper - lower)).tolist()
        recording = Recording(atoms=tuple(atoms.tolist()), cut=(below, above))
        upper = upper if upper > lower else lower + max(1, abs(lower))
        return Splines([lower, upper], int(self.smooth), recording=recording)

    def labels(self, values: np.ndarray) -> np.ndarray:
        """Return the position of each value among the states or the atoms; -1 for any other number."""
        if isinstance(self.axis, States):
            return values
        atoms = np.array(self.axis.recording.atoms)
        if not len(atoms):
            return np.full(values.shape, -1)
        nearest = ((atoms[:-1] + atoms[1:]) / 2).searchsorted(values)
        return np.where(atoms[nearest] == values, nearest, -1) if self.smooth else nearest

    @property
    def basis(self) -> Splines:
        """The `axis` of a number."""
        assert isinstance(self.axis, Splines)
        return self.axis

    @cached_property
    def prior(self) -> Prior:
        """The prior of a number, in which every setting has its share, however rare it is."""
        return Prior(self.axis, pooled(self._drawn), self.accuracy)

    def positions(self, child: Axis, values: np.ndarray, atoms: bool = True) -> np.ndarray:
        """Return the child's function for each value, or a fraction of the way from one to the next."""
        if not isinstance(child, Splines):
            return values
        labels = self.labels(values) if atoms else -1
        between = positions_on(child, values) if self.smooth else 0
        return np.where(labels < 0, between, child.smooth_size + labels)

    def thresholds(self, at: int) -> list[float]:
        """Return the values of one parent at which the state or atom changes, wherever the others are."""
        prior, found = self.parents[at], []
        line = np.setdiff1d(_line(prior, False), prior.basis.recording.atoms)
        if not prior.smooth or (self.states is None and not self._flat[0].size):
            return []
        lines = 1 if len(self.parents) == 1 else 16
        rest = [x[np.repeat(np.arange(lines) * (2 * DRAWS // 16), len(line))] for x in self.family.drawn]
        rest[at] = np.tile(line, lines)
        labels = self.labels(self.values(rest))
        rows, settings = np.nonzero((labels[1:] != labels[:-1]) & (np.diff(rest[at]) > 0)[:, None])
        if not len(rows):
            return []
        low, high, points = rest[at][rows], rest[at][rows + 1], [x[rows] for x in rest]
        for _ in range(64):
            points[at] = middle = np.where((low < 0) & (high > 0), 0.0, (low + high) / 2)
            below = self.labels(self.values(points))[np.arange(len(rows)), settings] == labels[rows, settings]
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        for setting in np.unique(settings):
            places, counts = np.unique(high[settings == setting], return_counts=True)
            found += places[counts >= min(lines, 2)].tolist()
        return sorted({x for x in found if line[0] < x < line[-1]})


def _line(prior: Prior, inner: bool) -> np.ndarray:
    """Return many values that a parent can take, from end to end of its domain unless `inner`."""
    basis, (values, scores) = prior.basis, prior.ladders[0]
    atoms = np.array(basis.recording.atoms)
    between = np.interp(np.linspace(scores[0], scores[-1], 1500), scores, values)
    line = np.union1d(between, atoms) if prior.smooth else atoms
    if prior.smooth and basis.lower < 0 < basis.upper:
        line = np.union1d(line, 0.0)
    if prior.smooth and len(line) > 2:
        # At the very end of a domain there may be a division by zero.
        line[[0, -1]] += 1e-30 * (line[[1, -2]] - line[[0, -1]]) * ~np.isin(line[[0, -1]], atoms)
    low, high = (int(inner and cut and len(line) > 2) for cut in basis.recording.cut)
    return line[low : len(line) - high]
