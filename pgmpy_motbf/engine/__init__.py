"""Exact integration of a product of terms, as a tensor contraction.

Read `terms` and `restrict` for what is integrated, and then `integrator`, which takes three steps:

1. `compiler` gives each continuous variable a quadrature rule (`rules`), and `layout` labels the axes.
2. `search` finds an elimination `order`, and the `plan` of pairwise products that follows it.
3. `program` runs the plan on numbers, in forward and backward `passes` whose steps are each a `contraction`.

Where the exact rule is slow, `refinement` repeats these with fewer nodes. `traceback` draws from a finished pass.
Small discrete tables need none of this, and go straight to `buckets`.
"""

from .integrator import Integrator, posterior_job
from .layout import Job, Order
from .restrict import Points, condition, restrict, row_design, scaled
from .terms import (
    ROW_AXIS,
    ROWS,
    Hidden,
    Term,
    Terms,
    Total,
    along,
    axes_by_variable,
    index_axis,
    take_rows,
    visible,
)

__all__ = [
    "ROWS",
    "ROW_AXIS",
    "Hidden",
    "Integrator",
    "Job",
    "Order",
    "Points",
    "Term",
    "Terms",
    "Total",
    "along",
    "axes_by_variable",
    "condition",
    "index_axis",
    "posterior_job",
    "restrict",
    "row_design",
    "scaled",
    "take_rows",
    "visible",
]
