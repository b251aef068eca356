"""A checkpoint's record: the metadata in the `.json` file beside its tensors."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from graphkit import __version__
from graphkit.errors import InputError
from graphkit.formats.files import read_bytes

CHECKPOINT_FORMAT = 1
#: The version of the data readers. It rises when one is corrected, so that a resume can tell that
#: its data may have changed.
READING = 2
_MAX_DEPTH = 40  # levels of nesting in a record's JSON; a config may have 32
AVERAGE_SUFFIX = "/ExponentialMovingAverage"

Role = Literal["weight", "statistic", "slot", "average", "accumulator", "step", "replica"]
MODEL_ROLES: tuple[Role, ...] = ("weight", "statistic")


class DamagedError(InputError):
    """A checkpoint's files exist, but are incomplete or corrupt."""


class Best(BaseModel):
    """The best validation score so far and its step. `stale` counts the validations since."""

    model_config = ConfigDict(frozen=True)

    step: int
    value: float
    stale: int = 0


def out_of_patience(best: Best | None, patience: int | None) -> bool:
    """Return whether `patience` validations have failed to beat `best`; False if either is None."""
    return best is not None and patience is not None and best.stale >= patience


class Digest(BaseModel):
    """The number of items in a collection, such as validation examples, and their checksum."""

    model_config = ConfigDict(frozen=True)

    count: int
    checksum: int


class Change(BaseModel):
    """A setting that a resume changed. The new value holds for the updates after `step`."""

    model_config = ConfigDict(frozen=True)

    step: int
    key: str
    before: Any
    after: Any


class Record(BaseModel):
    """A checkpoint's metadata: its step, config and variable roles, and what a resume needs."""

    model_config = ConfigDict(frozen=True)

    format: int = CHECKPOINT_FORMAT
    graphkit: str = __version__
    step: int
    #: The whole config, `stage` included, as JSON values.
    config: dict[str, Any]
    roles: dict[str, Role]
    best: Best | None = None
    #: The name of the metric that `best` is a value of, and which way is better.
    metric: str | None = None
    higher_is_better: bool | None = None
    #: A digest of the examples that `best` was scored on, and the best steps on earlier such sets.
    validation: Digest | None = None
    former_bests: tuple[int, ...] = ()
    #: A digest of the rows of `state.sqlite` that a resume from this step reads.
    state: Digest | None = None
    #: Where the run's first weights came from.
    parent: str | None = None
    #: The training set's length, a checksum of its first example, and the threads per op.
    examples: int | None = None
    data_checksum: int | None = None
    threads: int | None = None
    #: `Dataset.content_checksum` of the training and of the validation data.
    train_checksum: int | None = None
    val_checksum: int | None = None
    #: Whether a validation was due at this step, and has not succeeded.
    owes_validation: bool | None = None
    #: `READING` when the checkpoint was written.
    reading: int = 1
    changes: tuple[Change, ...] = ()
    #: The checkpoint of another run that this one continued from.
    forked_from: str | None = None

    def without_best(self) -> Self:
        """Return a copy without a best score, for a run whose validation has changed.

        The former best step moves to `former_bests`, so that its checkpoint is still not pruned.
        """
        former = (*self.former_bests, *([self.best.step] if self.best else []))
        return self.model_copy(update={"best": None, "validation": None, "former_bests": former})

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a record's `.json` file.

        Raise DamagedError if it is not a record, and InputError if it is unreadable or its format
        is too new.
        """
        return cls.parse(read_bytes(path), path)

    @classmethod
    def parse(cls, text: str | bytes, source: Path) -> Self:
        """Parse a record from the JSON `text` of the file `source`.

        Raise DamagedError if it is not a record, and InputError if its format is too new.
        """
        try:
            content = json.loads(text)
            if content["format"] > CHECKPOINT_FORMAT:
                raise InputError(
                    f"{source} has format {content['format']}, but this graphkit reads up to "
                    f"{CHECKPOINT_FORMAT}. Upgrade graphkit."
                )
            record = cls.model_validate(content)
            if _depth(content) > _MAX_DEPTH or not isinstance(record.config["stage"], str):
                raise ValueError("the config is not one of graphkit's")
            return record
        except (ValueError, KeyError, TypeError, RecursionError, ValidationError):
            raise DamagedError(f"{source} is damaged: it is not a checkpoint record.") from None


def _depth(value: Any) -> int:
    """Return how deeply the lists and dicts of a JSON value are nested; 0 for a scalar."""
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def is_record(path: Path) -> bool:
    """Return whether `path` is a `.json` file that looks like a graphkit record.

    Other programs also keep a `.json` beside a checkpoint, such as Keras' architecture.
    """
    return path.suffix == ".json" and path.is_file() and b'"graphkit":' in read_bytes(path)
