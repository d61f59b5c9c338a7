"""SciPy's distributions as plain data, from which they can be made again."""

from typing import Any

import numpy as np
from scipy import stats

from .families import Family, Normal, RandomVariable, Scipy, stock_family

# The new-style classes that a mixture may hold, and their parameters.
_COMPONENTS = {"Normal": ("mu", "sigma"), "StandardNormal": (), "Uniform": ("a", "b"), "Logistic": ()}


def describe(family: Scipy | RandomVariable) -> dict[str, Any] | None:
    """Return the arguments from which `described` makes a family, or None if it is made by code.

    Examples
    --------
    >>> describe(Scipy(stats.gamma))
    {'name': 'gamma'}
    """
    distribution = family.distribution if isinstance(family, Scipy) else family.variable
    if isinstance(family, Scipy) and vars(stats).get(distribution.name) is distribution:
        return {"name": distribution.name}
    if type(distribution).__name__ == "rv_sample":
        return {"values": distribution.xk.tolist(), "weights": distribution.pk.tolist()}
    if type(distribution) is stats.rv_histogram:
        edges = distribution._histogram[1]
        return {
            "edges": np.asarray(edges, float).tolist(),
            "weights": np.asarray(distribution._histogram[0]).tolist(),
            "density": distribution._density,
        }
    if type(distribution) is stats.Mixture and all(
        type(part).__name__ in _COMPONENTS for part in distribution.components
    ):
        names = [type(part).__name__ for part in distribution.components]
        parameters = [
            [float(getattr(part, key)) for key in _COMPONENTS[name]]
            for part, name in zip(distribution.components, names)
        ]
        return {
            "components": [list(pair) for pair in zip(names, parameters)],
            "weights": distribution.weights.tolist(),
        }
    return None


def can_describe(family: Family) -> bool:
    """Whether a family can be saved."""
    return not isinstance(family, Scipy | RandomVariable) or describe(family) is not None


def described(
    name: str = "",
    weights: Any = None,
    values: Any = None,
    edges: Any = None,
    density: Any = None,
    components: Any = None,
) -> Normal | Scipy | RandomVariable:
    """Return the family that `describe` gave these arguments for."""
    if values is not None:
        return Scipy(stats.rv_discrete(values=(values, weights)))
    if edges is not None:
        return Scipy(stats.rv_histogram((np.array(weights), np.array(edges)), density=density is not False))
    if components is None:
        return stock_family(name)
    parts = [
        getattr(stats, kind.removeprefix("Standard"))(**dict(zip(_COMPONENTS[kind], numbers, strict=True)))
        for kind, numbers in components
        if kind in _COMPONENTS
    ]
    return RandomVariable(stats.Mixture(parts, weights=weights))
