"""Potentials and conditional distributions."""

from .cpd import MoTBFCPD
from .factor import MoTBFFactor

__all__ = ["MoTBFCPD", "MoTBFFactor"]
