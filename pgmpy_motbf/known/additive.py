"""Finding out whether a function of many parents is a function of one sum, and adding that up on a lattice."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import special

from ..bases import Axis
from ..engine import Hidden
from ..projection import Index, added_up
from .family import Family
from .priors import Prior

Values = Callable[[Sequence[np.ndarray]], np.ndarray | None]
"""From (point,) values of the continuous parents to numbers with axes (point, setting), or None."""

Link = tuple[Callable, Callable]
IDENTITY: Link = (np.positive, np.positive)
LOG: Link = (np.log, np.exp)
_LOGIT: Link = (special.logit, special.expit)
LINKS = (IDENTITY, LOG, _LOGIT, (np.square, lambda s: np.sqrt(np.abs(s))))


class Sum(NamedTuple):
    """A function that is ``link[1](intercept + summand(0, first parent) + summand(1, second) + ...)``.

    Attributes
    ----------
    values : Values
    link : (function, inverse)
    centre : list of float
        The values of the parents at which every summand is zero.
    intercept : ndarray, (setting,)
    drawn : ndarray, (plain and then heated draw, setting)
        The `total` at the parents' draws.
    """

    values: Values
    link: Link
    centre: list[float]
    intercept: np.ndarray
    drawn: np.ndarray

    def summand(self, at: int, x: np.ndarray) -> np.ndarray:
        """Return the summand of one parent, with axes (point, setting)."""
        points = list(np.broadcast_to(np.array(self.centre)[:, None], (len(self.centre), len(x))))
        points[at] = x
        return self.link[0](self.values(points)) - self.intercept

    def total(self, points: Sequence[np.ndarray]) -> np.ndarray:
        """Return the sum of the summands, with axes (point, setting)."""
        return reduce(np.add, (self.summand(at, x) for at, x in enumerate(points)))


def find_sum(values: Values, parents: Sequence[Prior], links: Sequence[Link] = LINKS) -> Sum | None:
    """Return `values` as a sum, if it is one at all of the parents' draws, heated ones included."""
    points = [prior.draws.ravel() for prior in parents]
    found = values(points)
    if found is None:
        return None
    centre = [float(np.quantile(prior.draws[0], 0.5, method="lower")) for prior in parents]
    for link in links:
        intercept = link[0](values([np.array([x]) for x in centre]))[0]
        candidate = Sum(values, link, centre, intercept, link[0](found) - intercept)
        linked, total = candidate.drawn, candidate.total(points)
        # Odds near one have lost their digits, and there they no longer matter.
        telling = np.abs(linked + intercept) < 20 if link in (LOG, _LOGIT) else np.isfinite(linked)
        slack = 1e-6 * np.abs(total).mean() + 1e-13 * len(parents) * np.abs(intercept)
        agrees = (np.abs(linked - total) <= slack)[telling].all()
        if agrees and np.isfinite(total).all() and telling.mean() > 0.5:
            return candidate._replace(drawn=total)
    return None


def joined(
    family: Family,
    axes: Sequence[Axis],
    tables: Sequence[np.ndarray],
    start: float,
    step: float,
    most: float = np.inf,
) -> Index:
    """Return a lattice of at `most` so many points, from (point, function, setting) tables."""
    names = (Hidden(family.variable, number) for number in count())
    shaped = [table.reshape(len(table), -1, *family.shape) for table in tables]
    return added_up(list(zip(family.continuous, axes, shaped)), family.states, start, step, names, most)
