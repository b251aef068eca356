"""The endless stream of training examples. Position p in it is a function of (seed, p) alone."""

import functools
import hashlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from graphkit.config import Config
from graphkit.data.batches import fit_batch, stack_examples
from graphkit.data.dataset import Dataset, Field
from graphkit.data.pool import Loaders

#: A field that the stream fills itself, if asked for: each example's position in the stream.
POSITION = "stream_position"


class _ExampleSeed(ISeedSequence):
    """The seed for the example at stream position `place`.

    It seeds a generator in a fifth of the time that NumPy's `SeedSequence` takes.
    """

    def __init__(self, seed: int, place: int) -> None:
        self._text = b"%d %d" % (seed, place)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.frombuffer(hashlib.sha512(self._text).digest(), dtype, n_words)


def micro_batch_order(accumulate: int) -> range:
    """Return the indices of an update's `accumulate` micro-batches in running order: last to first.

    The final run applies the update and gives the moving statistics. This way it sees the update's
    first examples, whether the rest went to other towers or to other runs.
    """
    return range(accumulate - 1, -1, -1)


class ExampleStream:
    """The training micro-batches in order from `step` on, loaded ahead of their use.

    With a `part` (i, n), it loads only the i-th of n equal parts of each. `batches` lists, for
    each update of a step, which of the step's batches it takes. A batch that is listed twice is
    delivered twice, but loaded once.
    """

    def __init__(
        self,
        data: Dataset,
        fields: Mapping[str, Field],
        config: Config,
        step: int,
        part: tuple[int, int] = (0, 1),
        batches: Sequence[int] = (0,),
    ) -> None:
        #: The exception that a loader raised, if any. TensorFlow only learns that the input has
        #: ended.
        self.error: BaseException | None = None
        self._data, self._config = data, config
        self._fields = {name: field for name, field in fields.items() if name != POSITION}
        self._adds_position = POSITION in fields
        self._size = config.batch_size // part[1]
        self._offset = part[0] * self._size
        self._batches = batches
        self._step_size = config.examples_per_update * (max(batches) + 1)
        self._loading: dict[int, Callable[[], list[np.ndarray]]] = {}
        self._orders: dict[int, Sequence[int] | np.ndarray] = {}
        self._positions = self._first_positions(step)
        self._ready_times: deque[float] = deque()
        self._lock = threading.Lock()
        self._loaders = Loaders(self._load, config.input.workers, config.input.processes)
        self._pending: deque[tuple[int, Callable[[], list[np.ndarray]]]] = deque()

    def next_batch(self) -> list[np.ndarray]:
        """Return the next micro-batch as one array per field, in the order of the fields.

        If loading fails, this raises StopIteration and keeps the cause in `error`.
        """
        try:
            while len(self._pending) <= self._loaders.count:
                position = next(self._positions)
                self._pending.append((position, self._start_loading(position)))
            position, loading = self._pending.popleft()
            batch = loading()
        except BaseException as error:
            self.error = self.error or error
        if self.error:
            raise StopIteration
        # TensorFlow may compute in an array's own memory. So it gets a copy of any that a later
        # turn needs, and of any that is a view, perhaps of the data set's.
        is_kept = len(self._batches) > 1
        batch = [array.copy() if is_kept or not array.flags.owndata else array for array in batch]
        self._ready_times.append(time.perf_counter())
        if self._adds_position:
            batch.append(np.arange(self._size, dtype=np.int64) + (position + self._offset))
        return batch

    def batch_at(self, position: int) -> list[np.ndarray]:
        """Seek to the micro-batch that starts at stream `position`, then return `next_batch()`.

        `position` counts examples from the start of training, across epochs.
        """
        if not self._pending or self._pending[0][0] != position:
            later = self._first_positions(position // self._step_size)
            self._positions = itertools.dropwhile(position.__ne__, later)
            self._pending.clear()
        self._ready_times.clear()
        return self.next_batch()

    def waited_since(self, start: float) -> float:
        """Return the seconds that a `Session.run` waited for its batch. Call it once per run.

        `start` is the `time.perf_counter()` at which that run began.
        """
        return max(0.0, self._ready_times.popleft() - start)

    def indices(self, step: int) -> list[int]:
        """Return the dataset indices of the examples in the step that follows `step` steps."""
        return self._indices(step * self._step_size, self._step_size)

    def close(self) -> None:
        self._loaders.close()

    def _first_positions(self, first_step: int) -> Iterator[int]:
        """Yield the stream position at which each micro-batch starts, from `first_step` on."""
        config = self._config
        for step in itertools.count(first_step):
            for batch in self._batches:
                start = step * self._step_size + batch * config.examples_per_update
                for micro_batch in micro_batch_order(config.train.accumulate):
                    yield start + micro_batch * config.batch_size

    def _start_loading(self, position: int) -> Callable[[], list[np.ndarray]]:
        """Start to load the micro-batch at `position`, and return a function that waits for it."""
        if position in self._loading:
            return self._loading[position]
        start = position + self._offset
        loading = self._loaders.submit(start, self._indices(start, self._size))
        if len(self._batches) > 1:  # keep this step's micro-batches, for its later turns
            step = position // self._step_size
            self._loading = {p: f for p, f in self._loading.items() if p // self._step_size == step}
            self._loading[position] = loading = functools.cache(loading)
        return loading

    def _indices(self, position: int, count: int) -> list[int]:
        """Return the dataset indices of the `count` examples from stream `position` on."""
        length = len(self._data)
        epochs = range(position // length, (position + count - 1) // length + 1)
        with self._lock:
            self._orders = {
                epoch: self._orders[epoch] if epoch in self._orders else self._order(epoch)
                for epoch in epochs
            }
            indices: list[int] = []
            for epoch, order in self._orders.items():
                start = position - epoch * length
                indices += np.asarray(order[max(start, 0) : start + count]).tolist()
            return indices

    def _order(self, epoch: int) -> Sequence[int] | np.ndarray:
        return self._data.order(epoch, np.random.default_rng([self._config.seed, epoch]))

    def _load(self, position: int, indices: list[int]) -> list[np.ndarray]:
        """Load the examples `indices`, which start at stream `position`, as one array per field."""
        if (whole := self._data.whole_batch(indices)) is not None:
            return list(fit_batch(self._fields, whole, self._data, indices).values())
        examples = []
        for place, index in enumerate(indices, position):
            seed: Any = _ExampleSeed(self._config.seed, place)
            rng = np.random.Generator(np.random.PCG64(seed))
            try:
                examples.append(self._data.example(index, rng))
            except Exception as error:
                error.add_note(f"(while loading {self._data.name(index)})")
                raise
        return list(stack_examples(self._fields, examples, self._data, indices).values())
