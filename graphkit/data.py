"""Examples as the engine sees them: random access, and a function of an index and a generator."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkit.errors import InputError

#: One example: an array for each of the stage's fields, without a batch axis.
Example = Mapping[str, Any]

#: Entries of an example in a stage that carries state. Each is an integer that names a slot of
#: the state store: the one to start from, and the one to fill afterwards. Negative means none.
READ_KEY = "state_read_key"
WRITE_KEY = "state_write_key"


@dataclass(frozen=True)
class Field:
    """One example's `shape`, and the position at which the batch axis is inserted into it."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    batch_axis: int = 0

    def batched(self, size: int) -> tuple[int, ...]:
        return (*self.shape[: self.batch_axis], size, *self.shape[self.batch_axis :])


class Dataset(ABC):
    """Examples by number. `example` is called from several threads at once."""

    #: What was found, for the user: "7-Scenes, 112 clips from 1 sequence".
    description: str = "examples"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def example(self, index: int, rng: np.random.Generator) -> Example:
        """Load or make an example. All randomness must come from `rng`, or a resume differs."""

    def order(self, epoch: int, rng: np.random.Generator) -> Sequence[int] | np.ndarray:
        """The `len(self)` indices of one pass of training, in the order to show them."""
        return rng.permutation(len(self))

    def name(self, index: int) -> str:
        """What to call an example in a message; best the file that it comes from."""
        return f"example {index}"


@dataclass(frozen=True)
class Splits:
    """The data of a run. `val` is None when there is too little to hold any out."""

    train: Dataset
    val: Dataset | None = None
    warnings: Sequence[str] = ()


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


def cast_exactly(values: Any, dtype: DTypeLike, owner: str) -> np.ndarray:
    """`values` as `dtype`. Floats may be rounded, but no value may be cut, wrapped or lost.

    `owner` is what the error calls the values.
    """
    wanted = np.dtype(dtype)
    if wanted.kind not in "biuf":
        return np.asarray(values, wanted)
    given = np.asarray(values)
    if given.dtype == wanted:
        return given
    try:
        numbers = given if given.dtype.kind in "biufc" else given.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{owner} holds {given.dtype} values that are not numbers.") from None
    with np.errstate(all="ignore"):
        cast = numbers.real.astype(wanted)
        if wanted.kind == "b":  # any whole number will do, as in a mask of 0 and 255
            changed = numbers != np.round(numbers.real)
        elif wanted.kind != "f":
            changed = cast != numbers
        elif numbers.dtype.kind == "c" or np.isinf(cast).any():
            changed = (np.isinf(cast) & np.isfinite(numbers)) | (numbers.imag != 0)
        else:
            return cast
    if changed.any():
        raise InputError(
            f"{owner} holds {numbers[changed][0]:g}, which the declared {wanted} would turn into "
            f"{cast[changed][0]}. Scale and round the values, or declare a type that holds them."
        )
    return cast
