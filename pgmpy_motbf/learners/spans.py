"""What the paper's methods share: each variable's bounded interval, strata of rows with equal states, and BIC."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..bases import Recording
from ..data import Column, Family, continuous_columns
from ..engine import Points, Term, restrict
from ..factors import MoTBFCPD
from ..limits import TooLargeError, check_coefficients
from .auto.sample import atom_codes

SMOOTH = -1
"""The level of a value that has a density, and is neither a state nor an atom."""

BLOCK_ROWS = 10_000
"""Rows that are evaluated at once, which bounds the memory."""

_MAX_PARENTS = 30
# The share of the data's range that is added at each end, so that no row lies on the boundary.
_LEAST_MARGIN = 0.02


@dataclass(frozen=True)
class Span:
    """The interval that holds a variable's density; its atoms may lie outside.

    Attributes
    ----------
    step : float
        The unit to which the values were rounded, as a share of the width; or 0.
    """

    lower: float
    upper: float
    recording: Recording
    step: float

    @property
    def width(self) -> float:
        """The length of the interval."""
        return self.upper - self.lower

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Map the interval to [0, 1]."""
        return np.clip((x - self.lower) / self.width, 0.0, 1.0)

    def affordable(self, size: int) -> int:
        """Return `size`, or the number of rounding steps if that is less: the data show nothing finer."""
        return max(1, min(size, round(1 / self.step))) if self.step else size


Spans = Mapping[Hashable, Span]


def find_spans(families: Iterable[Family]) -> Spans:
    """Return the span of each continuous variable, over all the families that hold it."""
    return {column.name: _span(column, weights.sum()) for column, weights in continuous_columns(families)}


def _span(column: Column, rows: float) -> Span:
    """Return the declared domain where it is finite, and else the range of the values with a margin."""
    recording, resolution, domain, values = column.recording, column.resolution, column.domain, column.values
    smooth = values[column.smooth]
    least, most = (smooth.min(), smooth.max()) if len(smooth) else (values.min(), values.max())
    # A uniform sample falls short of each end by about its range over its size.
    margin = (most - least) * max(_LEAST_MARGIN, 1 / (rows + 1))
    if not recording.unit:
        margin = max(margin, resolution / 2) or 5e-4 * (abs(least) or 1.0)
    floor = 0.0 if domain[0] == -np.inf and values.min() >= 0 and domain[1] > 0 else domain[0]
    lower, upper = np.where(np.isfinite(domain), domain, [max(least - margin, floor), most + margin])
    if recording.unit:
        lower, upper = recording.boundary(lower, inclusive=False), recording.boundary(upper, inclusive=True)
        # Density on an atom's own step would be recorded as the atom.
        ends = recording.round(np.array([lower + recording.unit / 2, upper - recording.unit / 2]))
        taken = np.isin(ends, recording.atoms) * recording.unit
        if len(smooth):
            lower, upper = lower + taken[0], upper - taken[1]
        lower, upper = max(lower, floor), min(upper, domain[1])
    elif lower >= upper:
        lower -= 2 * margin
    return Span(float(lower), float(upper), recording, float(resolution / (upper - lower)))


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
    return column.codes if column.states else atom_codes(column.values, column.recording.atoms) - 1


def strata(columns: Sequence[Column], count: int) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield each combination of the columns' levels that one of the `count` rows has, and its rows."""
    keys = np.array([levels(column) for column in columns], dtype=np.intp).reshape(len(columns), count)
    order = np.lexsort(keys) if len(columns) else np.arange(count)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(keys[:, order]).any(axis=0))):
        yield keys[:, rows[0]].tolist(), rows


def quantiles(values: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return weighted quantiles, each of which is one of the values."""
    return np.quantile(values, probabilities, weights=weights, method="inverted_cdf")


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


def as_cpd(family: Family, term: Term, parameters: int, **details: Any) -> MoTBFCPD:
    """Return `term` as the CPD of the family's child, with its report."""
    cpd = MoTBFCPD(family.child.name, [term], [parent.name for parent in family.parents])
    cpd.details = report(family, term, parameters, **details)
    return cpd
