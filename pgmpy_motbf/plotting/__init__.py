"""Pictures of factors and networks. Importing this loads matplotlib, so it is imported only when used."""

from .bars import plot_tornado, plot_waterfall
from .factor import plot_factor
from .fit import NodeFit, plot_fits
from .monitors import Monitor
from .network import check_size, plot_network
from .words import finding

__all__ = [
    "Monitor",
    "NodeFit",
    "check_size",
    "finding",
    "plot_factor",
    "plot_fits",
    "plot_network",
    "plot_tornado",
    "plot_waterfall",
]
