"""Linear Gaussians, with a line for each joint state of any discrete parents."""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pgmpy.factors.continuous import LinearGaussianCPD

from ..bases import REAL, Reals, Recording, States
from ..factors.distribution import labels
from .expression import Expression
from .families import Normal
from .laws import FunctionLaw, Traced


class GaussianCPD(LinearGaussianCPD):
    """pgmpy's linear Gaussian, which may also have discrete parents. ``method="gaussian"`` learns these.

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
        What a learner reports of its fit.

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

    def get_evidence(self) -> list[Hashable]:
        """Return the parents in reverse order, as ``TabularCPD`` does."""
        return self.variables[:0:-1]

    def copy(self) -> "GaussianCPD":
        """Return an independent CPD."""
        return deepcopy(self)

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

    def __repr__(self) -> str:
        given = f" | {', '.join(map(str, self.variables[1:]))}" if self.variables[1:] else ""
        return f"<GaussianCPD P({self.variable}{given})>"


def gaussian_law(cpd: LinearGaussianCPD, axes: Mapping[Hashable, Any]) -> FunctionLaw:
    """Return the law of a linear Gaussian whose parents have these axes."""
    node, count = cpd.variable, len(cpd.evidence)
    given = getattr(cpd, "state_names", {})
    shape = tuple(map(len, given.values()))
    if np.shape(cpd.beta) != (*shape, count + 1) or np.shape(cpd.std) != shape:
        each = f", for each joint state of {list(given)}" if given else ""
        raise ValueError(
            f"The CPD of {node!r} needs an intercept, one slope for each of {cpd.evidence} and one `std`{each}; its "
            f"`beta` is {cpd.beta}."
        )
    for parent in cpd.evidence:
        if isinstance(axes[parent], States):
            raise ValueError(
                f"The CPD of {node!r} cannot have a slope in its discrete parent {parent!r}; use DistributionCPD."
            )
    table = np.concatenate([cpd.beta, np.asarray(cpd.std)[..., None]], axis=-1, dtype=float)
    if not (np.isfinite(table).all() and (table[..., -1] > 0).all()):
        raise ValueError(
            f"The CPD of {node!r} has invalid parameters: `beta` must be finite, and `std` above zero. For no "
            "noise, use DeterministicCPD."
        )
    for at, (parent, names) in enumerate(given.items()):
        order = [States(names).find(name) for name in getattr(axes[parent], "names", ())]
        if sorted(order) != list(range(len(names))):
            raise ValueError(
                f"The CPD of {node!r} gives its parent {parent!r} the states {names}, not {axes[parent]}."
            )
        table = table.take(order, at)
    inputs = count + len(given)
    total, steps = inputs, list[tuple]()
    for at in range(count):
        product_slot = inputs + count + 2 + len(steps)
        steps += [("multiply", at, inputs + 1 + at), ("add", total, product_slot)]
        total = product_slot + 1
    mean_and_sd = Expression(
        inputs, table.reshape(-1, count + 2).T, tuple(steps), (total, inputs + count + 1)
    )
    return FunctionLaw(
        node,
        (*cpd.evidence, *given),
        Reals(recording=getattr(cpd, "recording", REAL)),
        (*[0] * count, *strides_of(shape)),
        (Traced(Normal(), mean_and_sd),),
        (),
    )


def strides_of(sizes: Sequence[int]) -> list[int]:
    """Return what each of some states adds to the number of their joint state, the last varying fastest."""
    return [int(np.prod(sizes[at + 1 :])) for at in range(len(sizes))]
