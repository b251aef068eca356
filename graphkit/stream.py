"""The endless stream of training examples. Position p in it is a function of (seed, p) alone."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from graphkit.config import Config
from graphkit.data import READ_KEY, WRITE_KEY, Dataset, Example, Field
from graphkit.errors import InputError
from graphkit.loaders import Loaders
from graphkit.stage import Stage

_ORDER, _EXAMPLE = 0, 1  # keep the two uses of the seed apart


def example_fields(stage: Stage[Any]) -> dict[str, Field]:
    """The stage's fields, and the state keys if it carries state."""
    keys = (READ_KEY, WRITE_KEY) if stage.state_fields() else ()
    return {**stage.fields(), **dict.fromkeys(keys, Field((), "int64"))}


def stack_examples(
    fields: Mapping[str, Field], examples: Sequence[Example], data: Dataset, indices: Sequence[int]
) -> dict[str, np.ndarray]:
    """Join examples along each field's batch axis, checking them against the declaration."""
    batch = {}
    for name, field in fields.items():
        batch[name] = np.empty(field.batched(len(examples)), field.dtype)
        rows = np.moveaxis(batch[name], field.batch_axis, 0)
        for row, example in enumerate(examples):
            shape = np.shape(example[name]) if name in example else None
            if shape != tuple(field.shape):
                found = "is missing" if shape is None else f"has shape {list(shape)}"
                raise InputError(
                    f"{data.name(indices[row])}: field '{name}' {found}, "
                    f"but the stage declares {list(field.shape)}."
                )
            rows[row] = example[name]
    return batch


def micro_batch_order(accumulate: int) -> range:
    """An update's micro-batches run last to first.

    The final run applies the update and gives the moving statistics. This way it sees the
    update's first examples, whether the rest went to other towers or to other runs.
    """
    return range(accumulate - 1, -1, -1)


class ExampleStream:
    """Loads micro-batches ahead and hands them out in order, from `step` on."""

    def __init__(self, data: Dataset, fields: Mapping[str, Field], config: Config, step: int):
        #: What went wrong in a loader. TensorFlow only learns that the input has ended.
        self.error: BaseException | None = None
        self._data, self._fields, self._config = data, fields, config
        self._orders: dict[int, Sequence[int] | np.ndarray] = {}
        self._positions = self._first_positions(step)
        self._ready_times: deque[float] = deque()
        self._lock = threading.Lock()
        self._loaders = Loaders(self._load, config.input.workers, config.input.processes)
        self._pending: deque[Future[list[np.ndarray]]] = deque()

    def next_batch(self) -> list[np.ndarray]:
        """The next micro-batch, in the order of the fields. Raises StopIteration on failure."""
        try:
            while len(self._pending) <= self._loaders.count:
                position = next(self._positions)
                indices = self._indices(position, self._config.batch_size)
                self._pending.append(self._loaders.submit(position, indices))
            batch = self._pending.popleft().result()
        except BaseException as error:
            self.error = self.error or error
        if self.error:
            raise StopIteration
        self._ready_times.append(time.perf_counter())
        return batch

    def waited_since(self, start: float) -> float:
        """Seconds that the run begun at `start` waited for its batch. Call once per run."""
        return max(0.0, self._ready_times.popleft() - start)

    def names(self, step: int) -> list[str]:
        """The examples of one update, for a message."""
        size = self._config.examples_per_update
        return [self._data.name(index) for index in self._indices(step * size, size)]

    def close(self) -> None:
        self._loaders.close()

    def _first_positions(self, first_step: int) -> Iterator[int]:
        config = self._config
        for step in itertools.count(first_step):
            for micro_batch in micro_batch_order(config.train.accumulate):
                yield step * config.examples_per_update + micro_batch * config.batch_size

    def _indices(self, position: int, count: int) -> list[int]:
        length = len(self._data)
        places = [divmod(place, length) for place in range(position, position + count)]
        with self._lock:
            self._orders = {
                epoch: self._orders[epoch] if epoch in self._orders else self._order(epoch)
                for epoch in range(places[0][0], places[-1][0] + 1)
            }
            return [int(self._orders[epoch][offset]) for epoch, offset in places]

    def _order(self, epoch: int) -> Sequence[int] | np.ndarray:
        return self._data.order(epoch, np.random.default_rng([self._config.seed, _ORDER, epoch]))

    def _load(self, position: int, indices: list[int]) -> list[np.ndarray]:
        examples = []
        for place, index in enumerate(indices, position):
            rng = np.random.default_rng([self._config.seed, _EXAMPLE, place])
            try:
                examples.append(self._data.example(index, rng))
            except Exception as error:
                error.add_note(f"(while loading {self._data.name(index)})")
                raise
        return list(stack_examples(self._fields, examples, self._data, indices).values())
