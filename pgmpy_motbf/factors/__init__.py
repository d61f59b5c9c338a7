"""Potentials and conditional distributions.

Start at `factor` and `cpd`, the two classes. `distribution` has their statistical methods and `tabular` those of
pgmpy's tables; the other files are the functions behind them.
"""

from .cpd import MoTBFCPD
from .factor import MoTBFFactor

__all__ = ["MoTBFCPD", "MoTBFFactor"]
