"""`.csv` and `.tsv` files with a header, as people and spreadsheets write them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit.data.dataset import Example, Field, field_name
from graphkit.data.strings import STRING
from graphkit.errors import InputError, counted
from graphkit.formats.text import stream_lines
from graphkit.imported.data.rows import TextTable
from graphkit.imported.data.table import Fields
from graphkit.notices import Notice, notify

_Rows = Iterator[tuple[int, list[str]]]  # each row's line number and cells

_SEPARATOR = "\0"  # between the stored cells of a row, since no text file holds it
_MAX_CELL = 2**24  # characters; it keeps an unclosed quote from swallowing a large file
_CHUNK_ROWS = 128
_INTEGER = re.compile(r"[-+]?\d+")
_FLOAT = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I)
#: Many plain cells, each followed by `_SEPARATOR`. One match is far quicker than one for each.
_ALL_INTEGERS = re.compile(r"(-?[0-9]{1,18}\0)*+")
_ALL_FLOATS = re.compile(r"(-?[0-9]{1,18}(\.[0-9]++)?([eE][-+]?[0-9]++)?\0)*+")
_NO_VALUE = re.compile(r"|n/?a|null|none|[-?.\u2013\u2014]|#[a-z/0]+[!?]?", re.I)
#: A number as a spreadsheet shows it: with a decimal comma, thousands marks, brackets or a unit.
_DISPLAYED = re.compile(
    r"[-+('$€£\s]*([0-9]*[.,]?[0-9]+|[0-9]{1,3}([.,'\u2019\s][0-9]{2,3})*[.,'\u2019\s][0-9]{3}"
    r"([.,][0-9]+)?)(e[-+]?[0-9]+)?[-)%$€£\s]*",
    re.I,
)


class _QuoteError(InputError):
    """The quotes in a file do not enclose cells."""


@dataclass
class _Column:
    """What the cells of one column have held so far."""

    has_numbers: bool = False
    has_fractions: bool = False
    #: The line of the first cell that makes the column one of text.
    text_line: int | None = None
    #: The line and the text of the first cell that is no plain number.
    other: tuple[int, str] | None = None

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        """Take note of some more `cells`, which are on `lines`."""
        if self.text_line:
            return
        joined = _SEPARATOR.join(cells) + _SEPARATOR
        if (is_whole := _ALL_INTEGERS.fullmatch(joined)) or _ALL_FLOATS.fullmatch(joined):
            self.has_numbers, self.has_fractions = True, self.has_fractions or not is_whole
            return
        for cell, line in zip(cells, lines, strict=True):
            if (number := _number(cell)) is not None:
                self.has_numbers = True
                self.has_fractions |= isinstance(number, float)
                continue
            text = _plain(cell)
            self.other = self.other or (line, text)
            if len(text) < 40 and not _INTEGER.fullmatch(text) and _DISPLAYED.fullmatch(text):
                self.has_numbers = self.has_fractions = True
            elif not _NO_VALUE.fullmatch(text):
                self.text_line = line
                return

    @property
    def dtype(self) -> str:
        """The column's type. A gap among numbers is an error, and does not make them strings."""
        if self.text_line or not self.has_numbers:
            return STRING
        return "float32" if self.has_fractions else "int64"


class DelimitedText(TextTable):
    """A table with a scalar field for each column: int64, float32 or a string, by all its cells."""

    kind = "rows of a table"

    def __init__(self, path: Path) -> None:
        self._is_tsv = path.suffix.lower() == ".tsv"
        with _large_cells():
            try:
                self._read(path, quoted=True)
            except _QuoteError:
                if not self._is_tsv:
                    raise
                self._read(path, quoted=False)  # in a .tsv of sentences, quotes are plain text
        self.fields = {name: Field((), column.dtype) for name, column in self._columns.items()}
        for name, column in self._columns.items():
            if column.has_numbers and column.text_line:
                cause = f"line {column.text_line} has no number"
                notify(Notice(f"{path}: '{name}' is read as text, since {cause}.", warning=False))

    def require(self, wanted: Fields) -> None:
        """Raise InputError, naming the line, if a `wanted` field of numbers has another cell."""
        for name, field in wanted.items():
            column = self._columns.get(name)
            if field.dtype == STRING or not (column and column.other):
                continue
            line, text = column.other
            problem = (
                f"holds '{text[:40]}', which is not a plain number. Write it like -1234.5"
                if text
                else "is empty. Fill it in or remove the row"
            )
            raise self._error(
                line,
                f"'{name}' {problem}; or to read the column as text, add "
                f"--set data.fields.{name}.dtype=string.",
            )

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        cells = zip(self._names, self._row(index).split(_SEPARATOR), strict=True)
        return {
            name: cell if wanted[name].dtype == STRING else _number(cell)
            for name, cell in cells
            if name in wanted
        }

    def _read(self, path: Path, quoted: bool) -> None:
        """Read the file from its start. If `quoted`, double quotes may enclose a cell."""
        super().__init__(path)
        rows = self._rows(quoted)
        line, header = next(rows, (1, []))
        self._names = self._header(line, header)
        self._columns = {name: _Column() for name in self._names if name}
        self._keep(self._surveyed(self._regular(rows, header)))

    def _rows(self, quoted: bool) -> _Rows:
        """Yield (its first line's number, its cells) for the header and each row below it."""
        lines, skipped = stream_lines(self._path), 0
        while (first := next(lines, "")) and re.fullmatch(r"(sep=.)?[\s,;]*", first):
            skipped += 1  # "sep=;" is a hint for Excel, and the header shows the delimiter too
        unquoted = re.sub(r'"[^"]*("|$)', "", first)
        delimiter = max("\t,;|" if self._is_tsv else ",;\t|", key=unquoted.count)
        if self._is_tsv and "\t" in unquoted:  # its headings may hold any number of commas
            delimiter = "\t"
        reader = csv.reader(
            itertools.chain([first], lines),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=f"{delimiter} " in unquoted,
            strict=True,
        )
        line = skipped + 1
        try:
            for cells in reader:
                if self._is_tsv and any("\t" in cell and "\n" in cell for cell in cells):
                    raise csv.Error("a quote spans several rows")
                yield line, cells
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise _QuoteError(
                f"{self._path}, line {line}: a cell cannot be read ({error}). Enclose a cell that "
                'has quotes in double quotes, and write each one inside it as "".'
            ) from None

    def _header(self, line: int, cells: list[str]) -> list[str]:
        """Return each column's field name, which is empty for a column without a heading."""
        names = [field_name(cell) for cell in cells]
        if cells and all(_number(cell) is not None for cell in cells if cell.strip()):
            raise self._error(line, "this is no header. Start with a line that names the columns.")
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            raise self._error(line, f"two columns are named '{twice[0]}'. Rename one.")
        return names

    def _regular(self, rows: _Rows, header: list[str]) -> _Rows:
        """Yield the `rows` that are not blank, or raise InputError if one does not fit `header`."""
        width, blank = len(self._names), None
        # The first column may lack a heading, because pandas writes its index so.
        unnamed = [place for place, name in enumerate(self._names) if place and not name]
        for line, cells in rows:
            if not any(map(str.strip, cells)):
                blank = blank or line
                continue
            if blank and width == 1:  # skipping it would move the later rows of a prediction
                raise self._error(blank, "the only cell is empty. Fill it in or remove the line.")
            if len(cells) < width or any(cells[width:]) or any(cells[at] for at in unnamed):
                raise self._error(
                    line,
                    f"the row has {counted(len(cells), 'cell')}, and the header names "
                    f"{counted(len(self._columns), 'column')}. Put the header first, name every "
                    "column, and enclose a cell that holds the delimiter in double quotes.",
                )
            if width > 1 and cells == header:
                raise self._error(line, "this repeats the header. Remove the line.")
            yield line, cells[:width]

    def _surveyed(self, rows: _Rows) -> Iterator[tuple[int, str]]:
        """Yield (line number, joined cells) for each of `rows`, and take note of the cells."""
        while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
            lines, table = zip(*chunk, strict=True)
            for name, cells in zip(self._names, zip(*table, strict=True), strict=True):
                if name:
                    self._columns[name].add(cells, lines)
            yield from zip(lines, map(_SEPARATOR.join, table), strict=True)


def _plain(cell: str) -> str:
    """Return `cell` without outer blanks, and with a typographic minus as a hyphen."""
    return cell.strip().replace("\u2212", "-")


def _number(cell: str) -> int | float | None:
    """Return the number in `cell`, or None if it has none, or an integer too large for int64."""
    text = _plain(cell)
    if _INTEGER.fullmatch(text):
        return int(text) if len(text) < 40 and abs(int(text)) < 2**63 else None
    return float(text) if _FLOAT.fullmatch(text) else None


@contextmanager
def _large_cells() -> Iterator[None]:
    """Let the csv module read a whole document as one cell. Its limit is one for the process."""
    before = csv.field_size_limit(_MAX_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(before)
