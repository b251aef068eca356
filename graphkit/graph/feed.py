"""Bringing batches into the graph, by `tf.data` or by a queue runner, and splitting them."""

import math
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
from graphkit.graph.staging import Staging
from graphkit.stage.base import Stage, example_fields
from graphkit.tower.output import Tensors

_PREFETCH = 2
_FOUND = "state_found"


@dataclass
class Callbacks:
    """The Python calls of a running graph. They are looked up at run time, and only then."""

    #: The next micro-batch, in the order of `Feed.fields`.
    next_batch: Callable[[], Sequence[np.ndarray]] | None = None
    #: `StateStore.read`, for a stage that carries state.
    read_state: Callable[[np.ndarray], Sequence[np.ndarray]] | None = None


@dataclass(frozen=True)
class Input:
    """One micro-batch per run, once `initializer` has run and the `runners` are started."""

    batch: Tensors
    initializer: tf.Operation
    runners: Sequence[tf.train.QueueRunner] = ()


@dataclass(frozen=True)
class Share:
    """One tower's part of a micro-batch, and of the state that its examples start from."""

    batch: Tensors
    state: Tensors
    state_found: tf.Tensor | None


@dataclass(frozen=True)
class Sends:
    """What sends GPUs their examples ahead: before the first micro-batch, and with each one."""

    first: tf.Operation
    next: tf.Operation


@dataclass(frozen=True)
class Feed:
    """Everything that enters a run: the examples, and their place in the stream."""

    #: Updates done so far, and its value as read once before the update.
    step: tf.Variable
    step_value: tf.Tensor
    #: Fed with `Update.accumulate`: which micro-batch of the update this is.
    micro_batch: tf.Tensor
    #: What this process loads: the whole micro-batch, or its own towers' part if workers read.
    fields: Mapping[str, Field]
    callbacks: Callbacks
    input: Input
    shares: Sequence[Share]
    #: `READ_KEY` and `WRITE_KEY` of the whole micro-batch. Empty without state.
    keys: Tensors
    sends: Sends | None
    #: For each worker that reads: why its loader has failed, or nothing.
    worker_errors: Sequence[tf.Tensor]


def build_feed(stage: Stage[Any, Any], placement: Placement) -> Feed:
    config, fields, state_fields = stage.config, example_fields(stage), stage.state_fields()
    readers = placement.readers
    size, towers = config.batch_size // readers, config.devices.tower_count
    step = tf.train.create_global_step()
    step_value = step.read_value()
    micro_batch = tf.placeholder_with_default(np.int64(0), [], "micro_batch")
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
            # The state is read when its batch's turn comes, so that it is never stale.
            keys = staging.ahead(keys, hosts[0], hosts[0])
            sends = Sends(staging.first_send(), staging.next_send())
        states = _read_state(stage, keys, lambda key: calls.read_state(key))
        errors = [call(host, LOAD_ERROR, [], [tf.string])[0] for host in hosts[1:]]
    shares = [
        Share(batch, {name: state[name] for name in state_fields}, state.get(_FOUND))
        for batch, state in zip(batches, states, strict=True)
    ]
    return Feed(step, step_value, micro_batch, loaded, calls, source, shares, keys, sends, errors)


def _read_state(
    stage: Stage[Any, Any], keys: Tensors, read: Callable[[np.ndarray], Sequence[np.ndarray]]
) -> list[dict[str, tf.Tensor]]:
    """Each tower's share."""
    config, fields = stage.config, {_FOUND: Field((), "bool"), **stage.state_fields()}
    stored = keys and _call_python(read, [keys[READ_KEY]], fields, config.batch_size, "state")
    return split_batch(stored, config.devices.tower_count, batch_axes(fields))


def _load_on_worker(
    host: str, position: tf.Tensor, fields: Mapping[str, Field], size: int
) -> dict[str, tf.Tensor]:
    """That task's part of the micro-batch which starts at `position`, so it cannot fall behind."""
    dtypes = [field.dtype for field in fields.values()]
    with tf.device(host):
        return _named(call(host, LOAD, [position], dtypes), fields, size)


def _input(
    source: Callable[[], Sequence[np.ndarray]], fields: Mapping[str, Field], size: int, mode: str
) -> Input:
    """`source` returns the next batch of `size` examples, in the order of `fields`."""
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
    queue = tf.FIFOQueue(
        _PREFETCH, [t.dtype for t in loaded.values()], [t.shape for t in loaded.values()], [*loaded]
    )
    # One enqueuing thread, because two would reorder the batches.
    runner = tf.train.QueueRunner(queue, [queue.enqueue(loaded)])
    return Input(queue.dequeue(), tf.no_op("initialize"), [runner])


def _call_python(
    function: Callable[..., Sequence[np.ndarray]],
    arguments: Sequence[tf.Tensor],
    fields: Mapping[str, Field],
    size: int,
    name: str,
) -> dict[str, tf.Tensor]:
    """The batches that `function` returns, as named tensors of static shape."""
    tensors = tf.py_func(function, arguments, [field.dtype for field in fields.values()], name=name)
    return _named(tensors, fields, size)


def _named(
    tensors: Sequence[tf.Tensor], fields: Mapping[str, Field], size: int
) -> dict[str, tf.Tensor]:
    """With shapes that Grappler knows too, which `set_shape` would not give."""
    return {
        name: tf.ensure_shape(tensor, field.batched(size))
        for tensor, (name, field) in zip(tensors, fields.items(), strict=True)
    }


def split_batch(
    batch: Tensors, towers: int, axes: Mapping[str, int] | None = None
) -> list[dict[str, tf.Tensor]]:
    """Cut each tensor evenly along its batch axis (0 unless `axes` says otherwise)."""
    if towers == 1:
        return [dict(batch)]
    parts = {n: tf.split(t, towers, (axes or {}).get(n, 0), name="split") for n, t in batch.items()}
    return [{name: part[tower] for name, part in parts.items()} for tower in range(towers)]


def join_batch(shares: Sequence[Tensors], axes: Mapping[str, int]) -> dict[str, tf.Tensor]:
    """The inverse of `split_batch`."""
    return {name: tf.concat([share[name] for share in shares], axes[name]) for name in shares[0]}


def batch_axes(fields: Mapping[str, Field]) -> dict[str, int]:
    return {name: field.batch_axis for name, field in fields.items()}


def waiting_bytes(feed: Feed, config: Config, placement: Placement) -> dict[str, int]:
    """What each host that reads holds of later batches: those ready, and those being loaded.

    A loader has its examples twice while it stacks them, and one more batch waits for a loader.
    """
    size = config.batch_size // placement.readers
    batch = sum(
        math.prod(f.batched(size)) * np.dtype(f.dtype).itemsize for f in feed.fields.values()
    )
    count = _PREFETCH + 2 * loader_count(config.input.workers) + 1
    return {placement.host_of(task): count * batch for task in range(placement.readers)}


def batch_arithmetic(config: Config) -> str:
    towers, accumulate = config.devices.tower_count, config.train.accumulate
    return (
        f"{config.tower_batch_size} per tower x {towers} tower{'s' * (towers > 1)} x "
        f"{accumulate} micro-batch{'es' * (accumulate > 1)} = "
        f"{config.examples_per_update} per update"
    )
