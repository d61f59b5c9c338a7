"""A look at how a table's columns will be typed, before any fit."""

from .data import read_table

__all__ = ["read_table"]
