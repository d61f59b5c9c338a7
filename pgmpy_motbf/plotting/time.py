"""The pictures of a network in time."""

from . import plot_band, plot_shares, plot_slices

__all__ = ["plot_band", "plot_shares", "plot_slices"]
