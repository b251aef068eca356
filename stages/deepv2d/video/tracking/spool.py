"""A list on disk for per-frame data, so that memory does not grow with a video's length."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from graphkit.formats.space import writing_in

T = TypeVar("T")


class Spool(Sequence[T]):
    """An append-only list in an unnamed temporary file, which disappears with the process."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._starts = array("q")
        # Without a last flush, which on a full disk would fail a second time.
        weakref.finalize(self, self._file.raw.close)

    def append(self, item: T) -> None:
        self._starts.append(self._file.seek(0, os.SEEK_END))
        with writing_in(Path(tempfile.gettempdir())):
            pickle.dump(item, self._file)
            self._file.flush()

    def __getitem__(self, index: int) -> T:  # type: ignore[override]
        self._file.seek(self._starts[index])
        return pickle.load(self._file)

    def __len__(self) -> int:
        return len(self._starts)
