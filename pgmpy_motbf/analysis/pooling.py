"""Estimates with their errors, and Rubin's rules for those from several imputations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats


@dataclass(frozen=True, eq=False)
class Estimate:
    """One number, or an array or Series of them, with its uncertainty.

    Attributes
    ----------
    estimate, standard_error : float, ndarray or Series
    interval : (lower, upper)
        Each end has the form of `estimate`.
    confidence : float
    """

    estimate: Any
    standard_error: Any
    interval: tuple[Any, Any]
    confidence: float

    @property
    def table(self) -> pd.DataFrame:
        """A row for each number, with the columns ``estimate``, ``standard_error``, ``lower`` and ``upper``."""
        columns = np.reshape([self.estimate, self.standard_error, *self.interval], (4, -1)).T
        index = self.estimate.index if isinstance(self.estimate, pd.Series) else None
        return pd.DataFrame(columns, index, ["estimate", "standard_error", "lower", "upper"])

    def __repr__(self) -> str:
        if np.ndim(self.estimate):
            return self.table.to_string(float_format="{:.4g}".format)
        return (
            f"{self.estimate:.4g} (standard error {self.standard_error:.3g}; {100 * self.confidence:g}% interval "
            f"{self.interval[0]:.4g} to {self.interval[1]:.4g})"
        )


def check_confidence(confidence: Any) -> None:
    """Refuse a level that is no probability."""
    if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
        raise ValueError(f"`confidence` is a probability between 0 and 1, such as 0.95; got {confidence!r}.")


def stacked(answers: Iterable[Any], what: str) -> tuple[np.ndarray, Callable[[np.ndarray], Any]]:
    """Return like `answers` along a first axis, and a function that gives an array the form of one of them."""
    first, *others = answers
    if isinstance(first, pd.Series | pd.DataFrame):
        labels = [set(axis) for axis in first.axes]
        if any([set(axis) for axis in getattr(other, "axes", ())] != labels for other in others):
            raise ValueError(f"{what} differ in their labels. Give each the same ones.")
        others = [other.reindex_like(first) for other in others]
    try:
        numbers = np.array([np.asarray(answer, dtype=float) for answer in (first, *others)])
    except (TypeError, ValueError):
        raise TypeError(
            f"{what} must be numbers, or arrays, Series or DataFrames of one shape; got {type(first).__name__}. "
            "Of a factor, take a number such as its mean(), or its values."
        ) from None
    if wrong := int((~np.isfinite(numbers)).reshape(len(numbers), -1).any(axis=1).sum()):
        raise ValueError(f"{what} must be finite, and {wrong} of the {len(numbers)} are not.")

    def like_first(values: np.ndarray) -> Any:
        if isinstance(first, pd.Series | pd.DataFrame):
            return type(first)(values, *first.axes)
        return values if np.ndim(values) else float(values)

    return numbers, like_first


def pool_estimates(
    estimates: Iterable[Any], standard_errors: Iterable[Any], confidence: float = 0.95, df: float = np.inf
) -> Estimate:
    """Combine one analysis of each imputed table by Rubin's rules.

    Parameters
    ----------
    estimates, standard_errors : list
        For each table a number, an array or a Series, such as the ``params`` and ``bse`` of a statsmodels fit.
    confidence : float
    df : float
        The analysis's degrees of freedom on a complete table, for Barnard and Rubin's small-sample correction.

    Examples
    --------
    >>> pool_estimates([1.0, 1.2, 1.1], [0.3, 0.3, 0.3])
    1.1 (standard error 0.321; 95% interval 0.4635 to 1.736)
    """
    check_confidence(confidence)
    estimates, standard_errors = list(estimates), list(standard_errors)
    if (count := len(estimates)) < 2 or count != len(standard_errors):
        raise ValueError(
            f"Pooling needs an estimate and a standard error from each of two or more tables; got {count} and "
            f"{len(standard_errors)}."
        )
    if not df > 0:
        raise ValueError(f"`df` is a positive number of degrees of freedom; got {df!r}.")
    numbers, like_first = stacked([*estimates, *standard_errors], "The estimates and standard errors")
    if (numbers[count:] < 0).any():
        raise ValueError("A standard error is negative. Give the estimates first, and their errors second.")
    mean, within = numbers[:count].mean(axis=0), (numbers[count:] ** 2).mean(axis=0)
    between = (1 + 1 / count) * numbers[:count].var(axis=0, ddof=1)
    error = np.sqrt(within + between)
    missing = between / np.where(error > 0, error**2, 1.0)
    with np.errstate(divide="ignore"):
        observed = df * (df + 1) / (df + 3) * (1 - missing) if np.isfinite(df) else np.inf
        freedom = 1 / (missing**2 / (count - 1) + 1 / observed)
    half = stats.t.isf((1 - confidence) / 2, np.maximum(freedom, 1.0)) * error
    interval = like_first(mean - half), like_first(mean + half)
    return Estimate(like_first(mean), like_first(error), interval, confidence)
