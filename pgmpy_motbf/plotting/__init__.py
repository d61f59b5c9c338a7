"""Pictures of factors and networks. Importing this loads matplotlib, so it is imported only when used."""

from .factor import plot_factor

__all__ = ["plot_factor"]
