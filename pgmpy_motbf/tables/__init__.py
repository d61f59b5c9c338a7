"""Users' tables: typing them for a fit, reading them against a model, and writing them back."""

from .coding import decode, encode, frame
from .columns import Column, Family
from .table import Table, read_table

__all__ = ["Column", "Family", "Table", "decode", "encode", "frame", "read_table"]
