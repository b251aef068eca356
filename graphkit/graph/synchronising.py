"""`--sync-batch-norm`: joining the towers' exchanges, and pooling TensorFlow's own batch norms."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import tensorflow.compat.v1 as tf

from graphkit.devices.all_reduce import Machines, machine_sums
from graphkit.errors import InputError, name_some
from graphkit.layers.moments import POOLED, pooled
from graphkit.notices import warn
from graphkit.tower.context import Context
from graphkit.tower.exchanges import Exchanges, conditional_statistics
from graphkit.tower.failures import describe_op
from graphkit.tower.rewiring import is_conditional, reroute
from graphkit.tower.sums import tree_sum

_FUSED = frozenset(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
_SQUARES = frozenset(["Square", "SquaredDifference", "Pow"])
#: What may lie between a tensor and a mean that is one of its moments, on the first input.
_TOWARDS_MOMENTS = _SQUARES | {"Sub", "Identity", "StopGradient", "Cast"}


def connect(towers: Sequence[Exchanges], machines: Machines) -> None:
    """Give each open end the mean over its towers, which crosses the network once each way."""
    keys = towers[0].ends.keys()
    if odd := {key[0] for tower in towers for key in keys ^ tower.ends.keys()}:
        raise InputError(
            f"The towers take different batch statistics, in {name_some(sorted(odd))}. "
            "--sync-batch-norm needs tower() to build the same layers every time."
        )
    if not keys:
        warn("--sync-batch-norm has no effect: it finds no batch statistics in the model.")
    count = len(machines[0])
    for key in keys:
        ends = [tower.ends[key] for tower in towers]
        sums = machine_sums([end.inputs[0] for end in ends], machines)
        with tf.device(machines[0][0]):
            mean = tree_sum(sums) / len(towers)
        for task, devices in enumerate(machines):
            with tf.device(devices[0]):
                arrived = tf.identity(mean) if task else mean
            for end in ends[task * count : (task + 1) * count]:
                end._update_input(0, arrived)


def pool_other_norms(ops: Sequence[tf.Operation], context: Context) -> dict[str, tf.Tensor]:
    """Pool the batch statistics among a forward pass's `ops` that `layers` did not build.

    Those are the fused op's, and `tf.nn.moments` over the first axis, also if written out. Returns
    the tensors that stand in for others, by the others' names. Ops use them already.
    """
    readers, stand_ins = set(ops), {}
    means = _moments(ops, context.batch_size)
    for op in ops:
        if not (op in means or _is_unpooled_norm(op)):
            continue
        if is_conditional(op):
            raise conditional_statistics(describe_op(op.graph, op.name))
        with tf.name_scope(POOLED):
            new = [context.over_towers(op.outputs[0])] if op in means else _pooled_norm(op, context)
        for old, tensor in zip(op.outputs, new, strict=False):
            reroute(old, tensor, readers)
            stand_ins[old.name] = tensor
    require_pooled([inner for op in ops for inner in _called_by(op)], context.batch_size)
    return stand_ins


def require_pooled(ops: Sequence[tf.Operation], batch_size: int) -> None:
    """For ops whose statistics are out of reach: those of a function, or of a backward pass."""
    for op in [*filter(_is_unpooled_norm, ops), *_moments(ops, batch_size)]:
        if is_conditional(op):
            raise conditional_statistics(op.name)
        raise InputError(
            f"--recompute runs {op.name} again, which takes batch statistics and is not one of "
            "graphkit.layers. Use those, or leave out --recompute or --sync-batch-norm."
        )


def _called_by(op: tf.Operation) -> Iterable[tf.Operation]:
    if op.type not in (
        "If",
        "StatelessIf",
        "While",
        "StatelessWhile",
        "Case",
        "StatelessCase",
    ) and ("PartitionedCall" not in op.type):
        return
    for attribute in op.node_def.attr.values():
        for name in filter(None, [attribute.func.name, *(f.name for f in attribute.list.func)]):
            for inner in op.graph._get_function(name).graph.get_operations():
                yield inner
                yield from _called_by(inner)


def _is_unpooled_norm(op: tf.Operation) -> bool:
    is_ours = op.name.rpartition("/")[2].startswith(POOLED)
    return op.type in _FUSED and op.get_attr("is_training") and not is_ours


def _moments(ops: Iterable[tf.Operation], batch_size: int) -> set[tf.Operation]:
    """The means over the batch of each tensor that has both a plain and a squared one.

    TensorFlow's versions, and people, write a variance in several ways.
    """
    found: dict[object, list[tuple[tf.Operation, bool]]] = defaultdict(list)
    for op in ops:
        if axes := _axes_over_batch(op, batch_size):
            x, is_squared = op.inputs[0], False
            while x.op.type in _TOWARDS_MOMENTS:
                x, is_squared = x.op.inputs[0], is_squared or x.op.type in _SQUARES
            found[x.ref(), axes].append((op, is_squared))
    both = [means for means in found.values() if len({squared for _, squared in means}) == 2]
    return {op for means in both for op, _ in means}


def _axes_over_batch(op: tf.Operation, batch_size: int) -> frozenset[int]:
    """A mean's axes, if they include the first and that can be the examples'. Otherwise none."""
    if op.type != "Mean" or (given := tf.get_static_value(op.inputs[1])) is None:
        return frozenset()
    shape = op.inputs[0].shape
    axes = frozenset(axis % (shape.rank or 2**31) for axis in given.reshape(-1).tolist())
    length = (shape[0] if shape.rank else None) or batch_size
    # Where more than channels are kept, the first axis could be time, with the examples among them.
    keeps_more = (shape.rank or 0) - len(axes) > 1
    holds_examples = length == batch_size if keeps_more else length % batch_size == 0
    return axes if 0 in axes and holds_examples else frozenset()


def _pooled_norm(op: tf.Operation, context: Context) -> list[tf.Tensor]:
    """The fused op's first three results, over all towers."""
    given, gain, offset, old_mean, old_variance = op.inputs
    x, rank = tf.cast(given, tf.float32), len(op.get_attr("data_format"))
    channel_axis = op.get_attr("data_format").index(b"C")
    axes = [axis for axis in range(rank) if axis != channel_axis]
    mean, variance = pooled(context, *tf.nn.moments(x, axes))
    shape = [1 if axis in axes else -1 for axis in range(rank)]
    vectors = [tf.reshape(vector, shape) for vector in (mean, variance, offset, gain)]
    y = tf.nn.batch_normalization(x, *vectors, op.get_attr("epsilon"))
    assert context._exchanges
    count = tf.cast(tf.size(x) // tf.size(mean), tf.float32) * context._exchanges.towers
    variance *= count / tf.maximum(count - 1, 1)
    if (share := op.get_attr("exponential_avg_factor")) != 1:
        mean = old_mean + share * (mean - old_mean)
        variance = old_variance + share * (variance - old_variance)
    return [tf.cast(y, given.dtype), *map(tf.stop_gradient, (mean, variance))]
