"""Parsing a file that lists classes, as a table with a heading or as plain lines."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from graphkit.formats.text import Line, read_lines

Colour = tuple[int, int, int]

_GAP = r"[\s,;:]+"
_RGB = rf"[(\[]?(\d{{1,3}}){_GAP}(\d{{1,3}}){_GAP}(\d{{1,3}})[)\]]?|#([0-9a-fA-F]{{6}})"
_COLOUR = re.compile(rf"(?:{_GAP}(?:{_RGB})$)|(?:^(?:{_RGB}){_GAP})")
_NUMBERED = re.compile(rf"(\d{{1,5}}){_GAP}(.+)")
_NUMBER_AS_A_CELL = re.compile(r"(^|[,;\t])\s*\d[\d.e+]*\s*([,;\t]|$)")
#: The headings that each role's column may have, the likeliest first. Other columns are ignored.
_HEADINGS = {
    "name": ("name", "classname", "classnames", "labelname", "class", "label", "category"),
    "value": ("pixelvalue", "value", "id", "classid", "labelid", "index", "idx", "label", "class"),
    "colour": ("colour", "color", "rgb", "hex"),
    "red": ("r", "red"),
    "green": ("g", "green"),
    "blue": ("b", "blue"),
}
_RGB_COLUMNS = {"red", "green", "blue"}
_FORMS = (
    "Write lines such as 'weed', '128 weed' or 'weed 0 160 0', or a heading like id,name,r,g,b."
)


class Row(NamedTuple):
    """One class as a file lists it. `value` (in masks) and `colour` are None if not given."""

    line: Line
    name: str
    value: int | None
    colour: Colour | None


def read_rows(path: Path) -> list[Row]:
    """Read a class file into one row for each class, in the file's order."""
    lines = [line for line in read_lines(path) if _stripped(line.text)]
    is_csv = path.suffix.lower() == ".csv"
    for place, line in enumerate(lines):
        for delimiter in ",;\t ":
            columns = _columns(_cells(line, delimiter))
            # A line such as "red label" or "name" may be a class, so a heading needs more evidence.
            is_table = is_csv and delimiter != " " and delimiter in line.text
            says_more = columns.keys() & {"value", "colour"} or columns.keys() >= _RGB_COLUMNS
            if "name" in columns and (is_table or says_more):
                return [_table_row(row, delimiter, columns) for row in lines[place + 1 :]]
    has_heading = is_csv and lines and _columns([_stripped(lines[0].text)])
    return _plain_rows(lines[1:] if has_heading else lines)


def _cells(line: Line, delimiter: str) -> list[str]:
    """Split a line at `delimiter` by CSV's quoting rules, and strip each cell."""
    cells = next(csv.reader([line.text[:10_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _columns(cells: Sequence[str]) -> dict[str, int]:
    """Return the column index of each role of `_HEADINGS` that the heading's `cells` name.

    The roles are "name", "value", "colour", "red", "green" and "blue". Indices count from 0.
    """
    words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    columns: dict[str, int] = {}
    for role, headings in _HEADINGS.items():
        found = [words.index(heading) for heading in headings if heading in words]
        if free := [place for place in found if place not in columns.values()]:
            columns[role] = free[0]
    return columns


def _table_row(line: Line, delimiter: str, columns: dict[str, int]) -> Row:
    """Parse one line of a table whose heading gave `columns`, the column index of each role.

    `columns` must have "name", and may have "value", "colour", "red", "green" and "blue".
    """
    given = _cells(line, delimiter)
    cells = {role: "".join(given[place : place + 1]) for role, place in columns.items()}
    for role, cell in cells.items():
        if not cell:
            raise line.error(f"the class's {role} is missing. Fill in each column of the heading.")
    integers = {
        role: _integer(line, cell) for role, cell in cells.items() if role not in ("name", "colour")
    }
    colour = None
    if integers.keys() >= _RGB_COLUMNS:
        colour = _in_range(line, integers["red"], integers["green"], integers["blue"])
    elif "colour" in cells:
        colour = _colour(line, f" {cells['colour']}")
    return Row(line, " ".join(cells["name"].split()), integers.get("value"), colour)


def _integer(line: Line, cell: str) -> int:
    """Parse `cell` as a non-negative integer, or raise an InputError that names `line`."""
    (number,) = line.numbers(1, [cell])
    if number < 0 or number % 1:
        raise line.error(f"'{cell}' must be a whole number from 0 on.")
    return int(number)


def _plain_rows(lines: Sequence[Line]) -> list[Row]:
    """Parse lines without a heading. Each has a name, perhaps after a number.

    A colour may come at either end of the line.
    """
    texts = [_stripped(line.text.replace('"', "")) for line in lines]
    colours: Sequence[Colour | None] = [None] * len(texts)
    if any(map(_COLOUR.search, texts)):
        colours = [_colour(line, text) for line, text in zip(lines, texts, strict=True)]
        texts = [_stripped(_COLOUR.sub("", text, 1)) for text in texts]
    matches = [_NUMBERED.fullmatch(text) for text in texts]
    # A few names may begin with a number, as "2 wheels" does.
    has_numbers = 2 * len({int(match[1]) for match in matches if match}) > len(texts)
    rows = []
    for line, text, match, colour in zip(lines, texts, matches, colours, strict=True):
        if has_numbers and not match:
            raise line.error(f"'{text[:40]}' has no number, unlike other lines. {_FORMS}")
        value, name = (int(match[1]), match[2]) if has_numbers and match else (None, text)
        if not name.isdecimal() and _NUMBER_AS_A_CELL.search(name):
            raise line.error(f"nothing says what the numbers in '{name[:40]}' are. {_FORMS}")
        rows.append(Row(line, " ".join(name.split()), value, colour))
    return rows


def _stripped(text: str) -> str:
    """Strip separators, quotes and blanks from both ends of `text`."""
    return text.strip(',;:" \t')


def _colour(line: Line, text: str) -> Colour:
    """Parse the 'R G B' or #rrggbb at either end of `text`, or raise an error that names `line`."""
    if not (match := _COLOUR.search(text)):
        raise line.error(f"'{text.strip()[:40]}' has no colour, as each class needs. {_FORMS}")
    parts = [part for part in match.groups() if part]
    return _in_range(line, *(bytes.fromhex(parts[0]) if len(parts) == 1 else map(int, parts)))


def _in_range(line: Line, red: int, green: int, blue: int) -> Colour:
    """Return (red, green, blue), or raise an InputError that names `line` if one is over 255."""
    if max(red, green, blue) > 255:
        raise line.error(f"{red} {green} {blue} is no colour. Each number is from 0 to 255.")
    return red, green, blue
