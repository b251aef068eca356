"""Stored variables as a mapping that reads each array only when it is asked for."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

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
        """Whether the file holds exponential moving averages of its weights."""
        return any(entry.role == "average" for entry in self.entries.values())

    def model(self, ema: bool = True) -> Self:
        """Return only the weights and statistics, without optimiser state or the step.

        With `ema`, a weight that has a moving average reads as that average.
        """

        def read(name: str) -> np.ndarray:
            average = self.entries.get(name + AVERAGE_SUFFIX) if ema else None
            return self.read(
                name + AVERAGE_SUFFIX if average and average.role == "average" else name
            )

        entries = {name: e for name, e in self.entries.items() if e.role in MODEL_ROLES}
        return replace(self, entries=entries, read=read)


def pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield an array's values as flat chunks, so that arithmetic on them takes little memory."""
    flat = array.reshape(-1)
    return (flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE))
