"""The functions of one variable that a coefficient axis stands for.

An axis is `states`, or a `basis`: B-`splines` for learned tables, and `cells` of node values for results.
`curves` and `moments` read a density on one, and `steps` the values that it is rounded to.
"""

from .basis import Basis, sparse_rows
from .cells import Cells, common_cells, common_recording, flat_axis, product_cells
from .curves import Curves
from .gauss import gauss_legendre, gauss_nodes, legendre_transform
from .moments import RARE, UnresolvedWarning, check_moment, has_moment, means, rough_moments
from .reals import Reals, Scale, Stretch
from .recording import REAL, ROUNDING_SD, Recording
from .splines import Splines
from .states import States
from .steps import narrow_steps, recorded_moments, rounding_shift

Axis = States | Basis

__all__ = [
    "RARE",
    "REAL",
    "ROUNDING_SD",
    "Axis",
    "Basis",
    "Cells",
    "Curves",
    "Reals",
    "Recording",
    "Scale",
    "Splines",
    "States",
    "Stretch",
    "UnresolvedWarning",
    "check_moment",
    "common_cells",
    "common_recording",
    "flat_axis",
    "gauss_legendre",
    "gauss_nodes",
    "has_moment",
    "legendre_transform",
    "means",
    "narrow_steps",
    "product_cells",
    "recorded_moments",
    "rough_moments",
    "rounding_shift",
    "sparse_rows",
]
