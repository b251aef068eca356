"""Averaging gradients over towers and micro-batches, and clipping the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import tensorflow.compat.v1 as tf

from graphkit.layers.ops import clip
from graphkit.tower.sums import ordered_sum
from graphkit.tower.variables import stored_name

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | None
#: (gradient, variable) pairs, as `Optimizer.compute_gradients` returns them and `apply_gradients`
#: takes them.
GradientPairs = Sequence[tuple[Gradient, tf.Variable]]
#: One tower's gradients, or their means, by `gradient_key`.
Gradients: TypeAlias = Mapping[str, tf.Tensor | tf.IndexedSlices]


def average_gradients(
    towers: Sequence[GradientPairs], device: str | None = None
) -> list[tuple[Gradient, tf.Variable]]:
    """Return (mean gradient, variable) pairs from each tower's (gradient, variable) pairs.

    Each mean is computed on `device`, or else on its variable's. Gradients are paired by variable,
    not by position. One that is None or absent counts as zero, and the mean is None only if every
    tower's is. Sparse gradients stay sparse if all are.
    """
    by_variable: dict[object, tuple[list[Gradient], tf.Variable]] = {}
    for pairs in towers:
        for gradient, variable in pairs:
            gradients, _ = by_variable.setdefault(variable.ref(), ([], variable))
            if gradient is not None:
                gradients.append(gradient)
    means = []
    with tf.name_scope("average_gradients"):
        for gradients, variable in by_variable.values():
            with tf.device(device or variable.device):
                means.append((_mean(gradients, len(towers), variable), variable))
    return means


@dataclass(frozen=True)
class Accumulation:
    """Ops for one update made of `count` micro-batches.

    Run `zero`, then `accumulate` count - 1 times, then the op that applies `means`: reading
    those adds the last micro-batch. The `sums` are local variables, so savers leave them out.
    """

    zero: tf.Operation
    accumulate: tf.Operation
    means: list[tuple[Gradient, tf.Variable]]
    sums: list[tf.Variable]


def accumulate_gradients(pairs: GradientPairs, count: int) -> Accumulation:
    """Build the ops that average (gradient, variable) `pairs` over `count` micro-batches.

    Each running sum is on its variable's device. A gradient of None stays None.
    """
    sums: list[tf.Variable] = []
    additions: list[tf.Operation] = []
    means: list[tuple[Gradient, tf.Variable]] = []
    for gradient, variable in pairs:
        if gradient is None:
            means.append((None, variable))
            continue
        with tf.device(variable.device):
            name = f"{stored_name(variable)}/Accumulator"
            total, addition, mean = running_mean(gradient, count, name)
        sums.append(total)
        additions.append(addition)
        means.append((mean, variable))
    return Accumulation(zero_op(sums), tf.group(additions, name="accumulate"), means, sums)


def running_mean(
    value: tf.Tensor | tf.IndexedSlices, count: int, name: str
) -> tuple[tf.Variable, tf.Operation, tf.Tensor]:
    """Create a local variable called `name` that accumulates `value` over `count` runs.

    Returns the variable, the op that adds `value` to it, and a tensor that runs that op and then
    gives the sum divided by `count`.
    """
    value = tf.convert_to_tensor(value)
    with tf.name_scope(None):
        total = tf.Variable(
            lambda: tf.zeros(value.shape, value.dtype),
            trainable=False,
            collections=[tf.GraphKeys.LOCAL_VARIABLES],
            name=name,
        )
    addition = total.assign_add(value, read_value=False)
    with tf.control_dependencies([addition]):
        return total, addition, total.read_value() / count


def zero_op(sums: Sequence[tf.Variable]) -> tf.Operation:
    """Return a new op that zeroes `sums`, under whatever control dependencies are in force."""
    clearings = []
    for total in sums:
        with tf.device(total.device):
            shape = [size or 0 for size in total.shape]  # a list of slices is emptied
            clearings.append(total.assign(tf.zeros(shape, total.dtype), read_value=False))
    return tf.group(clearings, name="zero")


def squared_norms(pairs: GradientPairs) -> tf.Tensor:
    """Return the squared L2 norm of each dense gradient, as [len(pairs)] float32.

    An entry is not finite if its gradient is not.
    """
    halves = []
    for gradient, variable in pairs:
        with tf.device(variable.device):
            halves.append(tf.cast(tf.nn.l2_loss(gradient), tf.float32))
    return 2 * tf.stack(halves)


def clip_gradients(
    pairs: GradientPairs, norm: tf.Tensor, max_norm: float | None, max_value: float | None
) -> list[tf.Tensor]:
    """Return the dense gradients of `pairs`, clipped first by global norm and then by value.

    `norm` is their global norm, which is scaled down to at most `max_norm`. Each element is then
    limited to +-`max_value`. A limit of None is not applied.
    """
    scale = None if max_norm is None else max_norm / tf.maximum(norm, max_norm)
    limits = None if max_value is None else [tf.constant(sign * max_value) for sign in (-1.0, 1.0)]
    clipped = []
    for gradient, variable in pairs:
        with tf.device(variable.device):
            if scale is not None:
                gradient = gradient * tf.cast(scale, variable.dtype)
            if limits:
                gradient = clip(gradient, *(tf.cast(limit, variable.dtype) for limit in limits))
        clipped.append(gradient)
    return clipped


def dense_gradient(gradient: tf.Tensor | tf.IndexedSlices, variable: tf.Variable) -> tf.Tensor:
    """Return `gradient` as a dense tensor with the variable's static shape."""
    if isinstance(gradient, tf.IndexedSlices):
        gradient = tf.unsorted_segment_sum(gradient.values, gradient.indices, variable.shape[0])
    gradient.set_shape(variable.shape)
    return gradient


def sparse_gradient(
    gradient: tf.Tensor | tf.IndexedSlices, variable: tf.Variable
) -> tf.IndexedSlices:
    """Return `gradient` as slices [N, ...] of the variable, with int64 row indices [N]."""
    if not isinstance(gradient, tf.IndexedSlices):
        gradient = tf.IndexedSlices(gradient, tf.range(variable.shape[0]))
    values = tf.reshape(gradient.values, [-1, *variable.shape[1:]])
    return tf.IndexedSlices(values, tf.cast(tf.reshape(gradient.indices, [-1]), tf.int64))


def _mean(
    gradients: list[tf.Tensor | tf.IndexedSlices], count: int, variable: tf.Variable
) -> Gradient:
    """Return the sum of one variable's `gradients` divided by `count`, or None if empty."""
    if not gradients:
        return None
    if count == 1:
        return gradients[0]
    if all(isinstance(gradient, tf.IndexedSlices) for gradient in gradients):
        return tf.IndexedSlices(
            tf.concat([gradient.values for gradient in gradients], 0) / count,
            tf.concat([tf.cast(gradient.indices, tf.int64) for gradient in gradients], 0),
            gradients[0].dense_shape,
        )
    return ordered_sum([dense_gradient(gradient, variable) for gradient in gradients]) / count
