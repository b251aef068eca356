"""What all kinds of data have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphkit.data.dataset import Arrays, Example, Field, examples_checksum
from graphkit.data.strings import STRING

Fields = Mapping[str, Field]
#: Names of a split to validate on, the best first.
VALIDATION = ("val", "valid", "validation", "dev", "eval", "test")
_AS_TRAINED = {"float64": "float32", "float16": "float32", "uint32": "int64", "uint64": "int64"}


def field_like(shape: Sequence[int | None], dtype: np.dtype) -> Field:
    """Return the field for a stored array: floats become float32, and uint32 or uint64 int64.

    `shape` is that of one example, without a batch axis. Objects are taken to be strings.
    """
    if dtype.kind in "OSUT":
        return Field(tuple(shape), STRING)
    return Field(tuple(shape), _AS_TRAINED.get(dtype.name, dtype.name))


class Table(ABC):
    """A source of examples by index. Its methods read only the fields in their `wanted`."""

    #: What the data is, for messages, such as "TFRecords".
    kind: str
    #: The fields, with None for each size in which the examples were seen to differ.
    fields: Fields
    #: Whether `fields` were worked out from examples, so that other files' examples may widen them.
    is_inferred = False
    #: The fields that are images or masks, which are resized to the wanted shape.
    image_fields: frozenset[str] = frozenset()
    #: Each example's image file, if the examples are image files.
    files: Sequence[Path] = ()
    classes: tuple[str, ...] = ()
    #: The image fields whose stored values have no white of their own, such as floats.
    unscaled_fields: frozenset[str] = frozenset()
    #: Sentences on anything unusual in how the pictures are read.
    remark = ""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    def require(self, wanted: Fields) -> None:  # noqa: B027
        """Raise InputError if the `wanted` fields cannot be read together."""

    def batch(self, indices: np.ndarray, wanted: Fields) -> Arrays | None:
        """Return the examples at `indices` stacked, or None if they are best read one by one.

        `indices` is a 1-D array of N row numbers. The result has an array [N, ...], by field name,
        for each of the `wanted` fields that the table has.
        """
        return None

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        """Return a checksum of the `wanted` fields at `rows`, for `Dataset.content_checksum`."""
        return examples_checksum(
            len(rows), lambda at, rng: self.example(rows[at], rng, wanted), wanted
        )

    def order(self, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """Return the indices of all rows, of shape [rows], in the order `epoch` visits them."""
        return rng.permutation(len(self))


@dataclass(frozen=True)
class TableSplits:
    """The tables at one data path. `val` is the data's own validation split, if it has one."""

    train: Table
    val: Table | None = None
    #: What else is there, such as a test split, by a name for messages. Only `predict` reads it,
    #: so each is opened on demand.
    others: Mapping[str, Callable[[], Table]] = field(default_factory=dict)
