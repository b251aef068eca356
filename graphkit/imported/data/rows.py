"""What the tables in text files have in common."""

import zlib
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

from graphkit.data.dataset import spread
from graphkit.errors import InputError
from graphkit.formats.scratch import Scratch
from graphkit.imported.data.table import Fields, Table

_BLOCK_BYTES = 2**20
_MOST_CHECKED = 2**15


class TextTable(Table):
    """A table whose rows are parsed once and kept in a temporary file, to be read in any order.

    The user's file cannot serve for that, since it may be UTF-16 and a row may span several lines.
    """

    is_inferred = True

    def __init__(self, path: Path) -> None:
        self._path, self._scratch = path, Scratch()
        self._starts, self._lines = array("q", [0]), array("q")

    def __len__(self) -> int:
        return len(self._lines)

    def name(self, index: int) -> str:
        return f"{self._path}, line {self._lines[index]}"

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        checksum = zlib.crc32(repr((len(rows), list(self.fields))).encode())
        for at in spread(len(rows), _MOST_CHECKED):
            checksum = zlib.crc32(self._row(rows[at]).encode() + b"\n", checksum)
        return checksum

    def _keep(self, rows: Iterable[tuple[int, str]]) -> None:
        """Store `rows`, each (its line number, any text), for `_row` to return."""
        block = bytearray()
        for line, text in rows:
            block += text.encode()
            self._starts.append(self._scratch.size + len(block))
            self._lines.append(line)
            if len(block) >= _BLOCK_BYTES:
                self._scratch.append(bytes(block), self._path)
                block.clear()
        self._scratch.append(bytes(block), self._path)
        if not len(self):
            raise InputError(f"{self._path} holds no example. Check the path, or write it again.")

    def _row(self, index: int) -> str:
        """Return the text that `_keep` stored for example `index`."""
        start, stop = self._starts[index : index + 2]
        return self._scratch.read(start, stop - start).decode()

    def _error(self, line: int, problem: str) -> InputError:
        """Return an InputError that gives the file and the `line`, followed by `problem`."""
        return InputError(f"{self._path}, line {line}: {problem}")
