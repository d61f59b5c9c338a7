"""Choosing a learning method by name, and running it on the families of a network."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

from joblib import Parallel, delayed

from ..data import Family
from ..factors import MoTBFCPD
from . import bspline, least_squares, split
from .default import fit_families
from .spans import find_spans

FREE_FORM_METHODS = ("auto", "tables")
"""The default learner, with and without regressions for sharp families."""

PILOT_METHODS = (*FREE_FORM_METHODS, "gaussian")
"""The methods that fit pilots, as EM does. The others are the paper's, and need complete rows."""

# The options of each method. "basis" stands for any basis but polynomials.
_OPTIONS = {
    "auto": (),
    "tables": (),
    "least_squares": ("basis", "degree", "normalize"),
    "split": ("basis", "degree"),
    "bspline": ("degree",),
    "gaussian": (),
}
_DEFAULTS = {"basis": "polynomial", "degree": None, "normalize": True}
_PAPER_METHODS: dict[str, Callable[..., MoTBFCPD]] = {
    "least_squares": least_squares.fit_family,
    "split": split.fit_family,
    "bspline": bspline.fit_family,
}


def check_options(method: str, basis: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse unknown or inapplicable choices, and return those that differ from their defaults.

    Examples
    --------
    >>> check_options("split", "polynomial", {"degree": 4, "normalize": True})
    {'degree': 4}
    >>> check_options("auto", "exponential", {})
    Traceback (most recent call last):
    ValueError: basis='exponential' does not apply to method='auto'. Use method='least_squares' or 'split'.
    """
    if not isinstance(method, str) or method not in _OPTIONS:
        raise ValueError(f"Unknown method {method!r}. Choose from {list(_OPTIONS)}.")
    if basis not in ("polynomial", "exponential"):
        raise ValueError(f"Unknown basis {basis!r}. Choose 'polynomial' or 'exponential'.")
    if unknown := [name for name in options if name not in _DEFAULTS]:
        raise TypeError(f"Unknown option {unknown[0]!r}. The options are {list(_DEFAULTS)}.")
    given = {**_DEFAULTS, **options, "basis": basis}
    degree: Any = given["degree"]
    if degree is not None and (isinstance(degree, bool) or not isinstance(degree, Integral) or degree < 0):
        raise ValueError(f"degree must be a whole number from 0 up, or None to choose it; got {degree!r}.")
    if given["normalize"] not in (True, False, "partial"):
        raise ValueError(f"normalize must be True or 'partial'; got {given['normalize']!r}.")
    chosen = {name: value for name, value in given.items() if value != _DEFAULTS[name]}
    for name, value in chosen.items():
        if name not in _OPTIONS[method]:
            takers = " or ".join(repr(other) for other, names in _OPTIONS.items() if name in names)
            raise ValueError(f"{name}={value!r} does not apply to method={method!r}. Use method={takers}.")
    return chosen


def learn_cpds(
    families: Sequence[Family],
    method: str = "auto",
    basis: str = "polynomial",
    n_jobs: int = 1,
    **options: Any,
) -> list[MoTBFCPD]:
    """Return a CPD for each family. A variable has one domain in all of them.

    Parameters
    ----------
    families : sequence of Family
    method : {"auto", "tables", "least_squares", "split", "bspline", "gaussian"}
    basis : {"polynomial", "exponential"}
    n_jobs : int
        Families that are fitted at once, as in joblib.
    **options
        ``degree`` and ``normalize``, for the methods that take them.
    """
    chosen = check_options(method, basis, options)
    if method in PILOT_METHODS:
        return fit_families(families, gaussian=method == "gaussian", n_jobs=n_jobs, tables=method == "tables")
    spans = find_spans(families)
    return Parallel(n_jobs)(delayed(_PAPER_METHODS[method])(family, spans, **chosen) for family in families)
