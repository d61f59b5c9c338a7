"""What a distribution can come to: its states, or the domain that holds all but its farthest tails."""

from collections.abc import Hashable, Sequence
from functools import cached_property, reduce

import numpy as np

from ..bases import Axis, Recording, Splines, States
from ..limits import MAX_STATES
from .laws import Choice, Law, read_law
from .priors import DRAWS, Family, extrapolated, reached
from .spacing import Spacing, finest


class Support:
    """A `DistributionCPD`, evaluated and explored."""

    def __init__(self, family: Family) -> None:
        self.family, self.accuracy = family, family.accuracy
        self._names: Sequence[Hashable] | None = family.cpd.state_names.get(family.variable)
        self._drawn = self.laws(family.drawn)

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

    def signature(self) -> Hashable:
        """Return something that is equal for nodes whose tables will be."""
        return tuple(self.family.continuous), self.family.shape, *(law.signature() for law in self._drawn)

    def draw(self, scores: np.ndarray, settings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return (plain or heated, draw) values of the variable, given the settings that were drawn."""
        draws = np.zeros(2 * DRAWS, dtype=np.intp if isinstance(self._drawn[0], Choice) else float)
        for setting, law in enumerate(self._drawn):
            rows = settings == setting
            if isinstance(law, Law) and not (self.family.drawn or law.counts):
                # Some of scipy's quantiles take milliseconds each, and the draws need only be about right.
                rungs = np.linspace(-1, 1, 257) * self.accuracy.reach
                draws[rows] = np.interp(scores.ravel()[rows], rungs, law.quantiles(rungs))
            elif isinstance(law, Law):
                draws[rows] = law.quantiles(scores.ravel())[rows]
            else:
                powers = np.repeat([1.0, self.accuracy.heat**-2], DRAWS)
                cumulative = (law.probabilities**powers)[:, rows].cumsum(axis=0)
                draws[rows] = (cumulative[:-1] <= rng.random(rows.sum()) * cumulative[-1]).sum(axis=0)
        return draws.reshape(2, DRAWS)

    @cached_property
    def axis(self) -> Axis:
        """The states; or the domain, with a first guess at the knots."""
        first, family, reach = self._drawn[0], self.family, self.accuracy.reach
        if isinstance(first, Choice):
            return States(first.names)
        laws: list = self._drawn
        supports = [[np.asarray(end, dtype=float) for end in law.support()] for law in laws]
        least, most = min(low.min() for low, _ in supports), max(high.max() for _, high in supports)
        plain: list = self.laws([x[:DRAWS] for x in family.drawn]) if family.drawn else laws
        ends = []
        for law in plain:
            # Typical parents leave all of the reach to the noise, and extreme ones take their share.
            rest = np.sqrt(reach**2 - 3.3**2)
            low, high, *others = law.quantiles(np.array([[-reach], [reach], [-rest], [rest]]))
            ends += [(np.median(low), np.median(high)), *others]
        scores = self.accuracy.scores(np.random.default_rng(1)).ravel()
        for law in laws if family.drawn else ():
            draws = law.quantiles(scores).reshape(2, DRAWS)
            ends += [reached(draws), extrapolated(draws, reach) if len(family.drawn) > 2 else ()]
        found = np.clip(np.concatenate(ends), least, most)
        if not np.isfinite(found).all():
            raise ValueError(
                f"SciPy cannot find how far the tails of {family.variable!r} go. Truncate its distribution."
            )
        lower, upper = found.min(), found.max()
        if first.counts:
            return self._count_axis(np.floor(lower), np.ceil(upper), least, most)
        rungs = np.arange(-4.5, 4.6, 1.5)
        if family.drawn:
            marks = [np.quantile(law.quantiles(scores), np.linspace(0.002, 0.998, 7)) for law in laws]
        else:
            marks = [law.quantiles(rungs) for law in laws]
        middle = np.median(marks)
        # A bound that the tail all but reaches is the true end of the domain.
        lower = least if lower - least < 1e-3 * (middle - lower) else lower
        upper = most if most - upper < 1e-3 * (upper - middle) else upper
        if not upper - lower > 1e4 * np.spacing(abs(middle)):
            raise ValueError(
                f"{family.variable!r} has too little spread for its size. Use DeterministicCPD, or shift it."
            )
        bounds = {end.flat[0] for pair in supports for end in pair if np.ptp(np.nan_to_num(end)) == 0}
        jumps = sorted(bound for bound in bounds if lower < bound < upper)
        spacings = [Spacing.of(np.unique(np.clip([lower, *own, upper], lower, upper))) for own in marks]
        recording = Recording(cut=(bool(lower > least), bool(upper < most)))
        return Splines(finest(spacings).knots(jumps), recording=recording)

    def _count_axis(self, lower: float, upper: float, least: float, most: float) -> Splines:
        if upper - lower >= MAX_STATES:
            raise ValueError(
                f"The count {self.family.variable!r} takes {upper - lower + 1:.0f} values; the limit is "
                f"{MAX_STATES}. Give it a continuous distribution, such as a gamma."
            )
        atoms = np.arange(lower, upper + 1)
        for law in self._drawn:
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
