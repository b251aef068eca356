"""The evaluation page's table of examples: the worst first, led by the score that ranks them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphkit.formats.tables import Table
from graphkit.stage.scores import Breakdown

_MOST_ROWS, _MOST_COLUMNS = 100, 5


class ExampleTable(NamedTuple):
    """The worst of `total` examples. The page lays out the first `columns` of `table` as columns.

    The table's first column has the names, and its second the score that ranks them.
    """

    table: Table
    total: int
    columns: int = _MOST_COLUMNS


def example_table(
    examples: Breakdown, headline: str, higher_is_better: bool
) -> ExampleTable | None:
    """Rank `examples` by the `headline` metric, whose direction is `higher_is_better`.

    If single examples have no such score, their own `metric` ranks them. A score that is not finite
    is the worst, and an undefined one comes last. The result is None if they have neither score.
    """
    title, heading, rows = examples.table()
    metric = headline
    if headline not in heading[1:]:
        metric, higher_is_better = examples.metric, examples.higher_is_better
    if metric not in heading[1:]:
        return None
    place = heading.index(metric, 1)

    def rank(row: Sequence[Any]) -> float:
        if row[place] is None:
            return math.inf
        if not math.isfinite(row[place]):
            return -math.inf
        return float(row[place] if higher_is_better else -row[place])

    def reordered(row: Sequence[Any]) -> list[Any]:
        return [row[0], row[place], *row[1:place], *row[place + 1 :]]

    worst = [reordered(row) for row in sorted(rows, key=rank)[:_MOST_ROWS]]
    return ExampleTable(Table(title, reordered(heading), worst), len(rows))
