"""Printing. Results go to stdout, everything else to stderr, and users' text stays text."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from graphkit.formats.figures import figure_text, json_ready
from graphkit.notices import printable
from graphkit.stage.base import Evaluation

_WIDTH_OFF_TERMINAL = 10_000  # a log or a pipe gets whole lines
_SECONDS_PER_LINE = 5.0


def console(stderr: bool = False) -> Console:
    """Return a console on stdout or `stderr` that interprets neither markup nor emoji codes."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _WIDTH_OFF_TERMINAL
    return made


def plain(value: object, style: str = "") -> Text:
    """Return `value` as rich text in `style`, with control characters escaped.

    A name from a file then cannot move the cursor or set a colour.
    """
    return Text(printable(str(value)), style)


def table(rows: Iterable[Sequence[object]], heading: Sequence[str] = ()) -> Table:
    """Return a borderless table of `rows`, with its first column in bold."""
    made = Table(box=None, show_header=bool(heading), pad_edge=False, header_style="dim")
    for name in heading:
        made.add_column(plain(name))
    for first, *rest in rows:
        made.add_row(plain(first, "bold"), *map(plain, rest))
    for column in made.columns:
        column.overflow = "fold"
    return made


def print_error(message: str) -> None:
    console(stderr=True).print(plain("Error: ", "bold red") + plain(message), soft_wrap=True)


def print_warning(message: str, to: Console | None = None) -> None:
    """Print a warning on the console `to`, or by default on stderr."""
    text = plain("Warning: ", "bold yellow") + plain(message)
    (to or console(stderr=True)).print(text, soft_wrap=True)


def with_bar(items: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
    """Yield `items`, showing progress on stderr: a bar on a terminal, or else periodic lines.

    `description` labels the progress, and `total` is the number of items, or None if unknown.
    """
    out, last = console(stderr=True), time.monotonic()
    if out.is_terminal:
        columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
        with Progress(*columns, console=out, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total, description=escape(description))
        return
    for done, item in enumerate(items):
        if time.monotonic() - last > _SECONDS_PER_LINE:
            count = f"{done} of {total}" if total else str(done)
            out.print(plain(f"{description}: {count}"))
            last = time.monotonic()
        yield item


def print_json(content: Mapping[str, Any] | Sequence[Any]) -> None:
    click.echo(json.dumps(json_ready(content), indent=2, default=str))


def print_evaluation(evaluation: Evaluation) -> None:
    """Print a table of the metrics, baselines and units, then the quartiles and the protocol."""
    columns = [evaluation.metrics, *([evaluation.baseline] if evaluation.baseline else [])]
    rows = [[name, *(figure_text(c.get(name)) for c in columns)] for name in evaluation.metrics]
    heading = ["metric", "model", "baseline"][: len(columns) + 1]
    if evaluation.units:
        heading.append("unit")
        rows = [[*row, evaluation.units.get(row[0], "")] for row in rows]
    out = console()
    out.print(table(rows, heading))
    if quartiles := evaluation.spread:
        out.print(plain(quartiles.text()))
    if evaluation.protocol:
        out.print(plain(evaluation.protocol, "dim"))
