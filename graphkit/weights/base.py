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
    shape: tuple[int, ...]
    dtype: str
    role: Role

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """By the bits in the type's name. A bool or a string counts as one byte."""
        bits = re.search(r"[0-9]+", self.dtype)
        return self.size * (max(int(bits[0]) // 8, 1) if bits else 1)


@dataclass(frozen=True, eq=False)
class Weights(Mapping[str, np.ndarray]):
    """`record` is there if graphkit wrote the file. `kind` names the file's format for users."""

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
        return any(entry.role == "average" for entry in self.entries.values())

    def model(self, ema: bool = True) -> Self:
        """Weights and statistics alone. With `ema`, a weight's average stands in for it."""

        def read(name: str) -> np.ndarray:
            averaged = name + AVERAGE_SUFFIX
            return self.read(averaged if ema and averaged in self.entries else name)

        entries = {name: e for name, e in self.entries.items() if e.role in MODEL_ROLES}
        return replace(self, entries=entries, read=read)


def pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """An array's values in flat views, small enough that arithmetic on them costs no memory."""
    flat = array.reshape(-1)
    return (flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE))
