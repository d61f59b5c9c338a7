"""The zip archive of one JSON document and its arrays, written atomically and checked as it is read.

In the document, a value of a type that JSON lacks is an object with one key, which names the type.
"""

import io
import json
import os
import shutil
import struct
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import isfinite, prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from networkx import NetworkXException

from .records import BY_NAME, record_of

FORMAT, VERSION = "pgmpy_motbf", 3
_DOCUMENT = "model.json"
_NUMBERS = np.dtype("<f8")
# How zipfile, json, NumPy, networkx and our own constructors object to nonsense.
_DAMAGE = (
    *(zipfile.BadZipFile, struct.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError, NetworkXException),
)
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_SCALARS = {
    name: np.dtype(name).type for name in (*_INTEGERS, "float16", "float32", "float64", "bool", "str")
}

Built = TypeVar("Built")


def write(path: str | os.PathLike, content: Mapping[str, Any]) -> None:
    """Write named values to a file. If that fails, whatever was at `path` stays."""
    encoder = Encoder()
    model = encoder.fields(content)
    document = {"format": FORMAT, "version": VERSION, "shared": encoder.shared, "model": model}
    with _replacing(Path(path).resolve()) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(encoder.arrays):
            numbers = np.asarray(array, _NUMBERS, "C")
            with archive.open(zipfile.ZipInfo(_member(number)), "w") as member:
                np.lib.format.write_array(member, numbers, (1, 0), allow_pickle=False)


def read(path: str | os.PathLike, build: Callable[..., Built]) -> Built:
    """Return what `build` makes of the named values in a file, or say what is wrong with it."""
    name = repr(os.fspath(path))
    foreign = ValueError(
        f"{name} is not a model that HybridBayesianNetwork.save wrote. If it is in one of pgmpy's formats, "
        "read it with pgmpy and convert it with HybridBayesianNetwork.from_pgmpy."
    )
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise foreign
        with _reporting_damage(name):
            archive, document = zipfile.ZipFile(file), None
            if _DOCUMENT in archive.namelist():
                _check_sizes(archive, os.fstat(file.fileno()).st_size)
                document = json.loads(archive.read(_DOCUMENT))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise foreign
        version = document.get("version")
        if isinstance(version, int) and version > VERSION:
            raise ValueError(
                f"{name} is in format {version}, which is newer than the {VERSION} that this release reads. "
                "Upgrade pgmpy_motbf."
            )
        with _reporting_damage(name):
            if version not in range(1, VERSION + 1):
                raise ValueError(f"there is no format {version!r}")
            if version == 1:
                _upgrade_format_1(document["model"])
            arrays = [_array(archive, number) for number in range(len(archive.namelist()) - 1)]
            decoder = Decoder(arrays, _shared_values(document["shared"], arrays))
            return build(**decoder.fields(document["model"]))


def _upgrade_format_1(model: dict[str, Any]) -> None:
    """Drop what can be worked out again: the tables of linear Gaussians, and the second copy of converted ones."""
    del model["projections"]
    for cpd in model["cpds"]:
        cpd.get("MoTBFCPD", {}).pop("shadow", None)


def _member(number: int) -> str:
    return f"arrays/{number}.npy"


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new file that takes the place of `path` once it is whole and on the disk."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{str(path)!r} is a directory or a device; give the name of a file.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path.name!r}: there is no directory {str(path.parent)!r}.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _array(archive: zipfile.ZipFile, number: int) -> np.ndarray:
    """Read an array, whose declared shape must be that of the bytes that are there."""
    content = archive.read(_member(number))
    header = io.BytesIO(content)
    np.lib.format.read_magic(header)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(header)
    if fortran or dtype != _NUMBERS or prod(shape) * _NUMBERS.itemsize != len(content) - header.tell():
        raise ValueError(f"{_member(number)} does not hold the float64 array of shape {shape} that it should")
    return np.frombuffer(content, _NUMBERS, offset=header.tell()).reshape(shape).astype(float)


def _check_sizes(archive: zipfile.ZipFile, size: int) -> None:
    """Refuse members that would take more memory than the file has bytes."""
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its members are compressed, and `save` stores them as they are")
    if sum(max(member.file_size, member.compress_size) for member in members) > size:
        raise ValueError("its members are said to be larger than the file")


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(
            f"{name} is truncated or damaged ({cause}). Restore it, or save it again."
        ) from error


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
        if (
            isinstance(value, np.generic)
            and (name := "str" if kind is np.str_ else value.dtype.name) in _SCALARS
        ):
            return {name: self.encode(value.item())}
        is_array = kind is np.ndarray and value.dtype == float
        # Nodes with one distribution hold views of one array.
        key = (value.ctypes.data, value.shape, value.strides) if is_array else id(value)
        if key not in self._seen:
            if is_array:
                encoded = {"array": self._array(value)}
            else:
                record = record_of(value)
                encoded = {record.kind.__name__: self.fields(record.fields(value))}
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


def _shared_values(entries: Sequence[Any], arrays: Sequence[np.ndarray]) -> list[Any]:
    """Decode the shared list. Only terms refer to others, and never to terms, so a small file cannot nest deeply."""
    is_term = [{"Term", "Total"} >= entry.keys() for entry in entries]
    first = Decoder(arrays, [])
    second = Decoder(arrays, [None if term else first.decode(entry) for entry, term in zip(entries, is_term)])
    return [
        second.decode(entry) if term else value for entry, term, value in zip(entries, is_term, second.shared)
    ]


class Decoder(NamedTuple):
    """Turns what an `Encoder` wrote back into values. It can build only the types that are listed here."""

    arrays: Sequence[np.ndarray]
    shared: Sequence[Any]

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
            return self.shared[content]
        if name == "array":
            return self.arrays[content["number"]].transpose(content["transpose"])
        if name == "float":
            return float(content)
        if name in _COLLECTIONS or name == "dict":
            return _COLLECTIONS.get(name, dict)(map(self.decode, content))
        if name in _SCALARS:
            return _SCALARS[name](self.decode(content))
        if name not in BY_NAME:
            raise ValueError(f"it holds a value of the unknown type {name!r}")
        return BY_NAME[name].build(**self.fields(content))
