"""The law of a learned regression, whose cost grows neither with its parents' joint states nor with its sharpness."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ..bases import Splines, States
from .additive import Additive, Inputs
from .families import Kind
from .laws import Law, Values
from .mixture import Components, Mixture, pick, softmax

STRAY = 1e-12
"""The mass that is spread over the whole domain, so that no value in it, and no state, is impossible."""
# Points that are evaluated at once: their working arrays stay in cache.
_BLOCK_POINTS = 2048
# Measured nanoseconds of a density: once, for each term, and for each component. A quantile takes so many densities.
_COST, _TERM_COST, _COMPONENT_COST, _QUANTILE_STEPS = 100.0, 4.0, 35.0, 8


@dataclass(eq=False)
class RegressionLaw(Law):
    """States by a softmax regression; or a number, which is on one of its atoms or else follows a `Mixture`.

    Attributes
    ----------
    variable : Hashable
    inputs : tuple
        The variables that the functions read, by place.
    axis : States or Splines
        For a number: its domain, its recording and some cells across its data.
    logits : Additive or None
        Of each state; or of being on no atom, and then on each.
    mixture : Mixture or None
    heaps : tuple of int
        The outcomes, among the atoms, that are likelier where the location is near them.
    fixed : mapping
        The values of those inputs that are no parents any more.
    codes : mapping
        For a parent whose states come in another order than in the fit, the place that each had then.
    """

    variable: Hashable
    inputs: tuple[Hashable, ...]
    axis: States | Splines
    logits: Additive | None
    mixture: Mixture | None
    heaps: tuple[int, ...] = ()
    fixed: Mapping[Hashable, float] = field(default_factory=dict)
    codes: Mapping[Hashable, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.parents = tuple(name for name in self.inputs if name not in self.fixed)
        self.kind, self.positive = Kind.DENSITY if self.mixture else Kind.STATES, True
        sums = [self.logits, *((self.mixture.location, self.mixture.log_spread) if self.mixture else ())]
        self.cost = _COST + sum(_TERM_COST * len(additive.factors) for additive in sums if additive)
        self.cost += _COMPONENT_COST * self.mixture.size if self.mixture else 0.0
        self.draw_cost = self.cost * (_QUANTILE_STEPS if self.mixture else 1)
        self.atoms = np.array(() if isinstance(self.axis, States) else self.axis.recording.atoms)

    def read(self, given: Values, count: int) -> Inputs:
        """Return the inputs at `count` points of the parents."""
        recoded = {v: codes[np.asarray(given[v], np.intp)] for v, codes in self.codes.items()}
        values = {**given, **self.fixed, **recoded}
        return Inputs([values[name] for name in self.inputs], count)

    def _evaluate(self, function: Callable[..., np.ndarray], given: Values, *x: Any) -> np.ndarray:
        """Call ``function(inputs, *x)`` by blocks."""
        return self._by_blocks(
            lambda points, count, *block: function(self.read(points, count), *block), _BLOCK_POINTS, given, *x
        )

    def outcomes(self, inputs: Inputs) -> np.ndarray:
        """Return the (outcome, point) probabilities: of each state, or of being on no atom and then on each."""
        if self.logits is None:
            return np.ones((1, inputs.size))
        logits = self.logits(inputs)
        if self.heaps and self.mixture:
            (location, spread), heaps = self.mixture.locate(inputs), np.array(self.heaps)
            logits[heaps] -= (
                0.5 * ((self.mixture.scale(self.atoms[heaps - 1, None]) - location) / spread) ** 2
            )
            logits[heaps] -= np.log(spread)
        return softmax(logits)[0] * (1 - STRAY) + STRAY / len(logits)

    def probabilities(self, given: Values) -> np.ndarray:
        return self._evaluate(self.outcomes, given)

    def log_density(self, x: Any, given: Values) -> Any:
        def logs(inputs: Inputs, x: np.ndarray) -> np.ndarray:
            outcomes = self.outcomes(inputs)
            if self.mixture is None:
                return np.log(outcomes[x.astype(np.intp), np.arange(len(x))])
            return self.log_density_of(x, outcomes, self.mixture.components(inputs))

        return self._evaluate(logs, given, x)

    def log_density_of(self, x: np.ndarray, outcomes: np.ndarray, components: Components) -> np.ndarray:
        """Return the log density of a number whose `outcomes` and `components` are known."""
        assert self.mixture and isinstance(self.axis, Splines)
        scale, (low, high), (lower, upper) = self.mixture.scale, self.mixture.support, self.axis.domain
        found = components.heights(scale(x)) * np.exp(scale.log_slope(x)) / components.masses().sum(axis=0)
        found = outcomes[0] * (np.where((x >= low) & (x <= high), found, 0.0) + STRAY / (upper - lower))
        for atom, probability in zip(self.atoms, outcomes[1:]):
            found = np.where(x == atom, probability, found)
        return np.where((x >= lower) & (x <= upper) | np.isin(x, self.atoms), np.log(found), -np.inf)

    def _tail(self, x: Any, upper: Any, outcomes: np.ndarray, components: Components) -> np.ndarray:
        """Return the probability up to and including `x` or, where `upper`, above it."""
        assert self.mixture
        smooth = components.tail(np.clip(self.mixture.scale(x), *components.ends), upper)
        on_atoms = (outcomes[1:] * ((self.atoms[:, None] <= x) != upper)).sum(axis=0)
        return outcomes[0] * smooth / components.masses().sum(axis=0) + on_atoms

    def score(self, x: Any, given: Values) -> Any:
        def scores(inputs: Inputs, x: np.ndarray) -> np.ndarray:
            assert self.mixture
            parts = self.outcomes(inputs), self.mixture.components(inputs)
            below, above = (self._tail(x, upper, *parts) for upper in (False, True))
            return np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))

        return self._evaluate(scores, given, x)

    def quantile(self, scores: Any, given: Values) -> Any:
        def values(inputs: Inputs, scores: np.ndarray) -> np.ndarray:
            assert self.mixture
            outcomes, components = self.outcomes(inputs), self.mixture.components(inputs)
            tails, upper = ndtr(-np.abs(scores)), scores > 0
            smooth, on_atom = tails.copy(), np.full(inputs.size, np.nan)
            for atom, probability in zip(self.atoms, outcomes[1:]):
                before = (
                    self._tail(np.full(inputs.size, atom), upper, outcomes, components) - probability * ~upper
                )
                on_atom = np.where((tails > before) & (tails <= before + probability), atom, on_atom)
                smooth -= probability * (tails > before + probability)
            found = self.mixture.scale.inverse(components.solve(smooth / outcomes[0], upper))
            return np.where(np.isnan(on_atom), found.clip(*self.mixture.support), on_atom)

        return self._evaluate(values, given, scores)

    def mean(self, given: Values) -> np.ndarray:
        """Return the mean of a number."""

        def means(inputs: Inputs) -> np.ndarray:
            assert self.mixture
            outcomes = self.outcomes(inputs)
            return (
                outcomes[0] * self.mixture.mean(self.mixture.components(inputs)) + self.atoms @ outcomes[1:]
            )

        return self._evaluate(means, given)

    def draw(self, given: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        def values(inputs: Inputs, uniforms: np.ndarray) -> np.ndarray:
            outcome, uniforms = pick(self.outcomes(inputs), uniforms)
            if self.mixture is None:
                return outcome
            smooth = self.mixture.scale.inverse(self.mixture.components(inputs).draw(uniforms)[0])
            return np.where(
                outcome > 0, np.append(0.0, self.atoms)[outcome], smooth.clip(*self.mixture.support)
            )

        return self._evaluate(values, given, rng.random(count))
