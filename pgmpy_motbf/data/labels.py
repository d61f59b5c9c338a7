"""Finding the columns of a DataFrame that belong to the nodes."""

import unicodedata
from collections.abc import Collection, Hashable
from typing import Any

import pandas as pd


def find_columns(data: Any, nodes: Collection[Hashable], required: bool) -> dict[Hashable, pd.Series]:
    """Return the column of each node that has one.

    An absent column is an error if it is `required`, or if the table seems to hold it under a
    misread label.
    """
    if not isinstance(data, pd.DataFrame):
        raise TypeError(
            f"The data must be a pandas DataFrame with a column a node; got {type(data).__name__}."
        )
    positions: dict[Hashable, list[int]] = {}
    for position, label in enumerate(data.columns.tolist()):
        positions.setdefault(label, []).append(position)
    absent = [node for node in nodes if node not in positions]
    if absent:
        known = set(nodes)
        _check_labels(data, absent, [label for label in positions if label not in known])
    if absent and required:
        raise ValueError(
            f"The table has no column for {listed(absent)}; its columns are {listed(positions, 12)}. "
            "Add or rename the column, or declare the node latent."
        )
    columns = {}
    for node in nodes:
        for position in positions.get(node, ()):
            if node in columns:
                raise ValueError(f"The table has several columns called {node!r}. Keep one or rename them.")
            columns[node] = data.iloc[:, position]
    return columns


def listed(items: Collection[Any], most: int = 5) -> str:
    """Show the first few items in a message."""
    shown = ", ".join(repr(item) for item, _ in zip(items, range(most)))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def folded(value: Any) -> str:
    """Spell a label or a state without regard to letter case, stray spaces or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).split()).casefold()


def _check_labels(data: pd.DataFrame, absent: list[Hashable], spare: list[Hashable]) -> None:
    """Refuse a table in which an absent node hides behind one of the `spare` labels."""
    wanted = {folded(node): node for node in absent}
    for label in spare:
        if folded(label) in wanted:
            node = wanted[folded(label)]
            raise ValueError(
                f"The table has no column {node!r}, but it has {label!r}. Rename that column with "
                f"data.rename(columns={{{label!r}: {node!r}}}), or drop it if it is something else."
            )
        for separator in ";\t|,":
            parts = {folded(part.strip('"')) for part in str(label).split(separator)}
            if isinstance(label, str) and len(spare) == data.shape[1] and parts & wanted.keys():
                raise ValueError(
                    f"The table has no column for {listed(absent)}, but it has one called {label!r}. "
                    f"Read the file with pandas.read_csv(..., sep={separator!r})."
                )
    if len(spare) == data.shape[1]:
        top = data.head(10)
        cells = {folded(cell) for cell in top.to_numpy().ravel() if isinstance(cell, str)}
        if cells & wanted.keys():
            raise ValueError(
                f"The table has no column for {listed(absent)}, but its first rows hold such names. "
                "Skip the lines above the header with pandas.read_csv(..., skiprows=)."
            )
