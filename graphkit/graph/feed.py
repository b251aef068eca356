"""Bringing batches into the graph, by `tf.data` or by a queue runner, and splitting them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.config import Config
from graphkit.data.dataset import Field
from graphkit.tower.output import Tensors

_PREFETCH = 2


@dataclass(frozen=True)
class Input:
    """One micro-batch per run, once `initializer` has run and the `runners` are started."""

    batch: Tensors
    initializer: tf.Operation
    runners: Sequence[tf.train.QueueRunner] = ()


def build_input(
    source: Callable[[], Sequence[np.ndarray]], fields: Mapping[str, Field], size: int, mode: str
) -> Input:
    """`source` returns the next batch of `size` examples, in the order of `fields`."""
    if mode == "tf.data":
        options = tf.data.Options()
        options.autotune.enabled = False  # loading is parallel already
        options.experimental_optimization.apply_default_optimizations = False
        ticks = tf.data.Dataset.from_tensors(0).repeat()
        dataset = ticks.map(lambda _: call_python(source, [], fields, size, "load"))
        iterator = tf.data.make_initializable_iterator(
            dataset.prefetch(_PREFETCH).with_options(options)
        )
        return Input(iterator.get_next(), iterator.initializer)
    loaded = call_python(source, [], fields, size, "load")
    queue = tf.FIFOQueue(
        _PREFETCH, [t.dtype for t in loaded.values()], [t.shape for t in loaded.values()], [*loaded]
    )
    # One enqueuing thread, because two would reorder the batches.
    runner = tf.train.QueueRunner(queue, [queue.enqueue(loaded)])
    return Input(queue.dequeue(), tf.no_op("initialize"), [runner])


def call_python(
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
