"""The law of a learned regression, whose cost grows neither with its parents' joint states nor with its sharpness."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ..bases import Splines, States
from .additive import Additive
from .families import Kind
from .laws import Law, Values
from .mixture import Components, Mixture, pick, softmax

STRAY = 1e-12
"""The mass that is spread over the whole domain, so that no value in it, and no state, is impossible."""
# Points that are evaluated at once: their working arrays stay in cache.
_BLOCK_POINTS = 2048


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
        self.cost, self.draw_cost = (500.0, 3000.0) if self.mixture else (200.0, 200.0)
        self.atoms = np.array(() if isinstance(self.axis, States) else self.axis.recording.atoms)

    def read(self, given: Values) -> list[Any]:
        """Return the inputs, by place."""
        values = {
            **given,
            **self.fixed,
            **{v: own[np.asarray(given[v], np.intp)] for v, own in self.codes.items()},
        }
        return [values[name] for name in self.inputs]

    def _by_blocks(self, function: Callable[..., np.ndarray], given: Values, *x: Any) -> np.ndarray:
        """Call a function of the inputs, their length and `x` on flat blocks, and give its result their shape."""
        arrays = np.broadcast_arrays(*x, *self.read(given))
        flat, size = [own.ravel() for own in arrays], arrays[0].size if arrays else 1
        blocks = ([own[at : at + _BLOCK_POINTS] for own in flat] for at in range(0, size or 1, _BLOCK_POINTS))
        parts = [function(own[len(x) :], len(own[0]) if own else 1, *own[: len(x)]) for own in blocks]
        result = np.concatenate(parts, axis=-1)
        return result.reshape(*result.shape[:-1], *(arrays[0].shape if arrays else ()))

    def chances(self, inputs: Sequence[Any], count: int) -> np.ndarray:
        """Return the (outcome, point) softmax of the `logits`."""
        if self.logits is None:
            return np.ones((1, count))
        logits = self.logits(inputs, count)
        if self.heaps and self.mixture:
            (location, spread), heaps = self.mixture.locate(inputs, count), np.array(self.heaps)
            logits[heaps] -= (
                0.5 * ((self.mixture.scale(self.atoms[heaps - 1, None]) - location) / spread) ** 2
            )
            logits[heaps] -= np.log(spread)
        chances = softmax(logits)[0]
        return chances * (1 - STRAY) + STRAY / len(chances)

    def probabilities(self, given: Values) -> np.ndarray:
        return self._by_blocks(self.chances, given)

    def log_density(self, x: Any, given: Values) -> Any:
        def logs(inputs: Sequence[Any], count: int, x: np.ndarray) -> np.ndarray:
            chances = self.chances(inputs, count)
            if self.mixture is None:
                return np.log(chances[x.astype(np.intp), np.arange(count)])
            return self.log_density_of(x, chances, self.mixture.components(inputs, count))

        return self._by_blocks(logs, given, x)

    def log_density_of(self, x: np.ndarray, chances: np.ndarray, components: Components) -> np.ndarray:
        """Return the log density of a number whose `chances` and `components` are known."""
        assert self.mixture and isinstance(self.axis, Splines)
        scale, (low, high), (lower, upper) = self.mixture.scale, self.mixture.support, self.axis.domain
        found = components.heights(scale(x)) * np.exp(scale.log_slope(x)) / components.masses().sum(axis=0)
        found = chances[0] * (np.where((x >= low) & (x <= high), found, 0.0) + STRAY / (upper - lower))
        for atom, own in zip(self.atoms, chances[1:]):
            found = np.where(x == atom, own, found)
        return np.where((x >= lower) & (x <= upper) | np.isin(x, self.atoms), np.log(found), -np.inf)

    def _tail(self, x: Any, upper: Any, chances: np.ndarray, components: Components) -> np.ndarray:
        """Return the probability up to and including `x` or, where `upper`, above it."""
        assert self.mixture
        smooth = components.tail(np.clip(self.mixture.scale(x), *components.ends), upper)
        lumps = (chances[1:] * ((self.atoms[:, None] <= x) != upper)).sum(axis=0)
        return chances[0] * smooth / components.masses().sum(axis=0) + lumps

    def score(self, x: Any, given: Values) -> Any:
        def scores(inputs: Sequence[Any], count: int, x: np.ndarray) -> np.ndarray:
            assert self.mixture
            parts = self.chances(inputs, count), self.mixture.components(inputs, count)
            below, above = (self._tail(x, upper, *parts) for upper in (False, True))
            return np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))

        return self._by_blocks(scores, given, x)

    def quantile(self, scores: Any, given: Values) -> Any:
        def values(inputs: Sequence[Any], count: int, scores: np.ndarray) -> np.ndarray:
            assert self.mixture
            chances, components = self.chances(inputs, count), self.mixture.components(inputs, count)
            tails, upper = ndtr(-np.abs(scores)), scores > 0
            smooth, on_atom = tails.copy(), np.full(count, np.nan)
            for atom, own in zip(self.atoms, chances[1:]):
                before = self._tail(np.full(count, atom), upper, chances, components) - own * ~upper
                on_atom = np.where((tails > before) & (tails <= before + own), atom, on_atom)
                smooth -= own * (tails > before + own)
            found = self.mixture.scale.inverse(components.solve(smooth / chances[0], upper))
            return np.where(np.isnan(on_atom), found.clip(*self.mixture.support), on_atom)

        return self._by_blocks(values, given, scores)

    def mean(self, given: Values) -> np.ndarray:
        """Return the mean of a number."""

        def means(inputs: Sequence[Any], count: int) -> np.ndarray:
            assert self.mixture
            chances = self.chances(inputs, count)
            return (
                chances[0] * self.mixture.mean(self.mixture.components(inputs, count))
                + self.atoms @ chances[1:]
            )

        return self._by_blocks(means, given)

    def draw(self, given: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        def values(inputs: Sequence[Any], count: int, uniforms: np.ndarray) -> np.ndarray:
            outcome, uniforms = pick(self.chances(inputs, count), uniforms)
            if self.mixture is None:
                return outcome
            smooth = self.mixture.scale.inverse(self.mixture.components(inputs, count).draw(uniforms)[0])
            return np.where(
                outcome > 0, np.append(0.0, self.atoms)[outcome], smooth.clip(*self.mixture.support)
            )

        return self._by_blocks(values, given, rng.random(count))
