"""Bringing batches into the graph, by `tf.data` or by a queue runner, and splitting them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.config import Config
from graphkit.data.dataset import READ_KEY, Field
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
class Feed:
    """Everything that enters a run: the examples, and their place in the stream."""

    #: Updates done so far, and its value as read once before the update.
    step: tf.Variable
    step_value: tf.Tensor
    #: Fed with `Update.accumulate`: which micro-batch of the update this is.
    micro_batch: tf.Tensor
    fields: Mapping[str, Field]
    callbacks: Callbacks
    input: Input
    shares: Sequence[Share]


def build_feed(stage: Stage[Any, Any]) -> Feed:
    config, fields, state_fields = stage.config, example_fields(stage), stage.state_fields()
    size, towers = config.batch_size, config.devices.tower_count
    step = tf.train.create_global_step()
    step_value = step.read_value()
    micro_batch = tf.placeholder_with_default(np.int64(0), [], "micro_batch")
    calls: Any = Callbacks()
    with tf.name_scope("input"):
        source = _input(lambda: calls.next_batch(), fields, size, config.input.mode)
        stored_fields, stored = {_FOUND: Field((), "bool"), **state_fields}, {}
        if state_fields:
            keys = [source.batch[READ_KEY]]
            stored = _call_python(lambda k: calls.read_state(k), keys, stored_fields, size, "state")
        own = {name: source.batch[name] for name in stage.fields()}
        batches = split_batch(own, towers, batch_axes(fields))
        states = split_batch(stored, towers, batch_axes(stored_fields))
    shares = [
        Share(batch, {name: state[name] for name in state_fields}, state.get(_FOUND))
        for batch, state in zip(batches, states, strict=True)
    ]
    return Feed(step, step_value, micro_batch, fields, calls, source, shares)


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
    for tensor, field in zip(tensors, fields.values(), strict=True):
        tensor.set_shape(field.batched(size))
    return dict(zip(fields, tensors, strict=True))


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


def batch_arithmetic(config: Config) -> str:
    towers, accumulate = config.devices.tower_count, config.train.accumulate
    return (
        f"{config.batch_size // towers} per tower x {towers} tower{'s' * (towers > 1)} x "
        f"{accumulate} micro-batch{'es' * (accumulate > 1)} = "
        f"{config.examples_per_update} per update"
    )
