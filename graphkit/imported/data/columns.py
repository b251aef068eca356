"""One array of an `.npz`, `.npy` or `.h5`, read some rows at a time."""

import math
import os
import struct
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Protocol

import h5py
import numpy as np
from numpy.lib import format as npy

from graphkit.errors import InputError
from graphkit.formats.scratch import MAX_UNPACKED_BYTES
from graphkit.formats.space import require_space, size_text, temporary_folder, writing_in
from graphkit.notices import Notice, notify, progress
from graphkit.weights.hdf5 import datasets_in

_ANNOUNCED_BYTES = 10**8
_BLOCK_BYTES = 2**20
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of a zip member's name and extras


class Column(Protocol):
    """An array on disk whose rows can be read without loading all of it."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def rows(self, indices: np.ndarray) -> np.ndarray: ...

    def span(self, start: int, stop: int) -> np.ndarray:
        """Return rows `start` up to but excluding `stop` as [rows, ...], in one read."""


class _NpyColumn:
    """A column in an `.npy` file, or in the `member` of an `.npz` file.

    Rows are read at their offsets, because a memory map would count the whole file as resident.
    """

    def __init__(self, path: Path, member: zipfile.ZipInfo | None) -> None:
        self._path, self._member, self._lock = path, member, threading.Lock()
        self._file: IO[bytes] | None = None
        with self._stream() as file:
            read_header = (
                npy.read_array_header_1_0
                if npy.read_magic(file) == (1, 0)
                else npy.read_array_header_2_0
            )
            self.shape, self._by_column, self.dtype = read_header(file)
            self._start = file.tell()

    def rows(self, indices: np.ndarray) -> np.ndarray:
        file = self._opened()
        if self._by_column:
            return np.memmap(file, self.dtype, "r", self._start, self.shape, "F")[indices]
        size = row_bytes(self)
        content = b"".join(
            [os.pread(file.fileno(), size, self._start + i * size) for i in indices.tolist()]
        )
        return np.frombuffer(content, self.dtype).reshape(len(indices), *self.shape[1:])

    def span(self, start: int, stop: int) -> np.ndarray:
        if self._by_column:
            return self.rows(np.arange(start, stop))
        file, size = self._opened(), row_bytes(self)
        content = os.pread(file.fileno(), (stop - start) * size, self._start + start * size)
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def _stream(self) -> IO[bytes]:
        """Open the array's `.npy` bytes, header included, for reading from the start."""
        if self._member is None:
            return self._path.open("rb")
        with zipfile.ZipFile(self._path) as archive:
            return archive.open(self._member)

    def _opened(self) -> IO[bytes]:
        """Return the file to read rows from, opening it on first use."""
        with self._lock:
            if self._file is None:
                self._file = self._open()
                weakref.finalize(self, self._file.close)
            return self._file

    def _open(self) -> IO[bytes]:
        """Open a seekable file that holds the array, and set `_start` to its data's offset."""
        member = self._member
        if member and member.compress_type != zipfile.ZIP_STORED:
            return self._unpacked(member)
        file = self._path.open("rb")
        if member:
            lengths = _LOCAL_HEADER.unpack(
                os.pread(file.fileno(), _LOCAL_HEADER.size, member.header_offset)
            )
            self._start += member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        return file

    def _unpacked(self, member: zipfile.ZipInfo) -> IO[bytes]:
        """Decompress `member` to a temporary file, so that it has offsets, and return that file."""
        folder, size = temporary_folder(), member.file_size
        what = f"{member.filename} of {self._path}"
        if size > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{what} unpacks to {size_text(size)}, over the limit of "
                f"{size_text(MAX_UNPACKED_BYTES)}. Save it uncompressed, with numpy.savez."
            )
        require_space(folder, size, f"Unpacking {what}")
        blocks: Iterable[int] = range(0, size, _BLOCK_BYTES)
        if size >= _ANNOUNCED_BYTES:
            text = (
                f"{what} is compressed, so {size_text(size)} are unpacked to {folder} for as long "
                "as this command runs. TMPDIR chooses that folder; numpy.savez avoids it."
            )
            notify(Notice(text, warning=False))
            blocks = progress(blocks, f"Unpacking {size_text(size)} to {folder}")
        with writing_in(folder), self._stream() as stream:
            unpacked = tempfile.TemporaryFile(prefix="graphkit-")  # noqa: SIM115
            for _ in blocks:
                unpacked.write(stream.read(_BLOCK_BYTES))
            unpacked.flush()
        return unpacked


class _H5Column:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    def rows(self, indices: np.ndarray) -> np.ndarray:
        rising, places = np.unique(indices, return_inverse=True)
        return self._dataset[rising][places]

    def span(self, start: int, stop: int) -> np.ndarray:
        return self._dataset[start:stop]


class RaggedColumn:
    """An HDF5 data set [N] whose rows are lists of numbers, each of its own length.

    `dtype` is that of the numbers, and rows are read as object arrays that hold 1-D arrays.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape = dataset, dataset.shape
        self.dtype: np.dtype = h5py.check_vlen_dtype(dataset.dtype)

    def rows(self, indices: np.ndarray) -> np.ndarray:
        return np.fromiter((self._dataset[index] for index in indices.tolist()), object)

    def span(self, start: int, stop: int) -> np.ndarray:
        return self._dataset[start:stop]


def open_columns(path: Path, only: str) -> dict[str, Column]:
    """Return the arrays of an `.npz`, `.npy` or HDF5 file by name, without reading their data.

    `only` is the name to give the single array of an `.npy`.
    """
    if h5py.is_hdf5(path):
        file = h5py.File(path, "r", locking=False)
        numbers = datasets_in(file, path)  # this also refuses data that lies in other files
        return {name: _H5Column(dataset) for name, dataset in numbers.items()} | _h5_lists(file)
    if path.suffix.lower() == ".npy":
        return {only: _NpyColumn(path, None)}
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    return {member.filename.removesuffix(".npy"): _NpyColumn(path, member) for member in members}


def _h5_lists(file: h5py.File) -> dict[str, Column]:
    """Return the data sets of `file` that hold strings or lists of numbers, by their paths."""
    found: dict[str, Column] = {}

    def visit(key: str | bytes, item: Any) -> None:
        if not (isinstance(item, h5py.Dataset) and item.shape and isinstance(key, str)):
            return
        numbers = h5py.check_vlen_dtype(item.dtype)
        if h5py.check_string_dtype(item.dtype):
            found[key] = _H5Column(item)
        elif numbers is not None and numbers.kind in "biuf" and len(item.shape) == 1:
            found[key] = RaggedColumn(item)

    file.visititems(visit)
    return found


def is_pickled(column: Column) -> bool:
    """Return whether `column` holds Python objects that could only be read by running code."""
    return isinstance(column, _NpyColumn) and column.dtype.hasobject


def is_plain(column: Column) -> bool:
    """Return whether `column` holds numbers, in rows of one shape."""
    return column.dtype.kind in "biuf" and not isinstance(column, RaggedColumn)


def row_bytes(column: Column) -> int:
    """Return the bytes of one row. A string or a list of its own length counts as one value."""
    return math.prod(column.shape[1:]) * column.dtype.itemsize
