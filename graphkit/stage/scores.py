"""The scores behind a mean: each example's, their quartiles, and the worst examples."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import quantiles
from typing import TYPE_CHECKING, NamedTuple

from graphkit.errors import counted
from graphkit.formats.figures import figure_text
from graphkit.formats.tables import Table

if TYPE_CHECKING:  # `status` reads a `ScoreQuartiles`, and should not wait for NumPy
    from graphkit.data.dataset import Arrays, Dataset

WORST_KEPT = 6
_ENOUGH_EXAMPLES = 10


@dataclass(frozen=True)
class ScoreQuartiles:
    """How many examples were scored, and how `metric` varies among those that have one."""

    count: int
    unit: str = "example"
    metric: str | None = None
    #: The least value, the three quartiles and the greatest.
    quartiles: Sequence[float] = ()
    #: If set, the quartiles are those of the means of batches of this size.
    batch: int | None = None
    #: What else was scored, such as "2,000 regions".
    also: str = ""

    def count_text(self) -> str:
        """Return what was scored, such as "12 images" or "2,000 regions and 12 scans"."""
        own = counted(self.count, self.unit)
        return f"{self.also} and {own}" if self.also else own

    def text(self) -> str:
        """Return a sentence with the count and, given several scores, one with the quartiles."""
        few = ", too few to rely on" if self.count < _ENOUGH_EXAMPLES else ""
        text = f"Scored on {self.count_text()}{few}."
        if self.count <= (self.batch or 1) or not self.quartiles:
            return text
        by = f"batch of {self.batch}" if self.batch else self.unit
        least, lower, median, upper, greatest = map(figure_text, self.quartiles)
        return (
            f"{text} By {by}, {self.metric} runs from {least} to {greatest}; the median is "
            f"{median}, and half lie between {lower} and {upper}."
        )


class Case(NamedTuple):
    """One example's name and score, and a function that returns its RGB images by caption."""

    name: str
    value: float
    draw: Callable[[], Arrays]


class Breakdown:
    """A collector of each example's scores, for a table, quartiles and the worst examples.

    `unit` is what one example is called, such as "image", and `metric` is the score that ranks
    them. `also` counts whatever else was scored, as in "2,000 regions".
    """

    def __init__(
        self, unit: str, metric: str, higher_is_better: bool = False, also: str = ""
    ) -> None:
        self._also = also
        self.unit, self.metric, self.higher_is_better = unit, metric, higher_is_better
        self._rows: list[tuple[str, Mapping[str, float | None]]] = []
        self._values: list[float] = []
        #: The lowest-ranked examples that can be drawn, the worst first.
        self.worst: list[Case] = []

    def add(
        self,
        name: str,
        scores: Mapping[str, float | None],
        draw: Callable[[], Arrays] | None = None,
    ) -> None:
        """Record the `scores` of the example called `name`, by metric.

        None means undefined. `draw` returns uint8 RGB images by caption. It is called only for the
        worst examples, and only if they are shown.
        """
        self._rows.append((name, scores))
        if (value := scores.get(self.metric)) is None or not math.isfinite(value):
            return
        self._values.append(float(value))
        if draw:
            cases = [*self.worst, Case(name, value, draw)]
            cases.sort(key=lambda case: case.value, reverse=not self.higher_is_better)
            self.worst = cases[:WORST_KEPT]

    def spread(self) -> ScoreQuartiles:
        """Return the number of examples and the quartiles of their finite values of `metric`."""
        values = self._values
        middle = quantiles(values, method="inclusive") if len(values) > 1 else values * 3
        ends = (min(values), *middle, max(values)) if values else ()
        return ScoreQuartiles(len(self._rows), self.unit, self.metric, ends, also=self._also)

    def table(self) -> Table:
        """Return a table with a row for each example and a column for each metric."""
        names = list(dict.fromkeys(name for _, scores in self._rows for name in scores))
        rows = [[name, *map(scores.get, names)] for name, scores in self._rows]
        return Table(f"Per {self.unit}", [self.unit, *names], rows)


def by_batch(
    metric: str, data: Dataset, batches: Iterable[tuple[Sequence[int], Mapping[str, float]]]
) -> tuple[dict[str, float], Breakdown | ScoreQuartiles]:
    """Pool per-batch means, and return the means over all examples and their distribution.

    Each of `batches` is a batch's indices into `data` and its mean scalars. The distribution of
    `metric` is a `Breakdown` if each batch has one example, and otherwise the quartiles of the
    batch means.
    """
    scored, scores = list(batches), Breakdown("example", metric)
    count = sum(len(batch) for batch, _ in scored)
    size = max((len(batch) for batch, _ in scored), default=1)
    means: dict[str, float] = defaultdict(float)
    for batch, scalars in scored:
        scores.add(data.name(batch[0]), scalars)
        for name, value in scalars.items():
            means[name] += value * len(batch) / count
    return dict(means), scores if size == 1 else replace(scores.spread(), count=count, batch=size)
