"""Bringing batches into the graph, by `tf.data` or by a queue runner, and splitting them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.config import Config
from graphkit.data.dataset import READ_KEY, WRITE_KEY, Field
from graphkit.data.pool import loader_count
from graphkit.data.stream import POSITION
from graphkit.devices.placement import Placement
from graphkit.devices.remote_calls import LOAD, LOAD_ERROR, call
from graphkit.errors import counted
from graphkit.graph.staging import Staging
from graphkit.stage.base import Stage, example_fields
from graphkit.tower.output import Tensors

_PREFETCH = 2
_FOUND = "state_found"


@dataclass
class Callbacks:
    """The Python functions that a running graph calls. Set them any time before the first run."""

    #: The next micro-batch, in the order of `Feed.fields`.
    next_batch: Callable[[], Sequence[np.ndarray]] | None = None
    #: `StateStore.read`, for a stage that carries state.
    read_state: Callable[[np.ndarray], Sequence[np.ndarray]] | None = None


@dataclass(frozen=True)
class Input:
    """The input pipeline. `batch` is a new micro-batch in each `Session.run`.

    Run `initializer` and start the queue `runners` first.
    """

    batch: Tensors
    initializer: tf.Operation
    runners: Sequence[tf.train.QueueRunner] = ()


@dataclass(frozen=True)
class Share:
    """One tower's part of a micro-batch, and of the state that its examples start from."""

    batch: Tensors
    state: Tensors
    #: [B] bools: whether each example had stored state. None for a stage without state.
    state_found: tf.Tensor | None


@dataclass(frozen=True)
class Sends:
    """Ops that prefetch to GPUs. Run `first` once, and then `next` with each micro-batch."""

    first: tf.Operation
    next: tf.Operation


@dataclass(frozen=True)
class Feed:
    """The inputs of a training graph: the examples, their carried state and the step."""

    #: The count of updates done so far, and its value as read once before the update.
    step: tf.Variable
    step_value: tf.Tensor
    #: Which of the step's micro-batches this is, counted over all its batches; 0 unless fed.
    micro_batch: tf.Tensor
    #: What an update adds to the step: 1, unless it is fed 0 because more turns follow.
    ends_step: tf.Tensor
    #: What this process loads: the whole micro-batch, or its own towers' part if workers read.
    fields: Mapping[str, Field]
    callbacks: Callbacks
    input: Input
    shares: Sequence[Share]
    #: `READ_KEY` and `WRITE_KEY` of the whole micro-batch. Empty without state.
    keys: Tensors
    #: None unless the towers are on GPUs.
    sends: Sends | None
    #: For each worker that reads: its loader's error message, or an empty string.
    worker_errors: Sequence[tf.Tensor]

    @property
    def advance(self) -> tf.Operation:
        """The op that every run includes, so that it takes a micro-batch even if it needs none."""
        return self.sends.next if self.sends else next(iter(self.input.batch.values())).op


def build_feed(stage: Stage[Any, Any], placement: Placement) -> Feed:
    """Build the global step and the input pipeline, and split each micro-batch among the towers.

    The caller sets the result's `callbacks` before running the graph.
    """
    config, fields, state_fields = stage.config, example_fields(stage), stage.state_fields()
    readers = placement.readers
    size, towers = config.batch_size // readers, config.devices.tower_count
    step = tf.train.create_global_step()
    step_value = step.read_value()
    micro_batch = tf.placeholder_with_default(np.int64(0), [], "micro_batch")
    ends_step = tf.placeholder_with_default(np.int64(1), [], "ends_step")
    calls: Any = Callbacks()
    loaded = fields | ({POSITION: Field((), "int64")} if readers > 1 else {})
    hosts = [placement.host_of(task) for task in range(readers)]
    with tf.name_scope("input"):
        source = _input(lambda: calls.next_batch(), loaded, size, config.input.mode)
        parts = [source.batch]
        for host in hosts[1:]:
            parts.append(_load_on_worker(host, source.batch[POSITION][0], fields, size))
        batches: list[Tensors] = []
        for host, part in zip(hosts, parts, strict=True):
            with tf.device(host):
                own = {name: part[name] for name in stage.fields()}
                batches += split_batch(own, towers // readers, batch_axes(fields))
        names = (READ_KEY, WRITE_KEY) if state_fields else ()
        keys: Tensors = {name: tf.concat([part[name] for part in parts], 0) for name in names}
        sends = None
        if placement.on_gpu:
            staging = Staging(fields)
            for index, device in enumerate(placement.tower_devices):
                host = hosts[index * readers // towers]
                batches[index] = staging.ahead(batches[index], host, device)
            # Only the keys are prefetched. State is read when its batch runs, so is never stale.
            keys = staging.ahead(keys, hosts[0], hosts[0])
            sends = Sends(staging.first_send(), staging.next_send())
        states = _read_state(stage, keys, lambda key: calls.read_state(key))
        errors = [call(host, LOAD_ERROR, [], [tf.string])[0] for host in hosts[1:]]
    shares = [
        Share(batch, {name: state[name] for name in state_fields}, state.get(_FOUND))
        for batch, state in zip(batches, states, strict=True)
    ]
    return Feed(
        step, step_value, micro_batch, ends_step, loaded, calls, source, shares, keys, sends, errors
    )


def _read_state(
    stage: Stage[Any, Any], keys: Tensors, read: Callable[[np.ndarray], Sequence[np.ndarray]]
) -> list[dict[str, tf.Tensor]]:
    """Build the op that calls `read` on `keys[READ_KEY]`, and return each tower's share of state.

    A part has the state fields and the `_FOUND` flags. All parts are empty if `keys` is. `read`
    takes the integer keys [B] of a micro-batch, and returns [B] bools that say which were found,
    then a batch for each state field in order.
    """
    config, fields = stage.config, {_FOUND: Field((), "bool"), **stage.state_fields()}
    stored: Tensors = {}
    if keys:
        stored = _call_python(read, [keys[READ_KEY]], fields, config.batch_size, "state")
    return split_batch(stored, config.devices.tower_count, batch_axes(fields))


def _load_on_worker(
    host: str, position: tf.Tensor, fields: Mapping[str, Field], size: int
) -> dict[str, tf.Tensor]:
    """Have the worker at `host` load its `size` examples of a micro-batch; return them by field.

    `position` is where the micro-batch starts in the example stream. It is sent with every call, so
    that the worker cannot fall behind. `host` is the name of that worker's CPU device, and
    `position` a scalar that counts examples.
    """
    dtypes = [field.dtype for field in fields.values()]
    with tf.device(host):
        return _named(call(host, LOAD, [position], dtypes), fields, size)


def _input(
    source: Callable[[], Sequence[np.ndarray]], fields: Mapping[str, Field], size: int, mode: str
) -> Input:
    """Build a prefetching pipeline: `tf.data` if `mode` is "tf.data", and otherwise a queue runner.

    `source` returns the next batch of `size` examples, in the order of `fields`.
    """
    if mode == "tf.data":
        options = tf.data.Options()
        options.autotune.enabled = False  # loading is parallel already
        options.experimental_optimization.apply_default_optimizations = False
        ticks = tf.data.Dataset.from_tensors(0).repeat()
        dataset = ticks.map(lambda _: _call_python(source, [], fields, size, "load"))
        iterator = tf.data.make_initializable_iterator(
            dataset.prefetch(_PREFETCH).with_options(options)
        )
        return Input(iterator.get_next(), iterator.initializer)
    loaded = _call_python(source, [], fields, size, "load")
    varies = any(field.varies for field in fields.values())  # a queue takes only whole shapes
    shapes = None if varies else [t.shape for t in loaded.values()]
    queue = tf.FIFOQueue(_PREFETCH, [t.dtype for t in loaded.values()], shapes, [*loaded])
    # There is one enqueuing thread, because two would reorder the batches.
    runner = tf.train.QueueRunner(queue, [queue.enqueue(loaded)])
    batch = queue.dequeue()
    if varies:
        batch = _named([batch[name] for name in fields], fields, size)
    return Input(batch, tf.no_op("initialize"), [runner])


def _call_python(
    function: Callable[..., Sequence[np.ndarray]],
    arguments: Sequence[tf.Tensor],
    fields: Mapping[str, Field],
    size: int,
    name: str,
) -> dict[str, tf.Tensor]:
    """Call `function(*arguments)` in a `tf.py_func`, and return its results by field name.

    `function` returns a batch of `size` examples for each of `fields`, in their order.
    """
    tensors = tf.py_func(function, arguments, [field.dtype for field in fields.values()], name=name)
    return _named(tensors, fields, size)


def _named(
    tensors: Sequence[tf.Tensor], fields: Mapping[str, Field], size: int
) -> dict[str, tf.Tensor]:
    """Return `tensors` by the names of `fields`, each with the static shape of a batch of `size`.

    `ensure_shape` makes the shapes known to Grappler too, which `set_shape` would not.
    """
    return {
        name: tf.ensure_shape(tensor, field.batched(size))
        for tensor, (name, field) in zip(tensors, fields.items(), strict=True)
    }


def split_batch(
    batch: Tensors, towers: int, axes: Mapping[str, int] | None = None
) -> list[dict[str, tf.Tensor]]:
    """Split a batch evenly among `towers`, and return each tower's tensors by name.

    `axes` gives the batch axis of any tensor for which that is not 0.
    """
    if towers == 1:
        return [dict(batch)]
    parts = {n: tf.split(t, towers, (axes or {}).get(n, 0), name="split") for n, t in batch.items()}
    return [{name: part[tower] for name, part in parts.items()} for tower in range(towers)]


def join_batch(shares: Sequence[Tensors], axes: Mapping[str, int]) -> dict[str, tf.Tensor]:
    """Concatenate the towers' `shares` along each name's batch axis, undoing `split_batch`.

    Each share has one tower's tensors by name, and `axes` must give the batch axis of every name.
    """
    return {name: tf.concat([share[name] for share in shares], axes[name]) for name in shares[0]}


def batch_axes(fields: Mapping[str, Field]) -> dict[str, int]:
    """Return each field's batch axis by name."""
    return {name: field.batch_axis for name, field in fields.items()}


def prefetched_bytes(feed: Feed, config: Config, placement: Placement) -> dict[str, int]:
    """Return the bytes of prefetched and loading batches on each host that reads, by its device.

    A loader holds its examples twice while it stacks them, and one more batch waits for a loader.
    """
    size = config.batch_size // placement.readers
    batch = size * sum(field.least_bytes for field in feed.fields.values())
    count = _PREFETCH + 2 * loader_count(config.input.workers) + 1
    return {placement.host_of(task): count * batch for task in range(placement.readers)}


def describe_batch(config: Config) -> str:
    """Return a line such as "4 per tower x 2 towers x 1 micro-batch = 8 per update"."""
    towers, accumulate = config.devices.tower_count, config.train.accumulate
    micro_batches = "micro-batches" if accumulate > 1 else "micro-batch"
    return (
        f"{config.tower_batch_size} per tower x {counted(towers, 'tower')} x "
        f"{accumulate} {micro_batches} = "
        f"{config.examples_per_update} per update"
    )
