"""The functions of one variable that a coefficient axis stands for."""

from .basis import Basis, sparse_rows
from .cells import Cells, common_cells, common_recording, product_cells
from .gauss import gauss_legendre, gauss_nodes, legendre_transform
from .recording import REAL, Recording
from .splines import Splines
from .states import States

Axis = States | Basis

__all__ = [
    "REAL",
    "Axis",
    "Basis",
    "Cells",
    "Recording",
    "Splines",
    "States",
    "common_cells",
    "common_recording",
    "gauss_legendre",
    "gauss_nodes",
    "legendre_transform",
    "product_cells",
    "sparse_rows",
]
