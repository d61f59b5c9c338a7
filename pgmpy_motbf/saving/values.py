"""Values as JSON, with their types. What JSON lacks is an object with one key, which names the type."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np

from .records import BY_NAME, record_of

_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_SCALARS = {
    name: np.dtype(name).type for name in (*_INTEGERS, "float16", "float32", "float64", "bool", "str")
}


class Encoder:
    """Turns values into JSON.

    Attributes
    ----------
    shared : list
        Arrays, axes and terms, which values refer to by position and which are thus written once.
    arrays : list of ndarray
        The numbers of each array, with its axes in the order that they have in memory.

    Examples
    --------
    >>> Encoder().encode([("x", 1), np.int8(2), float("inf")])
    [{'tuple': ['x', 1]}, {'int8': 2}, {'float': 'inf'}]
    """

    def __init__(self) -> None:
        self.shared: list[Any] = []
        self.arrays: list[np.ndarray] = []
        # Holding the value keeps its address from being given to another.
        self._seen: dict[Any, tuple[int, Any]] = {}

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Encode each of some named values."""
        return {name: self.encode(value) for name, value in values.items()}

    def encode(self, value: Any) -> Any:
        """Encode a value, or refuse one that would not come back as it is."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if isfinite(value) else {"float": str(value)}
        if kind is list:
            return [self.encode(item) for item in value]
        if kind in _COLLECTIONS.values():
            items = value if kind is tuple else sorted(value, key=repr)
            return {kind.__name__: self.encode(list(items))}
        if kind is dict:
            return {"dict": self.encode([list(pair) for pair in value.items()])}
        if isinstance(value, np.generic) and (name := _scalar_name(value)) in _SCALARS:
            return {name: self.encode(value.item())}
        is_array = kind is np.ndarray and value.dtype == float
        # Nodes with one distribution hold views of one array.
        key = (value.ctypes.data, value.shape, value.strides) if is_array else id(value)
        if key not in self._seen:
            if is_array:
                encoded = {"array": self._array(value)}
            else:
                record = record_of(value)
                encoded = {record.name: self.fields(record.fields(value))}
                if not record.shared:
                    return encoded
            self._seen[key] = len(self.shared), value
            self.shared.append(encoded)
        return {"shared": self._seen[key][0]}

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        # The order in memory decides the order of sums, and with it their last bits.
        order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
        self.arrays.append(array.transpose(order))
        return {"number": len(self.arrays) - 1, "transpose": np.argsort(order).tolist()}


def _scalar_name(value: np.generic) -> str:
    return "str" if isinstance(value, np.str_) else value.dtype.name


class Decoder:
    """Turns what an `Encoder` wrote back into values. It can build only the types that are listed here."""

    def __init__(self, shared: Sequence[Any], arrays: Sequence[np.ndarray]) -> None:
        self._arrays = arrays
        self._shared: list[Any] = []
        # Only terms refer to others, and never to terms, so a small file cannot nest into a huge value.
        is_term = [{"Term", "Total"} >= encoded.keys() for encoded in shared]
        for terms in False, True:
            self._shared = [
                self.decode(encoded) if term is terms else self._shared[at] if terms else None
                for at, (encoded, term) in enumerate(zip(shared, is_term))
            ]

    def fields(self, encoded: Mapping[str, Any]) -> dict[str, Any]:
        """Decode each of some named values."""
        return {name: self.decode(value) for name, value in encoded.items()}

    def decode(self, encoded: Any) -> Any:
        """Decode a value."""
        if isinstance(encoded, list):
            return [self.decode(item) for item in encoded]
        if not isinstance(encoded, dict):
            return encoded
        ((name, content),) = encoded.items()
        if name == "shared":
            return self._shared[content]
        if name == "array":
            return self._arrays[content["number"]].transpose(content["transpose"])
        if name == "float":
            return float(content)
        if name in _COLLECTIONS or name == "dict":
            return _COLLECTIONS.get(name, dict)(map(self.decode, content))
        if name in _SCALARS:
            return _SCALARS[name](self.decode(content))
        if name not in BY_NAME:
            raise ValueError(f"it holds a value of the unknown type {name!r}")
        return BY_NAME[name].build(**self.fields(content))
