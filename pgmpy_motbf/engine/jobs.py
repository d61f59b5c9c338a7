"""What is asked of a product of terms, and what comes back."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from .rules import Rule
from .terms import Term

Order = str | tuple[Hashable, ...]


class Job(NamedTuple):
    """What is asked of a product of terms.

    Attributes
    ----------
    keep : tuple
        Variables that are left in the result.
    probed : tuple
        Variables whose normalised marginals are wanted; `keep` must then be empty.
    shared : tuple of int
        Positions of the terms whose coefficients' shares of the total are wanted; likewise.
    order : str or tuple
        A heuristic, "greedy" for the best of them, or variables in order.
    means_only : bool
        Whether the results need only have the right masses and means, which takes half the nodes.
    as_functions : bool
        Whether a probed variable that is in one term only may stay on its coefficients, and so have no nodes.
    """

    keep: tuple[Hashable, ...] = ()
    probed: tuple[Hashable, ...] = ()
    shared: tuple[int, ...] = ()
    order: Order = "greedy"
    means_only: bool = False
    as_functions: bool = False

    @property
    def two_passes(self) -> bool:
        """Whether the plan is run backward too."""
        return bool(self.probed or self.shared)


class Outcome(NamedTuple):
    """The results of a job, each with a first axis of rows if the terms have one.

    Attributes
    ----------
    log_total : ndarray
        The log of the integral over every variable.
    terms : list of Term
        The normalised function of the kept variables, or the marginal of each probed one.
    shares : list of ndarray
        For each shared term, the part of the total that each coefficient carries, times the row's weight.
    rules : mapping
        The rules that gave these results.
    error : float
        How far the results differ from those of a shorter rule; zero for the exact one.
    """

    log_total: np.ndarray
    terms: list[Term]
    shares: list[np.ndarray]
    rules: Mapping[Hashable, Rule]
    error: float = 0.0
