"""Newton's method on a concave objective."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np


class Iterate(Protocol):
    """Coefficients, and the objective there."""

    coefs: np.ndarray
    objective: float

    def newton_step(self) -> tuple[np.ndarray, float]:
        """Return the step, and its product with the gradient: twice what it is expected to gain."""


P = TypeVar("P", bound=Iterate)


def ascend(at: Callable[[np.ndarray], P], start: np.ndarray, enough: float, steps: int = 50) -> P:
    """Return the first iterate from which a step promises less than `enough`. A step that loses is halved.

    SciPy's minimisers would not hand back the curvature, from which held-out scores are estimated.
    """
    current = at(start)
    step, decrement = current.newton_step()
    for _ in range(steps):
        if decrement < enough:
            break
        trial = at(current.coefs + step)
        if trial.objective >= current.objective:
            current, (step, decrement) = trial, trial.newton_step()
        else:
            step = step / 2
    return current
