"""The dataset interface: each example is a function of its index and a random generator."""

import math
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
    """One input's `shape` per example, its type, and where the batch axis is inserted.

    An axis of size None varies from example to example. `dtype` is NumPy's name, or "string".
    """

    shape: tuple[int | None, ...]
    dtype: str = "float32"
    batch_axis: int = 0
    #: A narrower integer type in which the field is sent to a GPU, rounded and clipped to fit. The
    #: tower still gets `dtype`.
    sent_as: str | None = None

    @property
    def varies(self) -> bool:
        """Whether the size of any axis differs among examples."""
        return None in self.shape

    @property
    def least_size(self) -> int:
        """The number of elements in an example, with a varying axis counted as 1."""
        return math.prod(size for size in self.shape if size is not None)

    @property
    def least_bytes(self) -> int:
        """The bytes of an example as loaded, with a varying axis and a string counted as 1."""
        return self.least_size * (1 if self.dtype == "string" else np.dtype(self.dtype).itemsize)

    def batched(self, size: int) -> tuple[int | None, ...]:
        """Return the shape of a batch of `size` examples."""
        return (*self.shape[: self.batch_axis], size, *self.shape[self.batch_axis :])


def field_name(text: str) -> str:
    """Return `text`, a name from a file, with each run of punctuation or spaces as one underscore.

    Underscores at either end are dropped. The result is meant to serve as a parameter's name.
    """
    return re.sub(r"\W+", "_", text).strip("_")


class Dataset(ABC):
    """Examples with random access by index. `example` is called from several threads at once."""

    #: A description for the user, such as "7-Scenes, 112 clips from 1 sequence".
    description: str = "examples"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def example(self, index: int, rng: np.random.Generator) -> Example:
        """Load or make example `index`, from 0 to `len(self)` - 1, as its values by field name.

        The values have no batch axis. All randomness must come from `rng`, or a resume differs.
        """

    def whole_batch(self, indices: Sequence[int]) -> Arrays | None:
        """Return these examples at once, by field and along a first axis, or None to use `example`.

        Override it if that is faster and needs no `rng`.
        """
        return None

    def order(self, epoch: int, rng: np.random.Generator) -> Sequence[int] | np.ndarray:
        """Return the `len(self)` indices of one training epoch, in order. The default shuffles."""
        return rng.permutation(len(self))

    def name(self, index: int) -> str:
        """Return what to call an example in a message, ideally the file that it comes from."""
        return f"example {index}"

    def content_checksum(self) -> int:
        """Return a checksum by which a resume recognises these examples, wherever their files are.

        By default it is taken from evenly spaced examples. Override it where the files are cheaper
        to read than the examples are to make.
        """
        return examples_checksum(len(self), self.example)

    def with_only(self, fields: Collection[str]) -> "Dataset":
        """Return a dataset of the same examples that may omit all but `fields`, to load faster."""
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
    """Return at most `most` evenly spaced indices below `length`, or all if `most` is None."""
    if most is None or most >= length:
        return list(range(length))
    return [index * length // most for index in range(most)]


def example_bytes(load: Loader, index: int) -> bytes:
    """Return the bytes of example `index`'s arrays, for a checksum, or b"" if `load` fails.

    `load(index, rng)` returns the example's values by field name.
    """
    try:
        example = load(index, np.random.default_rng(index))
        arrays = [np.asarray(example[name]) for name in sorted(example)]
    except Exception:  # whoever needs the example reports that, and a stage need not use it at all
        return b""
    return b"".join(array.tobytes() for array in arrays if not array.dtype.hasobject)


def examples_checksum(length: int, load: Loader) -> int:
    """Return a CRC-32 of a sample of the `length` examples that `load(index, rng)` gives.

    The sample is 16 to 1,024 evenly spaced examples, as many as fit in 17 MB.
    """
    size = len(example_bytes(load, 0)) if length else 0
    fewest, most = _CHECKED_EXAMPLES
    count = min(max(_CHECKED_BYTES // (size or _CHECKED_BYTES), fewest), most, length)
    checksum = length % 2**32
    # The offset within each interval varies, so that the sample cannot alias with periodic data.
    for start, stop in pairwise([*spread(length, count), length]):
        index = start + zlib.crc32(b"%d" % start) % (stop - start)
        checksum = zlib.crc32(example_bytes(load, index), checksum)
    return checksum
