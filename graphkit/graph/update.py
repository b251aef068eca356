"""One update, in order: accumulate, check, clip, apply, average the weights, clear, count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import tensorflow.compat.v1 as tf

from graphkit.devices.packing import Packing
from graphkit.devices.placement import Placement
from graphkit.graph.average import WeightAverage
from graphkit.graph.combining import combine_gradients, combine_slices
from graphkit.graph.feed import Feed
from graphkit.graph.gradients import Gradients, dense_gradient, running_mean, squared_norms, zero_op
from graphkit.graph.groups import ModelVariables
from graphkit.graph.optimizers import apply_groups, clip_groups, group_norms
from graphkit.graph.replicas import Variables, replica_prefix
from graphkit.stage.turns import Rule, RuleInputs, weight_of
from graphkit.tower.output import Tensors
from graphkit.tower.sums import distinct_rows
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
    #: The gradients by `gradient_key`, averaged over towers and micro-batches. Of a sparse one,
    #: these are the slices.
    means: Tensors
    squared_norms: tf.Tensor  # one entry for each of `means`
    gradient_norm: tf.Tensor
    gradients: Tensors  # after clipping, and all dense
    #: The optimiser slots of each copy of the variables after the first, by the first's names.
    replica_slots: Sequence[Variables]


def build_update(
    placement: Placement,
    count: int,
    *,
    towers: Sequence[Gradients],
    reached: Sequence[str],
    scalars: tf.Tensor,
    model: ModelVariables,
    copies: Sequence[Variables],
    statistics: Tensors,
    average: WeightAverage | None,
    rates: Sequence[tf.Tensor],
    rule: Rule | None,
    feed: Feed,
    after: Sequence[tf.Tensor | tf.Operation],
) -> Update:
    """Build the ops that accumulate gradients over `count` micro-batches and apply them.

    `towers` has each tower's gradients by `gradient_key`, and `reached` lists the keys that some
    tower has. `copies` has the model's variables on each of the placement's `update_devices`, and
    `statistics` the next values of moving statistics, both by the first copy's names without ":0".

    `scalars` is the vector to log, with the loss first and the `rule`'s measured values last.
    `rates` has one scalar learning rate for each of `model.groups`, before its multiplier.
    `average` keeps the weights' moving averages, and is None if there are none. A `rule` takes the
    place of the groups' optimisers.

    The update adds `feed.ends_step` to the step, even if it is skipped. No variable of the model
    changes until the step, the gradients and everything in `after` are computed, so none of those
    sees a new value.
    """
    devices = placement.update_devices
    sparse = [key for key in reached if isinstance(towers[0].get(key), tf.IndexedSlices)]
    weights = [{k: copy[weight_of(k)] for k in reached if k not in sparse} for copy in copies]
    dense = [{key: tower[key] for key in tower if key not in sparse} for tower in towers]
    combined = combine_gradients(dense, weights, placement, count)
    accumulations, accumulate = list(combined.accumulations), None
    with tf.device(devices[0]):
        slices, lists = combine_slices([{k: tower[k] for k in sparse} for tower in towers], count)
        if any(entry.options.clip_value for entry in model.groups):  # it limits each row's total
            for key, mean in list(slices.items()):
                distinct, totals = distinct_rows(mean.indices, mean.values)
                slices[key] = tf.IndexedSlices(totals, distinct)
        values = {key: mean.values for key, mean in slices.items()}
        all_means = [{**own, **values} for own in combined.means]
        means = {key: all_means[0][key] for key in reached}
        sums = [total for each in (*accumulations, lists) for total in each.sums]
        if count > 1:
            total, addition, scalars = running_mean(scalars, count, "scalars/Accumulator")
            additions = [each.accumulate for each in (*accumulations, lists)]
            sums, accumulate = [*sums, total], tf.group(*additions, addition, name="accumulate")
        # Finiteness is checked once, so that all copies decide alike, and on the device, so that
        # only one flag has to leave it.
        squares = squared_norms([(means[key], copies[0][weight_of(key)]) for key in reached])
        norm = tf.sqrt(tf.reduce_sum(squares))
        checked = [tf.stack([scalars[0], norm]), *map(_flat, statistics.values())]
        rows = [mean.indices for mean in slices.values()]
        with tf.control_dependencies([*after, feed.step_value, *rates, *rows]):
            finite = tf.reduce_all(tf.is_finite(tf.concat(checked, 0)), name="finite")
        norms = group_norms(reached, squares, model.groups)
    next_values = _on_each_device(statistics, copies[0], devices)
    groups = [[entry.on(copy) for entry in model.groups] for copy in copies]

    def optimize(index: int, gradients: Tensors, rate: tf.Tensor) -> tf.Operation:
        return apply_groups(gradients, groups[index], [rate] * len(rates), replica_prefix(index))

    def apply(index: int, gradients: Gradients) -> tf.Operation:
        copy, values = copies[index], next_values[index]
        done = [copy[name].assign(value, read_value=False) for name, value in values.items()]
        if rule:
            measured = {n: scalars[i - len(rule.measured)] for i, n in enumerate(rule.measured)}
            given = (copy, gradients, measured, feed.step_value, rates[0], partial(optimize, index))
            with tf.control_dependencies(done):  # it may keep averages of the statistics
                done.append(rule.apply(RuleInputs(*given)))
        else:
            done.append(apply_groups(gradients, groups[index], rates, replica_prefix(index)))
        if average and not index:
            with tf.control_dependencies(done[-1:]):
                done.append(average.update(feed.step_value + 1, set(reached)))
        return tf.group(done)

    settled, clipped, slots = [], [], []
    for index, (device, own) in enumerate(zip(devices, all_means, strict=True)):
        with tf.device(device), added_to(tf.GraphKeys.GLOBAL_VARIABLES) as made:
            clipped.append(own | clip_groups(own, norms, groups[index]))
            clipped[-1] |= {k: tf.IndexedSlices(clipped[-1][k], slices[k].indices) for k in sparse}
            settled.append(_only_if(finite, partial(apply, index, clipped[-1])))
        prefix = replica_prefix(index)
        slots.append({name.removeprefix(prefix): slot for name, slot in by_name(made).items()})

    with tf.control_dependencies(settled):
        cleared = [zero_op(sums)] if sums else []
        with tf.control_dependencies(cleared):
            # A skipped step counts too, so that the step always fixes the position in the data.
            train = tf.group(feed.step.assign_add(feed.ends_step, read_value=False), name="train")
    final = {key: dense_gradient(clipped[0][key], copies[0][weight_of(key)]) for key in reached}
    return Update(accumulate, train, finite, scalars, means, squares, norm, final, slots[1:])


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
