"""A table is its own law."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ..bases import Basis, Cells, Curves, Splines, States
from ..engine import ROWS, Integrator, Points, Term, Terms, condition, restrict
from ..factors.sampling import draw_child
from .families import Kind
from .laws import Law, Values

# Rows whose distributions are held at once.
_BLOCK_ROWS = 8192
# Measured nanoseconds of a density and of a draw.
_STATE_COSTS, _NUMBER_COSTS = (40.0, 40.0), (200.0, 1500.0)


@dataclass(eq=False)
class TableLaw(Law):
    """The law of a learned CPD, or of one that is written as polynomials.

    Examples
    --------
    >>> ramp = TableLaw("x", (), [Term(("x",), (Splines([0, 1], 1),), np.array([0.0, 2.0]))], Integrator())
    >>> ramp.quantile(np.zeros(1), {}) ** 2
    array([0.5])
    """

    variable: Hashable
    parents: tuple[Hashable, ...]
    terms: Terms
    integrator: Integrator

    def __post_init__(self) -> None:
        self.axis = self.terms[-1].axes[0]
        self.kind = Kind.STATES if isinstance(self.axis, States) else Kind.DENSITY
        self.cost, self.draw_cost = _STATE_COSTS if self.kind is Kind.STATES else _NUMBER_COSTS

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return self.terms[-1].positive

    def _evaluate(self, function: Callable[..., np.ndarray], given: Values, *x: Any) -> np.ndarray:
        """Call ``function(parents, *x)`` by blocks. A draw that has failed is NaN, which a table cannot take."""

        def on_block(points: Values, count: int, *block: np.ndarray) -> np.ndarray:
            return function({v: np.nan_to_num(values) for v, values in points.items()}, *block)

        return self._by_blocks(on_block, _BLOCK_ROWS, given, *x)

    def coefficients(self, points: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """Return the (row, function) coefficients of the variable; one row serves all if it has no parents."""
        terms = restrict(self.terms, Points(points))
        term = terms[0] if len(terms) == 1 else self.integrator.contract(terms, [self.variable])
        assert isinstance(term, Term)
        return term.coefs if ROWS in term.variables else term.coefs[None]

    def log_density(self, x: Any, given: Values) -> Any:
        def logs(points: dict, x: np.ndarray) -> Any:
            left, scale = condition(self.terms, Points({**points, self.variable: np.nan_to_num(x)}))
            return scale + (self.integrator.integrate(left).log_total if left else 0.0)

        return self._evaluate(logs, given, x)

    def probabilities(self, given: Values) -> np.ndarray:
        return self._evaluate(lambda points: np.maximum(self.coefficients(points).T, 0.0), given)

    def score(self, x: Any, given: Values) -> Any:
        def scores(points: dict, x: np.ndarray) -> np.ndarray:
            basis, coefs = self._unrounded[-1].axes[0], self.coefficients(points)
            assert isinstance(basis, Basis)
            # Past a parent's domain there is no distribution.
            defined = coefs @ basis.integrals > 0
            curves = Curves.of(basis, np.where(defined[:, None], coefs, 1.0))
            below, above = curves.cdf(x), curves.sf(x)
            return np.where(defined, np.where(below < 0.5, ndtri(below), -ndtri(above)), np.nan)

        return self._evaluate(scores, given, x)

    def quantile(self, scores: Any, given: Values) -> Any:
        def values(points: dict, scores: np.ndarray) -> np.ndarray:
            assert isinstance(self.axis, Basis)
            return Curves.quantiles_of(
                self.axis, self.coefficients(points), ndtr(-np.abs(scores)), scores > 0
            )

        return self._evaluate(values, given, scores)

    @cached_property
    def _unrounded(self) -> Terms:
        """The terms without the recording unit: queries give children the value before rounding."""
        *links, last = self.terms
        axis = last.axes[0]
        if isinstance(axis, States) or not axis.recording.unit:
            return self.terms
        assert isinstance(last, Term) and isinstance(axis, Splines | Cells)
        recording = replace(axis.recording, unit=0.0)
        real = (
            Splines(axis.knots, axis.degree, (axis.lower, axis.upper), recording)
            if isinstance(axis, Splines)
            else Cells(axis.edges, axis.order, axis.rates, recording)
        )
        return [*links, Term(last.variables, (real, *last.axes[1:]), last.coefs)]

    def draw(self, given: Values, count: int, rng: np.random.Generator) -> np.ndarray:
        return draw_child(self._unrounded, given, count, rng)
