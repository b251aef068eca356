"""`.npz`, `.npy` and `.h5` arrays whose first axis is the example. None is loaded whole."""

import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mode

import numpy as np

from graphkit.data.dataset import Arrays, Example, field_name, spread
from graphkit.errors import InputError, name_some
from graphkit.formats.sizes import require_plausible
from graphkit.imported.data.columns import Column, open_columns, row_bytes
from graphkit.imported.data.table import VALIDATION, Fields, Table, TableSplits, field_like

MAX_ROWS = 500_000_000  # each epoch's order takes 8 bytes a row

_BLOCK_BYTES, _CHECKED_BLOCKS = 2**20, 256
_WORDS = "|".join(["train", *VALIDATION])
_SPLIT = re.compile(rf"({_WORDS})_(.+)|(.+)_({_WORDS})")
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, KeyError, struct.error)


class ArrayTable(Table):
    """A table with one field for each array in `columns`, which come from the file `path`."""

    kind = "arrays"

    def __init__(self, path: Path, columns: Mapping[str, Column]) -> None:
        self._path, self._columns = path, columns
        self.fields = {name: field_like(c.shape[1:], c.dtype) for name, c in columns.items()}
        # The table's length is the most common one. On a tie, the largest array decides.
        by_size = sorted(columns.values(), key=lambda column: -math.prod(column.shape))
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
        return f"{self._path}, row {index}"

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        return {name: rows[0] for name, rows in self.batch(np.array([index]), wanted).items()}

    def batch(self, indices: np.ndarray, wanted: Fields) -> Arrays:
        with _reading(self._path):
            return {
                name: self._columns[name].rows(indices) for name in wanted if name in self._columns
            }

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        """Return a CRC-32 of the `wanted` arrays at `rows`.

        Arrays are read in blocks of a megabyte. A large one is sampled at 256 evenly spaced blocks.
        """
        if not isinstance(rows, range):
            return super().checksum(rows, wanted)
        checksum = len(rows) % 2**32
        for name in sorted(self._columns.keys() & wanted.keys()):
            column = self._columns[name]
            size = max(row_bytes(column), 1)
            starts = rows[:: max(_BLOCK_BYTES // size, 1)]
            most = max(_CHECKED_BLOCKS * _BLOCK_BYTES // max(size, _BLOCK_BYTES), 1)
            for start in (starts[block] for block in spread(len(starts), most)):
                with _reading(self._path):
                    values = column.span(start, min(start + starts.step, rows.stop))
                checksum = zlib.crc32(values.tobytes(), checksum)
        return checksum


def open_arrays(path: Path, only: str) -> TableSplits:
    """Open the numeric arrays of a file. Names such as `x_train` and `x_test` make two splits.

    `only` is the field name to give the single array of an `.npy`.
    """
    try:
        columns = {
            field_name(n): c
            for n, c in open_columns(path, only).items()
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
        return TableSplits(ArrayTable(path, splits["train"]), ArrayTable(path, val))
    return TableSplits(ArrayTable(path, columns))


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
