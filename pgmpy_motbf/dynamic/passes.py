"""What a forward pass hands back, by either route.

A pass works in chunks of consecutive steps, so that its memory is bounded. A chunk holds filtered beliefs. Its
``smooth(message)`` takes a message from the chunk after it, turns them into smoothed ones, and returns the message for
the chunk before. Then ``marginals(names)`` yields `Marginals`, and ``expectations(nodes)`` yields `Expectation`.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..engine import Term
from ..inference.question import ImpossibleEvidenceError, UnresolvedEvidenceError
from .series import Series

# Entries of the chunks that are kept for the backward pass, 32 MB an array. Any others are worked out again.
_KEPT_ENTRIES = 2**22


class Marginals(NamedTuple):
    """The beliefs about one name at some `steps`.

    `summary` is the (state, step) probabilities, or the (2, step) mean and standard deviation. Unless the belief is
    discrete or Gaussian, `density` gives the whole of it at a place among the steps.
    """

    name: Hashable
    steps: np.ndarray
    summary: np.ndarray
    density: Callable[[int], Term] | None = None


class Expectation(NamedTuple):
    """The joint posterior of some nodes, as weighted `values` of each. All broadcast, with a last axis of steps.

    On a mesh, each value stands for an interval of its `widths`. Of a Gaussian, the values are the means, and
    `roots` the (node, noise, step) loadings on independent standard noises.
    """

    values: Sequence[np.ndarray]
    weights: np.ndarray
    widths: Sequence[np.ndarray] = ()
    roots: np.ndarray | None = None


@dataclass
class Pass:
    """A forward pass over a `series`.

    Attributes
    ----------
    log_likelihoods : ndarray, (step,)
        That of each step given the earlier ones; minus infinity at an impossible one and after it.
    last : FiniteBelief or GaussianBelief
        The belief after the last step.
    level : int or None
        The level of refinement of the meshes, if there are any.
    recipes : list of callables
        Each makes a chunk again, if it is not among those that are `kept`.
    """

    series: Series
    log_likelihoods: np.ndarray
    last: Any
    level: int | None = None
    recipes: list[Callable[..., Any]] = field(default_factory=list)
    kept: dict[int, Any] = field(default_factory=dict)

    def add(self, recipe: Callable[..., Any], chunk: Any) -> None:
        """Note how the next chunk is made, and keep the chunk itself, if it is given, while there is room."""
        if chunk and chunk.size * (len(self.kept) + 1) < _KEPT_ENTRIES:
            self.kept[len(self.recipes)] = chunk
        self.recipes.append(recipe)

    @property
    def is_possible(self) -> bool:
        """Whether the series has a density above zero."""
        return bool(self.log_likelihoods.min() > -np.inf)

    def checked(self) -> "Pass":
        """Return the pass, or refuse a series that is impossible."""
        if not self.is_possible:
            label = self.series.label(int(self.log_likelihoods.argmin()))
            raise (ImpossibleEvidenceError if self.level is None else UnresolvedEvidenceError)(
                f"The model gives zero density to the row at {label!r}, after the rows before it"
                f"{'' if self.level is None else ', at every node of its mesh'}. Correct or empty its cells, or "
                "use CPDs that reach so far."
            )
        return self

    def chunks(self, smooth: bool) -> Iterator[Any]:
        """Yield the chunks, last first."""
        message = None
        for number in reversed(range(len(self.recipes))):
            chunk = self.kept.pop(number, None) or self.recipes[number]()
            message = chunk.smooth(message) if smooth else None
            yield chunk

    def marginals(self, names: Collection[Hashable], smooth: bool) -> Iterator[Marginals]:
        """Return the filtered or smoothed beliefs about some names, at the steps where they are unknown."""
        return (found for chunk in self.checked().chunks(smooth) for found in chunk.marginals(names))
