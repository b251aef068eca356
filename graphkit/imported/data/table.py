"""What all kinds of data have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit.data.dataset import Arrays, Example, Field, examples_checksum
from graphkit.data.held_out import hold_out

Fields = Mapping[str, Field]
#: Names of a split to validate on, the best first.
VALIDATION = ("val", "valid", "validation", "dev", "eval", "test")
_AS_TRAINED = {"float64": "float32", "float16": "float32", "uint32": "int64", "uint64": "int64"}


def field_like(shape: Sequence[int], dtype: np.dtype) -> Field:
    return Field(tuple(shape), _AS_TRAINED.get(dtype.name, dtype.name))


class Table(ABC):
    """Numbered examples. Only the fields that are `wanted` are read."""

    kind: str
    #: The fields as the first example has them.
    fields: Fields
    #: Those that are pictures, and so come in the size that is wanted.
    pictures: frozenset[str] = frozenset()
    #: The picture that each example is, if it is one.
    files: Sequence[Path] = ()
    classes: tuple[str, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    def require(self, wanted: Fields) -> None:  # noqa: B027
        """Refuse fields that do not belong together."""

    def batch(self, indices: np.ndarray, wanted: Fields) -> Arrays | None:
        """Several examples at once, where that is faster."""
        return None

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        """`Dataset.content_checksum` of some rows."""
        return examples_checksum(len(rows), lambda at, rng: self.example(rows[at], rng, wanted))

    def order(self, epoch: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(self))

    def split(self) -> tuple[Sequence[int], Sequence[int]]:
        """Examples to train on, and examples to hold out."""
        return hold_out(range(len(self)))


@dataclass(frozen=True)
class Found:
    """What lies at one path. `val` is the data's own validation split."""

    train: Table
    val: Table | None = None
