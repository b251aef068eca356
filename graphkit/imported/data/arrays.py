"""`.npz`, `.npy` and `.h5` arrays whose first axis is the example. None is loaded whole."""

import math
import os
import re
import struct
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mode
from typing import IO, Any, Protocol

import h5py
import numpy as np
from numpy.lib import format as npy

from graphkit.data.dataset import Arrays, Example, field_name, spread
from graphkit.errors import InputError, name_some
from graphkit.formats.sizes import require_plausible
from graphkit.formats.space import require_space, size_text, temporary_folder, writing_in
from graphkit.imported.data.table import VALIDATION, Fields, Found, Table, field_like
from graphkit.notices import Notice, notify, progress
from graphkit.weights.hdf5 import datasets_in

MAX_ROWS = 500_000_000  # each epoch's order takes 8 bytes a row
MAX_UNPACKED_BYTES = 100 * 10**9  # of one array of a compressed .npz

_ANNOUNCED_BYTES = 10**8
_BLOCK_BYTES, _CHECKED_BLOCKS = 2**20, 256
_WORDS = "|".join(["train", *VALIDATION])
_SPLIT = re.compile(rf"({_WORDS})_(.+)|(.+)_({_WORDS})")
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of a zip member's name and extras
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, KeyError, struct.error)


class Column(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype

    def rows(self, indices: np.ndarray) -> np.ndarray: ...

    def span(self, start: int, stop: int) -> np.ndarray:
        """The rows from `start` up to `stop`, in one read."""


class _NpyColumn:
    """Reads rows at their offsets. A memory map would count the whole file as resident."""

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
        size = _row_bytes(self)
        content = b"".join(
            [os.pread(file.fileno(), size, self._start + i * size) for i in indices.tolist()]
        )
        return np.frombuffer(content, self.dtype).reshape(len(indices), *self.shape[1:])

    def span(self, start: int, stop: int) -> np.ndarray:
        if self._by_column:
            return self.rows(np.arange(start, stop))
        file, size = self._opened(), _row_bytes(self)
        content = os.pread(file.fileno(), (stop - start) * size, self._start + start * size)
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def _stream(self) -> IO[bytes]:
        if self._member is None:
            return self._path.open("rb")
        with zipfile.ZipFile(self._path) as archive:
            return archive.open(self._member)

    def _opened(self) -> IO[bytes]:
        with self._lock:
            if self._file is None:
                self._file = self._open()
                weakref.finalize(self, self._file.close)
            return self._file

    def _open(self) -> IO[bytes]:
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
        """A compressed stream has no offsets, so it is unpacked once, to disk."""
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


class ArrayTable(Table):
    kind = "arrays"

    def __init__(self, path: Path, columns: Mapping[str, Column]) -> None:
        self._path, self._columns = path, columns
        self.fields = {name: field_like(c.shape[1:], c.dtype) for name, c in columns.items()}
        # That of most arrays, or else of the largest.
        by_size = sorted(columns.values(), key=lambda column: -math.prod(column.shape))
        self._length = mode(column.shape[0] for column in by_size)
        for name, column in columns.items():
            require_plausible(path, name, column.shape, column.shape[0] * _row_bytes(column))
        if self._length > MAX_ROWS:
            raise InputError(
                f"{path} has {self._length:,} rows, over the limit of {MAX_ROWS:,}. Check that "
                "the first axis of each array is the example, or train on a part."
            )

    def require(self, wanted: Fields) -> None:
        """Others, such as a list of class names, may have any length."""
        if any(
            self._columns[name].shape[0] != len(self) for name in wanted if name in self._columns
        ):
            lengths = name_some((f"{name} {c.shape[0]}" for name, c in self._columns.items()), 8)
            raise InputError(
                f"The arrays of {self._path} differ in length ({lengths}). The first axis of each "
                "must be the example."
            )

    def __len__(self) -> int:
        return self._length

    def name(self, index: int) -> str:
        return f"{self._path}, row {index}"

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        return {name: rows[0] for name, rows in self.batch(np.array([index]), wanted).items()}

    def batch(self, indices: np.ndarray, wanted: Fields) -> Arrays:
        with _reading(self._path):
            return {
                name: self._columns[name].rows(indices) for name in wanted if name in self._columns
            }

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        """Of each array's values, in blocks: all, or `_CHECKED_BLOCKS` of them evenly spread."""
        if not isinstance(rows, range):
            return super().checksum(rows, wanted)
        checksum = len(rows) % 2**32
        for name in sorted(self._columns.keys() & wanted.keys()):
            column = self._columns[name]
            size = max(_row_bytes(column), 1)
            starts = rows[:: max(_BLOCK_BYTES // size, 1)]
            most = max(_CHECKED_BLOCKS * _BLOCK_BYTES // max(size, _BLOCK_BYTES), 1)
            for start in (starts[block] for block in spread(len(starts), most)):
                with _reading(self._path):
                    values = column.span(start, min(start + starts.step, rows.stop))
                checksum = zlib.crc32(values.tobytes(), checksum)
        return checksum


def open_arrays(path: Path, only: str) -> Found:
    """`only` names the array of an `.npy`. Names such as `x_train` and `x_test` make two splits."""
    try:
        columns = {
            field_name(n): c
            for n, c in _columns(path, only).items()
            if c.shape and c.dtype.kind in "biuf"
        }
    except _DAMAGE as error:
        raise _damaged(path) from error
    if not columns:
        raise InputError(
            f"{path} holds no array of numbers with an axis for the examples. Lists of unequal "
            "arrays are stored as pickles, which are not read: pad them to one shape."
        )
    splits: dict[str, dict[str, Column]] = {}
    for name, column in columns.items():
        if match := _SPLIT.fullmatch(name):
            splits.setdefault(match[1] or match[4], {})[match[2] or match[3]] = column
    val = next((splits[s] for s in VALIDATION if s in splits), None)
    if "train" in splits and val and val.keys() == splits["train"].keys():
        return Found(ArrayTable(path, splits["train"]), ArrayTable(path, val))
    return Found(ArrayTable(path, columns))


def _columns(path: Path, only: str) -> dict[str, Column]:
    if h5py.is_hdf5(path):
        datasets = datasets_in(h5py.File(path, "r", locking=False), path)
        return {name: _H5Column(dataset) for name, dataset in datasets.items()}
    if path.suffix.lower() == ".npy":
        return {only: _NpyColumn(path, None)}
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    return {member.filename.removesuffix(".npy"): _NpyColumn(path, member) for member in members}


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged, or is not an .npz, .npy or .h5. Write or copy it again.")


def _row_bytes(column: Column) -> int:
    return math.prod(column.shape[1:]) * column.dtype.itemsize


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise _damaged(path) from error
