"""The zip archive: one JSON document and its arrays, written atomically and checked as it is read."""

import io
import json
import os
import shutil
import struct
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, TypeVar

import numpy as np
from networkx import NetworkXException

from .migrations import migrated
from .values import Decoder, Encoder

FORMAT, VERSION = "pgmpy_motbf", 3
_DOCUMENT = "model.json"
_NUMBERS = np.dtype("<f8")
# How zipfile, json, NumPy, networkx and our own constructors object to nonsense.
_DAMAGE = (
    *(zipfile.BadZipFile, struct.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError, NetworkXException),
)

Built = TypeVar("Built")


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
            document = migrated(document)
            arrays = [_array(archive, number) for number in range(len(archive.namelist()) - 1)]
            return build(**Decoder(document["shared"], arrays).fields(document["model"]))
