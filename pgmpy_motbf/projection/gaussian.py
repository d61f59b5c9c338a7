"""The linear Gaussian that users hold: readable coefficients, and polynomials on demand."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.factors.continuous import LinearGaussianCPD

from ..bases import REAL, Reals, Recording, States
from ..cpds import FunctionLaw, gaussian_law
from ..engine import Term
from ..factors.distribution import labels
from ..factors.factor import position
from .normals import normal_term
from .on_demand import OnDemand


class GaussianCPD(OnDemand, LinearGaussianCPD):
    """pgmpy's linear Gaussian, which may also have discrete parents. ``method="gaussian"`` learns these.

    It has the methods of an `MoTBFCPD` that read it, such as `pdf`, `reduce`, `plot` and `to_sympy`. Those that
    need polynomials get them from `to_motbf`.

    Parameters
    ----------
    variable : Hashable
    beta : array_like, (*states of each discrete parent, 1 + continuous parents)
        The intercept, and then the slopes.
    std : float or array_like, (*states of each discrete parent)
    evidence : list, optional
        The continuous parents.
    state_names : dict, optional
        The states of each discrete parent.

    Attributes
    ----------
    recording : Recording
        The steps to which samples are rounded.
    details : dict
        What a learner reports of its fit, such as the "ranges" of the continuous parents.

    Examples
    --------
    >>> GaussianCPD("y", [[0, 1], [2, 3]], [1, 0.5], ["x"], {"arm": ["a", "b"]}).coefficients
         intercept    x  std
    arm
    a          0.0  1.0  1.0
    b          2.0  3.0  0.5
    """

    def __init__(
        self,
        variable: Hashable,
        beta: ArrayLike,
        std: ArrayLike,
        evidence: Sequence[Hashable] = (),
        state_names: Mapping[Hashable, Sequence[Hashable]] | None = None,
    ) -> None:
        super().__init__(variable, np.array(beta, float), np.array(std, float)[()], list(evidence))
        self.state_names = {parent: list(names) for parent, names in (state_names or {}).items()}
        self.variables = [variable, *evidence, *self.state_names]
        self.recording: Recording = REAL
        self.details: dict[str, Any] = {}

    @property
    def coefficients(self) -> pd.DataFrame:
        """The intercept, the slopes and the noise, in a row for each joint state of the discrete parents."""
        table = np.column_stack([self.beta.reshape(-1, self.beta.shape[-1]), np.ravel(self.std)])
        settings = pd.DataFrame(product(*self.state_names.values()), columns=labels(list(self.state_names)))
        index = pd.MultiIndex.from_frame(settings) if self.state_names else None
        index = index.get_level_values(0) if len(self.state_names) == 1 else index  # type: ignore[union-attr]
        return pd.DataFrame(table, index, labels(["intercept", *self.evidence, "std"]))

    @staticmethod
    def get_uniform(variable: Hashable, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse, since no Gaussian is uniform."""
        raise TypeError(
            f"A Gaussian cannot be uniform. For {variable!r}, use TabularCPD.get_uniform, or a DistributionCPD of "
            "scipy.stats.uniform."
        )

    def _law(self) -> FunctionLaw:
        states = {parent: States(names) for parent, names in self.state_names.items()}
        return gaussian_law(self, {**dict.fromkeys(self.evidence, Reals()), **states})

    def _root_term(self) -> Term:
        return normal_term(self.variable, float(self.beta[0]), float(self.std), self.recording)

    def reduce(
        self,
        values: Iterable[tuple[Hashable, Any]] | Mapping,
        inplace: bool = True,
        show_warnings: bool = True,
    ) -> Any:
        """Fix variables at ``(variable, value)`` pairs. With no parent left, the copy is an `MoTBFCPD`."""
        fixed = dict(values)
        if not inplace and not fixed.keys() <= set(self.variables[1:]):
            return self.to_motbf().reduce(fixed, inplace)
        cpd = self if inplace else self.copy()
        self._require_parents(fixed)
        at = tuple(
            States(names).code(fixed[v], v) if v in fixed else slice(None)
            for v, names in cpd.state_names.items()
        )
        points = np.array(
            [1.0, *(position(v, Reals(), fixed[v]) if v in fixed else 0.0 for v in cpd.evidence)]
        )  # type: ignore[arg-type]
        beta = np.delete(cpd.beta[at], [1 + k for k, v in enumerate(cpd.evidence) if v in fixed], axis=-1)
        beta[..., 0] = cpd.beta[at] @ points
        cpd.beta, cpd.std = beta, np.asarray(cpd.std)[at][()]
        cpd.evidence, cpd.variables = (
            [v for v in listed if v not in fixed] for listed in (cpd.evidence, cpd.variables)
        )
        cpd.state_names = {v: names for v, names in cpd.state_names.items() if v not in fixed}
        return None if inplace else cpd if cpd.variables[1:] else cpd.to_motbf()

    def is_valid_cpd(self) -> bool:
        """Whether the coefficients are finite, and the noise is above zero."""
        return bool(np.isfinite(self.coefficients.to_numpy()).all() and np.all(self.std > 0))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, GaussianCPD)
            and (self.variables, self.state_names) == (other.variables, other.state_names)
            and np.allclose(self.coefficients, other.coefficients, rtol=1e-10, atol=0)
        )

    def __hash__(self) -> int:
        return hash(self.variable)

    def __str__(self) -> str:
        return f"{self!r}\n{self.coefficients}"
