"""Stored variables as a mapping that reads each array only when it is asked for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from graphkit.weights.record import AVERAGE_SUFFIX, MODEL_ROLES, Record, Role


class Entry(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    role: Role


@dataclass(frozen=True, eq=False)
class Weights(Mapping[str, np.ndarray]):
    """`record` is there if graphkit wrote the file."""

    path: Path
    entries: Mapping[str, Entry]
    read: Callable[[str], np.ndarray]
    record: Record | None = None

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

    @property
    def has_averages(self) -> bool:
        return any(entry.role == "average" for entry in self.entries.values())

    def model(self, ema: bool = True) -> Self:
        """Weights and statistics alone. With `ema`, a weight's average stands in for it."""

        def read(name: str) -> np.ndarray:
            averaged = name + AVERAGE_SUFFIX
            return self.read(averaged if ema and averaged in self.entries else name)

        entries = {name: e for name, e in self.entries.items() if e.role in MODEL_ROLES}
        return replace(self, entries=entries, read=read)
