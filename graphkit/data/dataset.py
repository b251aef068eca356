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

from graphkit.config.options import ValidationOptions
from graphkit.data.strings import STRING, as_strings, stable_bytes

#: One example: an array for each of the stage's fields, without a batch axis.
Example = Mapping[str, Any]
Arrays = Mapping[str, np.ndarray]
#: The sizes of an example's axes. None is a size that varies from example to example.
Shape = Sequence[int | None]
Loader = Callable[[int, np.random.Generator], Example]

#: Entries of an example in a stage that carries state. Each is an integer that names a slot of
#: the state store: the one to start from, and the one to fill afterwards. Negative means none.
READ_KEY = "state_read_key"
WRITE_KEY = "state_write_key"

_GOLDEN = 2654435769  # 2**32 divided by the golden ratio
_CHECKED_BYTES, _CHECKED_EXAMPLES = 2**24, (16, 1024)


@dataclass(frozen=True)
class Field:
    """One input's `shape` per example, its type, and where the batch axis is inserted.

    An axis of size None varies from example to example, and is padded to the longest in a
    micro-batch. `dtype` is NumPy's name, or "string" for bytes and text.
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
        return self.least_size * (1 if self.dtype == STRING else np.dtype(self.dtype).itemsize)

    def batched(self, size: int) -> tuple[int | None, ...]:
        """Return the shape of a batch of `size` examples."""
        return (*self.shape[: self.batch_axis], size, *self.shape[self.batch_axis :])


def shape_text(shape: Shape) -> str:
    """Return `shape` as a setting spells it, such as "[null, 4]"."""
    return f"[{', '.join('null' if size is None else str(size) for size in shape)}]"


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


def representative(length: int, most: int | None) -> list[int]:
    """Return at most `most` indices below `length` that stand for all, or all if `most` is None.

    There is one from each of `most` equal intervals. Its place in the interval advances by the
    golden ratio, so that every phase of periodic data, such as labels `i % 10`, gets its share.
    """
    intervals = enumerate(pairwise([*spread(length, most), length]))
    return [start + (n * _GOLDEN % 2**32 * (stop - start) >> 32) for n, (start, stop) in intervals]


def indices_to_score(length: int, most: int | None, options: ValidationOptions) -> list[int]:
    """Return the indices of at most `most` of `length` examples, chosen as `options` say."""
    return (spread if options.sample == "even" else representative)(length, most)


def scattered(length: int, most: int) -> list[int]:
    """Return one index from each of at most `most` equal intervals below `length`.

    The offset within each interval varies, so that the sample cannot alias with periodic data.
    """
    intervals = pairwise([*spread(length, most), length])
    return [start + zlib.crc32(b"%d" % start) % (stop - start) for start, stop in intervals]


def example_bytes(load: Loader, index: int, fields: Mapping[str, Field] | None = None) -> bytes:
    """Return the bytes of example `index`'s arrays, for a checksum, or b"" if `load` fails.

    `load(index, rng)` returns the example's values by field name. Python objects are left out,
    unless `fields` declares them as strings.
    """
    try:
        example = load(index, np.random.default_rng(index))
        return b"".join(_value_bytes(example[n], (fields or {}).get(n)) for n in sorted(example))
    except Exception:  # whoever needs the example reports that, and a stage need not use it at all
        return b""


def _value_bytes(value: Any, declared: Field | None) -> bytes:
    """Return the bytes of an example's `value`, after its shape if that is `declared` to vary."""
    is_string = declared is not None and declared.dtype == STRING
    array = as_strings(value, "A field") if is_string else np.asarray(value)
    if array.dtype.hasobject and not is_string:
        return b""
    # Without the shape, moving a token from one example to the next would go unnoticed.
    shape = repr(array.shape).encode() if declared and declared.varies else b""
    return shape + stable_bytes(array)


def examples_checksum(length: int, load: Loader, fields: Mapping[str, Field] | None = None) -> int:
    """Return a CRC-32 of a sample of the `length` examples that `load(index, rng)` gives.

    The sample is 16 to 1,024 evenly spaced examples, as many as fit in 17 MB. `fields` says which
    of their values are strings or vary in size.
    """
    size = len(example_bytes(load, 0, fields)) if length else 0
    fewest, most = _CHECKED_EXAMPLES
    count = min(max(_CHECKED_BYTES // (size or _CHECKED_BYTES), fewest), most, length)
    checksum = length % 2**32
    for index in scattered(length, count):
        checksum = zlib.crc32(example_bytes(load, index, fields), checksum)
    return checksum


def data_checksum(data: Dataset, fields: Mapping[str, Field]) -> int:
    """Return the checksum by which a run that reads `fields` recognises `data`.

    It is `data.content_checksum()`, except that the default one also covers the strings and the
    varying sizes in `fields`, which a data set does not know.
    """
    if type(data).content_checksum is Dataset.content_checksum:
        return examples_checksum(len(data), data.example, fields)
    return data.content_checksum()
