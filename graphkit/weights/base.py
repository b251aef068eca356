"""Stored variables as a mapping that reads each array only when it is asked for."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from graphkit.errors import InputError, name_some
from graphkit.notices import Notice, notify
from graphkit.weights.record import AVERAGE_SUFFIX, MODEL_ROLES, Record, Role

_PIECE = 1 << 20


class Entry(NamedTuple):
    """A stored variable's shape, type and role, which are known without reading its values."""

    shape: tuple[int, ...]
    dtype: str
    role: Role

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """The size in bytes, from the bits in the type's name. A bool or a string counts as one."""
        bits = re.search(r"[0-9]+", self.dtype)
        return self.size * (max(int(bits[0]) // 8, 1) if bits else 1)


@dataclass(frozen=True)
class Averages:
    """Which of a file's variables are moving averages of its weights."""

    #: The names of each weight's averages. It is its own if only the average was saved.
    of: Mapping[str, Sequence[str]]
    #: What each weight was before training, where the graph shows that. None is a random start.
    starts: Mapping[str, np.ndarray | None] = field(default_factory=dict)
    #: Why the averages cannot be read for certain, as words that follow the file's name.
    doubt: str | None = None

    def renamed(self, names: Mapping[str, str]) -> "Averages":
        """Return the averages under the new `names`, without the variables that those omit."""
        of = {w: [names[n] for n in own if n in names] for w, own in self.of.items() if w in names}
        starts = {names[w]: start for w, start in self.starts.items() if w in names}
        return Averages({names[w]: own for w, own in of.items() if own}, starts, self.doubt)

    @property
    def is_clear(self) -> bool:
        """Whether no weight has several averages, and nothing else is in doubt."""
        return not self.doubt and all(len(own) == 1 for own in self.of.values())


@dataclass(frozen=True, eq=False)
class Weights(Mapping[str, np.ndarray]):
    """A file's variables, as a mapping from names to arrays that are read on demand.

    `entries` describes each variable, and `read(name)` loads one. `record` is None unless graphkit
    wrote the file. `kind` names the file's format for users.
    """

    path: Path
    entries: Mapping[str, Entry]
    read: Callable[[str], np.ndarray]
    record: Record | None = None
    kind: str = "checkpoint"
    #: None stands for the averages that have the usual names, as in graphkit's own files.
    averages: Averages | None = None
    #: In the result of `model`, the weights that read as their averages.
    averaged: Collection[str] = ()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.entries:
            raise KeyError(name)
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def model(self, ema: bool = True) -> Self:
        """Return only the weights and statistics, without optimiser state or the step.

        With `ema`, a weight that has a moving average reads as that average. Raise InputError if
        it has several, or without `ema` if only its average was saved.
        """
        averages = self.averages or self._usual_averages()
        if not ema and (lost := [name for name, own in averages.of.items() if name in own]):
            raise InputError(
                f"{self.path} holds only the moving average of {name_some(lost, 3)}, and not the "
                "weights as trained. Leave out --no-ema."
            )
        sources = self._chosen(averages) if ema else {}
        entries = {name: e for name, e in self.entries.items() if e.role in MODEL_ROLES}
        return replace(
            self,
            entries=entries,
            read=lambda name: self.read(sources.get(name, name)),
            averages=Averages({}),
            averaged=sources.keys(),
        )

    def _usual_averages(self) -> Averages:
        named = (name for name, entry in self.entries.items() if entry.role == "average")
        pairs = ((name.removesuffix(AVERAGE_SUFFIX), name) for name in named)
        return Averages({w: [name] for w, name in pairs if w != name and w in self.entries})

    def _chosen(self, averages: Averages) -> dict[str, str]:
        """Return the name of the average that stands in for each weight, or raise InputError."""
        if averages.doubt:
            raise InputError(
                f"{self.path} {averages.doubt}. Add --no-ema for the values that are stored under "
                "the weights' own names."
            )
        for weight, own in averages.of.items():
            if len(own) > 1:
                raise InputError(
                    f"{self.path} has {len(own)} moving averages of {weight}: {name_some(own)}. "
                    "Add --no-ema for the weights as trained, or export one kind by giving "
                    "export-ckpt a pattern for the others, as in --exclude '*/NAME'."
                )
        if stale := self.never_updated_averages():
            text = (
                f"The moving averages in {self.path} were never updated ({name_some(stale, 2)} "
                "is as it started), so the weights are used as trained."
            )
            notify(Notice(text, warning=False))
            return {}
        return {weight: own[0] for weight, own in averages.of.items()}

    def never_updated_averages(self) -> list[str]:
        """Return the averages that stayed at their start while their weights moved, if none moved.

        That is told only of another program's, and without its graph only by a start of zero.
        """
        if self.averages is None or not self.averages.is_clear:
            return []
        stale, starts = [], self.averages.starts
        for weight, (average,) in self.averages.of.items():
            start = starts.get(weight, np.zeros(()))
            if start is None or start.shape not in ((), self.entries[weight].shape):
                continue
            if weight not in starts and len(self.entries[weight].shape) > 1:
                continue  # only biases start at zero, and the rest is slow to read
            if (self.read(average) == start).all():
                stale += [average] if (self.read(weight) != start).any() else []
            elif weight in starts:
                return []
        return stale


def pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield an array's values as flat chunks, so that arithmetic on them takes little memory."""
    flat = array.reshape(-1)
    return (flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE))
