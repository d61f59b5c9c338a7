"""Users' tables: typing them for a fit, reading them against a model, and writing them back."""

from .coding import decode, encode, frame
from .columns import Column, Family, continuous_columns
from .rows import equal_rows
from .table import Table, read_table

__all__ = [
    "Column",
    "Family",
    "Table",
    "continuous_columns",
    "decode",
    "encode",
    "equal_rows",
    "frame",
    "read_table",
]
