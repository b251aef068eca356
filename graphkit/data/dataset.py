"""Examples as the engine sees them: random access, and a function of an index and a generator."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

#: One example: an array for each of the stage's fields, without a batch axis.
Example = Mapping[str, Any]
Arrays = Mapping[str, np.ndarray]
Loader = Callable[[int, np.random.Generator], Example]

#: Entries of an example in a stage that carries state. Each is an integer that names a slot of
#: the state store: the one to start from, and the one to fill afterwards. Negative means none.
READ_KEY = "state_read_key"
WRITE_KEY = "state_write_key"

_CHECKED_BYTES, _CHECKED_EXAMPLES = 2**24, (16, 1024)


@dataclass(frozen=True)
class Field:
    """One example's `shape`, and the position at which the batch axis is inserted into it."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    batch_axis: int = 0
    #: A narrower integer type in which it travels to a GPU, rounded and clipped to fit. The tower
    #: gets `dtype` all the same.
    sent_as: str | None = None

    def batched(self, size: int) -> tuple[int, ...]:
        return (*self.shape[: self.batch_axis], size, *self.shape[self.batch_axis :])


def field_name(text: str) -> str:
    """A name from a file, as one that a function's parameter can have."""
    return re.sub(r"\W+", "_", text).strip("_")


class Dataset(ABC):
    """Examples by number. `example` is called from several threads at once."""

    #: What was found, for the user: "7-Scenes, 112 clips from 1 sequence".
    description: str = "examples"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def example(self, index: int, rng: np.random.Generator) -> Example:
        """Load or make an example. All randomness must come from `rng`, or a resume differs."""

    def whole_batch(self, indices: Sequence[int]) -> Arrays | None:
        """These examples at once, along a first axis, if that is faster and needs no `rng`."""
        return None

    def order(self, epoch: int, rng: np.random.Generator) -> Sequence[int] | np.ndarray:
        """The `len(self)` indices of one pass of training, in the order to show them."""
        return rng.permutation(len(self))

    def name(self, index: int) -> str:
        """What to call an example in a message; best the file that it comes from."""
        return f"example {index}"

    def content_checksum(self) -> int:
        """A number by which a resume knows these examples, wherever their files lie.

        By default it is taken from evenly spread examples. Override it where the files are cheaper
        to read than the examples are to make.
        """
        return examples_checksum(len(self), self.example)

    def with_only(self, fields: Collection[str]) -> "Dataset":
        """The same examples, which may lack all other fields if they load faster that way."""
        return self


D = TypeVar("D", bound=Dataset, default=Dataset, covariant=True)


@dataclass(frozen=True)
class Splits(Generic[D]):
    """The data of a run. `val` is None when there is too little to hold any out."""

    train: D
    val: D | None = None


@dataclass
class DataReport:
    """What `check-data` found. Each problem and warning names its file and a remedy."""

    facts: dict[str, Any] = field(default_factory=dict)  # JSON values, by a readable name
    problems: list[str] = field(default_factory=list)  # these stop `train`
    warnings: list[str] = field(default_factory=list)
    previews: dict[str, np.ndarray] = field(default_factory=dict)  # uint8 RGB, by file stem


def spread(length: int, most: int | None) -> list[int]:
    """All indices below `length`, or `most` of them evenly spaced."""
    if most is None or most >= length:
        return list(range(length))
    return [index * length // most for index in range(most)]


def example_bytes(load: Loader, index: int) -> bytes:
    """An example's numbers, for a checksum. Empty if it cannot be loaded."""
    try:
        example = load(index, np.random.default_rng(index))
        arrays = [np.asarray(example[name]) for name in sorted(example)]
    except Exception:  # whoever needs the example reports that, and a stage need not use it at all
        return b""
    return b"".join(array.tobytes() for array in arrays if not array.dtype.hasobject)


def examples_checksum(length: int, load: Loader) -> int:
    """A CRC-32 of 16 to 1,024 evenly spread examples, as many as fit in 17 MB."""
    size = len(example_bytes(load, 0)) if length else 0
    fewest, most = _CHECKED_EXAMPLES
    count = min(max(_CHECKED_BYTES // (size or _CHECKED_BYTES), fewest), most, length)
    checksum = length % 2**32
    # One from each stretch, at a place that varies, so that no pattern in the data is missed whole.
    for start, stop in pairwise([*spread(length, count), length]):
        index = start + zlib.crc32(b"%d" % start) % (stop - start)
        checksum = zlib.crc32(example_bytes(load, index), checksum)
    return checksum
