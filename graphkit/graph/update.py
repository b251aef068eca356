"""One update, in order: accumulate, check, clip, apply, average the weights, clear, count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import tensorflow.compat.v1 as tf

from graphkit.devices.packing import Packing
from graphkit.devices.placement import Placement
from graphkit.errors import InputError
from graphkit.graph.average import WeightAverage
from graphkit.graph.combining import combine_gradients
from graphkit.graph.gradients import running_mean, squared_norms, zero_op
from graphkit.graph.groups import ModelVariables
from graphkit.graph.optimizers import apply_groups, clip_groups, group_norms
from graphkit.graph.replicas import Variables, replica_prefix
from graphkit.tower.output import Tensors
from graphkit.tower.variables import added_to, by_name


@dataclass(frozen=True)
class Update:
    """The ops of one update. For K micro-batches, run `accumulate` K - 1 times and then `train`."""

    accumulate: tf.Operation | None
    train: tf.Operation
    #: False if a non-finite value made `train` skip the update. Fetch this and the tensors below
    #: together with `train`.
    applied: tf.Tensor
    scalars: tf.Tensor  # means over the micro-batches
    means: Tensors  # the gradients by weight name, averaged over towers and micro-batches
    squared_norms: tf.Tensor  # one entry for each of `means`
    gradient_norm: tf.Tensor
    gradients: Tensors  # after clipping, as the optimisers get them
    #: The optimiser slots of each copy of the variables after the first, by the first's names.
    replica_slots: Sequence[Variables]


def build_update(
    placement: Placement,
    count: int,
    *,
    towers: Sequence[Tensors],
    reached: Sequence[str],
    scalars: tf.Tensor,
    model: ModelVariables,
    copies: Sequence[Variables],
    statistics: Tensors,
    average: WeightAverage | None,
    rates: Sequence[tf.Tensor],
    step: tf.Variable,
    step_value: tf.Tensor,
    after: Sequence[tf.Tensor | tf.Operation],
) -> Update:
    """Build the ops that accumulate gradients over `count` micro-batches and apply them.

    `towers` has each tower's dense gradients, and `copies` the model's variables on each of the
    placement's `update_devices`. `statistics` are the next values of moving statistics. All these
    mappings are keyed by the first copy's variable names, without ":0". `reached` lists the names
    that have a gradient in some tower.

    `scalars` is the vector to log, with the loss first. `rates` has one scalar learning rate for
    each of `model.groups`, before its multiplier. `average` keeps the weights' moving averages, and
    is None if there are none.

    `step` is the global step variable, to which every update adds 1, even a skipped one.
    `step_value` is a read of it: the number of updates before this one. No variable of the model
    changes until that read, the gradients and everything in `after` are computed, so none of those
    sees a new value.
    """
    devices = placement.update_devices
    weights = [{name: copy[name] for name in reached} for copy in copies]
    combined = combine_gradients(towers, weights, placement, count)
    means, accumulate = combined.means[0], None
    sums = [total for accumulation in combined.accumulations for total in accumulation.sums]
    with tf.device(devices[0]):
        if count > 1:
            total, addition, scalars = running_mean(scalars, count, "scalars/Accumulator")
            additions = [accumulation.accumulate for accumulation in combined.accumulations]
            sums, accumulate = [*sums, total], tf.group(*additions, addition, name="accumulate")
        # Finiteness is checked once, so that all copies decide alike, and on the device, so that
        # only one flag has to leave it.
        squares = squared_norms([(means[name], weight) for name, weight in weights[0].items()])
        norm = tf.sqrt(tf.reduce_sum(squares))
        checked = [tf.stack([scalars[0], norm]), *map(_flat, statistics.values())]
        with tf.control_dependencies([*after, step_value, *rates]):
            finite = tf.reduce_all(tf.is_finite(tf.concat(checked, 0)), name="finite")
        norms = group_norms(reached, squares, model.groups)
    next_values = _on_each_device(statistics, copies[0], devices)
    groups = [[entry.on(copy) for entry in model.groups] for copy in copies]

    def apply(index: int, gradients: Tensors) -> tf.Operation:
        copy, values = copies[index], next_values[index]
        done = [apply_groups(gradients, groups[index], rates, replica_prefix(index))]
        done += [copy[name].assign(value, read_value=False) for name, value in values.items()]
        if average and not index:
            with tf.control_dependencies(done[:1]):
                done.append(average.update(step_value + 1))
        return tf.group(done)

    settled, clipped, slots = [], [], []
    for index, (device, own) in enumerate(zip(devices, combined.means, strict=True)):
        with tf.device(device), added_to(tf.GraphKeys.GLOBAL_VARIABLES) as made:
            clipped.append(clip_groups(own, norms, groups[index]))
            settled.append(_only_if(finite, partial(apply, index, clipped[-1])))
        prefix = replica_prefix(index)
        slots.append({name.removeprefix(prefix): slot for name, slot in by_name(made).items()})

    with tf.control_dependencies(settled):
        cleared = [zero_op(sums)] if sums else []
        with tf.control_dependencies(cleared):
            # A skipped step counts too, so that the step always fixes the position in the data.
            train = tf.group(step.assign_add(1, read_value=False), name="train")
    return Update(accumulate, train, finite, scalars, means, squares, norm, clipped[0], slots[1:])


def reached_weights(model: ModelVariables, towers: Sequence[Tensors]) -> list[str]:
    """Return the names of the trainable weights that have a gradient in any of `towers`.

    Raises InputError if there are none.
    """
    reached = [name for name in model.trainable if any(name in tower for tower in towers)]
    if not reached:
        raise InputError(
            "No variable gets a gradient: all are frozen, or the loss depends on none."
        )
    return reached


def _on_each_device(values: Tensors, like: Variables, devices: Sequence[str]) -> list[Tensors]:
    """Return `values` for the first device, followed by a copy of them on each other device.

    `like` has a variable of the same name, shape and type for each value.
    """
    copies = [values]
    if len(devices) > 1:
        packing = Packing({name: like[name] for name in values})
        with tf.device(devices[0]):
            buffers = packing.pack(values)
        for device in devices[1:]:
            with tf.device(device):
                copies.append(packing.unpack(buffers))
    return copies


def _flat(value: tf.Tensor) -> tf.Tensor:
    value = tf.cast(value, tf.float32)
    return value if value.shape.rank == 1 else tf.reshape(value, [-1])


def _only_if(condition: tf.Tensor, build: Callable[[], tf.Operation]) -> tf.Tensor:
    """Build ops with `build` that run only when `condition` holds, and return a tensor to wait on.

    That tensor is ready once they have run or been skipped. `tf.cond` would hide the ops in a
    function and route every variable through its own switch.
    """
    skipped, taken = tf.raw_ops.Switch(data=condition, pred=condition)
    with tf.control_dependencies([tf.identity(taken)]):
        op = build()
    with tf.control_dependencies([op]):
        finished = tf.identity(taken)
    return tf.raw_ops.Merge(inputs=[skipped, finished]).output
