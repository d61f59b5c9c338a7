"""Users' tables: typing them for a fit, reading them against a model, and writing them back."""

from .coding import decode, dtype_name, encode, frame, in_dtype
from .columns import Column, Family, continuous_columns
from .labels import as_frame, as_pandas
from .rows import equal_rows
from .table import Table, read_table

__all__ = [
    "Column",
    "Family",
    "Table",
    "as_frame",
    "as_pandas",
    "continuous_columns",
    "decode",
    "dtype_name",
    "encode",
    "equal_rows",
    "frame",
    "in_dtype",
    "read_table",
]
