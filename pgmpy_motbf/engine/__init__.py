"""Exact integration of a product of terms, as a tensor contraction."""

from .integrator import Integral, Integrator, Marginals
from .restrict import Points, condition, restrict, row_design, scaled
from .terms import ROW_AXIS, ROWS, Hidden, Term, Terms, Total, along, axes_by_variable, index_axis

__all__ = [
    "ROWS",
    "ROW_AXIS",
    "Hidden",
    "Integral",
    "Integrator",
    "Marginals",
    "Points",
    "Term",
    "Terms",
    "Total",
    "along",
    "axes_by_variable",
    "condition",
    "index_axis",
    "restrict",
    "row_design",
    "scaled",
]
