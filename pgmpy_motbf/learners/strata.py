"""What the paper's methods share: groups of rows with equal states, BIC, and the finished CPD."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..data import Column, Family
from ..engine import Points, Term, restrict
from ..factors import MoTBFCPD
from ..limits import TooLargeError, check_coefficients

SMOOTH = -1
"""The level of a value that has a density, and is neither a state nor an atom."""

BLOCK_ROWS = 10_000
_MAX_PARENTS = 30


def level_count(column: Column) -> int:
    """Return the number of states or atoms."""
    return len(column.recording.atoms) if column.states is None else column.states.size


def least_shape(columns: Sequence[Column]) -> list[int]:
    """Return the shape of a table that has one function for each level, and one constant for the rest."""
    return [level_count(column) + (column.states is None) for column in columns]


def check_size(columns: Sequence[Column], shape: Sequence[int]) -> None:
    """Refuse a table that is too large."""
    names = [column.name for column in columns]
    check_coefficients(prod(shape), f"The table over {names}", "Use fewer variables or states.")


def check_family(family: Family, method: str) -> None:
    """Refuse a family with too many parents, or whose smallest table is too large."""
    if len(family.parents) > _MAX_PARENTS:
        raise TooLargeError(
            f"{family.child.name!r} has {len(family.parents)} parents; method={method!r} takes "
            f"{_MAX_PARENTS}. Drop some."
        )
    check_size(family.columns, least_shape(family.columns))


def levels(column: Column) -> np.ndarray:
    """Return the position of each row's state or atom, or `SMOOTH`."""
    if column.states is not None:
        return column.codes
    found = np.full(len(column.values), SMOOTH)
    for position, atom in enumerate(column.recording.atoms):
        found[column.values == atom] = position
    return found


def strata(columns: Sequence[Column], count: int) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield each combination of the columns' levels that one of the `count` rows has, and its rows."""
    keys = np.array([levels(column) for column in columns], dtype=np.intp).reshape(len(columns), count)
    order = np.lexsort(keys) if len(columns) else np.arange(count)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(keys[:, order]).any(axis=0))):
        yield keys[:, rows[0]].tolist(), rows


def quantiles(values: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the values below which lie `shares` of the weight."""
    return np.quantile(values, shares, weights=weights, method="inverted_cdf")


def bic(log_likelihood: float, parameters: float, rows: float) -> float:
    """Return the Bayesian information criterion with pgmpy's sign: higher is better."""
    return float(log_likelihood - 0.5 * parameters * np.log(max(rows, 2.0)))


@dataclass(frozen=True, eq=False)
class Fit:
    """Coefficients, with the log-likelihood of their rows and the number that were free to vary."""

    coefs: np.ndarray
    log_likelihood: float
    parameters: int

    def bic(self, rows: float) -> float:
        """Return the BIC on that many rows."""
        return bic(self.log_likelihood, self.parameters, rows)


def report(family: Family, term: Term, parameters: int, **details: Any) -> dict[str, Any]:
    """Return `details` with the log-likelihood and BIC of `term` on the family's rows, in their own units."""
    total = 0.0
    for start in range(0, len(family.weights), BLOCK_ROWS):
        block = family.take(slice(start, start + BLOCK_ROWS))
        points = Points({column.name: column.values for column in block.columns})
        (values,) = restrict([term], points)
        assert isinstance(values, Term)
        total += float((block.weights * np.log(values.coefs)).sum())
    score = bic(total, parameters, family.weights.sum())
    return {**details, "parameters": parameters, "log_likelihood": total, "bic": score}


def finished(family: Family, term: Term, parameters: int, **details: Any) -> MoTBFCPD:
    """Return `term` as the CPD of the family's child, with its report."""
    cpd = MoTBFCPD(family.child.name, [term], [parent.name for parent in family.parents])
    cpd.details = report(family, term, parameters, **details)
    return cpd
