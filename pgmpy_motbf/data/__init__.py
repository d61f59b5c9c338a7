"""Users' tables: typing them for a fit, reading them against a model, and writing them back.

`columns` defines what other packages get. For a fit, `table.read_table` finds the columns (`labels`) and their
distinct values (`levels`), types those (`kinds`, `rounding`), and weighs and orders the rows (`rows`). For a fitted
model, `coding` reads and writes cells by the model's types.
"""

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
