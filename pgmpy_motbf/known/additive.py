"""Finding out whether a function of many parents is a function of one sum."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from .priors import Prior

Values = Callable[[Sequence[np.ndarray]], np.ndarray | None]
"""From (point,) values of the continuous parents to numbers with axes (point, setting), or None."""

Link = tuple[Callable, Callable]
IDENTITY: Link = (np.positive, np.positive)
LOG: Link = (np.log, np.exp)
LINKS = (IDENTITY, LOG, (special.logit, special.expit), (np.square, lambda s: np.sqrt(np.abs(s))))


class Sum(NamedTuple):
    """A function that is ``link[1](intercept + summand(0, first parent) + summand(1, second) + ...)``.

    Attributes
    ----------
    values : Values
    link : (function, inverse)
    centre : list of float
        The values of the parents at which every summand is zero.
    intercept : ndarray, (setting,)
    """

    values: Values
    link: Link
    centre: list[float]
    intercept: np.ndarray

    def summand(self, at: int, x: np.ndarray) -> np.ndarray:
        """Return the summand of one parent, with axes (point, setting)."""
        points = [x if other == at else np.full(len(x), value) for other, value in enumerate(self.centre)]
        return self.link[0](self.values(points)) - self.intercept

    def total(self, points: Sequence[np.ndarray]) -> np.ndarray:
        """Return the sum of the summands, with axes (point, setting)."""
        return np.sum([self.summand(at, x) for at, x in enumerate(points)], axis=0)


def find_sum(values: Values, parents: Sequence[Prior], links: Sequence[Link] = LINKS) -> Sum | None:
    """Return `values` as a sum, if it is one at all of the parents' draws, heated ones included."""
    points = [prior.draws.ravel() for prior in parents]
    found = values(points)
    if found is None:
        return None
    centre = [float(np.quantile(prior.draws[0], 0.5, method="lower")) for prior in parents]
    for link in links:
        candidate = Sum(values, link, centre, link[0](values([np.array([x]) for x in centre]))[0])
        linked, total = link[0](found) - candidate.intercept, candidate.total(points)
        # Odds near one have lost their digits, and there they no longer matter.
        telling = np.abs(linked + candidate.intercept) < (20 if link is not IDENTITY else np.inf)
        telling |= np.isfinite(linked) & (link is not LOG) & (link[0] is not special.logit)
        slack = 1e-6 * np.abs(total).mean() + 1e-13 * len(parents) * np.abs(candidate.intercept)
        if (
            np.isfinite(total).all()
            and telling.mean() > 0.5
            and (np.abs(linked - total) <= slack)[telling].all()
        ):
            return candidate
    return None
