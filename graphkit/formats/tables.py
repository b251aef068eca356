"""Tables, and writing them for spreadsheets."""

import csv
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

__all__ = ["Table"]

_FORMULA_STARTS = ("=", "+", "-", "@")


class Table(NamedTuple):
    """A titled table. Each cell is text, a number, or None for an undefined value."""

    title: str
    heading: Sequence[str]
    rows: Sequence[Sequence[Any]]


def csv_bytes(table: Table) -> bytes:
    """Return a table as UTF-8 CSV, without its title.

    Text that a spreadsheet would run as a formula gets an apostrophe before it.
    """

    def safe(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text).writerows([map(safe, row) for row in (table.heading, *table.rows)])
    return text.getvalue().encode(errors="replace")
