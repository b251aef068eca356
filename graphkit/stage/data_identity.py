"""How a checkpoint recognises the data that it was trained on, wherever that lies."""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from graphkit.data.batches import stack_examples
from graphkit.data.dataset import Dataset, Splits, data_checksum
from graphkit.data.strings import stable_bytes
from graphkit.stage.base import Stage, example_fields
from graphkit.weights.record import Record


@dataclass(frozen=True)
class DataIdentity:
    """The training set's length and the checksums by which a checkpoint recognises its data."""

    examples: int
    first_example: int  # a checksum of it, which is all that runs of 0.1.0 recorded
    train: int
    val: int | None

    @classmethod
    def of(cls, stage: Stage[Any, Any], splits: Splits) -> Self:
        """Return the identity of `splits`, which `stage` has opened."""
        return cls(
            len(splits.train),
            first_example_checksum(stage, splits.train),
            data_checksum(splits.train, stage.fields()),
            None if splits.val is None else data_checksum(splits.val, stage.fields()),
        )

    def has_same_training_data(self, record: Record) -> bool:
        """Return whether the training data is the one that `record` was trained on."""
        if record.train_checksum not in (None, self.train):
            return False
        return (self.examples, self.first_example) == (record.examples, record.data_checksum)


def first_example_checksum(stage: Stage[Any, Any], data: Dataset) -> int:
    """Return a CRC-32 of the first training example, to recognise data that has moved.

    Loading the example also checks its fields early.
    """
    example = data.example(0, np.random.default_rng(0))
    batch = stack_examples(example_fields(stage), [example], data, [0])
    return zlib.crc32(b"".join(map(stable_bytes, batch.values())))
