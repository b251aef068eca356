"""`.npz`, `.npy` and `.h5` arrays whose first axis is the example. None is loaded whole."""

import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mode

import numpy as np

from graphkit.data.dataset import Arrays, Example, field_name, spread
from graphkit.data.strings import stable_bytes
from graphkit.errors import InputError, name_some
from graphkit.formats.sizes import require_plausible
from graphkit.imported.data.columns import (
    Column,
    RaggedColumn,
    is_pickled,
    is_plain,
    open_columns,
    row_bytes,
)
from graphkit.imported.data.table import VALIDATION, Fields, Table, TableSplits, field_like
from graphkit.notices import warn

MAX_ROWS = 500_000_000  # each epoch's order takes 8 bytes a row

_BLOCK_BYTES, _CHECKED_BLOCKS = 2**20, 256
_LIKELY_ROW_BYTES = 2**12  # of a string or a list, whose size the file does not state
_WORDS = "|".join(["train", *VALIDATION])
_SPLIT = re.compile(rf"({_WORDS})_(.+)|(.+)_({_WORDS})")
_PICKLES = (
    "NumPy stores objects and lists of unequal arrays as pickles, which are not read. Save text "
    "with dtype=str, and lists as .jsonl or as a variable-length data set of an .h5."
)
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, KeyError, struct.error)


class ArrayTable(Table):
    """A table with one field for each array in `columns`, which come from the file `path`.

    `split` is the name of the file's split that they are, if it has several.
    """

    kind = "arrays"

    def __init__(self, path: Path, columns: Mapping[str, Column], split: str = "") -> None:
        self._path, self._columns, self._row = path, columns, f"{split} row".strip()
        self._ragged = {name for name, c in columns.items() if isinstance(c, RaggedColumn)}
        self.fields = {
            name: field_like((None,) if name in self._ragged else c.shape[1:], c.dtype)
            for name, c in columns.items()
        }
        # The table's length is the most common one. On a tie, the largest array decides.
        by_size = sorted(_deciding(columns).values(), key=lambda column: -math.prod(column.shape))
        self._length = mode(column.shape[0] for column in by_size)

    def require(self, wanted: Fields) -> None:
        """Raise InputError if the `wanted` arrays differ in length or are implausibly large.

        Other arrays, such as a list of class names, may have any length.
        """
        read = {name: column for name, column in self._columns.items() if name in wanted}
        sizes = {name: (c.shape, c.shape[0] * row_bytes(c)) for name, c in read.items()}
        require_plausible(self._path, sizes)
        if len(self) > MAX_ROWS:
            raise InputError(
                f"{self._path} has {len(self):,} rows, over the limit of {MAX_ROWS:,}. Check that "
                "the first axis of each array is the example, or train on a part."
            )
        if any(column.shape[0] != len(self) for column in read.values()):
            lengths = name_some((f"{name} {c.shape[0]}" for name, c in self._columns.items()), 8)
            raise InputError(
                f"The arrays of {self._path} differ in length ({lengths}). The first axis of each "
                "must be the example."
            )

    def __len__(self) -> int:
        return self._length

    def name(self, index: int) -> str:
        return f"{self._path}, {self._row} {index}"

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        return {name: rows[0] for name, rows in self._rows(np.array([index]), wanted).items()}

    def batch(self, indices: np.ndarray, wanted: Fields) -> Arrays | None:
        return self._rows(indices, wanted) if self._ragged.isdisjoint(wanted) else None

    def _rows(self, indices: np.ndarray, wanted: Fields) -> Arrays:
        """Return the rows at `indices` of each of the `wanted` arrays that the table has."""
        with _reading(self._path):
            return {
                name: self._columns[name].rows(indices) for name in wanted if name in self._columns
            }

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        """Return a CRC-32 of the `wanted` arrays at `rows`.

        Arrays are read in blocks of a megabyte. A large one is sampled at 256 evenly spaced blocks.
        """
        checksum = len(rows) % 2**32
        for name in sorted(self._columns.keys() & wanted.keys()):
            column = self._columns[name]
            size = max(row_bytes(column), 1)
            if name in self._ragged or column.dtype.hasobject:
                size = max(size, _LIKELY_ROW_BYTES)
            starts = range(0, len(rows), max(_BLOCK_BYTES // size, 1))
            most = max(_CHECKED_BLOCKS * _BLOCK_BYTES // max(size, _BLOCK_BYTES), 1)
            for start in (starts[block] for block in spread(len(starts), most)):
                some = rows[start : start + starts.step]
                with _reading(self._path):
                    if isinstance(some, range):
                        values = column.span(some.start, some.stop)
                    else:
                        values = column.rows(np.asarray(some))
                checksum = zlib.crc32(stable_bytes(values), checksum)
        return checksum


def open_arrays(path: Path, only: str) -> TableSplits:
    """Open a file's arrays of numbers or strings. Names such as `x_train` and `x_test` make splits.

    `only` is the field name to give the single array of an `.npy`.
    """
    try:
        found = {name: c for name, c in open_columns(path, only).items() if c.shape}
    except _DAMAGE as error:
        raise _damaged(path) from error
    pickled = [name for name, column in found.items() if is_pickled(column)]
    usable = {n: c for n, c in found.items() if c.dtype.kind in "biufSUO" and n not in pickled}
    columns = {field_name(n): c for n, c in usable.items() if is_plain(c)}
    columns |= {field_name(n): c for n, c in usable.items() if field_name(n) not in columns}
    if not columns:
        raise InputError(
            f"{path} holds no array of numbers or strings with an axis for the examples. {_PICKLES}"
        )
    if pickled:
        warn(f"{name_some(pickled)} of {path} is left out. {_PICKLES}")
    splits = _by_split(columns)
    deciding = _by_split(_deciding(columns))
    val = next((split for split in VALIDATION if split in deciding), None)
    if "train" in deciding and val and deciding[val].keys() == deciding["train"].keys():
        both = splits["train"].keys() & splits[val].keys()
        train, held = (
            ArrayTable(path, {n: c for n, c in splits[s].items() if n in both}, s)
            for s in ("train", val)
        )
        others = {
            f"the split '{split}' of {path}": partial(ArrayTable, path, splits[split], split)
            for split in deciding
            if split not in ("train", val)
        }
        return TableSplits(train, held, others)
    return TableSplits(ArrayTable(path, columns))


def _deciding(columns: Mapping[str, Column]) -> Mapping[str, Column]:
    """Return the columns that decide a file's length and splits: those of numbers, if it has any.

    Strings are often no field, but a list of class names.
    """
    return {name: column for name, column in columns.items() if is_plain(column)} or columns


def _by_split(columns: Mapping[str, Column]) -> dict[str, dict[str, Column]]:
    """Return the columns that are named after a split, by that split and then by field name."""
    splits: dict[str, dict[str, Column]] = {}
    for name, column in columns.items():
        if match := _SPLIT.fullmatch(name):
            splits.setdefault(match[1] or match[4], {})[match[2] or match[3]] = column
    return splits


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged, or is not an .npz, .npy or .h5. Write or copy it again.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn the block's errors from a damaged file at `path` into an InputError."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise _damaged(path) from error
