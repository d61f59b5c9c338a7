"""Finding the columns of a DataFrame that belong to the nodes."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

# The first rows in which a misplaced header is looked for.
_HEADER_ROWS = 10


def as_pandas(data: Any) -> Any:
    """Return a table or column of another library, such as polars, as pandas'; and anything else as it is."""
    return data.to_pandas() if hasattr(type(data), "to_pandas") else data


def as_frame(data: Any) -> pd.DataFrame:
    """Return a user's table as a pandas DataFrame."""
    if not isinstance(table := as_pandas(data), pd.DataFrame):
        raise TypeError(
            f"The data must be a pandas DataFrame, or a polars one, with a column a node; got {type(data).__name__}."
        )
    return table


def unmasked(chosen: Any, labels: Collection[Hashable], setting: str, among: Collection[Hashable]) -> Any:
    """Turn a boolean mask over the column `labels` into those of them that are `among` the nodes; keep names.

    Examples
    --------
    >>> unmasked([False, True, True], ["x", "ward", "note"], "discrete", among=["x", "ward"])
    ['ward']
    """
    flags = list(chosen) if isinstance(chosen, Collection) else []
    if not flags or not all(isinstance(flag, bool | np.bool_) for flag in flags):
        return chosen
    if len(flags) != len(labels):
        raise ValueError(
            f"{setting}= is a mask of length {len(flags)}, but the table has {len(labels)} columns. Give one "
            "truth value for each column, or a list of names."
        )
    return [label for label, flag in zip(labels, flags) if flag and label in among]


def read_each(
    read: Callable[[Hashable, Any], Any], columns: Mapping[Hashable, Any]
) -> tuple[dict[Hashable, Any], list[Exception]]:
    """Return ``read(name, column)`` for the columns that it accepts, and its errors for the others."""
    found, errors = {}, list[Exception]()
    for name, column in columns.items():
        try:
            found[name] = read(name, column)
        except (TypeError, ValueError) as error:
            errors.append(error)
    return found, errors


def refuse(errors: Sequence[Exception]) -> None:
    """Raise the errors of any columns as one, so that a table can be corrected in one go."""
    if len(errors) > 1:
        kinds = set(map(type, errors))
        kind = kinds.pop() if len(kinds) == 1 else ValueError
        raise kind("\n- ".join([f"{len(errors)} columns are refused.", *map(str, errors)]))
    if errors:
        raise errors[0]


def find_columns(
    data: pd.DataFrame, nodes: Collection[Hashable], required: bool
) -> dict[Hashable, pd.Series]:
    """Return the column of each node that has one.

    An absent column is an error if it is `required`, or if the table seems to hold it under a
    misread label.
    """
    labels = Counter(data.columns.tolist())
    absent = [node for node in nodes if node not in labels]
    if absent:
        known = set(nodes)
        _check_labels(data, absent, [label for label in labels if label not in known])
    if absent and required:
        raise ValueError(
            f"The table has no column for {listed(absent)}; its columns are {listed(labels, 12)}. "
            "Add or rename the column, or declare the node latent."
        )
    for node in nodes:
        if labels[node] > 1:
            raise ValueError(f"The table has several columns called {node!r}. Keep one or rename them.")
    # A label may equal a node and be of another type, as 1 and True are.
    spelt = {label: label for label in labels}
    return {node: data[spelt[node]] for node in nodes if node in labels}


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
        top = data.head(_HEADER_ROWS)
        cells = {folded(cell) for cell in top.to_numpy().ravel() if isinstance(cell, str)}
        if cells & wanted.keys():
            raise ValueError(
                f"The table has no column for {listed(absent)}, but its first rows hold such names. "
                "Skip the lines above the header with pandas.read_csv(..., skiprows=)."
            )
