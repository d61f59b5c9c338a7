"""What a distribution can come to: its states, or the domain that holds all but its farthest tails."""

from collections.abc import Hashable, Sequence
from functools import cached_property, reduce

import numpy as np

from ..bases import Axis, Recording, Splines, States
from ..limits import MAX_STATES
from .family import Family
from .laws import Choice, Law, masses_of, read_law
from .priors import DRAWS, extrapolated, quantiles, reached
from .spacing import Spacing, finest


class Support:
    """A `DistributionCPD`, evaluated and explored.

    Attributes
    ----------
    drawn : list of Law or of Choice
        The distribution under each setting, at the draws of the continuous parents.
    """

    def __init__(self, family: Family) -> None:
        self.family, self.accuracy = family, family.accuracy
        self._names: Sequence[Hashable] | None = family.cpd.state_names.get(family.variable)
        self.drawn = self.laws(family.drawn)

    def laws(self, points: Sequence[np.ndarray]) -> list[Law | Choice]:
        """Return the checked distribution under each setting, at (point,) values of the parents."""
        family, laws = self.family, []
        count = len(points[0]) if points else 1
        for setting, result in enumerate(family.results(points)):
            try:
                law = read_law(result, self._names)
            except (TypeError, ValueError) as error:
                raise type(error)(f"The function of {family.variable!r} cannot be used: {error}.") from None
            if isinstance(law, Choice):
                self._names = law.names
                table = law.probabilities
                valid = (table >= 0).all(axis=0) & (np.abs(table.sum(axis=0) - 1) < 1e-6)
                fault = "probabilities that are negative or do not sum to one"
            else:
                finite = [np.isfinite(value) for value in law.parameters.values()]
                valid = reduce(np.logical_and, finite, ~np.isnan(law.support()[0]))
                fault = "invalid parameters"
            if np.shape(valid) not in ((), (1,), (count,)):
                raise ValueError(
                    f"The function of {family.variable!r} gave distributions of shape {np.shape(valid)} for "
                    f"{count} values of its parents. Each parameter is a number, or an array like theirs."
                )
            if not np.all(valid):
                place = family.place(points, int(np.argmin(valid)), setting)
                raise ValueError(
                    f"The distribution of {family.variable!r} has {fault}{place}. It must be valid all over "
                    "its parents' domains, far tails included: clip it there."
                )
            laws.append(law)
        if len({isinstance(law, Choice) or 2 + law.counts for law in laws}) > 1:
            raise ValueError(
                f"{family.variable!r} is continuous for some states of its parents and discrete for others. "
                "For a value that is sometimes exactly zero, add a DeterministicCPD."
            )
        return laws

    def masses(self, points: Sequence[np.ndarray], edges: np.ndarray | None) -> np.ndarray:
        """Return the (bin or state, point, setting) probabilities at (point,) values of the parents."""
        if not points:
            return masses_of(self.drawn, 1, edges)
        return masses_of(self.laws(points), len(points[0]), edges)

    def drivers(self, points: Sequence[np.ndarray]) -> np.ndarray | None:
        """Return the one parameter that the parents move, (point, setting); None if they move more."""
        # Some draws go along, so that the same parameter is seen to vary at any points.
        padded = [np.append(x, more[::64]) for x, more in zip(points, self.family.drawn)]
        drivers: list = [law.driver() for law in self.laws(padded)]
        if any(driver is None for driver in drivers):
            return None
        return np.column_stack([np.broadcast_to(own, len(padded[0])) for own in drivers])[: len(points[0])]

    @cached_property
    def bounds(self) -> np.ndarray:
        """The (least or greatest, setting) values of a number; infinite where they move with the parents."""
        bounds = np.tile([[-np.inf], [np.inf]], len(self.drawn))
        for setting, law in enumerate(self.drawn):
            for side, end in enumerate(law.support() if isinstance(law, Law) else ()):
                if np.ptp(np.nan_to_num(end)) == 0:
                    bounds[side, setting] = np.ravel(end)[0]
        return bounds

    def signature(self) -> Hashable:
        """Return something that is equal for nodes whose tables will be."""
        return tuple(self.family.continuous), self.family.shape, *(law.signature() for law in self.drawn)

    def draw(self, settings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return (plain or heated, draw) values of the variable, given the settings that were drawn."""
        draws = np.zeros(2 * DRAWS, dtype=np.intp if isinstance(self.drawn[0], Choice) else float)
        scores = self.accuracy.scores(rng).ravel()
        for setting, law in enumerate(self.drawn):
            rows = settings == setting
            if isinstance(law, Law) and not (self.family.drawn or law.counts):
                # Some of scipy's quantiles take milliseconds each, and the draws need only be about right.
                rungs = np.linspace(-1, 1, 257) * self.accuracy.reach
                draws[rows] = np.interp(scores[rows], rungs, law.quantiles(rungs))
            elif isinstance(law, Law):
                draws[rows] = law.quantiles(np.where(rows, scores, np.nan))[rows]
            else:
                powers = np.repeat([1.0, self.accuracy.heat**-2], DRAWS)
                cumulative = (law.probabilities**powers)[:, rows].cumsum(axis=0)
                draws[rows] = (cumulative[:-1] <= rng.random(rows.sum()) * cumulative[-1]).sum(axis=0)
        return draws.reshape(2, DRAWS)

    @cached_property
    def axis(self) -> Axis:
        """The states; or the domain, with a first guess at the knots."""
        first, variable = self.drawn[0], self.family.variable
        if isinstance(first, Choice):
            return States(first.names)
        laws: list = self.drawn
        lows, highs = zip(*(law.support() for law in laws))
        least, most = min(map(np.min, lows)), max(map(np.max, highs))
        ends, marks = self._ends_and_marks()
        ends = np.clip(ends, least, most)
        if not np.isfinite(ends).all():
            raise ValueError(
                f"SciPy cannot find how far the tails of {variable!r} go. Truncate its distribution."
            )
        lower, upper, middle = ends.min(), ends.max(), np.median(marks)
        if first.counts:
            return self._count_axis(np.floor(lower), np.ceil(upper), least, most)
        # A bound that the tail all but reaches is the true end of the domain.
        lower = least if lower - least < 1e-3 * (middle - lower) else lower
        upper = most if most - upper < 1e-3 * (upper - middle) else upper
        if not upper - lower > 1e4 * np.spacing(abs(middle)):
            raise ValueError(
                f"{variable!r} has too little spread for its size. Use DeterministicCPD, or shift it."
            )
        jumps = [bound for bound in np.unique(self.bounds) if lower < bound < upper]
        spacings = [Spacing.of(np.unique(np.clip([lower, *own, upper], lower, upper))) for own in marks]
        recording = Recording(cut=(bool(lower > least), bool(upper < most)))
        return Splines(finest(spacings).knots(jumps), recording=recording)

    def _ends_and_marks(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return values that the domain must hold, and for each setting a few that are spread as it is."""
        given, reach = self.family.drawn, self.accuracy.reach
        laws: list = self.drawn
        plain: list = self.laws([x[:DRAWS] for x in given]) if given else laws
        # Typical parents leave all of the reach to the noise, and extreme ones take their share.
        ends, rest = [], np.sqrt(reach**2 - 3.3**2)
        for law in plain:
            low, high, *others = law.quantiles(np.array([[-reach], [reach], [-rest], [rest]]))
            ends += [(np.median(low), np.median(high)), *others]
        if not given:
            return np.concatenate(ends), [law.quantiles(np.arange(-4.5, 4.6, 1.5)) for law in laws]
        marks, scores = [], self.accuracy.scores(np.random.default_rng(1)).ravel()
        for law in laws:
            draws = law.quantiles(scores).reshape(2, DRAWS)
            ends += [reached(draws), extrapolated(draws, reach) if len(given) > 2 else ()]
            marks.append(quantiles(draws.ravel(), np.linspace(0.002, 0.998, 7)))
        return np.concatenate(ends), marks

    def _count_axis(self, lower: float, upper: float, least: float, most: float) -> Splines:
        if upper - lower >= MAX_STATES:
            raise ValueError(
                f"The count {self.family.variable!r} takes {upper - lower + 1:.0f} values; the limit is "
                f"{MAX_STATES}. Give it a continuous distribution, such as a gamma."
            )
        atoms = np.arange(lower, upper + 1)
        for law in self.drawn:
            assert isinstance(law, Law)
            if (law.quantiles(np.array([[-1.0], [0.0], [1.0]])) % 1).any():
                raise ValueError(
                    f"The discrete distribution of {self.family.variable!r} must be on whole numbers."
                )
        recording = Recording(atoms=tuple(atoms.tolist()), cut=(bool(lower > least), bool(upper < most)))
        return Splines([lower, max(upper, lower + 1)], 0, recording=recording)

    @property
    def smooth(self) -> bool:
        """False for a count."""
        return isinstance(self.axis, States) or self.axis.degree > 0
