"""A user's function among its parents: how it is called, and what its tables look like."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..bases import Axis, States
from ..engine import Term, Terms
from ..limits import MAX_SETTINGS, TooLargeError
from .cpds import FunctionCPD
from .priors import DRAWS, Accuracy, Prior


class Tables(NamedTuple):
    """The terms of a CPD, whose last has a shadow that is wrong by about as much as they may be.

    Attributes
    ----------
    links : Terms
        The terms of hidden indices, which come first.
    last, shadow : Term
    smooth : bool
        Whether the error is small wherever the distribution is not far in its tails.
    """

    links: Terms
    last: Term
    shadow: Term
    smooth: bool


class Family:
    """A user's function, and the priors of its parents.

    Tables over a family have axes (value, *continuous parents, setting), where a setting is a joint state
    of the discrete parents.
    """

    def __init__(self, cpd: FunctionCPD, priors: Mapping[Hashable, Prior], accuracy: Accuracy) -> None:
        self.cpd, self.variable, self.accuracy = cpd, cpd.variable, accuracy
        self.states = {v: axis for v in cpd.parents if isinstance(axis := priors[v].axis, States)}
        self.continuous = {v: priors[v] for v in cpd.parents if v not in self.states}
        self.shape = tuple(axis.size for axis in self.states.values())
        if prod(self.shape) > MAX_SETTINGS:
            raise TooLargeError(
                f"The discrete parents of {self.variable!r} have {prod(self.shape)} joint states; the "
                f"limit is {MAX_SETTINGS}. Combine them in steps, through nodes in between."
            )
        self.settings = list(product(*(axis.names for axis in self.states.values())))
        self.drawn = [prior.draws.ravel() for prior in self.continuous.values()]

    def drawn_settings(self, priors: Mapping[Hashable, Prior]) -> np.ndarray:
        """Return the position of the setting in each draw of the discrete parents."""
        settings = np.zeros(2 * DRAWS, dtype=np.intp)
        for parent, axis in self.states.items():
            settings = settings * axis.size + priors[parent].draws.ravel()
        return settings

    def results(self, points: Sequence[np.ndarray]) -> Iterator[Any]:
        """Yield what the function returns under each setting, at (point,) values of the parents."""
        for setting in self.settings:
            # Copies, since a function may change its arguments.
            given: dict[Hashable, Any] = dict.fromkeys(self.cpd.parents)
            given.update({v: x.copy() for v, x in zip(self.continuous, points)})
            given.update(zip(self.states, setting))
            try:
                result = self.cpd(given)
            except Exception as error:
                raise ValueError(
                    f"The function of {self.variable!r} failed with {type(error).__name__}: {error}. It "
                    f"gets a dict of {self.cpd.parents}: one state for each discrete parent, and an array "
                    "for each continuous one (so use np.where and np.maximum, not `if` and `max`)."
                ) from error
            yield result

    def tables(
        self,
        child: Axis,
        parents: Mapping[Hashable, Axis],
        table: np.ndarray,
        shadow: np.ndarray,
        smooth: bool,
    ) -> Tables:
        """Return the terms for the probabilities of the child's functions, which are overwritten."""
        axes = {self.variable: child, **parents, **self.states}
        names, shape = tuple(axes), [axis.size for axis in axes.values()]
        table, shadow = (np.ascontiguousarray(own).reshape(child.size, -1) for own in (table, shadow))
        for own in table, shadow:
            own /= child.integrals[:, None]
        last = Term(names, tuple(axes.values()), table.reshape(shape))
        return Tables([], last, last.with_coefs(shadow.reshape(shape)), smooth)

    def place(self, points: Sequence[np.ndarray], point: int, setting: int) -> str:
        """Describe one point and setting, for a message."""
        where: dict[Hashable, Any] = {v: float(f"{x[point]:.6g}") for v, x in zip(self.continuous, points)}
        where.update(zip(self.states, self.settings[setting]))
        return f" at {where}" if where else ""

    def too_large(self, limit: str, remedy: str) -> TooLargeError:
        """Return the refusal of a table that would pass a limit."""
        return TooLargeError(
            f"The CPD of {self.variable!r} cannot be brought within a tolerance of "
            f"{self.accuracy.tolerance:g} under the limit of {limit}. Raise the model's `tolerance`, "
            f"{remedy}."
        )


def mesh(points: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return every combination of the points, as one flat array for each axis."""
    return [part.ravel() for part in np.meshgrid(*points, indexing="ij")]
