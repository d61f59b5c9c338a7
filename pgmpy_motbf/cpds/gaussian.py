"""The law of a linear Gaussian, which has a line for each joint state of any discrete parents."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from pgmpy.factors.continuous import LinearGaussianCPD

from ..bases import REAL, Reals, States
from .expression import Expression
from .families import Normal
from .laws import FunctionLaw, Traced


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
